package graph

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Run starts a turn on a thread, which it creates if need be, and drives it until
// it ends or pauses. Input edits the thread's state, and may be nil. The snapshot
// comes back beside an error too. If ctx ends, the run is left for Resume or Work.
func (g *Graph[S]) Run(ctx context.Context, thread string, input func(*S), opts ...RunOption) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodRun, opts, func(r *request[S]) error { return r.begin(input, true) }).result()
}

// Start stores a turn's input, as Run does, and leaves the run for Work or Resume.
func (g *Graph[S]) Start(ctx context.Context, thread string, input func(*S), opts ...RunOption) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodStart, opts, func(r *request[S]) error { return r.begin(input, false) }).result()
}

// Resume goes on with a thread's run from its last commit. It passes a breakpoint,
// and gives a Failed or Blocked run fresh attempts. A Done thread, or one that is
// still Sleeping, comes back as it is.
func (g *Graph[S]) Resume(ctx context.Context, thread string, opts ...RunOption) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodResume, opts, func(r *request[S]) error { return r.resume(true) }).result()
}

// Drive is what Work does for one thread: it begins the next queued turn, or goes on with a
// run that can go on by itself, and returns any other as it is.
// Unlike Resume, it is safe to call blindly
// from a queue, since it grants no attempts and passes no breakpoint. A store lists a due
// schedule among its due threads, and Drive fires that, and returns a snapshot with no Status.
func (g *Graph[S]) Drive(ctx context.Context, thread string, opts ...RunOption) (Snapshot[S], error) {
	if isSchedule(thread) {
		return g.driveSchedule(ctx, thread)
	}
	return g.execute(ctx, thread, methodDrive, opts, (*request[S]).attend).result()
}

// Requeue leaves a Failed or Blocked run, or one at a breakpoint, for Work to go on
// with as Resume would. It does nothing to any other.
func (ts *Threads) Requeue(ctx context.Context, thread string) error {
	return ts.change(ctx, thread, func(s *claim) ([]journal.Op, error) {
		op := decide.Resume(s.thread)
		if !op.Grant && !op.Pass {
			return nil, nil
		}
		return []journal.Op{op, &journal.Stop{At: engine.Now(), Status: journal.Running}}, nil
	})
}

func (r *request[S]) begin(input func(*S), drive bool) error {
	t, cfg := r.thread, r.cfg
	if t.Seen(cfg.request) {
		return r.repeat(input, drive)
	}
	queued := decide.Queue(r.mail(), engine.Now())
	switch {
	case cfg.supersede:
	case !t.Status.Finished():
		return view[S](r.ID(), t, nil).unfinished()
	case len(queued) > 0:
		return fmt.Errorf("%w: request %q is queued: Enqueue this one too, or Supersede it", ErrUnfinished, queued[0].Request)
	}
	if !t.Status.Finished() {
		r.recordApart(decide.Cancel(t, engine.Now())...)
		r.stale = true
	}
	if err := r.load(r.g.core.RestoreState); err != nil {
		return err
	}
	delta, err := r.edit(input)
	if err != nil {
		return fmt.Errorf("the input: %w", err)
	}
	op, err := r.newBegin(delta, cfg)
	if err != nil {
		return err
	}
	r.stale = false
	r.With(func(tx session.Tx) {
		tx.Record(op)
		drop(tx, queued)
	})
	if !drive {
		return r.Commit(&journal.Stop{At: op.At, Status: journal.Running})
	}
	r.begun = op
	return r.launch()
}

// newBegin applies an input's change to the state, and returns the operation that stores it.
func (r *request[S]) newBegin(delta []byte, cfg *runConfig) (*journal.Begin, error) {
	t := r.thread
	op := &journal.Begin{
		At: engine.Now(), Prev: t.Head, Delta: delta, Plan: r.g.core.First(cfg.limits, false),
		Request: cfg.request, Limits: cfg.limits, Labels: cfg.newLabels(t),
	}
	if t.Nonce == "" { // the threads of one Take share an incarnation
		op.Nonce, op.Graph = journal.Digest([]byte(r.row.Incarnation+"/"+r.id)), r.g.graph
	}
	if !slices.Equal(t.Edges, r.g.edges) {
		op.Edges = r.g.edges
	}
	return op, r.g.core.Codec.Apply(r.state, delta)
}

// standing is the error of a run that is left as it is.
func (r *request[S]) standing() error {
	return Snapshot[S]{Thread: r.ID(), Status: Status(r.thread.Status), Failure: engine.ViewFailure(r.thread.Failure)}.err()
}

// resume goes on at a caller's wish, which for Resume itself is explicit.
func (r *request[S]) resume(explicit bool) error {
	t := r.thread
	var answers []journal.Reply
	if r.cfg.answers != nil {
		var err error
		answers, err = replies(t, r.mail(), r.cfg.answers)
		if err != nil {
			return err
		}
	}
	op := decide.Resume(t)
	op.Pass = op.Pass && explicit
	op.Rouse = op.Pass && answers == nil
	op.Limits, op.Labels = r.cfg.changeLimits(t.Run.Limits), r.cfg.newLabels(t)
	if !op.Grant && !op.Pass && answers == nil && !decide.Due(t, engine.Now()) {
		return r.standing()
	}
	if err := r.load(r.g.core.Restore); err != nil {
		return err
	}
	if err := r.answer(r.ctx, answers); err != nil {
		r.stale = true
		return err
	}
	return r.launch(op)
}
