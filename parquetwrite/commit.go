package parquetwrite

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"
	"uuid"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

const commitTimeout = 2 * time.Minute

// Operation describes a commit for the table's history.
type Operation struct {
	Name       string // such as WRITE, DELETE or RESTORE
	Parameters map[string]string
	Metrics    map[string]int64
	User       string

	// These are described on Write.
	id           string
	attempted    *int64
	beforeCommit func(version int64) error
}

// Result describes a commit by what it added.
type Result struct {
	Version int64
	TableID string // of the metadata that was read; empty if an earlier attempt's commit was found
	Rows    int64
	Files   int64
	Bytes   int64
	Removed int64 // files
	// Skipped is set if the mode Ignore found a table; Version is then its newest.
	Skipped bool
}

// Commit makes the changes the table's next version. Once begun it runs under a deadline of its
// own, whatever becomes of ctx. After any error but storage.ErrUnknownOutcome nothing was committed.
func (tx *Transaction) Commit(ctx context.Context, operation Operation) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	if tx.shape == nil {
		return Result{}, refuse("give at least one file", "there is no table at %s, and no input to take a schema from", tx.table.Root())
	}
	if operation.id == "" {
		operation.id = uuid.NewV4().String()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	version, err := tx.commit(ctx, operation)
	if err != nil {
		return Result{}, fmt.Errorf("committing to %s: %w", tx.table.Root(), err)
	}
	tx.table.startCheckpoint(tx.shape.Definition, version)
	result := summarize(tx.adds)
	result.Removed = int64(len(tx.removes))
	result.Version, result.TableID = version, tx.shape.Metadata.ID
	return result, nil
}

func summarize(files []newFile) Result {
	result := Result{Files: int64(len(files))}
	for _, file := range files {
		result.Rows += max(file.rows, 0)
		result.Bytes += file.Size
	}
	return result
}

func (tx *Transaction) commit(ctx context.Context, operation Operation) (int64, error) {
	if err := tx.table.stores.CheckAtomicCreate(ctx, tx.table.Root()); err != nil {
		return 0, err
	}
	select {
	case tx.table.turn <- struct{}{}:
		defer func() { <-tx.table.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	checked := tx.readVersion()
	for losses := 0; ; losses++ {
		// A fresh look comes before every attempt: the next version of an old look may since have been
		// written and cleaned up, or may belong to another table in the same place.
		versions, latest, err := tx.table.refresh(ctx)
		if err != nil {
			return 0, err
		}
		if operation.attempted != nil {
			earlier, found, err := tx.table.findCommit(ctx, operation.id, max(checked+1, *operation.attempted), latest)
			if found || err != nil {
				return earlier, err
			}
		}
		base, err := tx.rebase(ctx, versions, checked, latest)
		if err != nil {
			return 0, err
		}
		checked = latest
		if won, err := tx.attempt(ctx, operation, versions, base, latest+1); won || err != nil {
			return latest + 1, err
		}
		if pause(ctx, time.Millisecond<<min(losses, 8)) != nil {
			return 0, fmt.Errorf("%w: other writers took every version for %s", ErrConflict, commitTimeout)
		}
	}
}

// rebase returns the newest header if the changes still hold after the commits that follow checked.
func (tx *Transaction) rebase(ctx context.Context, versions *deltaread.Versions, checked, latest int64) (*deltaread.Header, error) {
	if tx.readFiles && versions != nil {
		if err := versions.Settled(latest); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
	switch {
	case tx.header == nil && versions == nil:
		return nil, nil
	case tx.header == nil:
		return nil, errRedefined
	case versions == nil:
		return nil, fmt.Errorf("%w: it was deleted", ErrConflict)
	case versions.Epoch() != tx.versions.Epoch() || latest < checked:
		// Log cleanup that leaves nothing of what was read looks the same, but keeps the id.
		if base, err := versions.Header(ctx, latest); err == nil && base.Metadata.ID == tx.header.Metadata.ID && !tx.readFiles {
			return nil, errRedefined
		}
		return nil, fmt.Errorf("%w: it was deleted and created again", ErrConflict)
	case latest == tx.header.Version:
		return tx.header, nil
	}
	changesFiles := func(a delta.Action) bool { return a.Add != nil || a.Remove != nil }
	for version := checked + 1; tx.readFiles && version <= latest; version++ {
		if changed, err := anyAction(ctx, versions, version, changesFiles); err != nil {
			return nil, err
		} else if changed {
			return nil, fmt.Errorf("%w: version %d added or removed files after version %d was read", ErrConflict, version, tx.header.Version)
		}
	}
	base, err := versions.Header(ctx, latest)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(base.Protocol, tx.header.Protocol) || !sameMetadata(base.Definition, tx.header.Definition) {
		return nil, errRedefined
	}
	for _, domain := range tx.domains {
		if base.Domains[domain.Domain] != tx.header.Domains[domain.Domain] {
			return nil, fmt.Errorf("%w: the metadata domain %q differs", ErrConflict, domain.Domain)
		}
	}
	return base, nil
}

// sameMetadata ignores the id and the creation time, which xdlake renews on every append.
func sameMetadata(a, b *delta.Definition) bool {
	x, y := a.Metadata, b.Metadata
	return x.Name == y.Name && x.Description == y.Description && maps.Equal(x.Configuration, y.Configuration) &&
		slices.Equal(x.PartitionColumns, y.PartitionColumns) &&
		(x.SchemaString == y.SchemaString || reflect.DeepEqual(a.Schema, b.Schema))
}

// pause waits for a random time up to limit, so that rivals fall out of step.
func pause(ctx context.Context, limit time.Duration) error {
	select {
	case <-time.After(rand.N(limit)):
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}
