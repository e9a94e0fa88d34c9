//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// command times a subcommand, its start included, and writes its output to a file.
func command(t *testing.T, output string, arguments ...string) result {
	return timeCommand(t, testenv.Command(t, harness.ReleaseBinary(t), arguments...), output)
}

func timeCommand(t *testing.T, run *exec.Cmd, output string) result {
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

// judge runs one side of a job, and gives its result an answer.
type judge func(run func(path string) result) result

// deltalakeCommand is two peers: the job alone, and the same run as a shell would time it.
func deltalakeCommand(t *testing.T, judged judge, job string, arguments args) []peer {
	var whole result
	alone := func() result {
		r := judged(func(path string) (r result) {
			arguments["path"] = path
			whole = timed(func() string { r = deltalake(t, job, arguments); return "" })
			return r
		})
		whole.Answer = r.Answer
		return r
	}
	return []peer{{deltalakeName, 2, alone}, {deltalakeName + ", with Python's start", 0, func() result { return whole }}}
}

// onCopy has each side change a copy of a folder, of which a job of deltalake's then gives the answer.
func onCopy(t *testing.T, folder, answer string, arguments args) judge {
	return func(run func(string) result) result {
		copied := scratchCopy(t, folder)
		r := run(copied)
		arguments["path"] = copied
		r.Answer = deltalake(t, answer, arguments).Answer
		harness.Check(t, os.RemoveAll(copied))
		return r
	}
}

func byRows(t *testing.T, folder string) judge {
	return onCopy(t, folder, "scan", args{"storage": nil})
}

// compareChange puts the table after the first word of our command.
func compareChange(t *testing.T, job string, judged judge, ours []string, theirs string, arguments args) {
	compare(t, job, 3, func() result {
		return judged(func(table string) result {
			return command(t, os.DevNull, append([]string{ours[0], table}, ours[1:]...)...)
		})
	}, deltalakeCommand(t, judged, theirs, arguments)...)
}

var medium = map[string]int{"files": 4, "rows": 1_000_000}

func TestCommandsThatAdd(t *testing.T) {
	file, small := generate(t, "file", largeFile), byRows(t, generate(t, "plain", oneCommit))
	compareChange(t, "`write` a 110 MB file", small, []string{"write", file},
		"append", args{"file": file, "times": 1, "partition_by": nil, "storage": nil})

	stream := generate(t, "arrow_stream", largeFile)
	compare(t, "`write` an Arrow stream of 5.5 million rows", 3, func() result {
		return small(func(table string) result {
			input, err := os.Open(stream)
			harness.Check(t, err)
			defer input.Close()
			run := testenv.Command(t, harness.ReleaseBinary(t), "write", table, "-")
			run.Stdin = input
			return timeCommand(t, run, os.DevNull)
		})
	}, deltalakeCommand(t, small, "append_stream", args{"file": stream})...)

	loose := scratchCopy(t, generate(t, "small_files", map[string]int{"files": 500, "rows": 5000}))
	harness.Check(t, os.RemoveAll(filepath.Join(loose, "_delta_log")))
	compare(t, "`import` 500 files", 3, func() result {
		return byRows(t, loose)(func(folder string) result { return command(t, os.DevNull, "import", folder, folder) })
	}, deltalakeCommand(t, byRows(t, loose), "convert", args{})...)
}

func TestCommandsThatRemove(t *testing.T) {
	const where = "seats < 50"
	// The older deltalake cannot rewrite the files of the newer one, so these are pyarrow's.
	compareChange(t, "`delete` a tenth of 4 million rows", byRows(t, generate(t, "small_files", medium)),
		[]string{"delete", "--where", where}, "delete", args{"where": where})
	compareChange(t, "`restore`, 4 files", byRows(t, generate(t, "plain", medium)),
		[]string{"restore", "--version", "1"}, "restore", args{"version": 1})
	compareChange(t, "`restore`, 20,000 files", onCopy(t, generate(t, "emptied", map[string]int{"files": 20_000}), "count_files", args{}),
		[]string{"restore", "--version", "0"}, "restore", args{"version": 0})
}

func TestCommandsThatRead(t *testing.T) {
	table, output := generate(t, "plain", medium), filepath.Join(t.TempDir(), "output")
	for _, job := range []struct {
		name, format string
		below        *int
	}{
		{"`cat` 4 million rows as CSV", "csv", nil},
		{"`cat` 4 million rows as Arrow", "arrow", nil},
		{"`cat --where`, a tenth of them as Arrow", "arrow", new(50)},
	} {
		judged := func(run func(string) result) result {
			r := run(table)
			r.Answer = harness.MustCall[string](t, "bench_scan.summarize_export", args{"output": output, "form": job.format})
			harness.Check(t, os.Remove(output))
			return r
		}
		ours, theirs := []string{"cat", table, "--format", job.format}, args{"path": table, "output": output, "form": job.format, "below": job.below}
		if job.below != nil {
			ours = append(ours, "--where", fmt.Sprint("seats < ", *job.below))
		}
		polars := peer{"polars", 2, func() result {
			return judged(func(string) result { return harness.MustCall[result](t, "bench_scan.polars_export", theirs) })
		}}
		compare(t, job.name, 3, func() result { return judged(func(string) result { return command(t, output, ours...) }) },
			append(deltalakeCommand(t, judged, "export", theirs), polars)...)
	}

	long := logOnly(t, 2000, 2000, 100)
	compare(t, "`history` of 2,000 versions", 5, func() result {
		r := command(t, output, "history", long, "--json")
		r.Answer = testenv.Output(t, testenv.Command(t, "grep", "--count", `"operation":`, output))
		return r
	}, deltalakeCommand(t, func(run func(string) result) result { return run(long) }, "history", args{})...)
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
