//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

const (
	nativeName = "the stored files"
	flat       = "*.parquet"
)

var readers = []string{"cat", "pyarrow", "polars", "duckdb"}

func TestLocalScan(t *testing.T) {
	table := generate(t, "plain", large)
	writable, readOnly := mount(t, table), mount(t, table, "--read-only")
	rclone, _ := rcloneMount(t, table)
	loopback := loopbackMount(t, table)
	for _, reader := range readers {
		through := func(dir string) func() result {
			scan(t, reader, dir, flat)
			return func() result { return scan(t, reader, dir, flat) }
		}
		native := peer{nativeName, within(1.1), through(table)}
		if reader == "duckdb" {
			compare(t, "Local scan, duckdb, `--read-only`", 15, through(readOnly.Path("latest")), native)
			native.target = 0
		}
		compare(t, "Local scan, "+reader, 15, through(writable.Path("latest")), native,
			peer{loopbackName, 0, through(loopback)}, peer{rcloneName, 0, through(rclone)})
	}
}

var small = map[string]int{"files": 500, "rows": 5000}

func TestLocalScanOfSmallFiles(t *testing.T) {
	table := generate(t, "small_files", small)
	loopback := loopbackMount(t, table)
	for _, reader := range readers {
		daemon := mount(t, table)
		through := func(dir string) func() result { return func() result { return scan(t, reader, dir, flat) } }
		compare(t, "Local scan of 500 small files, "+reader, 9, through(daemon.Path("latest")),
			peer{nativeName, 0, through(table)}, peer{loopbackName, 0, through(loopback)})
	}
}

func TestSplicedScan(t *testing.T) {
	for _, kind := range []struct{ name, stored string }{{"partitioned", "*/*.parquet"}, {"mapped", flat}} {
		table := generate(t, kind.name, large)
		warm := mount(t, table)
		for _, reader := range readers {
			stored := func() result { return scan(t, reader, table, kind.stored) }
			later := func() result { return scan(t, reader, warm.Path("latest"), flat) }
			stored()
			later()
			job := fmt.Sprintf("Scan of a %s table, %s", kind.name, reader)
			compare(t, job+", first", 7, func() result { return coldScan(t, table, reader) }, peer{nativeName, within(1.5), stored})
			compare(t, job+", later", 15, later, peer{nativeName, within(1.1), stored})
		}
	}
}

func coldScan(t *testing.T, table, reader string) result {
	daemon := mount(t, table)
	return finish(t, daemon, scan(t, reader, daemon.Path("latest"), flat))
}

func TestDeletionVectors(t *testing.T) {
	table, filtered := generate(t, "with_deletions", large), t.TempDir()
	compare(t, "1% of rows deleted, first read", 5, func() result { return coldScan(t, table, "cat") },
		peer{"pyarrow: read, filter, write", 1, func() result {
			return harness.MustCall[result](t, "bench_scan.filter_and_write", args{"path": table, "scratch": filtered, "rows": large["rows"]})
		}})
	warm := mount(t, table)
	later := func() result { return scan(t, "pyarrow", warm.Path("latest"), flat) }
	later()
	compare(t, "1% of rows deleted, later, pyarrow", 15, later,
		peer{"the filtered files", within(1.1), func() result { return scan(t, "pyarrow", filtered, flat) }})
}
