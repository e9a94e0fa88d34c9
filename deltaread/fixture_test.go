package deltaread

import (
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got the error %v, want one with %q", err, cause)
	}
}

func openLog(t testing.TB, dir string) *Log {
	stores, err := storage.NewRouter(storage.Config{})
	check(t, err)
	root, err := storage.ParseLocation(dir)
	check(t, err)
	return NewLog(stores, root, NewCache(256<<20))
}

func refresh(t testing.TB, log *Log) *Versions {
	t.Helper()
	versions, err := log.Refresh(t.Context())
	check(t, err)
	return versions
}

func stateOf(t testing.TB, versions *Versions, version int64) *State {
	t.Helper()
	state, err := versions.State(t.Context(), version)
	check(t, err)
	return state
}

func fingerprints(state *State) (all []uint64) {
	for f := range state.Files() {
		all = append(all, f.Fingerprint())
	}
	slices.Sort(all)
	return all
}
