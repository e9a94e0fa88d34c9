// Package storage reaches local disk, S3, GCS and Azure through one small interface, and decides
// which references in a log may be followed, and with which credentials.
package storage

import (
	"context"
	"errors"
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
	// Revision differs when an object of the same key is written again.
	Revision string
}

// ErrUnknownOutcome marks a write that may or may not have taken effect.
var ErrUnknownOutcome = errors.New("the store did not confirm the write")

// store is one backend. An error matches fs.ErrNotExist only when the store said that the object is
// absent. The methods are described on Router.
type store interface {
	stat(ctx context.Context, key string) (Object, error)
	read(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	list(ctx context.Context, dir, after string) iter.Seq2[Object, error]
	create(ctx context.Context, key string, body io.ReaderAt, size int64) error
	replace(ctx context.Context, key string, body []byte) error
	remove(ctx context.Context, key string) error
}
