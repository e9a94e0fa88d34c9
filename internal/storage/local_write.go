package storage

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/step"
)

// temporaryPrefix starts the name of a file that is still being written, where it needs a name.
const temporaryPrefix = ".deltamount-tmp-"

// copyChunk is how much is copied before the disk is asked to start on it.
const copyChunk = 8 << 20

// naming is how a draft gets its name.
type naming uint8

const (
	exclusive    naming = iota
	replacing           // over any file that has the name
	unreferenced        // like exclusive, but before it is durable, so that one sync covers bytes and link
)

func (s *localStore) create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	return s.publish(ctx, key, body, size, exclusive)
}

func (s *localStore) replace(ctx context.Context, key string, body []byte) error {
	return s.publish(ctx, key, bytes.NewReader(body), int64(len(body)), replacing)
}

// publish names a file that readers look for only once its bytes are durable, so that no crash shows
// part of it.
func (s *localStore) publish(ctx context.Context, key string, body io.ReaderAt, size int64, how naming) error {
	dir, err := s.makeDir(path.Dir(key))
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	draft, err := newDraft(dir, key)
	if err != nil {
		return err
	}
	defer draft.close()
	if err := draft.fill(ctx, body, size); err != nil {
		return err
	}
	if how != unreferenced {
		if err := draft.sync(); err != nil {
			return err
		}
	}
	if err := step.Reach("storage.link"); err != nil {
		return err
	}
	if err := draft.link(path.Base(key), how == replacing); errors.Is(err, unix.EIO) || errors.Is(err, unix.ETIMEDOUT) {
		return unknownOutcome(err) // a network file system may have lost only the reply
	} else if err != nil {
		return err
	}
	if err := s.syncName(draft, key); err != nil {
		return unknownOutcome(err)
	}
	return nil
}

func (s *localStore) syncName(draft *draft, key string) error {
	if err := step.Reach("storage.sync-name"); err != nil {
		return err
	}
	// Neither sync needs the other, so the disk gets both at once.
	var directory errgroup.Group
	directory.Go(func() error { return syncDir(draft.dir) })
	var err error
	if !draft.durable {
		err = draft.sync()
	}
	if err := errors.Join(err, directory.Wait()); err != nil {
		return err
	}
	// A directory above may have just been made by a write that has not synced it yet.
	for dir := path.Dir(key); dir != path.Dir(dir); dir = path.Dir(dir) {
		if _, isNew := s.unsynced.Load(dir); isNew {
			if err := s.syncParentOf(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *localStore) sync(key string) error {
	file, _, err := s.open(key)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Sync(), s.syncParentOf(key))
}

func syncDir(fd int) error {
	// Some network file systems cannot sync a directory, because their servers store each change at once.
	if err := uninterrupted(func() error { return unix.Fsync(fd) }); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

func (s *localStore) syncParentOf(dir string) error {
	parent, err := openAt(unix.AT_FDCWD, path.Dir(dir), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return syncDir(parent)
}

// makeDir opens a directory, after durably making it and its parents if they are missing.
func (s *localStore) makeDir(name string) (int, error) {
	fd, err := s.reach(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if !errors.Is(err, fs.ErrNotExist) || name == path.Dir(name) {
		return fd, err
	}
	parent, err := s.makeDir(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	s.unsynced.Store(name, nil)
	defer s.unsynced.Delete(name)
	err = uninterrupted(func() error { return unix.Mkdirat(parent, path.Base(name), 0o777) })
	if err == nil || errors.Is(err, unix.EEXIST) {
		err = syncDir(parent)
	}
	if err == nil {
		fd, err = s.reach(name, unix.O_RDONLY|unix.O_DIRECTORY)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = unix.ENOTDIR
	}
	if err != nil {
		return -1, fmt.Errorf("make the folder %s: %w", name, err)
	}
	return fd, nil
}

// draft is a file that readers cannot see yet.
type draft struct {
	file    *os.File
	dir     int
	name    string // empty while it has no name, so that a crash cannot leave it behind
	durable bool   // its bytes, and that it has a link
}

func newDraft(dir int, key string) (*draft, error) {
	fd, err := openAt(dir, ".", unix.O_WRONLY|unix.O_TMPFILE)
	if err != nil {
		return newNamedDraft(dir, key)
	}
	return &draft{file: os.NewFile(uintptr(fd), key), dir: dir}, nil
}

func newNamedDraft(dir int, key string) (*draft, error) {
	name := temporaryPrefix + rand.Text()
	fd, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return nil, err
	}
	return &draft{file: os.NewFile(uintptr(fd), key), dir: dir, name: name}, nil
}

func (d *draft) fill(ctx context.Context, body io.ReaderAt, size int64) error {
	if err := step.Reach("storage.write"); err != nil {
		return err
	}
	for offset := int64(0); offset < size; offset += copyChunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := d.append(body, offset, min(copyChunk, size-offset)); err != nil {
			return err
		}
		if offset+copyChunk < size {
			// Only a hint: Sync reports any failure.
			_ = unix.SyncFileRange(int(d.file.Fd()), offset, copyChunk, unix.SYNC_FILE_RANGE_WRITE)
		}
	}
	return nil
}

func (d *draft) sync() error {
	// A file that is synced with no links stays so, without a journal, when only its directory is synced.
	d.durable = d.name != ""
	return d.file.Sync()
}

// append copies inside the kernel where it can. The plain copy reports whatever stopped that.
func (d *draft) append(body io.ReaderAt, offset, length int64) error {
	source, isFile := body.(*os.File)
	for isFile && length > 0 {
		from := offset
		n, err := unix.CopyFileRange(int(source.Fd()), &from, int(d.file.Fd()), nil, int(length), 0)
		if err != nil || n == 0 {
			break
		}
		offset, length = offset+int64(n), length-int64(n)
	}
	if length == 0 {
		return nil
	}
	onlyWrite := struct{ io.Writer }{d.file} // or the file would copy through a small buffer of its own
	_, err := io.CopyBuffer(onlyWrite, exactSection(body, offset, length), make([]byte, min(length, 256<<10)))
	return err
}

func (d *draft) link(name string, overwrite bool) error {
	if overwrite && d.name == "" { // only a rename replaces a file, and it needs a name to start from
		temporary := temporaryPrefix + rand.Text()
		if err := d.link(temporary, false); err != nil {
			return err
		}
		d.name = temporary
	}
	return uninterrupted(func() error {
		switch {
		case d.name == "":
			return unix.Linkat(unix.AT_FDCWD, descriptorPath(int(d.file.Fd())), d.dir, name, unix.AT_SYMLINK_FOLLOW)
		case overwrite:
			return unix.Renameat(d.dir, d.name, d.dir, name)
		}
		err := unix.Linkat(d.dir, d.name, d.dir, name, 0)
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) { // no hard links here
			return unix.Renameat2(d.dir, d.name, d.dir, name, unix.RENAME_NOREPLACE)
		}
		return err
	})
}

func (d *draft) close() {
	d.file.Close()
	if d.name != "" {
		_ = unix.Unlinkat(d.dir, d.name, 0) // gone already if it was renamed
	}
}
