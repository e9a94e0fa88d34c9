package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
	"github.com/deltamount/deltamount/parquetwrite"
)

type fixture struct {
	*Inbox
	t          *testing.T
	home, root string
}

var check = testenv.Check

// newFixture gives the inbox of a table that its first drop creates.
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, home: t.TempDir(), root: t.TempDir() + "/table"}
	f.restart()
	return f
}

func (f *fixture) restart() {
	state, err := OpenState(f.home, slog.New(slog.DiscardHandler))
	check(f.t, err)
	f.t.Cleanup(state.Close)
	stores, err := storage.NewRouter(storage.Config{})
	check(f.t, err)
	log := deltaread.NewLog(stores, storage.Location{Scheme: storage.Local, Key: f.root}, deltaread.NewCache(1<<20))
	f.Inbox = state.Inbox(parquetwrite.NewTable(stores, log, parquetwrite.Options{}), func(int64) {}, func(context.Context) (bool, error) { return true, nil })
}

func (f *fixture) create(p Path, process uint32) *Handle {
	f.t.Helper()
	h, err := f.Open(p, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, Caller{Process: process})
	check(f.t, err)
	return h
}

func closeAs(h *Handle, process uint32) error { return h.Flush(Caller{Process: process}) }

func (f *fixture) try(p Path, content []byte) error {
	h := f.create(p, 1)
	defer h.Release()
	if len(content) > 0 {
		if err := h.WriteAt(content, 0); err != nil {
			return err
		}
	}
	return closeAs(h, 1)
}

func (f *fixture) file(id int64) []byte { return synthetic.Column(f.t, "id", id) }

func (f *fixture) wantVersion(want int64) {
	f.t.Helper()
	versions, err := f.table.Log().Refresh(context.Background())
	check(f.t, err)
	if versions.Latest() != want {
		f.t.Errorf("the table has version %d, want %d", versions.Latest(), want)
	}
}

func (f *fixture) wantNames(dir Path, want ...string) {
	f.t.Helper()
	children, err := f.List(dir)
	check(f.t, err)
	var names []string
	for _, child := range children {
		if !strings.HasSuffix(child.Name, reasonSuffix) {
			names = append(names, child.Name)
		}
	}
	if !slices.Equal(names, want) {
		f.t.Errorf("%s holds %q, want %q", dir, names, want)
	}
}

func wantErrno(t *testing.T, err error, want syscall.Errno) {
	t.Helper()
	if got, _ := errors.AsType[syscall.Errno](err); got != want {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}

func TestStateIsPrivateAndKnowsItsFormat(t *testing.T) {
	f := newFixture(t)
	if info, err := os.Stat(f.state.Dir()); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the drops lie in %v (%v)", info, err)
	}
	for text, want := range map[string]string{"2\n": "has format 2", "mine": "no format number"} {
		check(t, os.WriteFile(filepath.Join(f.home, "format"), []byte(text), 0o600))
		if _, err := OpenState(f.home, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with the format %q: %v", text, err)
		}
	}
}

func TestWhichNamesAreVisible(t *testing.T) {
	for p, want := range map[Path]bool{
		"drop/a": true, "drop/tmp_a": true, "drop/_col=1/a": true, "drop/x.tmp/a": true, "drop/a.partial.parquet": true,
		"drop/_col=1": false, "drop/.a/b": false, "drop/a/_SUCCESS": false, "drop/a.crc": false, "stage/job/a": false,
	} {
		if p.visible() != want {
			t.Errorf("%s: want visible to be %t", p, want)
		}
	}
	if Path("stage/_job/a").waits() || !Path("stage/job/_a/b").waits() {
		t.Error("only the names inside a job may make it wait")
	}
}

func TestSpansAgreeWithABitmap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var s spans
	var written [65]bool
	for range 5000 {
		start := random.Int64N(64)
		if end := min(64, start+random.Int64N(8)); random.IntN(40) > 0 {
			s = s.add(start, end)
			copy(written[start:end], slices.Repeat([]bool{true}, 8))
		} else {
			s = s.cut(start)
			clear(written[start:])
		}
		if want := slices.Index(written[:], false); s.prefix() != int64(want) {
			t.Fatalf("%v has the prefix %d, want %d", s, s.prefix(), want)
		}
	}
}

func TestOnlyTheOpenerHearsOfAnUnfinishedFile(t *testing.T) {
	f := newFixture(t)
	h, content := f.create("drop/a", 1), f.file(1)
	check(t, closeAs(h, 1))
	check(t, h.WriteAt(content[:30], 0))
	check(t, closeAs(h, 2))
	wantErrno(t, closeAs(h, 1), errRefused)
	check(t, h.WriteAt(content[30:], 30))
	check(t, closeAs(h, 2))
	check(t, closeAs(h, 1))
	h.Release()
	f.wantVersion(0)
}

func TestFailureReachesEveryClose(t *testing.T) {
	f := newFixture(t)
	check(t, f.try("drop/first", f.file(1)))
	first, second := f.create("drop/a", 1), f.create("drop/a", 1)
	defer first.Release()
	defer second.Release()
	corrupt := f.file(2)
	copy(corrupt[4:], "\xff\xff\xff\xff")
	check(t, second.WriteAt(corrupt, 0))
	wantErrno(t, closeAs(second, 2), errRefused)
	wantErrno(t, closeAs(second, 1), errRefused)
	wantErrno(t, closeAs(first, 1), errRefused)
	f.wantVersion(0)
}

// rivals has process 1 write a whole file, while another handle of the name is kept from writing.
func rivals(t *testing.T, secondProcess uint32) (f *fixture, first, second *Handle) {
	usual := releasePatience
	t.Cleanup(func() { releasePatience = usual })
	releasePatience = time.Millisecond
	f = newFixture(t)
	first, second = f.create("drop/a", 1), f.create("drop/a", secondProcess)
	t.Cleanup(first.Release)
	t.Cleanup(second.Release)
	check(t, first.WriteAt(f.file(1), 0))
	wantErrno(t, second.WriteAt(f.file(2), 0), syscall.EBUSY)
	return f, first, second
}

func TestTwoProgramsCannotMixTheirBytes(t *testing.T) {
	f, first, second := rivals(t, 2)
	wantErrno(t, f.Truncate("drop/a", 0, Caller{Process: 2}), syscall.EBUSY)
	check(t, closeAs(first, 1))
	wantErrno(t, second.WriteAt(f.file(2), 0), syscall.EPERM)
	f.wantVersion(0)
}

func TestWhatIsLeftLyingIsRejectedInTime(t *testing.T) {
	f := newFixture(t)
	check(t, f.try("drop/empty", nil))
	check(t, f.try("drop/.waiting", f.file(1)))
	for _, dir := range []Path{"drop/done", "drop/running"} {
		check(t, errors.Join(f.Mkdir(dir), f.Mkdir(dir+"/_temporary"), f.try(dir+"/_temporary/a", f.file(2))))
		check(t, f.Move(dir+"/_temporary/a", dir+"/a", true, Caller{}))
	}
	check(t, f.Remove("drop/done/_temporary", Caller{}))
	f.wantNames(Rejected)

	defer func(usual time.Duration) { grace = usual }(grace)
	grace = 0
	f.wantNames(Rejected, "done", "empty")
	f.wantNames(Drop, ".waiting", "done", "running")
	wantErrno(t, f.try("drop/done/_SUCCESS", nil), errRefused)
	check(t, f.try("drop/running/_SUCCESS", nil))
	f.wantVersion(0)
}

func TestNoRejectedFileReplacesAnother(t *testing.T) {
	f := newFixture(t)
	long := Path(strings.Repeat("é", 127))
	for i, name := range []Path{"a.csv", "a.csv", "a.csv.reason.txt", long, long} {
		wantErrno(t, f.try("drop/"+name, fmt.Append(nil, "text", i)), errRefused)
	}
	check(t, f.Mkdir("drop/a.csv"))
	wantErrno(t, f.try("drop/a.csv/b", []byte("text")), errRefused)
	f.wantNames(Rejected, "a.1.csv", "a.2.csv", "a.csv", "a.csv.reason.txt.dropped", string(long[:230]), string(long[:230])+".1")

	f.restart()
	status := f.state.Status()
	if len(status) != 1 || status[0].Table != f.root || status[0].RejectedCount != 6 || status[0].PendingCount != 0 {
		t.Fatalf("the status is %+v", status)
	}
	for _, file := range status[0].Rejected {
		if !strings.Contains(file.Reason, "not a Parquet file") {
			t.Errorf("%s has the reason %q", file.Name, file.Reason)
		}
	}
}

func TestReceiptIsOfItsPartition(t *testing.T) {
	f := newFixture(t)
	check(t, errors.Join(f.Mkdir("drop/day=1"), f.try("drop/day=1/a", f.file(1))))
	check(t, f.Move("drop/day=1", "drop/day=2", true, Caller{}))
	check(t, f.try("drop/day=2/a", f.file(1)))
	f.wantVersion(1)
}

func TestRetryIsRefusedOnceTheLogCannotTell(t *testing.T) {
	f := newFixture(t)
	for id := range int64(103) {
		check(t, f.try(Path(fmt.Sprint("drop/", id)), f.file(id)))
	}
	f.state.Close()
	for version := range 50 {
		check(t, os.Remove(fmt.Sprintf("%s/_delta_log/%020d.json", f.root, version)))
	}
	f.restart()
	check(t, f.try("drop/101", f.file(101)))
	wantErrno(t, f.try("drop/1", f.file(1)), errRefused)
	f.wantVersion(102)
}

func TestIdleInboxHoldsNoDescriptor(t *testing.T) {
	f := newFixture(t)
	check(t, f.try("drop/a", f.file(1)))
	wantErrno(t, f.try("drop/b", []byte("text")), errRefused)
	check(t, errors.Join(f.Mkdir("stage/job"), f.try("stage/job/a", f.file(2)), f.Move("stage/job", "drop/job", true, Caller{})))
	f.state.Close()
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if name, _ := os.Readlink(descriptor); strings.HasPrefix(name, f.home) {
			t.Errorf("%s is open", name)
		}
	}
	if len(f.drafts) > 0 || f.tidyIsDue.Load() {
		t.Errorf("it holds %d drafts, and a timer: %t", len(f.drafts), f.tidyIsDue.Load())
	}
}
