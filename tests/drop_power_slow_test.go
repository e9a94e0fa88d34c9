//go:build slow

package tests

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// loopDisk is a file system of its own, so that a sync on one disk does nothing for another.
type loopDisk struct {
	t                *testing.T
	kind, image, dir string
}

func newLoopDisk(t *testing.T, kind string) loopDisk {
	t.Helper()
	harness.NeedRoot(t)
	if _, err := exec.LookPath("mkfs." + kind); err != nil {
		testenv.Skip(t, "mkfs.%s is not installed", kind)
	}
	d := loopDisk{t, kind, savedFile(t, "image", nil), t.TempDir()}
	harness.Check(t, os.Truncate(d.image, 320<<20))
	testenv.Output(t, testenv.Command(t, "mkfs."+kind, "-q", d.image))
	if outcome := harness.Run(t, d.mount()); outcome.Status != 0 {
		testenv.Skip(t, "cannot mount a loop device: %s", outcome.Stderr)
	}
	t.Cleanup(func() { _ = syscall.Unmount(d.dir, syscall.MNT_DETACH) })
	return d
}

func (d loopDisk) mount() *exec.Cmd {
	options := "loop"
	if d.kind == "xfs" {
		options += ",nouuid"
	}
	return testenv.Command(d.t, "mount", "-o", options, d.image, d.dir)
}

func (d loopDisk) control(call func(fd int) error) {
	d.t.Helper()
	root, err := os.Open(d.dir)
	harness.Check(d.t, err)
	harness.Check(d.t, errors.Join(call(int(root.Fd())), root.Close()))
}

func (d loopDisk) writeOut() { d.control(unix.Syncfs) }

// cutPower keeps only what has reached the device. It goes on with a copy of the image, because
// another mount namespace may keep the old file system alive.
func (d loopDisk) cutPower() {
	d.t.Helper()
	const shutdown, withoutFlushingTheLog = 0x8004587d, 2
	d.control(func(fd int) error { return unix.IoctlSetPointerInt(fd, shutdown, withoutFlushingTheLog) })
	testenv.Output(d.t, testenv.Command(d.t, "cp", "--sparse=always", d.image, d.image+".next"))
	harness.Check(d.t, errors.Join(syscall.Unmount(d.dir, syscall.MNT_DETACH), os.Rename(d.image+".next", d.image)))
	testenv.Output(d.t, d.mount())
}

// machine has a table on one disk and the state directory on another.
type machine struct {
	dropTable
	lake, state loopDisk
	template    string
	tables      int
}

func eachMachine(t *testing.T, properties map[string]string, test func(*machine)) {
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			m := &machine{lake: newLoopDisk(t, kind), state: newLoopDisk(t, kind), template: t.TempDir()}
			writeIDTable(t, m.template, properties)
			m.dropTable = dropTable{t, harness.NewDaemon(t, m.lake.dir), ""}
			m.daemon.StateDir = m.state.dir + "/state"
			test(m)
			t.Logf("%d power cuts", m.tables)
		})
	}
}

func (m *machine) nextTable() {
	m.tables++
	m.name = fmt.Sprint("t", m.tables)
	harness.Check(m.t, os.CopyFS(m.source(), os.DirFS(m.template)))
	m.lake.writeOut()
}

func (m *machine) start(fault string) {
	m.daemon.Env = []string{"DELTAMOUNT_FAULT=" + fault}
	m.daemon.Start()
}

// survivors says which disk happens to have written out everything before the power goes.
var survivors = []string{"neither", "table", "state"}

func (m *machine) cutPower(survivor string) {
	m.daemon.Kill()
	for name, disk := range map[string]loopDisk{"table": m.lake, "state": m.state} {
		if name == survivor {
			disk.writeOut()
		}
		disk.cutPower()
	}
	m.start("")
}

// wantOnce repeats the drop unless it was an acknowledged job, whose repeat is a new commit.
func (m *machine) wantOnce(scenario crashScenario, acknowledged bool) {
	m.t.Helper()
	if acknowledged {
		m.want(1, 0, 1)
	}
	if acknowledged && scenario.name == "job" {
		m.wantNames("stage")
	} else {
		harness.Check(m.t, scenario.run(m.dropTable))
		m.want(1, 0, 1)
	}
	m.daemon.Stop()
}

func TestPowerCutAtEachStepOfADrop(t *testing.T) {
	eachMachine(t, map[string]string{"delta.checkpointInterval": "1"}, func(m *machine) {
		for _, step := range append(dropSteps(m.t), "end 1") {
			if strings.HasPrefix(step, "inbox.settle") || strings.HasPrefix(step, "inbox.reject") {
				continue // a drop that fits does not reach them
			}
			for _, scenario := range crashScenarios {
				for _, survivor := range survivors {
					m.nextTable()
					m.t.Logf("%s: before %s of a %s, %s written out", m.name, step, scenario.name, survivor)
					m.start("kill " + step)
					acknowledged := scenario.run(m.dropTable) == nil
					if m.daemon.Running() {
						m.daemon.Signal(syscall.SIGTERM) // the steps that follow the answer come first
					}
					m.cutPower(survivor)
					if scenario.name == "job" && m.latest() == 0 && !strings.HasPrefix(step, "inbox.spool") {
						m.mustShell(`cmp "$1" stage/job/a`, savedFile(m.t, "a", idFile(m.t, 1)))
					}
					m.wantOnce(scenario, acknowledged)
				}
			}
		}
	})
}

// What a crashed daemon left may be there to see and yet not be durable.
func TestPowerCutAfterRecovery(t *testing.T) {
	faults := []string{"kill storage.sync-name 2", "fail storage.sync-name 2", "kill commit.create 1", "kill inbox.receipt 1", "kill inbox.clear 1", "none"}
	// With no checkpoint, whose syncs would stand in for any that are missing.
	eachMachine(t, nil, func(m *machine) {
		for _, fault := range faults {
			for _, scenario := range crashScenarios {
				for _, survivor := range survivors {
					m.nextTable()
					m.t.Logf("%s: %s during a %s, %s written out", m.name, fault, scenario.name, survivor)
					m.start(fault)
					if scenario.run(m.dropTable) != nil {
						m.daemon.Kill()
						m.start("")
						harness.Check(m.t, scenario.run(m.dropTable))
					}
					m.cutPower(survivor)
					m.wantOnce(scenario, true)
				}
			}
		}
	})
}

func TestPowerCutKeepsWhatWasNotCommitted(t *testing.T) {
	eachMachine(t, nil, func(m *machine) {
		fits, misfit := savedFile(m.t, "a", idFile(m.t, 1)), savedFile(m.t, "a", misfitFile(m.t))
		for script, check := range map[string]string{
			`mkdir drop/dir; if cp "$2" drop/dir; then exit 1; fi`:              `cmp "$2" rejected/dir/a`,
			`mkdir -p stage/job/x=1; cp "$1" stage/job/x=1`:                     `cmp "$1" stage/job/x=1/a`,
			`mkdir stage/job; cp "$1" stage/job/.a; mv stage/job/{.a,a}`:        `cmp "$1" stage/job/a; [ ! -e stage/job/.a ]`,
			`mkdir stage/job; cp "$1" stage/job; rm stage/job/a`:                `[ ! -e stage/job/a ]`,
			`mkdir drop/.dir; dd if="$1" of=drop/.dir/a conv=fsync`:             `cmp "$1" drop/.dir/a`,
			`cp "$1" drop/.a; mv drop/{.a,a}; dd if="$2" of=drop/.a conv=fsync`: `cmp "$2" drop/.a`,
			`mkdir -p drop/a/b; cp "$1" drop/a/b; install "$1" drop/a/b`:        `mkdir -p drop/a/b; cp "$1" drop/a/b; [ -e v1 ]; [ ! -e v2 ]`,
			`mkdir -p ../new/drop/x=1; cp "$1" ../new/drop/x=1`:                 `cat ../new/v0/*.parquet > /dev/null`,
		} {
			m.nextTable()
			m.start("")
			m.mustShell(script, fits, misfit)
			m.cutPower("neither")
			m.mustShell(check, fits, misfit)
			m.daemon.Stop()
		}
	})
}
