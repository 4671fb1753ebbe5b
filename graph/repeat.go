package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// seen reports whether a thread has had a request with this id.
func seen(t *journal.Thread, request string) bool {
	_, earlier := t.Requests[request]
	return earlier || request != "" && request == t.Run.Request
}

// repeat answers a request that the thread has seen, and goes on with its run if drive is set.
func (r *request[S]) repeat(input func(*S), drive bool) error {
	reused := r.compareInput(input)
	t := r.thread
	var err error
	switch earlier, followed := t.Requests[r.cfg.request]; {
	case followed:
		err = r.recall(earlier)
	case t.Run.End != 0 && t.Run.End != t.Head: // the state has been edited since
		err = r.recall(journal.Request{Head: t.Run.End, Status: t.Status})
	case drive && reused == nil:
		err = r.resume(false)
	}
	return cmp.Or(reused, err)
}

// recall answers with the thread as it was when a request's run ended.
func (r *request[S]) recall(ended journal.Request) error {
	snap, err := r.g.StateAt(r.ctx, r.ID(), ended.Head)
	snap.Status, snap.RequestID, snap.Next, snap.Questions, snap.Failure = Status(ended.Status), r.cfg.request, nil, nil, nil
	r.earlier = &snap
	if err != nil {
		return fmt.Errorf("request %q has run already and is %s, but its result cannot be read: %w", r.cfg.request, ended.Status, err)
	}
	return snap.err()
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
