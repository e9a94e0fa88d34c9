package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"sync/atomic"
	"time"
)

// bucket is what differs between clouds. Each method makes one request and does not repeat it.
type bucket interface {
	head(ctx context.Context, key string) (Object, error)
	// get reads from offset, to the end if length is negative. Length is not zero.
	get(ctx context.Context, key string, offset, length int64) (*Body, error)
	// page lists keys, whole in Object.Name. It may ignore query.after, and the folding of
	// deeper keys into folders.
	page(ctx context.Context, query pageQuery) (objects []Object, next string, err error)
	put(ctx context.Context, key string, content payload, ifAbsent bool) error
	delete(ctx context.Context, key string) error
	// answer finds the store's answer in an error of the SDK, or returns nil.
	answer(err error) *answerError
}

// cloudStore is one bucket with one set of credentials. It adds what all clouds need alike:
// deadlines, retries, and errors that mean one thing.
type cloudStore struct {
	login    *login
	name     string
	timeout  time.Duration
	pageSize int32

	seenAt       atomic.Int64 // when the bucket was last known to exist, in Unix seconds
	atomicCreate atomic.Pointer[error]
}

// call is one request with its repeats.
type call struct {
	retries
	// mayHaveWritten is set once an attempt could have changed the store.
	mayHaveWritten bool
	// release, if holdOpen is set, ends the context of the attempt that succeeded.
	holdOpen bool
	release  context.CancelCauseFunc
}

type request func(context.Context, bucket) error

func (s *cloudStore) newCall() *call { return &call{retries: retries{timeout: s.timeout}} }

func (s *cloudStore) send(ctx context.Context, c *call, do request) error {
	for renewed := false; ; {
		began := time.Now()
		err := s.try(ctx, c, do)
		if err == nil {
			return nil
		}
		if errors.Is(err, fs.ErrPermission) && !renewed && s.login.renew(began) {
			renewed = true
		} else if err := c.pause(ctx, err, time.Since(began)); err != nil {
			return err
		}
	}
}

func (s *cloudStore) try(parent context.Context, c *call, do request) error {
	ctx, cancel := context.WithCancelCause(parent)
	a := &attempt{timeout: c.timeout}
	a.signIn = time.AfterFunc(2*s.timeout, func() { cancel(fmt.Errorf("no credentials were found within %s", 2*s.timeout)) })
	defer a.signIn.Stop()
	b, err := s.login.bucket(ctx, s.name)
	if err == nil {
		err = guarded(context.WithValue(ctx, attemptKey{}, a), b, do)
	}
	c.mayHaveWritten = c.mayHaveWritten || a.writes.Load() > 0
	if err == nil && c.holdOpen {
		c.release = cancel
		return nil
	}
	defer cancel(nil)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if b != nil {
		// An answer whose body broke off may lack the code that gives its meaning.
		if answer := b.answer(err); answer != nil && answer.status >= 300 {
			answer.message = s.login.scrub(answer.message)
			answer.repeat = answer.repeat || answer.meaning == nil && a.broken.Load() != nil
			return answer
		}
	}
	if broken := a.broken.Load(); broken != nil {
		return broken
	}
	// Only the text is kept: a missing credentials file must not pass for a missing object.
	return errors.New(s.login.scrub(err.Error()))
}

// guarded survives an answer that lacks a field which a library takes for granted.
func guarded(ctx context.Context, b bucket, do request) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the store's answer could not be read: %v", cause)
		}
	}()
	return do(ctx, b)
}

// settleAbsence makes sure that a missing bucket is not taken for a missing object, such as the end
// of a log.
func (s *cloudStore) settleAbsence(ctx context.Context, key string, err error) error {
	if !errors.Is(err, errMaybeAbsent) {
		return err
	}
	if time.Since(time.Unix(s.seenAt.Load(), 0)) > time.Minute {
		// Whoever may read but not list has been told enough by the 404.
		if _, _, err := s.page(ctx, folderPrefix(key), "", ""); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		s.seenAt.Store(time.Now().Unix())
	}
	return fs.ErrNotExist
}

func (s *cloudStore) stat(ctx context.Context, key string) (object Object, err error) {
	if key == "" {
		return Object{}, fs.ErrNotExist
	}
	err = s.send(ctx, s.newCall(), func(ctx context.Context, b bucket) error {
		object, err = b.head(ctx, key)
		return err
	})
	if err == nil {
		s.seenAt.Store(time.Now().Unix())
	}
	object.Name = path.Base(key)
	return object, s.settleAbsence(ctx, key, err)
}

func (s *cloudStore) remove(ctx context.Context, key string) error {
	if key == "" {
		return nil // the request would name the bucket itself
	}
	err := s.send(ctx, s.newCall(), func(ctx context.Context, b bucket) error { return b.delete(ctx, key) })
	if err = s.settleAbsence(ctx, key, err); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *cloudStore) read(ctx context.Context, key string, offset, length int64) (*Body, error) {
	if length != 0 && key != "" {
		body := &resumingBody{ctx: ctx, store: s, key: key, offset: offset, call: s.newCall()}
		body.call.holdOpen = true
		object, err := body.open(length)
		if err == nil {
			body.revision, body.left = object.Revision, available(object.Size, offset, length)
			object.Name = path.Base(key)
			return &Body{ReadCloser: body, Object: object}, nil
		}
		if !hasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
			return nil, s.settleAbsence(ctx, key, err)
		}
	}
	// HTTP cannot ask for an empty range.
	object, err := s.stat(ctx, key)
	if err == nil && available(object.Size, offset, length) > 0 {
		err = errChanged
	}
	if err != nil {
		return nil, err
	}
	return &Body{ReadCloser: http.NoBody, Object: object}, nil
}

// resumingBody asks for the rest of a range when its connection breaks.
type resumingBody struct {
	ctx          context.Context
	store        *cloudStore
	call         *call
	key          string
	revision     string
	offset, left int64
	current      io.ReadCloser
	sinceFailure int64
	failed       error
}

// progressThatForgives is how much must arrive between failures for the earlier ones not to count.
const progressThatForgives = 256 << 10

func (r *resumingBody) open(length int64) (object Object, err error) {
	err = r.store.send(r.ctx, r.call, func(ctx context.Context, b bucket) error {
		body, err := b.get(ctx, r.key, r.offset, length)
		if err == nil {
			r.current, object = body.ReadCloser, body.Object
		}
		return err
	})
	return object, err
}

func (r *resumingBody) Read(p []byte) (int, error) {
	for r.failed == nil && r.left > 0 {
		n, err := r.current.Read(p[:min(int64(len(p)), r.left)])
		r.offset, r.left, r.sinceFailure = r.offset+int64(n), r.left-int64(n), r.sinceFailure+int64(n)
		if err != nil && r.left > 0 {
			r.failed = r.resume(err)
		} else if err != nil && !errors.Is(err, io.EOF) { // a checksum of the whole object is wrong
			n, r.failed = 0, errors.New(r.store.login.scrub(err.Error()))
		}
		if n > 0 || len(p) == 0 {
			return n, nil
		}
	}
	if r.failed != nil {
		return 0, r.failed
	}
	return 0, io.EOF
}

func (r *resumingBody) resume(cause error) error {
	r.Close()
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	if r.sinceFailure >= progressThatForgives {
		r.call.retries = retries{timeout: r.store.timeout}
	}
	r.sinceFailure = 0
	failure, ok := errors.AsType[*networkError](cause)
	if !ok {
		failure = &networkError{text: "the body ended early"}
	}
	var took time.Duration
	if failure.stalled {
		took = r.store.timeout
	}
	if err := r.call.pause(r.ctx, failure, took); err != nil {
		return err
	}
	object, err := r.open(r.left)
	if err == nil && object.Revision != r.revision || hasStatus(err, http.StatusNotFound) {
		return errChanged
	}
	return err
}

func (r *resumingBody) Close() error {
	r.current.Close()
	r.call.release(nil)
	return nil
}

// rangedBody checks that the answer to a get starts where it was asked to, and learns the object's
// size from it.
func rangedBody(content io.ReadCloser, object Object, offset int64, contentLength *int64, contentRange string) (*Body, error) {
	var first, last int64
	var err error
	switch {
	case contentRange != "":
		_, err = fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &object.Size)
	case contentLength == nil || *contentLength < 0:
		err = errors.New("no length")
	default:
		object.Size = *contentLength
	}
	return checkedBody(content, object, err == nil && first == offset)
}

func checkedBody(content io.ReadCloser, object Object, startsRight bool) (*Body, error) {
	if !startsRight || object.Size < 0 {
		content.Close()
		return nil, errors.New("the store did not answer with the range that was asked for and the object's size")
	}
	return &Body{ReadCloser: content, Object: object}, nil
}

// value is what an SDK's optional field holds, or else the zero value.
func value[T any](field *T) T {
	if field == nil {
		var zero T
		return zero
	}
	return *field
}
