package engine

import (
	"context"
	"sync"
)

// Listeners are those of one compiled graph. They are never called concurrently.
type Listeners struct {
	all []func(context.Context, Event)
	mu  sync.Mutex
}

// Add adds a listener, before any event is sent.
func (l *Listeners) Add(fn func(context.Context, Event)) { l.all = append(l.all, fn) }

// Any reports whether there is a listener.
func (l *Listeners) Any() bool { return len(l.all) > 0 }

// Notify sends e to each listener.
func (l *Listeners) Notify(ctx context.Context, e Event) {
	if !l.Any() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, fn := range l.all {
		fn(ctx, e)
	}
}
