package content

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/deltamount/deltamount/internal/testenv/synthetic"
)

// eventually waits for work in the background.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened:", what)
		}
	}
}

func TestSecondFileStartsTheRestOfADirectory(t *testing.T) {
	for name, visit := range map[string]func(*rig, int){
		"stat": func(r *rig, i int) { r.Size(t.Context(), r.specs[i], r.next(i)) },
		"open": func(r *rig, i int) { r.openFile(i, r.next(i)).Close() },
	} {
		r := remoteRig(t, synthetic.New(t, 2, false).Append(files{Count: 200, Rows: 10, NoStats: true}))
		visit(r, 0)
		visit(r, 0)
		if r.cache.Close(); r.dataRequests() != 1 {
			t.Fatalf("%s: %d requests for one file", name, r.dataRequests())
		}
		r.restart()
		visit(r, 1)
		visit(r, 2)
		eventually(t, "the first guess", func() bool { return r.dataRequests() == 2+128 })
		for i := 3; i < 40; i++ {
			visit(r, i)
		}
		eventually(t, "the rest", func() bool { return r.dataRequests() == 199 })
	}
}

func TestSizesAheadFetchTinyFilesWhole(t *testing.T) {
	for rows, whole := range map[int]bool{2000: true, 30_000: false} {
		r := remoteRig(t, synthetic.New(t, 2, false).Append(files{Count: 3, Rows: rows, NoStats: true}))
		r.Size(t.Context(), r.specs[0], r.next(0))
		r.Size(t.Context(), r.specs[1], r.next(1))
		eventually(t, "sizing ahead", func() bool {
			_, judged := r.verdicts.Get(r.describe(r.specs[2]).key)
			return judged
		})
		r.openFile(2, nil).Close()
		if want := map[bool]int{true: 3, false: 4}[whole]; r.dataRequests() != want {
			t.Errorf("%d rows: %d requests, want %d", rows, r.dataRequests(), want)
		}
	}
}

func TestBetOnTinyFilesIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for room, want := range map[int64]int64{1 << 40: maxBetBytes, 8 << 20: 1 << 20} {
			var sc scan
			for sc.affordsWhole(tinyFile, room) {
			}
			if sc.spent != want {
				t.Errorf("%d bytes with room for %d, want %d", sc.spent, room, want)
			}
		}
		var sc scan
		sc.affordsWhole(1, 1<<40)
		if time.Sleep(2 * maxBetTime); sc.affordsWhole(1, 1<<40) {
			t.Error("the bet outlasted its time")
		}
	})
}

func TestReaderOfAllColumnsGetsALongerLead(t *testing.T) {
	r := remoteRig(t, synthetic.New(t, 5, false).Append(files{Count: 3 + wholeLead, Rows: 30_000}))
	for i := range 2 {
		file := r.openFile(i, r.next(i))
		_, err := file.ReadAt(make([]byte, file.Size()*3/4), 4)
		check(t, err)
		file.Close()
	}
	last, beyond := r.openFile(1+wholeLead, nil), r.openFile(2+wholeLead, nil)
	defer last.Close()
	defer beyond.Close()
	eventually(t, "fetching ahead", func() bool { return last.stored.remote.Has(0, last.Size()) })
	if r.cache.Close(); beyond.stored.remote.Has(4, 1) {
		t.Error("a file beyond the lead was fetched")
	}
}

func TestRewritesRunAheadOfAReader(t *testing.T) {
	r := localRig(t, synthetic.New(t, 2, false).Append(files{Count: 40, Rows: 10, DeleteEvery: 2}))
	r.openFile(0, r.next(0)).Close()
	r.openFile(1, r.next(1)).Close()
	eventually(t, "rewriting ahead", func() bool { return r.blobs() == 2+16 })
	if r.cache.Close(); r.blobs() != 2+16 {
		t.Errorf("%d files were rewritten, though the reader had stopped", r.blobs())
	}
}

func TestColumnsOfOneFileAreFetchedInTheNext(t *testing.T) {
	for _, partitioned := range []bool{false, true} {
		r := remoteRig(t, synthetic.New(t, 5, partitioned).Append(files{Count: 4, Rows: 30_000, RowGroups: 2}))
		for i := range 2 {
			file := r.openFile(i, r.next(i))
			for _, chunk := range file.ahead.chunks {
				if chunk.Column == 3 {
					_, err := file.ReadAt(make([]byte, chunk.Length), chunk.start)
					check(t, err)
				}
			}
			file.Close()
		}
		third, fourth := r.openFile(2, nil), r.openFile(3, nil)
		defer third.Close()
		defer fourth.Close()
		has := func(file *File, chunk int) bool {
			return file.stored.remote.Has(file.verdict.chunks[chunk].Offset, file.verdict.chunks[chunk].Length)
		}
		eventually(t, "fetching the column", func() bool { return has(third, 3) && has(third, 8) })
		if r.cache.Close(); has(third, 2) || has(third, 4) || has(fourth, 3) {
			t.Error("more was fetched than two files' reads justify")
		}
	}
}
