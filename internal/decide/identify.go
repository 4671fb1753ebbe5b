package decide

import (
	"bytes"
	"slices"

	"github.com/belay-go/belay/internal/journal"
)

// Write is a call of an effect.
type Write struct {
	journal.Intent
	Scope     *journal.Scope
	Formerly  []string
	PerThread bool
	Node      bool // it is an AtMostOnce node
}

// Identity is which entry of the ledger a call stands for.
type Identity struct {
	Key      string
	Adopt    bool            // the entry is an earlier visit's
	Obstacle *journal.Effect // if set, nothing starts until this is settled
}

// Identify returns w's identity. Reached says which of the calls beside it the
// current attempt has made.
func Identify(t *journal.Thread, w Write, reached map[*journal.Scope]bool) Identity {
	key := w.Scope.Effect
	if key == "" && w.PerThread {
		key = t.Key("effect", w.Name, w.ID)
		for e := t.Effect(key); e != nil && e.Undone; e = t.Effect(key) {
			key = t.Key(key)
		}
	}
	if e := t.Effect(key); e != nil && e.Status != journal.EffectFailed {
		return Identity{Key: key}
	}
	same := func(e *journal.Effect) bool {
		return !w.Node && e.Intent.Shape != nil && bytes.Equal(e.Intent.Input, w.Input)
	}
	for _, name := range append([]string{w.Name}, w.Formerly...) {
		orphans := t.Orphans(name)
		i := slices.IndexFunc(orphans, func(e *journal.Effect) bool { return !e.Adopted && e.Intent.ID == w.ID && same(e) })
		if i >= 0 && w.Scope.Effect == "" {
			return Identity{Key: orphans[i].Key, Adopt: true}
		} else if len(orphans) > 0 {
			return Identity{Obstacle: orphans[0]}
		}
	}
	if siblings := w.Scope.Parent.Children; w.Scope.Effect == "" && len(reached) < len(siblings) {
		for _, s := range siblings {
			if e := t.Effect(s.Effect); e != nil && e.Status == journal.EffectUnknown && !reached[s] && e.Intent.Name == w.Name && same(e) {
				return Identity{Obstacle: e}
			}
		}
	}
	if key == "" {
		key = t.ScopeKey(w.Scope)
	}
	return Identity{Key: key}
}
