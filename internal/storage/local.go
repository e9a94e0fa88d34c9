package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// localStore is the file system of this machine.
type localStore struct {
	confined bool
	roots    realDirs // all that a confined store may reach, whatever symlinks say
	unsynced sync.Map // paths of new directories whose own names may not be durable yet
}

var errNotRegular = errors.New("it is not a regular file")

// realDirs holds directories with their symlinks resolved. That is done once, so that whoever can
// replace one with a symlink later gains nothing.
type realDirs []string

func newRealDirs(locations []Location) realDirs {
	var dirs realDirs
	for _, at := range locations {
		if at.IsLocal() {
			dirs = append(dirs, realPath(at.Key))
		}
	}
	return dirs
}

// realPath resolves the symlinks in as much of a clean path as exists.
func realPath(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := path.Dir(name); parent != name {
		return path.Join(realPath(parent), path.Base(name))
	}
	return name
}

func (d realDirs) holdReal(name string) bool {
	return slices.ContainsFunc(d, func(dir string) bool { return isUnder(name, dir) })
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// uninterrupted repeats a system call that a signal cut short, as network file systems allow.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func openAt(dir int, name string, flags int) (fd int, err error) {
	err = uninterrupted(func() error {
		fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0o666)
		return err
	})
	return fd, err
}

// reach opens a path, and checks what was opened rather than its name, which could change meanwhile.
func (s *localStore) reach(name string, flags int) (int, error) {
	fd, err := openAt(unix.AT_FDCWD, name, flags)
	if errors.Is(err, unix.ENOTDIR) {
		err = unix.ENOENT
	}
	if err != nil || !s.confined {
		return fd, err
	}
	if opened, err := os.Readlink(descriptorPath(fd)); err != nil || !s.roots.holdReal(opened) {
		unix.Close(fd)
		return -1, errLeadsOutside
	}
	return fd, nil
}

// inspect returns a descriptor that only names the file, since opening a FIFO or a device can block
// or have effects.
func (s *localStore) inspect(name string) (int, *unix.Stat_t, error) {
	fd, err := s.reach(name, unix.O_PATH)
	if err != nil {
		return -1, nil, err
	}
	var status unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstat(fd, &status) }); err != nil {
		unix.Close(fd)
		return -1, nil, err
	}
	return fd, &status, nil
}

func localObject(name string, status *unix.Stat_t) Object {
	revision := strconv.AppendInt(make([]byte, 0, 32), status.Mtim.Nano(), 36)
	return Object{
		Name: name, Size: status.Size, ModTime: time.Unix(status.Mtim.Unix()),
		IsDir:    status.Mode&unix.S_IFMT == unix.S_IFDIR,
		Revision: string(strconv.AppendInt(append(revision, '-'), status.Size, 36)),
	}
}

func (s *localStore) stat(_ context.Context, key string) (Object, error) {
	fd, status, err := s.inspect(key)
	if err != nil {
		return Object{}, err
	}
	unix.Close(fd)
	return localObject(path.Base(key), status), nil
}

func (s *localStore) open(key string) (*os.File, Object, error) {
	named, status, err := s.inspect(key)
	if err != nil {
		return nil, Object{}, err
	}
	defer unix.Close(named)
	if status.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, Object{}, errNotRegular
	}
	fd, err := openAt(unix.AT_FDCWD, descriptorPath(named), unix.O_RDONLY)
	if errors.Is(err, unix.ENOENT) {
		err = errors.New("/proc is not mounted")
	}
	if err != nil {
		return nil, Object{}, err
	}
	return os.NewFile(uintptr(fd), key), localObject(path.Base(key), status), nil
}

func (s *localStore) read(_ context.Context, key string, offset, length int64) (*Body, error) {
	file, object, err := s.open(key)
	if err != nil {
		return nil, err
	}
	return &Body{Object: object, ReadCloser: struct {
		io.Reader
		io.Closer
	}{exactSection(file, offset, available(object.Size, offset, length)), file}}, nil
}

func (s *localStore) list(_ context.Context, dir, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		fd, err := s.reach(dir, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				yield(Object{}, err)
			}
			return
		}
		folder := os.NewFile(uintptr(fd), dir)
		defer folder.Close()
		names, err := folder.Readdirnames(0)
		if err != nil {
			yield(Object{}, err)
			return
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			return name <= after || strings.HasPrefix(name, temporaryPrefix)
		})
		slices.Sort(names)
		for _, name := range names {
			object, err := s.describe(fd, dir, name)
			if !errors.Is(err, fs.ErrNotExist) && (!yield(object, err) || err != nil) {
				return
			}
		}
	}
}

// describe gives a symlink that cannot be followed as a file, so that a log has no silent gap: the
// reason comes when it is read.
func (s *localStore) describe(dirFD int, dir, name string) (Object, error) {
	var status unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstatat(dirFD, name, &status, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return Object{}, err
	}
	if status.Mode&unix.S_IFMT == unix.S_IFLNK {
		if fd, target, err := s.inspect(folderPrefix(dir) + name); err == nil {
			unix.Close(fd)
			status = *target
		}
	}
	return localObject(name, &status), nil
}

func (s *localStore) remove(_ context.Context, key string) error {
	dir, err := s.reach(path.Dir(key), unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		defer unix.Close(dir)
		err = uninterrupted(func() error { return unix.Unlinkat(dir, path.Base(key), 0) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
