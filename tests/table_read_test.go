package tests

import (
	"bufio"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestCatFormatsKeepEveryValue(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	const rows = `FROM (VALUES
		(9223372036854775807, e'a,"b"\n\x1b[2J', 'NaN'::DOUBLE, 1234567890123456789012345678.0123456789, DATE '9999-12-31', TIMESTAMPTZ '9999-12-31 23:59:59.999999Z'),
		(-1, '', '-inf'::DOUBLE, -0.0000000001, DATE '0001-01-01', TIMESTAMPTZ '1969-12-31 23:59:59.5Z'),
		(0, NULL, 0.1::DOUBLE, NULL, NULL, NULL)) t(id, s, x, m, day, moment)`
	const types = "columns = {id: 'BIGINT', s: 'VARCHAR', x: 'DOUBLE', m: 'VARCHAR', day: 'DATE', moment: 'TIMESTAMPTZ'}"
	c.run("write", "t", c.parquet("a.parquet", rows))
	want := harness.Query(t, rows)
	for format, reading := range map[string]string{
		"csv":     "SELECT * REPLACE (m::DECIMAL(38,10) AS m) FROM read_csv('%s', header = true, allow_quoted_nulls = false, " + types + ")",
		"parquet": "FROM read_parquet('%s')",
	} {
		if got := harness.Query(t, fmt.Sprintf(reading, c.runInto(format, "cat", "t", "--format", format))); !slices.Equal(got, want) {
			t.Errorf("%s reads back as\n%s\nwant\n%s", format, got, want)
		}
	}
	stream := c.runInto("arrow", "cat", "t", "--format", "arrow")
	if got := harness.MustCall[[]string](t, "commands.stream_rows", map[string]string{"path": stream}); !slices.Equal(got, want) {
		t.Errorf("the Arrow stream reads back as\n%s\nwant\n%s", got, want)
	}
	c.says(`{"id":9223372036854775807,"s":"a,\"b\"\n\u001b[2J","x":"NaN","m":1234567890123456789012345678.0123456789,`+
		`"day":"9999-12-31","moment":"9999-12-31T23:59:59.999999Z"}`, "cat", "t", "--json")
	c.says("day         s\n"+`9999-12-31  a,"b"\n\x1b[2J`, "cat", "t", "--columns", "DAY,s", "--where", "x > 0", "--limit", "1")
	if got := c.run("cat", "t", "--limit", "0", "--columns", "id", "--format", "csv"); got != "id" {
		t.Errorf("no rows are printed as %q", got)
	}
}

func TestCatOnATerminal(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.parquet("a.parquet", `SELECT e'\x1b]0;title\x07' AS "name"`)
	onTerminal := func(args ...string) string {
		command := c.command(args...)
		script := testenv.Python(t, "terminal.py", command.Args...)
		script.Dir, script.Env = command.Dir, command.Env
		return harness.Run(t, script).Stdout
	}
	if got := onTerminal("write", "t", "a.parquet"); !strings.Contains(got, "writing") || !strings.Contains(got, "version 0") {
		t.Errorf("write shows %q, want progress and a version", got)
	}
	if got := onTerminal("cat", "t", "--format", "csv"); strings.Contains(got, "\x1b") || !strings.Contains(got, `\x1b]0;title\a`) {
		t.Errorf("cat shows %q", got)
	}
	if got := onTerminal("cat", "t", "--format", "parquet"); !strings.Contains(got, "is binary") {
		t.Errorf("cat shows %q", got)
	}
}

func TestCatEndsQuietlyWhenItsPipeCloses(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.run("write", "t", c.parquet("a.parquet", "SELECT i AS id FROM range(200000) t(i)"))
	command := c.command("cat", "t", "--format", "csv")
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, command.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	out.Close()
	if err := command.Wait(); line != "id\n" || stderr.Len() > 0 || fmt.Sprint(err) != "signal: broken pipe" {
		t.Errorf("cat printed %q and %q, and ended with %v", line, &stderr, err)
	}
}

func TestHistoryAndDiff(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	harness.WriteDelta(t, harness.DeltaWrite{Path: c.path("t"), SQL: "SELECT i AS id FROM range(1500) t(i)"})
	c.run("write", "t", c.parquet("a.parquet", "SELECT 5000 AS id, 'x' AS \"note\x1b[0m\""), "--merge-schema")
	c.run("delete", "t", "--where", "id < 100")
	for want, args := range map[string][]string{
		`^VERSION  TIME \(UTC\) +OPERATION  USER +ADDED +REMOVED
 +2  [-\d]+ [:\d]+  DELETE +\S+ +1 file, [.\d]+ kB +1 file, [.\d]+ kB
 +1  [-\d]+ [:\d]+  WRITE +\S+ +1 file, \d+ B +-$`: {"history", "t", "--limit", "2"},
		`^v0 -> v2
rows   1,500 -> 1,401 \(-99\)
files  1 -> 2 \(2 added, 1 removed, 0 changed\)
size   .*

columns
  \+ note\\x1b\[0m string

files
(  [-+] \S+ \((-1,500|\+1,400|\+1) rows\)\s*){3}$`: {"diff", "t", "v0", "latest"},
	} {
		if got := c.run(args...); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s printed\n%s", args[0], got)
		}
	}
	var operations []string
	for line := range strings.Lines(c.run("history", "t", "--json")) {
		var summary struct{ Operation string }
		harness.Check(t, json.Unmarshal([]byte(line), &summary))
		operations = append(operations, summary.Operation)
	}
	if !slices.Equal(operations, []string{"DELETE", "WRITE", "WRITE"}) {
		t.Errorf("the history is %v", operations)
	}
	c.says(`"columns":[{"name":"note\u001b[0m","before":"note\u001b[0m string","after":""}]`, "diff", "t", "1", "0", "--json")
}

func TestTablesByTheirDirectoryInAMount(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.run("write", "lake/old", c.parquet("a.parquet", "SELECT 1 AS id"))
	mount := harness.Mount(t, c.path("lake"))
	c.run("write", mount.Path("team", "new"), mount.Path("old", "latest"))
	c.run("clone", mount.Path("team", "new"), mount.Path("copy"))
	c.has("lake/team/new", "SELECT 1 AS id")
	harness.WantRows(t, mount.Path("copy", "latest"), "SELECT 1 AS id", harness.PyArrow)
	c.refuses("only while it is mounted", "import", "other", mount.Path("old", "v0"))
	c.refuses("not a table's own directory", "delete", mount.Path("old", "drop"), "--where", "true")
	c.refuses("not a table's own directory", "write", mount.Path("old", "v7"), "a.parquet")
	for _, everyVersion := range []string{".", "hive", "at"} {
		c.refuses("holds every version", "write", "other", mount.Path("old", everyVersion))
	}
	c.run("write", "other", mount.Path("old", "hive", "latest"))
	c.has("other", "SELECT 1 AS id")
}
