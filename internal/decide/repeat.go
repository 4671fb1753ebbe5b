package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/journal"
)

// KeyLifetime is how long a receiver is taken to remember a key, unless its effect says.
const KeyLifetime = 24 * time.Hour

// Call is a tool call that is being served.
type Call struct {
	journal.Call
	Formerly   []string
	Repeatable bool
	Confirms   string // the ID of an equal call that was turned away as confirmable
	Asked      int64  // the record that stored the model's reply
	Delegated  int64  // Asked of the outermost call around it, or 0
}

func (c *Call) isTo(tool string) bool { return tool == c.Tool || slices.Contains(c.Formerly, tool) }

// heardOf reports whether c's model could know, when it asked, that e was applied after
// all. A child agent knows only what its caller did, and what it has been told since.
func (c *Call) heardOf(e *journal.Effect) bool {
	told := func(other journal.Call) bool { return c.Outer != "" && other.Outer == c.Outer && other.Since < c.Asked }
	return e.Late <= cmp.Or(c.Delegated, c.Asked) || slices.ContainsFunc(e.Calls, told)
}

// equals returns the other calls that are equal to c, with their effects, oldest first.
func (c *Call) equals(t *journal.Thread) []journal.Answered {
	var all []journal.Answered
	for _, digest := range c.Digests {
		for _, a := range t.Answering(digest) {
			if a.Call.ID != c.ID && c.isTo(a.Call.Tool) && a.Effect.MayStand() {
				all = append(all, a)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b journal.Answered) int { return cmp.Compare(a.Effect.Seq, b.Effect.Seq) })
	return all
}

// RepeatKind is why a tool call was not run.
type RepeatKind string

// The kinds of repeat, which package graph describes.
const (
	Done      RepeatKind = "done"
	Doubtful  RepeatKind = "doubtful"
	Overtaken RepeatKind = "overtaken"
	Underway  RepeatKind = "underway"
)

// Repeat is what a tool call is told in place of running. The zero value lets it run.
type Repeat struct {
	Kind    RepeatKind
	Stale   bool // things have changed since, so the model may confirm that it means it
	Effects []*journal.Effect
}

// Precedent returns what the latest equal call means for c. If other work is still
// trying to settle that one, it returns its effect instead.
func Precedent(t *journal.Thread, c *Call, now int64) (_ Repeat, unsettled *journal.Effect) {
	if c.Repeatable || Begun(t, c.ID) {
		return Repeat{}, nil
	}
	equals := c.equals(t)
	if len(equals) == 0 {
		return Repeat{}, nil
	}
	latest := equals[len(equals)-1]
	e := latest.Effect
	open := openParts(t, latest.Call.ID)
	switch {
	case slices.ContainsFunc(open, func(part *journal.Effect) bool { return part.Serves(c.ID) }): // c is taking it over
		return Repeat{}, nil
	case e.Unsettled() && e.Unclaimed == 0:
		return Repeat{}, e
	case len(open) > 0:
		return Repeat{Kind: Underway, Effects: open}, nil
	case e.Unsettled() || e.Serves(c.Confirms) || disowned(t, e):
		return Repeat{}, nil
	case e.Status == journal.EffectInDoubt && alive(e, KeyLifetime, now):
		return Repeat{Kind: Doubtful, Stale: t.Writes > e.Order, Effects: []*journal.Effect{e}}, nil
	case e.Status == journal.EffectInDoubt:
		return Repeat{}, nil
	case e.Unclaimed != 0 && !e.Intent.Tool: // the call may be half done: it runs, and takes its effects over one by one
		return Repeat{}, nil
	case e.Turn == t.Run.Turn, e.Unclaimed != 0 && alive(e, KeyLifetime, now):
		return done(t, applied(t.Serving(latest.Call.ID))), nil
	}
	return Repeat{}, nil
}

// openParts returns those of a call's own effects that are in the hands of a call that has
// yet to return. They do not show that the tool's work is whole.
func openParts(t *journal.Thread, call string) (parts []*journal.Effect) {
	for _, e := range t.Serving(call) {
		if !e.Intent.Tool && e.MayStand() && e.Unclaimed == 0 && t.InUse(e) {
			parts = append(parts, e)
		}
	}
	return parts
}

// Questioned reports whether this turn has put a call that equals c to a person.
func Questioned(t *journal.Thread, c *Call) bool {
	return slices.ContainsFunc(t.Run.Questioned, func(other journal.Call) bool {
		return c.isTo(other.Tool) && slices.ContainsFunc(c.Digests, func(digest string) bool { return slices.Contains(other.Digests, digest) })
	})
}

// Begun reports whether the call with this ID has made an effect that may stand.
func Begun(t *journal.Thread, call string) bool {
	return slices.ContainsFunc(t.Serving(call), func(e *journal.Effect) bool { return e.MadeBy(call) && e.MayStand() })
}

// Inheritance returns what to tell a call that has run, if all that it applied was
// taken over from earlier ones.
func Inheritance(t *journal.Thread, call string) Repeat {
	effects := applied(t.Serving(call))
	if len(effects) == 0 || Begun(t, call) {
		return Repeat{}
	}
	return done(t, effects)
}

// done tells of effects, which are stale once the user has spoken or another write
// has succeeded.
func done(t *journal.Thread, effects []*journal.Effect) Repeat {
	var spoken bool
	var order int
	for _, e := range effects {
		spoken, order = spoken || e.Made != t.Run.Turn, max(order, e.Order)
	}
	return Repeat{Kind: Done, Stale: spoken || order < t.Heard || t.Writes > order, Effects: effects}
}

func applied(effects []*journal.Effect) []*journal.Effect {
	return slices.DeleteFunc(effects, func(e *journal.Effect) bool { return !e.Applied() })
}
