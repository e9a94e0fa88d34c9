package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

func duckDBFile(t *testing.T, sql, options string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a")
	harness.MustCall[struct{}](t, "drops.write_by_duckdb", peerArgs{"sql": sql, "path": path, "options": options})
	return path
}

// DuckDB ignores close, so every layout that it writes must be known for whole at the last write.
func TestDuckDBHearsOfAFailureWhateverItsOptions(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	const rows = "SELECT range % 7 AS stranger, [range::VARCHAR] AS list, {'a': range % 3} AS nested, NULL::INT AS nothing FROM range"
	for _, options := range []string{"", ", ROW_GROUP_SIZE 2048", ", PARQUET_VERSION v2", ", COMPRESSION zstd, KV_METADATA {a: 'b'}", ", DICTIONARY_SIZE_LIMIT 0"} {
		for _, count := range []string{"(0)", "(1)", "(10000)"} {
			if _, err := harness.Call[struct{}](t, "drops.write_by_duckdb", peerArgs{"sql": rows + count, "path": table.path("drop/a"), "options": options}); err == nil {
				t.Errorf("no error for range%s with the options %q", count, options)
			}
		}
	}
}

func TestFilesByDuckDBInOtherHands(t *testing.T) {
	t.Parallel()
	table, source := newDropTable(t), duckDBFile(t, "SELECT 1::BIGINT AS id", "")
	table.mustShell(`rsync --inplace "$1" drop/; cp -p "$1" drop/; rsync "$1" drop/; mkdir ../files`, source)
	table.want(1, 0, 1)

	if table.shell(`cat "$1" "$1" > drop/joined`, source).Status == 0 {
		t.Error("two files were joined with no error")
	}
	table.wantReason("joined", "another Parquet file")
	table.want(1, 0, 1)

	// One of pyarrow's writes ends with the footer of the file that it holds.
	files := dropTable{t, table.daemon, "files"}
	harness.MustCall[struct{}](t, "drops.write_as_value", peerArgs{"source": source, "target": files.path("drop/a")})
	if version := files.receipt("drop/a"); version != "0" {
		t.Errorf("the receipt names version %q", version)
	}
}

// The offsets in the inner file's footer lead to pages of the outer one, which decode.
func TestFileInsideAValueIsNotTakenForTheEnd(t *testing.T) {
	t.Parallel()
	inner, outer := duckDBFile(t, "SELECT range AS id FROM range(1, 4)", ", COMPRESSION uncompressed"), filepath.Join(t.TempDir(), "outer")
	innerEnd := harness.MustCall[int](t, "drops.write_around", peerArgs{"inner": inner, "target": outer})
	content, err := os.ReadFile(outer)
	harness.Check(t, err)
	lake := t.TempDir()
	harness.WriteDelta(t, harness.DeltaWrite{Path: lake + "/t", SQL: "SELECT 0::BIGINT AS id, ''::BLOB AS content"})
	table := dropTable{t, harness.Mount(t, lake), "t"}

	wantErrno(t, "a copy that is cut there", table.try("drop/cut", content[:innerEnd]), syscall.EBADMSG)
	table.want(0, 0)
	file, err := os.Create(table.path("drop/a"))
	harness.Check(t, err)
	_, first := file.Write(content[:innerEnd])
	_, second := file.Write(content[innerEnd:])
	harness.Check(t, errors.Join(first, second, file.Close()))
	table.want(1, 0, 101, 102, 103)
}

func TestPandasRangeIndexBecomesAColumn(t *testing.T) {
	t.Parallel()
	lake := t.TempDir()
	daemon := harness.Mount(t, lake)
	frame := func(target string, start, stop, step int) peerArgs {
		return peerArgs{"start": start, "stop": stop, "step": step, "target": target}
	}
	const rows = "SELECT range AS id, 2 * range AS value FROM range"
	for i, write := range []harness.DeltaWrite{
		{}, // the drop makes the table
		{SQL: "SELECT 0::INT AS id, 0::BIGINT AS value"},
		{SQL: rows + "(1)"},
	} {
		table := dropTable{t, daemon, fmt.Sprint("t", i)}
		want := rows + "(36000, 0, -3)"
		if write.Path = table.source(); write.SQL == "" {
			harness.Check(t, os.Mkdir(table.path(""), 0o755))
		} else {
			harness.WriteDelta(t, write)
			want += " UNION ALL SELECT 0, 0"
		}
		harness.MustCall[struct{}](t, "drops.write_indexed", frame(table.path("drop/a"), 36000, 0, -3))
		harness.WantRows(t, table.source(), want, harness.Deltalake)
		harness.WantRows(t, table.path("latest"), want)
	}

	table := dropTable{t, daemon, "parts"}
	harness.WriteDelta(t, harness.DeltaWrite{Path: table.source(), SQL: rows + "(1)", PartitionBy: []string{"id"}})
	harness.MustCall[struct{}](t, "drops.write_indexed", frame(table.path("drop/a"), 1, 3, 1))
	feather, parquet := filepath.Join(t.TempDir(), "a.feather"), filepath.Join(t.TempDir(), "a.parquet")
	harness.MustCall[struct{}](t, "drops.write_indexed", frame(feather, 3, 5, 1))
	harness.MustCall[struct{}](t, "drops.write_indexed", frame(parquet, 5, 6, 1))
	if outcome := harness.Run(t, harness.Deltamount(t, "write", table.source(), feather)); outcome.Status != 0 {
		t.Errorf("writing a frame as Feather: %+v", outcome)
	}
	if outcome := harness.Run(t, harness.Deltamount(t, "import", lake+"/t0", parquet)); !strings.Contains(outcome.Stderr, "copy the rows in") {
		t.Errorf("importing a file that lacks its index: %+v", outcome)
	}
	cut := frame(table.path("drop/cut"), 10, 20, 1)
	cut["keep"] = 4
	if _, err := harness.Call[struct{}](t, "drops.write_indexed", cut); err == nil {
		t.Error("rows were dropped whose ids are not known")
	}
	table.wantReason("cut", "reset_index")
	harness.WantRows(t, table.source(), rows+"(5)", harness.Deltalake)
}

// A mapping is written back by whole pages, which may not be filled in yet.
// Not parallel: the child that another test forks would close the file too.
func TestDuckDBFileWrittenOutOfOrderWaitsForItsClose(t *testing.T) {
	table := newDropTable(t)
	content, err := os.ReadFile(duckDBFile(t, "SELECT range AS id FROM range(1, 4)", ", COMPRESSION uncompressed"))
	harness.Check(t, err)
	value := bytes.Index(content, []byte("\x02\x00\x00\x00\x00\x00\x00\x00"))
	file, err := os.Create(table.path("drop/a"))
	harness.Check(t, err)
	defer file.Close()
	harness.Check(t, file.Truncate(int64(len(content))))
	_, first := file.WriteAt(slices.Concat(content[:value], []byte{0}, content[value+1:]), 0)
	_, second := file.WriteAt(content, 0)
	harness.Check(t, errors.Join(first, second, file.Close()))
	table.want(1, 0, 1, 2, 3)
}
