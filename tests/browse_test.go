package tests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// salesRows selects the rows with ids from first up to, but not including, end.
func salesRows(first, end int) string {
	return fmt.Sprintf("SELECT range AS id, ['eu', 'us', 'ap'][range %% 3 + 1] AS region, range / 4 AS amount FROM range(%d, %d)", first, end)
}

func salesCommitTime(version int) time.Time {
	return time.Date(2026, time.December, 1+version, 9, 0, 0, 0, time.UTC)
}

// newSalesLake writes the table "sales": v0 has ids 0 to 9, v1 0 to 19, and v2 only 100 to 104.
func newSalesLake(t *testing.T, partitionBy ...string) string {
	t.Helper()
	lake := harness.OpenTempDir(t)
	table := filepath.Join(lake, "sales")
	for version, write := range []harness.DeltaWrite{{SQL: salesRows(0, 10)}, {SQL: salesRows(10, 20)}, {SQL: salesRows(100, 105), Mode: "overwrite"}} {
		write.Path, write.PartitionBy = table, partitionBy
		harness.WriteDelta(t, write)
		commit := filepath.Join(table, delta.LogDir, delta.CommitName(int64(version)))
		harness.Check(t, os.Chtimes(commit, time.Time{}, salesCommitTime(version)))
	}
	return lake
}

func TestMountMirrorsFoldersAndShowsOnlyTables(t *testing.T) {
	t.Parallel()
	lake := newSalesLake(t)
	harness.WriteDelta(t, harness.DeltaWrite{Path: filepath.Join(lake, "team a", "v0"), SQL: salesRows(0, 1)})
	harness.Check(t, os.WriteFile(filepath.Join(lake, "notes.txt"), nil, 0o644))
	mount := harness.Mount(t, lake)

	wantListing(t, mount.Dir, "sales", "team a")
	wantListing(t, mount.Path("sales"), "at", "drop", "history.jsonl", "hive", "latest", "overwrite", "rejected", "stage", "table.json", "v0", "v1", "v2")
	wantListing(t, mount.Path("sales", "hive"), "latest", "v0", "v1", "v2")
	harness.WantRows(t, mount.Path("team a", "v0", "v0"), salesRows(0, 1), harness.PyArrow)
	for _, absent := range []string{"notes.txt", "sales/_delta_log", "sales/v3", "sales/v01", "sales/v-1", "sales/v1/_metadata", "sales/latest/x.0123456789abcdef.parquet"} {
		if _, err := os.Stat(mount.Path(absent)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("stat of %s: %v, want it absent", absent, err)
		}
	}

	harness.WriteDelta(t, harness.DeltaWrite{Path: filepath.Join(lake, "later"), SQL: salesRows(5, 6)})
	harness.WantRows(t, mount.Path("later", "latest"), salesRows(5, 6), harness.PyArrow)

	readOnly := harness.Mount(t, filepath.Join(lake, "sales"), "--read-only")
	wantListing(t, readOnly.Dir, "at", "history.jsonl", "hive", "latest", "table.json", "v0", "v1", "v2")
}

func TestEachVersionGivesOnlyItsRows(t *testing.T) {
	t.Parallel()
	mount := harness.Mount(t, newSalesLake(t))
	readers := append([]harness.Reader{harness.Pandas}, harness.ParquetReaders...)
	harness.WantRows(t, mount.Path("sales", "v0"), salesRows(0, 10), readers...)
	harness.WantRows(t, mount.Path("sales", "v1"), salesRows(0, 20), readers...)
	harness.WantRows(t, mount.Path("sales", "latest"), salesRows(100, 105), readers...)
}

func TestAtResolvesDatesAndTimes(t *testing.T) {
	t.Parallel()
	mount := harness.Mount(t, newSalesLake(t))
	wantListing(t, mount.Path("sales", "at"), "2026-12-01T09:00:00.000Z", "2026-12-02T09:00:00.000Z", "2026-12-03T09:00:00.000Z")
	for moment, want := range map[string]string{
		"2026-12-01T09:00Z":        "../v0",
		"2026-12-02":               "../v0",
		"2026-12-02T09:00:00.000Z": "../v1",
		"2026-12-02 09:00":         "../v1",
		"2026-12-02T09:00+01:00":   "../v0",
		"2026-12-04":               "../v2",
		"2999-01-01":               "../latest",
		"2026-12-01":               "",
		"yesterday":                "",
	} {
		got, err := os.Readlink(mount.Path("sales", "at", moment))
		if got != want || (want == "") != errors.Is(err, fs.ErrNotExist) {
			t.Errorf("at/%s is %q (%v), want %q", moment, got, err, want)
		}
	}
	harness.WantRows(t, mount.Path("sales", "at", "2026-12-03"), salesRows(0, 20))
}

func TestHistoryAndDescriptionFollowTheLog(t *testing.T) {
	t.Parallel()
	lake := newSalesLake(t, "region")
	mount := harness.Mount(t, lake)
	history := fmt.Sprintf("SELECT version::INT v, operation, files_added::INT a, files_removed::INT r, bytes_added > 0 b FROM '%s'", mount.Path("sales", "history.jsonl"))
	commits := "(0, 'WRITE', 3, 0, true), (1, 'WRITE', 3, 0, true), (2, 'WRITE', 3, 6, true)"
	for latest := 2; latest <= 3; latest++ {
		if got, want := harness.Query(t, history), harness.Query(t, "FROM (VALUES "+commits+") t(v, operation, a, r, b)"); !slices.Equal(got, want) {
			t.Errorf("history is %q, want %q", got, want)
		}
		text, err := os.ReadFile(mount.Path("sales", "table.json"))
		harness.Check(t, err)
		var table struct {
			Latest     int      `json:"latest_version"`
			Partitions []string `json:"partition_columns"`
			Schema     struct{ Fields []struct{ Name string } }
			Protocol   delta.Protocol
			Error      string
		}
		harness.Check(t, json.Unmarshal(text, &table))
		if table.Latest != latest || !slices.Equal(table.Partitions, []string{"region"}) || len(table.Schema.Fields) != 3 || table.Protocol.MinReaderVersion != 1 || table.Error != "" {
			t.Errorf("table.json at version %d is %s", latest, text)
		}
		harness.WriteDelta(t, harness.DeltaWrite{Path: filepath.Join(lake, "sales"), SQL: salesRows(0, 1)})
		commits += ", (3, 'WRITE', 1, 0, true)"
	}
}

func TestAttributesDescribeVersionsAndFiles(t *testing.T) {
	t.Parallel()
	lake := newSalesLake(t)
	mount := harness.Mount(t, lake)
	for dir, version := range map[string]int{"v0": 0, "v1": 1, "latest": 2, "hive/v1": 1, "hive/latest": 2} {
		path := mount.Path("sales", dir)
		info, err := os.Stat(path)
		harness.Check(t, err)
		if !info.IsDir() || !info.ModTime().Equal(salesCommitTime(version)) {
			t.Errorf("%s has mode %s and mtime %s", dir, info.Mode(), info.ModTime())
		}
		if got := readXattr(t, path, "user.delta.version"); got != fmt.Sprint(version) {
			t.Errorf("%s says it is version %s", dir, got)
		}
		if schema, err := delta.ParseSchema(readXattr(t, path, "user.delta.schema")); err != nil || schema.Index("amount") != 2 {
			t.Errorf("%s has the schema %v, %v", dir, schema, err)
		}
	}

	served := onlyFileIn(t, mount.Path("sales", "v0"))
	stored, err := os.ReadFile(readXattr(t, served, "user.delta.source"))
	harness.Check(t, err)
	file, err := os.Open(served)
	harness.Check(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(stored), unix.PROT_READ, unix.MAP_SHARED)
	harness.Check(t, err)
	if !bytes.Equal(mapped, stored) {
		t.Error("the mapped file differs from its source")
	}
	harness.Check(t, unix.Munmap(mapped))

	var disk unix.Statfs_t
	harness.Check(t, unix.Statfs(mount.Path("sales", "v0"), &disk))
	if disk.Bavail == 0 || disk.Namelen != 255 {
		t.Errorf("statfs gives %+v", disk)
	}
}

func TestInodeNumbersSurviveARemount(t *testing.T) {
	t.Parallel()
	mount := harness.Mount(t, newSalesLake(t, "region"), "--read-only")
	survey := func() []string {
		lines := strings.Split(testenv.Output(t, testenv.Command(t, "find", mount.Dir, "-printf", `%P %i %s\n`)), "\n")
		slices.Sort(lines)
		return lines
	}
	before := survey()
	mount.Restart()
	if after := survey(); len(before) < 50 || !slices.Equal(before, after) {
		t.Errorf("before:\n%q\nafter:\n%q", before, after)
	}
}

func TestWritesOutsideTheDropDirectoriesAreRefused(t *testing.T) {
	t.Parallel()
	mount := harness.Mount(t, newSalesLake(t))
	file := onlyFileIn(t, mount.Path("sales", "v0"))
	attempts := map[string]error{
		"write":           os.WriteFile(file, nil, 0o644),
		"write text":      os.WriteFile(mount.Path("sales", "table.json"), nil, 0o644),
		"truncate":        os.Truncate(file, 0),
		"chmod":           os.Chmod(file, 0o777),
		"setxattr":        unix.Setxattr(file, "user.x", nil, 0),
		"unlink":          unix.Unlink(file),
		"move into drop":  os.Rename(file, mount.Path("sales", "drop", "x.parquet")),
		"rmdir a version": unix.Rmdir(mount.Path("sales", "v0")),
		"rmdir a table":   unix.Rmdir(mount.Path("sales")),
		"rename a table":  os.Rename(mount.Path("sales"), mount.Path("other")),
		"create at top":   os.WriteFile(mount.Path("x"), nil, 0o644),
	}
	for _, dir := range []string{".", "v0", "latest", "at", "hive", "hive/latest"} {
		path := mount.Path("sales", dir, "x")
		attempts["create in "+dir] = os.WriteFile(path, nil, 0o644)
		attempts["mkdir in "+dir] = os.Mkdir(path, 0o755)
		attempts["symlink in "+dir] = os.Symlink("y", path)
		attempts["link in "+dir] = os.Link(file, path)
	}
	for what, err := range attempts {
		if !errors.Is(err, syscall.EROFS) {
			t.Errorf("%s: %v, want EROFS", what, err)
		}
	}
	harness.WantRows(t, mount.Path("sales", "v0"), salesRows(0, 10), harness.PyArrow)
}

func TestMkdirPlansATableAndRmdirTakesItBack(t *testing.T) {
	t.Parallel()
	lake := t.TempDir()
	mount := harness.Mount(t, lake)
	harness.Check(t, os.MkdirAll(mount.Path("team", "new"), 0o755))
	wantListing(t, mount.Path("team"), "new")
	wantListing(t, mount.Path("team", "new"), "at", "drop", "history.jsonl", "hive", "overwrite", "rejected", "stage", "table.json")
	for _, name := range []string{"latest", "hive/latest"} {
		if _, err := os.Stat(mount.Path("team", "new", name)); !errors.Is(err, unix.ENOENT) {
			t.Errorf("%s before the first drop: %v", name, err)
		}
	}
	testenv.Output(t, testenv.Command(t, "find", mount.Dir))
	testenv.Output(t, harness.Deltamount(t, "warm", mount.Dir))
	testenv.Output(t, harness.Deltamount(t, "status", mount.Dir)) // it fails if a table is unreadable
	harness.Check(t, unix.Rmdir(mount.Path("team", "new")))
	harness.Check(t, unix.Rmdir(mount.Path("team")))
	wantListing(t, mount.Dir)
	wantListing(t, lake)
}
