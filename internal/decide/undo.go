package decide

import (
	"cmp"
	"slices"

	"github.com/belay-go/belay/internal/journal"
)

// Undoable returns, newest first, the effects that an Undo within s is about: those that
// the nearest graph around it holds, and that may stand.
func Undoable(t *journal.Thread, s *journal.Scope) []*journal.Effect {
	for s.Frame == nil {
		s = s.Parent
	}
	effects := slices.DeleteFunc(t.Held(s), func(e *journal.Effect) bool { return !e.MayStand() || e.Intent.IsNode() })
	slices.SortStableFunc(effects, func(a, b *journal.Effect) int { return cmp.Compare(a.Order, b.Order) })
	slices.Reverse(effects)
	return effects
}

// Afresh returns the operations, if any, by which the next attempt at s makes anew what
// the last has undone. Otherwise it would replay a reservation as held.
func Afresh(t *journal.Thread, s *journal.Scope) []journal.Op {
	if ids := stale(t, s); ids != nil {
		return []journal.Op{&journal.Reopen{Scopes: ids}}
	}
	return nil
}

// stale returns the calls below s whose stored results rest on an effect that was
// undone from outside them.
func stale(t *journal.Thread, s *journal.Scope) (ids []int64) {
	for _, c := range s.Children {
		switch {
		case undoneFromOutside(t.Held(c)) && finished(c):
			ids = append(ids, c.ID)
		case c.Kind != journal.KindCall: // a child graph's own steps see to theirs
			ids = append(ids, stale(t, c)...)
		}
	}
	return ids
}

// finished reports whether a call replays without running its function.
func finished(c *journal.Scope) bool {
	return c.Done || c.Kind == journal.KindEffect || c.Kind == journal.KindCall
}

func undoneFromOutside(held []*journal.Effect) bool {
	within := map[string]bool{}
	for _, e := range held {
		within[e.Intent.Undoes] = true
	}
	return slices.ContainsFunc(held, func(e *journal.Effect) bool { return e.Undone && !within[e.Key] })
}

// IsUndo reports whether a call stands for an undo.
func IsUndo(t *journal.Thread, c *journal.Scope) bool {
	e := t.Effect(c.Effect)
	return e != nil && e.Intent.Undoes != ""
}
