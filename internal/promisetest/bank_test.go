package promisetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/belay-go/belay/resilience"
)

const (
	sendTimeout = 10 * time.Second
	settleTime  = time.Minute // every request lands within this, if it ever does
)

// A bank keeps the books.
type bank struct {
	requests []*request
	payments []*request // those that moved money, in that order
	calm     bool       // it has stopped failing
}

// A request is one write, as the bank receives it.
type request struct {
	order
	leg     int    // which of its tool's writes it is
	effect  string // its name, if it is one of a tool's own effects
	key     string
	dedup   bool  // it is dropped if its key has been paid
	call    *call // nil for a fee
	sent    int
	fault   fault
	receipt string
	byHand  bool // the operator made it, to complete work that was half done
}

// A fault is how a request goes wrong.
type fault struct {
	how   string
	lands bool
}

const (
	refusal    = "Refused"
	plainError = "plain error"
	tooMany    = "429"
	serverDown = "503"
	timeout    = "timeout"
	lostReply  = "lost reply"
	panicking  = "panic"
	late       = "late landing"
	stray      = "ignored deadline"
)

var (
	noFault = fault{"ok", true}
	faults  = []fault{
		{refusal, false}, {tooMany, false}, {tooMany, false}, {late, true}, {stray, true},
		{plainError, false}, {plainError, true}, {plainError, true}, {serverDown, false}, {serverDown, true},
		{timeout, false}, {timeout, true}, {lostReply, false}, {lostReply, true}, {panicking, false}, {panicking, true},
	}
	errRefused = errors.New("the bank says no")
)

// pay serves a request. Nothing in an error's text tells whether it has landed.
func (w *world) pay(ctx context.Context, r *request) (receipt string, err error) {
	var latency time.Duration
	w.locked(func() {
		d := w.dice("bank", r.Invoice, r.leg)
		r.fault, latency = noFault, time.Duration(1+d.IntN(900_000))*time.Microsecond
		if !w.calm && d.chance(w.trouble) {
			r.fault = pick(d, faults...)
		}
		r.sent = w.log("    bank gets %s: %s", r, r.fault.how)
		w.requests = append(w.requests, r)
	})
	land := func() { w.locked(func() { receipt = w.book(r) }) }
	time.Sleep(latency)
	switch {
	case r.fault.how == late:
		time.AfterFunc(sendTimeout+settleTime/2, func() { w.locked(func() { w.book(r) }) })
	case r.fault.how == stray:
		time.Sleep(sendTimeout * 3 / 2)
		land()
	case r.fault.lands:
		land()
	}
	switch r.fault.how {
	case refusal:
		return "", errRefused
	case plainError:
		return "", errors.New("payment failed")
	case tooMany:
		return "", httpError(http.StatusTooManyRequests)
	case serverDown:
		return "", httpError(http.StatusServiceUnavailable)
	case timeout, late:
		<-ctx.Done()
		return "", ctx.Err()
	case lostReply:
		return "", fmt.Errorf("reading the reply: %w", io.ErrUnexpectedEOF)
	case panicking:
		panic("the bank's client has a bug")
	}
	return receipt, nil
}

func httpError(status int) error {
	return resilience.HTTPError(&http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody})
}

// book moves the money, and returns the receipt.
func (w *world) book(r *request) string {
	if first := w.paid(r.key, r.leg); first != nil && r.dedup {
		return first.receipt
	}
	w.payments = append(w.payments, r)
	r.receipt = fmt.Sprintf("receipt-%03d", len(w.payments))
	w.log("    bank PAYS %s: %s", r, r.receipt)
	return r.receipt
}

func (b *bank) paid(key string, leg int) *request {
	i := slices.IndexFunc(b.payments, func(p *request) bool { return p.key == key && p.leg == leg })
	if i < 0 {
		return nil
	}
	return b.payments[i]
}

// statement returns the payments that were made under a key.
func (b *bank) statement(key string) []*request {
	return filter(b.payments, func(p *request) bool { return p.key == key })
}

func (r *request) String() string {
	if r.call == nil {
		return "the fee"
	}
	return fmt.Sprintf("write %d of %s for %s", r.leg+1, r.order, r.call.id)
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !keep(v) })
}
