package decide

import (
	"bytes"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/journal"
)

// Write is a call of an effect.
type Write struct {
	journal.Intent
	Scope     *journal.Scope
	Formerly  []string
	PerThread bool
	Lifetime  time.Duration
	Call      *Call // the tool call that it is made for, if any
}

func (w *Write) names() []string { return append([]string{w.Name}, w.Formerly...) }

// Identity is what a call of an effect stands for. One field is set.
type Identity struct {
	Key      string          // an entry of the ledger, which may be yet to make
	Obstacle *journal.Effect // nothing is sent until this is settled
	Repeat   Repeat          // the tool call is not to run
}

// Recorded returns the key of the entry that w stands for by its own identity. If
// that may stand, w replays it.
func Recorded(t *journal.Thread, w *Write) (key string, replays bool) {
	if w.Scope.Effect != "" {
		return w.Scope.Effect, t.Effect(w.Scope.Effect).Status != journal.EffectFailed
	}
	if !w.PerThread {
		return firstNotUndone(t, t.ScopeKey(w.Scope))
	}
	if undoInDoubt(t, w) != nil {
		return "", false
	}
	for _, name := range w.Formerly {
		if key, replays := firstNotUndone(t, t.Key("effect", name, w.ID)); replays {
			return key, true
		}
	}
	return firstNotUndone(t, t.Key("effect", w.Name, w.ID))
}

// firstNotUndone gives an effect a new key each time that it has been undone.
func firstNotUndone(t *journal.Thread, key string) (_ string, stands bool) {
	e := t.Effect(key)
	for e != nil && e.Undone {
		key = t.Key(key)
		e = t.Effect(key)
	}
	return key, e != nil && e.MayStand()
}

// Identify returns the identity of a write that replays nothing, and whose own key is given.
func Identify(t *journal.Thread, w *Write, own string, now int64) Identity {
	if undo := undoInDoubt(t, w); undo != nil {
		return Identity{Obstacle: undo}
	}
	if w.Call != nil {
		repeat, unsettled := Precedent(t, w.Call, now)
		if repeat.Kind != "" || unsettled != nil {
			return Identity{Repeat: repeat, Obstacle: unsettled}
		}
	}
	if e := successor(t, w, now); e != nil {
		return Identity{Key: e.Key}
	}
	// An earlier request of this sort may be this one in other words.
	var overtaken []*journal.Effect
	for _, e := range t.Inherited() {
		switch {
		case !e.Inherited || !akin(e, w):
		case e.Unsettled():
			return Identity{Obstacle: e}
		case w.Call != nil && e.Applied() && !w.Call.heardOf(e) && !e.Serves(w.Call.ID):
			overtaken = append(overtaken, e)
		}
	}
	if overtaken != nil {
		return Identity{Repeat: Repeat{Kind: Overtaken, Effects: overtaken}}
	}
	return Identity{Key: own}
}

// undoInDoubt returns an abandoned undo, of an effect with w's name, whose outcome is
// unknown. Until it is known, no one can say whether that effect stands.
func undoInDoubt(t *journal.Thread, w *Write) *journal.Effect {
	for _, e := range t.Inherited() {
		undone := t.Effect(e.Intent.Undoes)
		if undone != nil && e.Unsettled() && slices.Contains(w.names(), undone.Intent.Name) {
			return e
		}
	}
	return nil
}

// akin reports whether e has w's name, or is any write of the same tool or its backup. So
// a tool of several writes is held before its first.
func akin(e *journal.Effect, w *Write) bool {
	sameTool := w.Call != nil && len(e.Calls) > 0 && w.Call.isTo(e.Calls[0].Tool)
	return sameTool || slices.Contains(w.names(), e.Intent.Name)
}

// successor returns the unclaimed effect that w takes over in place of sending, or nil.
func successor(t *journal.Thread, w *Write, now int64) *journal.Effect {
	if w.IsNode() { // it has no input by which to know it again
		return nil
	}
	var equals []journal.Answered
	if w.Call != nil {
		equals = w.Call.equals(t)
	}
	takes := func(e *journal.Effect) bool { return mayTake(t, w, e, now) && !outdated(e, equals) }
	for _, name := range w.names() {
		for _, e := range t.Unclaimed(name, w.ID, w.Input) {
			if bytes.Equal(e.Intent.Input, w.Input) && takes(e) {
				return e
			}
		}
	}
	// Within an equal call, the id may differ, and so may the form of a tool's arguments.
	for _, earlier := range equals {
		e := earlier.Effect
		same := w.Tool && e.Intent.Tool || bytes.Equal(e.Intent.Input, w.Input)
		if same && slices.Contains(w.names(), e.Intent.Name) && takes(e) {
			return e
		}
	}
	return nil
}

// outdated reports whether e is of one of these equal calls, which was then made anew on
// purpose. Only the latest stands for the next.
func outdated(e *journal.Effect, equals []journal.Answered) bool {
	ofEqual := slices.ContainsFunc(equals, func(a journal.Answered) bool { return a.Effect == e })
	return ofEqual && e.Applied() && !e.Serves(equals[len(equals)-1].Call.ID)
}

func mayTake(t *journal.Thread, w *Write, e *journal.Effect, now int64) bool {
	switch {
	case e.Unclaimed == 0 || e.Intent.IsNode() || disowned(t, e):
		return false
	case e.Unsettled(): // settling it is the only way on
		return true
	case w.Call != nil && (w.Call.Repeatable || e.Serves(w.Call.Confirms)):
		return false
	case w.Call == nil && ranBeside(t, w.Scope, e):
		return false
	}
	return e.Applied() && alive(e, w.Lifetime, now)
}

// ranBeside reports whether e is of a node or an item that runs in parallel with s. Two
// such are two requests, however alike, and which is first is a matter of chance.
func ranBeside(t *journal.Thread, s *journal.Scope, e *journal.Effect) bool {
	for ; s.Parent != nil; s = s.Parent {
		parallel := s.Kind == journal.KindVisit || s.Kind == journal.KindItem
		if !parallel || e.Seq < s.Visit().Planned {
			continue
		}
		holds := func(other *journal.Scope) bool { return other != s && slices.Contains(t.Held(other), e) }
		if slices.ContainsFunc(s.Parent.Children, holds) {
			return true
		}
	}
	return false
}

// disowned reports whether the run is a fork that was told to repeat effects such as e.
func disowned(t *journal.Thread, e *journal.Effect) bool {
	return t.Run.Repeats && e.Made != t.Run.Turn
}

// alive reports whether a key's lifetime has yet to pass since e was abandoned or settled.
func alive(e *journal.Effect, lifetime time.Duration, now int64) bool {
	return span(max(e.Unclaimed, e.Updated), now) < lifetime
}
