package storage

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// minProgress is how many bytes must move within the timeout, so that a trickle is a stall too.
const minProgress = 16 << 10

func newTransport() *http.Transport {
	// HTTP/2 would put parallel ranges on one connection, which caps their rate and stalls them together.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{}).DialContext,
		TLSClientConfig:     &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		Protocols:           &protocols,
		MaxIdleConnsPerHost: 256,
		MaxIdleConns:        512,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}
}

// watchedClient is the client for requests that carry an attempt in their context. It follows no
// redirect, which would take credentials to a host that nobody configured.
func watchedClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     watchedTransport{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// attempt records what happened on the wire during one call to an SDK, which the SDK's error does
// not tell reliably.
type attempt struct {
	// answerTimeout applies until an answer begins, and timeout to its body.
	answerTimeout, timeout time.Duration
	// signIn limits the time until the first request, which goes to finding credentials.
	signIn *time.Timer
	sent   atomic.Bool
	// fetched is the URL of the last GET that was answered with 200.
	fetched atomic.Pointer[string]
	// broken is the last failure of a connection.
	broken atomic.Pointer[networkError]
	// writes counts requests that could change the store and were not turned down.
	writes atomic.Int32
}

type attemptKey struct{}

// networkError is a request that got no whole answer. Unlike the SDKs' errors it has no URL, which
// may hold a token.
type networkError struct {
	text    string
	stalled bool
}

func (e *networkError) Error() string { return e.text }

// Temporary makes Google's client repeat a chunk of an upload.
func (*networkError) Temporary() bool { return true }

type watchedTransport struct{ next *http.Transport }

func (t watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	current := request.Context().Value(attemptKey{}).(*attempt)
	if broken := current.broken.Load(); broken != nil && request.Method == http.MethodGet {
		return nil, broken // Google's reader would reopen a broken body without limit
	}
	address := request.URL.String()
	if request.Method == http.MethodGet && address == value(current.fetched.Load()) {
		return nil, errSamePage // gocloud would ask for an empty page that names itself as the next without limit
	}
	ctx, cancel := context.WithCancel(request.Context())
	w := &watchdog{attempt: current, cancel: cancel}
	w.attempt.signIn.Stop()
	w.attempt.sent.Store(true)
	w.timer = time.AfterFunc(w.attempt.answerTimeout, func() {
		w.fired.Store(true)
		cancel()
	})
	var connected sync.Once
	writes := request.Method != http.MethodGet && request.Method != http.MethodHead
	if writes {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
			connected.Do(func() { w.attempt.writes.Add(1) })
		}})
	}
	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = &sentBody{request.Body, w}
	}
	response, err := t.next.RoundTrip(request)
	w.answered.Store(true)
	w.timer.Stop()
	if err != nil {
		cancel()
		return nil, w.fail(err, w.attempt.answerTimeout)
	}
	if writes && response.StatusCode >= 300 && response.StatusCode < 500 {
		w.attempt.writes.Add(-1)
	}
	if !writes && response.StatusCode == http.StatusOK {
		w.attempt.fetched.Store(&address)
	}
	response.Body = &receivedBody{body: response.Body, watchdog: w}
	return response, nil
}

// watchdog cancels one request when it stops making progress.
type watchdog struct {
	attempt  *attempt
	cancel   context.CancelFunc
	timer    *time.Timer
	answered atomic.Bool
	fired    atomic.Bool
}

func (w *watchdog) fail(cause error, limit time.Duration) error {
	failure := &networkError{text: "the connection failed: " + cause.Error()}
	if w.fired.Load() {
		failure = &networkError{text: fmt.Sprintf("the store made no progress for %s", limit), stalled: true}
	}
	w.attempt.broken.Store(failure)
	return failure
}

type sentBody struct {
	io.ReadCloser
	watchdog *watchdog
}

func (b *sentBody) Read(p []byte) (int, error) {
	if !b.watchdog.answered.Load() {
		b.watchdog.timer.Reset(b.watchdog.attempt.answerTimeout)
	}
	return b.ReadCloser.Read(p)
}

// receivedBody counts only the time spent waiting for the store, not that of a slow consumer.
type receivedBody struct {
	body     io.ReadCloser
	watchdog *watchdog
	waited   time.Duration
	moved    int
}

func (b *receivedBody) Read(p []byte) (int, error) {
	began := time.Now()
	b.watchdog.timer.Reset(b.watchdog.attempt.timeout - b.waited)
	n, err := b.body.Read(p)
	b.watchdog.timer.Stop()
	b.waited += time.Since(began)
	if b.moved += n; b.moved >= minProgress {
		b.waited, b.moved = 0, 0
	}
	if err != nil && err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		err = b.watchdog.fail(err, b.watchdog.attempt.timeout)
	}
	return n, err
}

func (b *receivedBody) Close() error {
	defer b.watchdog.cancel()
	return b.body.Close()
}
