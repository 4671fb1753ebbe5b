package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// An attempt is one try at a node, an item or a call, and is the context that its
// function gets. A graph's frame has one too, numbered 0, for its routers.
type attempt struct {
	context.Context
	d      *Driver
	parent *attempt
	scope  *journal.Scope
	number int
	began  time.Time // if anyone is listening

	cancel   context.CancelFunc
	limit    *resilience.TimeoutError // the cause of its own deadline, if it is the nearest
	beat     func()
	key      string        // of the effect, if it is a Send or a Check
	sent     *EffectRecord // for its events, if it is a Send
	timed    bool          // a timeout runs on it or around it
	sending  bool          // it is within a Send
	checking bool          // it is a Check

	abandoned bool // its function was left running
	took      time.Duration
	timeout   *TimeoutError // that ended it

	// Guarded.
	busy     int // effects under way at or below it
	halt     *decide.Halt
	mismatch error                   // that one of its calls returned, and that it cannot get round
	reached  map[*journal.Scope]bool // the calls that it has made
	failed   []*journal.Fail         // its calls' errors, to keep if a later call begins
	errors   []*callError            // all that its calls returned
	awaited  map[string]int          // how many signals, by name
	notes    []slog.Attr
	closed   bool
	tokens   bool
	undoing  bool // it has called Undo
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

func current(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

// live returns a halt unless a's results may be recorded.
func (a *attempt) live(tx session.Tx) error {
	if lost := tx.Lost(); lost != nil {
		return &decide.Halt{Stop: lost}
	}
	for p := a; p != nil; p = p.parent {
		if p.closed {
			return &decide.Halt{Stop: errEnded}
		}
	}
	return nil
}

// admit returns an error if a's context or ctx has ended, after which no work starts.
func (a *attempt) admit(ctx context.Context) error {
	if a.Err() != nil {
		return a.interrupted(a)
	}
	if ctx.Err() != nil {
		return a.interrupted(ctx)
	}
	return nil
}

// interrupted is the error for work whose context has ended or that was drained.
func (a *attempt) interrupted(ctx context.Context) error {
	switch {
	case a.d.root.Err() != nil && !a.sending:
		return a.d.stopped()
	case ctx.Err() == nil:
		return &decide.Halt{Stop: ErrDrained}
	}
	return Ended(ctx)
}

// edit calls fn with the thread, if a is live.
func (a *attempt) edit(fn func(session.Tx) error) (err error) {
	a.d.session.With(func(tx session.Tx) {
		err = a.live(tx)
		if err == nil {
			err = fn(tx)
		}
	})
	return err
}

// commit is edit, and returns once what fn recorded is durable.
func (a *attempt) commit(fn func(session.Tx) error) error {
	err := a.edit(func(tx session.Tx) error {
		if err := fn(tx); err != nil {
			return err
		}
		a.d.tick(tx)
		return nil
	})
	if err != nil {
		return err
	}
	return a.d.flush()
}

// save commits ops on a's behalf.
func (a *attempt) save(ops ...journal.Op) error {
	return a.commit(func(tx session.Tx) error {
		tx.Record(ops...)
		return nil
	})
}

// finish commits op, which stores the result of s.
func (a *attempt) finish(s *journal.Scope, op journal.Op) error {
	return a.commit(func(tx session.Tx) error {
		tx.Record(decide.GoOn(tx.Thread, s, Now())...)
		tx.Record(op)
		return nil
	})
}

// awaitEffects waits until no effect is under way at or below a. That is bounded
// once a's context has ended, since a Send that ignores its deadline is abandoned.
func (a *attempt) awaitEffects() {
	a.d.session.Await(func(session.Tx) bool { return a.busy == 0 })
}

func (a *attempt) place() decide.Place {
	return decide.Place{Now: Now(), Timed: a.timed, Sending: a.sending}
}

// drain is closed when the worker shuts down. A Send is never drained.
func (a *attempt) drain() <-chan struct{} {
	if a.sending {
		return nil
	}
	return a.d.hooks.Drain
}

// start makes an attempt at scope, with p's timeouts.
func (a *attempt) start(ctx context.Context, scope *journal.Scope, number int, p *Policy) *attempt {
	d := a.d
	c := &attempt{d: d, parent: a, scope: scope, number: number, timed: a.timed, sending: a.sending}
	var left time.Duration
	if p.Timeout > 0 {
		left, c.limit = p.Timeout, &resilience.TimeoutError{Limit: limitName(scope, p), After: p.Timeout}
	}
	if budget := d.shared.Budget.Time; budget > 0 && scope.Depth == 1 {
		var rest time.Duration
		d.session.With(func(session.Tx) { rest = budget - time.Since(d.clock) })
		if c.limit == nil || rest < left {
			left, c.limit = rest, &resilience.TimeoutError{Limit: "run", After: budget}
		}
	}
	if c.limit != nil {
		c.Context, c.cancel = context.WithTimeoutCause(ctx, left, c.limit)
	} else {
		c.Context, c.cancel = context.WithCancel(ctx)
	}
	if p.Idle > 0 {
		cancel := c.cancel
		var cancelIdle context.CancelFunc
		c.Context, c.beat, cancelIdle = resilience.WithIdleTimeout(c.Context, "idle", p.Idle)
		c.cancel = func() { cancelIdle(); cancel() }
	}
	c.timed = c.timed || c.limit != nil || c.beat != nil
	return c
}

func limitName(scope *journal.Scope, p *Policy) string {
	switch {
	case scope.Kind == journal.KindVisit || p.AtMostOnce:
		return "node"
	case scope.Kind == journal.KindItem:
		return "item"
	case scope.Kind == journal.KindEffect:
		return "effect"
	}
	return "call"
}

// overdue returns the limit that has ended a, if one has.
func (a *attempt) overdue() error {
	if a.Err() == nil {
		return nil
	}
	limit, ok := errors.AsType[*resilience.TimeoutError](context.Cause(a))
	if ok && (a.sending || a.d.root.Err() == nil) {
		return limit
	}
	return nil
}

// end closes a, once its effects have outcomes, and returns err with the timeout
// that caused it, if any.
func (a *attempt) end(err error) error {
	if limit := a.overdue(); limit != nil && err != nil && !errors.Is(err, limit) {
		_, panicked := errors.AsType[*PanicError](err)
		refused := a.key != "" && resilience.IsNotApplied(err) // which says more than the timeout
		if !panicked && !refused {
			err = limit
		}
	}
	a.cancel()
	if a.d.listening {
		a.took = time.Since(a.began)
	}
	a.d.session.Await(func(session.Tx) bool {
		a.closed = a.busy == 0
		return a.closed
	})
	if err == nil {
		return nil
	}
	a.timeout = a.scene(err)
	if a.timeout != nil {
		return a.timeout
	}
	return err
}

func (a *attempt) heartbeat() {
	for ; a != nil; a = a.parent {
		if a.beat != nil {
			a.beat()
		}
	}
}
