package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// sendOnce commits the intent, sends, and commits the outcome. Cleared says that a
// check has shown that no earlier send landed.
func (w *Write) sendOnce(ctx context.Context, cleared bool) error {
	if e := w.entry; e != nil && e.Failure != nil {
		if err := w.beforeRetry(ctx, e.Sends+1, w.failure()); err != nil {
			return err
		}
	}
	report, err := w.allow(w.s, &w.Policy)
	if err != nil {
		return w.withheld(err)
	}
	var before journal.EffectStatus
	if w.doubtful() && !cleared {
		before = w.entry.Status
	}
	done := w.d.session.Sending()
	defer done()
	if err := w.intend(ctx, cleared); err != nil {
		report(errNoVerdict)
		if errors.Is(err, errOvertaken) {
			return nil
		}
		return err
	}

	// From here the outcome is stored whatever happens, and before anyone hears of it.
	if w.d.flush() == nil {
		w.changed(ctx, w.entry)
	}
	a, result, sendErr := w.transmit(ctx)
	wait, err := w.conclude(ctx, before, result, sendErr)

	if w.d.session.Lost() != nil {
		report(errNoVerdict)
	} else {
		report(sendErr)
	}
	e := w.entry
	if w.d.listening && sendErr == nil {
		w.d.session.With(func(session.Tx) { a.sent = new(ViewEffect(e)) })
	}
	a.announceEnd(&w.Policy, sendErr)
	if err != nil {
		return err
	}
	w.changed(ctx, e)
	if e.RetryAt != 0 && (e.Status == journal.EffectFailed || w.Idempotent) {
		w.d.emit(ctx, w.s, Event{Kind: Retrying, Attempt: e.Tries, MaxAttempts: w.Retry.MaxAttempts(), Wait: wait, Err: sendErr})
	}
	return nil
}

// withheld is the error for a send that a breaker has stopped.
func (w *Write) withheld(why error) error {
	switch {
	case !w.doubtful():
		return why
	case w.entry.Status == journal.EffectInDoubt:
		return w.failure()
	}
	return w.blocked(why)
}

var errOvertaken = errors.New("the effect was settled meanwhile")

// overtaken reports whether a letter has settled the effect since the last decision about it.
func (w *Write) overtaken(tx session.Tx) bool {
	return w.entry != nil && tx.Effect(w.key).Status != w.entry.Status
}

// intend records that a send is about to be made.
func (w *Write) intend(ctx context.Context, cleared bool) error {
	op := &journal.Send{At: Now(), Scope: w.s.ID, Key: w.key, Cleared: cleared, Deadline: After(w.Timeout), Call: w.toolCall()}
	if w.entry == nil {
		op.Intent = &w.Intent
		op.Intent.Path = w.s.Path()
	}
	err := w.edit(func(tx session.Tx) error {
		if err := w.admit(ctx); err != nil {
			return err
		}
		if w.overtaken(tx) {
			return errOvertaken
		}
		tx.Record(op)
		w.d.tick(tx)
		w.entry, w.head, w.missing = new(*tx.Effect(w.key)), tx.Head, time.Time{}
		return nil
	})
	if err != nil && decide.AsHalt(err) == nil && !errors.Is(err, errOvertaken) && w.doubtful() {
		return w.later(ctx, Now())
	}
	return err
}

// transmit calls Send in a context that only deadlines, Cancel and losing the lease end.
func (w *Write) transmit(ctx context.Context) (*attempt, []byte, error) {
	base, cut := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cut(nil)
	defer context.AfterFunc(w.d.sends, func() { cut(context.Cause(w.d.root)) })()
	defer context.AfterFunc(ctx, func() { // an idle timeout has no deadline to inherit
		if limit, ok := errors.AsType[*resilience.TimeoutError](context.Cause(ctx)); ok && limit.Limit == "idle" {
			cut(limit)
		}
	})()
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		base, cancel = context.WithDeadlineCause(base, deadline, w.limitAt(deadline))
		defer cancel()
	}

	base, judge := resilience.TraceWrite(base, w.Idempotent)
	input, finding := w.entry.Intent.Input, w.finding()
	a := w.start(base, w.s, w.entry.Sends, &w.Policy)
	a.key, a.sending, a.timed = w.key, true, false
	if w.d.listening {
		a.sent = new(ViewEffect(w.entry))
	}
	a.announce(&w.Policy)
	out := &stray{returned: make(chan struct{})}
	result, err := supervise(a,
		func(a *attempt) ([]byte, error) { return w.sendLeased(a, input) },
		func(result []byte, err error) { w.strayReturned(ctx, out, finding, result, err) })
	w.flight.returned = time.Now()
	if a.abandoned {
		w.flight.stray, w.flight.strayFound = out, time.Now()
		strays.Store(w.key, out)
	}
	return a, result, judge(a.end(err))
}

// sendLeased calls Send if the intent is committed and the lease is still ours.
func (w *Write) sendLeased(a *attempt, input []byte) (result []byte, err error) {
	if err := w.d.session.CheckLease(); err != nil {
		return nil, resilience.Transient(resilience.NotApplied(fmt.Errorf("it was not sent: %w", err)))
	}
	if w.send != nil {
		result, err = w.send(a, input)
	} else {
		result, err = w.Send(a, a.key, input)
	}
	if lose, ok := a.Value(replyLossKey{}).(ReplyLoss); ok && err == nil {
		err = lose(w.key, result)
	}
	return result, err
}

// ReplyLoss sees each send that succeeds, and returns the error to end it with, if any.
type ReplyLoss func(key string, result []byte) error

type replyLossKey struct{}

// WithReplyLoss returns a context whose runs lose replies, for a test.
func WithReplyLoss(ctx context.Context, lose ReplyLoss) context.Context {
	return context.WithValue(ctx, replyLossKey{}, lose)
}

// limitAt names the timeout that set a deadline.
func (a *attempt) limitAt(deadline time.Time) *resilience.TimeoutError {
	limit := &resilience.TimeoutError{Limit: "caller", After: time.Until(deadline).Round(time.Millisecond)}
	for ; a != nil; a = a.parent {
		if at, _ := a.Deadline(); a.limit != nil && at.Equal(deadline) {
			limit = a.limit
		}
	}
	return limit
}
