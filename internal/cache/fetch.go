package cache

import (
	"context"
	"errors"
	"io"
	"slices"
)

const (
	// pieceSize is the unit in which a response is checksummed and handed to readers.
	pieceSize = 512 << 10
	// A range is split into about splitWays requests, each within these sizes.
	splitWays  = 4
	minRequest = 1 << 20
	maxRequest = 8 << 20
	// maxInFlight is in bytes. A small request counts as minRequest, so at most 64 run.
	maxInFlight = 64 * minRequest
	// maxUnstored bounds the memory for pieces that the disk had no room for.
	maxUnstored = 64 << 20
)

// request fetches adjacent pieces.
type request struct {
	pieces []*piece
	queued context.Context // ends when a reader waits for one of the pieces
	hurry  context.CancelFunc
}

// request starts fetches for the gaps in a range, and reports whether it had any. The caller holds mu.
func (o *Object) request(offset, end int64) (started bool) {
	for offset < end {
		i := o.firstEndingAfter(offset)
		gapEnd := end
		if i < len(o.pieces) {
			if o.pieces[i].offset <= offset {
				offset = o.pieces[i].end
				continue
			}
			gapEnd = min(end, o.pieces[i].offset)
		}
		o.pieces = slices.Insert(o.pieces, i, o.fetchGap(offset, gapEnd)...)
		offset, started = gapEnd, true
	}
	return started
}

func (o *Object) fetchGap(offset, end int64) (pieces []*piece) {
	perRequest := (min(max((end-offset)/splitWays, minRequest), maxRequest) + pieceSize - 1) / pieceSize
	for ; offset < end; offset += pieceSize {
		pieces = append(pieces, &piece{offset: offset, end: min(offset+pieceSize, end), arrived: make(chan struct{})})
	}
	c := o.cache
	for part := range slices.Chunk(pieces, int(perRequest)) {
		r := &request{pieces: part}
		r.queued, r.hurry = context.WithCancel(c.ctx)
		for _, p := range part {
			p.request = r
		}
		c.mu.Lock()
		o.users++
		c.mu.Unlock()
		c.Go(func(ctx context.Context) {
			defer o.Close()
			o.run(ctx, r)
		})
	}
	return pieces
}

func (o *Object) run(ctx context.Context, r *request) {
	defer r.hurry()
	offset := r.pieces[0].offset
	length := r.pieces[len(r.pieces)-1].end - offset
	if weight := max(length, minRequest); o.cache.inFlight.Acquire(r.queued, weight) == nil {
		defer o.cache.inFlight.Release(weight)
	}
	body, err := o.fetch(ctx, offset, length)
	if err == nil {
		defer body.Close()
	}
	buffer := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buffer)
	for _, p := range r.pieces {
		bytes := buffer[:p.end-p.offset]
		if err == nil {
			if _, err = io.ReadFull(body, bytes); errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
		}
		o.deliver(p, bytes, err)
	}
}

func (o *Object) deliver(p *piece, bytes []byte, err error) {
	if p.err = err; err != nil {
		o.drop(p)
	} else if o.store(p, bytes) != nil {
		p.bytes = slices.Clone(bytes)
	}
	o.mu.Lock()
	p.request = nil
	o.mu.Unlock()
	close(p.arrived)
	if p.bytes != nil {
		o.cache.unstored.Put(p, o, int64(len(p.bytes)))
	}
}
