package deltaread

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/delta"
)

// evidence is what can be told of whether a local commit file is complete.
type evidence uint8

const (
	unproven  evidence = iota // nothing speaks for it or against it
	whole                     // or too old to wait for
	stillOpen                 // it is open for writing, or growing
	cutShort                  // its content ends too soon
)

// examine goes from the strongest evidence to the weakest, and brings the entry up to date.
func (l *Log) examine(ctx context.Context, entry *commitEntry) (evidence, error) {
	at := l.dir.Join(delta.CommitName(entry.version))
	opened, err := l.stores.Open(ctx, at)
	if err != nil {
		if entry.age() >= writingTime {
			return whole, nil // only the versions that need it are to fail
		}
		return unproven, err
	}
	defer opened.Close()
	file := opened.(*os.File)
	lease := askLease(file)
	object, err := l.stores.Stat(ctx, at)
	if err != nil {
		return unproven, err
	}
	entry.stamp = stampOf(object)
	switch old := entry.age() >= writingTime; {
	case lease == stillOpen && !old:
		return stillOpen, nil
	case lease == stillOpen: // its writer has stalled, or has finished and never closed it
		if found, err := l.examineContent(ctx, file, *entry, false); found == whole || err != nil {
			return found, err
		}
		return stillOpen, nil
	case old:
		return whole, nil
	default:
		return l.examineContent(ctx, file, *entry, lease == whole || namedAfterWriting(file))
	}
}

func (l *Log) examineContent(ctx context.Context, file *os.File, entry commitEntry, closed bool) (evidence, error) {
	last, alone, err := lastAction(file, entry.size)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return cutShort, nil
	case closed, last.CommitInfo != nil && !alone, l.hasChecksum(ctx, entry.version):
		return whole, nil
	default:
		return l.examineActions(ctx, entry)
	}
}

// hasChecksum looks for the files that Spark and Hadoop put beside a commit once it is made.
func (l *Log) hasChecksum(ctx context.Context, version int64) bool {
	names := []string{delta.VersionPrefix(version) + ".crc", "." + delta.CommitName(version) + ".crc"}
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := l.stores.Stat(ctx, l.dir.Join(name))
		return err == nil
	})
}

// lastAction gives io.ErrUnexpectedEOF if a file is empty or ends inside a line.
func lastAction(file io.ReaderAt, size int64) (last delta.Action, alone bool, err error) {
	var tail []byte
	start := -1
	for length := int64(4 << 10); start < 0 && int64(len(tail)) < min(size, delta.MaxLogLine); length *= 16 {
		tail = make([]byte, min(length, size))
		if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
			return last, false, io.ErrUnexpectedEOF // it was truncated meanwhile
		}
		start = bytes.LastIndexByte(bytes.TrimRight(tail, " \t\r\n"), '\n')
	}
	last, err = delta.ParseAction(bytes.TrimPrefix(tail[start+1:], []byte("\ufeff")))
	return last, start < 0, err
}

// namedAfterWriting is true of a file that was linked or renamed in a later tick of the clock than
// its last write.
func namedAfterWriting(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Ctim.Nano() > info.ModTime().UnixNano()
}

// examineActions compares an entry with what its commitInfo announces. One that has none is short if
// the commit before it ends in one, since its writer is then yet to get there.
func (l *Log) examineActions(ctx context.Context, entry commitEntry) (evidence, error) {
	var info *delta.CommitInfo
	var written, removed int64
	for action, err := range l.actions(ctx, entry.file()) {
		switch {
		case errors.Is(err, errChanged):
			return stillOpen, nil
		case errors.Is(err, delta.ErrInvalidLog):
			return whole, nil // reading it will fail
		case err != nil:
			return unproven, err
		case action.CommitInfo != nil:
			info = action.CommitInfo
		case action.Add != nil, action.CDC != nil: // some writers count both
			written++
		case action.Remove != nil:
			removed++
		}
	}
	if info == nil {
		if l.endsInCommitInfo(ctx, entry.version-1) {
			return cutShort, nil
		}
		return unproven, nil
	}
	toWrite, toRemove := info.FileCounts()
	switch {
	case written < toWrite || removed < toRemove:
		return cutShort, nil
	case toWrite >= 0 && toRemove >= 0 && written+removed > 0, info.EngineInfo == delta.ThisEngine:
		return whole, nil
	default:
		return unproven, nil
	}
}

func (l *Log) endsInCommitInfo(ctx context.Context, version int64) bool {
	opened, err := l.stores.Open(ctx, l.dir.Join(delta.CommitName(version)))
	if err != nil {
		return false
	}
	defer opened.Close()
	info, err := opened.(*os.File).Stat()
	if err != nil {
		return false
	}
	last, alone, _ := lastAction(opened, info.Size())
	return last.CommitInfo != nil && !alone
}

var (
	// These refuse leases for other reasons than a writer.
	leaseless = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
	// These may have writers that this kernel does not see. The last three are Lustre, GFS2 and GPFS.
	shared = []uint32{
		unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC, unix.AFS_FS_MAGIC, unix.OCFS2_SUPER_MAGIC,
		0x0bd00bd0, 0x01161970, 0x47504653,
	}
)

// askLease relies on the kernel's refusing a read lease on a file that is open for writing. Only the
// file's owner, or a process with CAP_LEASE, may ask. Tests replace it.
var askLease = func(file *os.File) evidence {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil || slices.Contains(leaseless, uint32(system.Type)) {
		return unproven
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) {
		return stillOpen
	} else if err != nil {
		return unproven
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing would release it too
	if slices.Contains(shared, uint32(system.Type)) {
		return unproven
	}
	return whole
}
