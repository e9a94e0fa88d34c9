package parquetwrite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
)

const maxUnsettledTries = 5

// unsettledPatience ends those tries early on a store that hangs, since nothing interrupts a close.
var unsettledPatience = 15 * time.Second

// attempt tries for one version.
func (tx *Transaction) attempt(ctx context.Context, operation Operation, versions *deltaread.Versions, base *deltaread.Header, version int64) (won bool, err error) {
	entry, err := tx.entry(ctx, operation, versions, base, version)
	if err != nil {
		return false, err
	}
	if operation.beforeCommit != nil {
		if err := operation.beforeCommit(version); err != nil {
			return false, err
		}
	}
	if err := step.Reach("commit.create"); err != nil {
		return false, err
	}
	won, err = tx.table.claim(ctx, version, operation.id, entry)
	if won && base != nil && versions.HasCommit(base.Version) {
		err = tx.checkAttached(ctx, version)
	}
	if won && err == nil || errors.Is(err, storage.ErrUnknownOutcome) {
		tx.stored = nil
	}
	return won, err
}

// checkAttached catches an entry whose name was free only because the log was cleaned up or deleted
// while the request was on its way. No reader would replay it, so it is taken back.
func (tx *Transaction) checkAttached(ctx context.Context, version int64) error {
	t := tx.table
	// Cleanup goes from old to new, so an entry that is still there shows that the next was never removed.
	if _, err := t.stores.Stat(ctx, t.entryLocation(version-1)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	replayed, err := tx.isReplayed(ctx, version)
	if err == nil && !replayed {
		if err = t.stores.Remove(ctx, t.entryLocation(version)); err == nil {
			return fmt.Errorf("%w: its log was cleaned up or deleted during the commit", ErrConflict)
		}
	}
	if err != nil {
		return unknownOutcome(version, err)
	}
	return nil
}

func (tx *Transaction) isReplayed(ctx context.Context, version int64) (bool, error) {
	// A log of its own lists everything again, whatever the table's has cached.
	versions, err := deltaread.NewLog(tx.table.stores, tx.table.Root(), deltaread.NewCache(0)).Refresh(ctx)
	if errors.Is(err, deltaread.ErrNoTable) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if versions.Has(version) || len(tx.adds) == 0 || !versions.Has(versions.Latest()) {
		return versions.Has(version), nil
	}
	state, err := versions.State(ctx, versions.Latest())
	if err != nil {
		return false, err
	}
	for file := range state.Files() {
		if delta.CanonicalPath(file.Path()) == delta.CanonicalPath(tx.adds[0].Path) {
			return true, nil
		}
	}
	return false, nil
}

// unknownOutcome keeps the cause as text: its errno would describe one request, not the outcome.
func unknownOutcome(version int64, cause error) error {
	return fmt.Errorf("%w of version %d: %s", storage.ErrUnknownOutcome, version, cause.Error())
}

// claim creates a log entry. A request that went unanswered may still take effect, so it repeats
// the same one until the version has an owner, and then reads who that is.
func (t *Table) claim(ctx context.Context, version int64, id string, entry []byte) (won bool, err error) {
	start := time.Now()
	for try := 0; ; try++ {
		err := t.stores.Create(ctx, t.entryLocation(version), bytes.NewReader(entry), int64(len(entry)))
		if err == nil {
			if err = step.Reach("commit.created"); err == nil {
				return true, nil
			}
		} else if try == 0 && !errors.Is(err, fs.ErrExist) && !errors.Is(err, storage.ErrUnknownOutcome) {
			return false, err
		}
		won, readErr := t.hasCommit(ctx, version, id)
		if readErr == nil {
			return won, nil
		}
		if errors.Is(err, fs.ErrExist) {
			err = readErr
		}
		if try+1 == maxUnsettledTries || time.Since(start) > unsettledPatience || pause(ctx, 100*time.Millisecond<<try) != nil {
			return false, unknownOutcome(version, err)
		}
	}
}
