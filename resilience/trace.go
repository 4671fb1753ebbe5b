package resilience

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
)

// TraceWrite watches the HTTP requests of one write that is meant to be one request.
// It returns the context to make them with, and a function to pass the write's error
// through, once. If another request followed the write, as after a redirect, that
// error no longer counts for [IsNotApplied], unless it is marked.
//
// When a kept connection breaks, net/http silently repeats a request that has an
// Idempotency-Key header. Unless the write is idempotent, that repeat is stopped.
func TraceWrite(ctx context.Context, idempotent bool) (context.Context, func(error) error) {
	ctx, stop := context.WithCancelCause(ctx)
	t := &writeTrace{idempotent: idempotent, stop: stop}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: t.getConn, GotConn: t.gotConn, WroteHeaderField: t.wroteField, GotFirstResponseByte: t.answered,
	})
	return ctx, t.judge
}

var errRepeatStopped = Transient(errors.New("the connection broke before a reply came, and net/http was kept from sending the request again"))

type writeTrace struct {
	idempotent bool
	stop       context.CancelCauseFunc

	mu         sync.Mutex
	conn       httptrace.GotConnInfo // the latest
	requested  bool                  // a request has left
	written    bool                  // one that could be the write has
	followed   bool                  // and another began after it
	repeatable string                // the key of an unanswered request that net/http would repeat
	stopped    bool
}

func (t *writeTrace) getConn(string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.followed = t.written
}

func (t *writeTrace) gotConn(info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conn = info
}

func (t *writeTrace) wroteField(name string, values []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requested = true
	switch name {
	case "Content-Length", "Transfer-Encoding": // HTTP/1 does not report the method, but POST, PUT and PATCH always frame a body
		t.followed, t.written = t.written, true
	case ":method":
		t.followed, t.written = t.written, t.written || values[0] != http.MethodGet
	case "Idempotency-Key", "X-Idempotency-Key": // spelt so only by HTTP/1, which alone repeats
		t.wroteKey(name + strings.Join(values, ","))
	}
}

func (t *writeTrace) wroteKey(key string) {
	switch {
	case t.idempotent:
	case key == t.repeatable:
		// The header is still in a buffer. Ending the context alone would race with its flush.
		t.stopped = true
		t.stop(errRepeatStopped)
		_ = t.conn.Conn.Close()
	case t.conn.Reused:
		t.repeatable = key
	}
}

func (t *writeTrace) answered() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repeatable = ""
}

func (t *writeTrace) judge(err error) error {
	t.stop(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && t.stopped {
		return withFact(errRepeatStopped, maybeApplied)
	}
	// After a redirect, Op is still the first request's method.
	failed, _ := errors.AsType[*url.Error](err)
	bodiless := failed != nil && (failed.Op == "Get" || failed.Op == "Delete")
	several := t.followed || t.requested && bodiless
	if several && IsNotApplied(err) && !IsMarkedNotApplied(err) {
		return withFact(err, maybeApplied)
	}
	return err
}
