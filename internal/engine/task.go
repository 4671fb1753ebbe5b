package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// A task is the job of running a function that is safe to repeat: a node, an item
// or a call.
type task[T any] struct {
	parent *attempt
	scope  *journal.Scope
	policy *Policy
	fn     func(*attempt) (T, error)

	number int   // of the next attempt
	last   error // that the next attempt retries, if it is a retry
	done   bool
	value  T
}

// attempts runs fn under p until it succeeds with nothing left open, and returns a
// halt or the final error otherwise. The caller records the result.
func attempts[T any](ctx context.Context, parent *attempt, s *journal.Scope, p *Policy, fn func(*attempt) (T, error)) (T, error) {
	t := &task[T]{parent: parent, scope: s, policy: p, fn: fn}
	err := parent.pursue(ctx, t.next, t.perform)
	return t.value, err
}

func (t *task[T]) next(ctx context.Context) (action decide.Action, err error) {
	if t.done {
		return decide.Action{Do: decide.Succeed}, nil
	}
	s := t.scope
	err = t.parent.edit(func(session.Tx) error {
		if err := t.parent.admit(ctx); err != nil {
			return err
		}
		var at decide.Place
		if s.Paused || s.RetryAt != 0 { // reading the clock is a good part of an empty step
			at = t.parent.place()
		}
		action, t.number = decide.NextAttempt(s, at), s.Failures+1
		if action.Do == decide.Fail {
			return replay(s.Failure)
		}
		if s.RetryAt != 0 && t.last == nil {
			t.last = replay(s.Failure)
		}
		return nil
	})
	return action, err
}

func (t *task[T]) perform(ctx context.Context, _ decide.Action) error {
	parent := t.parent
	if t.drained() {
		return &decide.Halt{Stop: ErrDrained}
	}
	if t.last != nil {
		if err := t.policy.beforeRetry(ctx, t.number, t.last); err != nil {
			return err
		}
	}
	value, v := t.try(ctx)
	switch h := v.halt; {
	case h == nil && v.err == nil:
		t.value, t.done = value, true
		return nil
	case h != nil && h.Again != 0 && h.Stop == nil && !parent.timed:
		if parent.wait(ctx, h.Again) {
			return nil
		}
		return h.And(decide.AsHalt(parent.interrupted(ctx)))
	case h != nil:
		return t.halted(h)
	case ctx.Err() != nil: // the fault is not this attempt's
		if h := v.unknown.And(decide.AsHalt(parent.interrupted(ctx))); h != nil {
			return h
		}
		return v.err
	}
	t.last = v.err
	return t.fail(ctx, v)
}

// drained reports whether the task is a node or an item, of a worker that is leaving.
func (t *task[T]) drained() bool {
	select {
	case <-t.parent.drain():
		return t.scope.Kind == journal.KindVisit || t.scope.Kind == journal.KindItem
	default:
		return false
	}
}

// try makes one attempt.
func (t *task[T]) try(ctx context.Context) (value T, v verdict) {
	a := t.parent.start(ctx, t.scope, t.number, t.policy)
	a.announce(t.policy)
	report, err := t.parent.allow(t.scope, t.policy)
	if err == nil {
		value, err = t.call(a)
	}
	v = a.judge(a.end(err))

	outcome := v.err
	if v.halt != nil {
		outcome = v.halt
	}
	paused, interrupted := v.halt != nil && v.halt.Unknown == nil, outcome != nil && ctx.Err() != nil
	switch {
	case report == nil:
	case paused || interrupted:
		report(errNoVerdict)
	default:
		report(outcome)
	}
	a.announceEnd(t.policy, outcome)
	return value, v
}

func (t *task[T]) call(a *attempt) (value T, err error) {
	if a.limit == nil && a.beat == nil {
		value, err = protect(a, t.fn)
	} else {
		value, err = supervise(a, t.fn, nil)
	}
	if err == nil && a.timed {
		err = a.overdue()
	}
	return value, err
}

// halted records that the task need not run again while h lasts, and returns h.
func (t *task[T]) halted(h *decide.Halt) error {
	if !h.Pause() {
		return h
	}
	return t.parent.edit(func(tx session.Tx) error {
		tx.Record(&journal.Pause{Scope: t.scope.ID, Waiting: h.Waiting, Wake: h.Wake})
		return h
	})
}

// fail counts a failed attempt. It returns nil if another is to follow.
func (t *task[T]) fail(ctx context.Context, v verdict) error {
	d, s, p := t.parent.d, t.scope, t.policy
	retryable := t.number < p.Retry.MaxAttempts() && p.retryable(v.err)
	var wait time.Duration
	var final error
	err := t.parent.commit(func(tx session.Tx) error {
		wait, final = d.planRetry(ctx, tx, p, t.number, retryable, v.err)
		if final != nil && v.unknown != nil {
			return because(v.unknown, v.err)
		}
		op := &journal.Fail{At: Now(), Scope: s.ID, Path: s.Path(), Returned: v.returned}
		op.Failure = *storeFailure(cmp.Or(final, v.err), s.Node(), t.number)
		if final == nil {
			op.RetryAt = After(wait)
		}
		tx.Record(op)
		tx.Record(decide.Afresh(tx.Thread, s)...)
		return nil
	})
	if err == nil && final == nil {
		d.emit(ctx, s, Event{Kind: Retrying, Attempt: t.number, MaxAttempts: p.Retry.MaxAttempts(), Wait: wait, Err: v.err})
	}
	return cmp.Or(err, final)
}

// A verdict is how one attempt ended.
type verdict struct {
	err      error
	returned []int64      // the calls whose errors err wraps
	halt     *decide.Halt // it takes precedence over err
	unknown  *decide.Halt // what becomes of err, if no attempt follows
}

// judge returns how a ended, given what its function returned.
func (a *attempt) judge(err error) verdict {
	d, s, v := a.d, a.scope, verdict{err: err}
	d.session.With(func(tx session.Tx) {
		var pause, unknown *decide.Halt
		if len(s.Children) > 0 {
			var open *journal.Effect
			pause, open = decide.Outstanding(tx.Thread, s, Now())
			unknown = unknownHalt(open, nil)
		}
		switch {
		case d.cancelled && s.Kind == journal.KindVisit:
			v.halt = d.stopped()
		case a.halt != nil || err == nil:
			v.halt = a.halt.And(pause).And(unknown)
		default:
			v.unknown = unknown
		}
		if v.halt != nil {
			v.halt = decide.Refresh(tx.Thread, v.halt, Now())
		} else if err == nil && len(s.Children) > 0 {
			v.halt, v.err = a.mayFinish(tx)
		} else if a.mismatch != nil && !errors.Is(err, decide.ErrMismatch) {
			v.err = a.mismatch
		}
		if v.err == nil && s.Kind == journal.KindTry { // it runs again, so what it handled must last as its caller's would
			a.parent.failed = append(a.parent.failed, a.failed...)
		}
		for _, e := range a.errors {
			if errors.Is(err, e) {
				v.returned = append(v.returned, e.scope)
			}
		}
	})
	v.halt = because(v.halt, err)
	return v
}

// mayFinish returns what keeps a's success from being stored.
func (a *attempt) mayFinish(tx session.Tx) (*decide.Halt, error) {
	skipped := a.progress(nil).Skipped()
	if err := cmp.Or(a.mismatch, decide.MayFinish(a.scope, skipped, Now())); err != nil {
		return nil, err
	}
	// An effect that was undone has replayed, and this time its undo has not followed.
	skippedUndo := !a.undoing && slices.ContainsFunc(skipped, func(c *journal.Scope) bool { return decide.IsUndo(tx.Thread, c) })
	if !skippedUndo || a.parent.live(tx) != nil {
		return nil, nil
	}
	ops := decide.Afresh(tx.Thread, a.scope)
	if ops == nil {
		return nil, nil
	}
	tx.Record(ops...)
	return &decide.Halt{Again: Now()}, nil
}

// because returns h with the scene of the timeout that cut its effect, if err is one.
func because(h *decide.Halt, err error) *decide.Halt {
	if h == nil || h.Unknown == nil {
		return h
	}
	timeout, timedOut := errors.AsType[*TimeoutError](err)
	_, told := errors.AsType[*TimeoutError](h.Unknown)
	if told || !timedOut {
		return h
	}
	with := *h
	with.Unknown = fmt.Errorf("%w (after %w)", h.Unknown, timeout)
	return &with
}
