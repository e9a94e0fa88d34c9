package deltaread_test

import (
	"crypto/sha512"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

// Long logs are followed by probing, and short ones by listing.
func forShortAndLongLogs(t *testing.T, test func(t *testing.T, table *logtest.Table, log *reader)) {
	for _, commits := range []int{5, 400} {
		t.Run(fmt.Sprint(commits), func(t *testing.T) {
			table := logtest.New(t).Create().Append(commits)
			test(t, table, open(t, table.Dir))
		})
	}
}

func TestNoTable(t *testing.T) {
	table := logtest.New(t)
	log := open(t, table.Dir)
	for _, name := range []string{"_last_checkpoint", "00000000000000000000.crc", "0.json", "00000000000000000000.json/x"} {
		if _, err := log.Refresh(t.Context()); !errors.Is(err, deltaread.ErrNoTable) {
			t.Fatalf("before %s: %v", name, err)
		}
		table.Write(name, "{}")
	}
	table.Delete()
	table.Create(logtest.Add("a"))
	wantPaths(t, log.latest(), "a")
}

func TestUnchangedLogIsNotListed(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		table.SetTime("", time.Now().Add(-time.Hour))
		first := log.refresh()
		stateOf(t, first, first.Latest())
		log.takeCalls()
		if again := log.refresh(); again != first {
			t.Error("an unchanged log gave new versions")
		}
		stateOf(t, first, first.Latest())
		if calls := log.takeCalls(); len(calls) != 1 || calls["stat"] > 3 {
			t.Errorf("a check took %v", calls)
		}
	})
}

func TestNewCommitIsAllThatIsRead(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		var many []string // for a checkpoint that is not small
		for i := range 6000 {
			many = append(many, logtest.Add(fmt.Sprintf("%x", sha512.Sum512(fmt.Append(nil, i)))))
		}
		table.Commit(many...)
		before, epoch := log.latest(), log.refresh().Epoch()
		table.Append(1)
		writeCheckpoint(t, table.Dir, table.Next-1)
		log.takeCalls()
		if after := log.latest(); after.Len() != before.Len()+1 || after.Definition != before.Definition {
			t.Errorf("%d files became %d, or the definition was parsed again", before.Len(), after.Len())
		}
		if calls := log.takeCalls(); calls["read"] != 1 || log.refresh().Epoch() != epoch {
			t.Errorf("a new commit took %v, or changed the epoch", calls)
		}
	})
}

func TestGapIsNeverAnOlderVersion(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		last := log.latest().Version
		table.Next++
		table.Append(1)
		versions := log.refresh()
		if versions.Latest() != last+2 || versions.Has(last+2) || !versions.Has(last) {
			t.Fatalf("after a gap the latest is %d", versions.Latest())
		}
		_, err := versions.State(t.Context(), last+2)
		wantError(t, err, fmt.Sprintf("commit %d is missing", last+1))
		_, err = versions.At(t.Context(), time.Now().Add(time.Hour))
		wantError(t, err, "gap")

		table.Next = last + 1
		table.Append(1)
		if state := log.latest(); state.Len() != int(last+2) {
			t.Errorf("the mended log has %d files", state.Len())
		}
	})
}

func TestCheckpointWinsOverCommitsWhateverWasReadBefore(t *testing.T) {
	table := logtest.New(t).Create(logtest.Add("a")).Append(1)
	writeCheckpoint(t, table.Dir, 1)
	table.Write(delta.CommitName(1), logtest.Add("other")+"\n"+logtest.Metadata(map[string]string{"other": "true"}))
	versions := open(t, table.Dir).refresh()
	stateOf(t, versions, 0)
	state := stateOf(t, versions, 1)
	if wantPaths(t, state, "a", "f1"); state.Enabled("other") {
		t.Error("the metadata is the commit's")
	}
}

func TestCheckpointAfterADroppedFeatureIsNeverPassedOver(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		before := log.latest()
		table.Commit(`{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["future"],"writerFeatures":["future"]}}`)
		table.Commit(`{"replaceAllFiles":{"with":"new"}}`)
		table.Commit(logtest.Protocol)
		last := table.Next - 1
		table.Write(delta.VersionPrefix(last)+".checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", strings.Join([]string{
			fmt.Sprintf(`{"checkpointMetadata":{"version":%d}}`, last), logtest.Protocol, logtest.Metadata(map[string]string{"new": "true"}), logtest.Add("new"),
		}, "\n"))
		versions := log.refresh()
		_, err := versions.Header(t.Context(), before.Version+2)
		wantError(t, err, "future")
		state := stateOf(t, versions, last)
		if wantPaths(t, state, "new"); !state.Enabled("new") {
			t.Error("the metadata is not the checkpoint's")
		}
	})
}

func TestWideGapIsNeverAnOlderVersion(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		last := log.latest().Version
		table.Next += 5
		table.Append(1)
		table.SetTime("", time.Now().Add(time.Second)) // the clock may not have ticked
		_, err := log.refresh().State(t.Context(), last+6)
		wantError(t, err, fmt.Sprintf("commits %d to %d are missing", last+1, last+5))
	})
}

func TestCleanup(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		before := log.refresh()
		last := before.Latest()
		writeCheckpoint(t, table.Dir, last-1)
		table.DeleteCommits(0, last-3)
		idle := open(t, table.Dir).refresh()
		wantVersions(t, idle, last, last-1, last)
		// These versions know neither of the checkpoint nor of the loss.
		if state := stateOf(t, before, last); state.Len() != int(last) {
			t.Errorf("%d files", state.Len())
		}
		if _, err := before.State(t.Context(), 1); !errors.Is(err, deltaread.ErrNoVersion) {
			t.Errorf("a version that was cleaned up: %v", err)
		}
		after := log.refresh()
		if wantVersions(t, after, last, last-1, last); after.Epoch() != before.Epoch() {
			t.Error("cleanup changed the epoch")
		}
	})
}

func TestCleanupIsNoticedWithoutReading(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		last := table.Next - 1
		writeCheckpoint(t, table.Dir, last)
		log.refresh()
		table.DeleteCommits(0, last-1)
		wantVersions(t, log.refresh(), last, last)
	})
}

func TestTableCreatedAgain(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		old, count := log.refresh(), table.Next
		stateOf(t, old, 1)
		table.Delete()
		table.Create()
		for table.Next < count { // the same names and sizes
			table.Commit(logtest.Add(fmt.Sprint("g", table.Next)))
		}
		if _, err := old.State(t.Context(), 2); !errors.Is(err, deltaread.ErrNoVersion) {
			t.Errorf("a version of the old table: %v", err)
		}
		current := log.refresh()
		if current.Epoch() == old.Epoch() {
			t.Error("the epoch stayed")
		}
		wantPaths(t, stateOf(t, current, 2), "g1", "g2")
	})
}

func TestConcurrentChecksSeeEarlierCommits(t *testing.T) {
	table := logtest.New(t).Create()
	log := open(t, table.Dir)
	var readers sync.WaitGroup
	for range 100 {
		table.Append(1)
		committed := table.Next - 1
		for range 3 {
			readers.Go(func() {
				versions, err := log.Refresh(t.Context())
				if err != nil || versions.Latest() < committed {
					t.Errorf("missed version %d: %v", committed, err)
				} else if state, err := versions.State(t.Context(), versions.Latest()); err != nil || state.Len() != int(state.Version) {
					t.Errorf("version %d has the wrong files: %v", versions.Latest(), err)
				}
			})
		}
	}
	readers.Wait()
}
