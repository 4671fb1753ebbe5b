package graph_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// takeStore counts a worker's calls for work, and can fail them.
type takeStore struct {
	checkpoint.Store
	takes atomic.Int64
	err   atomic.Pointer[error]
	ahead time.Duration // of the process's clock
}

func (s *takeStore) Take(ctx context.Context, q checkpoint.Take) (checkpoint.Batch, error) {
	if s.takes.Add(1) > 10_000 {
		return checkpoint.Batch{}, fmt.Errorf("%w: the worker spins", checkpoint.ErrClosed)
	}
	if err := s.err.Load(); err != nil {
		return checkpoint.Batch{}, *err
	}
	batch, err := s.Store.Take(ctx, q)
	for i := range batch.Threads {
		row := &batch.Threads[i]
		if !row.Wake.IsZero() {
			row.Wake = row.Wake.Add(s.ahead)
		}
	}
	return batch, err
}

func (s *takeStore) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	if w.Summary != nil && !w.Summary.Wake.IsZero() {
		summary := *w.Summary
		summary.Wake = summary.Wake.Add(-s.ahead)
		w.Summary = &summary
	}
	return s.Store.Append(ctx, l, w)
}

func (w *world) countTakes() *takeStore {
	s := &takeStore{Store: w.store.Store}
	w.store.Store = s
	return s
}

// backlog queues a turn on each of n threads of an owner, whose name is in the state.
func (w *world) backlog(g *graph.Graph[doc], owner string, n int) {
	for i := range n {
		_, err := g.Enqueue(w.ctx, fmt.Sprint(owner, i), func(d *doc) { d.A = owner }, graph.Label(graph.OwnerLabel, owner))
		require.NoError(w, err)
	}
	pass(time.Millisecond)
}

// takesASecond is a node that counts its runs by owner, as they begin.
func (w *world) takesASecond(ctx context.Context, d *doc) error {
	w.hit(d.A)
	select {
	case <-time.After(time.Second):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestOneDispatcherServesItsGraphsAndLeavesOthers(t *testing.T) {
	bubble(t, func(w *world) {
		store := w.countTakes()
		var graphs []graph.Workable
		for _, name := range []string{"a", "b", "other"} {
			b := graph.New[doc](name)
			b.Node("n", w.logs(name))
			line(b, "n")
			g := w.compile(b)
			w.backlog(g, name, 3)
			require.NoError(w, g.Signal(w.ctx, name+"0", "unawaited", 1))
			graphs = append(graphs, g)
		}
		require.NoError(w, graph.Open(w.store).Signal(w.ctx, "never begun", "early", 1))
		ctx, stop := context.WithTimeout(w.ctx, time.Minute)
		defer stop()
		require.NoError(w, graph.Work(ctx, graphs[:2]))
		require.Equal(w, map[string]int{"a": 3, "b": 3}, w.counts)
		require.Less(w, store.takes.Load(), int64(60+40), "it asks once a second when idle")

		elsewhere, err := w.chain("n").Compile(checkpoint.NewMemory())
		require.NoError(w, err)
		for _, bad := range [][]graph.Workable{nil, {graphs[0], graphs[0]}, {graphs[0], elsewhere}} {
			require.ErrorIs(w, graph.Work(w.ctx, bad), checkpoint.ErrInvalid)
		}
	})
}

func TestOwnersTakeTurns(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(w.takesASecond))
		owners := []string{"a", "b", "c"}
		for _, owner := range owners {
			w.backlog(g, owner, 100)
		}
		defer w.working(g, graph.Workers(4))()
		pass(29500 * time.Millisecond)
		for _, owner := range owners {
			require.InDelta(w, 40, w.hits(owner), 20, owner) // they take turns by batch, and batches vary
		}
		pass(45 * time.Second)
		require.Equal(w, map[string]int{"a": 100, "b": 100, "c": 100}, w.counts, "no slot was left empty")
	})
}

func TestPerOwnerCapsEachOwnerButNotTheOwnerless(t *testing.T) {
	bubble(t, func(w *world) {
		store, g := w.countTakes(), w.compile(single(w.takesASecond))
		w.backlog(g, "a", 20)
		w.backlog(g, "b", 20)
		for i := range 5 {
			w.is(graph.Running)(g.Start(w.ctx, fmt.Sprint(i), nil))
		}
		defer w.working(g, graph.PerOwner(2))()
		require.Equal(w, []int{2, 2, 5}, []int{w.hits("a"), w.hits("b"), w.hits("")})
		pass(4500 * time.Millisecond)
		require.Equal(w, []int{10, 10}, []int{w.hits("a"), w.hits("b")})
		require.Less(w, store.takes.Load(), int64(100))
	})
}

func TestRunsThatOnlyWaitHoldNoSlot(t *testing.T) {
	backoff := graph.Retry(resilience.Retry{Attempts: 2})
	limited := func(w *world, key string) error {
		if w.hit(key) == 1 {
			return &resilience.Error{Class: resilience.ClassRateLimited, RetryAfter: 30 * time.Second}
		}
		return nil
	}
	for name, wait := range map[string]func(ctx context.Context, w *world, thread string) error{
		"backoff": func(_ context.Context, w *world, thread string) error { return limited(w, thread) },
		"backoff in a call": func(ctx context.Context, w *world, thread string) error {
			_, err := graph.Try(ctx, "call", func(context.Context) (int, error) { return 0, limited(w, thread) }, backoff)
			return err
		},
		"settle": func(ctx context.Context, w *world, thread string) error {
			_, err := graph.Effect[int, int]{
				Name: "pay", Settle: 30 * time.Second,
				Send:  func(context.Context, string, int) (int, error) { return 0, []error{errFlaky, nil}[w.hit(thread)-1] },
				Check: func(context.Context, string, int) (int, bool, error) { return 0, false, nil },
			}.Do(ctx, "pay", 1)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				var running atomic.Int32
				g := w.compile(single(func(ctx context.Context, d *doc) error {
					if d.A == "b" {
						return nil
					}
					if err := wait(ctx, w, graph.Here(ctx).Thread); err != nil {
						return err
					}
					defer running.Add(-1)
					if running.Add(1) > 2 {
						w.hit("too many")
					}
					return w.takesASecond(ctx, d)
				}, backoff))
				w.backlog(g, "a", 20)
				defer w.working(g, graph.Workers(2))()
				w.backlog(g, "b", 1)
				w.is(graph.Done)(g.State(w.ctx, "b0"))
				pass(2 * time.Minute)
				require.Equal(w, 20, w.hits("a"))
				require.Zero(w, w.hits("too many"))
			})
		})
	}
}

func TestMisfitsDelayNoOneAndWaitForCodeThatFits(t *testing.T) {
	bubble(t, func(w *world) {
		store, old, renamed := w.countTakes(), w.compile(w.chain("old")), w.compile(w.chain("new"))
		for i := range 50 {
			w.is(graph.Running)(old.Start(w.ctx, fmt.Sprint(i), nil))
		}
		stop := w.working(renamed, graph.Workers(2))
		w.backlog(renamed, "a", 1)
		require.Equal(w, 1, w.hits("new"))
		pass(5 * time.Minute)
		before := store.takes.Load()
		pass(time.Minute)
		require.Less(w, store.takes.Load()-before, int64(60+50*8))
		stop()
		require.True(w, slices.ContainsFunc(w.seen(graph.RunStopped), func(e graph.Event) bool { return e.Err != nil }))

		defer w.working(old)()
		pass(time.Minute)
		require.Equal(w, 50, w.hits("old"))
	})
}

func TestWorkDoesNotSpinWhenTheStoresClockIsAhead(t *testing.T) {
	bubble(t, func(w *world) {
		store := w.countTakes()
		store.ahead = 5 * time.Minute
		g := w.compile(single(func(ctx context.Context, _ *doc) error { return graph.Sleep(ctx, "nap", 10*time.Minute) }))
		w.backlog(g, "a", 1)
		defer w.working(g)()
		pass(12 * time.Minute)
		w.is(graph.Done)(g.State(w.ctx, "a0"))
		require.Less(w, store.takes.Load(), int64(12*60+100))
	})
}

func TestDrainLeavesRunsForTheNextWorker(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("first", func(ctx context.Context, d *doc) error {
			if d.A == "stuck" && w.hit("tries") == 1 {
				return block(ctx)
			}
			return w.takesASecond(ctx, d)
		})
		b.Node("second", w.logs("second"))
		line(b, "first", "second")
		g := w.compile(b)
		w.backlog(g, "stuck", 1)
		w.backlog(g, "a", 3)
		began := time.Now()
		w.working(g, graph.Workers(2), graph.Drain(3*time.Second))()
		require.Equal(w, 3*time.Second, time.Since(began))
		require.Equal(w, map[string]int{"tries": 1, "a": 1}, w.counts)

		defer w.working(g)()
		pass(time.Second)
		require.Equal(w, []int{1, 3, 4}, []int{w.hits("stuck"), w.hits("a"), w.hits("second")})
	})
}

func TestWorkOutlastsAnOutageButNotAClosedStore(t *testing.T) {
	bubble(t, func(w *world) {
		store, g := w.countTakes(), w.compile(w.chain("n"))
		store.err.Store(&errBoom)
		ended := background(func() (graph.Snapshot[doc], error) { return graph.Snapshot[doc]{}, g.Work(w.ctx) })
		w.backlog(g, "a", 100)
		pass(10 * time.Second)
		require.LessOrEqual(w, store.takes.Load(), int64(11))

		store.err.Store(nil)
		pass(time.Second)
		require.Equal(w, 100, w.hits("n"))

		store.err.Store(&checkpoint.ErrClosed)
		_, err := ended()
		require.ErrorIs(w, err, checkpoint.ErrClosed)
	})
}

// pickyStore refuses every commit that finishes a run.
type pickyStore struct{ checkpoint.Store }

func (s pickyStore) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	if w.Summary != nil && w.Summary.Status == string(graph.Done) {
		return checkpoint.ErrInvalid
	}
	return s.Store.Append(ctx, l, w)
}

func TestWorkPutsOffAThreadWhoseCommitIsRefused(t *testing.T) {
	bubble(t, func(w *world) {
		w.store.Store = pickyStore{w.store.Store}
		store, g := w.countTakes(), w.compile(single(func(context.Context, *doc) error { w.hit("ran"); return nil }))
		w.backlog(g, "a", 1)
		defer w.working(g)()
		pass(time.Second)
		require.Equal(w, 1, w.hits("ran"))
		require.Less(w, store.takes.Load(), int64(10))
	})
}
