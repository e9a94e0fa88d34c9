package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
	"uuid"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/step"
)

const (
	// A blob's file is its bytes, its note, the note's length, and a checksum of all that.
	trailerSize = 16
	maxNoteSize = 1 << 30
	// linger is how long a blob that the cache could not keep outlives its last user. Readers open
	// a file several times.
	linger = 10 * time.Second
)

// Build writes a blob's bytes and returns a note to keep with them.
type Build func(ctx context.Context, into *Scratch) (note []byte, err error)

// Blob is a file that was built whole. Two builds under one key need not give the same bytes, but
// all who have a key open share one build.
type Blob struct {
	cache *Cache
	key   Key
	users int // guarded by cache.mu

	ready    chan struct{} // closed after the fields below are set
	err      error
	file     *os.File
	note     []byte
	checksum uint64
	unkept   bool
	nameless int64 // its part of space.nameless
}

// Blob opens the blob with this key, building it if the cache has no sound one. The build goes on if
// ctx ends, since others may be waiting for it. The caller must close the result.
func (c *Cache) Blob(ctx context.Context, key Key, build Build) (*Blob, error) {
	c.mu.Lock()
	b, shared := c.blobs[key]
	if !shared {
		b = &Blob{cache: c, key: key, users: 1, ready: make(chan struct{})}
		c.blobs[key] = b
	}
	b.users++
	c.mu.Unlock()
	if !shared {
		c.Go(func(ctx context.Context) {
			if !b.load() {
				b.err = b.build(ctx, build)
			}
			if b.err != nil {
				c.mu.Lock()
				delete(c.blobs, key) // the next caller tries again
				c.mu.Unlock()
			}
			close(b.ready)
			b.release()
		})
	}
	select {
	case <-b.ready:
		if b.err != nil {
			return nil, b.err
		}
		return b, nil
	case <-ctx.Done():
		b.release()
		return nil, ctx.Err()
	}
}

// File holds the built bytes at the offsets where they were written. It is valid until Close.
func (b *Blob) File() *os.File { return b.file }

// Note is what the build returned. It is shared: do not change it.
func (b *Blob) Note() []byte { return b.note }

// Checksum tells different builds apart.
func (b *Blob) Checksum() uint64 { return b.checksum }

// Close lets the blob be evicted once no one else has it open.
func (b *Blob) Close() error {
	if !b.unkept {
		b.release()
		return nil
	}
	// This use passes to a slot that holds one blob, so that at most one lingers past the limit.
	use := &struct{ *Blob }{b}
	if previous := b.cache.lingering.Swap(use); previous != nil {
		previous.release()
	}
	time.AfterFunc(linger, func() {
		if b.cache.lingering.CompareAndSwap(use, nil) {
			b.release()
		}
	})
	return nil
}

func (b *Blob) release() {
	c := b.cache
	c.mu.Lock()
	b.users--
	last := b.users == 0 && b.err == nil
	if last {
		delete(c.blobs, b.key)
	}
	c.mu.Unlock()
	if last {
		c.space.nameless.Add(-b.nameless)
		c.closeEntry(b.name(), b.file)
	}
}

func (b *Blob) name() string { return b.key.String() + blobSuffix }

// load opens the blob on disk, and deletes it if it is not sound.
func (b *Blob) load() bool {
	file, now, err := b.cache.openEntry(b.name(), 0)
	if err != nil {
		return false
	}
	if b.file = file; b.readTrailer(now) {
		b.cache.checked.Put(b.key, now, 0)
		return true
	}
	file.Close()
	b.cache.space.unlink(b.name())
	return false
}

func (b *Blob) readTrailer(now stamp) (sound bool) {
	var trailer [trailerSize]byte
	if _, err := b.file.ReadAt(trailer[:], now.size-trailerSize); err != nil {
		return false
	}
	noteSize := order.Uint64(trailer[:])
	b.checksum = order.Uint64(trailer[8:])
	if checked, _ := b.cache.checked.Get(b.key); checked != now {
		if checksum, err := b.sum(now.size - 8); err != nil || checksum != b.checksum {
			return false
		}
	}
	if noteSize > maxNoteSize {
		return false
	}
	b.note = make([]byte, noteSize)
	_, err := b.file.ReadAt(b.note, now.size-trailerSize-int64(noteSize))
	return err == nil
}

func (b *Blob) sum(length int64) (uint64, error) {
	buffer := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buffer)
	hash := xxh3.NewSeed(order.Uint64(b.key[:]))
	_, err := io.CopyBuffer(hash, io.NewSectionReader(b.file, 0, length), buffer[:])
	return hash.Sum64(), err
}

func (b *Blob) build(ctx context.Context, build Build) error {
	c := b.cache
	scratch := &Scratch{space: c.space, name: uuid.NewV4().String() + buildingSuffix}
	var err error
	if scratch.file, _, err = c.openEntry(scratch.name, os.O_CREATE|os.O_EXCL); err != nil {
		c.space.relieve(err)
		return fmt.Errorf("writing to the cache: %w", err)
	}
	b.file = scratch.file
	if b.note, err = build(ctx, scratch); err == nil {
		err = b.seal(scratch)
	}
	if scratch.nameless {
		b.nameless = scratch.written
	}
	if err != nil {
		c.space.nameless.Add(-b.nameless)
		c.space.unlink(scratch.name)
		b.file.Close()
		return err
	}
	// A blob that has lost its name, for lack of room or to a wipe, still serves those who have it open.
	if step.Reach("cache.publish") != nil || c.space.rename(scratch.name, b.name()) != nil {
		c.space.unlink(scratch.name)
		b.unkept = true
	} else if now, err := stampOf(b.file); err == nil {
		c.checked.Put(b.key, now, 0)
	}
	return nil
}

func (b *Blob) seal(scratch *Scratch) error {
	now, err := stampOf(b.file)
	if err != nil {
		return err
	}
	tail := io.NewOffsetWriter(scratch, now.size)
	if _, err := tail.Write(order.AppendUint64(b.note[:len(b.note):len(b.note)], uint64(len(b.note)))); err != nil {
		return err
	}
	if b.checksum, err = b.sum(now.size + int64(len(b.note)) + 8); err != nil {
		return err
	}
	_, err = tail.Write(order.AppendUint64(nil, b.checksum))
	return err
}

// Scratch is a blob being built. It is safe for concurrent use.
type Scratch struct {
	space *space
	name  string
	file  *os.File

	mu       sync.Mutex
	written  int64
	nameless bool
}

// WriteAt goes on in a file with no name if the blob outgrows the cache, because a reader is waiting
// and the bytes can come from nowhere else. Its space returns when it is closed, even by a crash.
func (s *Scratch) WriteAt(p []byte, offset int64) (n int, err error) {
	write := func() (err error) {
		if err = step.Reach("cache.build"); err == nil {
			n, err = s.file.WriteAt(p, offset)
		}
		return err
	}
	bytes := blocksOf(offset, int64(len(p)))
	if s.count(bytes) {
		s.space.evict(s.space.capacity())
		err = write()
	} else if err = s.space.spend(bytes, write); errors.Is(err, errNoRoom) {
		s.dropName()
		err = write()
	}
	if err != nil {
		return n, fmt.Errorf("writing to the cache: %w", err)
	}
	return n, nil
}

func (s *Scratch) count(bytes int64) (nameless bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written += bytes; s.nameless {
		s.space.nameless.Add(bytes)
	}
	return s.nameless
}

func (s *Scratch) dropName() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.nameless {
		s.nameless = true
		s.space.nameless.Add(s.written)
		s.space.unlink(s.name)
	}
}

// Truncate changes the length of the bytes written so far.
func (s *Scratch) Truncate(size int64) error { return s.file.Truncate(size) }
