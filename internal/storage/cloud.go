package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync/atomic"
	"time"

	"github.com/deltamount/deltamount/internal/panics"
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
	stalledAt    atomic.Int64 // when a request last stalled to the end; zero once one has not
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

func (s *cloudStore) newCall() *call { return &call{timeout: s.timeout} }

func (s *cloudStore) send(ctx context.Context, c *call, do request) error {
	for renewed := false; ; {
		// One system call can need many requests in a row. If each waited in full for a store that has
		// just been seen to hang, the error would be far from prompt.
		began, patience := time.Now(), c.timeout
		hurried := c.failures == 0 && time.Since(time.Unix(s.stalledAt.Load(), 0)) < stallMemory*s.timeout
		if hurried {
			patience = min(patience, max(patience/4, time.Second))
		}
		err := s.try(ctx, c, patience, do)
		if !isStall(err) && ctx.Err() == nil {
			s.stalledAt.Store(0)
		}
		if err == nil || hurried && isStall(err) {
			return err
		}
		if blamesCredentials(err) && !renewed && s.login.renew(began) && !errors.Is(err, errSlowSignIn) {
			renewed = true
		} else if err := c.pause(ctx, err, time.Since(began)); err != nil {
			if isStall(err) {
				s.stalledAt.Store(time.Now().Unix())
			}
			return err
		}
	}
}

func (s *cloudStore) try(parent context.Context, c *call, patience time.Duration, do request) error {
	ctx, cancel := context.WithCancelCause(parent)
	a := &attempt{answerTimeout: patience, timeout: c.timeout}
	a.signIn = time.AfterFunc(2*s.timeout, func() { cancel(fmt.Errorf("%w within %s", errSlowSignIn, 2*s.timeout)) })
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
	if b != nil && !a.sent.Load() { // any status in the error is a sign-in server's
		return signInError(s.login.scrub(err.Error()))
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
	defer panics.Recover(&err, "the store's answer could not be read")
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

// value is what an SDK's optional field holds, or else the zero value.
func value[T any](field *T) T {
	if field == nil {
		var zero T
		return zero
	}
	return *field
}
