//go:build bench

package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// grow prints a job's cost at its usual size and at ten times that. Each is one run.
func grow(job string, usual int, unit string, run func(size int) result) {
	small, big := run(usual), run(10*usual)
	printRow("Job | Usual size | Cost | At ten times the size | Growth",
		job, fmt.Sprint(usual, " ", unit), small.String(), big.String(), fmt.Sprintf("%.1f", big.Seconds/small.Seconds))
}

// inShell times a command in a fresh mount's top directory, with its output thrown away.
func inShell(t *testing.T, daemon *harness.Daemon, script string, arguments ...string) result {
	words := append([]string{"-ec", `cd "$0"; { ` + script + `; } >/dev/null`, daemon.Dir}, arguments...)
	command := testenv.Command(t, "sh", words...)
	if daemon.Sandbox != nil {
		command = daemon.Sandbox.Command("sh", words...)
	}
	return finish(t, daemon, timed(func() string { return testenv.Output(t, command) }))
}

func growInShell(t *testing.T, usual int, unit string, source func(size int) string, scripts ...string) {
	sources := map[int]string{usual: source(usual), 10 * usual: source(10 * usual)}
	for _, script := range scripts {
		grow("`"+script+"`", usual, unit, func(size int) result { return inShell(t, mount(t, sources[size]), script) })
	}
}

func TestGrowthWithFiles(t *testing.T) {
	table := func(files int) string { return logOnly(t, files, 10, 10) }
	growInShell(t, 10_000, "files", table, "ls latest", "ls -l latest", "find hive/latest", "du -s latest")
	file := generate(t, "file_with_days", map[string]int{"rows": 1})
	grow("One more drop", 100_000, "files", func(files int) result {
		daemon := mount(t, scratchCopy(t, table(files)))
		testenv.Output(t, testenv.Command(t, "cp", file, daemon.Path("drop", "first")))
		return inShell(t, daemon, `cp "$1" drop/second`, file)
	})
}

func TestGrowthWithVersions(t *testing.T) {
	table := func(versions int) string { return logOnly(t, versions, versions, versions/10) }
	growInShell(t, 10_000, "versions", table, "ls", "ls -l", "ls at", "ls at/2999-01-01/", "tail -1 history.jsonl", "cat history.jsonl")
}

func TestGrowthWithTables(t *testing.T) {
	lake := func(tables int) string { return generate(t, "lake", map[string]int{"tables": tables}) }
	growInShell(t, 1000, "tables", lake, "ls -l", "cat */latest/*")
}

func TestGrowthWithSchema(t *testing.T) {
	wide := func(columns int) string { return generate(t, "wide", map[string]int{"columns": columns}) }
	growInShell(t, 100, "columns, spliced", wide, "cat latest/*")
	nested := func(depth int) string { return generate(t, "nested", map[string]int{"depth": depth}) }
	growInShell(t, 4, "levels, rewritten", nested, "cat latest/*")
}

func TestGrowthOfStagedJobs(t *testing.T) {
	table, file := generate(t, "plain", oneCommit), generate(t, "file", map[string]int{"rows": 1000})
	grow("Stage a job and move it to `drop/`", 100, "files", func(files int) result {
		job := t.TempDir()
		for i := range files {
			harness.Check(t, os.Link(file, fmt.Sprint(job, "/", i, ".parquet")))
		}
		return inShell(t, mount(t, scratchCopy(t, table)), `cp -r "$1" stage/job; mv stage/job drop/`, job)
	})
}
