package cache

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

var check = testenv.Check

func openCache(t testing.TB, dir string, limit int64) *Cache {
	t.Helper()
	c, err := Open(dir, limit)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

// source is a remote object that counts what is asked of it.
type source struct {
	key             Key
	data            []byte
	requests, bytes atomic.Int64
	wrap            func(io.Reader) io.Reader
}

func newSource(seed byte, size int) *source {
	s := &source{key: Key{seed}, data: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(s.data)
	return s
}

func (s *source) open(c *Cache) *Object {
	return c.Object(s.key, int64(len(s.data)), func(_ context.Context, offset, length int64) (io.ReadCloser, error) {
		s.requests.Add(1)
		s.bytes.Add(length)
		var body io.Reader = bytes.NewReader(s.data[offset : offset+length])
		if s.wrap != nil {
			body = s.wrap(body)
		}
		return io.NopCloser(body), nil
	})
}

// readRange may be called from any goroutine.
func (s *source) readRange(t testing.TB, o *Object, offset, length int) {
	t.Helper()
	got := make([]byte, length)
	if _, err := o.ReadAt(t.Context(), got, int64(offset)); err != nil {
		t.Errorf("reading %d bytes at %d: %v", length, offset, err)
	} else if !bytes.Equal(got, s.data[offset:offset+length]) {
		t.Errorf("wrong bytes in %d at %d", length, offset)
	}
}

// scan reads the whole object, and returns the bytes that this fetched.
func (s *source) scan(t testing.TB, c *Cache) int64 {
	t.Helper()
	before := s.bytes.Load()
	o := s.open(c)
	for offset := 0; offset < len(s.data); offset += 1 << 20 {
		s.readRange(t, o, offset, min(1<<20, len(s.data)-offset))
	}
	closeAndSettle(o)
	return s.bytes.Load() - before
}

// closeAndSettle is the last close, which a request that has delivered its bytes might otherwise make.
func closeAndSettle(o *Object) {
	for alone := false; !alone; {
		o.cache.mu.Lock()
		alone = o.users == 1
		o.cache.mu.Unlock()
	}
	o.Close()
}

func diskUsage(dir string) (total int64) {
	_ = filepath.Walk(filepath.Join(dir, entriesDir), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += diskBytes(info)
		}
		return nil
	})
	return total
}

func entryPath(dir string, key Key, suffix string) string {
	return filepath.Join(dir, entriesDir, key.String()+suffix)
}

func TestLeastRecentlyUsedLeavesFirstAcrossRestarts(t *testing.T) {
	dir := t.TempDir()
	a, b, c := newSource(1, 1<<20), newSource(2, 1<<20), newSource(3, 1<<20)
	first := openCache(t, dir, 5<<19)
	a.scan(t, first)
	b.scan(t, first)
	a.scan(t, first)
	first.Close()

	second := openCache(t, dir, 5<<19)
	c.scan(t, second)
	if fetched := a.scan(t, second); fetched != 0 {
		t.Errorf("the recently used object was evicted: %d bytes fetched", fetched)
	}
	if b.scan(t, second) == 0 {
		t.Error("the least recently used object stayed")
	}
}

func TestCachesSharingADirectoryKeepOneLimit(t *testing.T) {
	const limit = 8 << 20
	dir := t.TempDir()
	var readers sync.WaitGroup
	for process := range 3 {
		c := openCache(t, dir, limit)
		readers.Go(func() {
			for i := range 14 {
				newSource(byte(process*7+i), 1<<20+i).scan(t, c)
				// With the ledger locked no one starts a write, so the walk cannot count both an
				// evicted entry and what took its place.
				_ = c.space.update(func(*ledger) {
					if used := diskUsage(dir); used > limit {
						t.Errorf("%d bytes on disk, over the limit", used)
					}
				})
			}
		})
	}
	readers.Wait()
	if used := diskUsage(dir); used < limit/2 {
		t.Errorf("only %d bytes were kept", used)
	}
}

func TestSmallerLimitAppliesAtStart(t *testing.T) {
	dir := t.TempDir()
	large := openCache(t, dir, 1<<30)
	for i := range 6 {
		newSource(byte(i), 1<<20).scan(t, large)
	}
	large.Close()
	check(t, os.WriteFile(filepath.Join(dir, entriesDir, ledgerName), make([]byte, 24), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "notes.txt"), []byte("the user's"), 0o600))

	small := openCache(t, dir, 3<<20)
	small.running.Wait()
	onDisk := diskUsage(dir)
	if used, _ := small.Usage(); onDisk > 3<<20 || onDisk < 2<<20 || used != onDisk {
		t.Errorf("%d bytes on disk, %d reported", onDisk, used)
	}
	_, err := os.Stat(filepath.Join(dir, "notes.txt"))
	check(t, err)
}

func TestEntryInUseIsNotEvicted(t *testing.T) {
	dir := t.TempDir()
	mine, other := openCache(t, dir, 3<<20), openCache(t, dir, 3<<20)
	held := newSource(1, 1<<20)
	held.scan(t, mine)
	defer held.open(mine).Close()
	for i := range 5 {
		newSource(byte(2+i), 1<<20).scan(t, other)
	}
	if fetched := held.scan(t, other); fetched != 0 {
		t.Errorf("%d bytes of an open entry were evicted", fetched)
	}
}

func TestWipeWhileOpen(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	c := openCache(t, dir, 1<<30)
	c.running.Wait()
	s := newSource(1, 3<<20)
	o := s.open(c)
	s.readRange(t, o, 0, 1<<20)
	check(t, os.RemoveAll(dir))
	s.readRange(t, o, 0, 3<<20)
	closeAndSettle(o)
	s.scan(t, c)
	if fetched := s.scan(t, openCache(t, dir, 1<<30)); fetched != 0 {
		t.Errorf("nothing was kept after the wipe: %d bytes fetched", fetched)
	}
}

func TestEverythingIsPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	c := openCache(t, dir, 1<<30)
	newSource(1, 100).scan(t, c)
	buildBlob(t, c, Key{2}, []byte("bytes")).Close()
	c.LoadSizes().Keep(Key{3}, 1)
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))

	planted := t.TempDir()
	check(t, os.Symlink(t.TempDir(), filepath.Join(planted, entriesDir)))
	if _, err := Open(planted, 1<<30); err == nil {
		t.Error("a symbolic link was taken for the cache's own directory")
	}
}

func TestSizesOutlastTheProcessAndATornRecord(t *testing.T) {
	dir := t.TempDir()
	openCache(t, dir, 1<<20).LoadSizes().Keep(Key{1}, 42)
	file, err := os.OpenFile(filepath.Join(dir, entriesDir, sizesName), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	defer file.Close()
	_, err = file.WriteString("torn")
	check(t, err)

	sizes := openCache(t, dir, 1<<20).LoadSizes()
	if size, _ := sizes.Get(Key{1}); size != 42 {
		t.Errorf("size %d, want 42", size)
	}
	sizes.Keep(Key{2}, 7)
	if size, _ := openCache(t, dir, 1<<20).LoadSizes().Get(Key{2}); size != 7 {
		t.Errorf("size %d after a torn record, want 7", size)
	}
}

func TestMemoryEvictsByBytes(t *testing.T) {
	var evicted []string
	m := NewMemory(2*(1000+entryOverhead), func(key string, _ int) { evicted = append(evicted, key) })
	m.Put("a", 1, 1000)
	m.Put("b", 2, 1000)
	m.Put("b", 2, 1000)
	m.Get("a")
	m.Put("c", 3, 1000)
	if _, kept := m.Take("a"); !kept || len(evicted) != 1 || evicted[0] != "b" {
		t.Errorf("evicted %v, want b alone", evicted)
	}
}
