package emulator

import (
	"cmp"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
)

// Op is what a request does.
type Op string

// The kinds of request.
const (
	List   Op = "list"
	Stat   Op = "stat"
	Read   Op = "read"
	Write  Op = "write"
	Delete Op = "delete"
)

// Request is one request that reached the proxy.
type Request struct {
	Op    Op
	Key   string // for List, the prefix
	Bytes int64  // of the response's body, so far
}

// IsLog reports whether the request is for a table's log.
func (r Request) IsLog() bool { return strings.Contains(r.Key, "_delta_log") }

// IsData reports whether the request is for an object outside any log.
func (r Request) IsData() bool { return r.Op != List && !r.IsLog() }

// IsCommit reports whether the request writes a log entry.
func (r Request) IsCommit() bool {
	return r.Op == Write && r.IsLog() && strings.HasSuffix(r.Key, ".json")
}

// Counts sums up requests. Bytes are those of responses.
type Counts struct {
	Requests, LogRequests, DataRequests int
	LogBytes, DataBytes                 int64
}

// Proxy stands between clients and one bucket.
type Proxy struct {
	URL string

	bucket    *Bucket
	server    *httptest.Server
	transport *http.Transport
	forward   *httputil.ReverseProxy

	mutex    sync.Mutex
	latency  time.Duration
	rate     int64
	requests []*Request
	faults   []*Fault
	healed   chan struct{}
}

const copyBuffer = 256 << 10

// buffers saves system calls, so that the proxy takes little of a benchmark's processors.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[copyBuffer]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBuffer)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[copyBuffer]byte)(buffer)) }

func newProxy(bucket *Bucket) *Proxy {
	p := &Proxy{
		bucket: bucket, healed: make(chan struct{}),
		transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true, IdleConnTimeout: 2 * time.Second},
	}
	p.forward = &httputil.ReverseProxy{
		// The Host header stays as it is, since S3 signs it.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(bucket.server.url, "http://")
		},
		Transport: p.transport, BufferPool: &buffers{}, ErrorLog: log.New(io.Discard, "", 0),
	}
	p.server = httptest.NewServer(http.HandlerFunc(p.serve))
	p.URL = p.server.URL
	return p
}

// Close ends the requests in flight and refuses new connections.
func (p *Proxy) Close() {
	p.Heal()
	p.server.CloseClientConnections()
	p.server.Close()
	p.transport.CloseIdleConnections()
}

// Slow delays each request, and caps each response at bytesPerSecond unless that is zero.
func (p *Proxy) Slow(latency time.Duration, bytesPerSecond int64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.latency, p.rate = latency, bytesPerSecond
}

// Requests returns the requests since the last Reset, in the order of arrival.
func (p *Proxy) Requests() []Request {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	requests := make([]Request, len(p.requests))
	for i, request := range p.requests {
		requests[i] = *request
	}
	return requests
}

// Counts sums up Requests.
func (p *Proxy) Counts() Counts {
	var counts Counts
	for _, request := range p.Requests() {
		counts.Requests++
		if request.IsLog() {
			counts.LogRequests++
			counts.LogBytes += request.Bytes
		} else if request.IsData() {
			counts.DataRequests++
			counts.DataBytes += request.Bytes
		}
	}
	return counts
}

// Reset forgets the requests so far.
func (p *Proxy) Reset() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.requests = nil
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	request := p.classify(r)
	p.mutex.Lock()
	p.requests = append(p.requests, &request)
	failure, latency, rate, healed := p.failureFor(request), p.latency, p.rate, p.healed
	p.mutex.Unlock()
	time.Sleep(latency)
	p.serveWith(failure, &meteredResponse{ResponseWriter: w, proxy: p, request: &request, rate: rate}, r, request.Key, healed)
}

func (p *Proxy) classify(r *http.Request) Request {
	query := r.URL.Query()
	_, key, _ := strings.Cut(r.URL.Path, "/"+p.bucket.Name+"/")
	isJSONAPI := p.bucket.Scheme == storage.GCS && strings.Contains(r.URL.Path, "/storage/v1/")
	if isJSONAPI {
		key = cmp.Or(strings.TrimPrefix(strings.TrimPrefix(key, "o"), "/"), query.Get("name"))
	}
	return Request{Op: operation(r.Method, key, query, isJSONAPI), Key: cmp.Or(key, query.Get("prefix"))}
}

func operation(method, key string, query url.Values, isJSONAPI bool) Op {
	switch {
	case method == http.MethodDelete:
		return Delete
	case method == http.MethodHead:
		return Stat
	case method != http.MethodGet:
		return Write
	case key == "":
		return List
	case isJSONAPI && query.Get("alt") != "media":
		return Stat
	}
	return Read
}

// meteredResponse counts a response's bytes and holds them to a rate.
type meteredResponse struct {
	http.ResponseWriter
	proxy   *Proxy
	request *Request
	rate    int64
	began   time.Time
}

func (m *meteredResponse) Write(p []byte) (int, error) {
	if m.began.IsZero() {
		m.began = time.Now()
	}
	m.proxy.mutex.Lock()
	m.request.Bytes += int64(len(p))
	sent := m.request.Bytes
	m.proxy.mutex.Unlock()
	if m.rate > 0 {
		time.Sleep(time.Until(m.began.Add(time.Duration(float64(sent) / float64(m.rate) * float64(time.Second)))))
	}
	return m.ResponseWriter.Write(p)
}

func (m *meteredResponse) Unwrap() http.ResponseWriter { return m.ResponseWriter }
