//go:build bench

package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// args are a Python function's keyword arguments, whose types differ from one to the next.
type args map[string]any

// generate returns what a function of bench_data.py writes, from DELTAMOUNT_BENCH_DATA if it is there.
func generate(t *testing.T, function string, size map[string]int) string {
	t.Helper()
	name := function
	call := args{}
	for _, key := range slices.Sorted(maps.Keys(size)) {
		name += fmt.Sprintf("-%d-%s", size[key], key)
		call[key] = size[key]
	}
	dir := cmp.Or(os.Getenv("DELTAMOUNT_BENCH_DATA"), harness.OpenTempDir(t))
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		call["path"] = path + ".partial"
		harness.Check(t, os.RemoveAll(path+".partial"))
		harness.MustCall[struct{}](t, "bench_data."+function, call)
		harness.Check(t, os.Rename(path+".partial", path))
	}
	return path
}

// large is the size of the tables that are scanned: about 340 MB.
var large = map[string]int{"files": 16, "rows": 1_000_000}

// scratchCopy copies a table for a job that changes it.
func scratchCopy(t *testing.T, table string) string {
	t.Helper()
	copied := filepath.Join(t.TempDir(), "table")
	testenv.Output(t, testenv.Command(t, "cp", "--archive", "--link", table, copied))
	return copied
}

func newDaemon(t *testing.T, source string, flags ...string) *harness.Daemon {
	t.Helper()
	daemon := harness.NewDaemon(t, source, flags...)
	daemon.Program = harness.ReleaseBinary(t)
	return daemon
}

func mount(t *testing.T, source string, flags ...string) *harness.Daemon {
	t.Helper()
	daemon := newDaemon(t, source, flags...)
	daemon.Start()
	return daemon
}

// finish adds the daemon's peak memory to a result, stops it and empties its cache.
func finish(t *testing.T, daemon *harness.Daemon, r result) result {
	t.Helper()
	r.Peak = daemon.PeakMemory()
	daemon.Stop()
	harness.Check(t, os.RemoveAll(daemon.CacheDir))
	return r
}

func scan(t *testing.T, reader, dir, pattern string) result {
	t.Helper()
	return harness.MustCall[result](t, "bench_scan.scan", args{"reader": reader, "path": dir, "pattern": pattern})
}

const deltalakeName = "deltalake 0.18.2"

// deltalake runs a job of bench_deltalake.py. Starting Python and importing are not timed.
func deltalake(t *testing.T, job string, arguments args) (r result) {
	t.Helper()
	text, err := json.Marshal(arguments)
	harness.Check(t, err)
	script := filepath.Join(testenv.Root(), "tests", "peers", "bench_deltalake.py")
	output := testenv.Output(t, testenv.Command(t, testenv.Peer(t, "speed/bin/python"), script, job, string(text)))
	harness.Check(t, json.Unmarshal([]byte(output), &r))
	return r
}

const rcloneName = "rclone mount"

// rcloneMount mounts a remote with an empty cache, until stop is called.
func rcloneMount(t *testing.T, remote string, flags ...string) (dir string, stop func()) {
	t.Helper()
	dir, cache := t.TempDir(), t.TempDir()
	flags = append(flags, "mount", remote, dir, "--config=", "--read-only", "--vfs-cache-mode=full", "--cache-dir="+cache)
	unmount := serve(t, testenv.Command(t, testenv.Peer(t, "peers/bin/rclone"), flags...), dir)
	return dir, func() {
		unmount()
		harness.Check(t, os.RemoveAll(cache))
	}
}

const loopbackName = "go-fuse's loopback"

// loopbackMount mirrors a folder by passthrough with no work of its own, which is the limit for FUSE.
func loopbackMount(t *testing.T, source string) string {
	t.Helper()
	dir, program := t.TempDir(), filepath.Join(t.TempDir(), "loopback")
	testenv.Output(t, testenv.Command(t, "go", "build", "-o", program, "github.com/hanwen/go-fuse/v2/example/loopback"))
	serve(t, testenv.Command(t, program, "-q", dir, source), dir)
	return dir
}

// serve returns when a command has mounted dir. It unmounts on SIGTERM.
func serve(t *testing.T, command *exec.Cmd, dir string) (stop func()) {
	t.Helper()
	harness.Check(t, command.Start())
	stop = func() {
		if command.ProcessState == nil {
			_ = command.Process.Signal(syscall.SIGTERM) // it may have ended by itself
			_ = command.Wait()
		}
	}
	t.Cleanup(stop)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if mounted, _ := mountinfo.Mounted(dir); mounted {
			return stop
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s did not mount", command)
		}
	}
}
