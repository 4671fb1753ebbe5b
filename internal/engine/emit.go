package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// events is the part of a driver that reports what happens.
type events struct {
	listening bool
	order     chan struct{} // held while one event is delivered
	silent    bool          // RunStopped has been sent; guarded by order
	run       int
	runID     string
	underWay  map[*journal.Scope]*attempt // guarded
}

func (d *Driver) listen() {
	d.listening = d.hooks.Watch != nil || d.shared.Listeners.Any() || len(d.shared.Tracers) > 0
	if d.listening {
		t := d.session.Thread()
		d.order, d.underWay = make(chan struct{}, 1), map[*journal.Scope]*attempt{}
		d.run, d.runID = t.Run.Number, runID(t)
	}
}

// locate fills in where e happened. It reads only what never changes in a scope.
func (d *Driver) locate(s *journal.Scope, e *Event) {
	e.Time, e.Graph, e.Thread, e.Run, e.RunID = time.Now(), d.session.Thread().Graph, d.session.ID(), d.run, d.runID
	place(s, e)
}

// place fills in which node or call e is about.
func place(s *journal.Scope, e *Event) {
	if s == nil || s.Parent == nil {
		return
	}
	e.Name, e.Node, e.Path = s.Label(), s.Node(), s.Path()
	if e.Kind != Checkpointed {
		e.Step = s.Visit().Index
	}
	switch {
	case e.Unit != "":
	case s.Kind == journal.KindVisit:
		e.Unit = UnitNode
	case s.Kind == journal.KindItem:
		e.Unit = UnitItem
	case s.Kind == journal.KindCall:
		e.Unit = UnitGraph
	case s.Kind == journal.KindEffect:
		e.Unit = UnitEffect
	default:
		e.Unit = UnitCall
	}
}

func (d *Driver) trace(ctx context.Context, s *journal.Scope, e Event) context.Context {
	for _, start := range d.shared.Tracers {
		d.locate(s, &e)
		observe(ctx, "a tracer", &e, func() {
			if derived := start(ctx, e); derived != nil {
				ctx = derived
			}
		})
	}
	return ctx
}

// emit sends an event about s. It is never called within With.
func (d *Driver) emit(ctx context.Context, s *journal.Scope, e Event) {
	if d.listening {
		d.order <- struct{}{}
		defer func() { <-d.order }()
		d.deliver(ctx, s, e)
	}
}

func (d *Driver) deliver(ctx context.Context, s *journal.Scope, e Event) {
	if d.silent {
		return
	}
	d.silent = e.Kind == RunStopped
	d.locate(s, &e)
	d.shared.Listeners.Notify(ctx, e)
	if d.hooks.Watch != nil {
		observe(ctx, "a watcher", &e, func() { d.hooks.Watch(e) })
	}
}

func (a *attempt) event(kind EventKind, p *Policy) Event {
	e := Event{Kind: kind, Attempt: a.number, Effect: a.sent}
	if a.checking {
		e.Unit = UnitCheck
	}
	if p != nil {
		e.MaxAttempts = p.Retry.MaxAttempts()
	}
	return e
}

func (a *attempt) tell(kind EventKind, err error) {
	e := a.event(kind, nil)
	e.Err = err
	a.d.emit(a, a.scope, e)
}

// announce reports that a begins. Its body is apart so that, with no listener, no
// event takes room on the stack.
func (a *attempt) announce(p *Policy) {
	if a.d.listening {
		a.started(p)
	}
}

func (a *attempt) started(p *Policy) {
	e := a.event(AttemptStarted, p)
	a.Context = a.d.trace(a.Context, a.scope, e)
	a.d.session.With(func(session.Tx) { a.d.underWay[a.scope] = a })
	a.d.emit(a, a.scope, e)
	a.began = time.Now()
}

// announceEnd reports how a ended, and withdraws its tokens unless it succeeded.
func (a *attempt) announceEnd(p *Policy, err error) {
	d := a.d
	if !d.listening && d.hooks.Feed == nil {
		return
	}
	if a.abandoned {
		a.tell(Abandoned, nil)
	}
	if a.timeout != nil {
		a.tell(TimedOut, a.timeout)
	}
	e := a.event(AttemptEnded, p)
	var tokens bool
	d.session.With(func(session.Tx) {
		delete(d.underWay, a.scope)
		tokens = a.tokens
		if tokens && err == nil && a.scope.Kind == journal.KindTry { // they stand or fall with its caller
			a.parent.tokens = true
		}
		e.Duration, e.Err, e.Notes = a.took, err, slices.Clone(a.notes)
	})
	if tokens && err != nil {
		d.session.With(func(tx session.Tx) { a.keep(tx, &feed.Frame{Kind: string(Withdrawn)}) })
		a.tell(Withdrawn, nil)
	}
	d.emit(a, a.scope, e)
}

// Emit sends a Token or a Custom event from the running attempt.
func Emit[T any](ctx context.Context, kind EventKind, data T) {
	a := current(ctx)
	a.heartbeat()
	if a != nil && a.d.hooks.Feed != nil {
		a.record(kind, data)
	}
	if a != nil && a.d.listening {
		a.say(ctx, kind, data)
	}
}

// TypeName names the type of an event's data.
func TypeName(data any) string { return fmt.Sprintf("%T", data) }

// record keeps an event for followers, unless its data is only for this process or is not JSON.
func (a *attempt) record(kind EventKind, data any) {
	if _, local := data.(interface{ Unstored() }); local {
		return
	}
	encoded, err := json.Marshal(data)
	if err != nil {
		return
	}
	var full bool
	_ = a.edit(func(tx session.Tx) error { // an attempt that has ended says nothing more
		a.tokens = a.tokens || kind == Token
		full = a.keep(tx, &feed.Frame{Kind: string(kind), Type: TypeName(data), Data: encoded})
		return nil
	})
	a.d.hooks.Feed.Changed()
	if full {
		a.d.hooks.Feed.Flush()
	}
}

// keep adds a frame of a's to the feed, if there is one, and reports whether that is full.
func (a *attempt) keep(tx session.Tx, f *feed.Frame) bool {
	if a.d.hooks.Feed == nil {
		return false
	}
	f.After, f.At, f.Path, f.Node, f.Attempt = tx.Sealed(), Now(), a.scope.Path(), a.scope.Node(), a.number
	if v := a.scope.Visit(); v != nil {
		f.Step = v.Index
	}
	return a.d.hooks.Feed.Add(f)
}

func (a *attempt) say(ctx context.Context, kind EventKind, data any) {
	d := a.d
	d.order <- struct{}{}
	defer func() { <-d.order }()
	var e Event
	err := a.edit(func(session.Tx) error {
		a.tokens = a.tokens || kind == Token
		e = a.event(kind, nil)
		return nil
	})
	if err == nil {
		e.Data = data
		d.deliver(ctx, a.scope, e)
	}
}
