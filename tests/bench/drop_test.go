//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// oneCommit is the size of the table that drops go into.
var oneCommit = map[string]int{"files": 1, "rows": 10}

// largeFile is about 110 MB.
var largeFile = map[string]int{"rows": 5_500_000}

func latestVersion(t *testing.T, daemon *harness.Daemon) string {
	value := make([]byte, 20)
	n, err := unix.Getxattr(daemon.Path("latest"), "user.delta.version", value)
	harness.Check(t, err)
	return string(value[:n])
}

func dropsInto(t *testing.T, table string, drop func(dir string)) func() result {
	return func() result {
		daemon := mount(t, scratchCopy(t, table))
		r := timed(func() string { drop(daemon.Path("drop")); return "" })
		r.Answer = latestVersion(t, daemon)
		return finish(t, daemon, r)
	}
}

func appendsTo(t *testing.T, table, file string, times int, partitionBy []string) peer {
	return peer{deltalakeName, 2, func() result {
		return deltalake(t, "append", args{"path": scratchCopy(t, table), "file": file, "times": times, "partition_by": partitionBy, "storage": nil})
	}}
}

func TestDropLarge(t *testing.T) {
	table, file := generate(t, "plain", oneCommit), generate(t, "file", largeFile)
	compare(t, "Drop a 110 MB file", 7,
		dropsInto(t, table, func(dir string) { testenv.Output(t, testenv.Command(t, "cp", file, dir)) }),
		appendsTo(t, table, file, 1, nil),
		peer{"copy and fsync", 0, func() result {
			return timed(func() string {
				testenv.Output(t, testenv.Command(t, "dd", "if="+file, "of="+t.TempDir()+"/copy", "bs=1M", "conv=fsync"))
				return "1"
			})
		}})
}

func TestDropMany(t *testing.T) {
	const drops = 100
	table, file := generate(t, "plain", oneCommit), generate(t, "file", map[string]int{"rows": 1000})
	data, err := os.ReadFile(file)
	harness.Check(t, err)
	compare(t, strconv.Itoa(drops)+" drops of 1,000 rows", 7, dropsInto(t, table, func(dir string) {
		for i := range drops {
			harness.Check(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".parquet")), data, 0o644))
		}
	}), appendsTo(t, table, file, drops, nil))
}

func TestDropReshaped(t *testing.T) {
	events := func(function string, rows int) string { return generate(t, function, map[string]int{"rows": rows}) }
	for _, job := range []struct {
		name, table, file string
		partitionBy       []string
	}{
		{"Drop 5.5 million rows, split into 50 partitions", generate(t, "partitioned", oneCommit), generate(t, "file_with_days", largeFile), []string{"day"}},
		{"Drop 3 million nested rows, split into 400 partitions", events("events_table", 10), events("events_file", 3_000_000), []string{"country", "date"}},
		{"Drop 5.5 million rows, reordered and converted", generate(t, "plain", oneCommit), generate(t, "file_to_convert", largeFile), nil},
	} {
		compare(t, job.name, 5,
			dropsInto(t, job.table, func(dir string) { testenv.Output(t, testenv.Command(t, "cp", job.file, dir)) }),
			appendsTo(t, job.table, job.file, 1, job.partitionBy))
	}
}
