package tableop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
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

// liveFile is what Diff keeps of a file.
type liveFile struct {
	size   int64
	vector *delta.DeletionVector
	rows   *int64 // stored, or nil if not known
}

func (f *liveFile) liveRows() *int64 {
	if f.rows == nil || f.vector == nil {
		return f.rows
	}
	return new(*f.rows - f.vector.Cardinality)
}

// Diff compares two versions by their logs. It reads a footer only for a file with no statistics.
func (t *Table) Diff(ctx context.Context, from, to Point) (*Difference, error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	var states [2]*deltaread.State
	var files [2]map[string]*liveFile
	err = forEach(ctx, 2, indexes(2), func(ctx context.Context, side int) (err error) {
		if states[side], err = []Point{from, to}[side].state(ctx, versions); err == nil {
			files[side], err = t.liveFiles(ctx, states[side])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Difference{
		From: totals(states[0].Version, files[0]), To: totals(states[1].Version, files[1]),
		Files:    fileChanges(files[0], files[1]),
		Columns:  columnChanges(states[0].Definition, states[1].Definition),
		Settings: settingChanges(settings(states[0].Definition), settings(states[1].Definition)),
	}, nil
}

func (t *Table) liveFiles(ctx context.Context, state *deltaread.State) (map[string]*liveFile, error) {
	files := make(map[string]*liveFile, state.Len())
	var uncounted []string
	for add, err := range state.Adds(ctx) {
		if err != nil {
			return nil, err
		}
		file := &liveFile{add.Size, add.DeletionVector, loggedRows(add)}
		if files[add.Path] = file; file.rows == nil {
			uncounted = append(uncounted, add.Path)
		}
	}
	return files, forEach(ctx, parallelRequests, slices.Values(uncounted), func(ctx context.Context, path string) error {
		rows, err := t.footerRows(ctx, path, files[path].size)
		if err == nil {
			files[path].rows = &rows
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// loggedRows is the number of stored rows that a file's statistics give, or nil.
func loggedRows(add delta.Add) *int64 {
	var stats struct {
		NumRecords *int64 `json:"numRecords"`
	}
	if json.Unmarshal([]byte(add.Stats), &stats) != nil {
		return nil
	}
	return stats.NumRecords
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

func totals(version int64, files map[string]*liveFile) Totals {
	sum := Totals{Version: version, Files: int64(len(files)), Rows: new(int64)}
	for _, file := range files {
		sum.Bytes += file.size
		if rows := file.liveRows(); rows != nil && sum.Rows != nil {
			*sum.Rows += *rows
		} else {
			sum.Rows = nil
		}
	}
	return sum
}

func fileChanges(before, after map[string]*liveFile) []FileChange {
	changes := []FileChange{}
	for path, old := range before {
		if now := after[path]; now == nil {
			changes = append(changes, FileChange{"removed", storage.Redact(path), old.size, old.liveRows(), new(int64)})
		} else if now.vector.ID() != old.vector.ID() || now.size != old.size {
			changes = append(changes, FileChange{"changed", storage.Redact(path), now.size, old.liveRows(), now.liveRows()})
		}
	}
	for path, now := range after {
		if before[path] == nil {
			changes = append(changes, FileChange{"added", storage.Redact(path), now.size, new(int64), now.liveRows()})
		}
	}
	slices.SortFunc(changes, func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}

// columnChanges pairs columns by their physical names, so that a rename shows as one.
func columnChanges(before, after *delta.Definition) []Changed {
	describe := func(field delta.Field) string {
		if field.Nullable {
			return field.Name + " " + field.Type.String()
		}
		return field.Name + " " + field.Type.String() + " not null"
	}
	unpaired := map[string]delta.Field{}
	for _, field := range before.Schema {
		unpaired[field.PhysicalName(before.Mapping)] = field
	}
	changes := []Changed{}
	for _, field := range after.Schema {
		change := Changed{Name: field.Name, After: describe(field)}
		if old, ok := unpaired[field.PhysicalName(after.Mapping)]; ok {
			change.Before = describe(old)
			delete(unpaired, field.PhysicalName(after.Mapping))
		}
		if change.Before != change.After {
			changes = append(changes, change)
		}
	}
	for _, field := range before.Schema {
		if _, dropped := unpaired[field.PhysicalName(before.Mapping)]; dropped {
			changes = append(changes, Changed{Name: field.Name, Before: describe(field)})
		}
	}
	return changes
}

func settings(definition *delta.Definition) map[string]string {
	protocol := definition.Protocol
	all := map[string]string{}
	maps.Copy(all, definition.Metadata.Configuration)
	maps.Copy(all, map[string]string{
		"table name":        definition.Metadata.Name,
		"table description": definition.Metadata.Description,
		"partition columns": strings.Join(definition.Metadata.PartitionColumns, ", "),
		"reader version":    strconv.Itoa(protocol.MinReaderVersion),
		"writer version":    strconv.Itoa(protocol.MinWriterVersion),
		"table features":    strings.Join(namedFeatures(protocol), ", "),
	})
	return all
}

func namedFeatures(protocol delta.Protocol) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(protocol.ReaderFeatures, protocol.WriterFeatures))))
}

func settingChanges(before, after map[string]string) []Changed {
	either := maps.Clone(before)
	maps.Copy(either, after)
	changes := []Changed{}
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if before[name] != after[name] {
			changes = append(changes, Changed{name, before[name], after[name]})
		}
	}
	return changes
}
