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
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// WorkOption configures Work.
type WorkOption func(*dispatch.Worker)

// Workers bounds how many runs Work drives at once. The default is 64. A run that only waits,
// to retry or for an effect to settle, does not count.
func Workers(n int) WorkOption { return func(w *dispatch.Worker) { w.Limit = n } }

// PerOwner bounds how many of those have the same OwnerLabel. By default owners only take turns.
func PerOwner(n int) WorkOption { return func(w *dispatch.Worker) { w.PerOwner = n } }

// Drain sets how long running nodes get to finish once Work's context has ended,
// before their own contexts end. The default is 5 s.
func Drain(d time.Duration) WorkOption { return func(w *dispatch.Worker) { w.Drain = d } }

// Workable is any compiled Graph. Its methods are what a dispatcher other than Work needs.
type Workable interface {
	Name() string
	Store() checkpoint.Store
	Attend(ctx context.Context, thread string, opts ...RunOption) error

	threads() *Threads
	work(context.Context, *dispatch.Job)
}

func (g *Graph[S]) threads() *Threads { return g.Threads }

// Attend is Drive for a dispatcher, which has no use for the result. It returns an error only
// if what the thread was due for is still to be done, so a run that fails is no error here.
func (g *Graph[S]) Attend(ctx context.Context, thread string, opts ...RunOption) error {
	if isSchedule(thread) {
		return g.attendSchedule(ctx, thread)
	}
	var undone bool
	r := &request[S]{ctx: ctx, g: g, id: thread}
	defer r.close()
	r.run(func() error {
		if err := r.lease(methodDrive, opts); err != nil {
			undone = true
			return err
		}
		return r.attend()
	})
	interrupted := r.driver != nil && (r.Lost() != nil || r.thread.Status == journal.Running)
	if undone || interrupted || r.stuck() {
		return engine.InThread(thread, r.err)
	}
	return nil
}

// stuck reports whether the request could not begin what its thread is due for.
func (r *request[S]) stuck() bool {
	_, refused := errors.AsType[refusal](r.err)
	return r.driver == nil && r.err != nil && !refused && (r.thread == nil || r.stale || r.due())
}

// Work is the function Work for this graph alone.
func (g *Graph[S]) Work(ctx context.Context, opts ...WorkOption) error {
	return Work(ctx, []Workable{g}, opts...)
}

// Work drives the threads of these graphs that have mail, or are started, orphaned or due,
// until ctx ends. It then lets each reach its next commit, leaves it for another worker, and
// returns nil. The graphs share one store, on which any number of processes can work.
//
// Errors go to a graph's listeners, or to slog.Default if it has none. Only a store that is
// closed or unusable ends Work.
func Work(ctx context.Context, graphs []Workable, opts ...WorkOption) error {
	if len(graphs) == 0 {
		return fmt.Errorf("%w: Work needs a graph", checkpoint.ErrInvalid)
	}
	first := graphs[0].threads()
	w := &dispatch.Worker{Store: first.store, TTL: first.lease, Limit: 64, Drain: 5 * time.Second}
	for _, opt := range opts {
		opt(w)
	}
	if w.Limit < 1 || w.PerOwner < 0 {
		return fmt.Errorf("%w: Workers must be at least 1, and PerOwner cannot be negative", checkpoint.ErrInvalid)
	}
	byName := map[string]Workable{}
	for _, g := range graphs {
		switch ts := g.threads(); {
		case ts.store == nil:
			return errNoStore
		case ts.store != w.Store:
			return fmt.Errorf("%w: graphs %q and %q have different stores", checkpoint.ErrInvalid, first.graph, ts.graph)
		case byName[ts.graph] != nil:
			return fmt.Errorf("%w: two graphs are named %q", checkpoint.ErrInvalid, ts.graph)
		default:
			byName[ts.graph], w.Graphs, w.TTL = g, append(w.Graphs, ts.graph), min(w.TTL, ts.lease)
		}
	}
	others := Open(w.Store)
	w.Drive = func(ctx context.Context, job *dispatch.Job) {
		if g := byName[graphOf(job.Thread)]; g != nil {
			g.work(ctx, job)
		} else {
			others.tidy(ctx, job)
		}
	}
	return w.Run(ctx)
}

// graphOf returns the name of the graph that a claimed thread belongs to, if it has one yet.
func graphOf(row checkpoint.Thread) string {
	if i := slices.IndexFunc(row.Inbox, func(m checkpoint.Message) bool { return m.Opens }); row.Last == 0 && i >= 0 {
		return row.Inbox[i].Graph
	}
	return row.Graph
}

// tidy sorts the mail of a thread that is not for any of a worker's graphs, such as a signal
// that has come before its thread.
func (ts *Threads) tidy(ctx context.Context, job *dispatch.Job) {
	c := ts.adopt(ctx, job)
	defer c.Close()
	err := c.open(ctx, true)
	if err != nil || graphOf(job.Thread) != "" && c.due() || c.Unchanged(job.Last) {
		c.Snooze(job.Setback(), job.Inbox)
	}
}

func (ts *Threads) adopt(ctx context.Context, job *dispatch.Job) *claim {
	s := session.Adopt(ctx, ts.store, job.Lease, ts.lease, job.Expires, job.Thread)
	return &claim{Session: s, ts: ts, row: job.Thread, records: job.Records}
}

// work drives a thread that a worker has claimed, and reports what no driver has.
func (g *Graph[S]) work(ctx context.Context, job *dispatch.Job) {
	if isSchedule(job.ID) {
		g.workSchedule(ctx, job)
		return
	}
	job.Slot.Reclaim(ctx)
	r := &request[S]{ctx: ctx, g: g, id: job.ID, claim: g.adopt(ctx, job), cfg: &runConfig{dispatched: true, replay: job.Host().Replay}}
	r.cfg.hooks = engine.Hooks{Drain: job.Drain, Slot: job.Slot}
	defer r.close()
	select {
	case <-job.Drain:
		return
	default:
	}
	r.run(func() error {
		if err := r.open(ctx, true); err != nil {
			return err
		}
		return r.attend()
	})

	err := engine.InThread(job.ID, r.err)
	_, refused := errors.AsType[refusal](err)
	stuck := r.stuck()
	// A thread that is left unchanged is still due, as when the store's clock is ahead.
	unchanged := r.driver == nil && r.Unchanged(job.Last)
	if stuck || unchanged || errors.Is(r.Lost(), checkpoint.ErrInvalid) {
		r.Snooze(job.Setback(), job.Inbox)
	}
	routine := []error{engine.ErrDrained, engine.ErrSuspect, ErrCancelled}
	quiet := ctx.Err() != nil || slices.ContainsFunc(routine, func(target error) bool { return errors.Is(err, target) })
	if err == nil || quiet || r.driver == nil && !stuck && !refused {
		return
	}
	e := Event{Kind: RunStopped, Time: time.Now(), Graph: g.graph, Thread: job.ID, Status: Running, Err: err}
	if r.thread != nil && r.Lost() == nil {
		e.Run, e.Status = r.thread.Run.Number, Status(r.thread.Status)
	}
	if failed := job.Host().Failed; failed != nil {
		failed(job.ID, err)
	} else if !g.settings.Listeners.Any() {
		Log(nil)(ctx, e)
	}
	if r.driver == nil { // else it has told them
		g.settings.Listeners.Notify(ctx, e)
	}
}
