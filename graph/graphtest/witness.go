package graphtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// A witness watches a trial's events, and outlives its crashes.
type witness struct {
	sends     map[string]sends // by key
	visits    map[visit]string // the key of the latest visit there
	committed map[string]bool  // by the visit's key
	faults    []error

	steps int      // that were committed when the process started
	next  []string // the following step's nodes that were not
}

type sends struct {
	applied int
	result  json.RawMessage
	doubt   bool // one ended with an error that leaves its fate open
}

type visit struct {
	path string
	step int
}

func newWitness() witness {
	return witness{sends: map[string]sends{}, visits: map[visit]string{}, committed: map[string]bool{}, steps: -1}
}

func (w *witness) expect(steps int, next []string) { w.steps, w.next = steps, next }

func (w *witness) see(ctx context.Context, e graph.Event) {
	at := visit{e.Path, e.Step}
	switch {
	case e.Kind == graph.NodeFinished:
		w.committed[w.visits[at]] = true
	case e.Kind == graph.AttemptStarted && e.Unit == graph.UnitNode:
		w.visits[at] = graph.IdempotencyKey(ctx)
		stored := e.Step <= w.steps || e.Step == w.steps+1 && !slices.Contains(w.next, e.Node) && !slices.Contains(w.next, graph.Start)
		if w.committed[w.visits[at]] || e.Path == e.Node && stored {
			w.faults = append(w.faults, fmt.Errorf("node %q of step %d runs again after it was committed", e.Path, e.Step))
		}
	case e.Kind == graph.AttemptEnded && e.Unit == graph.UnitEffect:
		w.sent(e)
	}
}

// sent notes what a send did to the outside world, whether or not the run learnt of it.
func (w *witness) sent(e graph.Event) {
	s := w.sends[e.Effect.Key]
	lost, _ := errors.AsType[*lostReply](e.Err)
	landed := e.Err == nil || lost != nil && lost.key == e.Effect.Key
	switch {
	case !landed:
		s.doubt = s.doubt || !resilience.IsNotApplied(e.Err)
	case lost == nil:
		s.result = e.Effect.Result
	case e.Effect.Input != nil: // an AtMostOnce node has neither an input nor a result to give Resolve
		s.result, _ = state.JSON(lost.result)
	}
	if landed {
		s.applied++
	}
	w.sends[e.Effect.Key] = s
	if landed && s.applied > 1 && !e.Effect.Idempotent {
		w.faults = append(w.faults, fmt.Errorf("effect %q is applied twice: does its Check find what Send wrote?", e.Path))
	}
}
