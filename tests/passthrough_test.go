package tests

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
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

func TestSplicedFilesAreNotCopiedByTheDaemon(t *testing.T) {
	t.Parallel()
	table := synthetic.New(t, 4, true).Append(synthetic.Files{Count: 1, Rows: 1_000_000})
	mount := harness.Mount(t, table.Dir)
	served := onlyFileIn(t, mount.Path("latest"))
	before := mount.Proc("io", "rchar")
	testenv.Output(t, testenv.Command(t, "cksum", served))
	// Only a read that spans two extents is copied.
	if copied := mount.Proc("io", "rchar") - before; copied > table.Bytes()/4 {
		t.Errorf("the daemon copied %d bytes of %d", copied, table.Bytes())
	}
}

// statAfterEachRead reads a file as DuckDB does.
func statAfterEachRead(name string, want []byte) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	for part := range slices.Chunk(want, len(want)/50) {
		got := make([]byte, len(part))
		if _, err := io.ReadFull(file, got); err != nil || !bytes.Equal(got, part) {
			return fmt.Errorf("%s gave other bytes: %w", name, err)
		}
		if _, err := file.Stat(); err != nil {
			return err
		}
	}
	return nil
}

func TestSmallFilesMoveToThePageCacheForReadersThatStat(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	table := synthetic.New(t, 4, false).Append(synthetic.Files{Count: 100, Rows: 1000})
	mount := harness.Mount(t, table.Dir)
	stored := map[string][]byte{}
	for _, name := range harness.Names(t, mount.Path("latest")) {
		name, source := mount.Path("latest", name), make([]byte, unix.PathMax)
		n, err := unix.Getxattr(name, "user.delta.source", source)
		harness.Check(t, err)
		stored[name], err = os.ReadFile(string(source[:n]))
		harness.Check(t, err)
	}
	scan := func(context.Context) error {
		for name, want := range stored {
			for range 3 {
				if err := statAfterEachRead(name, want); err != nil {
					return err
				}
			}
		}
		return nil
	}
	// The kernel fails an open that differs in kind from one still held, so the readers race.
	harness.Check(t, parallel.All(t.Context(), scan, scan, scan))
	harness.Check(t, scan(t.Context()))
	before := mount.Proc("io", "syscr")
	harness.Check(t, scan(t.Context()))
	if requests := mount.Proc("io", "syscr") - before; requests > int64(len(stored))*3*10 {
		t.Errorf("%d requests for three opens of %d files, with 50 stats in each", requests, len(stored))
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
