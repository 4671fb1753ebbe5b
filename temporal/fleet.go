package temporal

import (
	"cmp"
	"context"
	"errors"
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
	Queue string
	// Workers bounds how many threads Work drives at once. The default is 64.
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
// Start, Answer, Resolve, Requeue and Cancel succeed once the store has the change. If
// Temporal cannot be told, or the process dies first, a worker finds the run.
type Fleet[S any] struct {
	client client.Client
	g      *graph.Graph[S]
	cfg    Config
}

// New returns the fleet of g, whose store all the fleet's processes must share.
// The caller still owns c and the store.
func New[S any](c client.Client, g *graph.Graph[S], cfg Config) *Fleet[S] {
	cfg.Queue = fit(escape(cmp.Or(cfg.Queue, "belay/"+g.Name())), maxQueue)
	cfg.Workers = cmp.Or(cfg.Workers, 64)
	cfg.Drain = cmp.Or(cfg.Drain, 5*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("queue", cfg.Queue)
	return &Fleet[S]{client: c, g: g, cfg: cfg}
}

// Start stores a turn's input, as Graph.Start does, and queues the run. It returns
// graph.ErrBusy while a run of the thread is being driven.
func (f *Fleet[S]) Start(ctx context.Context, thread string, input func(*S), opts ...graph.RunOption) (snap graph.Snapshot[S], err error) {
	err = f.change(ctx, thread, func() (bool, error) {
		snap, err = f.g.Start(ctx, thread, input, opts...)
		return snap.Status != graph.Running, err // else a worker is only looking at it
	})
	return snap, err
}

// Answer stores the answer to a question, and queues the run. If the thread is
// being driven, it waits for that to end, or returns graph.ErrBusy if question is empty.
func (f *Fleet[S]) Answer(ctx context.Context, thread, question string, value any) error {
	return f.change(ctx, thread, func() (bool, error) {
		err := f.g.Answer(ctx, thread, question, value)
		if question == "" {
			return f.unlessDriven(ctx, thread, err)
		}
		return true, err
	})
}

// Resolve settles the effect with this key, which is unknown or in doubt, and queues
// any run that it blocked. If the thread is being driven, it waits for that to end.
func (f *Fleet[S]) Resolve(ctx context.Context, thread, key string, r graph.Resolution) error {
	return f.change(ctx, thread, func() (bool, error) { return true, f.g.Resolve(ctx, thread, key, r) })
}

// Requeue gives a Failed or Blocked run fresh attempts, or passes its breakpoint, and
// queues it. It does nothing to any other run, and returns graph.ErrBusy for one that
// is being driven.
func (f *Fleet[S]) Requeue(ctx context.Context, thread string) error {
	return f.change(ctx, thread, func() (bool, error) { return f.unlessDriven(ctx, thread, f.g.Requeue(ctx, thread)) })
}

// Cancel ends a thread's run for good, as Graph.Cancel does, and its workflow too.
func (f *Fleet[S]) Cancel(ctx context.Context, thread string) error {
	return f.change(ctx, thread, func() (bool, error) { return false, f.g.Cancel(ctx, thread) })
}

// change writes to a thread and tells its workflow. Write says whether it is worth
// repeating when the thread is busy.
func (f *Fleet[S]) change(ctx context.Context, thread string, write func() (patient bool, err error)) error {
	for n := 1; ; n++ {
		patient, err := write()
		if err == nil {
			break
		}
		if !patient || !errors.Is(err, graph.ErrBusy) {
			return err
		}
		if !pause(ctx, n) {
			return errors.Join(err, ctx.Err())
		}
	}
	if err := f.wake(ctx, thread); err != nil {
		f.cfg.Logger.WarnContext(ctx, "cannot tell Temporal of a stored change; a worker will find it", "thread", thread, "error", err)
	}
	return nil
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

// Wait returns a thread once its run has ended or needs someone, with the error that
// Graph.Run would have. It waits through sleeps, and through outages of the store.
func (f *Fleet[S]) Wait(ctx context.Context, thread string) (graph.Snapshot[S], error) {
	if f.g.Store() == nil {
		return f.g.State(ctx, thread)
	}
	for n := 1; ; n++ {
		row, err := f.g.Store().Thread(ctx, thread) // far cheaper than its state
		if lasting(err) || err == nil && (row.Graph != f.g.Name() || stopped(graph.Status(row.Status), row.Wake)) {
			var snap graph.Snapshot[S]
			switch snap, err = f.g.State(ctx, thread); {
			case lasting(err), err == nil && snap.Status == graph.Waiting && stopped(snap.Status, snap.Wake):
				return snap, err
			case err == nil && stopped(snap.Status, snap.Wake):
				_, err = snap.Result()
				return snap, err
			}
		}
		if !pause(ctx, n) {
			return graph.Snapshot[S]{Thread: thread, Status: graph.Status(row.Status)}, errors.Join(ctx.Err(), err)
		}
	}
}

// due reports whether a worker would drive a run now.
func due(status graph.Status, wake time.Time) bool {
	return status == graph.Running || !wake.IsZero() && !wake.After(time.Now())
}

func stopped(status graph.Status, wake time.Time) bool {
	return status != graph.Sleeping && !due(status, wake)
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
