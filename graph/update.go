package graph

import (
	"context"

	"github.com/belay-go/belay/internal/engine"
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
