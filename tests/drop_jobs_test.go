package tests

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

// commitTask takes the steps of Hadoop's committer, which Spark uses, for a task of a job.
func (d dropTable) commitTask(job, task int, content []byte) {
	d.t.Helper()
	d.mustShell(`mkdir -p drop/out/_temporary/0/task; cd drop/out; cp "$1" "_temporary/0/task/$2"; echo crc > "_temporary/0/task/.$2.crc"
		mv "_temporary/0/task/$2" "_temporary/0/task/.$2.crc" .`,
		savedFile(d.t, "part", content), fmt.Sprintf("part-%05d-%08x-6f1c-4b0e-9a57-3d2c8e41b7aa-c000.snappy.parquet", task, job))
}

// commitJob runs the tasks that are left, and writes _SUCCESS.
func (d dropTable) commitJob(job int, contents ...[]byte) error {
	d.t.Helper()
	for task, content := range contents {
		d.commitTask(job, task+1, content)
	}
	d.mustShell(`rm -rf drop/out/_temporary`)
	return d.try("drop/out/_SUCCESS", nil)
}

func TestSuccessCommitsAJobAsOneVersion(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.commitTask(1, 0, idFile(t, 1))
	table.wantNames("rejected")
	table.want(0, 0)
	harness.Check(t, table.commitJob(1, idFile(t, 2)))
	table.want(1, 0, 1, 2)

	wantErrno(t, "_SUCCESS of a job that does not fit", table.commitJob(2, idFile(t, 3), misfitFile(t)), syscall.EBADMSG)
	table.commitTask(3, 0, idFile(t, 4))
	table.daemon.Restart()
	wantErrno(t, "_SUCCESS after its files were rejected", table.commitJob(3), syscall.EBADMSG)
	if names := harness.Names(t, table.path("rejected/out")); len(names) != 6 {
		t.Errorf("rejected/out holds %q, want three files with reasons", names)
	}
	harness.Check(t, table.commitJob(4, idFile(t, 5)))
	table.want(2, 0, 1, 2, 5)
}

func TestJobOutlivesAnotherMountsStartButNotItsOwnMount(t *testing.T) {
	t.Parallel()
	first := newDropTable(t)
	second := first.anotherMount()
	first.commitTask(1, 0, idFile(t, 1))
	second.wantNames("rejected")
	harness.Check(t, first.commitJob(1, idFile(t, 2)))
	first.want(1, 0, 1, 2)

	first.commitTask(2, 0, idFile(t, 3))
	first.daemon.Kill()
	wantErrno(t, "a job beside the files of a mount that died", second.commitJob(2, idFile(t, 3)), syscall.EBADMSG)
	harness.Check(t, second.commitJob(3, idFile(t, 3)))
	second.want(2, 0, 1, 2, 3)
}

// A killed driver leaves _temporary, so its second run does not make it.
func TestSecondRunOfAKilledJobDoublesNothing(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.commitTask(1, 0, idFile(t, 1))
	wantErrno(t, "a job beside the files of another", table.commitJob(2, idFile(t, 1), idFile(t, 2)), syscall.EBADMSG)
	harness.Check(t, table.commitJob(3, idFile(t, 1), idFile(t, 2)))
	table.want(1, 0, 1, 2)
}
