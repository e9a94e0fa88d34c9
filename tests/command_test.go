package tests

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

const (
	serviceRows     = "SELECT range AS id FROM range(3)"
	serviceNewRows  = "SELECT range AS id FROM range(3, 5)"
	serviceBothRows = "SELECT range AS id FROM range(5)"
)

// serviceLake makes a lake with the table sales, and a file that fits it. Every user can reach both.
func serviceLake(t *testing.T) (lake, newFile string) {
	t.Helper()
	dir := harness.OpenTempDir(t)
	lake, newFile = filepath.Join(dir, "lake"), filepath.Join(dir, "new.parquet")
	harness.WriteDelta(t, harness.DeltaWrite{Path: lake + "/sales", SQL: serviceRows})
	harness.WriteParquet(t, newFile, serviceNewRows)
	return lake, newFile
}

// spareMountPoint is for daemons that the harness does not start.
func spareMountPoint(t *testing.T) string {
	t.Helper()
	dir := harness.NewDaemon(t, "").Dir
	t.Cleanup(func() { _ = exec.Command("fusermount3", "-uzq", dir).Run() }) // usually nothing is mounted
	return dir
}

func mountsAt(t *testing.T, dir string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	harness.Check(t, err)
	return mounts
}

// wantOneLineFailure runs a command that must fail with one line that holds each of the parts.
func wantOneLineFailure(t *testing.T, command *exec.Cmd, parts ...string) {
	t.Helper()
	outcome := harness.Run(t, command)
	if outcome.Status != 1 || strings.Count(outcome.Stderr, "\n") != 1 ||
		slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(outcome.Stderr, part) }) {
		t.Errorf("%s: got %+v, want status 1 and one line with %q", command, outcome, parts)
	}
}

func processEnded(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func TestDaemonFlagReturnsWhenReadyAndUnmountWaits(t *testing.T) {
	t.Parallel()
	lake, newFile := serviceLake(t)
	dir := spareMountPoint(t)
	harness.Check(t, os.Remove(dir))
	mount := harness.Deltamount(t, "mount", "lake", dir, "--daemon", "--config", "/dev/stdin")
	mount.Dir, mount.Stdin = filepath.Dir(lake), strings.NewReader(`log-format = "json"`)
	testenv.Output(t, mount)

	testenv.Output(t, testenv.Command(t, "cp", newFile, dir+"/sales/drop/"))
	harness.WantRows(t, lake+"/sales", serviceBothRows, harness.Deltalake)
	status, _ := askStatus(t, dir)
	testenv.Output(t, harness.Deltamount(t, "unmount", dir))
	if len(mountsAt(t, dir)) != 0 || !processEnded(status.PID) {
		t.Error("the mount or its daemon outlived unmount")
	}

	log, err := os.ReadFile(status.Log)
	harness.Check(t, err)
	var messages []string
	for line := range strings.Lines(string(log)) {
		var record struct{ Msg string }
		harness.Check(t, json.Unmarshal([]byte(line), &record))
		messages = append(messages, record.Msg)
	}
	if !slices.Contains(messages, "mounted") || !slices.Contains(messages, "unmounted") {
		t.Errorf("the log holds %q", messages)
	}
}

func TestMountRefusesInOneLine(t *testing.T) {
	t.Parallel()
	lake, file := serviceLake(t)
	busy, dir := harness.Mount(t, lake).Dir, spareMountPoint(t)
	link := filepath.Join(t.TempDir(), "link")
	harness.Check(t, os.Symlink(dir, link))
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{lake + "/typo", dir}, "typo (no such file or directory): give the folder"},
		{[]string{lake + "/typo", dir, "--daemon"}, "typo (no such file or directory): give the folder"},
		{[]string{file, dir}, "(not a directory): give the folder"},
		{[]string{"", dir}, "SOURCE is empty"},
		{[]string{"ftp://localhost/lake", dir}, "ftp"},
		{[]string{lake, busy}, "already mounted: run 'deltamount unmount"},
		{[]string{lake, busy + "/new"}, "is inside the mount"},
		{[]string{lake + "/sales", filepath.Dir(dir)}, "is not empty"},
		{[]string{lake, file}, "(not a directory): choose an empty directory"},
		{[]string{lake, dir + "/a/b"}, "create it first"},
		{[]string{lake, lake + "/mnt"}, "is inside the source"},
		{[]string{lake, lake}, "the source"},
		{[]string{lake, dir, "--cache-dir", link + "/cache"}, "the cache folder"},
		{[]string{lake, link, "--state-dir", dir + "/a/state"}, "the state directory"},
		{[]string{lake, dir, "--log-file", dir + "/log"}, "the log"},
		{[]string{lake, dir, "--state-dir", file}, "give another --state-dir"},
		{[]string{lake, dir, "--cache-dir", file}, "give another --cache-dir"},
		{[]string{lake, dir, "--metrics-addr", "127.0.0.1"}, "give another --metrics-addr"},
		{[]string{lake, dir, "--cache-size", "lots"}, "want a size"},
		{[]string{dir}, "give SOURCE and MOUNTPOINT"},
	} {
		wantOneLineFailure(t, harness.Deltamount(t, append([]string{"mount"}, c.args...)...), c.want)
	}
	if left := harness.Names(t, dir); len(mountsAt(t, dir)) != 0 || len(left) != 0 {
		t.Errorf("a refused mount left a mount or %q behind", left)
	}
	wantOneLineFailure(t, harness.Deltamount(t, "unmount", dir), "is not mounted by deltamount")
	wantOneLineFailure(t, harness.Deltamount(t, "unmount", busy+"/sales"), "is not a mount point")
}

func TestMountSaysWhatTheMachineLacks(t *testing.T) {
	t.Parallel()
	source, dir := harness.OpenTempDir(t), spareMountPoint(t)
	for lack, want := range map[string]string{
		`mount -t tmpfs tmpfs /dev`:                                 "/dev/fuse is missing: run 'modprobe fuse'",
		`mount -t tmpfs tmpfs /dev && umask 077 && touch /dev/fuse`: "chmod 666 /dev/fuse",
		`mount --bind /dev/null "$(command -v fusermount3)"`:        "install the fuse3 package",
		`mount --bind /dev/null /etc/fuse.conf`:                     "the line 'user_allow_other' in /etc/fuse.conf",
	} {
		machine := harness.NewUnprivileged(t)
		testenv.Output(t, machine.RootCommand("sh", "-c", lack))
		wantOneLineFailure(t, machine.Command(harness.Binary(t), "mount", source, dir, "--allow-other"), want)
	}
}

func TestSignalsUnmountEvenABusyMount(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		daemon := harness.Mount(t, lake)
		inUse, err := os.Open(daemon.Path("sales", "v0"))
		harness.Check(t, err)
		defer inUse.Close()
		if status := daemon.Signal(signal); status != 0 || len(mountsAt(t, daemon.Dir)) != 0 {
			t.Errorf("after %s: status %d, %d mounts", signal, status, len(mountsAt(t, daemon.Dir)))
		}
	}
}

func TestLazyUnmountLeavesTheNextMountAlone(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	first := harness.Mount(t, lake)
	inUse, err := os.Open(first.Path("sales", "v0"))
	harness.Check(t, err)
	defer inUse.Close()
	wantOneLineFailure(t, harness.Deltamount(t, "unmount", first.Dir), "is busy", "--lazy")
	testenv.Output(t, harness.Deltamount(t, "unmount", "--lazy", first.Dir))
	if names, err := inUse.Readdirnames(0); err != nil || len(names) != 1 {
		t.Errorf("a directory that was open lists %q, %v", names, err)
	}

	second := harness.NewDaemon(t, lake)
	second.Dir = first.Dir
	second.Start()
	first.Stop()
	harness.WantRows(t, second.Path("sales", "latest"), serviceRows, harness.PyArrow)
}

func TestDeadMountPointIsRecovered(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	daemon := harness.Mount(t, lake)
	daemon.Kill()
	wantOneLineFailure(t, harness.Deltamount(t, "status", daemon.Dir), "its daemon is gone")

	testenv.Output(t, harness.Deltamount(t, "mount", lake, daemon.Dir, "--daemon", "--state-dir", daemon.StateDir))
	harness.WantRows(t, daemon.Path("sales", "latest"), serviceRows, harness.PyArrow)
	status, _ := askStatus(t, daemon.Dir)
	harness.Check(t, syscall.Kill(status.PID, syscall.SIGKILL))
	pollUntil(t, "the daemon ends", func() bool { return processEnded(status.PID) })
	testenv.Output(t, harness.Deltamount(t, "unmount", daemon.Dir))
	if mounts := mountsAt(t, daemon.Dir); len(mounts) != 0 {
		t.Errorf("%d mounts are left", len(mounts))
	}
}

func TestConfigNamesSeveralSources(t *testing.T) {
	t.Parallel()
	lake, newFile := serviceLake(t)
	config := filepath.Join(filepath.Dir(lake), "my lake.toml")
	harness.Check(t, os.WriteFile(config, []byte("\ufeffread-only = true\r\n[sources]\r\nall = 'lake'\r\n'just one' = 'lake/sales'\r\n"), 0o600))
	daemon := harness.Mount(t, "", "--config", config)
	if names := harness.Names(t, daemon.Dir); !slices.Equal(names, []string{"all", "just one"}) {
		t.Errorf("the mount lists %q", names)
	}
	harness.WantRows(t, daemon.Path("all", "sales", "v0"), serviceRows, harness.PyArrow)
	harness.WantRows(t, daemon.Path("just one", "v0"), serviceRows, harness.PyArrow)
	if outcome := harness.Run(t, testenv.Command(t, "cp", newFile, daemon.Path("just one", "drop", "new.parquet"))); outcome.Status == 0 {
		t.Error("a read-only mount took a drop")
	}
}

func TestDemoDoesWhatItSays(t *testing.T) {
	t.Parallel()
	harness.NewDaemon(t, "") // skips without FUSE
	temp := t.TempDir()
	demo := harness.Deltamount(t, "demo")
	demo.Env = append(demo.Env, "TMPDIR="+temp)
	stdout, err := demo.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, demo.Start())
	defer func() {
		harness.Check(t, demo.Process.Signal(syscall.SIGINT))
		if err := demo.Wait(); err != nil || len(harness.Names(t, temp)) != 0 {
			t.Errorf("the demo ended with %v and left %q", err, harness.Names(t, temp))
		}
	}()

	var home string
	ran := 0
	for guide := bufio.NewScanner(stdout); guide.Scan() && !strings.Contains(guide.Text(), "Ctrl-C"); {
		line, isCommand := strings.CutPrefix(guide.Text(), "  ")
		if dir, ok := strings.CutPrefix(line, "cd "); ok {
			home = dir
		} else if isCommand && !strings.HasPrefix(line, "python") && !strings.HasPrefix(line, "duckdb") {
			command := testenv.Command(t, "sh", "-c", line)
			command.Dir, command.Env = home, demo.Env
			if outcome := harness.Run(t, command); (outcome.Status != 0) != strings.Contains(line, "# fails") {
				t.Errorf("%s: %+v", line, outcome)
			}
			ran++
		}
	}
	if ran == 0 {
		t.Fatal("the demo suggested nothing")
	}
	for table, want := range map[string]int{"sales": 400, "weather": 144, "prices": 4} {
		mounted, stored := harness.Rows(t, harness.PyArrow, home+"/mnt/"+table+"/latest"), harness.Rows(t, harness.Deltalake, home+"/lake/"+table)
		if len(mounted) != want || !slices.Equal(mounted, stored) {
			t.Errorf("%s has %d rows in the mount and %d for deltalake, want the same %d", table, len(mounted), len(stored), want)
		}
	}
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"version":                    "linux/",
		"completion bash":            "__start_deltamount",
		"__complete mount --cache-s": "--cache-size",
	} {
		if got := testenv.Output(t, harness.Deltamount(t, strings.Fields(args)...)); !strings.Contains(got, want) {
			t.Errorf("%s prints %.200q, want %q in it", args, got, want)
		}
	}
}

func TestCommandOnAMountedTableTakesTheMountsConfig(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	bucket := emulator.New(t, storage.S3)
	harness.Check(t, bucket.Upload(lake, "lake"))
	daemon := harness.Mount(t, bucket.URL("lake"), "--config", emulator.ConfigFile(t, emulator.Config(bucket)))

	// Without the config file, the command would go to this store and be denied.
	wrong := emulator.New(t, storage.S3)
	wrong.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	cat := harness.Deltamount(t, "cat", daemon.Path("sales"), "--format", "jsonl")
	cat.Env = append(cat.Env, wrong.Env()...)
	if rows := testenv.Output(t, cat); strings.Count(rows, `"id"`) != 3 {
		t.Errorf("cat prints %q", rows)
	}
}
