package checkpoint

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func open(t *testing.T, dir string) (*storage.Router, *deltaread.Log, *deltaread.Versions) {
	stores, err := storage.NewRouter(storage.Config{})
	harness.Check(t, err)
	log := deltaread.NewLog(stores, storage.Location{Scheme: storage.Local, Key: dir}, deltaread.NewCache(64<<20))
	versions, err := log.Refresh(t.Context())
	harness.Check(t, err)
	return stores, log, versions
}

// replaceLog leaves a table with nothing in its log but our checkpoint of its latest version.
func replaceLog(t *testing.T, dir string) {
	stores, _, versions := open(t, dir)
	fresh := storage.Location{Scheme: storage.Local, Key: t.TempDir()}
	harness.Check(t, WriteActions(t.Context(), stores, fresh, versions.Latest(), versions.Reconciled(t.Context(), versions.Latest())))
	harness.Check(t, os.RemoveAll(filepath.Join(dir, delta.LogDir)))
	harness.Check(t, os.Rename(fresh.Join(delta.LogDir).Key, filepath.Join(dir, delta.LogDir)))
}

func reconciled(t *testing.T, dir string) (lines []string) {
	_, _, versions := open(t, dir)
	for action, err := range versions.Reconciled(t.Context(), versions.Latest()) {
		harness.Check(t, err)
		lines = append(lines, logtest.Line(action))
	}
	return lines
}

func TestDeltalakeReadsTheCorpusFromCheckpointsAlone(t *testing.T) {
	dir, tables := testenv.Corpus(t)
	read := func(name string) (harness.Contents, error) {
		return harness.TryRead(t, harness.Reading{Reader: harness.Deltalake, Path: filepath.Join(dir, name), Digest: true})
	}
	agreed := 0
	for name, table := range tables {
		want := table.Snapshots[table.Latest]
		if table.Refuse != "" {
			continue
		}
		path := filepath.Join(dir, name)
		original := filepath.Join(t.TempDir(), delta.LogDir)
		harness.Check(t, os.CopyFS(original, os.DirFS(filepath.Join(path, delta.LogDir))))
		replaceLog(t, path)
		_, _, versions := open(t, path)
		if state, err := versions.State(t.Context(), table.Latest); err != nil || state.Len() != want.LiveFiles {
			t.Errorf("%s: the checkpoint does not have %d files: %v", name, want.LiveFiles, err)
		}
		if want.Digest == "" {
			continue
		}
		got, err := read(name)
		if err == nil && got.Digest == want.Digest {
			agreed++
			continue
		}
		// The checkpoint is at fault only if deltalake gets the original right.
		harness.Check(t, os.RemoveAll(filepath.Join(path, delta.LogDir)))
		harness.Check(t, os.Rename(original, filepath.Join(path, delta.LogDir)))
		if before, failure := read(name); failure == nil && before.Digest == want.Digest {
			t.Errorf("%s: deltalake read %d rows, want %d: %v", name, got.Count, want.Rows, err)
		} else {
			t.Logf("%s: deltalake misreads the original too", name)
		}
	}
	if t.Logf("deltalake read %d tables", agreed); agreed == 0 {
		t.Error("that proves nothing")
	}
}

func TestKeepsWhatFeaturesNeed(t *testing.T) {
	vector := &delta.DeletionVector{StorageType: "u", PathOrInlineDV: "ab^-aqEH.-t@S}K{vb[*k^", Offset: new(int32(1)), SizeInBytes: 40, Cardinality: 6}
	values := delta.PartitionValues{"part": ""}
	kept := []string{
		`{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":[],"writerFeatures":["rowTracking","domainMetadata"]}}`,
		logtest.Metadata(map[string]string{"delta.deletedFileRetentionDuration": "interval 2 days", "empty": ""}, "part"),
		`{"txn":{"appId":"job","version":0,"lastUpdated":5}}`,
		`{"domainMetadata":{"domain":"delta.rowTracking","configuration":"{}","removed":false}}`,
		logtest.Line(delta.Action{Add: &delta.Add{
			Path: "a%20b", PartitionValues: values, Size: 1, ModificationTime: 2, Stats: `{"numRecords":9}`, Tags: map[string]string{"k": "v"},
			DeletionVector: vector, BaseRowID: new(int64(0)), DefaultRowCommitVersion: new(int64(0)), ClusteringProvider: "liquid",
		}}),
		logtest.Line(delta.Action{Remove: &delta.Remove{
			Path: "recent", DeletionTimestamp: time.Now().Add(-47 * time.Hour).UnixMilli(), ExtendedFileMetadata: true,
			PartitionValues: values, Size: 3, DeletionVector: vector, BaseRowID: new(int64(4)), DefaultRowCommitVersion: new(int64(5)),
		}}),
	}
	table := logtest.New(t)
	table.Commit(append(slices.Clone(kept), `{"commitInfo":{}}`, `{"cdc":{"path":"c"}}`, `{"domainMetadata":{"domain":"gone","removed":true}}`,
		logtest.Line(delta.Action{Remove: &delta.Remove{Path: "expired", DeletionTimestamp: time.Now().Add(-49 * time.Hour).UnixMilli()}}))...)
	for range 2 { // from a commit, then from a checkpoint
		replaceLog(t, table.Dir)
		if got := reconciled(t, table.Dir); !slices.Equal(got, kept) {
			t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(kept, "\n"))
		}
	}
}

func TestStatisticsAsStruct(t *testing.T) {
	table := logtest.New(t)
	harness.WriteDelta(t, harness.DeltaWrite{
		Path: table.Dir, PartitionBy: []string{"day"},
		Configuration: map[string]string{"delta.checkpoint.writeStatsAsJson": "false", "delta.checkpoint.writeStatsAsStruct": "true"},
		SQL: `SELECT DATE '2026-01-02' AS day, 9007199254740993 AS big, -1.25::DECIMAL(20,2) AS price, '' AS name, 0.5::FLOAT AS ratio,
			{'at': TIMESTAMPTZ '2026-01-02 03:04:05.678Z', 'on': DATE '1969-12-31'} AS nested, [1] AS list`,
	})
	replaceLog(t, table.Dir)
	file := table.Path(delta.CheckpointName(0))
	got := harness.Query(t, `SELECT add.partitionValues_parsed.day = DATE '2026-01-02' AS day, add.stats_parsed.maxValues.big AS big,
		list_contains(struct_keys(add), 'stats') AS json FROM '`+file+`' WHERE add IS NOT NULL`)
	if want := `{"big":9007199254740993,"day":true,"json":false}`; !slices.Equal(got, []string{want}) {
		t.Errorf("got %s, want %s", got, want)
	}
	action, err := delta.ParseAction([]byte(reconciled(t, table.Dir)[2]))
	harness.Check(t, err)
	for _, want := range []string{`"price":-1.25`, `"name":""`, `"ratio":0.5`, `{"at":"2026-01-02T03:04:05.678Z","on":"1969-12-31"}`, `"numRecords":1`} {
		if !strings.Contains(action.Add.Stats, want) {
			t.Errorf("%s lacks %s", action.Add.Stats, want)
		}
	}
}

func TestStatisticsSurviveAStruct(t *testing.T) {
	metadata := logtest.Metadata(map[string]string{"delta.checkpoint.writeStatsAsJson": "false", "delta.checkpoint.writeStatsAsStruct": "true"})
	for stats, want := range map[string]string{
		`{"numRecords":2,"minValues":{"id":"-Infinity"},"maxValues":{"id":"NaN"},"tightBounds":false}`: "",
		`{"numRecords":2,"nullCount":{"id":0}}`:                                                        "",
		`{"numRecords":2,"minValues":{},"maxValues":{"id":"high"}}`:                                    `{"numRecords":2}`,
	} {
		table := logtest.New(t)
		table.Commit(logtest.Protocol, strings.Replace(metadata, "long", "double", 1), logtest.Line(delta.Action{Add: &delta.Add{Path: "a", Stats: stats}}))
		replaceLog(t, table.Dir)
		if action, err := delta.ParseAction([]byte(reconciled(t, table.Dir)[2])); err != nil || action.Add.Stats != cmp.Or(want, stats) {
			t.Errorf("%s became %+v: %v", stats, action.Add, err)
		}
	}
}

func TestV2CheckpointIsMarked(t *testing.T) {
	table := logtest.New(t)
	table.Commit(`{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["v2Checkpoint"],"writerFeatures":["v2Checkpoint"]}}`,
		logtest.Metadata(map[string]string{"delta.checkpointPolicy": "v2"}))
	replaceLog(t, table.Append(1).Dir)
	got := harness.Query(t, `SELECT checkpointMetadata.version AS v FROM '`+table.Path(delta.CheckpointName(1))+`' WHERE checkpointMetadata IS NOT NULL`)
	if !slices.Equal(got, []string{`{"v":1}`}) {
		t.Errorf("got %s", got)
	}
}

func TestPointerOnlyAdvances(t *testing.T) {
	table := logtest.New(t).Create().Append(3)
	table.Write(delta.LastCheckpointName, "{")
	stores, log, _ := open(t, table.Dir)
	for _, version := range []int64{1, 3, 2, 3} {
		harness.Check(t, Write(t.Context(), stores, log, version))
	}
	text, err := os.ReadFile(table.Path(delta.LastCheckpointName))
	harness.Check(t, err)
	info, err := os.Stat(table.Path(delta.CheckpointName(3)))
	harness.Check(t, err)
	var got pointer
	if err := json.Unmarshal(text, &got); err != nil || got != (pointer{Version: 3, Actions: 5, Bytes: info.Size(), Adds: 3}) {
		t.Errorf("_last_checkpoint is %s", text)
	}
}

func TestNothingIsWrittenOnFailure(t *testing.T) {
	for cause, line := range map[string]string{
		"telepathy": `{"protocol":{"minReaderVersion":1,"minWriterVersion":7,"writerFeatures":["telepathy"]}}`,
		"line 1":    "not JSON",
	} {
		table := logtest.New(t).Create()
		table.Commit(line)
		stores, log, _ := open(t, table.Dir)
		if err := Write(t.Context(), stores, log, 1); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		if names := harness.Names(t, table.Path("")); len(names) != 2 {
			t.Errorf("the log holds %q", names)
		}
	}
}

func TestTombstoneExpiry(t *testing.T) {
	for interval, want := range map[string]int64{
		"interval 1 week": -604800000, "INTERVAL 1 day 12 HOURS": -129600000, "0 seconds": 0,
		"interval 1 month": math.MinInt64, "": math.MinInt64, "-1 day": math.MinInt64,
	} {
		definition := &delta.Definition{Metadata: delta.Metadata{Configuration: map[string]string{"delta.deletedFileRetentionDuration": interval}}}
		if got := tombstoneExpiry(definition, time.UnixMilli(0)); got != want {
			t.Errorf("%q gives %d, want %d", interval, got, want)
		}
	}
}
