package decide

import (
	"slices"

	"github.com/belay-go/belay/internal/journal"
)

// Work is abandoned when it can no longer be resumed. That does not free its writes:
// they stay on the thread, unclaimed, for the next equal request to take over.

// Abandon returns the operations, if any, that release all that s holds.
func Abandon(t *journal.Thread, s *journal.Scope, now int64) []journal.Op {
	return release(t.Held(s), now)
}

// FallShort returns the operations, if any, that release what the tool calls of the steps
// before a visit have made. Their turn will have no whole answer, so its user may ask again.
func FallShort(t *journal.Thread, visit *journal.Scope, now int64) []journal.Op {
	var effects []*journal.Effect
	for _, key := range visit.Parent.Holds {
		if e := t.Effect(key); len(e.Calls) > 0 && e.Unclaimed == 0 {
			effects = append(effects, e)
		}
	}
	return release(effects, now)
}

// Cancel returns the operations that end a run for good.
func Cancel(t *journal.Thread, now int64) []journal.Op {
	return append(GiveUp(t, now), &journal.Stop{At: now, Status: journal.Cancelled})
}

// GiveUp returns the operations, if any, that come before a run is stored as cancelled.
func GiveUp(t *journal.Thread, now int64) []journal.Op {
	return append(Abandon(t, t.Root, now), reofferAll(t)...)
}

// GoOn returns the operations, if any, that come before s is stored as finished. They
// release the effects of the calls that s has gone on without.
func GoOn(t *journal.Thread, s *journal.Scope, now int64) []journal.Op {
	if len(t.Ledger) == 0 && len(t.Noted) == 0 {
		return nil
	}
	return append(release(leftBelow(t, s), now), Reoffer(s)...)
}

// GoOnWithout is GoOn for one call, whose caller has met its error and begins another.
func GoOnWithout(t *journal.Thread, call *journal.Scope, now int64) []journal.Op {
	return release(leftBehind(t, call), now)
}

// leftBehind returns what the unfinished calls at or below s hold.
func leftBehind(t *journal.Thread, s *journal.Scope) []*journal.Effect {
	if unfinished(t, s) {
		return t.Held(s)
	}
	return leftBelow(t, s)
}

func leftBelow(t *journal.Thread, s *journal.Scope) (effects []*journal.Effect) {
	for _, c := range s.Children {
		if !c.Kept { // GoOnWithout has released its effects, which another call may have by now
			effects = append(effects, leftBehind(t, c)...)
		}
	}
	return effects
}

// unfinished reports whether a call has given its caller no result.
func unfinished(t *journal.Thread, c *journal.Scope) bool {
	switch c.Kind {
	case journal.KindMemo, journal.KindItem:
		return !c.Done
	case journal.KindCall:
		return len(c.Children) > 0 // a graph that has ended has no visits
	case journal.KindTry:
		return c.Final || c.Kept
	case journal.KindEffect:
		e := t.Effect(c.Effect)
		return e == nil || e.Status != journal.EffectSucceeded
	}
	return false
}

func release(effects []*journal.Effect, now int64) []journal.Op {
	effects = slices.DeleteFunc(effects, func(e *journal.Effect) bool { return !e.MayStand() })
	if len(effects) == 0 {
		return nil
	}
	return []journal.Op{&journal.Release{At: now, Keys: journal.Keys(effects)}}
}
