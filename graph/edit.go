package graph

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Update edits a thread's state from outside, as a checkpoint of its own, and
// leaves its status alone. Where the edit meets the saved result of a parallel
// node, the edit wins, which is how a conflict is settled.
func (g *Graph[S]) Update(ctx context.Context, thread string, edit func(*S)) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodUpdate, nil, func(r *request[S]) error {
		if err := r.load(g.core.RestoreState); err != nil {
			return err
		}
		delta, err := r.edit(edit)
		if err != nil || delta == nil {
			return err
		}
		op := engine.NewEdit(r.thread.Root)
		op.Prev, op.Delta = r.thread.Head, delta
		for _, v := range r.thread.Root.Children {
			if v.Value != nil {
				if op.Results[v.ID], err = g.core.Codec.Rebase(r.state, delta, v.Value, g.core.Rules); err != nil {
					return err
				}
			}
		}
		if err := g.core.Codec.Apply(r.state, delta); err != nil {
			return err
		}
		return r.Commit(op)
	}).result()
}

// Fork makes an earlier checkpoint the thread's newest, with an edit that may be
// nil, and leaves what followed it for Resume or Work to run afresh. The branch
// that it leaves stays in the history, and its run, if unfinished, is cancelled.
// Going back past an effect needs RepeatEffects.
func (g *Graph[S]) Fork(ctx context.Context, thread string, checkpoint int64, edit func(*S), opts ...RunOption) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodFork, opts, func(r *request[S]) error {
		if earlier, repeated := r.thread.Requests[r.cfg.request]; repeated {
			return r.recall(earlier)
		} else if r.cfg.request != "" && r.cfg.request == r.thread.Run.Request {
			return nil
		}
		op, from, err := g.fork(ctx, r.claim, checkpoint, r.cfg)
		if err == nil {
			err = g.core.CheckNodes(from.Root)
		}
		if err == nil {
			err = r.load(g.core.RestoreState)
		}
		if err != nil {
			return err
		}
		forked, _, err := g.core.DecodeState(from.Root.Frame.Base, from.Root.Frame.Deltas)
		if err != nil {
			return err
		}
		if edit != nil {
			edit(forked)
		}
		if op.Delta, err = engine.CheckSize(g.core.Codec.Diff(r.state, forked)); err != nil {
			return err
		}
		if err := g.core.Codec.Apply(r.state, op.Delta); err != nil {
			return err
		}
		op.Plan.Hold = g.core.Breaks(op.Limits.Before, from.Root.Visiting(), false)
		defer g.workers.Wake()
		return r.Commit(op, afterFork(op))
	}).result()
}

// Fork is Graph.Fork without an edit.
func (ts *Threads) Fork(ctx context.Context, thread string, checkpoint int64, opts ...RunOption) error {
	cfg, err := newRunConfig(methodFork, opts)
	if err != nil {
		return engine.InThread(thread, err)
	}
	return ts.change(ctx, thread, func(s *claim) ([]journal.Op, error) {
		if _, repeated := s.thread.Requests[cfg.request]; repeated || cfg.request != "" && cfg.request == s.thread.Run.Request {
			return nil, nil
		}
		op, from, err := ts.fork(ctx, s, checkpoint, cfg)
		if err != nil {
			return nil, err
		}
		op.Base, err = engine.CheckSize(state.Squash(from.Root.Frame.Base, from.Root.Frame.Deltas))
		op.Whole = true
		return []journal.Op{op, afterFork(op)}, err
	})
}

// fork returns all of a fork but its state, and the thread at its checkpoint.
func (ts *Threads) fork(ctx context.Context, s *claim, checkpoint int64, cfg *runConfig) (*journal.Fork, *journal.Thread, error) {
	if checkpoint == 0 {
		checkpoint = s.thread.Head
	}
	from, err := ts.loadAt(ctx, s.ID(), checkpoint)
	if err != nil {
		return nil, nil, err
	}
	if !cfg.repeat {
		// An Update's checkpoint can lie in the middle of a step, which a fork runs whole.
		later := func(e *journal.Effect) bool {
			return e != nil && (e.Seq > checkpoint || e.Run == from.Run.Number && e.Step > from.Root.Frame.Step)
		}
		for _, e := range s.thread.Ledger {
			cancelsOut := e.Undone || later(s.thread.Effect(e.Intent.Undoes))
			if later(e) && e.Status != journal.EffectFailed && !cancelsOut {
				return nil, nil, fmt.Errorf("%w: %q (key %s, %s) comes after checkpoint %d; pass RepeatEffects to fork all the same",
					ErrWouldRepeat, e.Intent.Name, e.Key, e.Status, checkpoint)
			}
		}
	}
	op := &journal.Fork{
		At: engine.Now(), Prev: checkpoint, Step: from.Root.Frame.Step, Visited: from.Run.Visited,
		Inherits: append(from.Run.Inherits, journal.Stretch{Run: from.Run.Number, Steps: from.Root.Frame.Step}),
		Plan:     journal.Plan{Joins: from.Root.Frame.Joins}, Request: cfg.request, Limits: cfg.limits,
	}
	if !cfg.repeat {
		op.Since, op.Dropped = from.Run.First(), from.Run.Dropped || from.Status == journal.Cancelled
	}
	if op.Limits.Steps == 0 {
		op.Limits.Steps = from.Run.Limits.Steps
	}
	for _, v := range from.Root.Children {
		op.Plan.Next = append(op.Plan.Next, journal.Trigger{Node: v.Name, Cause: v.Cause})
	}
	return op, from, nil
}

func afterFork(op *journal.Fork) *journal.Stop {
	if len(op.Plan.Next) == 0 {
		return &journal.Stop{At: op.At, Status: journal.Done}
	}
	return &journal.Stop{At: op.At, Status: journal.Running}
}
