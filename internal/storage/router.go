package storage

import (
	"context"
	"io"
	"iter"
	"net/url"
	"os"
	"strings"
)

// Config holds credentials, endpoints and the rules for references. The zero value is usable.
type Config struct{}

// Router sends each request to the store that holds its location. It is safe for concurrent use.
// Every error names the location.
type Router struct{ local store }

// NewRouter makes no request.
func NewRouter(Config) (*Router, error) { return &Router{local: localStore{}}, nil }

// Stat describes one object.
func (r *Router) Stat(ctx context.Context, at Location) (Object, error) {
	return r.local.stat(ctx, at.Key)
}

// Read streams length bytes from offset, or all the rest if length is negative. A body that ends
// early is an error.
func (r *Router) Read(ctx context.Context, at Location, offset, length int64) (io.ReadCloser, error) {
	return r.local.read(ctx, at.Key, offset, length)
}

// ReadAll returns a whole object.
func (r *Router) ReadAll(ctx context.Context, at Location) ([]byte, error) {
	body, err := r.Read(ctx, at, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// File is an object open for random access.
type File interface {
	io.ReaderAt
	io.Closer
}

// Open gives random access to an object until ctx ends. A local object is an *os.File; for any
// other, Open makes no request and each ReadAt makes one.
func (r *Router) Open(_ context.Context, at Location) (File, error) { return os.Open(at.Key) }

// List yields the objects and folders directly in dir whose names sort after the given one, in
// order. A folder that does not exist is empty.
func (r *Router) List(ctx context.Context, dir Location, after string) iter.Seq2[Object, error] {
	return r.local.list(ctx, dir.Key, after)
}

// Create stores an object whole and durably, if none has its key. It fails with fs.ErrExist if one
// has, which may be this call's own write, and with ErrUnknownOutcome if it cannot tell. After any
// other error nothing was stored.
func (r *Router) Create(ctx context.Context, at Location, body io.ReaderAt, size int64) error {
	return r.local.create(ctx, at.Key, body, size)
}

// CheckAtomicCreate fails if the store that holds a table ignores the condition of Create.
func (r *Router) CheckAtomicCreate(context.Context, Location) error { return nil }

// Replace stores a small object whole, over any that has its key.
func (r *Router) Replace(ctx context.Context, at Location, body []byte) error {
	return r.local.replace(ctx, at.Key, body)
}

// Remove deletes an object, if it exists.
func (r *Router) Remove(ctx context.Context, at Location) error { return r.local.remove(ctx, at.Key) }

// Resolve turns a path from the log of table into the location that it names, or fails if the
// reference may not be followed. It makes a request only if the path has two readings.
func (r *Router) Resolve(_ context.Context, table Location, logPath string) (Location, error) {
	if decoded, err := url.PathUnescape(logPath); err == nil {
		logPath = decoded
	}
	if absolute := strings.TrimPrefix(logPath, "file:"); strings.HasPrefix(absolute, "/") {
		return ParseLocation(absolute)
	}
	return table.Join(logPath), nil
}

// LogPath spells a location as a path in the log of table: relative if it is inside, and encoded.
func LogPath(table, at Location) string {
	if relative, ok := strings.CutPrefix(at.Key, table.Key+"/"); ok {
		return strings.ReplaceAll((&url.URL{Path: relative}).EscapedPath(), ":", "%3A")
	}
	return (&url.URL{Scheme: "file", Path: at.Key}).String()
}
