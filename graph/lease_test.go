package graph_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func TestSlowNodeKeepsItsLease(t *testing.T) {
	bubble(t, func(w *world) {
		b := single(func(context.Context, *doc) error { w.hit("n"); <-time.After(5 * time.Second); return nil })
		g := w.compile(b, graph.Lease(time.Second))
		wait := w.running(w.ctx, g)
		defer w.working(w.compile(b))()
		pass(3 * time.Second)
		w.fails(graph.Running, graph.ErrBusy)(g.Run(w.ctx, "t", nil, graph.Supersede()))
		assert.ErrorIs(w, g.Delete(w.ctx, "t"), graph.ErrBusy)
		w.is(graph.Done)(wait())
		assert.Equal(w, 1, w.hits("n"))
	})
}

func TestReplacedDriverWritesAndStartsNothing(t *testing.T) {
	bubble(t, func(w *world) {
		refund := w.effect("refund", nil)
		b := graph.New[doc]("g")
		b.Node("a", func(ctx context.Context, d *doc) error {
			if d.A = "second"; w.hit("a") == 1 {
				d.A = "first"
				<-ctx.Done()
				<-time.After(500 * time.Millisecond)
				_, err := refund.Do(context.WithoutCancel(ctx), "", 1)
				assert.Error(w, err)
			}
			return nil
		})
		b.Node("b", w.logs("b"))
		line(b, "a", "b")
		w.store.onRenew = func() error { return errors.New("no route to host") }
		wait := w.running(w.ctx, w.compile(b, graph.Lease(time.Second)))
		pass(1100 * time.Millisecond)
		g := w.compile(b)
		want := w.is(graph.Done)(g.Resume(w.ctx, "t"))
		_, err := wait()
		assert.ErrorIs(w, err, graph.ErrLeaseLost)
		assert.Equal(w, want, w.is(graph.Done)(g.State(w.ctx, "t")))
		assert.Equal(w, []any{"second", 1, 0}, []any{want.State.A, w.hits("b"), w.hits("refund")})
	})
}

func TestLeaseIsCheckedJustBeforeSend(t *testing.T) {
	bubble(t, func(w *world) {
		w.store.onRenew = func() error { return errors.New("frozen") }
		w.store.onAppend = func(commit func() error) error {
			err := commit()
			if w.hit("append") == 2 { // the intent is in, and the process freezes
				<-time.After(1500 * time.Millisecond)
			}
			return err
		}
		g := w.compile(single(doing(w.effect("refund", nil))), graph.Lease(time.Second))
		w.fails(graph.Running, graph.ErrLeaseLost)(g.Run(w.ctx, "t", nil))
		assert.Zero(w, w.hits("refund"))
	})
}

func TestEndingTheContextCostsNoAttemptAndKeepsAFinishedNode(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("a", func(ctx context.Context, d *doc) error { <-ctx.Done(); return w.logs("a")(ctx, d) })
		b.Node("b", func(ctx context.Context, _ *doc) error {
			if w.hit("b") <= 8 {
				return block(ctx)
			}
			return nil
		}, graph.Fallback(graph.End))
		line(b, "a", "b")
		g := w.compile(b)
		w.is(graph.Running)(g.Start(w.ctx, "t", nil))
		for range 9 {
			ctx, cancel := context.WithCancel(w.ctx)
			wait := background(func() (graph.Snapshot[doc], error) { return g.Resume(ctx, "t") })
			cancel()
			assert.Equal(w, []string{"b"}, w.fails(graph.Running, context.Canceled)(wait()).Next)
		}
		w.is(graph.Done)(g.Resume(w.ctx, "t"))
		assert.Equal(w, []int{1, 9}, []int{w.hits("a"), w.hits("b")})
	})
}

func TestCancelReachesADriverAnywhere(t *testing.T) {
	for _, elsewhere := range []bool{false, true} {
		bubble(t, func(w *world) {
			g := w.compile(single(func(ctx context.Context, d *doc) error {
				if d.Total++; w.hit("n") == 1 {
					<-ctx.Done()
				}
				return nil
			}))
			wait, threads := w.running(w.ctx, g), g.Threads
			if elsewhere {
				threads = graph.Open(w.store)
			}
			began := time.Now()
			require.NoError(w, threads.Cancel(w.ctx, "t"))
			assert.Less(w, time.Since(began), time.Second)
			w.is(graph.Cancelled)(g.State(w.ctx, "t"))
			w.fails(graph.Cancelled, graph.ErrCancelled)(wait())
			w.fails(graph.Cancelled, graph.ErrCancelled)(g.Resume(w.ctx, "t"))
			assert.Equal(w, 1, w.is(graph.Done)(g.Run(w.ctx, "t", nil)).State.Total)
			require.NoError(w, threads.Cancel(w.ctx, "t"))
			w.is(graph.Done)(g.State(w.ctx, "t"))
			assert.ErrorIs(w, threads.Cancel(w.ctx, "never"), graph.ErrNotFound)
		})
	}
}

func TestCancelStandsIfItsCallerAndTheDriverAreGone(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			w.hit("n")
			<-ctx.Done()
			<-time.After(10 * time.Millisecond) // which outlasts the caller
			return ctx.Err()
		}))
		wait := w.running(w.ctx, g)
		w.store.crash()
		ctx, cancel := context.WithTimeout(w.ctx, time.Millisecond)
		defer cancel()
		assert.ErrorIs(w, graph.Open(w.store).Cancel(ctx, "t"), context.DeadlineExceeded)
		w.fails(graph.Running, checkpoint.ErrClosed)(wait())
		w.fails(graph.Cancelled, graph.ErrCancelled)(g.Resume(w.ctx, "t"))
		assert.Equal(w, 1, w.hits("n"))
	})
}

func TestCancelKeepsWhatFinishedAndMarksWhatItCut(t *testing.T) {
	bubble(t, func(w *world) {
		stuck := w.effect("stuck", func(ctx context.Context, _ int) error { return block(ctx) })
		slow := w.effect("slow", func(context.Context, int) error { <-time.After(time.Second); return nil })
		items := []string{"quick", "stuck", "slow"}
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			if d.A != "" {
				results, err := graph.Salvage[int](ctx, "tools", items)
				assert.Equal(w, map[int]int{0: 1, 2: 10}, results)
				return err
			}
			_, err := graph.Each(ctx, "tools", items, func(ctx context.Context, name string) (int, error) {
				if e, ok := map[string]graph.Effect[int, int]{"stuck": stuck, "slow": slow}[name]; ok {
					return e.Do(ctx, "", 1)
				}
				return 1, nil
			})
			return err
		}))
		wait := w.running(w.ctx, g)
		require.NoError(w, g.Cancel(w.ctx, "t"))
		statuses := map[string]graph.EffectStatus{}
		for _, e := range w.fails(graph.Cancelled, graph.ErrCancelled)(wait()).Effects {
			statuses[e.Name] = e.Status
		}
		assert.Equal(w, map[string]graph.EffectStatus{"stuck": graph.EffectUnknown, "slow": graph.EffectSucceeded}, statuses)
		w.is(graph.Done)(g.Run(w.ctx, "t", func(d *doc) { d.A = "next" }))
	})
}

func TestShutdownIsNotCancellation(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			if w.hit(graph.Here(ctx).Thread) == 1 {
				return block(ctx)
			}
			return nil
		}))
		stop := w.working(g)
		w.is(graph.Running)(g.Start(w.ctx, "r1", nil))
		w.is(graph.Running)(g.Start(w.ctx, "r2", nil))
		pass(0)
		require.NoError(w, g.Cancel(w.ctx, "r1"))
		stop()
		w.is(graph.Running)(g.State(w.ctx, "r2"))
		w.working(g)()
		w.is(graph.Cancelled)(g.State(w.ctx, "r1"))
		w.is(graph.Done)(g.State(w.ctx, "r2"))
	})
}

func TestDrainStopsAtTheNextCommitInsideAChild(t *testing.T) {
	bubble(t, func(w *world) {
		cb := graph.New[doc]("child")
		cb.Node("a", func(ctx context.Context, d *doc) error {
			<-time.After(time.Second)
			return errors.Join(ctx.Err(), w.logs("a")(ctx, d))
		})
		cb.Node("b", w.logs("b"))
		line(cb, "a", "b")
		g := w.compile(single(calling(w, cb)))
		w.is(graph.Running)(g.Start(w.ctx, "t", nil))
		w.working(g)()
		assert.Equal(w, []int{1, 0}, []int{w.hits("a"), w.hits("b")})
		assert.Equal(w, []string{"a", "b"}, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Log)
		assert.Equal(w, 1, w.hits("a"))
	})
}

func TestWorkIsBoundedAndLeavesFailedRunsAlone(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(_ context.Context, d *doc) error {
			w.hit("n")
			if <-time.After(time.Second); d.A == "bad" {
				return errBoom
			}
			return nil
		}))
		for i := range 30 {
			w.is(graph.Running)(g.Start(w.ctx, fmt.Sprint(i), nil))
		}
		w.is(graph.Running)(g.Start(w.ctx, "bad", func(d *doc) { d.A = "bad" }))
		defer w.working(g, graph.Workers(4))()
		assert.Equal(w, 4, w.hits("n"))
		pass(time.Minute)
		assert.Equal(w, 31, w.hits("n"))
		require.NoError(w, g.Requeue(w.ctx, "bad"))
		pass(time.Minute)
		assert.Equal(w, 32, w.hits("n"))
	})
}

func TestWorkGetsPastThreadsThatItCannotLoad(t *testing.T) {
	bubble(t, func(w *world) {
		old := w.compile(w.chain("gone"))
		for i := range 3 {
			w.is(graph.Running)(old.Start(w.ctx, fmt.Sprint(i), nil))
		}
		pass(time.Second)
		g := w.compile(w.chain("a"))
		w.is(graph.Running)(g.Start(w.ctx, "t", nil))
		defer w.working(g, graph.Workers(1))()
		w.is(graph.Done)(g.State(w.ctx, "t"))
		assert.ErrorIs(w, w.seen(graph.RunStopped)[0].Err, graph.ErrMismatch)
		pass(10 * time.Minute)
		assert.Less(w, len(w.seen(graph.RunStopped)), 3*25)
	})
}
