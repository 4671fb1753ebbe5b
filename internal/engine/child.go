package engine

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Call runs g to its end as a child of the running node, and returns its state.
func (g *Graph[S]) Call(ctx context.Context, id string, input func(*S)) (S, error) {
	var zero S
	c, err := begin(ctx, journal.KindCall, id)
	if err != nil {
		return zero, err
	}
	if c.kept != nil {
		return zero, c.leave(c.kept)
	}
	f := &frame[S]{g: g, a: &attempt{Context: ctx, d: c.d, parent: c.attempt, scope: c.s, timed: c.timed, sending: c.sending}}
	f.codec = g.Codec
	err = f.enter(input)
	if err == nil {
		err = f.run()
	}
	if err != nil {
		return zero, c.leave(err)
	}
	return *f.copy(), c.leave(nil)
}

// enter starts the child's frame, or loads it as it was left.
func (f *frame[S]) enter(input func(*S)) (err error) {
	s := f.a.scope
	var entered bool
	f.a.d.session.With(func(session.Tx) { entered = s.Frame != nil })
	var base []byte
	if !entered {
		first := new(S)
		if input != nil {
			input(first)
		}
		base, err = CheckSize(f.g.Codec.Encode(first))
		if err != nil {
			return err
		}
	}
	return f.a.edit(func(tx session.Tx) error {
		if !entered {
			tx.Record(&journal.Enter{Scope: s.ID, Graph: f.g.Name, Base: base, Plan: f.g.First(tx.Run.Limits, true)})
		}
		if err := Owns(f.g.Name, s.Frame.Graph); err != nil {
			return fmt.Errorf("call %q: %w", s.Name, err)
		}
		state, migrated, err := f.g.Restore(s)
		if err != nil {
			return err
		}
		f.state = state
		if migrated != nil {
			tx.Record(migrated)
		}
		return nil
	})
}
