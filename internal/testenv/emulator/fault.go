package emulator

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/deltamount/deltamount/internal/storage"
)

// Failure is a way for a request to go wrong.
type Failure string

// The failures. Only the last four let the request reach the store.
const (
	ServerError     Failure = "server-error"     // 500
	Throttle        Failure = "throttle"         // 503, or 429 from GCS
	Deny            Failure = "deny"             // 403
	Expire          Failure = "expire"           // the cloud's answer to expired credentials
	Stall           Failure = "stall"            // no answer until Heal
	Disconnect      Failure = "disconnect"       // the connection is dropped
	StallBody       Failure = "stall-body"       // half of the body, then nothing until Heal
	TruncateBody    Failure = "truncate-body"    // half of the body, then the connection is dropped
	LoseReply       Failure = "lose-reply"       // the store acts, then the connection is dropped
	IgnoreCondition Failure = "ignore-condition" // a create replaces an object that exists
)

// Fault makes some requests fail.
type Fault struct {
	Failure Failure
	Match   func(Request) bool // nil matches all; Request.IsLog, IsData and IsCommit fit
	Skip    int                // matching requests to let through first
	Times   int                // zero: until Heal
}

// Inject adds a fault. The first one that matches a request applies.
func (p *Proxy) Inject(fault Fault) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.faults = append(p.faults, &fault)
}

// Heal removes all faults, and drops the requests that are stalled.
func (p *Proxy) Heal() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	close(p.healed)
	p.faults, p.healed = nil, make(chan struct{})
}

func (p *Proxy) failureFor(request Request) Failure {
	for i, fault := range p.faults {
		if fault.Match != nil && !fault.Match(request) {
			continue
		}
		if fault.Skip > 0 {
			fault.Skip--
			continue
		}
		if fault.Times--; fault.Times == 0 {
			p.faults = slices.Delete(p.faults, i, i+1)
		}
		return fault.Failure
	}
	return ""
}

type refusal struct {
	status int
	code   string
}

var refusals = map[Failure]map[storage.Scheme]refusal{
	ServerError: {storage.S3: {500, "InternalError"}, storage.GCS: {500, "backendError"}, storage.Azure: {500, "InternalError"}},
	Throttle:    {storage.S3: {503, "SlowDown"}, storage.GCS: {429, "rateLimitExceeded"}, storage.Azure: {503, "ServerBusy"}},
	Deny:        {storage.S3: {403, "AccessDenied"}, storage.GCS: {403, "forbidden"}, storage.Azure: {403, "AuthorizationFailure"}},
	Expire:      {storage.S3: {400, "ExpiredToken"}, storage.GCS: {401, "authError"}, storage.Azure: {403, "AuthenticationFailed"}},
}

func (p *Proxy) serveWith(failure Failure, w http.ResponseWriter, r *http.Request, key string, healed <-chan struct{}) {
	switch failure {
	case IgnoreCondition:
		if r.Method == http.MethodPut || r.Method == http.MethodPost {
			// The condition is signed, so it is made to hold rather than taken out.
			_ = p.bucket.Direct.Remove(r.Context(), p.bucket.Location(key))
		}
		fallthrough
	case "":
		p.forward.ServeHTTP(w, r)
		return
	case LoseReply:
		p.forward.ServeHTTP(httptest.NewRecorder(), r)
	case StallBody, TruncateBody:
		p.sendHalf(w, r)
	default:
		_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice a client that leaves
		if answer, ok := refusals[failure][p.bucket.Scheme]; ok {
			answer.send(w, p.bucket.Scheme)
			return
		}
	}
	if failure == Stall || failure == StallBody {
		select {
		case <-healed:
		case <-r.Context().Done():
		}
	}
	panic(http.ErrAbortHandler)
}

// sendHalf sends nothing of an answer that has no body, since its header would be all of it.
func (p *Proxy) sendHalf(w http.ResponseWriter, r *http.Request) {
	whole := httptest.NewRecorder()
	p.forward.ServeHTTP(whole, r)
	if whole.Body.Len() == 0 {
		return
	}
	maps.Copy(w.Header(), whole.Header())
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2]) // the client may have left
	_ = http.NewResponseController(w).Flush()
}

func (a refusal) send(w http.ResponseWriter, scheme storage.Scheme) {
	w.Header().Set("X-Ms-Error-Code", a.code)
	w.WriteHeader(a.status)
	if scheme == storage.GCS {
		fmt.Fprintf(w, `{"error":{"code":%d,"message":%q}}`, a.status, a.code)
	} else {
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>injected</Message></Error>", a.code)
	}
}
