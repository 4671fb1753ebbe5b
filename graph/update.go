package graph

import (
	"context"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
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
		op, err := r.newEdit(delta)
		if err != nil {
			return err
		}
		return r.Commit(op)
	}).result()
}

// newEdit applies a change to the state, and returns the operation that stores it.
func (r *request[S]) newEdit(delta []byte) (op *journal.Edit, err error) {
	core := &r.g.core
	op = engine.NewEdit(r.thread.Root)
	op.Prev, op.Delta = r.thread.Head, delta
	for _, v := range r.thread.Root.Children {
		if v.Value == nil {
			continue
		}
		op.Results[v.ID], err = core.Codec.Rebase(r.state, delta, v.Value, core.Rules)
		if err != nil {
			return nil, err
		}
	}
	return op, core.Codec.Apply(r.state, delta)
}
