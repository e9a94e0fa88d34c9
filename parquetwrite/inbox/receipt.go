package inbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/parquetwrite"
)

// receipt is what remains of a committed file. It is stored as the text of a symbolic link, which
// is made atomically, has its own times, and is short enough to need no disk block.
type receipt struct {
	Version, Size int64
	Digest        string
}

const receiptFormat = "%d %d %s"

func (b *Inbox) receiptOnDisk(p Path) string { return b.onDisk(p.moved(Drop, receiptsDir)) }

func (b *Inbox) readReceipt(p Path) (r receipt, err error) {
	name := b.receiptOnDisk(p)
	text, err := os.Readlink(name)
	if err != nil {
		if info, _ := os.Lstat(name); info != nil && info.IsDir() {
			return r, fs.ErrNotExist // left by a crash, since only drop/ says which directories exist
		}
		return r, err
	}
	if _, err := fmt.Sscanf(text, receiptFormat, &r.Version, &r.Size, &r.Digest); err != nil {
		return r, fmt.Errorf("the receipt %s is damaged: %w", name, err)
	}
	return r, nil
}

func (b *Inbox) hasReceipts(p Path) bool {
	return errors.Is(walk(b.dir, p.moved(Drop, receiptsDir), func(_ Path, info fs.FileInfo) error {
		if info.IsDir() {
			return nil
		}
		return fs.ErrExist
	}), fs.ErrExist)
}

func (b *Inbox) moveReceipts(from, to Path) error {
	if from == to || from.Area() != Drop || to.Area() != Drop {
		return nil
	}
	if _, err := os.Lstat(b.receiptOnDisk(from)); err != nil {
		return unlessAbsent(err)
	}
	if err := makeDirs(b.receiptOnDisk(to.parent())); err != nil {
		return err
	}
	return merge(b.receiptOnDisk(from), b.receiptOnDisk(to))
}

// retriedVersion gives the version that already holds a file, or nil if it is a new drop.
func (b *Inbox) retriedVersion(file *parcel) (*int64, error) {
	matches := func(p Path) bool {
		r, err := b.readReceipt(p)
		return err == nil && r.Digest == file.Digest
	}
	p := file.To
	if final, ok := strings.CutPrefix(p.name(), "tmp_"); ok && !matches(p) {
		p = p.parent().Join(final) // DuckDB writes tmp_f in place of an f that exists
	}
	if !matches(p) {
		return nil, nil
	}
	ctx, cancel := deadline(0)
	defer cancel()
	if _, err := b.expireReceipts(ctx); err != nil {
		return nil, err
	}
	r, err := b.readReceipt(p)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	deleted, err := b.table.RowsDeletedSince(ctx, r.Version)
	if err != nil || !deleted {
		return &r.Version, err
	}
	versions, err := b.table.Log().Refresh(ctx)
	if err == nil && versions.Latest() > r.Version && !versions.HasCommit(r.Version+1) {
		return nil, &parquetwrite.RefusedError{
			Input:  file.To.inputName(),
			Cause:  fmt.Errorf("it was committed as version %d, and the log no longer shows whether those rows were deleted since", r.Version),
			Remedy: "to add them again, remove its receipt from drop/ first",
		}
	}
	return nil, err
}

// writeReceipts makes a batch's receipts durable.
func (b *Inbox) writeReceipts(batch *batch, result parquetwrite.Result) error {
	table, err := b.newOrigin(result)
	if err != nil {
		return err
	}
	dirs := map[string]bool{}
	err = b.inSection(nil, func(*section) error {
		if table != nil {
			text, _ := json.Marshal(table) // cannot fail
			if err := replaceFile(b.onDisk(originFile), text); err != nil {
				return err
			}
		}
		if err := b.moveReceipts(batch.From, batch.To); err != nil {
			return err
		}
		for _, file := range batch.Files {
			dirs[b.receiptOnDisk(file.To.parent())] = true
			if err := b.writeReceipt(file, result.Version); err != nil {
				return err
			}
		}
		return nil
	})
	for dir := range dirs {
		if err == nil {
			err = syncPath(dir)
		}
	}
	return err
}

func (b *Inbox) writeReceipt(file *parcel, version int64) error {
	if file.Retries != nil {
		version = *file.Retries
	}
	name, text := b.receiptOnDisk(file.To), fmt.Sprintf(receiptFormat, version, file.Size, file.Digest)
	err := os.Symlink(text, name)
	if absent(err) {
		if err = makeDirs(filepath.Dir(name)); err == nil {
			err = os.Symlink(text, name)
		}
	} else if errors.Is(err, fs.ErrExist) {
		temporary := b.onDisk(Path(".new-" + rand.Text()))
		if err = os.Symlink(text, temporary); err == nil && os.Rename(temporary, name) != nil {
			err = errors.Join(os.RemoveAll(name), os.Rename(temporary, name))
		}
	}
	if err != nil {
		return err
	}
	return setModTime(name, time.Unix(0, file.ModTime))
}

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
	if err != nil {
		return nil, err
	}
	header, err := versions.Header(ctx, versions.Latest())
	if err != nil {
		return nil, err
	}
	return &origin{header.Metadata.ID, header.Version}, nil
}

// expireReceipts removes the receipts if their table has been deleted, whether or not another has
// taken its place. rsync would skip those files.
func (b *Inbox) expireReceipts(ctx context.Context) (expired bool, err error) {
	recorded, err := b.readOrigin()
	if err != nil || recorded == (origin{}) {
		return false, err
	}
	if exists, err := b.stillExists(ctx, recorded); exists || err != nil {
		return false, err
	}
	return true, b.inSection(nil, func(*section) error {
		if current, err := b.readOrigin(); err != nil || current != recorded {
			return err
		}
		b.removals = nil
		if err := os.RemoveAll(b.onDisk(receiptsDir)); err != nil {
			return err
		}
		return os.Remove(b.onDisk(originFile))
	})
}

func (b *Inbox) stillExists(ctx context.Context, table origin) (bool, error) {
	versions, err := b.table.Log().Refresh(ctx)
	if errors.Is(err, deltaread.ErrNoTable) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// Some writers change the id with every commit, so the recorded version is asked too.
	for _, version := range []int64{versions.Latest(), table.Version} {
		if version != versions.Latest() && !versions.Has(version) {
			continue
		}
		if header, err := versions.Header(ctx, version); err != nil || header.Metadata.ID == table.ID {
			return true, err
		}
	}
	return false, nil
}

// expireReceiptsLazily is for lookups, which come by the thousand. If the table cannot be read, the
// receipts stay; a commit always checks for itself.
func (b *Inbox) expireReceiptsLazily() (expired bool) {
	interval := time.Second
	if b.table.Root().IsLocal() {
		interval = 5 * time.Millisecond
	}
	if checked := b.receiptsChecked.Load(); checked != nil && time.Since(*checked) < interval {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	expired, _ = b.expireReceipts(ctx)
	b.receiptsChecked.Store(new(time.Now()))
	return expired
}
