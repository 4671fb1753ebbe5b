package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// edited is a node's copy of the state, and how it differs from the committed one.
type edited[S any] struct {
	state *S // nil if the copy is not at hand
	delta []byte
}

// visit runs a node and its router. Its result is saved at once, unless it has
// succeeded alone in its step, whose commit then covers it.
func (f *frame[S]) visit(v *journal.Scope, alone bool) (out outcome, err error) {
	d, n := f.a.d, f.g.ByName[v.Name]
	var saved, routed bool
	d.session.With(func(session.Tx) {
		saved, routed, out = v.Done, v.Routed, outcome{v.Value, v.Next, v.Failure}
	})
	if routed {
		return out, nil
	}

	edit := edited[S]{delta: out.delta}
	if !saved && n.Fn != nil {
		edit, err = f.edit(v, n)
	}
	if err != nil {
		return f.fallBack(v, n, err, alone)
	}
	out = outcome{delta: edit.delta}
	out.next, err = f.route(n, edit)
	if err != nil {
		if !saved { // so that only the router runs again
			err = cmp.Or(f.a.finish(v, &journal.Result{Scope: v.ID, Delta: out.delta}), err)
		}
		return out, f.blame(v, 0, err)
	}
	if alone {
		return out, nil
	}
	return out, f.saveVisit(v, out, alone)
}

func (f *frame[S]) saveVisit(v *journal.Scope, out outcome, alone bool) error {
	err := f.a.commit(func(tx session.Tx) error {
		if out.failure == nil {
			tx.Record(decide.GoOn(tx.Thread, v, Now())...)
		} else {
			tx.Record(decide.Abandon(tx.Thread, v, Now())...)
			tx.Record(decide.FallShort(tx.Thread, v, Now())...)
		}
		tx.Record(decide.Reoffer(v)...)
		tx.Record(&journal.Result{Scope: v.ID, Delta: out.delta, Routed: true, Next: out.next, Failure: out.failure})
		return nil
	})
	if err == nil && f.a.d.listening && !alone {
		f.finished(v, out)
	}
	return err
}

// edit runs a node on a copy of the state.
func (f *frame[S]) edit(v *journal.Scope, n *Node[S]) (edited[S], error) {
	run := func(a *attempt) (edited[S], error) {
		s := f.copy()
		if err := n.Fn(a, s); err != nil {
			return edited[S]{}, err
		}
		delta, err := f.diff(s)
		return edited[S]{s, delta}, err
	}
	if !n.AtMostOnce {
		return attempts(f.a, f.a, v, &n.Policy, run)
	}
	once := &Policy{Retry: resilience.Retry{Attempts: 1}}
	return attempts(f.a, f.a, v, once, func(a *attempt) (edited[S], error) {
		w := &Write{Intent: journal.Intent{Name: v.Name}, Policy: n.Policy, Compound: true}
		w.Formerly = append([]string{n.Name}, n.Formerly...)
		w.send = func(a *attempt, _ []byte) ([]byte, error) {
			e, err := run(a)
			a.d.session.With(func(session.Tx) {
				if a.halt != nil { // even if the node swallowed it
					err = a.halt
				}
			})
			return e.delta, err
		}
		delta, err := w.Do(a)
		return edited[S]{delta: delta}, err
	})
}

// fallBack takes the way round a node's error, or returns the error if there is none.
func (f *frame[S]) fallBack(v *journal.Scope, n *Node[S], cause error, alone bool) (out outcome, err error) {
	d, h := f.a.d, decide.AsHalt(cause)
	d.session.With(func(tx session.Tx) {
		failed := h == nil && v.Final && !errors.Is(cause, decide.ErrMismatch)
		blocked := h != nil && h.Unknown != nil && h.Stop == nil && h.Again == 0
		switch {
		case failed && n.Fallback != "":
			out = outcome{next: []string{n.Fallback}, failure: v.Failure}
		case blocked && n.OnUnknown != "":
			out = outcome{next: []string{n.OnUnknown}, failure: storeFailure(h.Unknown, n.Name, v.Failures+1)}
		case v.Final:
			err = f.blame(v, v.Failures, cause)
		default:
			err = f.blame(v, v.Failures+1, cause)
		}
		late := d.shared.Budget.AllowRetry(time.Since(d.clock), 0) != nil
		if err == nil && late && !f.isChild() && !tx.Run.Overtime && f.a.live(tx) == nil {
			d.clock = time.Now()
			tx.Record(&journal.Clock{Overtime: true})
		}
	})
	if err != nil {
		return out, err
	}
	return out, f.saveVisit(v, out, alone)
}

func (f *frame[S]) finished(v *journal.Scope, out outcome) {
	if v.Name == Start {
		return
	}
	e := Event{Kind: NodeFinished, Next: slices.Clone(out.next), delta: out.delta}
	if out.failure != nil {
		e.Err = ViewFailure(out.failure)
	}
	f.a.d.emit(f.a, v, e)
}
