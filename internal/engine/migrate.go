package engine

import (
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Migration reads a stored state as an older type, if it fits that.
type Migration[S any] func(base []byte, deltas [][]byte) (s *S, fits bool, err error)

// NewMigration returns the migration that reads an Old, and converts it.
func NewMigration[Old, S any](convert func(Old) (S, error)) (Migration[S], error) {
	codec, err := state.For[Old]()
	return func(base []byte, deltas [][]byte) (*S, bool, error) {
		old, err := codec.Load(base, deltas)
		if err != nil {
			return nil, false, nil
		}
		converted, err := protect(nil, func(*attempt) (S, error) { return convert(*old) })
		return &converted, true, err
	}, err
}

// NewEdit returns an edit of a frame that changes nothing yet.
func NewEdit(s *journal.Scope) *journal.Edit {
	return &journal.Edit{At: Now(), Scope: s.ID, Step: s.Frame.Step, Next: s.Visiting(), Results: map[int64][]byte{}}
}

// DecodeState returns a stored state as an S, and its new encoding if that took a
// migration.
func (g *Graph[S]) DecodeState(base []byte, deltas [][]byte) (s *S, migrated []byte, err error) {
	s, mismatch := g.Codec.Load(base, deltas)
	if mismatch == nil {
		return s, nil, nil
	}
	for _, migrate := range g.Migrations {
		s, fits, err := migrate(base, deltas)
		if !fits {
			continue
		}
		if err == nil {
			migrated, err = CheckSize(g.Codec.Encode(s))
		}
		if err == nil {
			s, err = g.Codec.Decode(migrated)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%w: its migration failed: %w", decide.ErrMismatch, err)
		}
		return s, migrated, nil
	}
	return nil, nil, fmt.Errorf("%w: %w; add a graph.Migrate", decide.ErrMismatch, mismatch)
}

// CheckNodes refuses a frame that is headed for a node that is gone.
func (g *Graph[S]) CheckNodes(s *journal.Scope) error {
	names := journal.Nodes(s.Frame.Joins)
	for _, v := range s.Children {
		names = append(append(names, v.Name), v.Next...)
	}
	for _, name := range names {
		if name != End && g.ByName[name] == nil {
			return fmt.Errorf("%w: it is at node %q, which graph %q does not have; if it was renamed, say so with graph.Formerly", decide.ErrMismatch, name, g.Name)
		}
	}
	return nil
}

// Restore checks that a frame fits g, and returns its state.
func (g *Graph[S]) Restore(s *journal.Scope) (*S, *journal.Edit, error) {
	if err := g.CheckNodes(s); err != nil {
		return nil, nil, err
	}
	return g.RestoreState(s)
}

// RestoreState returns a frame's state, and the operation that stores its
// migration if it, or a saved visit's change, needed one.
func (g *Graph[S]) RestoreState(s *journal.Scope) (*S, *journal.Edit, error) {
	f := s.Frame
	current, base, err := g.DecodeState(f.Base, f.Deltas)
	if err != nil {
		return nil, nil, err
	}
	results := map[int64][]byte{}
	for _, v := range s.Children {
		if v.Value == nil {
			continue
		}
		if base == nil && g.Codec.Apply(g.Codec.Clone(current), v.Value) == nil {
			continue
		}
		after, _, err := g.DecodeState(f.Base, append(slices.Clip(f.Deltas), v.Value))
		if err == nil {
			results[v.ID], err = g.Codec.Diff(current, after)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the saved result of node %q: %w", v.Name, err)
		}
	}
	if base == nil && len(results) == 0 {
		return current, nil, nil
	}
	if base == nil { // the changes to come are made from this form
		base, err = CheckSize(g.Codec.Encode(current))
	}
	op := NewEdit(s)
	op.Base, op.Results = base, results
	return current, op, err
}
