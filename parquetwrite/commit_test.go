package parquetwrite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// losingOnce is a write during whose first attempt something else happens.
func losingOnce(mode Mode, meanwhile func()) Write {
	return Write{Mode: mode, BeforeCommit: func(int64) error {
		if happen := meanwhile; happen != nil {
			meanwhile = nil
			happen()
		}
		return nil
	}}
}

func (f *fixture) wantDataFiles(count int) {
	f.t.Helper()
	want(f.t, "data files", len(must(filepath.Glob(f.dir+"/*.parquet"))), count)
}

func TestRacingWritersLoseAndDoubleNothing(t *testing.T) {
	first := newFixture(t, Options{})
	var group errgroup.Group
	var rows []string
	for writer, f := range []*fixture{first, first, first.reopen(Options{}), first.reopen(Options{})} {
		for n := range 10 {
			rows = append(rows, fmt.Sprintf(`{"id":%d}`, writer*10+n))
			group.Go(func() error {
				_, err := f.try(Write{}, ids(writer*10+n))
				return err
			})
		}
	}
	must(0, group.Wait())
	first.wantRows(rows...)
	first.wantDataFiles(40)
	want(t, "version", first.state().Version, 39)
}

func TestAppendSurvivesOtherWriters(t *testing.T) {
	table := layout{schema: schemaOf("id long")}
	f := table.create(t, Options{})
	renewed := table.metadata()
	renewed.Metadata.ID, renewed.Metadata.CreatedTime = "renewed", 5
	want(t, "after a new id", f.write(losingOnce(Append, func() { f.put(1, renewed) }), ids(1)).Version, 2)

	wider := layout{schema: schemaOf("id long", `size long {"CURRENT_DEFAULT":"7"}`)}
	f.write(losingOnce(Append, func() {
		f.put(3, wider.metadata(), delta.Action{Protocol: &delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 7, WriterFeatures: []string{"allowColumnDefaults"}}})
	}), ids(2))
	f.wantRows(`{"id":1}`, `{"id":2,"size":7}`)

	wider.properties = properties{"delta.constraints.small": "id < 3"}
	_, err := f.try(losingOnce(Append, func() { f.put(5, wider.metadata()) }), ids(3))
	wantRefusal(t, err, "small")
	f.wantDataFiles(2)
}

func TestOverwriteLosesToADataChangeOnly(t *testing.T) {
	f := newFixture(t, Options{})
	rival := func(id int) func() { return func() { f.reopen(Options{}).append(ids(id)) } }
	for _, id := range []int{1, 2} {
		_, err := f.try(losingOnce(Overwrite, rival(id)), ids(9))
		want(t, "conflict", errors.Is(err, ErrConflict), true)
	}
	f.wantRows(`{"id":1}`, `{"id":2}`)
	f.wantDataFiles(2)
	f.write(losingOnce(Overwrite, func() { f.put(2, delta.Action{Txn: &delta.Txn{AppID: "other"}}) }), ids(9))
	f.wantRows(`{"id":9}`)
}

func TestCommitAvoidsGapsAndOtherTables(t *testing.T) {
	f := layout{schema: schemaOf("id long"), properties: properties{"delta.checkpointInterval": "3"}}.create(t, Options{})
	// While the input is being read.
	meanwhile := func(happen func()) Input {
		in := ids(9)
		in.Data = &watchedReader{ReaderAt: in.Data, first: happen}
		return in
	}
	want(t, "version after log cleanup", f.append(meanwhile(func() {
		other := f.reopen(Options{})
		for id := range 3 {
			other.append(ids(id))
		}
		other.Wait()
		for version := range int64(3) {
			must(0, os.Remove(f.entryPath(version)))
		}
	})).Version, 4)
	f.wantRows(`{"id":0}`, `{"id":1}`, `{"id":2}`, `{"id":9}`)
	f.wantDataFiles(4)

	for _, versions := range []int{5, 0} {
		_, err := f.try(Write{}, meanwhile(func() {
			must(0, os.RemoveAll(f.dir))
			for range versions {
				f.reopen(Options{}).append(ids(1))
			}
		}))
		want(t, fmt.Sprint("conflict with a new table of ", versions, " versions: ", err), errors.Is(err, ErrConflict), true)
		f.wantDataFiles(versions)
	}
}

func TestEntryThatLandsInAGapIsTakenBack(t *testing.T) {
	table := layout{schema: schemaOf("id long"), properties: properties{"delta.checkpointInterval": "2"}}
	f := table.create(t, Options{})
	_, err := f.try(losingOnce(Append, func() {
		other := f.reopen(Options{})
		other.append(ids(1))
		other.append(ids(2))
		other.Wait()
		must(0, errors.Join(os.Remove(f.entryPath(0)), os.Remove(f.entryPath(1))))
	}), ids(9))
	want(t, fmt.Sprint("conflict after cleanup: ", err), errors.Is(err, ErrConflict), true)
	want(t, "entry in the gap", slices.Contains(f.files(), delta.LogDir+"/"+delta.CommitName(1)), false)
	f.wantRows(`{"id":1}`, `{"id":2}`)
	f.wantDataFiles(2)

	// Cleanup up to the checkpoint that an entry follows leaves no gap.
	f.write(losingOnce(Append, func() { must(0, os.Remove(f.entryPath(2))) }), ids(3))
	f.wantRows(`{"id":1}`, `{"id":2}`, `{"id":3}`)

	_, err = f.try(losingOnce(Append, func() { must(0, os.RemoveAll(f.dir)) }), ids(9))
	want(t, fmt.Sprint("conflict after deletion: ", err), errors.Is(err, ErrConflict), true)
	want(t, "files", len(f.files()), 0)
}

type watchedReader struct {
	io.ReaderAt
	once  sync.Once
	first func()
}

func (r *watchedReader) ReadAt(p []byte, offset int64) (int, error) {
	r.once.Do(r.first)
	return r.ReaderAt.ReadAt(p, offset)
}

func TestCommitOutlivesItsCaller(t *testing.T) {
	f := newFixture(t, Options{})
	ctx, cancel := context.WithCancel(t.Context())
	write := losingOnce(Append, cancel)
	write.Inputs = []Input{ids(1)}
	must(f.Write(ctx, write))
	_, err := f.Write(ctx, write)
	want(t, "a write that is cancelled first", errors.Is(err, context.Canceled), true)

	full := errors.New("no room for the intent")
	_, err = f.try(Write{BeforeCommit: func(int64) error { return full }}, ids(2))
	want(t, "error of BeforeCommit", errors.Is(err, full), true)
	f.wantRows(`{"id":1}`)
	f.wantDataFiles(1)
}

func TestRepeatedWriteCommitsOnce(t *testing.T) {
	for name, landing := range map[string]int{"before the repeat": 0, "before its attempt": 1, "never": 2} {
		f := newFixture(t, Options{})
		f.append(ids(0))
		// The first attempt's request is held up on its way.
		f.reopen(Options{}).write(Write{ID: "drop"}, ids(1))
		held := f.actions(1)
		must(0, os.Remove(f.entryPath(1)))
		land := func() { f.put(1, held...) }
		repeat := Write{}
		switch landing {
		case 0:
			land()
			f.append(ids())
		case 1:
			repeat = losingOnce(Append, land)
		}
		repeat.ID, repeat.Attempted = "drop", new(int64(1))
		want(t, name, f.write(repeat, ids(1)).Version, 1)
		f.wantRows(`{"id":0}`, `{"id":1}`)
	}
}

func TestFindCommitAndRowsDeletedSince(t *testing.T) {
	f := layout{schema: schemaOf("id long"), properties: properties{"delta.checkpointInterval": "4"}}.create(t, Options{})
	for i, mode := range []Mode{Append, Overwrite, Append, Append} {
		f.write(Write{ID: fmt.Sprint("id", i+1), Mode: mode}, ids(i))
	}
	find := func(id string, since int64) string { return fmt.Sprint(f.FindCommit(t.Context(), id, since)) }
	want(t, "found", find("id3", 0), "3 true <nil>")
	want(t, "earlier", find("id3", 4), "0 false <nil>")
	var deleted []bool
	for _, version := range []int64{3, 2, 1, 4, 0, 2, 9} {
		deleted = append(deleted, must(f.RowsDeletedSince(t.Context(), version)))
	}
	want(t, "deleted since", slices.Equal(deleted, []bool{false, false, true, false, true, false, true}), true)

	f.Wait()
	must(0, os.Remove(f.entryPath(1)))
	_, _, err := f.FindCommit(t.Context(), "id1", 1)
	want(t, "after log cleanup", errors.Is(err, storage.ErrUnknownOutcome), true)
}
