package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

const (
	maxAttempts = 6
	// stallMemory is for how many timeouts a store that hung gets less time, unless it answers.
	stallMemory = 6
)

// answerError is a store's refusal, in the same form for every cloud.
type answerError struct {
	status  int
	code    string
	message string
	// meaning is fs.ErrNotExist, fs.ErrExist, errMaybeAbsent or nil.
	meaning error
	// repeat is set where the status alone does not show that the request is worth repeating.
	repeat bool
}

// errMaybeAbsent is a 404 that does not say whether the object or its bucket is missing.
var errMaybeAbsent = errors.New("the object or its bucket does not exist")

func (e *answerError) Error() string {
	text := fmt.Sprintf("the store answered %d %s", e.status, http.StatusText(e.status))
	if detail := strings.Trim(e.code+": "+e.message, ": "); detail != "" {
		text += fmt.Sprintf(" (%.300s)", detail)
	}
	return text
}

func (e *answerError) Unwrap() error { return e.meaning }

// Is makes a denial match fs.ErrPermission.
func (e *answerError) Is(target error) bool {
	return target == fs.ErrPermission &&
		(e.status == http.StatusUnauthorized || e.status == http.StatusForbidden || e.code == "ExpiredToken")
}

func hasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.status == status
}

// signInError is a failure to renew credentials. Only its text is kept, since it says nothing of the store.
type signInError string

func (e signInError) Error() string { return string(e) }

var errSlowSignIn = errors.New("no credentials were found")

// blamesCredentials reports whether reading the credentials again could help. S3 refuses an expired
// token with 400, and the answer to a HEAD has no body to say so.
func blamesCredentials(err error) bool {
	_, signInFailed := errors.AsType[signInError](err)
	return signInFailed || errors.Is(err, errSlowSignIn) || errors.Is(err, fs.ErrPermission) ||
		hasStatus(err, http.StatusBadRequest) && !isTransient(err)
}

func isStall(err error) bool {
	failure, ok := errors.AsType[*networkError](err)
	return ok && failure.stalled
}

func isTransient(err error) bool {
	if answer, ok := errors.AsType[*answerError](err); ok {
		return answer.repeat || answer.status == http.StatusRequestTimeout || answer.status == http.StatusTooManyRequests ||
			answer.status >= 500 && answer.status != http.StatusNotImplemented && answer.status != http.StatusInsufficientStorage
	}
	_, ok := errors.AsType[*networkError](err)
	return ok
}

// retries bounds the repeats of one request, in number and in time.
type retries struct {
	timeout  time.Duration
	failures int
	spent    time.Duration
}

// pause waits before the next attempt, or returns the error to give up with.
func (r *retries) pause(ctx context.Context, failure error, took time.Duration) error {
	r.failures++
	r.spent += took
	switch {
	case !isTransient(failure):
		return failure
	case r.failures >= maxAttempts || r.spent > r.timeout*3/2:
		return fmt.Errorf("gave up at attempt %d: %w", r.failures, failure)
	}
	longest := min(r.timeout, DefaultTimeout) / 200 << r.failures // from 0.1 s to 1.6 s by default
	select {
	case <-time.After(longest/2 + rand.N(longest/2+1)):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w, after: %s", context.Cause(ctx), failure.Error())
	}
}
