// Package storage reaches local disk, S3, GCS and Azure through one small interface, and decides
// which references in a log may be followed, and with which credentials.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"
)

// Object is a file or a folder in a store.
type Object struct {
	Name    string // the last part of its key
	Size    int64
	ModTime time.Time
	IsDir   bool
	// Revision differs when an object of the same key is written again with other content.
	Revision string
}

// Body streams part of an object. It ends with io.EOF only after the last byte that was asked for.
type Body struct {
	io.ReadCloser
	// Object describes the whole object, so that its length can be checked with no second request.
	Object Object
}

// ErrUnknownOutcome marks a write that may or may not have taken effect.
var ErrUnknownOutcome = errors.New("the store did not confirm the write")

// store is one backend. An error matches fs.ErrNotExist only when the store said that the object is
// absent. The methods are described on Router, except that read cuts a range off at the object's end.
type store interface {
	stat(ctx context.Context, key string) (Object, error)
	read(ctx context.Context, key string, offset, length int64) (*Body, error)
	list(ctx context.Context, dir, after string) iter.Seq2[Object, error]
	create(ctx context.Context, key string, body io.ReaderAt, size int64) error
	replace(ctx context.Context, key string, body []byte) error
	remove(ctx context.Context, key string) error
}

// unknownOutcome keeps only the text of cause, so that it cannot be taken for a definite answer.
func unknownOutcome(cause error) error {
	return fmt.Errorf("%w: %s", ErrUnknownOutcome, cause.Error())
}

// available is how much of a range an object of the given size holds.
func available(size, offset, length int64) int64 {
	rest := max(size-offset, 0)
	if length < 0 {
		return rest
	}
	return min(rest, length)
}

// exactReader turns an end before the expected length into an error.
type exactReader struct {
	io.ReadCloser
	left int64
}

func (r *exactReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.ReadCloser.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	if r.left == 0 {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// exactSection reads size bytes of body, and fails if it has fewer.
func exactSection(body io.ReaderAt, offset, size int64) io.Reader {
	return &exactReader{io.NopCloser(io.NewSectionReader(body, offset, size)), size}
}
