//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func mountAs(t *testing.T, user *harness.Unprivileged, source string) *harness.Daemon {
	daemon := newDaemon(t, source)
	daemon.Sandbox = user
	daemon.Start()
	return daemon
}

// scansAs has a new Python process scan the stored files, give up root, and then scan each directory.
func scansAs(t *testing.T, user *harness.Unprivileged, reader, table string, dirs ...string) (scans []result) {
	var requests bytes.Buffer
	call := func(function string, arguments args) {
		harness.Check(t, json.NewEncoder(&requests).Encode(args{"function": function, "args": arguments}))
	}
	call("bench_scan.scan", args{"reader": reader, "path": table, "pattern": flat})
	call("bench_scan.become", args{"user": harness.NobodyID})
	for _, dir := range dirs {
		call("bench_scan.scan", args{"reader": reader, "path": dir, "pattern": flat})
	}
	command := user.RootCommand(testenv.Peer(t, "peers/bin/python"), filepath.Join(testenv.Root(), "tests", "peers", "serve.py"))
	command.Stdin = &requests
	for line := range strings.Lines(testenv.Output(t, command)) {
		var reply struct {
			Result result
			Error  string
		}
		if harness.Check(t, json.Unmarshal([]byte(line), &reply)); reply.Error != "" {
			t.Fatal(reply.Error)
		}
		scans = append(scans, reply.Result)
	}
	return scans[2:]
}

func TestScanWithoutRoot(t *testing.T) {
	table, user := generate(t, "plain", large), harness.NewUnprivileged(t)
	for _, reader := range readers {
		var first, later, stored []result
		for range 5 {
			daemon := mountAs(t, user, table)
			served := daemon.Path("latest")
			scans := scansAs(t, user, reader, table, served, served, served, table)
			first, later, stored = append(first, finish(t, daemon, scans[0])), append(later, scans[2]), append(stored, scans[3])
		}
		job := "Local scan without root, " + reader
		report(t, job+", first", first, peer{name: nativeName}, stored)
		report(t, job+", later", later, peer{name: nativeName}, stored)
	}
}

func TestGrowthWithoutRoot(t *testing.T) {
	user := harness.NewUnprivileged(t)
	growAs := func(script string, usual int, unit string, table func(size int) string, argument func(size int) string) {
		grow("`"+strings.ReplaceAll(script, `"$1"`, "FILE")+"` without root", usual, unit, func(size int) result {
			return inShell(t, mountAs(t, user, table(size)), script, argument(size))
		})
	}
	none := func(int) string { return "" }
	growAs("ls -l latest", 10_000, "files", func(files int) string { return logOnly(t, files, 10, 10) }, none)
	growAs("cat latest/*", 2, "files of 20 MB", func(files int) string {
		return generate(t, "plain", map[string]int{"files": files, "rows": large["rows"]})
	}, none)
	growAs(`cp "$1" drop/`, largeFile["rows"]/10, "rows", func(int) string {
		table := filepath.Join(harness.OpenTempDir(t), "table")
		testenv.Output(t, user.Command("cp", "-r", generate(t, "plain", oneCommit), table))
		return table
	}, func(rows int) string { return generate(t, "file", map[string]int{"rows": rows}) })
}
