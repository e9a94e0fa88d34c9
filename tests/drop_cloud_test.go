package tests

import (
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// cloudDropTable is a dropTable in a bucket.
type cloudDropTable struct {
	dropTable
	bucket *emulator.Bucket
}

func newCloudDropTable(t *testing.T, bucket *emulator.Bucket, flags ...string) cloudDropTable {
	t.Helper()
	local := t.TempDir()
	writeIDTable(t, local, nil)
	harness.Check(t, bucket.Upload(local, "lake/t"))
	flags = append(flags, "--config", emulator.ConfigFile(t, emulator.Config(bucket)))
	return cloudDropTable{dropTable{t, harness.Mount(t, bucket.URL("lake"), flags...), "t"}, bucket}
}

func (c cloudDropTable) want(version int, ids ...int64) {
	c.t.Helper()
	local := c.t.TempDir()
	harness.Check(c.t, c.bucket.Download("lake/t", local))
	if got, latest := deltalakeIDs(c.t, local), c.latest(); !slices.Equal(got, ids) || latest != version {
		c.t.Fatalf("version %d has the ids %v, want version %d with %v", latest, got, version, ids)
	}
}

func TestDropsAndStagedMovesInEachCloud(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		table := newCloudDropTable(t, bucket)
		table.mustShell(`cp "$1" drop/; cp "$1" drop/; rsync "$1" drop/; if cp "$2" drop/; then exit 1; fi`,
			savedFile(t, "a", idFile(t, 1)), savedFile(t, "misfit", misfitFile(t)))
		harness.WantRows(t, table.path("latest"), "SELECT range AS id FROM range(2)", harness.PyArrow)
		table.put("stage/job/a", 2)
		table.put("stage/job/b", 3)
		table.mustShell(`mv stage/job drop/`)

		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Match: emulator.Request.IsCommit, Times: 1})
		table.put("drop/lost-reply", 4)
		table.want(3, 0, 1, 2, 3, 4)

		table.put("stage/job/a", 5)
		table.mustShell(`mv stage/job overwrite/`)
		table.want(4, 5)
	})
}

func TestSignalsDoNotFailASlowClose(t *testing.T) {
	t.Parallel()
	table := newCloudDropTable(t, emulator.New(t, storage.S3))
	table.bucket.Proxy.Slow(50*time.Millisecond, 0)
	args := map[string]string{"source": savedFile(t, "a", idFile(t, 1)), "target": table.path("drop/a")}
	if took := harness.MustCall[float64](t, "drops.close_under_signals", args); took < 0.05 {
		t.Errorf("close took %g s, so no signal met it", took)
	}
	table.bucket.Proxy.Slow(0, 0)
	table.want(1, 0, 1)
}

func TestDropIsSafeToRepeatAfterAnOutage(t *testing.T) {
	t.Parallel()
	table := newCloudDropTable(t, emulator.New(t, storage.S3), "--store-timeout", "1s")
	proxy := table.bucket.Proxy

	proxy.Inject(emulator.Fault{Failure: emulator.ServerError, Match: emulator.Request.IsData})
	wantErrno(t, "a failed upload", table.try("drop/a", idFile(t, 1)), syscall.EIO)
	proxy.Heal()
	harness.Check(t, table.move("rejected/a", "drop/a"))
	table.want(1, 0, 1)

	// The commit lands, but the store is gone before it can say so.
	loseTheStore := func() {
		committed := false
		proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Times: 1, Match: func(r emulator.Request) bool {
			committed = committed || r.IsCommit()
			return r.IsCommit()
		}})
		proxy.Inject(emulator.Fault{Failure: emulator.Deny, Match: func(emulator.Request) bool { return committed }})
	}
	loseTheStore()
	wantErrno(t, "an unanswered commit", table.try("drop/b", idFile(t, 2)), syscall.EIO)
	proxy.Heal()
	harness.Check(t, os.Remove(table.path("drop/b"))) // as pyarrow does after an error
	table.put("drop/b", 2)
	table.want(2, 0, 1, 2)

	table.put("stage/job/c", 3)
	loseTheStore()
	wantErrno(t, "an unanswered job", table.move("stage/job", "drop/job"), syscall.EIO)
	proxy.Heal()
	table.daemon.Restart()
	table.wantNames("stage")
	table.put("stage/job/c", 3)
	harness.Check(t, table.move("stage/job", "drop/job"))
	table.want(3, 0, 1, 2, 3)

	// DuckDB writes under another name if the first one is there, and cp -n writes nothing.
	copyIn := func() error {
		return libraryTool("duckdb", 1, false).write(table.dropTable, "SELECT 4::BIGINT AS id", "d")
	}
	loseTheStore()
	if copyIn() == nil {
		t.Error("DuckDB did not hear of an unanswered commit")
	}
	proxy.Heal()
	harness.Check(t, copyIn())
	table.want(4, 0, 1, 2, 3, 4)

	proxy.Inject(emulator.Fault{Failure: emulator.ServerError, Match: emulator.Request.IsCommit})
	wantErrno(t, "a commit that never arrives", table.try("drop/e", idFile(t, 5)), syscall.EIO)
	proxy.Heal()
	table.mustShell(`cp -n "$1" drop/`, savedFile(t, "e", idFile(t, 5)))
	table.want(5, 0, 1, 2, 3, 4, 5)
}

func TestFailedSecondRunOfPyarrowIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	table := newCloudDropTable(t, emulator.New(t, storage.S3))
	run := func() error {
		return libraryTool("write_table", 1, false).write(table.dropTable, "SELECT 1::BIGINT AS id", "a")
	}
	harness.Check(t, run())
	table.bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	if run() == nil {
		t.Error("a run succeeded with no store")
	}
	table.bucket.Proxy.Heal()
	harness.Check(t, run())
	table.want(1, 0, 1)
}
