package tableop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

func writerFeatures(names ...string) string {
	return logtest.Line(delta.Action{Protocol: &delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 7, WriterFeatures: append([]string{}, names...)}})
}

// restoreFirst restores version 0, and returns the newest version whether or not that failed.
func restoreFirst(t *testing.T, log *logtest.Table) (*deltaread.State, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	table := localTable(t, log.Dir)
	_, restoreErr := table.Restore(ctx, Point{Version: new(int64(0))})
	versions, err := table.Log.Refresh(ctx)
	harness.Check(t, err)
	state, err := versions.State(ctx, versions.Latest())
	harness.Check(t, err)
	return state, restoreErr
}

func wantRestoreRefused(t *testing.T, log *logtest.Table, cause string) {
	t.Helper()
	if state, err := restoreFirst(t, log); err == nil || !strings.Contains(err.Error(), cause) || state.Version >= log.Next {
		t.Errorf("got version %d and %v, want no commit and an error with %q", state.Version, err, cause)
	}
}

func TestRestoreNeedsTheWriterFeaturesThatTheOldMetadataUses(t *testing.T) {
	property := func(name, value string) string { return logtest.Metadata(map[string]string{name: value}) }
	column := func(key string) string {
		return strings.Replace(logtest.Metadata(nil), `\"metadata\":{}`, `\"metadata\":{\"`+key+`\":\"1\"}`, 1)
	}
	for feature, metadata := range map[string]string{
		"checkConstraints":    property("delta.constraints.positive", "id > 0"),
		"appendOnly":          property("delta.appendOnly", "true"),
		"changeDataFeed":      property("delta.enableChangeDataFeed", "true"),
		"icebergCompatV1":     property("delta.enableIcebergCompatV1", "true"),
		"icebergCompatV2":     property("delta.enableIcebergCompatV2", "true"),
		"invariants":          column("delta.invariants"),
		"generatedColumns":    column("delta.generationExpression"),
		"identityColumns":     column("delta.identity.start"),
		"allowColumnDefaults": column("CURRENT_DEFAULT"),
	} {
		t.Run(feature, func(t *testing.T) {
			used, unused, inert := logtest.New(t), logtest.New(t), logtest.New(t)
			used.Commit(writerFeatures(feature), metadata)
			unused.Commit(writerFeatures(feature), logtest.Metadata(nil))
			inert.Commit(writerFeatures(), metadata)
			for _, log := range []*logtest.Table{used, unused, inert} {
				log.Commit(writerFeatures(), logtest.Metadata(nil))
			}
			wantRestoreRefused(t, used, feature)
			for _, log := range []*logtest.Table{unused, inert} {
				_, err := restoreFirst(t, log)
				harness.Check(t, err)
			}
		})
	}
}

func domainLine(name, configuration string) string {
	return logtest.Line(delta.Action{DomainMetadata: &delta.DomainMetadata{Domain: name, Configuration: configuration}})
}

func TestRestoreToBeforeClustering(t *testing.T) {
	clusteredAfter := func(partitionBy ...string) *logtest.Table {
		log := logtest.New(t)
		log.Commit(logtest.Protocol, logtest.Metadata(nil, partitionBy...))
		log.Commit(writerFeatures("clustering", "domainMetadata"), logtest.Metadata(nil), domainLine(clusteringDomain, `{"clusteringColumns":[["id"]]}`))
		return log
	}
	state, err := restoreFirst(t, clusteredAfter())
	harness.Check(t, err)
	if got := state.Domains[clusteringDomain].Configuration; got != `{"clusteringColumns":[]}` {
		t.Errorf("the clustering domain is %q, want an empty list of columns", got)
	}
	wantRestoreRefused(t, clusteredAfter("part"), "clustering")
}

func TestRestoreKeepsRowIDsUnique(t *testing.T) {
	// A file has ten rows. A negative first id is none.
	file := func(path string, first int64) *delta.Add {
		add := &delta.Add{Path: path, Size: 1, DataChange: true, Stats: `{"numRecords":10}`}
		if first >= 0 {
			add.BaseRowID, add.DefaultRowCommitVersion = &first, new(int64(0))
		}
		return add
	}
	add := func(path string, first int64) string { return logtest.Line(delta.Action{Add: file(path, first)}) }
	thinned := file("a", 30)
	thinned.DeletionVector = &delta.DeletionVector{StorageType: "i", PathOrInlineDV: "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L", SizeInBytes: 40, Cardinality: 6}
	tracked := func(column string, mark int) string {
		return strings.Join([]string{
			writerFeatures("rowTracking", "domainMetadata"),
			logtest.Metadata(map[string]string{"delta.enableRowTracking": "true", "delta.rowTracking.materializedRowIdColumnName": column}),
			domainLine("delta.rowTracking", fmt.Sprintf(`{"rowIdHighWaterMark":%d}`, mark)),
		}, "\n")
	}
	for name, test := range map[string]struct {
		old, current []string
		want         string
	}{
		"ids come back with their file": {
			[]string{tracked("x", 19), add("a", 10)}, []string{logtest.Remove("a")}, "map[a:10] 19",
		},
		"a file that got ids later keeps them": {
			[]string{logtest.Protocol, logtest.Metadata(nil), add("a", -1)},
			[]string{tracked("x", 39), logtest.Remove("a"), logtest.Line(delta.Action{Add: thinned})}, "map[a:30] 39",
		},
		"the numbering has started again": {
			[]string{tracked("x", 19), add("a", 0), add("b", 10)},
			[]string{tracked("y", 9), logtest.Remove("a"), add("b", 0)}, "map[a:10 b:0] 19",
		},
		"ids lie above the mark": {
			[]string{tracked("x", 59), add("a", 50)}, []string{tracked("x", 9), logtest.Remove("a")}, "map[a:10] 19",
		},
	} {
		t.Run(name, func(t *testing.T) {
			log := logtest.New(t)
			log.Commit(test.old...)
			log.Commit(test.current...)
			harness.Check(t, os.WriteFile(filepath.Join(log.Dir, "a"), []byte{0}, 0o600))
			state, err := restoreFirst(t, log)
			harness.Check(t, err)
			firstIDs := map[string]int64{}
			for add, err := range state.Adds(t.Context()) {
				harness.Check(t, err)
				firstIDs[add.Path] = *add.BaseRowID
			}
			_, mark, _ := strings.Cut(strings.TrimSuffix(state.Domains["delta.rowTracking"].Configuration, "}"), ":")
			if got := fmt.Sprint(firstIDs, " ", mark); got != test.want {
				t.Errorf("the first ids and the mark are %s, want %s", got, test.want)
			}
		})
	}
}
