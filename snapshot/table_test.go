package snapshot

import (
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestChecksThatOvertakeEachOtherKeepTheNewestVersion(t *testing.T) {
	stored := logtest.New(t).Create()
	stores, err := storage.NewRouter(storage.Config{})
	succeed(t, err)
	at, err := storage.ParseLocation(stored.Dir)
	succeed(t, err)
	library := NewLibrary(Options{Stores: stores, LogCache: deltaread.NewCache(1 << 20)})
	log := newTable(library, at).log
	old, err := log.Refresh(t.Context())
	succeed(t, err)
	stored.Append(1)
	current, err := log.Refresh(t.Context())
	succeed(t, err)

	delayed, prompt := check{versions: current, began: time.Unix(1, 0)}, check{versions: old, began: time.Unix(2, 0)}
	for _, outcomes := range [][]check{{delayed, prompt}, {prompt, delayed}} {
		table := newTable(library, at)
		for _, outcome := range outcomes {
			table.record(outcome)
		}
		succeed(t, Dir{edition: edition{table, current.Epoch(), current.Latest()}}.Load(t.Context()))
	}
}
