package inbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/parquetwrite"
)

// maxRejectedName leaves room in 255 bytes for a number and for the reason's suffix.
const maxRejectedName = 230

// named says which file an error is about, unless it does already.
func named(p Path, err error) error {
	if text := err.Error(); strings.HasPrefix(text, string(p)+":") || strings.HasPrefix(text, p.inputName()+":") {
		return err
	}
	return fmt.Errorf("%s: %w", p, err)
}

// report logs a failure that no caller will hear of.
func (b *Inbox) report(message string, err error) {
	if err != nil {
		b.state.logger.Warn(message, "table", b.location, "error", err)
	}
}

// putAway deals with the files of a batch that was not committed. Staged ones stay where they are.
func (b *Inbox) putAway(batch *batch, cause error) {
	switch batch.From.Area() {
	case Drop:
		b.reject(batch.Files, cause, nil)
	case Rejected:
		for _, file := range batch.Files {
			b.writeReason(file.From, cause)
		}
	}
}

// reject moves files from drop/ to rejected/. Either an intent covers them, or the caller holds their draft.
func (b *Inbox) reject(files []*parcel, cause error, held *draft) {
	paths := []Path{Rejected}
	if held != nil {
		paths = append(paths, held.path)
	}
	for _, file := range files {
		b.report("cannot make a rejected file durable", unlessAbsent(syncPath(b.onDisk(file.From))))
	}
	b.report("cannot move a file to rejected/", b.inSection(held, func(*section) (err error) {
		for _, file := range files {
			err = errors.Join(err, b.moveToRejected(file, cause))
		}
		if held != nil {
			b.forget(held)
		}
		return err
	}, paths...))
}

// moveToRejected needs a section over rejected/. The newest file gets the plain name, so that moving
// it back is known for a retry if it has been dropped again meanwhile.
func (b *Inbox) moveToRejected(file *parcel, cause error) error {
	if _, err := os.Lstat(b.onDisk(file.From)); err != nil {
		return unlessAbsent(err) // moved before a crash
	}
	target := rejectedPath(file.To)
	if err := b.makeRejectedDir(target.parent()); err != nil {
		return err
	}
	if !b.sameBytes(file.From, target) {
		if err := b.setAside(target); err != nil {
			return err
		}
	}
	b.writeReason(target, cause)
	if err := step.Reach("inbox.reject"); err != nil {
		return err
	}
	if err := os.Rename(b.onDisk(file.From), b.onDisk(target)); err != nil {
		return err
	}
	return syncPath(b.onDisk(target.parent()))
}

func rejectedPath(p Path) Path {
	name := p.name()
	if len(name) > maxRejectedName {
		name = strings.ToValidUTF8(name[:maxRejectedName], "")
	}
	if strings.HasSuffix(name, reasonSuffix) {
		name += ".dropped"
	}
	return p.parent().moved(Drop, Rejected).Join(name)
}

func (b *Inbox) makeRejectedDir(dir Path) error {
	if info, err := os.Lstat(b.onDisk(dir)); err == nil && info.IsDir() {
		return nil
	}
	if dir != Rejected {
		if err := errors.Join(b.makeRejectedDir(dir.parent()), b.setAside(dir)); err != nil {
			return err
		}
	}
	return makeDirs(b.onDisk(dir))
}

// setAside frees a name by numbering what has it, as in a.1.parquet.
func (b *Inbox) setAside(p Path) error {
	if _, err := os.Lstat(b.onDisk(p)); err != nil {
		return unlessAbsent(err)
	}
	extension := Path(path.Ext(string(p)))
	for number := 1; ; number++ {
		aside := Path(fmt.Sprintf("%s.%d%s", p[:len(p)-len(extension)], number, extension))
		if _, err := os.Lstat(b.onDisk(aside)); absent(err) {
			return b.moveBytes(p, aside)
		} else if err != nil {
			return err
		}
	}
}

func (b *Inbox) sameBytes(first, second Path) bool {
	other, err := os.Lstat(b.onDisk(second))
	if err != nil {
		return false
	}
	if one, err := os.Lstat(b.onDisk(first)); err != nil || one.Size() != other.Size() {
		return false
	}
	sum, err := hashFile(b.onDisk(first))
	otherSum, otherErr := hashFile(b.onDisk(second))
	return err == nil && otherErr == nil && sum == otherSum
}

// removeRejectedCopy takes out of rejected/ an earlier attempt at a file that has now been committed.
// Failing to is harmless, since moving that copy back is a retry.
func (b *Inbox) removeRejectedCopy(file *parcel) {
	earlier := rejectedPath(file.To)
	if _, err := os.Lstat(b.onDisk(earlier)); err != nil || file.From.Area() == Rejected {
		return
	}
	_, _ = b.trySection(nil, func(*section) error {
		if !b.sameBytes(file.From, earlier) {
			return nil
		}
		return errors.Join(b.removeFile(earlier), b.removeReasons(earlier))
	}, earlier)
}

func (b *Inbox) writeReason(p Path, cause error) {
	text := cause.Error() + "\n"
	if _, refused := errors.AsType[*parquetwrite.RefusedError](cause); !refused {
		text += "To try again, write it again or, if it is whole, move it back to drop/ under the same name.\n"
	}
	b.report("cannot record why a file was rejected", os.WriteFile(b.onDisk(p+reasonSuffix), []byte(text), privateFile))
}

// removeReasons removes the reasons for a file or a directory that is leaving rejected/.
func (b *Inbox) removeReasons(leaving Path) error {
	if leaving.Area() != Rejected {
		return nil
	}
	if len(leaving.name()+reasonSuffix) <= 255 {
		if err := b.removeFile(leaving + reasonSuffix); err != nil {
			return err
		}
	}
	return walk(b.dir, leaving, func(p Path, _ fs.DirEntry) error {
		if !p.isReason() {
			return nil
		}
		return b.removeFile(p)
	})
}
