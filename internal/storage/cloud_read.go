package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"time"
)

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
