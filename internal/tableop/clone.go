package tableop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"uuid"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite/checkpoint"
)

const largeCommit = 2 << 20

// Cloned is the outcome of Clone.
type Cloned struct {
	Version  int64 `json:"version"` // the newest
	Versions int   `json:"versions"`
}

// cloner copies a log, naming each file by its full location.
type cloner struct {
	*Table
	versions *deltaread.Versions
	dest     storage.Location
	tableID  string
	// largeCommits has a token for each large commit that is held in memory.
	largeCommits chan struct{}

	mu      sync.Mutex
	created []storage.Location
	// readable is set once the clone may be a table, which others may then write to.
	readable atomic.Bool
}

// Clone makes a table at dest with the same versions, whose log refers to this table's files.
func (t *Table) Clone(ctx context.Context, dest storage.Location) (Cloned, error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return Cloned{}, err
	}
	c := &cloner{Table: t, versions: versions, dest: dest, tableID: uuid.NewV4().String(), largeCommits: make(chan struct{}, 2)}
	if err := c.check(ctx); err != nil {
		return Cloned{}, err
	}
	if err := c.copyLog(ctx); err != nil {
		if c.readable.Load() || parallel.Each(context.WithoutCancel(ctx), parallelRequests, c.created, t.Stores.Remove) != nil {
			err = fmt.Errorf("%w; delete the unfinished clone before you repeat it", err)
		}
		return Cloned{}, fmt.Errorf("cloning to %s: %w", dest, err)
	}
	return Cloned{versions.Latest(), len(versions.All())}, nil
}

func (c *cloner) check(ctx context.Context) error {
	header, err := c.versions.Header(ctx, c.versions.Latest())
	if err != nil {
		return err
	}
	if err := c.versions.Settled(c.versions.Latest()); err != nil {
		return fmt.Errorf("cannot clone %s: %w", c.Log.Root(), err)
	}
	// An unknown feature may keep paths, or other facts of the source, where they would not be found.
	if err := header.Protocol.CheckWritable(); err != nil {
		return fmt.Errorf("cannot clone %s: %w", c.Log.Root(), err)
	}
	if source := c.Log.Root(); source.Contains(c.dest) || c.dest.Contains(source) {
		return fmt.Errorf("%s and %s overlap, so a vacuum of one would delete the other's files; clone to a separate folder", source, c.dest)
	}
	for _, err := range c.Stores.List(ctx, c.dest.Join(delta.LogDir), "") {
		if err != nil {
			return err
		}
		return fmt.Errorf("%s already holds a %s; clone to a new folder", c.dest, delta.LogDir)
	}
	return c.Stores.CheckAtomicCreate(ctx, c.dest)
}

// copyLog writes what a reader starts from last, so that a clone that was cut short is unreadable
// instead of stale: first the commits after version 0, then that one, then the checkpoints.
func (c *cloner) copyLog(ctx context.Context) error {
	commits := slices.DeleteFunc(slices.Clone(c.versions.All()), func(v int64) bool { return v == 0 || !c.versions.HasCommit(v) })
	checkpoints := c.checkpoints()
	advance := c.Track("cloning", int64(len(commits)+len(checkpoints)), "log files")
	err := parallel.Each(ctx, parallelRequests, commits, func(ctx context.Context, version int64) error {
		defer advance(1)
		return c.copyCommit(ctx, version)
	})
	if err != nil {
		return err
	}
	if err := step.Reach("clone.start"); err != nil {
		return err
	}
	if c.versions.Has(0) && c.versions.HasCommit(0) {
		if err := c.copyCommit(ctx, 0); err != nil {
			return err
		}
		c.readable.Store(true)
	}
	copyCheckpoint := func(ctx context.Context, version int64) error {
		defer advance(1)
		c.readable.Store(true)
		return checkpoint.WriteActions(ctx, c.Stores, c.dest, version, c.relocated(ctx, c.versions.Reconciled(ctx, version)))
	}
	if len(checkpoints) == 0 {
		return nil
	}
	// The newest goes alone and last, so that _last_checkpoint names it.
	newest := len(checkpoints) - 1
	if err := parallel.Each(ctx, 4, checkpoints[:newest], copyCheckpoint); err != nil {
		return err
	}
	return copyCheckpoint(ctx, checkpoints[newest])
}

// checkpoints lists the source's, and any version that the source reads only from a compacted log.
func (c *cloner) checkpoints() []int64 {
	return slices.DeleteFunc(slices.Clone(c.versions.All()), func(v int64) bool {
		_, checkpointed := slices.BinarySearch(c.versions.Checkpoints(), v)
		return !checkpointed && c.versions.HasCommit(v) && (v == 0 || c.versions.Has(v-1))
	})
}

func (c *cloner) copyCommit(ctx context.Context, version int64) error {
	var entry bytes.Buffer
	large := false
	for line, err := range c.versions.Actions(ctx, version) {
		if err == nil {
			err = c.relocateLine(ctx, &line)
		}
		if err != nil {
			return err
		}
		entry.Write(line.Text)
		entry.WriteByte('\n')
		if !large && entry.Len() > largeCommit {
			large = true
			c.largeCommits <- struct{}{}
			defer func() { <-c.largeCommits }()
		}
	}
	at := c.dest.Join(delta.LogDir, delta.CommitName(version))
	// A write that is abandoned might still land, after the files of a failed clone are removed.
	err := c.Stores.Create(context.WithoutCancel(ctx), at, bytes.NewReader(entry.Bytes()), int64(entry.Len()))
	if errors.Is(err, fs.ErrExist) || errors.Is(err, storage.ErrUnknownOutcome) {
		if stored, readErr := c.Stores.ReadAll(ctx, at); readErr == nil && bytes.Equal(stored, entry.Bytes()) {
			err = nil // only the reply was lost
		}
	}
	if version == 0 && errors.Is(err, storage.ErrUnknownOutcome) {
		c.readable.Store(true)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.created = append(c.created, at)
	c.mu.Unlock()
	if !at.IsLocal() {
		return nil
	}
	// A version's time is that of its file, which only a local disk lets us set.
	moment, err := c.versions.Time(ctx, version)
	if err != nil {
		return err
	}
	return os.Chtimes(at.Key, moment, moment)
}

func (c *cloner) relocated(ctx context.Context, actions iter.Seq2[delta.Action, error]) iter.Seq2[delta.Action, error] {
	return func(yield func(delta.Action, error) bool) {
		for action, err := range actions {
			if err == nil {
				err = c.relocate(ctx, &action)
			}
			if !yield(action, err) || err != nil {
				return
			}
		}
	}
}

// relocateLine edits the text, so that the fields and actions that are not modelled here are kept.
func (c *cloner) relocateLine(ctx context.Context, line *delta.Line) error {
	err := c.relocate(ctx, &line.Action)
	set := func(text string, names ...string) {
		if err == nil {
			line.Text, err = delta.ReplaceText(line.Text, text, names...)
		}
	}
	setFile := func(kind, path string, vector *delta.DeletionVector) {
		if set(path, kind, "path"); vector != nil {
			set(vector.StorageType, kind, "deletionVector", "storageType")
			set(vector.PathOrInlineDV, kind, "deletionVector", "pathOrInlineDv")
		}
	}
	switch {
	case line.Add != nil:
		setFile("add", line.Add.Path, line.Add.DeletionVector)
	case line.Remove != nil:
		setFile("remove", line.Remove.Path, line.Remove.DeletionVector)
	case line.CDC != nil:
		setFile("cdc", line.CDC.Path, nil)
	case line.Metadata != nil:
		set(line.Metadata.ID, "metaData", "id")
	}
	return err
}

// relocate changes copies, since actions may be shared with the log's cache.
func (c *cloner) relocate(ctx context.Context, action *delta.Action) error {
	switch {
	case action.Add != nil:
		action.Add = new(*action.Add)
		return errors.Join(c.relocatePath(ctx, &action.Add.Path), c.relocateVector(ctx, &action.Add.DeletionVector))
	case action.Remove != nil:
		action.Remove = new(*action.Remove)
		return errors.Join(c.relocatePath(ctx, &action.Remove.Path), c.relocateVector(ctx, &action.Remove.DeletionVector))
	case action.CDC != nil:
		action.CDC = new(*action.CDC)
		return c.relocatePath(ctx, &action.CDC.Path)
	case action.Metadata != nil:
		action.Metadata = new(*action.Metadata)
		action.Metadata.ID = c.tableID
	}
	return nil
}

func (c *cloner) relocatePath(ctx context.Context, path *string) error {
	at, err := c.Stores.Locate(c.Log.Root(), *path)
	if err != nil {
		return err
	}
	full := storage.LogPath(c.dest, c.Stores.Canonical(at))
	// A path with escapes has two readings. Unless the full one has the same two, ask which is meant.
	if folder, verbatim := strings.CutSuffix(full, *path); !verbatim || strings.Contains(folder, "%") {
		if at, err = c.Stores.Resolve(ctx, c.Log.Root(), *path); err != nil {
			return err
		}
		full = storage.LogPath(c.dest, c.Stores.Canonical(at))
	}
	*path = full
	return nil
}

func (c *cloner) relocateVector(ctx context.Context, vector **delta.DeletionVector) error {
	if *vector == nil || (*vector).StorageType == delta.VectorInline {
		return nil
	}
	moved := **vector
	var err error
	if moved.PathOrInlineDV, err = moved.Path(); err != nil {
		return err
	}
	moved.StorageType, *vector = delta.VectorAbsolute, &moved
	return c.relocatePath(ctx, &moved.PathOrInlineDV)
}
