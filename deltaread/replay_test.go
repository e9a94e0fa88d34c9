package deltaread_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

func TestSpellingsOfOnePath(t *testing.T) {
	for _, pair := range [][2]string{
		{"p=a%20b/f", "p=a b/f"}, {"p=a%3ab/f", "p=a%3Ab/f"}, {"p%3D1/f", "p=1/f"}, {"100%/f", "100%25/f"},
		{"/data/f", "file:/data/f"}, {"file:///data/f", "file:/data/f"},
	} {
		table := logtest.New(t).Create(logtest.Add(pair[0]), logtest.Add("p=a%2520b/f"))
		table.Commit(logtest.Remove(pair[1]))
		wantPaths(t, open(t, table.Dir).latest(), "p=a%2520b/f")
	}
}

func TestFileIsLiveOnce(t *testing.T) {
	vector := &delta.DeletionVector{StorageType: "i", PathOrInlineDV: "x"}
	table := logtest.New(t).Create(logtest.Add("a"), logtest.Add("a"))
	table.Commit(logtest.Line(delta.Action{Add: &delta.Add{Path: "a", DeletionVector: vector}}))
	table.Commit(logtest.Remove("a")) // without the vector, so another logical file
	state := open(t, table.Dir).latest()
	wantPaths(t, state, "a")
	checkState(t, state)
}

func TestLogsAsWritersLeaveThem(t *testing.T) {
	table := logtest.New(t)
	table.Write(delta.CommitName(0), "\ufeff"+strings.Join([]string{
		`{"commitInfo":{"timestamp":1.7e12,"operation":"WRITE","operationParameters":[],"operationMetrics":{"x":NaN},"readVersion":"0"}}`,
		`{"protocol":{"minReaderVersion":1,"minWriterVersion":2,"readerFeatures":null,"future":1}}`,
		strings.Replace(logtest.Metadata(nil, "part"), `"configuration":{}`, `"configuration":{"delta.appendOnly":true,"x":null}`, 1),
		"", `{"future":{"path":"x"}}`, "{\"commitInfo\":\"\xff\"}",
		`{"add":{"path":"a b","partitionValues":{"part":7,"extra":true},"size":1,"dataChange":false,"tags":null,"stats":"{\"x\":NaN}"}}`,
	}, "\r\n"))
	state := open(t, table.Dir).latest()
	wantPaths(t, state, "a b")
	for f := range state.Files() {
		if f.PartitionValues()["part"] != "7" || !state.Enabled("delta.appendOnly") {
			t.Errorf("got %v and %v", f.PartitionValues(), state.Metadata.Configuration)
		}
	}
}

func TestFeaturesAreCheckedPerVersion(t *testing.T) {
	table := logtest.New(t).Create(logtest.Add("a"))
	table.Commit(`{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["telepathy"],"writerFeatures":["telepathy"]}}`)
	table.Commit(logtest.Protocol)
	versions := open(t, table.Dir).refresh()
	_, err := versions.State(t.Context(), 1)
	if wantError(t, err, `version 1: the reader feature "telepathy"`); !errors.Is(err, delta.ErrUnsupported) {
		t.Error("the error is not ErrUnsupported")
	}
	wantPaths(t, stateOf(t, versions, 0), "a")
	wantPaths(t, stateOf(t, versions, 2), "a")
}

func TestTransactionsAndDomains(t *testing.T) {
	table := logtest.New(t).Create(`{"txn":{"appId":"a","version":5}}`, `{"domainMetadata":{"domain":"d","configuration":"1"}}`)
	table.Commit(`{"txn":{"appId":"a","version":3}}`, `{"domainMetadata":{"domain":"d","removed":true}}`)
	versions := open(t, table.Dir).refresh()
	first, second := stateOf(t, versions, 0), stateOf(t, versions, 1)
	if first.Txns["a"].Version != 5 || first.Domains["d"].Configuration != "1" || second.Txns["a"].Version != 3 || len(second.Domains) != 0 {
		t.Errorf("got %+v, then %+v", first.Header, second.Header)
	}
}

func TestIncompleteCheckpointIsIgnored(t *testing.T) {
	table := logtest.New(t).Create().Append(3)
	writeCheckpoint(t, table.Dir, 2)
	part := func(number, of int) string {
		return fmt.Sprintf("%s.checkpoint.%010d.%010d.parquet", delta.VersionPrefix(2), number, of)
	}
	check(t, os.Rename(table.Path(delta.CheckpointName(2)), table.Path(part(1, 2))))
	check(t, os.Link(table.Path(part(1, 2)), table.Path(part(2, 3))))
	table.DeleteCommits(1, 1)
	log := open(t, table.Dir)
	wantVersions(t, log.refresh(), 3, 0)

	check(t, os.Link(table.Path(part(1, 2)), table.Path(part(2, 2))))
	wantVersions(t, log.refresh(), 3, 0, 2, 3)
	wantPaths(t, log.latest(), "f1", "f2", "f3") // each is in both parts
	checkState(t, log.latest())
}

func TestUnreadableCheckpointFallsBack(t *testing.T) {
	damages := map[string]func(file []byte) []byte{
		"truncated": func(file []byte) []byte { return file[:len(file)/2] },
		"text":      func([]byte) []byte { return []byte("AccessDenied") },
		"paths":     func(file []byte) []byte { copy(file[4:], strings.Repeat("\xff", 20)); return file },
	}
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			table := logtest.New(t).Create().Append(4)
			writeCheckpoint(t, table.Dir, 1)
			writeCheckpoint(t, table.Dir, 3)
			file, err := os.ReadFile(table.Path(delta.CheckpointName(3)))
			check(t, err)
			table.Write(delta.CheckpointName(3), string(damage(file)))
			table.DeleteCommits(0, 0)
			state := open(t, table.Dir).latest()
			wantPaths(t, state, "f1", "f2", "f3", "f4")
			checkState(t, state)

			table.DeleteCommits(1, 2)
			versions := open(t, table.Dir).refresh()
			if _, err := versions.Header(t.Context(), 4); (err == nil) != (name == "paths") {
				t.Errorf("only a header does without the file actions: %v", err)
			}
			for range 2 {
				_, err = versions.State(t.Context(), 4)
				wantError(t, err, delta.CheckpointName(3))
			}
		})
	}
}

func TestCheckpointThatExpandsWithoutBoundIsRefused(t *testing.T) {
	table, add := logtest.New(t), &delta.Add{Path: strings.Repeat("a", 1<<14)}
	writeAdds(t, table, 2000, func() *delta.Add { return add })
	_, err := open(t, table.Dir).refresh().State(t.Context(), 0)
	wantError(t, err, "paths repeat")

	file, err := os.ReadFile(table.Path(delta.CheckpointName(0)))
	check(t, err)
	footerAt := len(file) - 8 - int(binary.LittleEndian.Uint32(file[len(file)-8:]))
	footer, err := format.DecodeFile(file[footerAt : len(file)-8])
	check(t, err)
	footer.NumRows, footer.RowGroups[0].NumRows = 1<<30, 1<<30
	table.Write(delta.CheckpointName(0), string(footer.Append(slices.Clone(file[:footerAt]))))
	_, err = open(t, table.Dir).refresh().State(t.Context(), 0)
	wantError(t, err, "more rows than its size allows")
}

func TestSidecars(t *testing.T) {
	table := logtest.New(t).Create().Append(2)
	writeCheckpoint(t, table.Dir, 2)
	table.Write(delta.VersionPrefix(2)+".checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", strings.Join([]string{
		`{"checkpointMetadata":{"version":2}}`, logtest.Protocol, logtest.Metadata(nil),
		`{"sidecar":{"path":"s3://elsewhere/_delta_log/_sidecars/a%20b.parquet"}}`,
	}, "\n"))
	check(t, os.Rename(table.Path(delta.CheckpointName(2)), table.Path("moved")))
	wantPaths(t, open(t, table.Dir).latest(), "f1", "f2") // from the commits

	table.DeleteCommits(0, 1)
	log := open(t, table.Dir)
	_, err := log.refresh().State(t.Context(), 2)
	wantError(t, err, "the sidecar is missing")

	check(t, os.Mkdir(table.Path(delta.SidecarDir), 0o777))
	check(t, os.Rename(table.Path("moved"), table.Path(delta.SidecarDir+"/a b.parquet")))
	wantPaths(t, log.latest(), "f1", "f2")
}

func TestCompactions(t *testing.T) {
	name := delta.VersionPrefix(1) + "." + delta.VersionPrefix(2) + ".compacted.json"
	for content, reads := range map[string]int{
		logtest.Remove("a") + "\n" + logtest.Add("b"):                           2,
		logtest.Remove("a") + "\n" + logtest.Add("b") + "\n" + logtest.Add("a"): 4, // run together, newest first
		`{"add":`: 4,
	} {
		table := logtest.New(t).Create()
		table.Commit(logtest.Add("a"))
		table.Commit(logtest.Remove("a"), logtest.Add("b"))
		table.Write(name, content)
		log := open(t, table.Dir)
		versions := log.refresh()
		log.takeCalls()
		wantPaths(t, stateOf(t, versions, 2), "b")
		if got := log.takeCalls()["read"]; got > reads {
			t.Errorf("%d reads, want %d", got, reads)
		}
		if table.DeleteCommits(1, 1); reads == 2 {
			wantVersions(t, log.refresh(), 2, 0, 2)
		}
	}
}

func TestStatsNameEveryColumn(t *testing.T) {
	cases := map[string]bool{
		`{"numRecords":2,"nullCount":{"id":1}}`:           true,
		`{"nullCount":{"id":0},"numRecords":1}`:           true,
		`{"numRecords":2,"nullCount":{"id":2}}`:           false,
		`{"numRecords":2,"nullCount":{"ID":0}}`:           false,
		`{"numRecords":2,"nullCount":{"id":{"x":0}}}`:     false,
		`{"numRecords":2,"nullCount":{}}`:                 false,
		`{"numRecords":0,"nullCount":{"id":0}}`:           false,
		`{"numRecords":2,"nullCount":{"id":-1}}`:          false,
		`{"numRecords":2,"nullCount":{"id":0}`:            false,
		`{"numRecords":2}`:                                false,
		`{"numRecords":2,"nullCount":{"id":0,"extra":0}}`: false,
		``: false,
	}
	for _, configuration := range []map[string]string{
		nil, {"delta.checkpoint.writeStatsAsJson": "false", "delta.checkpoint.writeStatsAsStruct": "true"},
	} {
		lines, statsOf := []string{logtest.Protocol, logtest.Metadata(configuration, "part")}, map[string]string{}
		for stats := range cases {
			if configuration != nil && strings.Contains(stats, "extra") {
				continue // a struct has no place for it
			}
			path := fmt.Sprint(len(lines))
			statsOf[path], lines = stats, append(lines, logtest.Line(delta.Action{Add: &delta.Add{Path: path, Stats: stats}}))
		}
		table := logtest.New(t)
		table.Commit(lines...)
		for _, source := range []string{"commit", "checkpoint"} {
			state := open(t, table.Dir).latest()
			for f := range state.Files() {
				if stats := statsOf[f.Path()]; state.StatsNameEveryColumn(t.Context(), f) != cases[stats] {
					t.Errorf("%s in a %s with %v: want %v", stats, source, configuration, cases[stats])
				}
			}
			writeCheckpoint(t, table.Dir, 0)
		}
	}
}

// FuzzCheckpoint changes bytes of a checkpoint. The result is a state or an error, never a crash.
func FuzzCheckpoint(f *testing.F) {
	seed := logtest.New(f)
	seed.Commit(logtest.Protocol, logtest.Metadata(map[string]string{"delta.checkpoint.writeStatsAsStruct": "true"}, "part"),
		`{"add":{"path":"a","size":1,"partitionValues":{"part":"x"},"stats":"{\"numRecords\":1,\"minValues\":{\"id\":1}}",`+
			`"deletionVector":{"storageType":"i","pathOrInlineDv":"x"}}}`, logtest.Remove("b"))
	writeCheckpoint(f, seed.Dir, 0)
	valid, err := os.ReadFile(seed.Path(delta.CheckpointName(0)))
	check(f, err)
	for at := 0; at < len(valid); at += 97 {
		f.Add(uint16(at), []byte{byte(at)})
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		file := append([]byte{}, valid...)
		copy(file[int(at)%len(file):], patch)
		table := logtest.New(t)
		table.Write(delta.CheckpointName(0), string(file))
		state, err := open(t, table.Dir).refresh().State(t.Context(), 0)
		if err != nil {
			wantError(t, err, "version 0")
			return
		}
		for f := range state.Files() {
			state.StatsNameEveryColumn(t.Context(), f)
		}
		for add, err := range state.Adds(t.Context()) {
			if err == nil && add.Path == "" {
				t.Fatal("streamed a file with no path")
			}
		}
	})
}
