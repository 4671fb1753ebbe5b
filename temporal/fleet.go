package temporal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// Config configures a Fleet. The zero value is ready.
type Config struct {
	// Queue names the task queue, and begins the ids of the workflows. It must be the
	// same in all the fleet's processes, and differ from that of any other graph or
	// store in the namespace. The default is "belay/" and the graph's name.
	// A Dispatcher puts a slash and each graph's name after it.
	Queue string
	// Workers bounds how many threads of a graph Work drives at once. The default is 64.
	Workers int
	// Drain is how long running nodes get to finish once Work's context has ended.
	// The default is 5 s.
	Drain time.Duration
	// Logger receives the errors that no caller does. The default is slog.Default.
	Logger *slog.Logger
}

// Fleet runs one graph's threads through Temporal. Any process can call its methods,
// and those that call Work do the driving. It is safe for concurrent use.
//
// Its other methods need only the store, where the workers find what is due. So the
// graph's own Enqueue, Signal and the rest work on a fleet too.
type Fleet[S any] struct {
	queue
	g *graph.Graph[S]
}

// New returns the fleet of g, whose store all the fleet's processes must share.
// The caller still owns c and the store.
func New[S any](c client.Client, g *graph.Graph[S], cfg Config) *Fleet[S] {
	return &Fleet[S]{newQueue(c, cmp.Or(cfg.Queue, defaultQueue+"/"+g.Name()), cfg), g}
}

// Work drives the runs that Temporal hands to this process, until ctx ends. It then
// lets each reach its next commit, leaves it for another worker at no cost in
// attempts, and returns nil. Once it has started, it outlasts outages of Temporal
// and of the store.
func (f *Fleet[S]) Work(ctx context.Context) error { return f.serve(ctx, f.g) }

// Start stores a turn's input, as Graph.Start does, and queues the run. It returns
// graph.ErrBusy while a run of the thread is being driven.
func (f *Fleet[S]) Start(ctx context.Context, thread string, input func(*S), opts ...graph.RunOption) (snap graph.Snapshot[S], err error) {
	err = whileBusy(ctx, func() (bool, error) {
		snap, err = f.g.Start(ctx, thread, input, opts...)
		return snap.Status != graph.Running, err // else a worker is only looking at it
	})
	return snap, err
}

// Answer stores the answer to a question, and queues the run. If question is empty, it
// returns graph.ErrBusy while the run is being driven.
func (f *Fleet[S]) Answer(ctx context.Context, thread, question string, value any) error {
	if question == "" && f.g.Store() != nil {
		row, err := f.g.Store().Thread(ctx, thread)
		if err == nil && row.Held && graph.Status(row.Status) == graph.Running {
			return fmt.Errorf("thread %q: %w, so the answer needs its question's id", thread, graph.ErrBusy)
		}
	}
	return f.g.Answer(ctx, thread, question, value)
}

// Resolve settles the effect with this key, which is unknown or in doubt, and queues
// any run that it blocked.
func (f *Fleet[S]) Resolve(ctx context.Context, thread, key string, r graph.Resolution) error {
	return f.g.Resolve(ctx, thread, key, r)
}

// Requeue gives a Failed or Blocked run fresh attempts, or passes its breakpoint, and
// queues it. It does nothing to any other run, and returns graph.ErrBusy for one that
// is being driven.
func (f *Fleet[S]) Requeue(ctx context.Context, thread string) error {
	return whileBusy(ctx, func() (bool, error) { return f.unlessDriven(ctx, thread, f.g.Requeue(ctx, thread)) })
}

// Cancel ends a thread's run for good, as Graph.Cancel does.
func (f *Fleet[S]) Cancel(ctx context.Context, thread string) error { return f.g.Cancel(ctx, thread) }

// whileBusy repeats write for as long as its thread is busy and it is patient.
func whileBusy(ctx context.Context, write func() (patient bool, err error)) error {
	for n := 1; ; n++ {
		patient, err := write()
		if !patient || !errors.Is(err, graph.ErrBusy) {
			return err
		}
		if !pause(ctx, n) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// unlessDriven is patient with a write that names no target only while the run
// stands still. After a drive, it would hit a stop that its caller has not seen.
func (f *Fleet[S]) unlessDriven(ctx context.Context, thread string, written error) (patient bool, err error) {
	if !errors.Is(written, graph.ErrBusy) {
		return false, written
	}
	row, err := f.g.Store().Thread(ctx, thread)
	return err == nil && graph.Status(row.Status) != graph.Running, written
}

// Wait returns a thread once its run has ended or needs someone, and none of its mail is due,
// with the error that Graph.Run would have. It waits through sleeps, and through outages of
// the store. To wait for one enqueued turn, use Graph.Wait.
func (f *Fleet[S]) Wait(ctx context.Context, thread string) (graph.Snapshot[S], error) {
	if f.g.Store() == nil {
		return f.g.State(ctx, thread)
	}
	for n := 1; ; n++ {
		snap, ready, err := f.outcome(ctx, thread)
		if ready {
			return snap, err
		}
		if !pause(ctx, n) {
			return graph.Snapshot[S]{Thread: thread, Status: snap.Status}, errors.Join(ctx.Err(), err)
		}
	}
}

// outcome reports whether Wait is over. The mail is read first, so that what is applied
// meanwhile shows in the row, and both are far cheaper than the state.
func (f *Fleet[S]) outcome(ctx context.Context, thread string) (snap graph.Snapshot[S], ready bool, err error) {
	mail, err := f.g.Store().Mail(ctx, checkpoint.MailQuery{Threads: []string{thread}, Due: true, Limit: 1})
	if err != nil && !lasting(err) {
		return snap, false, err
	}
	row, err := f.g.Store().Thread(ctx, thread)
	snap.Status = graph.Status(row.Status)
	foreign := err == nil && row.Last > 0 && row.Graph != f.g.Name()
	moving := len(mail) > 0 || !lasting(err) && (err != nil || !stopped(snap.Status, row.Wake))
	if moving && !foreign {
		return snap, false, err
	}
	snap, err = f.g.State(ctx, thread)
	switch {
	case err != nil:
		return snap, lasting(err), err
	case !stopped(snap.Status, snap.Wake):
		return snap, false, nil
	case snap.Status != graph.Waiting:
		_, err = snap.Result()
	}
	return snap, true, err
}

// stopped reports whether a run has ended, or needs someone and its deadline is yet to come.
func stopped(status graph.Status, wake time.Time) bool {
	return status != graph.Running && status != graph.Sleeping && (wake.IsZero() || wake.After(time.Now()))
}

// lasting reports whether err is one that waiting for the store will not cure.
func lasting(err error) bool {
	for _, target := range []error{
		graph.ErrNotFound, graph.ErrMismatch, checkpoint.ErrInvalid, checkpoint.ErrClosed, checkpoint.ErrDamaged, checkpoint.ErrTooNew,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// pause waits before the next look at the store after n, and reports whether ctx
// is still live.
func pause(ctx context.Context, n int) bool {
	select {
	case <-time.After(resilience.Retry{Base: 10 * time.Millisecond, Max: 400 * time.Millisecond}.Wait(n, nil)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
