package tests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// peerArgs are the keyword arguments of a function in peers/.
type peerArgs = map[string]any

// mountWithEnv finds a bucket by its cloud's standard variables alone.
func mountWithEnv(t *testing.T, bucket *emulator.Bucket, source string, flags ...string) *harness.Daemon {
	t.Helper()
	daemon := harness.NewDaemon(t, source, flags...)
	daemon.Env = bucket.Env()
	daemon.Start()
	return daemon
}

func listedVersions(t *testing.T, table string) (versions []int64) {
	t.Helper()
	for _, name := range harness.Names(t, table) {
		var version int64
		if _, err := fmt.Sscanf(name, "v%d", &version); err == nil {
			versions = append(versions, version)
		}
	}
	slices.Sort(versions)
	return versions
}

func wantListing(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := harness.Names(t, dir); !slices.Equal(got, want) {
		t.Errorf("%s lists %q, want %q", dir, got, want)
	}
}

func onlyFileIn(t *testing.T, dir string) string {
	t.Helper()
	names := harness.Names(t, dir)
	if len(names) != 1 {
		t.Fatalf("%s lists %q, want one name", dir, names)
	}
	return filepath.Join(dir, names[0])
}

func readXattr(t *testing.T, path, name string) string {
	t.Helper()
	size, err := unix.Getxattr(path, name, nil)
	harness.Check(t, err)
	value := make([]byte, size)
	_, err = unix.Getxattr(path, name, value)
	harness.Check(t, err)
	return string(value)
}

// savedFile puts content in a temporary file.
func savedFile(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Check(t, os.WriteFile(path, content, 0o644))
	return path
}

func pollUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func wantErrno(t *testing.T, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// smallDisk is an empty file system of a size such as "16m", for a test to fill.
func smallDisk(t *testing.T, size string) string {
	t.Helper()
	harness.NeedRoot(t)
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size="+size); err != nil {
		testenv.Skip(t, "cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return disk
}
