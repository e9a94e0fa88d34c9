package deltaread_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

func upload(t *testing.T, bucket *emulator.Bucket, table *logtest.Table) *reader {
	check(t, bucket.Upload(table.Dir, "t"))
	config := emulator.Config(bucket)
	config.Timeout = 2 * time.Second
	return openWith(t, bucket.URL("t"), config, ampleCache)
}

func (r *reader) wantCalls(job string, want map[string]int) {
	r.t.Helper()
	if got := r.takeCalls(); !maps.Equal(got, want) {
		r.t.Errorf("%s took %v, want %v", job, got, want)
	}
}

func TestRequestsToAStore(t *testing.T) {
	large := checkpointedTable(t, 30_000)
	want := describeFiles(open(t, large.Dir).latest())
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		log := upload(t, bucket, large)
		versions := log.refresh()
		log.wantCalls("the first check", map[string]int{"list": 1})
		_, err := versions.Header(t.Context(), 0)
		check(t, err)
		log.wantCalls("a header", map[string]int{"read": 1})
		if !slices.Equal(describeFiles(stateOf(t, versions, 0)), want) {
			t.Error("the files differ from those of a local copy")
		}
		log.wantCalls("the files", map[string]int{"read": 1})

		more := logtest.New(t)
		more.Next = 1
		upload(t, bucket, more.Append(1))
		if state := log.latest(); state.Len() != len(want)+1 {
			t.Errorf("%d files after a commit", state.Len())
		}
		log.wantCalls("a new commit", map[string]int{"list": 1, "read": 1})
		log.latest()
		log.wantCalls("no news", map[string]int{"list": 1})

		old := log.refresh()
		check(t, bucket.RemoveAll("t"))
		upload(t, bucket, logtest.New(t).Create().Append(1))
		if wantPaths(t, log.latest(), "f1"); log.refresh().Epoch() == old.Epoch() {
			t.Error("a table created again kept its epoch")
		}
	})
}

func TestLongLogIsListedInRanges(t *testing.T) {
	const latest = 1100
	bucket, table := emulator.New(t, storage.GCS), logtest.New(t).Create().Append(latest)
	table.Next = 4000
	table.Append(2)
	log := upload(t, bucket, table)
	want := open(t, table.Dir).refresh()
	for _, hint := range []string{"", `{"version":4000}`, `{"version":3}`, `{"version":9000000000000000000}`} {
		check(t, log.stores.Replace(t.Context(), log.Root().Join(delta.LogDir, delta.LastCheckpointName), []byte(hint)))
		versions := openWith(t, bucket.URL("t"), emulator.Config(bucket), ampleCache).refresh()
		if wantVersions(t, versions, want.Latest(), want.All()...); !versions.HasCommit(4000) {
			t.Errorf("missed a commit with the hint %q", hint)
		}
	}
}

func TestStoreFaultIsNeitherHiddenNorKept(t *testing.T) {
	bucket, table := emulator.New(t, storage.S3), logtest.New(t).Create().Append(3)
	writeCheckpoint(t, table.Dir, 2)
	for skip := range 4 { // the listing, the first commit, the checkpoint, the last commit
		log := upload(t, bucket, table)
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Forbid, Skip: skip})
		versions, err := log.Refresh(t.Context())
		if err == nil {
			_, err = versions.State(t.Context(), versions.Latest())
		}
		wantError(t, err, bucket.URL("t"))
		bucket.Proxy.Heal()
		if wantPaths(t, log.latest(), "f1", "f2", "f3"); log.refresh().Skipped() != nil {
			t.Errorf("a refusal was taken for a broken file: %q", log.refresh().Skipped())
		}
	}
}
