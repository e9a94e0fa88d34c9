package cache

import (
	"cmp"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/step"
)

// An index is a sequence of records, to which any process may append. A record is only a claim: it
// counts once the bytes that it names match its checksum. So the two files need no order of
// writing, and no agreement between processes, which all write the same bytes at the same offsets.
type record struct {
	offset, length int64
	checksum       uint64
}

const (
	recordSize   = 24
	maxIndexSize = 64 << 20
	// writeSize keeps the page cache from taking large runs of memory. A virtual machine hands those
	// back to its host when they are free, and filling them again costs more than the extra calls.
	writeSize = 64 << 10
)

func (r record) appendTo(data []byte) []byte {
	data = order.AppendUint64(data, uint64(r.offset))
	return order.AppendUint64(order.AppendUint64(data, uint64(r.length)), r.checksum)
}

func (o *Object) checksum(bytes []byte, offset int64) uint64 {
	return xxh3.HashSeed(bytes, order.Uint64(o.key[:])+uint64(offset))
}

var (
	buffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}
	// longArrived stands for the arrival of every piece read from an index.
	longArrived = func() chan struct{} { done := make(chan struct{}); close(done); return done }()
)

// attach opens the object's files. Without them the object still works, from memory.
// The caller holds mu.
func (o *Object) attach() {
	o.attached = true
	name := o.key.String() + objectSuffix
	data, now, err := o.cache.openEntry(name, os.O_CREATE)
	if err != nil {
		o.pieces = nil
		return
	}
	index, err := o.cache.open(indexName(name), os.O_CREATE|os.O_APPEND)
	var indexNow stamp
	if err == nil {
		indexNow, err = stampOf(index)
	}
	if err == nil && now.size != o.size {
		err = data.Truncate(o.size)
	}
	if err != nil {
		data.Close()
		index.Close()
		o.pieces = nil
		return
	}
	o.data, o.index = data, index
	if now != o.closedAs || indexNow.size != o.indexSize {
		o.load(indexNow.size)
	}
}

// detach closes the object's files. The caller holds mu.
func (o *Object) detach() {
	o.attached = false
	o.closedAs = stamp{}
	if o.data == nil {
		return
	}
	name := o.key.String() + objectSuffix
	if now, err := stampOf(o.data); err == nil {
		o.closedAs = now
	}
	if info, err := o.index.Stat(); err == nil && info.Size() == 0 {
		o.cache.space.unlink(name) // empty files take no blocks, so no limit would bound their number
	}
	o.index.Close()
	o.cache.closeEntry(name, o.data)
	o.data, o.index = nil, nil
}

// load takes the index's records as unchecked pieces. The caller holds mu.
func (o *Object) load(size int64) {
	o.pieces, o.indexSize = nil, size
	data := make([]byte, min(size, maxIndexSize))
	n, _ := o.index.ReadAt(data, 0) // what cannot be read is fetched again
	var records []record
	for data = data[:n]; len(data) >= recordSize; data = data[recordSize:] {
		r := record{int64(order.Uint64(data)), int64(order.Uint64(data[8:])), order.Uint64(data[16:])}
		if r.offset >= 0 && r.length > 0 && r.length <= pieceSize && r.offset <= o.size-r.length {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.offset, b.offset) })
	var covered int64
	for _, r := range records {
		if end := r.offset + r.length; end > covered {
			p := &piece{offset: max(r.offset, covered), end: end, arrived: longArrived, record: r, unchecked: true}
			o.pieces, covered = append(o.pieces, p), end
		}
	}
	if size%recordSize != 0 {
		o.rewriteIndex() // records appended after a torn one could not be read
	}
}

// rewriteIndex leaves only the records of the pieces now held. The caller holds mu.
func (o *Object) rewriteIndex() {
	if o.index == nil {
		return
	}
	var data []byte
	for _, p := range o.pieces {
		if p.request == nil && p.bytes == nil && p.err == nil {
			data = p.record.appendTo(data)
		}
	}
	if o.index.Truncate(0) == nil {
		n, _ := o.index.Write(data) // a lost record costs a fetch
		o.indexSize = int64(n)
	}
}

// corrupt checks an arrived piece if that is still to do, and drops it if it fails.
func (o *Object) corrupt(p *piece) bool {
	o.mu.Lock()
	unchecked := p.unchecked
	o.mu.Unlock()
	if !unchecked {
		return false
	}
	buffer := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buffer)
	bytes := buffer[:p.record.length]
	_, err := io.ReadFull(io.NewSectionReader(o.data, p.record.offset, p.record.length), bytes)
	sound := err == nil && o.checksum(bytes, p.record.offset) == p.record.checksum
	if !sound {
		o.drop(p)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if sound {
		p.unchecked = false
	} else {
		o.rewriteIndex()
	}
	return !sound
}

// store writes a fetched piece and its record.
func (o *Object) store(p *piece, bytes []byte) error {
	if o.data == nil {
		return errNoRoom
	}
	p.record = record{p.offset, int64(len(bytes)), o.checksum(bytes, p.offset)}
	// One block more is for the index, or for the file system's map of a file with many holes.
	return o.cache.space.spend(blocksOf(p.offset, p.record.length)+blockSize, func() error {
		if err := step.Reach("cache.write"); err != nil {
			return err
		}
		into := io.NewOffsetWriter(o.data, p.offset)
		for part := range slices.Chunk(bytes, writeSize) {
			if _, err := into.Write(part); err != nil {
				return err
			}
		}
		if err := step.Reach("cache.index"); err != nil {
			return err
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		n, err := o.index.Write(p.record.appendTo(nil))
		o.indexSize += int64(n)
		return err
	})
}
