// Package tableop carries out the table commands: write, import, clone, delete, restore, history,
// diff and cat. It reads and commits through the same packages as a mount.
package tableop

import (
	"context"
	"strings"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/snapshot/content"
)

// parallelRequests is how many small requests are in flight at once.
const parallelRequests = 32

// Table is the subject of a command. It need not exist yet.
type Table struct {
	Stores  *storage.Router
	Log     *deltaread.Log
	Content *content.Server // needed by Cat and Delete
	Options parquetwrite.Options
	User    string
	// Track is called as each phase of the work begins. The total is in units, or in bytes if unit is
	// empty, and is -1 if it is not known. The function returned is called from any goroutine.
	Track func(phase string, total int64, unit string) (advance func(done int64))
}

// Point names a version by its number or by a time. The zero value is the newest.
type Point struct {
	Version *int64
	At      *time.Time
}

func (p Point) state(ctx context.Context, versions *deltaread.Versions) (*deltaread.State, error) {
	version := versions.Latest()
	if p.Version != nil {
		version = *p.Version
	} else if p.At != nil {
		var err error
		if version, err = versions.At(ctx, *p.At); err != nil {
			return nil, err
		}
	}
	return versions.State(ctx, version)
}

// Change is the outcome of a command that may commit.
type Change struct {
	// Version is the new version, or the newest if nothing was committed.
	Version      int64 `json:"version"`
	Committed    bool  `json:"committed"`
	FilesAdded   int64 `json:"files_added"`
	FilesRemoved int64 `json:"files_removed"`
	BytesAdded   int64 `json:"bytes_added"`
}

// transact runs work in a transaction, and waits for any checkpoint that its commit starts.
func (t *Table) transact(ctx context.Context, work func(*parquetwrite.Transaction) error) error {
	writer := parquetwrite.NewTable(t.Stores, t.Log, t.Options)
	defer writer.Wait()
	tx, err := writer.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Discard()
	return work(tx)
}

func committed(result parquetwrite.Result) Change {
	return Change{result.Version, !result.Skipped, result.Files, result.Removed, result.Bytes}
}

// fileID is the identity of a live file.
type fileID struct{ path, vector string }

func idOfAdd(add delta.Add) fileID {
	return fileID{delta.CanonicalPath(add.Path), add.DeletionVector.ID()}
}
func idOfFile(file deltaread.File) fileID {
	return fileID{delta.CanonicalPath(file.Path()), file.DeletionVector().ID()}
}

// parallelFiles is how many data files are decoded at once. Each holds some megabytes, unless it is
// small, and then most of its time goes on waiting for a store.
func (t *Table) parallelFiles(state *deltaread.State) int {
	const smallFile = 1 << 20
	remote, small := !t.Log.Root().IsLocal(), true
	for file := range state.Files() {
		remote = remote || strings.Contains(file.Path(), "://") && !strings.HasPrefix(file.Path(), "file:")
		small = small && file.Size() <= smallFile
	}
	switch {
	case !remote:
		return parallel.Cores
	case small:
		return max(parallelRequests, parallel.Cores)
	default:
		return max(16, parallel.Cores)
	}
}

// malformed describes a panic wherever the Arrow library meets input.
const malformed = "the data is malformed"
