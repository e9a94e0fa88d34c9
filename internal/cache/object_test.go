package cache

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
)

func TestConcurrentReadersFetchEachByteOnce(t *testing.T) {
	c := openCache(t, t.TempDir(), 1<<30)
	s := newSource(1, 5<<20+17)
	var readers sync.WaitGroup
	for seed := range uint64(8) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 20 {
				o := s.open(c)
				offset := random.IntN(len(s.data))
				o.Want(int64(random.IntN(len(s.data))), 100_000)
				s.readRange(t, o, offset, random.IntN(min(len(s.data)-offset, 700_000)))
				o.Close()
			}
		})
	}
	readers.Wait()
	s.scan(t, c)
	if fetched := s.bytes.Load(); fetched != int64(len(s.data)) {
		t.Errorf("fetched %d bytes of an object of %d", fetched, len(s.data))
	}
}

func TestWholeOnlyOnceComplete(t *testing.T) {
	dir := t.TempDir()
	s := newSource(1, 2<<20)
	o := s.open(openCache(t, dir, 1<<30))
	s.readRange(t, o, 1, len(s.data)-1)
	if o.Whole() != nil || o.Direct(0, 10) != nil || o.Direct(1, 10) == nil {
		t.Error("the first byte is missing, and no other")
	}
	s.readRange(t, o, 0, 1)
	o.Close()

	o = s.open(openCache(t, dir, 1<<30))
	defer o.Close()
	got, err := io.ReadAll(o.Whole())
	if err != nil || !bytes.Equal(got, s.data) {
		t.Errorf("the whole file differs from the object: %v", err)
	}
}

// gate is a body that stalls until it is opened.
type gate chan struct{}

func (g gate) Read([]byte) (int, error) { <-g; return 0, io.EOF }

func TestLargeRangeIsSplitAndHandedOverAsItArrives(t *testing.T) {
	s := newSource(1, 8<<20)
	stalled := make(gate)
	s.wrap = func(body io.Reader) io.Reader { return io.MultiReader(io.LimitReader(body, pieceSize), stalled, body) }
	o := s.open(openCache(t, t.TempDir(), 1<<30))
	defer o.Close()
	o.Want(0, 8<<20)
	for offset := 0; offset < 8<<20; offset += 8 << 20 / splitWays {
		s.readRange(t, o, offset, pieceSize)
	}
	close(stalled)
	s.readRange(t, o, 0, 8<<20)
	if requests := s.requests.Load(); requests != splitWays {
		t.Errorf("%d requests, want %d", requests, splitWays)
	}
}

func TestReaderOvertakesQueuedRequests(t *testing.T) {
	c := openCache(t, t.TempDir(), 1<<30)
	check(t, c.inFlight.Acquire(t.Context(), maxInFlight))
	s := newSource(1, 100)
	o := s.open(c)
	defer o.Close()
	o.Want(0, 100)
	s.readRange(t, o, 0, 100)
}

func TestBrokenResponseFailsTheReadAndNotTheNext(t *testing.T) {
	reset := errors.New("reset")
	for want, ending := range map[error]io.Reader{reset: iotest.ErrReader(reset), io.ErrUnexpectedEOF: bytes.NewReader(nil)} {
		s := newSource(1, 1<<20)
		var mended atomic.Bool
		s.wrap = func(body io.Reader) io.Reader {
			if mended.Load() {
				return body
			}
			return io.MultiReader(io.LimitReader(body, pieceSize), ending)
		}
		c := openCache(t, t.TempDir(), 1<<30)
		o := s.open(c)
		if _, err := o.ReadAt(t.Context(), make([]byte, 1<<20), 0); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		o.Close()
		mended.Store(true)
		if fetched := s.scan(t, c); fetched != pieceSize {
			t.Errorf("fetched %d bytes, want only the lost piece", fetched)
		}
	}
}

func TestObjectLargerThanTheCache(t *testing.T) {
	for _, limit := range []int64{0, 2 << 20} {
		dir := t.TempDir()
		c := openCache(t, dir, limit)
		s := newSource(1, 10<<20)
		if fetched := s.scan(t, c); fetched != 10<<20 {
			t.Errorf("fetched %d bytes", fetched)
		}
		if used := diskUsage(dir); used > max(limit, 2*blockSize) {
			t.Errorf("%d bytes on disk with a limit of %d", used, limit)
		}
		o := s.open(c)
		if o.Whole() != nil {
			t.Error("a file with holes was given as whole")
		}
		o.Close()
	}
}

// damages are what a power loss or a stray write can do to a file.
var damages = map[string]func([]byte) []byte{
	"flipped bit":  func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
	"flipped last": func(data []byte) []byte { data[len(data)-1] ^= 1; return data },
	"zeroed":       func(data []byte) []byte { clear(data); return data },
	"ones":         func(data []byte) []byte { return bytes.Repeat([]byte{0xff}, len(data)) },
	"cut short":    func(data []byte) []byte { return data[:len(data)/2-1] },
	"emptied":      func([]byte) []byte { return nil },
	"extended":     func(data []byte) []byte { return append(data, "more"...) },
}

func damage(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, change(data), 0o600))
	info, err := os.Stat(path)
	check(t, err)
	// Within one tick of the clock, older kernels would leave the time as it was.
	check(t, os.Chtimes(path, info.ModTime(), info.ModTime().Add(1)))
}

func TestDamagedObjectGivesRightBytesAndHeals(t *testing.T) {
	for name, change := range damages {
		for _, suffix := range []string{objectSuffix, indexSuffix} {
			for _, restart := range []bool{false, true} {
				t.Run(name+suffix, func(t *testing.T) {
					dir := t.TempDir()
					c := openCache(t, dir, 1<<30)
					s := newSource(1, 1<<20+5)
					s.scan(t, c)
					damage(t, entryPath(dir, s.key, suffix), change)
					if restart {
						c = openCache(t, dir, 1<<30)
					}
					o := s.open(c)
					if whole := o.Whole(); whole != nil {
						if got, _ := io.ReadAll(whole); !bytes.Equal(got, s.data) {
							t.Error("damaged bytes were given as the whole file")
						}
					}
					o.Close()
					s.scan(t, c)
					s.scan(t, openCache(t, dir, 1<<30))
					if fetched := s.scan(t, openCache(t, dir, 1<<30)); fetched != 0 {
						t.Errorf("it did not heal: %d bytes fetched", fetched)
					}
				})
			}
		}
	}
}

func TestProcessesFillOneObjectWithDifferentRanges(t *testing.T) {
	dir := t.TempDir()
	s := newSource(1, 2<<20)
	a, b := s.open(openCache(t, dir, 1<<30)), s.open(openCache(t, dir, 1<<30))
	s.readRange(t, a, 0, 1_300_000)
	s.readRange(t, b, 700_001, len(s.data)-700_001)
	closeAndSettle(a)
	closeAndSettle(b)
	if fetched := s.scan(t, a.cache); fetched != 0 {
		t.Errorf("%d bytes that the other had were fetched again", fetched)
	}
}

func FuzzIndex(f *testing.F) {
	s := newSource(1, 5000)
	f.Add(record{0, 5000, 1}.appendTo(record{4000, 1 << 62, 1}.appendTo(nil)))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, index []byte) {
		c := openCache(t, dir, 1<<30)
		check(t, os.WriteFile(entryPath(dir, s.key, objectSuffix), index, 0o600))
		check(t, os.WriteFile(entryPath(dir, s.key, indexSuffix), index, 0o600))
		s.scan(t, c)
	})
}
