package graph_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

func ordering(order string) func(*doc) {
	return func(d *doc) { d.A, d.Log = order, append(d.Log, "order") }
}

func TestRequestIDWithAnotherInputIsAnErrorBesideTheFirstResult(t *testing.T) {
	for name, since := range map[string]func(*world, *graph.Graph[doc]){
		"at once":         func(*world, *graph.Graph[doc]) {},
		"after an update": func(w *world, g *graph.Graph[doc]) { must(g.Update(w.ctx, "t", ordering("9"))) },
		"after a turn":    func(w *world, g *graph.Graph[doc]) { must(g.Run(w.ctx, "t", ordering("9"))) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				g, id := w.compile(w.chain("a")), graph.RequestID("r")
				w.is(graph.Done)(g.Run(w.ctx, "t", ordering("6")))
				want := w.is(graph.Done)(g.Run(w.ctx, "t", ordering("7"), id)).State
				since(w, g)
				runs := w.hits("a")
				for _, call := range []func(context.Context, string, func(*doc), ...graph.RunOption) (graph.Snapshot[doc], error){g.Run, g.Start} {
					snap, err := call(w.ctx, "t", ordering("8"), id)
					assert.Equal(w, want, w.fails(graph.Done, graph.ErrRequestReused)(snap, err).State)
					assert.ErrorContains(w, err, "differs at A")
					assert.Equal(w, want, w.is(graph.Done)(call(w.ctx, "t", ordering("7"), id)).State)
					assert.Equal(w, want, w.is(graph.Done)(call(w.ctx, "t", nil, id)).State)
					assert.Equal(w, want, w.is(graph.Done)(call(w.ctx, "t", ordering("8"), id, graph.AnyInput())).State)
				}
				assert.Equal(w, runs, w.hits("a"))
			})
		})
	}
}

func TestReusedRequestIDDoesNotDriveTheFirstRun(t *testing.T) {
	bubble(t, func(w *world) {
		g, id := w.compile(w.chain("a")), graph.RequestID("r")
		w.is(graph.Running)(g.Start(w.ctx, "t", ordering("7"), id))
		w.fails(graph.Running, graph.ErrRequestReused)(g.Run(w.ctx, "t", ordering("8"), id))
		assert.Zero(w, w.hits("a"))
	})
}

func TestPrunedRequestIsNeitherComparedNorRunAgain(t *testing.T) {
	for keep := 1; keep <= 2; keep++ { // the second leaves the input's own checkpoint
		bubble(t, func(w *world) {
			g, id := w.compile(w.chain("a")), graph.RequestID("r")
			w.is(graph.Done)(g.Run(w.ctx, "t", ordering("6")))
			w.is(graph.Done)(g.Run(w.ctx, "t", ordering("7"), id))
			require.NoError(w, g.Prune(w.ctx, "t", keep))
			assert.Equal(w, "7", w.is(graph.Done)(g.Run(w.ctx, "t", ordering("8"), id)).State.A)
			assert.Equal(w, 2, w.hits("a"))
		})
	}
}

func TestStoredErrorMatchesASentinelOnlyIfItWrappedIt(t *testing.T) {
	for _, sentinel := range []error{
		graph.ErrExpired, graph.ErrCancelled, graph.ErrOutcomeUnknown, graph.ErrMismatch, graph.ErrStepLimit, graph.ErrWrongOwner,
		graph.ErrNotFound, graph.ErrBusy, graph.ErrLeaseLost, resilience.ErrCircuitOpen, resilience.ErrBudgetSpent,
	} {
		t.Run(sentinel.Error(), func(t *testing.T) {
			bubble(t, func(w *world) {
				stored := func(thread string, err error) error {
					g := w.compile(single(func(context.Context, *doc) error { return err }))
					require.Error(w, errOf(g.Run(w.ctx, thread, nil)))
					return errOf(must(g.State(w.ctx, thread)).Result())
				}
				lookalike := errors.New(sentinel.Error())
				assert.NotErrorIs(w, stored("bare", lookalike), sentinel)
				users := stored("user's", fmt.Errorf("the shop says: %w", lookalike))
				assert.NotErrorIs(w, users, sentinel)
				assert.ErrorIs(w, users, lookalike)
				assert.ErrorIs(w, stored("own", fmt.Errorf("asking: %w", sentinel)), sentinel)
			})
		})
	}
}
