package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

// maxReadAll keeps a file that a log names from taking all memory.
const maxReadAll = 1 << 30

// Read streams length bytes from offset, or all the rest if length is negative. A range that passes
// the object's end, or a body that ends early, is an error that matches io.ErrUnexpectedEOF.
func (r *Router) Read(ctx context.Context, at Location, offset, length int64) (*Body, error) {
	body, err := r.readUpTo(ctx, at, offset, length)
	if err != nil {
		return nil, err
	}
	if size := body.Object.Size; offset > size || length > size-offset {
		body.Close()
		return nil, fmt.Errorf("read %s: it has %d bytes, too few for %d at offset %d: %w", at, size, max(length, 0), offset, io.ErrUnexpectedEOF)
	}
	return body, nil
}

func (r *Router) readUpTo(ctx context.Context, at Location, offset, length int64) (*Body, error) {
	return inEitherReading(at, func(at Location) (*Body, error) {
		op := r.begin("read", at)
		if offset < 0 {
			return nil, op.end(fmt.Errorf("the offset %d is negative", offset))
		}
		length = min(length, math.MaxInt64-offset)
		s, err := r.storeFor(at)
		if err != nil {
			return nil, op.end(err)
		}
		body, err := s.read(ctx, at.Key, offset, length)
		if err != nil {
			return nil, op.end(err)
		}
		body.ReadCloser = &observedBody{body: body.ReadCloser, op: op}
		return body, nil
	})
}

// observedBody ends the operation of a read when it is closed.
type observedBody struct {
	body   io.ReadCloser
	op     operation
	failed error
	closed sync.Once
}

func (b *observedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.op.bytes += int64(n)
	if err == nil || err == io.EOF { // a wrapped EOF is a broken connection
		return n, err
	}
	b.failed = err
	return n, b.op.describe(err)
}

func (b *observedBody) Close() error {
	b.closed.Do(func() {
		b.body.Close()
		_ = b.op.end(b.failed) // Read has returned it
	})
	return nil
}

// ReadAll returns a whole object, of at most 1 GiB.
func (r *Router) ReadAll(ctx context.Context, at Location) ([]byte, error) {
	body, err := r.Read(ctx, at, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if body.Object.Size > maxReadAll {
		return nil, fmt.Errorf("read %s: it has %d bytes, and the limit is %d", at, body.Object.Size, maxReadAll)
	}
	content := make([]byte, body.Object.Size)
	if _, err := io.ReadFull(body, content); err != nil {
		return nil, err
	}
	return content, nil
}

// File is an object open for random access.
type File interface {
	io.ReaderAt
	io.Closer
}

// Open gives random access to an object until ctx ends. A local object is an *os.File, and always a
// regular one. For any other, Open makes no request and each ReadAt makes one, which fails if the
// object has changed since the first.
func (r *Router) Open(ctx context.Context, at Location) (File, error) {
	if !at.IsLocal() {
		return &remoteFile{ctx: ctx, router: r, at: at}, nil
	}
	return inEitherReading(at, func(at Location) (File, error) {
		file, _, err := r.local.open(at.Key)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", at, err)
		}
		return file, nil
	})
}

var errChanged = errors.New("it was replaced while it was being read")

type remoteFile struct {
	ctx    context.Context
	router *Router
	at     Location

	first    sync.Once
	revision string
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	body, err := f.router.readUpTo(f.ctx, f.at, offset, int64(len(p)))
	if err != nil {
		return 0, err
	}
	defer body.Close()
	f.first.Do(func() { f.revision = body.Object.Revision })
	if body.Object.Revision != f.revision {
		return 0, fmt.Errorf("read %s: %w", f.at, errChanged)
	}
	n, err := io.ReadFull(body, p[:available(body.Object.Size, offset, int64(len(p)))])
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (*remoteFile) Close() error { return nil }
