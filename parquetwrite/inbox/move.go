package inbox

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Move is rename(2). It commits, as one version, a staged job or the files that it makes visible, and
// returns that commit's error. A committed job has no name afterwards.
func (b *Inbox) Move(from, to Path, replace bool, caller Caller) error {
	return b.change(func(s *section) error {
		source, err := b.entry(from)
		if err != nil || from == to {
			return err
		}
		move := &batch{From: from, To: to, by: caller}
		move.IsJob = source.IsDir && from.parent() == Stage && (to.Area() == Drop || to.Area() == Overwrite)
		if err := s.checkMove(move, source, replace); err != nil {
			return err
		}
		if err := s.collect(move); err != nil {
			return err
		}
		if len(move.Files) == 0 {
			if source.IsReceipt {
				b.noteRemoval(from, source, caller, strings.HasSuffix(string(to), backupSuffix))
			}
			return s.rename(from, to)
		}
		if !source.IsDir {
			if err := s.undoRemoval(to, caller, 0); err != nil {
				return err
			}
		}
		if dir, ok := from.jobDir(); ok && from.Area() == Drop && to.within(dir) {
			return s.holdForJob(dir, move)
		}
		return s.commit(move)
	}, from, to)
}

func (s *section) checkMove(move *batch, source Entry, replace bool) error {
	from, to := move.From, move.To
	switch {
	case to.within(from):
		return syscall.EINVAL
	case to.Area() == Overwrite && !move.IsJob:
		return failf(syscall.EPERM, "%s: overwrite/ takes only a whole directory from stage/", from)
	case to.Area() == Rejected && from.Area() != Rejected:
		return failf(syscall.EPERM, "%s: nothing can be moved into rejected/", from)
	case from.isReason() && to.Area() != Rejected:
		return syscall.EPERM
	case from.Area() == Drop && to.Area() != Drop && s.b.hasReceipts(from):
		return failf(syscall.EPERM, "%s: a receipt has no bytes, so it cannot leave drop/", from)
	case to.Area() == Overwrite:
		return nil
	}
	if _, err := os.Lstat(s.b.onDisk(to.parent())); err != nil {
		return err
	}
	target, err := s.b.entry(to)
	switch {
	case err != nil:
		return unlessAbsent(err)
	case !replace:
		return syscall.EEXIST
	case source.IsDir && !target.IsDir:
		return syscall.ENOTDIR
	case !source.IsDir && target.IsDir:
		return syscall.EISDIR
	case source.IsDir && from.Area() != Drop && to.Area() == Drop:
		return nil // receipts are in nobody's way
	}
	return s.checkReplaceable(to, target)
}

// collect lists the files that a move commits.
func (s *section) collect(move *batch) error {
	err := walk(s.b.dir, move.From, func(p Path, entry fs.DirEntry) error {
		to := p.moved(move.From, move.To)
		if len(to) > maxPath {
			return syscall.ENAMETOOLONG
		}
		if target, err := s.b.entry(to); err == nil && !move.IsJob {
			if target.IsDir != entry.IsDir() {
				return syscall.EEXIST
			} else if err := s.checkNotOpenElsewhere(to); err != nil {
				return err
			}
		}
		if entry.IsDir() || p.isReason() {
			return nil
		}
		if err := s.checkNotOpenElsewhere(p); err != nil {
			return err
		}
		commits, err := s.commits(move, p, to, entry)
		if commits {
			move.Files = append(move.Files, &parcel{From: p, To: to})
		}
		return err
	})
	if err == nil && move.IsJob && len(move.Files) == 0 {
		return failf(errRefused, "%s holds no data file, so there is nothing to commit", move.From)
	}
	return err
}

// commits decides about one file of a move.
func (s *section) commits(move *batch, from, to Path, entry fs.DirEntry) (bool, error) {
	d := s.draft(from)
	switch {
	case move.IsJob && from.isMarker():
		return false, nil
	case move.IsJob && d != nil:
		return false, errBusy
	case move.IsJob && from.waits():
		return false, failf(errRefused, "%s has a temporary name, so its writer may not have finished; rename or remove it", from)
	case move.IsJob:
		return true, nil
	case !to.visible():
		return false, nil
	case from.visible():
		info, err := entry.Info()
		return err == nil && d == nil && info.Size() > 0, err // otherwise a close will commit it
	case d == nil:
		return true, nil
	}
	if _, err := d.footer(); err != nil || d.failure != 0 {
		return false, errBusy
	}
	return true, nil
}

// rename is a move that commits nothing.
func (s *section) rename(from, to Path) error {
	if err := s.b.moveReceipts(from, to); err != nil {
		return err
	}
	if err := s.b.moveBytes(from, to); err != nil {
		return err
	}
	s.renameDrafts(from, to)
	if from.Area() != Stage && to.Area() != Stage {
		return nil
	}
	if from.Area() != Stage {
		if err := walk(s.b.dir, to, func(p Path, _ fs.DirEntry) error { return syncPath(s.b.onDisk(p)) }); err != nil {
			return err
		}
	}
	if err := s.b.syncIfStaged(to); err != nil || from.parent() == to.parent() {
		return err
	}
	return s.b.syncIfStaged(from)
}

// moveBytes moves whatever is not a receipt. A receipt that moves replaces bytes, as any file would.
func (b *Inbox) moveBytes(from, to Path) error {
	if _, err := os.Lstat(b.onDisk(from)); absent(err) {
		return b.removeFile(to)
	}
	if from.Area() == Rejected && to.Area() == Rejected {
		if err := merge(b.onDisk(from+reasonSuffix), b.onDisk(to+reasonSuffix)); err != nil {
			return err
		}
	} else if err := b.removeReasons(from); err != nil {
		return err
	}
	return merge(b.onDisk(from), b.onDisk(to))
}

// removeFile leaves a directory alone.
func (b *Inbox) removeFile(p Path) error {
	if err := syscall.Unlink(b.onDisk(p)); !slices.Contains([]error{syscall.ENOENT, syscall.EISDIR}, err) {
		return err
	}
	return nil
}
