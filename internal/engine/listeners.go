package engine

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
)

// A run waits for the listeners, unless they are stuck in another run's event. They may
// be waiting for this very run, so it then leaves its events for them to hear later.
const (
	maxListenerWait = 100 * time.Millisecond
	maxBacklog      = 1 << 16     // events; past it, runs wait again
	maxFullWait     = time.Minute // and after this long in one event, drop theirs
)

// Listeners are those of one compiled graph. They are never called concurrently, and
// hear each run's events in order.
type Listeners struct {
	all  []func(context.Context, Event)
	turn chan struct{} // held while they are being called, and for as long as there is a backlog

	mu      sync.Mutex
	since   time.Time // when the call under way began; zero if there is none
	backlog []announcement
}

type announcement struct {
	ctx   context.Context
	event Event
}

// Add adds a listener, before any event is sent.
func (l *Listeners) Add(fn func(context.Context, Event)) {
	l.all, l.turn = append(l.all, fn), make(chan struct{}, 1)
}

// Any reports whether there is a listener.
func (l *Listeners) Any() bool { return len(l.all) > 0 }

// Notify sends e to each listener.
func (l *Listeners) Notify(ctx context.Context, e Event) {
	if !l.Any() || !l.takeTurn(ctx, &e) {
		return
	}
	defer l.leaveTurn()
	l.call(ctx, e)
	// What a listener's own runs have left is heard before the run that it listens to goes on.
	for _, a := range l.takeBacklog() {
		l.call(a.ctx, a.event)
	}
}

// takeTurn reports false if it has put e off instead.
func (l *Listeners) takeTurn(ctx context.Context, e *Event) bool {
	select {
	case l.turn <- struct{}{}:
		return true
	default:
	}
	for !l.postpone(ctx, e) {
		select {
		case l.turn <- struct{}{}:
			return true
		case <-time.After(maxListenerWait):
		}
	}
	return false
}

// postpone adds e to the backlog, if the listeners are stuck.
func (l *Listeners) postpone(ctx context.Context, e *Event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch stuck := time.Since(l.since); {
	case l.since.IsZero() || stuck < maxListenerWait:
		return false
	case len(l.backlog) < maxBacklog:
		l.backlog = append(l.backlog, announcement{context.WithoutCancel(ctx), *e})
	case stuck < maxFullWait:
		return false
	default:
		slog.ErrorContext(ctx, "a listener has not returned, so an event is dropped", "graph", e.Graph, "thread", e.Thread, "event", e.Kind)
	}
	return true
}

func (l *Listeners) takeBacklog() []announcement {
	l.mu.Lock()
	defer l.mu.Unlock()
	backlog := l.backlog
	l.backlog, l.since = nil, time.Time{}
	return backlog
}

// leaveTurn gives up the turn, or hands it to a goroutine that works off the backlog.
func (l *Listeners) leaveTurn() {
	backlog := l.takeBacklog()
	if backlog == nil {
		<-l.turn
		return
	}
	go func() {
		defer l.leaveTurn()
		for _, a := range backlog {
			l.call(a.ctx, a.event)
		}
	}()
}

func (l *Listeners) call(ctx context.Context, e Event) {
	l.mu.Lock()
	l.since = time.Now()
	l.mu.Unlock()
	for _, fn := range l.all {
		observe(ctx, "a listener", &e, func() { fn(ctx, e) })
	}
}

// observe calls a function of the user's that only watches. Its panic is logged, and
// changes nothing.
func observe(ctx context.Context, who string, e *Event, fn func()) {
	defer func() {
		if p := recover(); p != nil {
			slog.ErrorContext(ctx, who+" panicked", "graph", e.Graph, "thread", e.Thread, "event", e.Kind,
				"error", Clip((&PanicError{Value: p}).Error()), "stack", string(debug.Stack()))
		}
	}()
	fn()
}
