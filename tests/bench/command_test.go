//go:build bench

package bench

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// command times a subcommand, its start included, and writes its output to a file.
func command(t *testing.T, output string, arguments ...string) result {
	run := testenv.Command(t, harness.ReleaseBinary(t), arguments...)
	run.Env = append(run.Env, "XDG_CACHE_HOME="+t.TempDir())
	file, err := os.Create(output)
	harness.Check(t, err)
	defer file.Close()
	run.Stdout, run.Stderr = file, os.Stderr
	return timed(func() string {
		harness.Check(t, run.Run())
		return ""
	})
}

// compareChange judges both sides by the rows that deltalake then finds in the table.
func compareChange(t *testing.T, job, table string, ours []string, theirs string, arguments args) {
	judged := func(change func(table string) result) func() result {
		return func() result {
			copied := scratchCopy(t, table)
			r := change(copied)
			r.Answer = deltalake(t, "scan", args{"path": copied, "storage": nil}).Answer
			harness.Check(t, os.RemoveAll(copied))
			return r
		}
	}
	compare(t, job, 3, judged(func(table string) result {
		return command(t, os.DevNull, append([]string{ours[0], table}, ours[1:]...)...)
	}), peer{deltalakeName, 2, judged(func(table string) result {
		arguments["path"] = table
		return deltalake(t, theirs, arguments)
	})})
}

var medium = map[string]int{"files": 4, "rows": 1_000_000}

func TestCommandsThatChange(t *testing.T) {
	file, table := generate(t, "file", largeFile), generate(t, "plain", medium)
	compareChange(t, "`write` a 110 MB file", generate(t, "plain", oneCommit), []string{"write", file},
		"append", args{"file": file, "times": 1, "partition_by": nil, "storage": nil})
	const where = "seats < 50"
	// The older deltalake cannot rewrite the files of the newer one, so these are pyarrow's.
	compareChange(t, "`delete` a tenth of 4 million rows", generate(t, "small_files", medium),
		[]string{"delete", "--where", where}, "delete", args{"where": where})
	compareChange(t, "`restore`, 4 files", table, []string{"restore", "--version", "1"}, "restore", args{"version": 1})
}

func TestCommandsThatRead(t *testing.T) {
	table, output := generate(t, "plain", medium), filepath.Join(t.TempDir(), "output")
	lines := func(r result) result {
		r.Answer = testenv.Output(t, testenv.Command(t, "wc", "--lines", output))
		return r
	}
	compare(t, "`cat` 4 million rows as CSV", 3,
		func() result { return lines(command(t, output, "cat", table, "--format", "csv")) },
		peer{deltalakeName, 2, func() result { return lines(deltalake(t, "to_csv", args{"path": table, "output": output})) }})

	long := logOnly(t, 2000, 2000, 100)
	compare(t, "`history` of 2,000 versions", 3, func() result {
		r := command(t, output, "history", long, "--json")
		r.Answer = testenv.Output(t, testenv.Command(t, "grep", "--count", `"operation":`, output))
		return r
	}, peer{deltalakeName, 2, func() result { return deltalake(t, "history", args{"path": long}) }})
}

func TestGrowthOfCommands(t *testing.T) {
	grow("`import`", 50, "files", func(files int) result {
		folder := generate(t, "small_files", map[string]int{"files": files, "rows": 5000})
		names, err := filepath.Glob(filepath.Join(folder, flat))
		harness.Check(t, err)
		return command(t, os.DevNull, append([]string{"import", t.TempDir() + "/t"}, names...)...)
	})
	grow("`clone`", 10_000, "files", func(files int) result {
		return command(t, os.DevNull, "clone", logOnly(t, files, 10, 10), t.TempDir()+"/t")
	})
	grow("`diff`", 10_000, "files", func(files int) result {
		return command(t, os.DevNull, "diff", logOnly(t, files, 10, 10), "v0", "v9")
	})
}
