package tests

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// dropCopy copies a file to a path in a drop directory, and returns the error of any step.
func dropCopy(from, to string) error {
	data, err := os.ReadFile(from)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(to), 0o777)
	}
	if err == nil {
		err = os.WriteFile(to, data, 0o666)
	}
	return err
}

func rejectionReason(t *testing.T, table, name string) string {
	t.Helper()
	reason, err := os.ReadFile(filepath.Join(table, "rejected", name+".reason.txt"))
	harness.Check(t, err)
	return string(reason)
}

func mustWrite(t *testing.T, args ...string) {
	t.Helper()
	testenv.Output(t, harness.Deltamount(t, append([]string{"write"}, args...)...))
}

func digestOfAll(t *testing.T, paths ...string) string {
	t.Helper()
	return harness.MustCall[string](t, "writing.digest_of_all", peerArgs{"paths": paths})
}

func wantDigestIn(t *testing.T, reader harness.Reader, path, want string) {
	t.Helper()
	got, err := harness.TryRead(t, harness.Reading{Reader: reader, Path: path, Digest: true})
	if err != nil || got.Digest != want {
		t.Errorf("%s reads other rows than were written in %s (%d rows, error %v)", reader, path, got.Count, err)
	}
}

func TestFilesAsPeopleMakeThemGiveTheSameRows(t *testing.T) {
	t.Parallel()
	inputs, lake := t.TempDir(), t.TempDir()
	names := harness.MustCall[[]string](t, "writing.write_inputs", peerArgs{"directory": inputs, "same_rows": true})
	clean := filepath.Join(inputs, "clean")
	want := digestOfAll(t, slices.Repeat([]string{clean}, 1+len(names))...)
	mustWrite(t, filepath.Join(lake, "flat"), clean)
	mustWrite(t, filepath.Join(lake, "split"), clean, "--partition-by", "at,id")
	daemon := harness.Mount(t, lake)
	for _, table := range []string{"flat", "split"} {
		for _, name := range names {
			if err := dropCopy(filepath.Join(inputs, name), daemon.Path(table, "drop", name)); err != nil {
				t.Errorf("%v: %s", err, rejectionReason(t, daemon.Path(table), name))
			}
		}
		wantDigestIn(t, harness.Deltalake, filepath.Join(lake, table), want)
		for _, reader := range harness.ParquetReaders {
			wantDigestIn(t, reader, daemon.Path(table, "latest"), want)
		}
	}

	harness.MustCall[[]string](t, "writing.write_inputs", peerArgs{"directory": inputs, "same_rows": false})
	for name, words := range map[string]string{
		"overflow": `"id".*9223372036854775808`, "fraction": `"id".*2\.5`, "big-integer": `"price".*9007199254740993`,
		"cents": `"cost".*1\.505`, "nanosecond": `"at".*000001001`, "no-zone": `"at".*2026-03-01.*time zone`,
		"text": `"id".*"1"`, "not-utf8": `"name".*\\xff`, "new-column": `"extra"(?s:.*)--merge-schema`, "checksum": `"id".*(CRC|checksum)`,
	} {
		for _, table := range []string{"flat", "split"} {
			if dropCopy(filepath.Join(inputs, name), daemon.Path(table, "drop", name)) == nil {
				t.Errorf("%s went into %s", name, table)
			} else if reason := rejectionReason(t, daemon.Path(table), name); !regexp.MustCompile(words).MatchString(reason) {
				t.Errorf("the reason for %s in %s does not match %s: %s", name, table, words, reason)
			}
		}
	}
	wantDigestIn(t, harness.Deltalake, filepath.Join(lake, "flat"), want)
	wantDigestIn(t, harness.Deltalake, filepath.Join(lake, "split"), want)
}

func TestOtherEnginesCanSkipByOurStatistics(t *testing.T) {
	t.Parallel()
	inputs, table := t.TempDir(), filepath.Join(t.TempDir(), "edges")
	harness.MustCall[struct{}](t, "writing.write_edges", peerArgs{"directory": inputs})
	mustWrite(t, table, inputs)
	wantDigestIn(t, harness.Deltalake, table, digestOfAll(t, inputs))
	lookups := harness.MustCall[struct{ Asked, Missed []string }](t, "writing.skipped_rows", peerArgs{"path": table})
	if len(lookups.Asked) < 100 || len(lookups.Missed) > 0 {
		t.Errorf("of %d lookups, these missed their row:\n%s", len(lookups.Asked), strings.Join(lookups.Missed, "\n"))
	}
}

func TestDeltalakeReadsOurPartitionValues(t *testing.T) {
	t.Parallel()
	const sql = `SELECT id, text, id % 2 = 0 AS flag, (id / 10)::FLOAT AS ratio, (-id / 4)::DECIMAL(20,2) AS cost,
		DATE '1969-12-30' + id::INT AS day, ('b' || id)::BLOB AS bytes,
		TIMESTAMPTZ '2026-01-01 00:00:00.000001Z' AS moment, TIMESTAMP '1900-01-01 01:02:03.5' AS local
		FROM unnest(['..', '../x', '/', 'a' || chr(0), repeat('é', 150), '%41', 'a b+c#?', '007', 'null', '\', NULL])
		WITH ORDINALITY t(text, id)`
	input, lake := filepath.Join(t.TempDir(), "rows.parquet"), t.TempDir()
	harness.WriteParquet(t, input, sql)
	for i, columns := range []string{"text", "flag,ratio,cost,day,bytes,moment,local"} {
		table := filepath.Join(lake, fmt.Sprint(i))
		mustWrite(t, table, input, "--partition-by", columns)
		wantDigestIn(t, harness.Deltalake, table, digestOfAll(t, input))
	}
}

func TestDeltalakeReadsOurChangesAndCheckpoints(t *testing.T) {
	t.Parallel()
	table, input := filepath.Join(t.TempDir(), "t"), filepath.Join(t.TempDir(), "rows.parquet")
	harness.WriteDelta(t, harness.DeltaWrite{
		Path: table, SQL: "SELECT 0::BIGINT AS id, 'a' AS p", PartitionBy: []string{"p"},
		Configuration: map[string]string{"delta.checkpointInterval": "3", "delta.enableChangeDataFeed": "true"},
	})
	for _, write := range [][]string{
		{"SELECT 1 AS id, 'b' AS p", "--mode=append"},
		{"SELECT 2 AS id, 'a' AS p", "--mode=overwrite-partitions"},
		{"SELECT 3 AS id, 'c' AS p, TIMESTAMP '2026-01-01' AS local", "--merge-schema"},
	} {
		harness.WriteParquet(t, input, write[0])
		mustWrite(t, table, input, write[1])
	}
	const changes = `SELECT * FROM (VALUES (1, 'b', NULL, 'insert', 1), (0, 'a', NULL, 'delete', 2), (2, 'a', NULL, 'insert', 2),
		(3, 'c', TIMESTAMP '2026-01-01', 'insert', 3)) t(id, p, local, _change_type, _commit_version)`
	got := harness.MustCall[[]string](t, "writing.read_changes", peerArgs{"path": table, "since": 1})
	if want := harness.Query(t, changes); !slices.Equal(got, want) {
		t.Errorf("the change feed is\n%s, want\n%s", got, want)
	}
	for version := range int64(4) {
		harness.Check(t, os.Remove(filepath.Join(table, delta.LogDir, delta.CommitName(version))))
	}
	harness.WantRows(t, table, "SELECT id, p, local FROM ("+changes+") WHERE id > 0", harness.Deltalake)
}

func TestAppendingToEachCorpusTable(t *testing.T) {
	t.Parallel()
	lake, tables := testenv.Corpus(t)
	daemon, samples := harness.Mount(t, lake), t.TempDir()
	var appended, judged int
	refused := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		table := tables[name]
		if table.Snapshots[table.Latest].Digest == "" {
			continue
		}
		before, sample := daemon.Path(name, fmt.Sprint("v", table.Latest)), filepath.Join(samples, name)
		harness.MustCall[struct{}](t, "writing.write_sample", peerArgs{"version_dir": before, "path": sample})
		if dropCopy(sample, daemon.Path(name, "drop", "sample.parquet")) != nil {
			refused[name] = rejectionReason(t, daemon.Path(name), "sample.parquet")
			continue
		}
		appended++
		want := digestOfAll(t, before, sample)
		wantDigestIn(t, harness.PyArrow, daemon.Path(name, fmt.Sprint("v", table.Latest+1)), want)
		deltalakeGives := func(version int64, digest string) bool {
			got, err := harness.TryRead(t, harness.Reading{Reader: harness.Deltalake, Path: filepath.Join(lake, name), Version: &version, Digest: true})
			return err == nil && got.Digest == digest
		}
		if deltalakeGives(table.Latest+1, want) {
			judged++
		} else if deltalakeGives(table.Latest, table.Snapshots[table.Latest].Digest) {
			t.Errorf("deltalake reads %s right before the append, but not after it", name)
		}
	}
	t.Logf("appended to %d tables, of which deltalake reads %d; %d refused", appended, judged, len(refused))
	for name, feature := range map[string]string{"rs-checkpoint-v2-table": "identityColumns", "rs-table_with_liquid_clustering": "liquid"} {
		if !strings.Contains(refused[name], feature) {
			t.Errorf("%s was not refused for %s: %q", name, feature, refused[name])
		}
		delete(refused, name)
	}
	for name, reason := range refused {
		t.Errorf("%s: %s", name, reason)
	}
}
