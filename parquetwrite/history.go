package parquetwrite

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// maxCommitInfo bounds the first line of a log entry that this package may have written.
const maxCommitInfo = 16 << 20

// FindCommit looks for the commit with a Write.ID, from version since on. An attempt that is not
// found may still be on its way to the store, so repeat a write only with Write.Attempted set. The
// error matches storage.ErrUnknownOutcome if log cleanup has removed the answer.
func (t *Table) FindCommit(ctx context.Context, id string, since int64) (version int64, found bool, err error) {
	_, latest, err := t.refresh(ctx)
	if err != nil {
		return 0, false, err
	}
	return t.findCommit(ctx, id, since, latest)
}

func (t *Table) findCommit(ctx context.Context, id string, first, last int64) (int64, bool, error) {
	for version := max(first, 0); version <= last; version++ {
		found, err := t.hasCommit(ctx, version, id)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, false, fmt.Errorf("%w, and version %d of %s has since left the log", storage.ErrUnknownOutcome, version, t.Root())
		}
		if err != nil || found {
			return version, err == nil, err
		}
	}
	return 0, false, nil
}

// hasCommit reads a log entry back, to see whether it begins with the id as ours do. If so it is made
// durable, because whoever created it may not have got that far.
func (t *Table) hasCommit(ctx context.Context, version int64, id string) (bool, error) {
	body, err := t.stores.Read(ctx, t.entryLocation(version), 0, -1)
	if err != nil {
		return false, err
	}
	defer body.Close()
	line, err := bufio.NewReader(io.LimitReader(body, maxCommitInfo)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	var first struct{ CommitInfo struct{ TxnID string } }
	_ = json.Unmarshal(line, &first) // what does not parse is not ours
	if first.CommitInfo.TxnID != id {
		return false, nil
	}
	return true, t.stores.Sync(t.entryLocation(version))
}

func (t *Table) entryLocation(version int64) storage.Location {
	return t.Root().Join(delta.LogDir, delta.CommitName(version))
}

// RowsDeletedSince reports whether rows that a version held may have left the table since. That
// includes a table that is gone, or that has been created again with fewer versions.
func (t *Table) RowsDeletedSince(ctx context.Context, version int64) (bool, error) {
	versions, latest, err := t.refresh(ctx)
	if err != nil || latest < version {
		return err == nil, err
	}
	if latest == version {
		return false, nil
	}
	// A job that runs again asks once for each of its files, so the commits already read are skipped.
	clean := versionRange{versions.Epoch(), version + 1, latest}
	known := t.undeleted.Load()
	for next := clean.first; next <= latest; next++ {
		if known != nil && known.epoch == clean.epoch && known.first <= next && next <= known.last {
			clean.first, next = min(clean.first, known.first), known.last
			continue
		}
		if !versions.HasCommit(next) {
			return true, nil
		}
		deleted, err := anyAction(ctx, versions, next, func(a delta.Action) bool { return a.Remove != nil && a.Remove.DataChange })
		if deleted || err != nil {
			return deleted, err
		}
	}
	t.undeleted.Store(&clean)
	return false, nil
}

type versionRange struct {
	epoch       uint64
	first, last int64
}

func anyAction(ctx context.Context, versions *deltaread.Versions, version int64, match func(delta.Action) bool) (bool, error) {
	for line, err := range versions.Actions(ctx, version) {
		if err != nil || match(line.Action) {
			return err == nil, err
		}
	}
	return false, nil
}

// refresh gives nil and -1 if there is no table.
func (t *Table) refresh(ctx context.Context) (versions *deltaread.Versions, latest int64, err error) {
	switch versions, err = t.log.Refresh(ctx); {
	case errors.Is(err, deltaread.ErrNoTable):
		return nil, -1, nil
	case err != nil:
		return nil, 0, err
	}
	return versions, versions.Latest(), nil
}
