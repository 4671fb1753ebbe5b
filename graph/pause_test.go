package graph_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// asks is a node that logs the answer to a question.
func asks(ctx context.Context, d *doc) error {
	answer, err := graph.Ask[string](ctx, "q", "what?")
	d.Log = append(d.Log, answer)
	return err
}

// calling is a node that runs a child on its own log.
func calling(w *world, b *graph.Builder[doc]) graph.NodeFunc[doc] {
	child, err := b.Compile(nil)
	require.NoError(w, err)
	return func(ctx context.Context, d *doc) error {
		out, err := graph.Call(ctx, "sub", child, func(c *doc) { c.Log = d.Log })
		d.Log = out.Log
		return err
	}
}

func TestParallelQuestionsHaveTheirOwnStableIDs(t *testing.T) {
	bubble(t, func(w *world) {
		send := w.effect("send", nil)
		b := single(func(ctx context.Context, d *doc) (err error) {
			d.Log, err = graph.Each(ctx, "calls", []string{"ask", "ask", "send", "ask"}, func(ctx context.Context, tool string) (string, error) {
				if tool == "ask" {
					return graph.Ask[string](ctx, "q", nil)
				}
				n, err := send.Do(ctx, "", 1)
				return fmt.Sprint(n), err
			})
			return err
		})
		qs := w.is(graph.Waiting)(w.compile(b).Run(w.ctx, "t", nil)).Questions
		require.Len(w, qs, 3)
		assert.Equal(w, "n/calls[3]/q", qs[2].Path)

		g, appends := w.compile(b), w.store.appends
		w.fails(graph.Waiting, graph.ErrNoQuestion)(g.Resume(w.ctx, "t", graph.Answer(qs[0].ID, "ok"), graph.Answer("typo", "x")))
		w.fails(graph.Waiting, graph.ErrNoQuestion)(g.Resume(w.ctx, "t", graph.Answer("", "x")))
		w.fails(graph.Waiting, checkpoint.ErrInvalid)(g.Resume(w.ctx, "t", graph.Answer(qs[0].ID, 5)))
		assert.Equal(w, appends, w.store.appends)

		assert.Equal(w, qs[:2], w.is(graph.Waiting)(g.Resume(w.ctx, "t", graph.Answer(qs[2].ID, "third"))).Questions)
		w.fails(graph.Waiting, graph.ErrNoQuestion)(g.Resume(w.ctx, "t", graph.Answer(qs[2].ID, "again")))
		snap := w.is(graph.Done)(w.compile(b).Resume(w.ctx, "t", graph.Answer(qs[1].ID, "second"), graph.Answer(qs[0].ID, json.RawMessage(`"first"`))))
		assert.Equal(w, []string{"first", "second", "10", "third"}, snap.State.Log)
		assert.Equal(w, 1, w.hits("send"))
	})
}

func TestDoubleApprovalRunsTheRestOnce(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("ask", asks)
		b.Node("next", after(time.Second, w.logs("next")))
		line(b, "ask", "next")
		g := w.compile(b)
		id := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Questions[0].ID
		wait := background(func() (graph.Snapshot[doc], error) { return g.Resume(w.ctx, "t", graph.Answer(id, "yes")) })
		w.fails(graph.Running, graph.ErrBusy)(w.compile(b).Resume(w.ctx, "t", graph.Answer(id, "no")))
		assert.Equal(w, []string{"yes", "next"}, w.is(graph.Done)(wait()).State.Log)
		w.fails(graph.Done, graph.ErrNoQuestion)(g.Resume(w.ctx, "t", graph.Answer(id, "no")))
	})
}

func TestAnswerHoldsForItsPayloadOnly(t *testing.T) {
	bubble(t, func(w *world) {
		price := 10
		g := w.compile(single(func(ctx context.Context, _ *doc) error { _, err := graph.Ask[bool](ctx, "pay", price); return err }))
		old := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Questions[0]
		assert.JSONEq(w, `{"type":"boolean"}`, string(old.Schema))
		price = 1000
		again := w.is(graph.Waiting)(g.Resume(w.ctx, "t", graph.Answer(old.ID, true))).Questions[0]
		assert.JSONEq(w, "1000", string(again.Payload))
		w.fails(graph.Waiting, graph.ErrNoQuestion)(g.Resume(w.ctx, "t", graph.Answer(old.ID, true)))
		require.NoError(w, graph.Open(w.store).Answer(w.ctx, "t", again.ID, false))
		w.is(graph.Done)(g.Drive(w.ctx, "t"))
	})
}

func TestVisitCannotCommitPastAPause(t *testing.T) {
	bubble(t, func(w *world) {
		refund := w.effect("refund", nil)
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			if w.hit("n") == 1 { // swallowed; later, skipped
				_, _ = graph.Ask[bool](ctx, "ok", nil)
				_, _ = refund.Do(ctx, "", 1)
			}
			return nil
		}))
		w.is(graph.Waiting)(g.Run(w.ctx, "t", nil))
		w.is(graph.Waiting)(g.Resume(w.ctx, "t"))
		w.fails(graph.Failed, graph.ErrMismatch)(g.Resume(w.ctx, "t", graph.Answer("", true)))
		assert.Zero(w, w.hits("refund"))
	})
}

func TestQuestionExpires(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			_, err := graph.Ask[bool](ctx, "ok", nil, graph.Expires(time.Hour))
			if errors.Is(err, graph.ErrExpired) {
				d.A = "expired"
				return nil
			}
			return err
		}))
		assert.Equal(w, time.Hour, time.Until(w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Wake))
		pass(time.Hour)
		w.fails(graph.Waiting, graph.ErrExpired)(g.Resume(w.ctx, "t", graph.Answer("", true)))
		w.working(g)()
		assert.Equal(w, "expired", w.is(graph.Done)(g.State(w.ctx, "t")).State.A)
		assert.Equal(w, w.history(g, 10), w.history(g, 1), "the expiry shares a record with the next checkpoint")
	})
}

func TestParallelNodesAreAnsweredOneByOne(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(fan(asks, after(time.Minute, w.logs("slow")), asks))
		qs := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Questions
		assert.Equal(w, []string{"a"}, w.is(graph.Waiting)(g.Resume(w.ctx, "t", graph.Answer(qs[1].ID, "C"))).Next)
		assert.Equal(w, []string{"A", "slow", "C"}, w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer(qs[0].ID, "A"))).State.Log)
		assert.Equal(w, 1, w.hits("slow"))
	})
}

func TestSleepOutlivesItsDriver(t *testing.T) {
	bubble(t, func(w *world) {
		nap := func(d time.Duration) graph.NodeFunc[doc] {
			return func(ctx context.Context, s *doc) error { s.Total++; return graph.Sleep(ctx, "nap", d) }
		}
		g := w.compile(fan(nap(time.Second), after(time.Minute, nothing[doc]), nap(24*time.Hour), nap(0)))
		snap := w.is(graph.Sleeping)(g.Run(w.ctx, "t", nil))
		assert.Equal(w, []string{"c"}, snap.Next, "a came due while b ran")
		pass(time.Hour)
		assert.Equal(w, snap.Wake, w.is(graph.Sleeping)(g.Resume(w.ctx, "t")).Wake)
		pass(23 * time.Hour)
		assert.Equal(w, 3, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Total)
	})
}

func TestItemThatComesDueWhileOthersRunGoesOn(t *testing.T) {
	bubble(t, func(w *world) {
		w.is(graph.Done)(w.compile(single(func(ctx context.Context, _ *doc) error {
			_, err := graph.Each(ctx, "all", []time.Duration{0, time.Minute}, func(ctx context.Context, busy time.Duration) (int, error) {
				<-time.After(busy)
				return 0, graph.Sleep(ctx, "nap", time.Second-busy)
			})
			return err
		})).Run(w.ctx, "t", nil))
	})
}

func TestChildsStepsAreAHeartbeat(t *testing.T) {
	bubble(t, func(w *world) {
		cb := graph.New[doc]("child")
		cb.Node("a", after(40*time.Second, nothing[doc]))
		cb.Node("b", after(40*time.Second, nothing[doc]))
		line(cb, "a", "b")
		w.is(graph.Done)(w.compile(single(calling(w, cb), graph.IdleTimeout(time.Minute))).Run(w.ctx, "t", nil))
	})
}

func TestBreakpointFollowsARename(t *testing.T) {
	bubble(t, func(w *world) {
		w.is(graph.Running)(w.compile(w.chain("a", "pay")).Start(w.ctx, "t", nil, graph.BreakBefore("pay")))
		b := graph.New[doc]("g")
		b.Node("a", nothing[doc])
		b.Node("charge", nothing[doc], graph.Formerly("pay"))
		line(b, "a", "charge")
		w.is(graph.Waiting)(w.compile(b).Drive(w.ctx, "t"))
	})
}

func TestChildResumesWhereItPaused(t *testing.T) {
	bubble(t, func(w *world) {
		cb := graph.New[doc]("child")
		cb.Node("A", w.logs("A"))
		cb.Node("B", asks)
		cb.Node("C", w.logs("C"))
		line(cb, "A", "B", "C")
		b := w.sketch("S>sub sibling", "sibling>join", "join>E")
		b.Node("sub", calling(w, cb))
		b.Edge("sub", "join")
		g := w.compile(b)
		for turn := 1; turn <= 2; turn++ {
			snap := w.is(graph.Waiting)(g.Run(w.ctx, "t", func(d *doc) { d.Log = []string{"p"} }))
			assert.Equal(w, "sub/sub/B/q", snap.Questions[0].Path)
			assert.Equal(w, []string{"p", "sibling", "A", "B", "C", "join"}, w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "B"))).State.Log)
			assert.Equal(w, []int{turn, turn}, []int{w.hits("A"), w.hits("sibling")})
		}
	})
}

func TestBreakpointInsideAChild(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(calling(w, w.chain("a", "b"))))
		assert.True(w, w.is(graph.Waiting)(g.Run(w.ctx, "t", nil, graph.BreakBefore("g/b"), graph.BreakAfter("n"))).Breakpoint)
		assert.Zero(w, w.hits("b"))
		assert.Equal(w, []string{"a", "b"}, w.is(graph.Waiting)(g.Resume(w.ctx, "t")).State.Log)
		w.is(graph.Done)(g.Resume(w.ctx, "t"))
	})
}

func TestChildrenNestDeeplyButNotForEver(t *testing.T) {
	for depth, want := range map[int]graph.Status{300: graph.Waiting, 1 << 30: graph.Failed} {
		bubble(t, func(w *world) {
			var g *graph.Graph[doc]
			g, err := single(func(ctx context.Context, d *doc) (err error) {
				if d.Total == depth {
					return asks(ctx, d)
				}
				*d, err = graph.Call(ctx, "c", g, func(c *doc) { c.Total = d.Total + 1 })
				return err
			}).Compile(w.store)
			require.NoError(w, err)
			snap, err := g.Run(w.ctx, "t", nil)
			if require.Equal(w, want, snap.Status); want == graph.Failed {
				assert.ErrorContains(w, err, "nest more than")
				return
			}
			assert.Equal(w, doc{Total: depth, Log: []string{"x"}}, w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", "x"))).State)
		})
	}
}
