package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/dispatch"
	"github.com/belay-go/belay/internal/engine"
)

// WorkOption configures Work.
type WorkOption func(*dispatch.Worker)

// Workers bounds how many threads Work drives at once. The default is 64.
func Workers(n int) WorkOption { return func(w *dispatch.Worker) { w.Limit = n } }

// Drain sets how long running nodes get to finish once Work's context has ended,
// before their own contexts end. The default is 5 s.
func Drain(d time.Duration) WorkOption { return func(w *dispatch.Worker) { w.Drain = d } }

// Work drives the graph's threads that are started, orphaned or due, until ctx
// ends. It then lets each reach its next commit, leaves it for another worker, and
// returns nil. Any number of processes can work on one store. Errors go to the
// graph's listeners, or to slog.Default if it has none;
// only a store that is closed or unusable ends Work.
func (g *Graph[S]) Work(ctx context.Context, opts ...WorkOption) error {
	w := &dispatch.Worker{Store: g.store, Graph: g.graph, Bell: &g.workers, Drive: g.attend, Limit: 64, Drain: 5 * time.Second}
	for _, opt := range opts {
		opt(w)
	}
	if g.store == nil {
		return errNoStore
	}
	if w.Limit < 1 {
		return fmt.Errorf("%w: Workers must be at least 1", checkpoint.ErrInvalid)
	}
	return w.Run(ctx)
}

// attend drives a thread, and reports whether that moved it on.
func (g *Graph[S]) attend(ctx context.Context, thread string, drain <-chan struct{}) bool {
	r := g.execute(ctx, thread, methodDrive, []RunOption{func(c *runConfig) { c.hooks.Drain = drain }}, (*request[S]).attend)
	moved, err := r.driver != nil, engine.InThread(thread, r.err)
	routine := []error{engine.ErrDrained, engine.ErrSuspect, ErrBusy, ErrNotFound, ErrCancelled}
	if err == nil || ctx.Err() != nil || slices.ContainsFunc(routine, func(target error) bool { return errors.Is(err, target) }) {
		return moved
	}
	e := Event{Kind: RunStopped, Time: time.Now(), Graph: g.graph, Thread: thread, Status: Running, Err: err}
	if r.claim != nil && r.Lost() == nil {
		e.Run, e.Status = r.thread.Run.Number, Status(r.thread.Status)
	}
	if !g.settings.Listeners.Any() {
		Log(nil)(ctx, e)
	} else if !moved && e.Status == Running { // else a driver has told them
		g.settings.Listeners.Notify(ctx, e)
	}
	return moved
}
