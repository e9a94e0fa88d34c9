package tests

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestDeleteAgreesWithDuckDB(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	const rows = `SELECT i AS id, nullif(i // 40, 2) AS p, nullif(i % 7, 0) AS n, CASE WHEN i % 50 = 1 THEN 'NaN'::DOUBLE ELSE i / 4 END AS x,
		repeat('long ', 10) || i AS s, {'a': [i, NULL]} AS nested, MAP {'k': i} AS m FROM range(200) t(i)`
	harness.WriteDelta(t, harness.DeltaWrite{Path: c.path("t"), SQL: rows, PartitionBy: []string{"p"}, Configuration: map[string]string{"delta.enableChangeDataFeed": "true"}})
	left := "FROM (" + rows + ") WHERE true"
	for i, where := range []string{"n > 5", "x > 1000", "p = 0 OR s LIKE '%long 77'", "p <> 3 AND id >= 160", "p IS NULL AND n IS NULL"} {
		gone := harness.Query(t, "SELECT *, 'delete' AS _change_type "+left+" AND ("+where+")")
		c.says(fmt.Sprintf("would delete %d row", len(gone)), "delete", "t", "--where", where, "--dry-run")
		c.says(fmt.Sprintf("version %d: deleted %d row", i+1, len(gone)), "delete", "t", "--where", where)
		left += " AND (" + where + ") IS NOT TRUE"
		c.has("t", left)
		if got := harness.MustCall[[]string](t, "commands.changes", peerArgs{"path": c.path("t"), "version": i + 1}); !slices.Equal(got, gone) {
			t.Errorf("the change feed of %s has %d rows, want %d", where, len(got), len(gone))
		}
	}
	c.says("no change: no row of version 5", "delete", "t", "--where", "n > 5")

	harness.WriteDelta(t, harness.DeltaWrite{Path: c.path("kept"), SQL: rows, Configuration: map[string]string{"delta.appendOnly": "true"}})
	c.refuses("appendOnly", "delete", "kept", "--where", "id = 1")
}

func TestDeleteKeepsRowIDsAndAppliesDeletionVectors(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	c.parquet("t/a.parquet", "SELECT i AS key FROM range(30) t(i)")
	stored, err := os.Stat(c.path("t/a.parquet"))
	harness.Check(t, err)
	c.commit("t", 0,
		delta.Action{Protocol: &delta.Protocol{
			MinReaderVersion: 3, MinWriterVersion: 7,
			ReaderFeatures: []string{"deletionVectors"}, WriterFeatures: []string{"deletionVectors", "domainMetadata", "rowTracking"},
		}},
		delta.Action{Metadata: &delta.Metadata{
			ID: "t", Format: delta.Format{Provider: "parquet", Options: map[string]string{}}, PartitionColumns: []string{},
			SchemaString: `{"type":"struct","fields":[{"name":"key","type":"long","nullable":true,"metadata":{}}]}`,
			Configuration: map[string]string{
				"delta.enableRowTracking": "true", "delta.rowTracking.materializedRowIdColumnName": "_id",
				"delta.rowTracking.materializedRowCommitVersionColumnName": "_version",
			},
		}},
		delta.Action{DomainMetadata: &delta.DomainMetadata{Domain: "delta.rowTracking", Configuration: `{"rowIdHighWaterMark":129}`}},
		delta.Action{Add: &delta.Add{
			Path: "a.parquet", Size: stored.Size(), DataChange: true, Stats: `{"numRecords":30}`, BaseRowID: new(int64(100)), DefaultRowCommitVersion: new(int64),
			// The protocol's example, of the rows 3, 4, 7, 11, 18 and 29.
			DeletionVector: &delta.DeletionVector{StorageType: "i", PathOrInlineDV: "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L", SizeInBytes: 40, Cardinality: 6},
		}})
	c.says("deleted 4 rows", "delete", "t", "--where", "key BETWEEN 2 AND 8")
	c.says("deleted 10 rows", "delete", "t", "--where", "key >= 19")
	keys, want := []int64{0, 1, 9, 10, 12, 13, 14, 15, 16, 17}, map[string][2]int64{}
	for _, key := range keys {
		want[fmt.Sprint(key)] = [2]int64{100 + key, 0}
	}
	got := harness.MustCall[map[string][2]int64](t, "commands.stable_row_ids", map[string]string{"path": c.path("t"), "id_column": "_id", "version_column": "_version"})
	if !maps.Equal(got, want) {
		t.Errorf("the rows' ids and versions are %v, want %v", got, want)
	}
	c.has("t", "SELECT unnest([0, 1, 9, 10, 12, 13, 14, 15, 16, 17]) AS key")
}

func TestRestore(t *testing.T) {
	t.Parallel()
	c := newTableCLI(t)
	const first, second = "SELECT i AS id FROM range(3) t(i)", "SELECT 'x' AS other, 1 AS p"
	harness.WriteDelta(t, harness.DeltaWrite{Path: c.path("t"), SQL: first})
	vacuumed, err := filepath.Glob(c.path("t/*.parquet"))
	harness.Check(t, err)
	then := time.Date(2026, 5, 1, 0, 0, 0, 0, time.UTC)
	harness.Check(t, os.Chtimes(c.path("t", delta.LogDir, delta.CommitName(0)), then, then))
	harness.WriteDelta(t, harness.DeltaWrite{Path: c.path("t"), SQL: second, Mode: "overwrite", SchemaMode: "overwrite"})
	c.refuses("before the oldest version", "restore", "t", "--at", "2026-04-30")
	c.refuses("say which version to restore", "restore", "t")
	c.refuses("give --version or --at, not both", "restore", "t", "--version", "0", "--at", "2026-05-01")
	c.says("version 2: restored version 0; added 1 file, removed 1 file", "restore", "t", "--at", "2026-05-02")
	c.has("t", first)
	c.says("version 3", "restore", "t", "--version", "v1")
	c.has("t", second)

	c.run("clone", "t", "copy")
	c.has("copy", second)
	c.says("id\n0\n1\n2", "cat", "copy", "--at", "2026-05-02", "--format", "csv")
	c.refuses("overlap", "clone", "t", "t/inner")

	harness.Check(t, os.Remove(vacuumed[0]))
	c.refuses(filepath.Base(vacuumed[0]), "restore", "t", "--version", "0")
	c.has("t", second)
}
