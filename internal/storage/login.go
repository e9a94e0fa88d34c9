package storage

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// renewalInterval is the least time between readings of credentials that a store has turned down.
const renewalInterval = time.Second

// login is one way into a cloud: an endpoint and credentials, found when first needed.
type login struct {
	entry     *entry
	transport *http.Transport
	timeout   time.Duration

	connecting singleflight.Group
	current    atomic.Pointer[session]
}

// session holds credentials as they were read at one time. Those with an expiry refresh themselves.
type session struct {
	began   time.Time
	open    bucketOpener
	buckets sync.Map
}

type bucketOpener func(name string) (bucket, error)

var connectors = map[Scheme]func(*login) (bucketOpener, error){S3: connectS3, GCS: connectGCS, Azure: connectAzure}

func (l *login) bucket(ctx context.Context, name string) (bucket, error) {
	current, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	if known, ok := current.buckets.Load(name); ok {
		return known.(bucket), nil
	}
	opened, err := current.open(name)
	if err != nil {
		return nil, err
	}
	current.buckets.Store(name, opened)
	return opened, nil
}

func (l *login) session(ctx context.Context) (*session, error) {
	if current := l.current.Load(); current != nil {
		return current, nil
	}
	select {
	case result := <-l.connecting.DoChan("", func() (any, error) {
		open, err := connectors[l.entry.prefix.Scheme](l)
		if err != nil {
			return nil, err
		}
		connected := &session{began: time.Now(), open: open}
		l.current.Store(connected)
		return connected, nil
	}):
		connected, _ := result.Val.(*session)
		return connected, result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// renew reports whether a request that began at the given time and was denied may fare better now.
// The SDKs read a credentials file once, but tools replace it while a mount lasts.
func (l *login) renew(began time.Time) bool {
	current := l.current.Load()
	if current != nil && time.Since(current.began) >= renewalInterval {
		l.current.CompareAndSwap(current, nil)
		return true
	}
	return current == nil || current.began.After(began)
}

// tokenClient fetches tokens, outside any attempt.
func (l *login) tokenClient() *http.Client {
	return &http.Client{Transport: l.transport, Timeout: l.timeout}
}

var (
	urlQueryPattern = regexp.MustCompile(`(https?://[^\s"?]*)\?[^\s"]*`)
	// The SDKs of AWS and Google quote all that a credentials program printed, if they cannot parse it.
	quotedOutputPattern = regexp.MustCompile(`(?s)(parse failed of process output|unable to parse "(response|output file)"):.*`)
)

// scrub removes secrets from what an SDK or a server said, and puts it on one line.
func (l *login) scrub(text string) string {
	text = urlQueryPattern.ReplaceAllString(text, "$1")
	text = quotedOutputPattern.ReplaceAllString(text, "the output of the program that gives the credentials is not valid JSON")
	e := l.entry
	for _, secret := range []Secret{e.SecretAccessKey, e.SessionToken, e.AccountKey, e.SASToken, e.ClientSecret} {
		if secret != "" {
			text = strings.ReplaceAll(text, string(secret), secret.String())
		}
	}
	return strings.Join(strings.Fields(text), " ")
}

func errNoCredentials(cause error) error {
	return fmt.Errorf("no usable credentials (public data needs --anonymous): %w", cause)
}

type loginKey struct {
	entry   *entry // nil where none is configured
	scheme  Scheme
	account string
}

type storeKey struct {
	loginKey
	bucket string
}

// cloudStoreFor picks the credentials of the longest prefix that covers a location.
func (r *Router) cloudStoreFor(at Location) (*cloudStore, error) {
	at = r.Canonical(at)
	if connectors[at.Scheme] == nil || !bucketPattern.MatchString(at.Bucket) {
		return nil, fmt.Errorf("%q is not a location in a known store", at)
	}
	// Join cleans nothing, and some stores would resolve ".." to what lies outside the source.
	if strings.Contains(at.Key, "..") {
		if clean, err := at.withoutDots(); err != nil || clean.Key != at.Key {
			return nil, fmt.Errorf(`%w: its key has a ".." segment`, ErrNotAllowed)
		}
	}
	key := storeKey{loginKey{scheme: at.Scheme, account: at.Account}, at.Bucket}
	for _, e := range r.entries {
		if e.covers(at) {
			key.entry = e
			break
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if s := r.stores[key]; s != nil {
		return s, nil
	}
	if r.logins[key.loginKey] == nil {
		complete, err := r.completeEntry(key.loginKey)
		if err != nil {
			return nil, err
		}
		r.logins[key.loginKey] = &login{entry: complete, transport: r.transport, timeout: r.config.Timeout}
	}
	r.stores[key] = &cloudStore{login: r.logins[key.loginKey], name: at.Bucket, timeout: r.config.Timeout, pageSize: r.pageSize}
	return r.stores[key], nil
}

// completeEntry adds to an entry what flags and Azure's variables say. The other clouds' SDKs read
// their own.
func (r *Router) completeEntry(key loginKey) (*entry, error) {
	complete := value(key.entry)
	complete.prefix = Location{Scheme: key.scheme, Account: key.account}
	if r.config.Anonymous && !complete.hasCredentials {
		complete.Anonymous, complete.hasCredentials = true, true
	}
	if key.scheme == Azure {
		return &complete, complete.addAzureEnvironment(r.azureEnvironment())
	}
	return &complete, nil
}
