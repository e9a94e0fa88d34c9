package tests

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// crashScenario is one way to add the row id = 1. It can be run again after a failure.
type crashScenario struct {
	name    string
	run     func(dropTable) error
	waitsAt string // where the file may stay if it was neither committed nor rejected
}

var crashScenarios = []crashScenario{
	{"close", func(d dropTable) error { return d.try("drop/a", idFile(d.t, 1)) }, ""},
	{"rename", func(d dropTable) error {
		if err := d.try("drop/.a", idFile(d.t, 1)); err != nil {
			return err
		}
		return d.move("drop/.a", "drop/a")
	}, "drop/.a"},
	{"job", func(d dropTable) error {
		if err := errors.Join(os.MkdirAll(d.path("stage/job"), 0o755), d.try("stage/job/a", idFile(d.t, 1))); err != nil {
			return err
		}
		return d.move("stage/job", "drop/job")
	}, "stage/job/a"},
}

// dropSteps finds the labels in the source, so that a new one cannot go untried. Each comes with the
// number of the time that it is reached.
func dropSteps(t *testing.T) (steps []string) {
	t.Helper()
	label := regexp.MustCompile(`step\.Reach\("((inbox|write|commit|checkpoint|storage)\.[^"]+)"\)`)
	for _, pattern := range []string{"parquetwrite/*.go", "parquetwrite/*/*.go", "internal/storage/*.go"} {
		files, err := filepath.Glob(filepath.Join(testenv.Root(), pattern))
		harness.Check(t, err)
		for _, file := range files {
			source, err := os.ReadFile(file)
			harness.Check(t, err)
			for _, match := range label.FindAllStringSubmatch(string(source), -1) {
				steps = append(steps, match[1]+" 1")
				if match[2] == "storage" { // the log entry, the checkpoint and its pointer follow the data
					steps = append(steps, match[1]+" 2", match[1]+" 3", match[1]+" 4")
				}
			}
		}
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

func TestFaultAtEachStepOfADrop(t *testing.T) {
	t.Parallel()
	faultEachStep(t, false)
}

// faultEachStep tries each step with every scenario, or with one in turn.
func faultEachStep(t *testing.T, everyScenario bool) {
	lake, template := t.TempDir(), t.TempDir()
	writeIDTable(t, template, map[string]string{"delta.checkpointInterval": "1"})
	// The survivor has never seen a table when the victim ends, so it stands for the restarted victim.
	survivor, victim := harness.Mount(t, lake), harness.NewDaemon(t, lake)
	victim.StateDir = survivor.StateDir
	runs := 0
	for i, step := range dropSteps(t) {
		for j, action := range []string{"kill", "fail"} {
			for k, scenario := range crashScenarios {
				if !everyScenario && k != (i+j)%len(crashScenarios) {
					continue
				}
				runs++
				table := dropTable{t, victim, fmt.Sprint("t", runs)}
				harness.Check(t, os.CopyFS(table.source(), os.DirFS(template)))
				t.Logf("%s: %s %s during a %s", table.name, action, step, scenario.name)
				acknowledged := runWithFault(table, action+" "+step, scenario)
				table.daemon = survivor
				checkAfterFault(table, scenario, acknowledged, strings.HasPrefix(step, "inbox.spool"))
			}
		}
	}
}

func runWithFault(table dropTable, fault string, scenario crashScenario) (acknowledged bool) {
	daemon := table.daemon
	start := func(fault string) {
		daemon.Env = []string{"DELTAMOUNT_FAULT=" + fault}
		daemon.Start()
	}
	if strings.Contains(fault, "inbox.settle") {
		start("kill commit.created 1")
		_ = scenario.run(table) // leaves something to settle
		daemon.Wait()
	}
	start(fault)
	if strings.Contains(fault, "inbox.reject") {
		_ = table.try("drop/misfit", misfitFile(table.t))
	}
	acknowledged = scenario.run(table) == nil
	if killed := daemon.Signal(syscall.SIGTERM) == -1; killed != strings.HasPrefix(fault, "kill") {
		table.t.Errorf("%s: killed is %t", fault, killed)
	}
	return acknowledged
}

func checkAfterFault(table dropTable, scenario crashScenario, acknowledged, incomplete bool) {
	t := table.t
	t.Helper()
	holds := func(name string) bool {
		content, _ := os.ReadFile(table.path(name))
		return name != "" && bytes.Equal(content, idFile(t, 1))
	}
	rejected, waiting := holds("rejected/a"), holds(scenario.waitsAt)
	switch committed := table.latest() == 1; {
	case committed && (rejected || waiting):
		t.Errorf("%s: the committed file is offered again", table.name)
	case committed && scenario.name != "job" && table.receipt("drop/a") != "1":
		t.Errorf("%s: the committed file has no receipt", table.name)
	case !committed && acknowledged:
		t.Errorf("%s: an acknowledged drop is not in the table", table.name)
	case !committed && !rejected && !waiting && !incomplete && !holdsMisfit(table):
		t.Errorf("%s: the file is lost", table.name)
	}
	if !acknowledged {
		harness.Check(t, scenario.run(table))
	}
	table.want(1, 0, 1)
}

// holdsMisfit reports whether the fault came while an earlier, misfitting file was being rejected.
func holdsMisfit(table dropTable) bool {
	content, _ := os.ReadFile(table.path("rejected/misfit"))
	return bytes.Equal(content, misfitFile(table.t))
}

func TestKillsAtRandomMoments(t *testing.T) {
	t.Parallel()
	killAtRandom(t, 0, 12)
}

// racer drops one new id after another through its own daemon, until that is killed.
type racer struct {
	dropTable
	next    *atomic.Int64
	failed  int64 // the id to repeat, if not 0
	whole   bool  // all its bytes were accepted
	stopped chan struct{}
}

func (r *racer) drop(id int64) error {
	name := fmt.Sprint("drop/", id)
	written := name
	if id%2 == 0 {
		written += ".partial"
	}
	r.failed, r.whole = id, false
	file, err := os.Create(r.path(written))
	if err != nil {
		return err
	}
	_, err = file.Write(idFile(r.t, id))
	r.whole = err == nil
	if err = errors.Join(err, file.Close()); err == nil && written != name {
		err = r.move(written, name)
	}
	if err == nil {
		r.failed = 0
	}
	return err
}

func (r *racer) start() {
	r.stopped = make(chan struct{})
	go func() {
		defer close(r.stopped)
		for err := error(nil); err == nil; {
			if id := r.failed; id != 0 {
				err = r.drop(id)
			} else {
				err = r.drop(r.next.Add(1))
			}
		}
	}()
}

// crash kills the daemon, starts it again, and accounts for the file that was on its way.
func (r *racer) crash() {
	t := r.t
	select {
	case <-r.stopped:
		t.Fatalf("the drop of %d failed with no crash", r.failed)
	default:
	}
	r.daemon.Kill()
	<-r.stopped
	r.daemon.Start()
	found := r.receipt(fmt.Sprint("drop/", r.failed)) != ""
	for _, place := range []string{"rejected/%d", "drop/%d.partial"} {
		content, _ := os.ReadFile(r.path(fmt.Sprintf(place, r.failed)))
		found = found || bytes.Equal(content, idFile(t, r.failed))
	}
	if r.whole && !found {
		t.Errorf("the whole file %d has no receipt, and is neither rejected nor waiting", r.failed)
	}
}

func killAtRandom(t *testing.T, seed uint64, kills int) {
	lake := t.TempDir()
	writeIDTable(t, lake+"/t", map[string]string{"delta.checkpointInterval": "10"})
	var last atomic.Int64
	racers := make([]*racer, 3)
	for i := range racers {
		racers[i] = &racer{dropTable: dropTable{t, harness.NewDaemon(t, lake), "t"}, next: &last}
		if i == 1 {
			racers[1].daemon.StateDir = racers[0].daemon.StateDir
		}
		racers[i].daemon.Start()
	}
	for _, r := range racers {
		r.start()
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for range kills - len(racers) {
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		r := racers[random.IntN(len(racers))]
		r.crash()
		r.start()
	}
	for _, r := range racers {
		r.crash()
		harness.Check(t, r.drop(r.failed))
	}
	ids := make([]int64, last.Load()+1)
	for i := range ids {
		ids[i] = int64(i)
	}
	racers[0].want(len(ids)-1, ids...)
	if commits, _ := filepath.Glob(lake + "/t/_delta_log/*.json"); len(commits) != len(ids) {
		t.Errorf("the log has %d entries for %d versions", len(commits), len(ids))
	}
	t.Logf("%d drops through %d kills", len(ids)-1, kills)
}
