package deltaread

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/delta"
)

// Some writers create a commit under its final name and then fill it.
const (
	// An incomplete entry younger than this is not a version yet. An older one is a broken version.
	writingTime = time.Minute
	// How long a check waits for a writer to close the entry.
	closingTime = 200 * time.Millisecond
	tailSize    = 1 << 20
)

// withoutUnfinished drops the newest commits while they are still being written.
func (l *Log) withoutUnfinished(ctx context.Context, commits []commitEntry) ([]commitEntry, error) {
	for ; len(commits) > 0; commits = commits[:len(commits)-1] {
		newest := &commits[len(commits)-1]
		if l.current != nil && l.current.endsInCommit() && *newest == l.current.commits[len(l.current.commits)-1] ||
			time.Since(time.UnixMilli(newest.modTime)).Abs() > writingTime {
			break
		}
		finished := newest.size > 0 // objects in a cloud appear whole
		if l.root.IsLocal() {
			var err error
			if finished, err = l.awaitFinished(ctx, newest); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		if finished {
			break
		}
	}
	return commits, nil
}

// awaitFinished also brings the entry up to date, since the file may grow meanwhile.
func (l *Log) awaitFinished(ctx context.Context, entry *commitEntry) (bool, error) {
	at := l.dir.Join(delta.CommitName(entry.version))
	file, err := l.stores.Open(ctx, at)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for deadline := time.Now().Add(closingTime); isOpenForWriting(file.(*os.File)); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false, nil
		}
	}
	object, err := l.stores.Stat(ctx, at)
	if err != nil {
		return false, err
	}
	entry.stamp = stampOf(object)
	tail := make([]byte, min(entry.size, tailSize))
	if _, err := file.ReadAt(tail, entry.size-int64(len(tail))); err != nil || len(tail) == 0 {
		return false, err
	}
	lastLine := bytes.TrimSpace(tail[bytes.LastIndexByte(tail, '\n')+1:])
	if len(lastLine) == 0 {
		return true, nil
	}
	_, err = delta.ParseAction(lastLine)
	return !errors.Is(err, io.ErrUnexpectedEOF), nil
}

// isOpenForWriting catches an entry that stops between two lines, which looks complete. The kernel
// refuses a read lease on such a file. It reports false where it cannot tell: for another user's
// file, and on network file systems, which refuse leases for other reasons.
func isOpenForWriting(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing would release it too
		return false
	}
	var system unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false
	}
	kind := uint32(system.Type)
	return kind != unix.NFS_SUPER_MAGIC && kind != unix.CIFS_SUPER_MAGIC && kind != unix.SMB2_SUPER_MAGIC
}
