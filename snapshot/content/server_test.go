package content

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
)

type (
	files   = synthetic.Files
	makeRig = func(testing.TB, *synthetic.Table) *rig
)

func TestUnchangedFileIsServedWhole(t *testing.T) {
	eachPlace(t, func(t *testing.T, newRig makeRig) {
		for _, partitioned := range []bool{false, true} {
			r := newRig(t, synthetic.New(t, 3, partitioned).Append(files{Count: 1, Rows: 100}))
			r.specs[0].Hive = partitioned
			file := r.openFile(0, nil)
			defer file.Close()
			stored, err := os.ReadFile(r.storedPath(0))
			check(t, err)
			if whole, err := io.ReadAll(file.Whole()); err != nil || !bytes.Equal(whole, stored) || r.size(0) != int64(len(stored)) {
				t.Errorf("partitioned %v: not the stored bytes: %v", partitioned, err)
			}
		}
	})
}

func TestEveryKindOfFileHoldsItsRowsAtItsSize(t *testing.T) {
	eachPlace(t, func(t *testing.T, newRig makeRig) {
		for _, partitioned := range []bool{false, true} {
			table := synthetic.New(t, 3, partitioned).
				Append(files{Count: 1, Rows: 60_000, RowGroups: 3}).
				Append(files{Count: 1, Rows: 60_000, RowGroups: 3, DeleteEvery: 50_000}).
				Append(files{Count: 1, Rows: 100, DeleteEvery: 1}).
				Append(files{Count: 1, Rows: 100, NoStats: true, Lacks: 1})
			r := newRig(t, table)
			var before []int64
			for i := range r.specs {
				before = append(before, r.size(i))
			}
			if r.blobs() != 0 {
				t.Error("asking for sizes rewrote a file")
			}
			r.wantRows()
			r.restart().wantRows()
			for i, size := range before {
				if r.size(i) != size {
					t.Errorf("the size of file %d depends on what is cached", i)
				}
			}
			if r.bucket != nil && r.dataRequests() != 0 {
				t.Errorf("%d data requests after a restart", r.dataRequests())
			}
		}
	})
}

func TestLogSettlesSizesWithNoRequest(t *testing.T) {
	for name, table := range map[string]*synthetic.Table{
		"statistics": synthetic.New(t, 3, false).Append(files{Count: 1, Rows: 10}),
		"partitions": synthetic.New(t, 3, true).Append(files{Count: 1, Rows: 10, NoStats: true}),
		"deletions":  synthetic.New(t, 3, false).Append(files{Count: 1, Rows: 10, NoStats: true, DeleteEvery: 2}),
	} {
		r := remoteRig(t, table)
		if size := r.size(0); r.dataRequests() != 0 || size != localRig(t, table).size(0) {
			t.Errorf("%s: %d requests, or another size than a local copy has", name, r.dataRequests())
		}
	}
}

func TestBadStoredFileFailsAtOpenUntilRepaired(t *testing.T) {
	for _, fault := range []struct {
		cause  string
		change func([]byte) []byte
	}{
		{"vacuumed", nil},
		{"length differs", func(data []byte) []byte { return data[:len(data)-1] }},
		{"length differs", func(data []byte) []byte { return nil }},
		{"length differs", func(data []byte) []byte { return append(slices.Clone(data), data...) }},
		{"not a Parquet file", func(data []byte) []byte { return bytes.Repeat([]byte("secret"), len(data))[:len(data)] }},
	} {
		eachPlace(t, func(t *testing.T, newRig makeRig) {
			for _, rows := range []int{10, 70_000} {
				r := newRig(t, synthetic.New(t, 2, false).Append(files{Count: 1, Rows: rows, NoStats: true}))
				good, err := os.ReadFile(r.storedPath(0))
				check(t, err)
				at := r.specs[0].Table.Join(r.specs[0].File.Path())
				if fault.change == nil {
					check(t, r.stores.Remove(t.Context(), at))
				} else {
					check(t, r.stores.Replace(t.Context(), at, fault.change(good)))
				}
				if size, settled := r.Size(t.Context(), r.specs[0], nil); settled || size != int64(len(good)) {
					t.Errorf("size %d, settled %v; want the log's, unsettled", size, settled)
				}
				r.wantOpenError(0, fault.cause)
				check(t, r.stores.Replace(t.Context(), at, good))
				r.openFile(0, nil).Close()
				r.wantRows()
			}
		})
	}
}

func TestLocalFileIsCheckedAtEveryOpen(t *testing.T) {
	r := localRig(t, synthetic.New(t, 2, false).Append(files{Count: 1, Rows: 10}).Append(files{Count: 1, Rows: 10, DeleteEvery: 3}))
	r.wantRows()
	for i, spec := range r.specs {
		check(t, os.WriteFile(r.storedPath(i), make([]byte, spec.File.Size()), 0o644))
		check(t, os.Chtimes(r.storedPath(i), time.Time{}, time.Unix(1, 0)))
		r.wantOpenError(i, "not a Parquet file")
		check(t, os.Remove(r.storedPath(i)))
		r.wantOpenError(i, "vacuumed")
	}
}

func TestOverflowFailsOneOpenAndThenHasItsTrueSize(t *testing.T) {
	r := remoteRig(t, synthetic.New(t, 30, false).Append(files{Count: 1, Rows: 1, Lacks: 29}))
	listed := r.size(0)
	if r.prepare(t.Context(), rewriting, r.describe(r.specs[0])) == nil || r.size(0) != listed {
		t.Fatal("work ahead changed a size that a reader may have planned by, with no error")
	}
	r.wantOpenError(0, "read again")
	if r.size(0) <= listed {
		t.Errorf("the size stayed at %d", r.size(0))
	}
	r.wantRows()
	r.restart().wantRows()
}

func TestSizeGuessedTooSmallFailsOneOpen(t *testing.T) {
	r := remoteRig(t, synthetic.New(t, 2, false).Append(files{Count: 1, Rows: 10, NoStats: true, Lacks: 1}))
	r.bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	if _, settled := r.Size(t.Context(), r.specs[0], nil); settled {
		t.Fatal("settled with no footer")
	}
	r.bucket.Proxy.Heal()
	r.wantOpenError(0, "read again")
	r.wantRows()
}

func TestConcurrentReadersShareOneRewrite(t *testing.T) {
	r := remoteRig(t, synthetic.New(t, 3, false).Append(files{Count: 1, Rows: 5000, DeleteEvery: 7}))
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			file, err := r.Open(t.Context(), r.specs[0], nil)
			if err != nil {
				t.Error(err)
				return
			}
			file.Close()
		})
	}
	if readers.Wait(); r.dataRequests() != 2 {
		t.Errorf("%d requests, want one for the file and one for its deletion vector", r.dataRequests())
	}
}

func TestHiveRefusesAPartitionColumnThatOnlyTheFileHas(t *testing.T) {
	table := synthetic.New(t, 2, false).Append(files{Count: 1, Rows: 10})
	entry := filepath.Join(table.Dir, "_delta_log", "00000000000000000000.json")
	log, err := os.ReadFile(entry)
	check(t, err)
	check(t, os.WriteFile(entry, bytes.Replace(log, []byte(`"partitionColumns":null`), []byte(`"partitionColumns":["c0"]`), 1), 0o644))
	r := localRig(t, table)
	r.wantRows()
	r.specs[0].Hive = true
	r.wantOpenError(0, "outside hive/")
}

func TestRowsFetchesOnlyItsColumns(t *testing.T) {
	for _, deleteEvery := range []int{0, 100} {
		table := synthetic.New(t, 10, true).Append(files{Count: 1, Rows: 24_000, RowGroups: 2, DeleteEvery: deleteEvery})
		r := remoteRig(t, table)
		var count int64
		for batch, err := range r.Rows(t.Context(), r.specs[0], []string{"C7", "part", "c0"}, nil) {
			check(t, err)
			for i, id := range batch.Column(2).(*array.Int64).Int64Values() {
				if count++; batch.Column(0).(*array.Int64).Value(i) != synthetic.Value(id, 7) || batch.Column(1).ValueStr(i) != "0" {
					t.Fatalf("wrong values in row %d", id)
				}
			}
		}
		if fetched := r.bucket.Proxy.Counts().DataBytes; count != table.Live || fetched > table.Bytes()/4 {
			t.Errorf("%d of %d rows, from %d of %d bytes", count, table.Live, fetched, table.Bytes())
		}
		count = 0
		for batch, err := range r.Rows(t.Context(), r.specs[0], []string{}, nil) {
			check(t, err)
			count += batch.NumRows()
		}
		if count != table.Live {
			t.Errorf("%d rows with no column, want %d", count, table.Live)
		}
	}
}

func TestFilteredRowsFetchOtherColumnsOnlyAfterAMatch(t *testing.T) {
	table := synthetic.New(t, 10, true).Append(files{Count: 1, Rows: 24_000, RowGroups: 2})
	r := remoteRig(t, table)
	none := &conform.Filter{Columns: []string{"c0"}, Select: func(arrow.RecordBatch, []int32) ([]int32, error) { return nil, nil }}
	for batch, err := range r.Rows(t.Context(), r.specs[0], nil, none) {
		t.Errorf("got %v and %v", batch, err)
	}
	if fetched := r.bucket.Proxy.Counts().DataBytes; fetched == 0 || fetched > table.Bytes()/8 {
		t.Errorf("%d of %d bytes were fetched", fetched, table.Bytes())
	}
}

func TestRowsOfASmallFileTakeOneRequest(t *testing.T) {
	r := remoteRig(t, synthetic.New(t, 10, true).Append(files{Count: 1, Rows: 5000}))
	before := r.bucket.Proxy.Counts().Requests
	for _, err := range r.Rows(t.Context(), r.specs[0], []string{"c0", "c5"}, nil) {
		check(t, err)
	}
	if requests := r.bucket.Proxy.Counts().Requests - before; requests != 1 {
		t.Errorf("%d requests", requests)
	}
}

func TestWarmLeavesNothingToFetch(t *testing.T) {
	table := synthetic.New(t, 3, true).
		Append(files{Count: 5, Rows: 100}).
		Append(files{Count: 1, Rows: 60_000, RowGroups: 3}).
		Append(files{Count: 1, Rows: 60_000, RowGroups: 3, DeleteEvery: 50_000})
	r := remoteRig(t, table)
	var reported int64
	check(t, r.Warm(t.Context(), slices.Values(r.specs), func(bytes int64) { reported += bytes }))
	if r.restart().wantRows(); r.dataRequests() != 0 || reported != table.Bytes() {
		t.Errorf("%d requests after warming, which reported %d of %d bytes", r.dataRequests(), reported, table.Bytes())
	}
}

func BenchmarkReopenLocalFile(b *testing.B) {
	r := localRig(b, synthetic.New(b, 20, false).Append(files{Count: 1, Rows: 10}))
	b.ReportAllocs()
	for b.Loop() {
		r.openFile(0, r.next(0)).Close()
	}
}
