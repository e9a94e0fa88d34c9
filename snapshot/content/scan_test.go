package content

import (
	"testing"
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
