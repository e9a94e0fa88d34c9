package cache

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

func writing(data []byte) Build {
	return func(_ context.Context, into *Scratch) ([]byte, error) {
		_, err := into.WriteAt(data, 0)
		return []byte("note"), err
	}
}

func buildBlob(t *testing.T, c *Cache, key Key, data []byte) *Blob {
	t.Helper()
	b, err := c.Blob(t.Context(), key, writing(data))
	check(t, err)
	return b
}

func wantBlob(t *testing.T, b *Blob, want []byte) {
	t.Helper()
	defer b.Close()
	got := make([]byte, len(want))
	if _, err := b.File().ReadAt(got, 0); err != nil || !bytes.Equal(got, want) || string(b.Note()) != "note" {
		t.Errorf("the blob holds other bytes, with the note %q: %v", b.Note(), err)
	}
}

func TestBlobIsBuiltOnceAndOutlastsTheProcess(t *testing.T) {
	dir := t.TempDir()
	c := openCache(t, dir, 1<<30)
	var builds atomic.Int64
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			b, err := c.Blob(t.Context(), Key{1}, func(ctx context.Context, into *Scratch) ([]byte, error) {
				builds.Add(1)
				return writing([]byte("first"))(ctx, into)
			})
			if err != nil {
				t.Error(err)
				return
			}
			wantBlob(t, b, []byte("first"))
		})
	}
	readers.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
	wantBlob(t, buildBlob(t, openCache(t, dir, 1<<30), Key{1}, []byte("other")), []byte("first"))
}

func TestOpensShareOneBuildThroughAWipe(t *testing.T) {
	dir := t.TempDir()
	c := openCache(t, dir, 1<<30)
	c.running.Wait()
	held := buildBlob(t, c, Key{1}, []byte("first"))
	check(t, os.RemoveAll(filepath.Join(dir, entriesDir)))
	wantBlob(t, buildBlob(t, c, Key{1}, []byte("other")), []byte("first"))
	c.running.Wait()
	held.Close()

	rebuilt := buildBlob(t, c, Key{1}, []byte("other"))
	if rebuilt.Checksum() == held.Checksum() {
		t.Error("different builds have one checksum")
	}
	wantBlob(t, rebuilt, []byte("other"))
}

func TestFailedBuildLeavesNothingAndIsTriedAgain(t *testing.T) {
	dir := t.TempDir()
	c := openCache(t, dir, 1<<30)
	failure := errors.New("failure")
	_, err := c.Blob(t.Context(), Key{1}, func(ctx context.Context, into *Scratch) ([]byte, error) {
		_, err := writing(make([]byte, 1<<20))(ctx, into)
		return nil, errors.Join(err, failure)
	})
	if used := diskUsage(dir); !errors.Is(err, failure) || used > 2*blockSize {
		t.Errorf("got %v, with %d bytes left on disk", err, used)
	}
	wantBlob(t, buildBlob(t, c, Key{1}, []byte("second")), []byte("second"))
}

func TestBuildOutlastsAnImpatientCaller(t *testing.T) {
	c := openCache(t, t.TempDir(), 1<<30)
	impatient, cancel := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	_, err := c.Blob(impatient, Key{1}, func(ctx context.Context, into *Scratch) ([]byte, error) {
		cancel()
		<-proceed
		return writing([]byte("first"))(ctx, into)
	})
	close(proceed)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantBlob(t, buildBlob(t, c, Key{1}, []byte("other")), []byte("first"))
}

func TestBlobLargerThanTheCacheTakesItsPlaceWhileInUse(t *testing.T) {
	const limit, size = 1 << 20, 3 << 20
	dir := t.TempDir()
	c := openCache(t, dir, limit)
	data, other := newSource(1, size).data, newSource(2, limit/2)
	other.scan(t, c)
	wantBlob(t, buildBlob(t, c, Key{1}, data), data)
	wantBlob(t, buildBlob(t, c, Key{1}, []byte("a reopen must not build again")), data)
	other.scan(t, c)
	if counted, _ := c.Usage(); counted < size || diskUsage(dir) > limit/8 {
		t.Errorf("%d bytes are counted, and %d are on disk beside the blob", counted, diskUsage(dir))
	}

	c.lingering.Swap(nil).release()
	other.scan(t, c)
	if counted, _ := c.Usage(); counted > limit || other.scan(t, c) > 0 {
		t.Errorf("afterwards %d bytes are counted, or nothing is kept", counted)
	}
}

func TestDamagedBlobIsBuiltAgain(t *testing.T) {
	data := newSource(1, 100_000).data
	for name, change := range damages {
		for _, restart := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				dir := t.TempDir()
				c := openCache(t, dir, 1<<30)
				buildBlob(t, c, Key{1}, data).Close()
				c.running.Wait()
				damage(t, entryPath(dir, Key{1}, blobSuffix), change)
				if restart {
					c = openCache(t, dir, 1<<30)
				}
				wantBlob(t, buildBlob(t, c, Key{1}, data), data)
			})
		}
	}
}
