package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// TimeoutError says which limit fired and what the run was doing. Its text holds
// all of that but the effects' inputs, which may be private.
type TimeoutError struct {
	Limit    string // "node", "idle", "run", "effect", "item", "call", or one of a model's
	After    time.Duration
	Node     string         // the path of the node or call
	Visited  []string       // the run's nodes so far
	Seq      int64          // the thread's newest record
	InFlight []EffectRecord // begun by this node, and unsettled
	Notes    []slog.Attr    // from Annotate
	Err      error
}

// sceneLength is how many nodes and effects a TimeoutError's text lists.
const sceneLength = 12

func (e *TimeoutError) Error() string {
	var b strings.Builder
	path := e.Visited
	if len(path) > sceneLength {
		path = append([]string{"…"}, path[len(path)-sceneLength:]...)
	}
	fmt.Fprintf(&b, "%v [at %q, path %q, seq %d", e.Err, e.Node, path, e.Seq)
	for _, effect := range e.InFlight[:min(len(e.InFlight), sceneLength)] {
		fmt.Fprintf(&b, ", in flight %q key %s", effect.Name, effect.Key)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(&b, ", %s=%q", note.Key, note.Value)
	}
	return b.String() + "]"
}

func (e *TimeoutError) Unwrap() error { return e.Err }

// scene returns err as a TimeoutError, or nil if no limit caused it or it has a
// scene already.
func (a *attempt) scene(err error) *TimeoutError {
	limit, timedOut := errors.AsType[*resilience.TimeoutError](err)
	if _, seen := errors.AsType[*TimeoutError](err); seen || !timedOut {
		return nil
	}
	e := &TimeoutError{Limit: limit.Limit, After: limit.After, Node: a.scope.Path(), Err: err}
	a.d.session.With(func(tx session.Tx) {
		e.Visited, e.Seq = slices.Clone(tx.Run.Visited), tx.Written()
		for s := range a.scope.All() {
			if effect := tx.Effect(s.Effect); effect != nil && effect.Unsettled() {
				e.InFlight = append(e.InFlight, ViewEffect(effect))
			}
		}
		for p := a; p != nil; p = p.parent {
			e.Notes = append(e.Notes, p.notes...)
		}
	})
	return e
}
