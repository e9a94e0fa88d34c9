package deltaread_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/parquetwrite/checkpoint"
)

const ampleCache = 256 << 20

var check = testenv.Check

func wantError(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got the error %v, want one with %q", err, cause)
	}
}

// reader is a Log that counts its calls to the store.
type reader struct {
	*deltaread.Log
	t      testing.TB
	stores *storage.Router
	cache  *deltaread.Cache

	mutex sync.Mutex
	calls map[string]int
}

func open(t testing.TB, location string) *reader {
	return openWith(t, location, storage.Config{}, ampleCache)
}

func openWith(t testing.TB, location string, config storage.Config, cacheBytes int64) *reader {
	r := &reader{t: t, cache: deltaread.NewCache(cacheBytes), calls: map[string]int{}}
	config.Observe = func(operation storage.Operation) {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.calls[operation.Name]++
	}
	root, err := storage.ParseLocation(location)
	check(t, err)
	r.stores, err = storage.NewRouter(config)
	check(t, err)
	r.Log = deltaread.NewLog(r.stores, root, r.cache)
	return r
}

// takeCalls returns the calls since it was last called, by kind.
func (r *reader) takeCalls() map[string]int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	calls := r.calls
	r.calls = map[string]int{}
	return calls
}

func (r *reader) refresh() *deltaread.Versions {
	r.t.Helper()
	versions, err := r.Refresh(r.t.Context())
	check(r.t, err)
	return versions
}

func (r *reader) latest() *deltaread.State {
	r.t.Helper()
	versions := r.refresh()
	return stateOf(r.t, versions, versions.Latest())
}

func stateOf(t testing.TB, versions *deltaread.Versions, version int64) *deltaread.State {
	t.Helper()
	state, err := versions.State(t.Context(), version)
	check(t, err)
	return state
}

func writeCheckpoint(t testing.TB, dir string, version int64) {
	t.Helper()
	r := open(t, dir)
	check(t, checkpoint.Write(t.Context(), r.stores, r.Log, version))
}

func wantPaths(t testing.TB, state *deltaread.State, want ...string) {
	t.Helper()
	var got []string
	for f := range state.Files() {
		got = append(got, f.Path())
	}
	if !slices.Equal(got, want) || state.Len() != len(want) {
		t.Fatalf("version %d has %d files, %q, want %q", state.Version, state.Len(), got, want)
	}
}

func wantVersions(t testing.TB, versions *deltaread.Versions, latest int64, all ...int64) {
	t.Helper()
	if versions.Latest() != latest || !slices.Equal(versions.All(), all) {
		t.Fatalf("got the versions %v up to %d, want %v up to %d", versions.All(), versions.Latest(), all, latest)
	}
}

func describeAdd(add delta.Add) string {
	return fmt.Sprint(add.Path, add.Size, add.ModificationTime, map[string]string(add.PartitionValues), add.DeletionVector.ID())
}

func describeFiles(state *deltaread.State) (files []string) {
	for f := range state.Files() {
		files = append(files, describeAdd(delta.Add{
			Path: f.Path(), Size: f.Size(), ModificationTime: f.ModificationTime(),
			PartitionValues: f.PartitionValues(), DeletionVector: f.DeletionVector(),
		}))
	}
	slices.Sort(files)
	return files
}

// checkState compares a state's ways of reaching its files with each other.
func checkState(t testing.TB, state *deltaread.State) {
	t.Helper()
	var streamed []string
	for add, err := range state.Adds(t.Context()) {
		check(t, err)
		streamed = append(streamed, describeAdd(add))
	}
	slices.Sort(streamed)
	if want := describeFiles(state); !slices.Equal(streamed, want) || state.Len() != len(want) {
		t.Fatalf("version %d counts %d files and streams %q, want %q", state.Version, state.Len(), streamed, want)
	}
	files := slices.Collect(state.Files())
	for i, f := range files {
		if !slices.Contains(slices.Collect(state.Find(uint32(f.Fingerprint()))), f) {
			t.Fatalf("version %d does not find %s", state.Version, f.Path())
		}
		if len(files) < 100 && !slices.Equal(slices.Collect(state.After(f)), files[i+1:]) {
			t.Fatalf("version %d has other files after %s", state.Version, f.Path())
		}
	}
}
