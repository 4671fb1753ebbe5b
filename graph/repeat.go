package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// repeat answers a request that the thread has seen, and goes on with its run if drive is set.
func (r *request[S]) repeat(input func(*S), drive bool) error {
	reused := r.compareInput(input)
	var err error
	if ended, over := decide.Ended(r.thread, r.cfg.request); over {
		r.earlier = new(Snapshot[S])
		*r.earlier, err = r.g.recall(r.ctx, r.id, r.cfg.request, ended)
	} else if drive && reused == nil {
		err = r.resume(false)
	}
	return cmp.Or(reused, err)
}

// compareInput returns ErrRequestReused if input does not do what the request's first did.
func (r *request[S]) compareInput(input func(*S)) error {
	if input == nil || r.cfg.anyInput {
		return nil
	}
	before, after, err := r.firstInput()
	if before == nil {
		return err
	}
	input(before)
	delta, err := r.g.core.Codec.Diff(after, before)
	if changes := engine.Changes(delta); len(changes) > 0 {
		return fmt.Errorf("%w: %q, which differs at %s: give each request its own id, or pass AnyInput if the input holds the time or a random id",
			ErrRequestReused, r.cfg.request, cmp.Or(changes[0].Path, "its top"))
	}
	return err
}

// firstInput returns the state before and after the request's first input. It returns
// nil if those cannot be had as they were: pruned, migrated, or stored in format 1,
// whose callers were promised that a repeat's input is ignored.
func (r *request[S]) firstInput() (before, after *S, err error) {
	seq := r.thread.Inputs[r.cfg.request]
	if seq < max(r.row.First, 1) {
		return nil, nil, nil
	}
	records, err := r.g.read(r.ctx, r.id, seq, seq)
	if len(records) == 0 {
		return nil, nil, err
	}
	ops, err := journal.Decode(records[0])
	i := slices.IndexFunc(ops, func(op journal.Op) bool { _, ok := op.(*journal.Begin); return ok })
	if i < 0 || journal.Format(records[0]) == 1 {
		return nil, nil, err
	}
	begin, from := ops[i].(*journal.Begin), journal.New()
	if begin.Prev != 0 {
		from, err = r.g.loadAt(r.ctx, r.id, begin.Prev)
	}
	if errors.Is(err, ErrNotFound) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	codec, frame := r.g.core.Codec, from.Root.Frame
	before, mismatch := codec.Load(frame.Base, frame.Deltas)
	if mismatch != nil {
		return nil, nil, nil
	}
	after = codec.Clone(before)
	if codec.Apply(after, begin.Delta) != nil {
		return nil, nil, nil
	}
	return before, after, nil
}
