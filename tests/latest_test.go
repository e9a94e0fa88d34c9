package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestAnOutsideCommitShowsAtTheNextLook(t *testing.T) {
	t.Parallel()
	lake := newSalesLake(t)
	mount := harness.Mount(t, lake)
	relaxed := harness.Mount(t, lake, "--refresh", "1h")
	latest := mount.Path("sales", "latest")
	listedBefore := onlyFileIn(t, latest)
	harness.WantRows(t, relaxed.Path("sales", "latest"), salesRows(100, 105), harness.PyArrow)

	harness.WriteDelta(t, harness.DeltaWrite{Path: filepath.Join(lake, "sales"), SQL: salesRows(7, 9), Mode: "overwrite"})
	harness.WantRows(t, mount.Path("sales", "v3"), salesRows(7, 9), harness.PyArrow)
	harness.WantRows(t, latest, salesRows(7, 9))
	harness.WantRows(t, listedBefore, salesRows(100, 105), harness.PyArrow)
	harness.WantRows(t, relaxed.Path("sales", "latest"), salesRows(100, 105), harness.PyArrow)

	otherHost := harness.Mount(t, lake)
	harness.WantRows(t, otherHost.Path("sales", "latest", filepath.Base(listedBefore)), salesRows(100, 105), harness.PyArrow)

	copied := filepath.Join(t.TempDir(), "copy")
	testenv.Output(t, testenv.Command(t, "cp", "-r", "--no-preserve=mode", latest, copied))
	harness.WantRows(t, copied, salesRows(7, 9), harness.PyArrow)
}

func TestScansDuringOverwritesSeeOneVersion(t *testing.T) {
	t.Parallel()
	table := filepath.Join(t.TempDir(), "t")
	overwrite := func(round int) {
		// The partitions differ from round to round, so a mixed scan would lose or gain rows.
		sql := fmt.Sprintf("SELECT %d AS round, range %% 4 + %d AS part FROM range(40)", round, round%3)
		harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: sql, Mode: "overwrite", PartitionBy: []string{"part"}})
	}
	overwrite(0)
	mount := harness.Mount(t, table)
	var written atomic.Int64
	const rounds = 40
	go func() {
		defer written.Store(rounds)
		for round := 1; round < rounds; round++ {
			overwrite(round)
		}
	}()
	scans := []harness.Reading{
		{Reader: harness.PyArrow, Path: mount.Path("latest")},
		{Reader: harness.DuckDB, Path: mount.Path("latest")},
		{Reader: harness.PyArrow, Path: mount.Path("hive", "latest")},
		{Reader: harness.DuckDBHive, Path: mount.Path("hive", "latest")},
	}
	for written.Load() < rounds {
		for _, scan := range scans {
			contents, err := harness.TryRead(t, scan)
			seen := map[string]bool{}
			for _, row := range contents.Rows {
				_, round, _ := strings.Cut(row, `"round":`)
				seen[round] = true
			}
			if err != nil || contents.Count != 40 || len(seen) != 1 {
				t.Errorf("%s reads %d rows of the rounds %v in %s: %v", scan.Reader, contents.Count, seen, scan.Path, err)
			}
		}
	}
}

func TestAwkwardPartitionValuesStayText(t *testing.T) {
	t.Parallel()
	table := filepath.Join(t.TempDir(), "t")
	rows := `SELECT * FROM (VALUES (1, 'eu'), (2, 'eu.west'), (3, 'a/b'), (4, '..'), (5, '50% [x]*?'), (6, 'é=ü ß'), (7, NULL)) t(id, _key)`
	harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: rows, PartitionBy: []string{"_key"}})
	mount := harness.Mount(t, table)

	harness.WantRows(t, mount.Path("v0"), rows)
	harness.WantRows(t, mount.Path("hive", "v0"), rows, harness.PyArrow)
	wantListing(t, mount.Path("hive", "latest"), "v0")
	for _, name := range harness.Names(t, mount.Path("v0")) {
		if !strings.HasPrefix(name, "%5Fkey=") {
			t.Errorf("%q does not start with its partition column, made visible", name)
		}
	}
	pruned := harness.Query(t, fmt.Sprintf("SELECT id FROM read_parquet('%s')", mount.Path("v0", "*key=eu.*")))
	if !slices.Equal(pruned, []string{`{"id":1}`}) {
		t.Errorf("the glob for eu finds %q", pruned)
	}
}

func TestHiveViewServesStoredBytes(t *testing.T) {
	t.Parallel()
	mount := harness.Mount(t, newSalesLake(t, "region"))
	hive := mount.Path("sales", "hive")
	wantListing(t, filepath.Join(hive, "v1"), "region=ap", "region=eu", "region=us")
	harness.WantRows(t, filepath.Join(hive, "v1"), salesRows(0, 20), harness.PyArrow, harness.Polars, harness.DuckDBHive)
	harness.WantRows(t, filepath.Join(hive, "latest"), salesRows(100, 105), harness.PyArrow, harness.Polars, harness.DuckDBHive)
	harness.WantRows(t, filepath.Join(hive, "latest", "v0"), salesRows(0, 10), harness.PyArrow)

	served := onlyFileIn(t, filepath.Join(hive, "v0", "region=eu"))
	testenv.Output(t, testenv.Command(t, "cmp", served, readXattr(t, served, "user.delta.source")))
	if _, err := os.Stat(filepath.Join(hive, "v0", "region=us", filepath.Base(served))); err == nil {
		t.Error("a file is found in another partition's directory")
	}
}
