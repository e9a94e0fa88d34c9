package tests

import (
	"path/filepath"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

const bulkyRows = "SELECT range AS id, hash(range)::DOUBLE AS noise FROM range(500000)"

// bulkyTable returns a table of one file, of several megabytes, and that file.
func bulkyTable(t *testing.T) (table, stored string) {
	t.Helper()
	table = filepath.Join(harness.OpenTempDir(t), "t")
	harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: bulkyRows})
	files, err := filepath.Glob(filepath.Join(table, "*.parquet"))
	if err != nil || len(files) != 1 {
		t.Fatalf("deltalake wrote %q, %v", files, err)
	}
	return table, files[0]
}

func TestRootReadsWithoutTheDaemon(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	table, stored := bulkyTable(t)
	mount := harness.Mount(t, table)
	served := onlyFileIn(t, mount.Path("v0"))
	before := mount.Proc("io", "syscr")
	testenv.Output(t, testenv.Command(t, "cmp", served, stored))
	// The daemon takes each request with a read call, and the file would need some fifty READs.
	if requests := mount.Proc("io", "syscr") - before; requests > 20 {
		t.Errorf("the daemon made %d read calls, so the kernel did not pass the reads through", requests)
	}
}

func TestAUserWithoutRootReadsAndDrops(t *testing.T) {
	t.Parallel()
	table, stored := bulkyTable(t)
	testenv.Output(t, testenv.Command(t, "chmod", "-R", "a+rwX", table))
	user := harness.NewUnprivileged(t)
	mount := harness.NewDaemon(t, table)
	mount.Sandbox = user
	mount.Start()
	compare := func() (requests, copied int64) {
		requests, copied = mount.Proc("io", "syscr"), mount.Proc("io", "rchar")
		testenv.Output(t, user.Command("sh", "-c", `cmp "$1"/*.parquet "$2"`, "sh", mount.Path("v0"), stored))
		return mount.Proc("io", "syscr") - requests, mount.Proc("io", "rchar") - copied
	}
	if requests, copied := compare(); requests < 20 || copied > 1<<20 {
		t.Errorf("the first read took %d requests and copied %d bytes, want it spliced", requests, copied)
	}
	if requests, _ := compare(); requests > 25 {
		t.Errorf("the second read took %d requests, want it from the page cache", requests)
	}

	testenv.Output(t, user.Command("cp", stored, mount.Path("drop")))
	if count := harness.MustCall[int](t, "tables.count_delta", map[string]string{"path": table}); count != 1000000 {
		t.Errorf("deltalake reads %d rows after the drop", count)
	}
}
