package tests

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

func TestWriteModes(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	const first, second = "SELECT i AS id, i % 2 AS p FROM range(6) t(i)", "SELECT 9::BIGINT AS id, 1::BIGINT AS p"
	a, b := c.parquet("a.parquet", first), c.parquet("b.parquet", second)
	c.says("version 0: wrote 6 rows in 2 files", "write", "t", a, a, "--partition-by", "p", "--mode", "error")
	c.refuses("the table exists", "write", "t", b, "--mode", "error")
	c.says("no change", "write", "t", b, "--mode", "ignore")
	c.refuses(`partitioned by ["p"]`, "write", "t", b, "--partition-by", "id")
	c.refuses("not one of", "write", "t", b, "--mode", "upsert")
	c.says("removed 1 file", "write", "t", b, "--mode", "overwrite-partitions")
	c.has("t", "FROM ("+first+") WHERE p = 0 UNION ALL "+second)

	wider := c.parquet("c.parquet", second+", 'x' AS note")
	c.refuses(`"note"`, "write", "t", wider)
	var result struct {
		Version   int64
		Committed bool
		Rows      int64 `json:"rows_added"`
		Removed   int64 `json:"files_removed"`
	}
	harness.Check(t, json.Unmarshal([]byte(c.run("write", "t", wider, "--merge-schema", "--mode", "overwrite", "--json")), &result))
	if result.Version != 2 || !result.Committed || result.Rows != 1 || result.Removed != 2 {
		t.Errorf("the result is %+v", result)
	}
	c.has("t", second+", 'x' AS note")

	for codec, stored := range map[string]string{"none": "UNCOMPRESSED", "snappy": "SNAPPY", "gzip": "GZIP", "brotli": "BROTLI", "lz4": "LZ4_RAW", "zstd": "ZSTD"} {
		c.run("write", codec, a, "--compression", codec)
		c.has(codec, first)
		if got := harness.Query(t, "SELECT DISTINCT compression AS c FROM parquet_metadata('"+c.path(codec)+"/*.parquet')"); len(got) != 1 || !strings.Contains(got[0], `"`+stored+`"`) {
			t.Errorf("--compression %s stores %s", codec, got)
		}
	}
}

func TestWriteTakesArrowInEveryForm(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	harness.Check(t, os.Mkdir(c.path("in"), 0o755))
	digest := harness.MustCall[string](t, "commands.arrow_inputs", map[string]string{"folder": c.path("in")})
	check := func(table string) {
		t.Helper()
		got, err := harness.TryRead(t, harness.Reading{Reader: harness.Deltalake, Path: c.path(table), Digest: true})
		if err != nil || got.Digest != digest {
			t.Errorf("%s: %v, %s", table, err, harness.Rows(t, harness.Deltalake, c.path(table)))
		}
	}
	pipe := func(data []byte, args ...string) harness.Outcome {
		command := c.command(args...)
		command.Stdin = bytes.NewReader(data)
		return harness.Run(t, command)
	}
	files := c.tree("in")
	for path, data := range files {
		name := filepath.Base(path)
		c.run("write", "file-"+name, path)
		check("file-" + name)
		if got := pipe([]byte(data), "write", "pipe-"+name); got.Status != 0 {
			t.Fatalf("%s on standard input: %+v", name, got)
		}
		check("pipe-" + name)
	}
	c.says("version 1: wrote 28 rows", "write", "file-plain.parquet", "in")

	stream, feather := []byte(files[c.path("in/stream.arrows")]), []byte(files[c.path("in/lz4.feather")])
	for want, data := range map[string][]byte{
		"is empty": nil, "before its end marker": stream[:len(stream)-8], "writer did not finish": stream[:len(stream)-100],
		"other data after": append(stream, "junk"...), "cut short": feather[:len(feather)-20], "CSV": []byte("id,name\n1,a\n2,b\n"),
	} {
		if got := pipe(data, "write", "bad", "-"); got.Status != 1 || !strings.Contains(got.Stderr, want) || !strings.Contains(got.Stderr, "standard input") {
			t.Errorf("got %+v, want an error with %q", got, want)
		}
	}
	harness.MustCall[struct{}](t, "commands.stream_file", map[string]string{"path": c.path("span.arrows"), "sql": "SELECT INTERVAL 1 DAY AS span"})
	c.refuses(`column "span"`, "write", "bad", "span.arrows")
	if _, err := os.Stat(c.path("bad")); err == nil {
		t.Error("bad input left a table's folder")
	}

	const sql = "SELECT i AS id, ['a long string for a view', NULL] AS tags, {'k': 'v' || i} AS s, (['x', 'y'])[i % 2 + 1]::ENUM('x', 'y') AS e FROM range(5) t(i)"
	harness.MustCall[struct{}](t, "commands.polars_file", map[string]string{"path": c.path("polars.ipc"), "sql": sql})
	c.run("write", "polars", "polars.ipc")
	c.has("polars", sql)
}

func TestWriteReadsFoldersAsParquetReadersDo(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.parquet("in/k=a%2Fb/1.parquet", "SELECT 1 AS id")
	c.parquet("in/k=__HIVE_DEFAULT_PARTITION__/deeper/2.parquet", "SELECT 2 AS id")
	c.parquet("in/_temporary/k=c/3.parquet", "SELECT 3 AS id")
	harness.Check(t, os.WriteFile(c.path("in/_SUCCESS"), nil, 0o644))
	c.run("write", "t", "in")
	c.run("write", "t", "in/k=a%2Fb/1.parquet")
	c.has("t", "FROM (VALUES (1, 'a/b'), (1, 'a/b'), (2, NULL)) t(id, k)")
	c.refuses("is a Delta table", "write", "u", "t")
	harness.Check(t, os.Symlink("..", c.path("in/k=a%2Fb/loop")))
	c.refuses("folders deep", "write", "u", "in")
}

func TestImportByReference(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.run("write", "t", c.parquet("seed.parquet", "SELECT 0 AS id, 2025 AS year, 'x' AS kind"), "--partition-by", "year")
	c.parquet("plain/2026/a #1.parquet", "SELECT 1::SMALLINT AS id, 'x' AS kind")
	c.parquet("by-kind/kind=y/b.parquet", "SELECT 2 AS id, 2027 AS year, 'y' AS kind")
	foreign := c.tree("plain")
	c.says("version 1: imported 1 row", "import", "t", "plain", "--partitioning", "year")
	c.says("version 2: imported 1 row", "import", "t", "by-kind")
	harness.Check(t, os.Symlink("by-kind", c.path("link")))
	c.says("no change", "import", "t", "link", c.parquet("empty.parquet", "SELECT 1 AS id LIMIT 0"), "file://"+c.path("by-kind/kind=y/b.parquet"))
	const all = "FROM (VALUES (0, 2025, 'x'), (1, 2026, 'x'), (2, 2027, 'y')) t(id, year, kind)"
	c.has("t", all)

	before := c.tree("t")
	c.refuses("spans.parquet: its rows span several", "import", "t", c.parquet("spans.parquet", all))
	c.refuses(`column "id"`, "import", "t", c.parquet("typed.parquet", "SELECT 'one' AS id, 2026 AS year"))
	c.refuses("from long to the table's integer", "import", "t", c.parquet("wide.parquet", "SELECT 1::BIGINT AS id, 2026 AS year"))
	c.refuses("nanoseconds", "import", "new", c.parquet("nanos.parquet", "SELECT [TIMESTAMP_NS '2026-01-01'] AS moments"))
	c.refuses("not all readers take", "import", "new", c.parquet("unsigned.parquet", "SELECT 1::UBIGINT AS n"))
	c.refuses(`"ID"`, "import", "t", c.parquet("cased.parquet", `SELECT 1 AS "ID", 2026 AS year`))
	c.refuses(`only a directory gives its column "kind"`, "import", "t", c.parquet("kind=z/c.parquet", "SELECT 1 AS id, 2026 AS year"))
	c.refuses("exactly one folder for each", "import", "t", "plain", "--partitioning", "year,kind")
	if !maps.Equal(c.tree("t"), before) {
		t.Error("a refused import changed the table")
	}
	c.says("deleted 1 row", "delete", "t", "--where", "id = 1")
	if !maps.Equal(c.tree("plain"), foreign) {
		t.Error("a delete changed a referenced file")
	}
}
