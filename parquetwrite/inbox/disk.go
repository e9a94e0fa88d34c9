package inbox

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	privateDir  = 0o700
	privateFile = 0o600
)

// absent reports whether an error only says that nothing has the name.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func unlessAbsent(err error) error {
	if absent(err) {
		return nil
	}
	return err
}

// openFile is os.OpenFile without the five system calls that offer the file to the poller.
func openFile(name string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(name, flags|unix.O_CLOEXEC, privateFile)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

// openLocked takes a lock that lasts until the file is closed or the process dies. Without wait, the
// error is errBusy if another has it.
func openLocked(name string, flags int, wait bool) (*os.File, error) {
	file, err := openFile(name, flags)
	if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX | unix.LOCK_NB
	if wait {
		how = unix.LOCK_EX
	}
	for {
		switch err := unix.Flock(int(file.Fd()), how); {
		case err == nil:
			return file, nil
		case errors.Is(err, unix.EWOULDBLOCK):
			file.Close()
			return nil, errBusy
		case !errors.Is(err, unix.EINTR):
			file.Close()
			return nil, &fs.PathError{Op: "lock", Path: name, Err: err}
		}
	}
}

// syncPath makes a file's bytes, or a directory's names, durable.
func syncPath(name string) error {
	file, err := openFile(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// makeDirs is a durable os.MkdirAll.
func makeDirs(dir string) error {
	err := os.Mkdir(dir, privateDir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDirs(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, privateDir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncPath(filepath.Dir(dir))
}

// replaceFile writes a small file atomically and durably.
func replaceFile(name string, content []byte) error {
	dir := filepath.Dir(name)
	if err := makeDirs(dir); err != nil {
		return err
	}
	temporary := filepath.Join(dir, ".new-"+rand.Text())
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, content, privateFile); err != nil {
		return err
	}
	if err := syncPath(temporary); err != nil {
		return err
	}
	if err := os.Rename(temporary, name); err != nil {
		return err
	}
	return syncPath(dir)
}

// setModTime does not follow a symbolic link, which is what a receipt is.
func setModTime(name string, moment time.Time) error {
	modified, err := unix.TimeToTimespec(moment)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// changeTime is when a file was last touched, whatever times its writer has set.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// merge moves a file, or a directory's contents, to a place where a directory may already be.
func merge(from, to string) error {
	err := unix.Rename(from, to)
	if !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST) {
		return unlessAbsent(err)
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := merge(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return os.Remove(from)
}

// walk visits root, a path under dir, and everything in it. What vanishes meanwhile is left out.
func walk(dir string, root Path, visit func(Path, fs.DirEntry) error) error {
	return filepath.WalkDir(filepath.Join(dir, string(root)), func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return unlessAbsent(err)
		}
		return visit(Path(name[len(dir)+1:]), entry)
	})
}
