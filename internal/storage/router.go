package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Router sends each request to the store that holds its location. It is safe for concurrent use.
// Every error names the location, and matches fs.ErrNotExist only if the store said that the object
// is absent.
type Router struct {
	config           Config
	entries          []*entry
	azureEnvironment func() (*entry, error)
	allowedDirs      realDirs
	local            *localStore
	transport        *http.Transport
	pageSize         int32

	mutex  sync.Mutex
	logins map[loginKey]*login
	stores map[storeKey]*cloudStore
}

// NewRouter checks the configuration. It makes no request, and no client until one is needed.
func NewRouter(config Config) (*Router, error) {
	entries, err := parseEntries(config.Stores)
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	allowedDirs := newRealDirs(config.AllowRefs)
	return &Router{
		config: config, entries: entries, azureEnvironment: sync.OnceValues(azureEnvironment), allowedDirs: allowedDirs,
		local:     &localStore{confined: config.AllowOther, roots: slices.Concat(newRealDirs(config.Sources), allowedDirs)},
		transport: newTransport(), pageSize: maxPageSize, logins: map[loginKey]*login{}, stores: map[storeKey]*cloudStore{},
	}, nil
}

func (r *Router) storeFor(at Location) (store, error) {
	if at.IsLocal() {
		return r.local, nil
	}
	return r.cloudStoreFor(at)
}

// operation is one call to a store, from start to end.
type operation struct {
	observe func(Operation)
	name    string
	at      Location
	began   time.Time
	bytes   int64
}

func (r *Router) begin(name string, at Location) operation {
	return operation{observe: r.config.Observe, name: name, at: at, began: time.Now()}
}

func (o *operation) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", o.name, o.at, err)
}

func (o *operation) end(err error) error {
	if o.observe != nil {
		failed := err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) && !errors.Is(err, context.Canceled)
		o.observe(Operation{Scheme: o.at.Scheme, Name: o.name, Bytes: o.bytes, Took: time.Since(o.began), Failed: failed})
	}
	return o.describe(err)
}

// run carries out an operation that moves the given number of bytes if it succeeds.
func (r *Router) run(name string, at Location, bytes int64, do func(store) error) error {
	op := r.begin(name, at)
	s, err := r.storeFor(at)
	if err == nil {
		err = do(s)
	}
	if err == nil {
		op.bytes = bytes
	}
	return op.end(err)
}

// Stat describes one object. Only a local folder is an object.
func (r *Router) Stat(ctx context.Context, at Location) (Object, error) {
	return inEitherReading(at, func(at Location) (object Object, err error) {
		err = r.run("stat", at, 0, func(s store) error {
			object, err = s.stat(ctx, at.Key)
			return err
		})
		return object, err
	})
}

// List yields the objects and folders directly in dir whose names sort after the given one, in
// order. A folder that does not exist is empty, but a bucket that does not is an error. Nothing
// follows an error.
func (r *Router) List(ctx context.Context, dir Location, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		err := r.run("list", dir, 0, func(s store) error {
			for object, err := range s.list(ctx, dir.Key, after) {
				if err != nil || !yield(object, nil) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(Object{}, err)
		}
	}
}

// Create stores an object whole and durably, if none has its key. It fails with fs.ErrExist if one
// has, which may be this call's own write, and with ErrUnknownOutcome if it cannot tell. After any
// other error nothing was stored. An *os.File is copied to local disk inside the kernel.
func (r *Router) Create(ctx context.Context, at Location, body io.ReaderAt, size int64) error {
	return r.run("create", at, size, func(s store) error { return s.create(ctx, at.Key, body, size) })
}

// CreateUnreferenced is Create for an object that nobody reads until a later write names it. A power
// cut before it returns may leave part of a local file, which saves a sync.
func (r *Router) CreateUnreferenced(ctx context.Context, at Location, body io.ReaderAt, size int64) error {
	return r.run("create", at, size, func(s store) error {
		if local, ok := s.(*localStore); ok {
			return local.publish(ctx, at.Key, body, size, unreferenced)
		}
		return s.create(ctx, at.Key, body, size)
	})
}

// Sync makes an object durable that can be read, though its Create failed or never returned.
func (r *Router) Sync(at Location) error {
	if !at.IsLocal() {
		return nil
	}
	return r.run("sync", at, 0, func(store) error { return r.local.sync(at.Key) })
}

// CheckAtomicCreate fails with ErrNotAtomic if the store that holds a table ignores the condition of
// Create. It asks each bucket once, with a small object that it then removes.
func (r *Router) CheckAtomicCreate(ctx context.Context, table Location) error {
	if table.IsLocal() {
		return nil
	}
	s, err := r.cloudStoreFor(table)
	if err == nil {
		err = s.checkAtomicCreate(ctx, table.Key)
	}
	if err != nil {
		return fmt.Errorf("write to %s: %w", table, err)
	}
	return nil
}

// Replace stores a small object whole, over any that has its key.
func (r *Router) Replace(ctx context.Context, at Location, body []byte) error {
	return r.run("replace", at, int64(len(body)), func(s store) error { return s.replace(ctx, at.Key, body) })
}

// Remove deletes an object, if it exists.
func (r *Router) Remove(ctx context.Context, at Location) error {
	return r.run("remove", at, 0, func(s store) error { return s.remove(ctx, at.Key) })
}
