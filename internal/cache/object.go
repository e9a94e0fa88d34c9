package cache

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"sync"
)

// maxCheckAtOnce bounds the bytes that Whole reads to check them. A larger object is checked as it is read.
const maxCheckAtOnce = 32 << 20

// Fetch streams a range of an object.
type Fetch func(ctx context.Context, offset, length int64) (io.ReadCloser, error)

// Object is a copy of an immutable remote object that fills in as ranges are asked for: a sparse
// file, and an index of the pieces that it holds. Where the disk has no room, pieces pass through
// a bounded amount of memory.
type Object struct {
	cache *Cache
	key   Key
	size  int64
	fetch Fetch
	users int // guarded by cache.mu

	mu        sync.Mutex
	attached  bool
	data      *os.File // nil if it could not be opened; fixed while there are users
	index     *os.File
	indexSize int64
	closedAs  stamp
	pieces    []*piece // in order, without overlaps
}

// piece is a range that is on disk, in memory or on its way.
type piece struct {
	offset, end int64
	request     *request      // nil once it has arrived; guarded by Object.mu
	arrived     chan struct{} // closed after err and bytes are set
	err         error
	bytes       []byte // set if the disk had no room
	record      record // it may start before offset, where another process fetched other ranges
	unchecked   bool   // guarded by Object.mu
}

// Object opens the copy with this key, which all its users share. The caller must close it.
func (c *Cache) Object(key Key, size int64, fetch Fetch) *Object {
	c.mu.Lock()
	o, ok := c.objects[key]
	if !ok {
		if o, ok = c.idle.Take(key); !ok {
			o = &Object{cache: c, key: key, size: size, fetch: fetch}
		}
		c.objects[key] = o
	}
	o.users++
	c.mu.Unlock()

	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.attached {
		o.attach()
	}
	return o
}

// Close leaves fetches under way to finish.
func (o *Object) Close() error {
	const bytesPerPiece = 224
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.cache
	c.mu.Lock()
	o.users--
	last := o.users == 0
	if last {
		delete(c.objects, o.key)
		c.idle.Put(o.key, o, int64(len(o.pieces)+2)*bytesPerPiece)
	}
	c.mu.Unlock()
	if last {
		o.detach()
	}
	return nil
}

// Discard forgets bytes that turned out not to be the object's, so that a repaired object is read anew.
func (o *Object) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pieces = nil
	o.rewriteIndex()
}

// ReadAt is that of io.ReaderAt. It fetches what is missing from the range, and no more. The fetch
// goes on if ctx ends, since others may be waiting for it.
func (o *Object) ReadAt(ctx context.Context, p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errors.New("read at a negative offset")
	}
	end := min(offset+int64(len(p)), o.size)
	pieces, err := o.await(ctx, offset, end, true)
	if err != nil {
		return 0, err
	}
	for _, piece := range pieces {
		from := max(piece.offset, offset)
		part := p[from-offset : min(piece.end, end)-offset]
		if piece.bytes != nil {
			copy(part, piece.bytes[from-piece.offset:])
		} else if _, err := o.data.ReadAt(part, from); err != nil {
			o.drop(piece)
			return 0, errors.New("reading the cache: " + err.Error()) // never io.EOF
		}
	}
	if n := int(max(end-offset, 0)); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

// Want starts to fetch what is missing from a range, behind the ranges that readers wait for.
// It reports whether anything was.
func (o *Object) Want(offset, length int64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.request(offset, min(offset+length, o.size))
}

// Await is Want, and then waits for the range.
func (o *Object) Await(ctx context.Context, offset, length int64) error {
	_, err := o.await(ctx, offset, min(offset+length, o.size), false)
	return err
}

// Has reports whether a range can be read without waiting for the store.
func (o *Object) Has(offset, length int64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, ok := o.present(offset, offset+length)
	return ok
}

// Direct returns the file in which a range lies at its own offset, or nil if it is not all there.
// The file is valid until Close.
func (o *Object) Direct(offset, length int64) *os.File {
	return o.onDisk(offset, offset+length, length+2*pieceSize)
}

// Whole returns a file that is exactly the object, or nil. The file is valid until Close.
func (o *Object) Whole() *os.File { return o.onDisk(0, o.size, maxCheckAtOnce) }

func (o *Object) onDisk(offset, end, maxCheck int64) *os.File {
	var unchecked []*piece
	o.mu.Lock()
	pieces, ok := o.present(offset, end)
	for _, p := range pieces {
		ok = ok && p.bytes == nil
		if p.unchecked {
			unchecked = append(unchecked, p)
			maxCheck -= p.end - p.offset
		}
	}
	o.mu.Unlock()
	if !ok || maxCheck < 0 || slices.ContainsFunc(unchecked, o.corrupt) {
		return nil
	}
	return o.data
}

// await returns the pieces that cover a range, arrived and checked.
func (o *Object) await(ctx context.Context, offset, end int64, urgent bool) ([]*piece, error) {
	for {
		o.mu.Lock()
		o.request(offset, end)
		pieces := slices.Clone(o.overlapping(offset, end))
		for _, p := range pieces {
			if urgent && p.request != nil {
				p.request.hurry()
			}
		}
		o.mu.Unlock()

		sound := true
		for _, p := range pieces {
			select {
			case <-p.arrived:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			if p.err != nil {
				return nil, p.err
			}
			sound = !o.corrupt(p) && sound
		}
		if sound {
			return pieces, nil
		}
	}
}

// present returns the pieces that cover a range, if all have arrived. The caller holds mu.
func (o *Object) present(offset, end int64) ([]*piece, bool) {
	pieces := o.overlapping(offset, end)
	for _, p := range pieces {
		if p.offset > offset || p.request != nil {
			return nil, false
		}
		offset = p.end
	}
	return pieces, offset >= end
}

// overlapping returns a part of o.pieces. The caller holds mu.
func (o *Object) overlapping(offset, end int64) []*piece {
	if offset >= end {
		return nil
	}
	rest := o.pieces[o.firstEndingAfter(offset):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].offset >= end })]
}

func (o *Object) firstEndingAfter(offset int64) int {
	return sort.Search(len(o.pieces), func(i int) bool { return o.pieces[i].end > offset })
}

// drop makes a piece's range missing again.
func (o *Object) drop(p *piece) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := o.firstEndingAfter(p.offset); i < len(o.pieces) && o.pieces[i] == p {
		o.pieces = slices.Delete(o.pieces, i, i+1)
	}
}
