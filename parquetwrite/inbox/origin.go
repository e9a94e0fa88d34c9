package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/parquetwrite"
)

// origin is the table that the receipts are from: a version, and the table's id in it.
type origin struct {
	ID      string `json:"id"`
	Version int64  `json:"version"`
}

// readOrigin gives the zero value if there are no receipts.
func (b *Inbox) readOrigin() (o origin, err error) {
	text, err := os.ReadFile(b.onDisk(originFile))
	if err != nil {
		return o, unlessAbsent(err)
	}
	return o, json.Unmarshal(text, &o)
}

// newOrigin gives the origin to record with a commit's receipts, or nil if the recorded one serves.
func (b *Inbox) newOrigin(result parquetwrite.Result) (*origin, error) {
	recorded, err := b.readOrigin()
	if err != nil || result.Skipped || result.TableID != "" && result.TableID == recorded.ID {
		return nil, err
	}
	ctx, cancel := deadline(0)
	defer cancel()
	if _, err := b.expireReceipts(ctx); err != nil || result.TableID != "" {
		return &origin{result.TableID, result.Version}, err
	}
	versions, err := b.table.Log().Refresh(ctx)
	if errors.Is(err, deltaread.ErrNoTable) {
		return &origin{ID: "deleted"}, nil // since the commit, so that its receipts expire
	} else if err != nil {
		return nil, err
	}
	header, err := versions.Header(ctx, versions.Latest())
	if err != nil {
		return nil, err
	}
	return &origin{header.Metadata.ID, header.Version}, nil
}

// noteCommit comes before the commit's receipts are made.
func (b *Inbox) noteCommit(version int64) {
	b.committed(version)
	b.reached.Store(max(version, b.reached.Load()))
}

// expireReceipts removes the receipts of commits that the table no longer has, because it was
// created again or replaced by an older copy. rsync and rclone would skip those files. While there is
// no table they are only hidden, since its disk may just not be mounted.
func (b *Inbox) expireReceipts(ctx context.Context) (changed bool, err error) {
	began, reached := time.Now(), b.reached.Load()
	recorded, err := b.readOrigin()
	if err != nil || recorded == (origin{}) {
		return false, err
	}
	latest, err := b.latestOf(ctx, recorded)
	if errors.Is(err, deltaread.ErrNoTable) {
		return !b.tableIsMissing.Swap(true), nil
	} else if err != nil {
		return false, err
	}
	wasMissing := b.tableIsMissing.Load()
	defer b.tableIsMissing.Store(false) // only once the receipts of any other table are gone
	b.reached.CompareAndSwap(reached, latest)
	if latest >= reached && latest >= 0 {
		return wasMissing, nil
	}
	return true, b.inSection(nil, func(*section) error {
		if current, err := b.readOrigin(); err != nil || current != recorded {
			return err // a commit to the new table has seen to it
		}
		b.recent.forgetRemovals(Drop)
		if latest >= 0 {
			return b.removeReceiptsAfter(latest, began)
		}
		if err := os.RemoveAll(b.onDisk(receiptsDir)); err != nil {
			return err
		}
		return os.Remove(b.onDisk(originFile))
	})
}

// removeReceiptsAfter spares those made since the log was read.
func (b *Inbox) removeReceiptsAfter(latest int64, read time.Time) error {
	return walk(b.dir, receiptsDir, func(p Path, entry fs.DirEntry) error {
		r, err := b.readReceipt(p.moved(receiptsDir, Drop))
		if info, _ := entry.Info(); err != nil || r.Version <= latest || info == nil || changeTime(info).After(read) {
			return nil
		}
		return os.Remove(b.onDisk(p))
	})
}

// latestOf is the table's newest version, or -1 if what lies there now is not that table.
func (b *Inbox) latestOf(ctx context.Context, table origin) (int64, error) {
	versions, err := b.table.Log().Refresh(ctx)
	if err != nil {
		return 0, err
	}
	// Some writers change the id with every commit, so the recorded version is asked too.
	for _, version := range []int64{versions.Latest(), table.Version} {
		if version != versions.Latest() && !versions.Has(version) {
			continue
		}
		if header, err := versions.Header(ctx, version); err != nil || header.Metadata.ID == table.ID {
			return versions.Latest(), err
		}
	}
	return -1, nil
}

// expireReceiptsLazily is for lookups, which come by the thousand, and have met a receipt of the given
// version. If the table cannot be read the receipts stay; a retry always checks for itself.
func (b *Inbox) expireReceiptsLazily(version int64) (changed bool) {
	interval := time.Second
	if b.table.Root().IsLocal() {
		interval = 5 * time.Millisecond
	}
	if version > b.reached.Load() {
		b.reached.Store(version)
	} else if checked := b.receiptsChecked.Load(); checked != nil && time.Since(*checked) < interval {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	changed, _ = b.expireReceipts(ctx)
	b.receiptsChecked.Store(new(time.Now()))
	return changed
}
