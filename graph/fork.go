package graph

import (
	"cmp"
	"context"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Fork makes an earlier checkpoint the thread's newest, with an edit that may be
// nil, and leaves what followed it for Resume or Work to run afresh. The branch
// that it leaves stays in the history, and its run, if unfinished, is cancelled.
// Going back past an effect needs RepeatEffects.
func (g *Graph[S]) Fork(ctx context.Context, thread string, checkpoint int64, edit func(*S), opts ...RunOption) (Snapshot[S], error) {
	return g.execute(ctx, thread, methodFork, opts, func(r *request[S]) error {
		if r.thread.Seen(r.cfg.request) {
			return r.repeat(nil, false)
		}
		return g.fork(ctx, r.claim, checkpoint, r.cfg, func(op *journal.Fork, from *journal.Scope) error {
			return r.restate(op, from, edit)
		})
	}).result()
}

// restate gives a fork its state, as a change to the newest, and its nodes' present names.
func (r *request[S]) restate(op *journal.Fork, from *journal.Scope, edit func(*S)) error {
	core := &r.g.core
	if err := core.CheckNodes(from); err != nil {
		return err
	}
	if err := r.load(core.RestoreState); err != nil {
		return err
	}
	forked, _, err := core.DecodeState(from.Frame.Base, from.Frame.Deltas)
	if err != nil {
		return err
	}
	if edit != nil {
		edit(forked)
	}
	op.Delta, err = engine.CheckSize(core.Codec.Diff(r.state, forked))
	if err != nil {
		return err
	}
	for i, next := range op.Plan.Next {
		op.Plan.Next[i].Node = core.ByName[next.Node].Name
	}
	return core.Codec.Apply(r.state, op.Delta)
}

// Fork is Graph.Fork without an edit.
func (ts *Threads) Fork(ctx context.Context, thread string, checkpoint int64, opts ...RunOption) error {
	cfg, err := newRunConfig(methodFork, opts)
	if err != nil {
		return engine.InThread(thread, err)
	}
	return ts.change(ctx, thread, func(c *claim) ([]journal.Op, error) {
		if c.thread.Seen(cfg.request) {
			return nil, nil
		}
		if err := cfg.checkBreakpoints(c.thread.Edges); err != nil {
			return nil, err
		}
		return nil, ts.fork(ctx, c, checkpoint, cfg, func(op *journal.Fork, from *journal.Scope) (err error) {
			op.Whole = true
			op.Base, err = engine.CheckSize(state.Squash(from.Frame.Base, from.Frame.Deltas))
			return err
		})
	})
}

// A restater fills in a fork's state, from the frame at its checkpoint.
type restater func(*journal.Fork, *journal.Scope) error

func (ts *Threads) fork(ctx context.Context, c *claim, checkpoint int64, cfg *runConfig, restate restater) error {
	ops, op, err := ts.planFork(ctx, c, checkpoint, cfg, restate)
	if err != nil {
		return err
	}
	return c.Commit(append(ops, op, decide.AfterFork(op))...)
}

// planFork returns a fork, and the operations that come before it.
func (ts *Threads) planFork(ctx context.Context, c *claim, checkpoint int64, cfg *runConfig, restate restater) ([]journal.Op, *journal.Fork, error) {
	from, err := ts.loadAt(ctx, c.ID(), cmp.Or(checkpoint, c.thread.Head))
	if err != nil {
		return nil, nil, err
	}
	ops, op, err := decide.Fork(c.thread, from, cfg.repeat, engine.Now())
	if err != nil {
		return nil, nil, err
	}
	signals, err := ts.signalsAfter(ctx, c, from)
	if err != nil {
		return nil, nil, err
	}
	if signals != nil {
		ops = append(ops, &journal.Offer{Signals: signals})
	}
	if err := restate(op, from.Root); err != nil {
		return nil, nil, err
	}
	op.Request, op.Limits, op.Taken = cfg.request, cfg.limits, from.Root.Taken
	op.Steered = slices.ContainsFunc(from.Root.Children, func(v *journal.Scope) bool { return v.Steered })
	op.Limits.Steps = cmp.Or(op.Limits.Steps, from.Run.Limits.Steps)
	op.Plan.Hold = slices.ContainsFunc(op.Plan.Next, func(next journal.Trigger) bool { return slices.Contains(op.Limits.Before, next.Node) })
	return ops, op, nil
}

// signalsAfter returns the signals that were taken on the branch which a fork to from leaves.
func (ts *Threads) signalsAfter(ctx context.Context, c *claim, from *journal.Thread) (signals []journal.Signal, err error) {
	if len(c.thread.Noted) == 0 {
		return nil, nil
	}
	for _, visit := range from.Root.Children {
		signals = append(signals, visit.Signals()...)
	}
	records, err := ts.read(ctx, c.ID(), from.Seq+1, 0)
	for _, r := range records {
		ops, err := journal.Decode(r)
		if err != nil {
			return nil, err
		}
		for _, op := range ops {
			if answer, ok := op.(*journal.Answer); ok && answer.Signal != nil && c.thread.Noted[answer.Signal.ID()] != decide.Withdrawn {
				signal, _ := answer.Took()
				signals = append(signals, signal)
			}
		}
	}
	return signals, err
}
