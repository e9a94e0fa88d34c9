package deltaread_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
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
	large := checkpointedTable(t, 25_000)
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
	deltaread.ShortenPages(t, 10)
	bucket, table := emulator.New(t, storage.GCS), logtest.New(t).Create().Append(60)
	writeCheckpoint(t, table.Dir, 10)
	writeCheckpoint(t, table.Dir, 50)
	log := upload(t, bucket, table)
	want := open(t, table.Dir).refresh()
	for hint, listings := range map[string]int{"": 2, `{"version":50}`: 6, `{"version":3}`: 2, `{"version":9000000000000000000}`: 17} {
		check(t, log.stores.Replace(t.Context(), log.Root().Join(delta.LogDir, delta.LastCheckpointName), []byte(hint)))
		fresh := openWith(t, bucket.URL("t"), emulator.Config(bucket), ampleCache)
		versions := fresh.refresh()
		wantVersions(t, versions, want.Latest(), want.All()...)
		if calls := fresh.takeCalls(); calls["list"] != listings || !slices.Equal(versions.Checkpoints(), want.Checkpoints()) {
			t.Errorf("with the hint %q: %v found the checkpoints %v", hint, calls, versions.Checkpoints())
		}
	}
}

func TestStoreFaultIsNeitherHiddenNorKept(t *testing.T) {
	bucket, table := emulator.New(t, storage.S3), logtest.New(t).Create().Append(3)
	writeCheckpoint(t, table.Dir, 2)
	for skip := range 4 { // the listing, the first commit, the checkpoint, the last commit
		log := upload(t, bucket, table)
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny, Skip: skip})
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
