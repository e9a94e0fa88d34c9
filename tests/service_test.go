package tests

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// notifySocket stands in for a service manager.
type notifySocket struct {
	t    *testing.T
	conn *net.UnixConn
}

func listenAsManager(t *testing.T, daemon *harness.Daemon) notifySocket {
	path := filepath.Join(t.TempDir(), "notify")
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	harness.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	daemon.Env = append(daemon.Env, "NOTIFY_SOCKET="+path)
	return notifySocket{t, conn}
}

// next returns the next message, or "" if none comes in time.
func (s notifySocket) next(wait time.Duration) string {
	message := make([]byte, 4096)
	harness.Check(s.t, s.conn.SetReadDeadline(time.Now().Add(wait)))
	n, err := s.conn.Read(message)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ""
	}
	harness.Check(s.t, err)
	return string(message[:n])
}

func (s notifySocket) want(prefix string) {
	s.t.Helper()
	if got := s.next(time.Minute); !strings.HasPrefix(got, prefix) {
		s.t.Fatalf("the manager heard %q, want %q", got, prefix)
	}
}

func TestWatchdogIsFedOnlyWhileTheMountAnswers(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	lake, _ := serviceLake(t)
	daemon := harness.NewDaemon(t, lake)
	manager := listenAsManager(t, daemon)
	daemon.Env = append(daemon.Env, "WATCHDOG_USEC=2000000")
	daemon.Start()
	manager.want("READY=1")
	harness.WantRows(t, daemon.Path("sales", "v0"), serviceRows, harness.PyArrow)
	manager.want("WATCHDOG=1")

	// The process stays healthy, but its mount cannot be reached.
	harness.Check(t, syscall.Mount("tmpfs", daemon.Dir, "tmpfs", 0, ""))
	const failure = "is not mounted by deltamount"
	pollUntil(t, "a check fails", func() bool { return strings.Contains(daemon.Log(), failure) })
	for manager.next(10*time.Millisecond) != "" { // sent before that
	}
	failures := strings.Count(daemon.Log(), failure)
	pollUntil(t, "another check fails", func() bool { return strings.Count(daemon.Log(), failure) > failures })
	if got := manager.next(10 * time.Millisecond); got != "" {
		t.Errorf("the manager heard %q from a hidden mount", got)
	}
	harness.Check(t, syscall.Unmount(daemon.Dir, syscall.MNT_DETACH))
	manager.want("WATCHDOG=1")
}

func TestManagerHearsOfReadinessOnlyWithAMount(t *testing.T) {
	t.Parallel()
	daemon := harness.NewDaemon(t, filepath.Join(t.TempDir(), "lake"))
	manager := listenAsManager(t, daemon)
	if daemon.TryStart() == nil || manager.next(10*time.Millisecond) != "" {
		t.Fatal("a daemon with no source mounted, or said that it had")
	}
	harness.Check(t, os.Mkdir(daemon.Source, 0o755))
	daemon.Start()
	manager.want("READY=1")
	daemon.Stop()
	manager.want("STOPPING=1")
}

func TestAbortedConnectionIsAFailure(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	daemon := harness.Mount(t, t.TempDir())
	pollUntil(t, "the start is over", func() bool { return strings.Contains(daemon.Log(), "msg=mounted") })
	inUse, err := os.Open(daemon.Dir)
	harness.Check(t, err)
	defer inUse.Close()
	_ = syscall.Unmount(daemon.Dir, syscall.MNT_FORCE) // aborts the connection, then finds the mount busy
	if status := daemon.Wait(); status != 1 || len(mountsAt(t, daemon.Dir)) != 0 {
		t.Errorf("status %d with %d mounts left, want a failure that gets the service restarted", status, len(mountsAt(t, daemon.Dir)))
	}
}

func TestCleanupUnitClearsOnlyADeadMount(t *testing.T) {
	t.Parallel()
	daemon, configs := harness.Mount(t, t.TempDir()), t.TempDir()
	harness.Check(t, os.Mkdir(configs+"/deltamount", 0o755))
	harness.Check(t, os.WriteFile(configs+"/deltamount/lake.toml", []byte("mount-point = '"+daemon.Dir+"'\n"), 0o600))
	unit, err := os.ReadFile(filepath.Join(testenv.Root(), "systemd", "deltamount-cleanup@.service"))
	harness.Check(t, err)
	_, line, _ := strings.Cut(string(unit), "\nExecStop=deltamount ")
	line, _, _ = strings.Cut(line, "\n")
	stopLeaves := func(want int) {
		t.Helper()
		testenv.Output(t, harness.Deltamount(t, strings.Fields(strings.NewReplacer("%E", configs, "%i", "lake").Replace(line))...))
		if got := len(mountsAt(t, daemon.Dir)); got != want {
			t.Errorf("%d mounts are left, want %d", got, want)
		}
	}
	stopLeaves(1)
	daemon.Kill()
	stopLeaves(0)
	stopLeaves(0)
}

func TestMountHelperWithAnEmptyEnvironment(t *testing.T) {
	t.Parallel()
	lake, newFile := serviceLake(t)
	dir, home := spareMountPoint(t), t.TempDir()
	program := filepath.Join(home, "mount.deltamount")
	harness.Check(t, os.Symlink(harness.Binary(t), program))
	helper := func(source, options string, flags ...string) harness.Outcome {
		options += ",_netdev,nofail,x-systemd.automount,cache-dir=" + home + `/cache,state-dir="` + home + `/a,b"`
		command := testenv.Command(t, program, append([]string{source, dir, "-o", options}, flags...)...)
		command.Env, command.Dir = []string{}, "/"
		return harness.Run(t, command)
	}

	if outcome := helper(lake, "rw,colour=red"); outcome.Status != 1 || !strings.Contains(outcome.Stderr, `"colour"`) {
		t.Errorf("an unknown option: %+v", outcome)
	}
	if outcome := helper(lake, "rw", "-f"); outcome.Status != 0 || len(mountsAt(t, dir)) != 0 {
		t.Fatalf("a fake mount: %+v", outcome)
	}
	if outcome := helper(lake, "rw,noexec,colour=red", "-sn"); outcome.Status != 0 {
		t.Fatalf("a sloppy mount: %+v", outcome)
	}
	testenv.Output(t, testenv.Command(t, "cp", newFile, dir+"/sales/drop"))
	if mount := mountsAt(t, dir)[0]; mount.Source != lake || mount.FSType != "fuse.deltamount" || !strings.Contains(mount.Options, "noexec") {
		t.Errorf("the mount table has %+v", mount)
	}
	testenv.Output(t, harness.Deltamount(t, "unmount", dir))

	harness.Check(t, os.WriteFile(home+"/lake.toml", []byte("[sources]\nshop = '"+lake+"'\n"), 0o600))
	if outcome := helper("none", "ro,config="+home+"/lake.toml"); outcome.Status != 0 {
		t.Fatalf("a mount from a config file: %+v", outcome)
	}
	harness.WantRows(t, dir+"/shop/sales/latest", serviceBothRows, harness.PyArrow)
	if options := mountsAt(t, dir)[0].Options; !strings.HasPrefix(options, "ro,") {
		t.Errorf("a read-only mount has the options %s", options)
	}
	testenv.Output(t, harness.Deltamount(t, "unmount", dir))
}
