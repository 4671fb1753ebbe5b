package engine

import (
	"cmp"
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
	if err != nil && w.unsettled() {
		return w.blocked(err)
	} else if err != nil {
		return err
	}
	if err := w.intend(ctx, cleared); err != nil {
		report(errNoVerdict)
		return err
	}

	// From here the outcome is stored whatever happens, and before anyone hears of it.
	if w.d.flush() == nil {
		w.changed(ctx, w.entry)
	}
	a, result, sendErr := w.transmit(ctx)
	wait, err := w.conclude(ctx, result, sendErr)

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

// intend records that a send is about to be made.
func (w *Write) intend(ctx context.Context, cleared bool) error {
	op := &journal.Send{At: Now(), Scope: w.s.ID, Key: w.key, Cleared: cleared}
	if w.entry == nil {
		op.Intent = &w.Intent
		op.Intent.Path, op.Intent.Within = w.s.Path(), w.d.session.Thread().Within(w.s)
	}
	err := w.edit(func(tx session.Tx) error {
		if err := w.admit(ctx); err != nil {
			return err
		}
		tx.Record(op)
		w.d.tick(tx)
		w.entry, w.missing = new(*tx.Effect(w.key)), time.Time{}
		return nil
	})
	if err != nil && decide.AsHalt(err) == nil && w.unsettled() {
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

	base, judge := resilience.TraceWrite(base)
	input := w.entry.Intent.Input
	a := w.start(base, w.s, w.entry.Sends, &w.Policy)
	a.key, a.sending, a.timed = w.key, true, false
	if w.d.listening {
		a.sent = new(ViewEffect(w.entry))
	}
	a.announce(&w.Policy)
	out := &stray{returned: make(chan struct{})}
	result, err := supervise(a,
		func(a *attempt) ([]byte, error) { return w.sendLeased(a, input) },
		func(result []byte, err error) { w.strayReturned(ctx, out, result, err) })
	w.flight.returned = time.Now()
	if a.abandoned {
		w.flight.stray, w.flight.strayFound = out, time.Now()
		strays.Store(w.key, out)
	}
	return a, result, judge(a.end(err))
}

// sendLeased calls Send if the intent is committed and the lease is still ours.
func (w *Write) sendLeased(a *attempt, input []byte) ([]byte, error) {
	if err := w.d.session.CheckLease(); err != nil {
		return nil, resilience.Transient(resilience.NotApplied(fmt.Errorf("it was not sent: %w", err)))
	}
	if w.send != nil {
		return w.send(a, input)
	}
	return w.Send(a, a.key, input)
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

// conclude commits the outcome of a send, and returns the wait before the next.
func (w *Write) conclude(ctx context.Context, result []byte, err error) (wait time.Duration, _ error) {
	d, e := w.d, w.entry
	op := &journal.Outcome{At: Now(), Key: w.key, Status: journal.EffectSucceeded, Result: result}
	var retryable bool
	if err != nil {
		op.Status, op.Result = journal.EffectUnknown, nil
		refused := resilience.IsNotApplied(err) && !errors.Is(err, decide.ErrOutcomeUnknown)
		if refused && !e.Doubt {
			op.Status = journal.EffectFailed
		}
		if refused {
			retryable = w.retryable(err)
		} else {
			retryable = w.Idempotent || w.Check != nil && w.Settle > 0
			ctx = noDeadline{ctx} // the wait is outside the node's timeout
		}
	}

	// Not edit: even if the attempt has been given up, the ledger is the thread's.
	d.session.With(func(tx session.Tx) {
		if err != nil {
			var final error
			wait, final = d.planRetry(ctx, tx, &w.Policy, e.Tries, retryable, err)
			if final == nil {
				op.RetryAt = After(wait)
			}
			w.last = cmp.Or(final, err)
			op.Failure = storeFailure(w.last, w.s.Node(), e.Sends)
		}
		tx.Record(op)
		d.tick(tx)
		w.entry = new(*tx.Effect(w.key))
	})
	return wait, d.flush()
}

// strayReturned keeps the success of an abandoned Send, if the driver is still there.
func (w *Write) strayReturned(ctx context.Context, s *stray, result []byte, err error) {
	d := w.d
	var kept *journal.Effect
	d.session.Await(func(tx session.Tx) bool {
		e := tx.Effect(w.key)
		if e.Status == journal.EffectPending && !tx.Ended() {
			return false
		}
		// A node that ignored its deadline must not commit, even as an effect.
		if err == nil && !w.AtMostOnce && e.Status == journal.EffectUnknown && !d.root.closed {
			tx.Record(&journal.Outcome{At: Now(), Key: w.key, Status: journal.EffectSucceeded, Result: result})
			kept = new(*e)
		}
		return true
	})
	if kept != nil && d.flush() == nil {
		w.changed(ctx, kept)
	}
	s.at = time.Now()
	close(s.returned)
	time.AfterFunc(w.Settle, func() { strays.CompareAndDelete(w.key, s) })
}
