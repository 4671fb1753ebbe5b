package graph_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
)

// then runs nodes one after another, as one.
func then(nodes ...graph.NodeFunc[doc]) graph.NodeFunc[doc] {
	return func(ctx context.Context, d *doc) error {
		for _, node := range nodes {
			if err := node(ctx, d); err != nil {
				return err
			}
		}
		return nil
	}
}

func failing(context.Context, *doc) error { return errBoom }

// once runs fn the first time, and does nothing after that.
func (w *world) once(fn graph.NodeFunc[doc]) graph.NodeFunc[doc] {
	return func(ctx context.Context, d *doc) error {
		if w.hit("once") > 1 {
			return nil
		}
		return fn(ctx, d)
	}
}

// child calls a graph of one node.
func (w *world) child(id string, fn graph.NodeFunc[doc], opts ...graph.NodeOption) graph.NodeFunc[doc] {
	g, err := single(fn, opts...).Compile(nil)
	require.NoError(w, err)
	return func(ctx context.Context, d *doc) error {
		out, err := graph.Call(ctx, id, g, nil)
		d.Total = out.Total
		return err
	}
}

// abandoned returns a graph whose first run made e, failed, and was cancelled.
func (w *world) abandoned(e graph.Effect[int, int]) *graph.Graph[doc] {
	g := w.compile(single(then(doing(e), w.once(failing))))
	w.fails(graph.Failed, errBoom)(g.Run(w.ctx, "t", nil))
	require.NoError(w, g.Cancel(w.ctx, "t"))
	return g
}

// refunds returns a check that a run is Done with a refund's result, and that n have been sent in all.
func (w *world) refunds(n int) func(graph.Snapshot[doc], error) graph.Snapshot[doc] {
	return func(snap graph.Snapshot[doc], err error) graph.Snapshot[doc] {
		w.Helper()
		w.is(graph.Done)(snap, err)
		assert.NotZero(w, snap.State.Total)
		assert.Equal(w, n, w.hits("refund"))
		return snap
	}
}

func TestNextTurnTakesOverAnAbandonedEffectOnce(t *testing.T) {
	for name, stop := range map[string]graph.NodeFunc[doc]{"failed": failing, "waiting": asks} {
		for _, how := range []string{"cancelled", "superseded"} {
			t.Run(name+" and "+how, func(t *testing.T) {
				bubble(t, func(w *world) {
					b := graph.New[doc]("g")
					b.Node("pay", doing(w.effect("refund", nil)))
					b.Node("stop", w.once(stop))
					line(b, "pay", "stop")
					g := w.compile(b)
					snap, _ := g.Run(w.ctx, "t", nil)
					assert.False(w, snap.Effects[0].Unclaimed, "it can still be resumed")
					if how == "cancelled" {
						require.NoError(w, g.Cancel(w.ctx, "t"))
						assert.True(w, must(g.State(w.ctx, "t")).Effects[0].Unclaimed)
					}
					snap = w.refunds(1)(g.Run(w.ctx, "t", nil, graph.Supersede()))
					assert.False(w, snap.Effects[0].Unclaimed)
					w.refunds(2)(g.Run(w.ctx, "t", nil))
				})
			})
		}
	}
}

func TestOnlyAnEqualRequestTakesOverAndTurnsMayLieBetween(t *testing.T) {
	bubble(t, func(w *world) {
		refund := w.effect("refund", nil)
		g := w.abandoned(refund)
		w.is(graph.Done)(w.compile(single(func(ctx context.Context, _ *doc) error {
			assert.NoError(w, errOf(refund.Do(ctx, "order-8", 7)))
			return errOf(refund.Do(ctx, "order-7", 8))
		})).Run(w.ctx, "t", nil))
		assert.Equal(w, 3, w.hits("refund"))
		w.refunds(3)(g.Run(w.ctx, "t", nil))
	})
}

func TestWorkThatItsCallerGoesOnWithoutIsTakenOver(t *testing.T) {
	or := func(primary, backup graph.NodeFunc[doc]) *graph.Builder[doc] {
		return single(func(ctx context.Context, d *doc) error {
			if primary(ctx, d) == nil {
				return nil
			}
			return backup(ctx, d)
		})
	}
	for name, build := range map[string]func(w *world, pay graph.NodeFunc[doc]) *graph.Builder[doc]{
		"by a fallback": func(_ *world, pay graph.NodeFunc[doc]) *graph.Builder[doc] {
			b := single(then(pay, failing), graph.Fallback("backup"))
			b.Node("backup", pay)
			b.Edge("backup", graph.End)
			return b
		},
		"by another child": func(w *world, pay graph.NodeFunc[doc]) *graph.Builder[doc] {
			return or(w.child("first", then(pay, failing)), w.child("second", pay))
		},
		"by the caller of a Memo": func(_ *world, pay graph.NodeFunc[doc]) *graph.Builder[doc] {
			return or(inMemo(then(pay, failing)), pay)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				g := w.compile(build(w, doing(w.effect("refund", nil))))
				w.refunds(1)(g.Run(w.ctx, "t", nil))
				w.refunds(2)(g.Run(w.ctx, "t", nil)) // the first turn ended well, so this is a new request
			})
		})
	}
}

func TestTakeoverLastsForTheKeysLifetime(t *testing.T) {
	for later, sends := range map[time.Duration]int{59 * time.Minute: 1, time.Hour: 2} {
		bubble(t, func(w *world) {
			refund := w.effect("refund", nil)
			refund.KeyLifetime = time.Hour
			g := w.abandoned(refund)
			pass(later)
			w.refunds(sends)(g.Run(w.ctx, "t", nil))
		})
	}
}

func TestResolvedEffectOfAnAbandonedRunIsTakenOverIfItWasApplied(t *testing.T) {
	for sends, truth := range map[int]graph.Resolution{1: graph.Applied(70), 2: graph.NotApplied()} {
		bubble(t, func(w *world) {
			g := w.compile(single(doing(w.effect("refund", first(errLost)))))
			snap := w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Run(w.ctx, "t", nil))
			require.NoError(w, g.Cancel(w.ctx, "t"))
			pass(72 * time.Hour) // the lifetime counts from the settling
			require.NoError(w, g.Resolve(w.ctx, "t", snap.Effects[0].Key, truth))
			pass(23 * time.Hour)
			w.refunds(sends)(g.Run(w.ctx, "t", nil))
		})
	}
}

func TestPruningKeepsWhatIsHeldAndWhatIsUnclaimed(t *testing.T) {
	for _, cancelled := range []bool{false, true} {
		bubble(t, func(w *world) {
			b := graph.New[doc]("g")
			b.Node("pay", doing(w.effect("refund", nil)))
			b.Node("stop", w.once(failing))
			line(b, "pay", "stop")
			g := w.compile(b)
			w.fails(graph.Failed, errBoom)(g.Run(w.ctx, "t", nil))
			if cancelled {
				require.NoError(w, g.Cancel(w.ctx, "t"))
			}
			must(g.Update(w.ctx, "t", func(d *doc) { d.A = "a later checkpoint" }))
			require.NoError(w, g.Prune(w.ctx, "t", 1))
			w.refunds(1)(w.compile(b).Run(w.ctx, "t", nil, graph.Supersede()))
		})
	}
}

func TestForkTakesOverAgainUnlessItRepeatsEffects(t *testing.T) {
	for sends, opts := range map[int][]graph.RunOption{1: nil, 2: {graph.RepeatEffects()}} {
		bubble(t, func(w *world) {
			g := w.abandoned(w.effect("refund", nil))
			input := w.is(graph.Running)(g.Start(w.ctx, "t", nil)).Checkpoint
			w.refunds(1)(g.Resume(w.ctx, "t"))
			w.is(graph.Running)(g.Fork(w.ctx, "t", input, nil, opts...))
			w.refunds(sends)(g.Resume(w.ctx, "t"))
		})
	}
}

func TestParallelTwinsDoNotTakeEachOthersEffect(t *testing.T) {
	bubble(t, func(w *world) {
		pay := doing(w.effect("refund", nil))
		b := graph.New[doc]("g")
		b.Node("a", then(pay, failing), graph.Fallback("apologise"))
		b.Node("b", after(time.Second, pay))
		b.Node("apologise", nothing[doc])
		line(b, "a")
		line(b, "b")
		b.Edge("apologise", graph.End)
		w.refunds(2)(w.compile(b).Run(w.ctx, "t", nil))
	})
}

func TestAbandonedTwinsAreTakenOverOneEach(t *testing.T) {
	bubble(t, func(w *world) {
		pay := doing(w.effect("refund", nil))
		w.fails(graph.Failed, errBoom)(w.compile(fan(pay, then(pay, failing))).Run(w.ctx, "t", nil))
		w.refunds(3)(w.compile(fan(pay, pay, pay)).Run(w.ctx, "t", nil, graph.Supersede()))
	})
}

func TestRenamedEffectKnowsWhatItDidBefore(t *testing.T) {
	type next = func(*world, *graph.Graph[doc]) (graph.Snapshot[doc], error)
	resume := func(w *world, g *graph.Graph[doc]) (graph.Snapshot[doc], error) { return g.Resume(w.ctx, "t") }
	supersede := func(w *world, g *graph.Graph[doc]) (graph.Snapshot[doc], error) {
		return g.Run(w.ctx, "t", nil, graph.Supersede())
	}
	for _, goOn := range []next{resume, supersede} {
		for _, perThread := range []bool{false, true} {
			bubble(t, func(w *world) {
				e := w.effect("refund", nil)
				e.OncePerThread = perThread
				w.fails(graph.Failed, errBoom)(w.compile(single(then(doing(e), failing))).Run(w.ctx, "t", nil))
				e.Name, e.Formerly = "repay", []string{"refund"}
				w.refunds(1)(goOn(w, w.compile(single(doing(e)))))
			})
		}
	}
}
