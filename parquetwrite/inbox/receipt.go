package inbox

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// receipt is what remains of a committed file. It is stored as the text of a symbolic link, which
// is made atomically, has its own times, and is short enough to need no disk block.
type receipt struct {
	Version int64  `json:"version"`
	Commit  string `json:"commit"`
	Size    int64  `json:"size"`
	Digest  string `json:"digest"`
}

const (
	receiptFormat = "%d %s %d %s"
	// commitIDLength gives 80 random bits, and keeps a receipt within the 59 bytes of an ext4 inode.
	commitIDLength = 16
)

func (b *Inbox) receiptOnDisk(p Path) string { return b.onDisk(p.moved(Drop, receiptsDir)) }

func (b *Inbox) showsReceipts(p Path) bool { return p.Area() == Drop && !b.tableIsMissing.Load() }

func (b *Inbox) readReceipt(p Path) (r receipt, err error) {
	name := b.receiptOnDisk(p)
	text, err := os.Readlink(name)
	if err != nil {
		if info, _ := os.Lstat(name); info != nil && info.IsDir() {
			return r, syscall.ENOENT // left by a crash, since only drop/ says which directories exist
		}
		return r, err
	}
	if _, err := fmt.Sscanf(text, receiptFormat, &r.Version, &r.Commit, &r.Size, &r.Digest); err != nil {
		return r, fmt.Errorf("the receipt %s is damaged: %w", name, err)
	}
	return r, nil
}

func (b *Inbox) hasReceipts(p Path) bool {
	return errors.Is(walk(b.dir, p.moved(Drop, receiptsDir), func(_ Path, entry fs.DirEntry) error {
		if entry.IsDir() {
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

// retried gives the receipt of the commit that already holds a file, or nil if it is a new drop.
func (b *Inbox) retried(file *parcel, byDuckDB bool) (*receipt, error) {
	r, err := b.readReceipt(file.To)
	if final, ok := strings.CutPrefix(file.To.name(), "tmp_"); ok && byDuckDB && r.Digest != file.Digest {
		r, err = b.readReceipt(file.To.parent().Join(final)) // DuckDB writes tmp_f in place of an f that exists
	}
	if err != nil || r.Digest != file.Digest {
		return nil, unlessAbsent(err)
	}
	ctx, cancel := deadline(0)
	defer cancel()
	// The table may have been replaced, by another or by an older copy of itself.
	if _, found, err := b.table.FindCommit(ctx, r.Commit, r.Version); errors.Is(err, storage.ErrUnknownOutcome) {
		return nil, &parquetwrite.RefusedError{
			Input:  file.To.inputName(),
			Cause:  fmt.Errorf("it was committed as version %d, and the log no longer shows whether those rows were deleted since", r.Version),
			Remedy: "to add them again, remove its receipt from drop/ first",
		}
	} else if !found {
		return nil, err
	}
	if deleted, err := b.table.RowsDeletedSince(ctx, r.Version); deleted || err != nil {
		return nil, err
	}
	return &r, nil
}

func (b *Inbox) writeReceipts(batch *batch, result parquetwrite.Result) error {
	table, err := b.newOrigin(result)
	if err != nil {
		return err
	}
	b.tableIsMissing.Store(false)
	return b.inSection(nil, func(*section) error {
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
			r := cmp.Or(file.Retries, &receipt{result.Version, batch.ID, file.Size, file.Digest})
			if err := b.writeReceipt(file.To, *r, time.Unix(0, file.ModTime)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *Inbox) writeReceipt(p Path, r receipt, modified time.Time) error {
	name, text := b.receiptOnDisk(p), fmt.Sprintf(receiptFormat, r.Version, r.Commit, r.Size, r.Digest)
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
	return setModTime(name, modified)
}
