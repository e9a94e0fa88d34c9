package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/deltamount/deltamount/internal/testenv"
)

const patience = time.Minute

// Daemon is a `deltamount mount` child process. Fields may be changed while it is not running.
type Daemon struct {
	Source   string // may be empty if a config file names the sources
	Dir      string // the mount point
	CacheDir string
	StateDir string
	Flags    []string
	Env      []string      // added to the environment
	Program  string        // Binary if empty
	Sandbox  *Unprivileged // runs the daemon without root, if set
	// OwnPIDs gives the daemon a PID namespace, as a container would, but leaves it this one's /proc.
	OwnPIDs bool

	t       testing.TB
	logPath string
	process *os.Process
	exited  chan struct{}
	status  int
}

// Mount starts a daemon and returns when its mount answers.
func Mount(t testing.TB, source string, flags ...string) *Daemon {
	t.Helper()
	daemon := NewDaemon(t, source, flags...)
	daemon.Start()
	return daemon
}

// NewDaemon prepares a daemon with directories of its own. The test's cleanup stops it, and fails
// the test if it raced or panicked.
func NewDaemon(t testing.TB, source string, flags ...string) *Daemon {
	t.Helper()
	if _, err := os.Stat("/dev/fuse"); err != nil {
		testenv.Skip(t, "FUSE is not available: %v", err)
	}
	if _, err := exec.LookPath("fusermount3"); err != nil {
		testenv.Skip(t, "fuse3 is not installed")
	}
	home := OpenTempDir(t)
	d := &Daemon{
		Source: source, Flags: flags, t: t, logPath: filepath.Join(home, "log"),
		Dir: filepath.Join(home, "mnt"), CacheDir: filepath.Join(home, "cache"), StateDir: filepath.Join(home, "state"),
	}
	Check(t, os.Mkdir(d.Dir, 0o755))
	t.Cleanup(d.cleanUp)
	return d
}

// OpenTempDir is a temporary directory that every user can reach and write to.
func OpenTempDir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	Check(t, os.Chmod(filepath.Dir(dir), 0o755))
	Check(t, os.Chmod(dir, 0o777))
	return dir
}

// Path is a path in the mount.
func (d *Daemon) Path(names ...string) string {
	return filepath.Join(append([]string{d.Dir}, names...)...)
}

// PID is the daemon's process id.
func (d *Daemon) PID() int { return d.process.Pid }

// Start returns when the mount answers. It may follow Stop or Kill.
func (d *Daemon) Start() {
	d.t.Helper()
	Check(d.t, d.TryStart())
}

// TryStart is Start for a daemon that may exit first.
func (d *Daemon) TryStart() error {
	d.t.Helper()
	d.detach()
	if d.Program == "" {
		d.Program = Binary(d.t)
	}
	args := []string{d.Program, "mount", d.Source, d.Dir, "--cache-dir", d.CacheDir, "--state-dir", d.StateDir}
	args = append(slices.DeleteFunc(args, func(arg string) bool { return arg == "" }), d.Flags...)
	if d.Sandbox != nil {
		Check(d.t, os.Chown(d.Dir, NobodyID, NobodyID))
		args = d.Sandbox.wrap(args)
	}
	log, err := os.OpenFile(d.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	Check(d.t, err)
	defer log.Close()
	command := exec.Command(args[0], args[1:]...)
	command.Env = slices.Concat(os.Environ(), []string{"AWS_EC2_METADATA_DISABLED=true", raceOptions}, d.Env)
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if d.OwnPIDs {
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	}
	Check(d.t, command.Start())
	exited := make(chan struct{})
	d.process, d.exited = command.Process, exited
	// A hung daemon would leave the test in a system call that nothing else ends.
	watchdog := time.AfterFunc(d.lifetime(), func() { _ = command.Process.Signal(syscall.SIGQUIT) })
	go func() {
		_ = command.Wait() // the status says it all
		watchdog.Stop()
		d.status = command.ProcessState.ExitCode()
		close(exited)
	}()
	return d.awaitMount()
}

func (d *Daemon) lifetime() time.Duration {
	if t, ok := d.t.(*testing.T); ok {
		if deadline, ok := t.Deadline(); ok {
			return time.Until(deadline) - 10*time.Second
		}
	}
	return time.Hour
}

func (d *Daemon) awaitMount() error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if !d.Running() {
			return fmt.Errorf("the daemon exited with status %d:\n%s", d.status, d.Log())
		}
		table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", d.PID())) // an exit is noticed above
		mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(string(table)), mountinfo.SingleEntryFilter(d.Dir))
		if len(mounts) > 0 {
			_, _ = os.Stat(d.Dir) // waits until the daemon serves
			return nil
		}
	}
	return fmt.Errorf("no mount after %s:\n%s", patience, d.Log())
}

// Running reports whether the process is alive.
func (d *Daemon) Running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.process != nil
	}
}

// Wait returns the exit status of a daemon that is about to end; -1 if a signal ended it.
func (d *Daemon) Wait() int {
	d.t.Helper()
	select {
	case <-d.exited:
	case <-time.After(patience):
		d.t.Errorf("the daemon did not exit within %s", patience)
		_ = d.process.Signal(syscall.SIGQUIT) // leaves its stacks in the log
		<-d.exited
	}
	return d.status
}

// Signal sends a signal and returns the exit status.
func (d *Daemon) Signal(signal syscall.Signal) int {
	d.t.Helper()
	_ = d.process.Signal(signal) // it may have ended by itself
	return d.Wait()
}

// Stop ends the daemon as a service manager would, and expects a clean exit.
func (d *Daemon) Stop() {
	d.t.Helper()
	if status := d.Signal(syscall.SIGTERM); status != 0 {
		d.t.Errorf("the daemon exited with status %d", status)
	}
}

// Kill crashes the daemon, leaving its mount point dead.
func (d *Daemon) Kill() { d.Signal(syscall.SIGKILL) }

// Restart is Stop, then Start with the same directories.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	d.Start()
}

// Log is all that the daemon has printed, over all its starts.
func (d *Daemon) Log() string {
	log, _ := os.ReadFile(d.logPath) // none before the first start
	return string(log)
}

// Proc reads a number from /proc/PID/FILE, such as "rchar" of "io".
func (d *Daemon) Proc(file, key string) int64 {
	d.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", d.PID(), file))
	Check(d.t, err)
	match := regexp.MustCompile(`(?m)^` + key + `:\s*(\d+)`).FindSubmatch(text)
	if match == nil {
		d.t.Fatalf("no %s in %s", key, text)
	}
	number, err := strconv.ParseInt(string(match[1]), 10, 64)
	Check(d.t, err)
	return number
}

// PeakMemory is the most bytes that the daemon has had resident.
func (d *Daemon) PeakMemory() int64 { return d.Proc("status", "VmHWM") << 10 }

func (d *Daemon) detach() {
	if d.process != nil {
		_ = exec.Command("fusermount3", "-uzq", d.Dir).Run() // usually nothing is mounted
	}
}

var crashed = regexp.MustCompile(`DATA RACE|(?m)^(panic|fatal error):|goroutine \d+ \[running\]`)

func (d *Daemon) cleanUp() {
	if d.Running() {
		d.Stop()
	}
	d.detach()
	log := d.Log()
	if crashed.MatchString(log) {
		d.t.Error("the daemon raced or panicked")
	}
	if d.t.Failed() {
		d.t.Logf("log of the daemon on %s:\n%s", d.Dir, log[max(0, len(log)-16<<10):])
	}
}
