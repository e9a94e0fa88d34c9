package tableop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
)

// Difference is what changed from one version to another.
type Difference struct {
	From Totals `json:"from"`
	To   Totals `json:"to"`
	// Files are sorted by path. One whose deletion vector changed has rows on both sides.
	Files    []FileChange `json:"files"`
	Columns  []Changed    `json:"columns"`
	Settings []Changed    `json:"settings"` // partitioning, protocol and properties
}

// Totals describes one version. Rows is nil if a file with no statistics is gone.
type Totals struct {
	Version int64  `json:"version"`
	Files   int64  `json:"files"`
	Bytes   int64  `json:"bytes"`
	Rows    *int64 `json:"rows"`
}

// FileChange is a data file that is live in one version only, or has lost or regained rows.
type FileChange struct {
	Change     string `json:"change"` // added, removed or changed
	Path       string `json:"path"`
	Bytes      int64  `json:"bytes"`
	RowsBefore *int64 `json:"rows_before"`
	RowsAfter  *int64 `json:"rows_after"`
}

// Changed is a column or a setting. A side is empty where it does not exist.
type Changed struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// side is one version of a comparison.
type side struct {
	*deltaread.State
	own        map[fileID]*ownFile // the files that the other side lacks
	sharedRows *int64
}

type ownFile struct {
	deltaread.File
	rows *int64
}

// Diff compares two versions by their logs. It reads a footer only for a file with no statistics.
func (t *Table) Diff(ctx context.Context, from, to Point) (*Difference, error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	var before, after side
	if before.State, err = from.state(ctx, versions); err != nil {
		return nil, err
	}
	if after.State, err = to.state(ctx, versions); err != nil {
		return nil, err
	}
	before.own, after.own = ownFiles(before.State, after.State), ownFiles(after.State, before.State)
	if err := t.countRows(ctx, &after, true); err != nil {
		return nil, err
	}
	if err := t.countRows(ctx, &before, false); err != nil {
		return nil, err
	}
	before.sharedRows = after.sharedRows
	return &Difference{
		From: before.totals(), To: after.totals(), Files: fileChanges(before, after),
		Columns:  columnChanges(before.Definition, after.Definition),
		Settings: settingChanges(settings(before.Definition), settings(after.Definition)),
	}, nil
}

// ownFiles returns the files of one state that another lacks, or has with another size, time or partition.
func ownFiles(state, other *deltaread.State) map[fileID]*ownFile {
	own := map[fileID]*ownFile{}
	for file := range state.Files() {
		shared := false
		for twin := range other.Find(uint32(file.Fingerprint())) {
			shared = shared || twin.Fingerprint() == file.Fingerprint() && twin.Path() == file.Path()
		}
		if !shared {
			own[idOfFile(file)] = &ownFile{File: file}
		}
	}
	return own
}

// countRows counts the live rows of a side's own files and, if asked, of the others together.
func (t *Table) countRows(ctx context.Context, s *side, shared bool) error {
	if len(s.own) == 0 && !shared {
		return nil
	}
	s.sharedRows = new(int64)
	var mu sync.Mutex
	record := func(add delta.Add, rows *int64) {
		mu.Lock()
		defer mu.Unlock()
		if file := s.own[idOfAdd(add)]; file != nil {
			file.rows = rows
		} else {
			s.sharedRows = sumOf(s.sharedRows, rows)
		}
	}
	var uncounted []delta.Add
	advance := t.Track("counting", int64(s.Len()), "files")
	for add, err := range s.Adds(ctx) {
		if err != nil {
			return err
		}
		if advance(1); !shared && s.own[idOfAdd(add)] == nil {
			continue
		}
		if stored, known := add.NumRecords(); known {
			record(add, new(stored-deletedRows(add)))
		} else {
			uncounted = append(uncounted, add)
		}
	}
	return parallel.Each(ctx, parallelRequests, uncounted, func(ctx context.Context, add delta.Add) error {
		stored, err := t.footerRows(ctx, add.Path, add.Size)
		if errors.Is(err, fs.ErrNotExist) {
			record(add, nil)
			return nil
		}
		record(add, new(stored-deletedRows(add)))
		return err
	})
}

func deletedRows(add delta.Add) int64 {
	if add.DeletionVector == nil {
		return 0
	}
	return add.DeletionVector.Cardinality
}

// sumOf is nil if either count is.
func sumOf(a, b *int64) *int64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

func (t *Table) footerRows(ctx context.Context, logPath string, size int64) (int64, error) {
	at, err := t.Stores.Locate(t.Log.Root(), logPath)
	if err != nil {
		return 0, err
	}
	file, err := t.Stores.Open(ctx, at)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	footer, err := conform.ReadFooter(file, size)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", at, err)
	}
	return footer.NumRows(), nil
}

func (s side) totals() Totals {
	sum := Totals{Version: s.Version, Files: int64(s.Len()), Rows: s.sharedRows}
	for file := range s.Files() {
		sum.Bytes += file.Size()
	}
	for _, file := range s.own {
		sum.Rows = sumOf(sum.Rows, file.rows)
	}
	return sum
}

func fileChanges(before, after side) []FileChange {
	byPath := map[string]FileChange{}
	for id, old := range before.own {
		byPath[id.path] = FileChange{"removed", storage.Redact(old.Path()), old.Size(), old.rows, new(int64)}
	}
	for id, now := range after.own {
		change := FileChange{"added", storage.Redact(now.Path()), now.Size(), new(int64), now.rows}
		if old, both := byPath[id.path]; both {
			change.Change, change.RowsBefore = "changed", old.RowsBefore
		}
		byPath[id.path] = change
	}
	changes := slices.AppendSeq([]FileChange{}, maps.Values(byPath))
	slices.SortFunc(changes, func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}
