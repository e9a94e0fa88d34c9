package mountcmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/fusefs"
)

const fileSystemType = "fuse." + fusefs.Type

// realPath is path made absolute and free of symbolic links. Its end need not exist, and may be a
// mount that does not answer, which filepath.EvalSymlinks would ask for its attributes.
func realPath(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		real, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if err == nil && !filepath.IsAbs(real) { // a pipe, as /dev/stderr may be, has no path of its own
			return filepath.Abs(path)
		}
		return real, err
	}
	parent := filepath.Dir(filepath.Clean(path))
	if parent == path || path == "" {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	parent, err = realPath(parent)
	return filepath.Join(parent, filepath.Base(path)), err
}

// within reports whether a real path, or a URL, is the folder or lies under it.
func within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

// mountHolding finds the mount in which a real path lies.
func mountHolding(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !within(path, m.Mountpoint), false
	})
	// A chroot need not list its root.
	holder := &mountinfo.Info{}
	for _, m := range mounts {
		if len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = m
		}
	}
	return holder, err
}

// findOurMount returns the mount point of the deltamount that holds path.
func findOurMount(path string) (string, error) {
	real, err := realPath(path)
	if err != nil {
		return "", err
	}
	holder, err := mountHolding(real)
	if err != nil {
		return "", err
	}
	if holder.FSType != fileSystemType {
		return "", fmt.Errorf("%s is not mounted by deltamount; 'findmnt -t %s' lists what is", path, fileSystemType)
	}
	return holder.Mountpoint, nil
}

// isDead reports whether the daemon of a FUSE mount is gone. The kernel never caches statfs.
func isDead(mountPoint string) bool {
	err := unix.Statfs(mountPoint, new(unix.Statfs_t))
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// clearDeadMount removes a mount that a crash left at a real path, and reports whether there was one.
func clearDeadMount(mountPoint string) (bool, error) {
	if found, err := findOurMount(mountPoint); err != nil || found != mountPoint || !isDead(mountPoint) {
		return false, nil
	}
	return true, unmount(mountPoint, true)
}

// prepareMountPoint makes sure that a real path is an empty directory with no deltamount on it.
func prepareMountPoint(mountPoint string) error {
	holder, err := mountHolding(mountPoint)
	switch {
	case err != nil:
		return err
	case holder.FSType == fileSystemType && holder.Mountpoint == mountPoint:
		return fmt.Errorf("%s is already mounted: run 'deltamount unmount %[1]s', or choose another mount point", mountPoint)
	case holder.FSType == fileSystemType:
		return fmt.Errorf("%s is inside the mount %s: choose another mount point", mountPoint, holder.Mountpoint)
	case holder.FSType == "autofs":
		return nil // looking inside would trigger the mount that we are making
	}
	if err := os.Mkdir(mountPoint, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot create the mount point %s (%w): create it first", mountPoint, errors.Unwrap(err))
	}
	dir, err := os.OpenFile(mountPoint, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		defer dir.Close()
		_, err = dir.Readdirnames(1)
	}
	switch {
	case err == nil:
		return fmt.Errorf("the mount point %s is not empty, and a mount would hide its files: choose an empty directory", mountPoint)
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("cannot use the mount point %s (%w): choose an empty directory", mountPoint, errors.Unwrap(err))
	case unix.Access(mountPoint, unix.W_OK) == unix.EACCES:
		return fmt.Errorf("you may not write to the mount point %s: choose a directory that you own", mountPoint)
	}
	return nil
}

var userAllowOther = regexp.MustCompile(`(?m)^\s*user_allow_other\s*(#.*)?$`)

// checkFUSE explains what this machine lacks for a mount.
func checkFUSE(allowOther bool) error {
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); errors.Is(err, fs.ErrNotExist) {
		return errors.New("/dev/fuse is missing: run 'modprobe fuse', or start the container with '--device /dev/fuse --cap-add SYS_ADMIN'")
	} else if err != nil {
		return fmt.Errorf("cannot open /dev/fuse (%w): have root run 'chmod 666 /dev/fuse'", err)
	}
	if _, err := fusermount(); err != nil {
		return err
	}
	if !allowOther || os.Geteuid() == 0 {
		return nil
	}
	if text, err := os.ReadFile("/etc/fuse.conf"); !errors.Is(err, fs.ErrPermission) && !userAllowOther.Match(text) {
		return errors.New("--allow-other needs root, or the line 'user_allow_other' in /etc/fuse.conf")
	}
	return nil
}

// fusermount looks where go-fuse does.
func fusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is missing: install the fuse3 package")
}

// unmount fails with EBUSY if the mount is in use, unless it is lazy: then the mount leaves the
// tree at once, and lives on for those who have it open.
func unmount(mountPoint string, lazy bool) error {
	program, err := fusermount()
	if err != nil {
		return err
	}
	option := "-u"
	if lazy {
		option = "-uz"
	}
	command := exec.Command(program, option, mountPoint)
	command.Env = []string{"LC_ALL=C"}
	said, err := command.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case bytes.Contains(said, []byte("resource busy")): // its exit status does not tell
		return unix.EBUSY
	}
	return fmt.Errorf("cannot unmount %s: %s", mountPoint, cmp.Or(string(bytes.TrimSpace(said)), err.Error()))
}
