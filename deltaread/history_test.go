package deltaread_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

func wantTimeTravel(t *testing.T, versions *deltaread.Versions, times []int64, at map[int64]int64) {
	t.Helper()
	for version, want := range times {
		if got, err := versions.Time(t.Context(), int64(version)); err != nil || got.UnixMilli() != want {
			t.Errorf("version %d is from %d (%v), want %d", version, got.UnixMilli(), err, want)
		}
	}
	for moment, want := range at {
		if got, err := versions.At(t.Context(), time.UnixMilli(moment)); err != nil || got != want {
			t.Errorf("at %d got version %d (%v), want %d", moment, got, err, want)
		}
	}
	if _, err := versions.At(t.Context(), time.UnixMilli(times[0]-1)); !errors.Is(err, deltaread.ErrBeforeHistory) {
		t.Errorf("before the first version: %v", err)
	}
}

func TestModificationTimes(t *testing.T) {
	table := logtest.New(t).Create().Append(3)
	times := []int64{1000, 3000, 2000, 4000}
	for version, moment := range times {
		table.SetTime(delta.CommitName(int64(version)), time.UnixMilli(moment).Add(time.Microsecond))
	}
	wantTimeTravel(t, open(t, table.Dir).refresh(), times, map[int64]int64{1000: 0, 1999: 0, 2000: 2, 3999: 2, 4000: 3, 9000: 3})
}

func TestInCommitTimestamps(t *testing.T) {
	stamp := func(moment int) string {
		return fmt.Sprintf(`{"commitInfo":{"inCommitTimestamp":%d,"timestamp":1}}`, moment)
	}
	table := logtest.New(t).Create(stamp(7)).Append(1)
	table.SetTime(delta.CommitName(0), time.UnixMilli(1000))
	table.SetTime(delta.CommitName(1), time.UnixMilli(2000))
	table.Commit(stamp(3000), `{"protocol":{"minReaderVersion":1,"minWriterVersion":7,"writerFeatures":["inCommitTimestamp"]}}`,
		logtest.Metadata(map[string]string{"delta.enableInCommitTimestamps": "true", "delta.inCommitTimestampEnablementVersion": "2"}))
	table.Commit(stamp(4000))
	table.Commit(stamp(5000))
	wantTimeTravel(t, open(t, table.Dir).refresh(), []int64{1000, 2000, 3000, 4000, 5000},
		map[int64]int64{1000: 0, 2999: 1, 3000: 2, 4999: 3, 5000: 4, 1e13: 4})
}

func TestSummary(t *testing.T) {
	table := logtest.New(t).Create().Append(2)
	table.Commit(`{"commitInfo":{"operation":"MERGE","userName":"etl"}}`, logtest.Remove("f1"), logtest.Add("a"), logtest.Add("b"))
	table.Commit("not JSON")
	versions := open(t, table.Dir).refresh()
	var got deltaread.Summary
	for version := range int64(4) { // reading ahead meets the broken commit
		var err error
		got, err = versions.Summary(t.Context(), version)
		check(t, err)
	}
	want := deltaread.Summary{
		Version: 3, Time: got.Time, Operation: "MERGE", User: "etl", FilesAdded: 2, FilesRemoved: 1, BytesAdded: 200, BytesRemoved: 100,
	}
	if got != want || got.Time.IsZero() {
		t.Errorf("got %+v, want %+v", got, want)
	}
	_, err := versions.Summary(t.Context(), 4)
	wantError(t, err, delta.CommitName(4))
}
