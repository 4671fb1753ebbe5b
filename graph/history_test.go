package graph_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func (w *world) history(g *graph.Graph[doc], limit int) (all []graph.Checkpoint) {
	for page := (graph.Page{Limit: limit}); ; page.Before = all[len(all)-1].ID {
		list, err := g.History(w.ctx, "t", page)
		require.NoError(w, err)
		if all = append(all, list...); len(list) < limit {
			return all
		}
	}
}

func TestHistoryPagesAndEveryCheckpointLoads(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(counter(700))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		all := w.history(g, 64)
		require.Len(w, all, 701)
		for i, c := range all[:700] {
			assert.Equal(w, []any{700 - i, all[i+1].ID, []string{"add"}}, []any{c.Step, c.Parent, c.Ran})
			if i%37 == 0 {
				snap, err := g.StateAt(w.ctx, "t", c.ID)
				require.NoError(w, err)
				assert.Equal(w, c.Step, snap.State.Total)
			}
		}
		assert.Equal(w, []graph.Change{{Path: "Total", Op: "set", Value: []byte("700")}}, all[0].Changes)
		w.fails("", graph.ErrNotFound)(g.StateAt(w.ctx, "t", 99_999))
		row, err := w.store.Thread(w.ctx, "t")
		require.NoError(w, err)
		assert.Greater(w, row.Base, int64(300), "loading starts at a snapshot")
	})
}

func TestHistoryTellsWhatHappenedBetweenCheckpoints(t *testing.T) {
	bubble(t, func(w *world) {
		refund := doing(w.effect("refund", nil))
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			if w.hit("n") == 1 {
				return block(ctx)
			} else if err := asks(ctx, d); err != nil {
				return err
			}
			return refund(ctx, d)
		}, retry3, graph.Timeout(time.Second)))
		w.is(graph.Waiting)(g.Run(w.ctx, "t", nil))
		w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "x")))
		var kinds []string
		for _, m := range w.history(g, 10)[1].Then {
			kinds = append(kinds, m.Kind)
		}
		assert.Equal(w, []string{"timeout", "asked", "waiting", "answered", "running", "sent", "effect succeeded"}, kinds)
	})
}

func TestForkLeavesTheFirstHistoryIntact(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("a", edits(func(d *doc) { d.Total += 10 }))
		b.Node("b", edits(func(d *doc) { d.Total += 100 }))
		line(b, "a", "b")
		g := w.compile(b)
		end := w.is(graph.Done)(g.Run(w.ctx, "t", func(d *doc) { d.Total = 1 })).Checkpoint
		afterA := w.history(g, 10)[1].ID
		w.is(graph.Running)(g.Fork(w.ctx, "t", afterA, func(d *doc) { d.Total = 21 }))
		snap := w.is(graph.Done)(g.Resume(w.ctx, "t"))
		assert.Equal(w, []any{121, []string{"a", "b"}}, []any{snap.State.Total, snap.Visited})
		assert.Equal(w, 111, w.is(graph.Done)(g.StateAt(w.ctx, "t", end)).State.Total)
		fork := w.history(g, 10)[1]
		assert.Equal(w, []any{graph.FromFork, afterA}, []any{fork.Source, fork.Parent})

		require.NoError(w, graph.Open(w.store).Fork(w.ctx, "t", afterA))
		assert.Equal(w, 111, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Total)
	})
}

func TestForkAsksAgainAndNeedsConsentToRepeatAnEffect(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("a", w.logs("a"))
		b.Node("ask", asks)
		b.Node("refund", doing(w.effect("refund", nil)))
		line(b, "a", "ask", "refund")
		g := w.compile(b)
		paused := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil))
		w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "yes")))
		w.fails(graph.Done, graph.ErrWouldRepeat)(g.Fork(w.ctx, "t", paused.Checkpoint, nil))
		w.is(graph.Running)(g.Fork(w.ctx, "t", paused.Checkpoint, nil, graph.RepeatEffects()))
		again := w.is(graph.Waiting)(g.Resume(w.ctx, "t"))
		assert.NotEqual(w, paused.Questions[0].ID, again.Questions[0].ID)
		assert.Len(w, w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "yes"))).Effects, 2)
		assert.Equal(w, 1, w.hits("a"))
	})
}

func TestStorageFollowsChangeAndPruningLosesNothing(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("say", edits(func(d *doc) { d.Log = append(d.Log, fmt.Sprintf("%1000d", len(d.Log))) }))
		b.Node("ask", asks)
		b.Edge(graph.Start, "say")
		b.Route("say", func(_ context.Context, d *doc) (string, error) {
			if len(d.Log) == 500 { // while the run goes on
				assert.NoError(w, graph.Open(w.store).Prune(w.ctx, "t", 400))
			}
			return map[bool]string{true: "say", false: "ask"}[len(d.Log) < 1000], nil
		}, "say", "ask")
		b.Edge("ask", graph.End)
		g := w.compile(b)
		w.is(graph.Waiting)(g.Run(w.ctx, "t", func(d *doc) { d.A = strings.Repeat("x", 1<<20) }))
		assert.Less(w, w.store.bytes, 2_200_000)

		require.NoError(w, g.Prune(w.ctx, "t", 10))
		require.NoError(w, g.Prune(w.ctx, "t", 10))
		kept := w.history(g, 100)
		require.Len(w, kept, 10)
		for _, c := range kept {
			snap, err := g.StateAt(w.ctx, "t", c.ID)
			require.NoError(w, err)
			assert.Len(w, snap.State.Log, c.Step)
		}
		w.fails("", graph.ErrNotFound)(g.StateAt(w.ctx, "t", 5))
		require.NoError(w, g.Verify(w.ctx, "t"))
		assert.Len(w, w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "x"))).State.Log, 1001)
		require.NoError(w, g.Delete(w.ctx, "t"))
		w.fails("", graph.ErrNotFound)(g.State(w.ctx, "t"))
	})
}

func TestExpireTakesOnlyOldFinishedThreads(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("a"))
		for i := range 150 {
			w.is(graph.Done)(g.Run(w.ctx, fmt.Sprint(i), nil))
		}
		w.is(graph.Waiting)(g.Run(w.ctx, "paused", nil, graph.BreakBefore("a")))
		pass(2 * time.Hour)
		w.is(graph.Done)(g.Run(w.ctx, "0", nil))
		_, err := g.Expire(w.ctx, 90)
		assert.ErrorIs(w, err, checkpoint.ErrInvalid)
		deleted, err := g.Expire(w.ctx, time.Hour)
		require.NoError(w, err)
		rows, err := g.List(w.ctx, checkpoint.Query{})
		require.NoError(w, err)
		assert.Equal(w, []int{149, 2}, []int{deleted, len(rows)})
	})
}

func TestOldThreadsMeetNewCode(t *testing.T) {
	type renamed struct {
		Lines []string `belay:"append"`
		Total float64
	}
	review := func(ctx context.Context, r *renamed) error {
		answer, err := graph.Ask[string](ctx, "q", "what?")
		r.Lines = append(r.Lines, answer)
		return err
	}
	bubble(t, func(w *world) {
		old := w.compile(fan(w.logs("saved"), asks))
		for _, thread := range []string{"added", "renamed", "retyped"} {
			w.is(graph.Waiting)(old.Run(w.ctx, thread, func(d *doc) { d.Total = 3 }))
		}
		yes := graph.Answer("", "yes")
		w.is(graph.Done)(w.compile(fan(w.logs("saved"), asks, w.logs("new"))).Resume(w.ctx, "added", yes))

		moved := func(opts ...graph.NodeOption) *graph.Graph[doc] {
			b := fan(w.logs("saved"))
			b.Node("review", asks, opts...)
			line(b, "review")
			return w.compile(b)
		}
		b := graph.New[renamed]("g")
		for _, name := range []string{"a", "b"} {
			b.Node(name, review)
			line(b, name)
		}
		appends := w.store.appends
		_, err := moved().Resume(w.ctx, "renamed", yes)
		assert.ErrorIs(w, err, graph.ErrMismatch)
		assert.ErrorContains(w, err, `node "b"`)
		_, err = compile(w, b).Resume(w.ctx, "retyped", yes)
		assert.ErrorIs(w, err, graph.ErrMismatch)
		assert.ErrorContains(w, err, "Total")
		other := graph.New[doc]("other")
		other.Node("b", asks)
		line(other, "b")
		w.fails("", graph.ErrMismatch)(w.compile(other).Resume(w.ctx, "renamed", yes))
		assert.Equal(w, appends, w.store.appends)

		assert.Equal(w, []string{"a", "review"}, w.is(graph.Done)(moved(graph.Formerly("b")).Resume(w.ctx, "renamed", yes)).Visited)
		migrated := compile(w, b, graph.Migrate(func(d doc) (renamed, error) { return renamed{d.Log, float64(d.Total)}, nil }))
		snap, err := migrated.Resume(w.ctx, "retyped", yes)
		require.NoError(w, err)
		assert.Equal(w, renamed{[]string{"saved", "yes"}, 3}, snap.State)
		stored, err := compile(w, b).State(w.ctx, "retyped")
		require.NoError(w, err)
		assert.Equal(w, snap, stored)
		first, err := migrated.StateAt(w.ctx, "retyped", 1)
		require.NoError(w, err)
		assert.Equal(w, renamed{Total: 3}, first.State)
	})
}
