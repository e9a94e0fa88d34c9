package parquetwrite

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

func cloudFixture(t *testing.T, bucket *emulator.Bucket) *fixture {
	config := emulator.Config(bucket)
	config.Timeout = 2 * time.Second
	stores := must(storage.NewRouter(config))
	f := &fixture{Table: NewTable(stores, deltaread.NewLog(stores, bucket.Location("t"), deltaread.NewCache(1<<20)), Options{}), t: t}
	f.append(ids(0))
	return f
}

func TestOutcomesOnAFaultyStore(t *testing.T) {
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		f := cloudFixture(t, bucket)
		isUpload := func(r emulator.Request) bool { return r.IsData() && r.Op == emulator.Write }
		objects := func() int { return len(must(bucket.Keys("t"))) }

		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Match: isUpload, Times: 1})
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Match: emulator.Request.IsCommit, Times: 1})
		want(t, "version after lost replies", f.append(ids(1)).Version, 1)

		before := objects()
		for _, fault := range []emulator.Fault{
			{Failure: emulator.Deny, Match: emulator.Request.IsCommit},
			{Failure: emulator.Disconnect, Match: isUpload},
		} {
			bucket.Proxy.Inject(fault)
			_, err := f.try(Write{}, ids(9))
			want(t, fmt.Sprint(fault.Failure, " surely fails: ", err), err != nil && !errors.Is(err, storage.ErrUnknownOutcome), true)
			want(t, "objects", objects(), before)
			bucket.Proxy.Heal()
		}

		// The entry is written, and then the store goes silent.
		_, err := f.try(Write{ID: "drop", BeforeCommit: func(int64) error {
			bucket.Proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Match: emulator.Request.IsCommit, Times: 1})
			bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny, Match: emulator.Request.IsLog})
			return nil
		}}, ids(2))
		want(t, fmt.Sprint("unknown: ", err), errors.Is(err, storage.ErrUnknownOutcome), true)
		bucket.Proxy.Heal()
		want(t, "version of the repeat", f.write(Write{ID: "drop", Attempted: new(int64(2))}, ids(2)).Version, 2)
		f.wantRows(`{"id":0}`, `{"id":1}`, `{"id":2}`)
	})
}

func TestCommitThatHangsIsNotSentAgainAndAgain(t *testing.T) {
	defer func(usual time.Duration) { unsettledPatience = usual }(unsettledPatience)
	unsettledPatience = time.Second
	bucket := emulator.New(t, storage.GCS)
	f := cloudFixture(t, bucket)
	bucket.Proxy.Reset()
	bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Stall, Match: emulator.Request.IsCommit})
	defer bucket.Proxy.Heal()
	_, err := f.try(Write{}, ids(1))
	want(t, fmt.Sprint("unknown: ", err), errors.Is(err, storage.ErrUnknownOutcome), true)
	sent := slices.DeleteFunc(bucket.Proxy.Requests(), func(r emulator.Request) bool { return !r.IsCommit() })
	want(t, fmt.Sprint(len(sent), " requests are few"), len(sent) < maxUnsettledTries, true)
}

func TestAppendCostsTheSameRequestsWhateverTheHistory(t *testing.T) {
	bucket := emulator.New(t, storage.GCS)
	f := cloudFixture(t, bucket)
	var requests []int
	for id := range 20 {
		bucket.Proxy.Reset()
		f.append(ids(id))
		requests = append(requests, bucket.Proxy.Counts().Requests)
	}
	want(t, fmt.Sprint("requests ", requests), requests[19] <= min(requests[1], 8), true)
}
