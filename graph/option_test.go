package graph_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

func errOf[T any](_ T, err error) error { return err }

// entries are the calls that take run options, on thread "t".
func (w *world) entries(g *graph.Graph[doc]) map[string]func(...graph.RunOption) (graph.Snapshot[doc], error) {
	type snap = graph.Snapshot[doc]
	return map[string]func(...graph.RunOption) (snap, error){
		"Run":    func(opts ...graph.RunOption) (snap, error) { return g.Run(w.ctx, "t", nil, opts...) },
		"Start":  func(opts ...graph.RunOption) (snap, error) { return g.Start(w.ctx, "t", nil, opts...) },
		"Resume": func(opts ...graph.RunOption) (snap, error) { return g.Resume(w.ctx, "t", opts...) },
		"Drive":  func(opts ...graph.RunOption) (snap, error) { return g.Drive(w.ctx, "t", opts...) },
	}
}

func TestRunOptionThatWouldBeIgnoredIsRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		option graph.RunOption
		takers []string
	}{
		"RequestID":     {graph.RequestID("r"), []string{"Run", "Start", "Fork", "Threads.Fork"}},
		"AnyInput":      {graph.AnyInput(), []string{"Run", "Start"}},
		"Supersede":     {graph.Supersede(), []string{"Run", "Start"}},
		"Answer":        {graph.Answer("", true), []string{"Resume"}},
		"RepeatEffects": {graph.RepeatEffects(), []string{"Fork", "Threads.Fork"}},
		"Label":         {graph.Label("k", "v"), []string{"Run", "Start", "Resume", "Drive"}},
		"Watch":         {graph.Watch(func(graph.Event) {}), []string{"Run", "Resume", "Drive"}},
	} {
		bubble(t, func(w *world) {
			g := w.compile(w.chain("a"))
			w.is(graph.Done)(g.Run(w.ctx, "t", nil))
			calls := w.entries(g)
			calls["Fork"] = func(opts ...graph.RunOption) (graph.Snapshot[doc], error) { return g.Fork(w.ctx, "t", 0, nil, opts...) }
			calls["Threads.Fork"] = func(opts ...graph.RunOption) (graph.Snapshot[doc], error) {
				return graph.Snapshot[doc]{}, g.Threads.Fork(w.ctx, "t", 0, opts...)
			}
			for method, call := range calls {
				before := w.store.appends
				_, err := call(tc.option)
				if slices.Contains(tc.takers, method) {
					assert.NotErrorIs(w, err, checkpoint.ErrInvalid, "%s with %s", method, name)
					continue
				}
				require.ErrorIs(w, err, checkpoint.ErrInvalid, "%s with %s", method, name)
				assert.ErrorContains(w, err, "does not take "+name)
				assert.Equal(w, before, w.store.appends)
			}
		})
	}
}

func TestCallOptionThatWouldBeIgnoredIsRefused(t *testing.T) {
	spreading := []graph.NodeOption{graph.Concurrency(2), graph.InOrder(func(int) bool { return true })}
	nodesOwn := []graph.NodeOption{graph.Fallback("n"), graph.OnUnknown("n"), graph.AtMostOnce(), graph.Formerly("m"), graph.Encloses("x", time.Second)}
	bubble(t, func(w *world) {
		fn := func(context.Context) (int, error) { return w.hit("fn"), nil }
		item := func(ctx context.Context, _ int) (int, error) { return fn(ctx) }
		w.is(graph.Done)(w.compile(single(func(ctx context.Context, _ *doc) error {
			for i, opt := range slices.Concat(spreading, nodesOwn) {
				assert.ErrorContains(w, errOf(graph.Memo(ctx, fmt.Sprint(i), fn, opt)), "only")
				assert.ErrorContains(w, errOf(graph.Try(ctx, fmt.Sprint(i), fn, opt)), "only")
			}
			for i, opt := range nodesOwn {
				assert.ErrorContains(w, errOf(graph.Each(ctx, fmt.Sprint(i), []int{1}, item, opt)), "only a node takes")
			}
			return nil
		})).Run(w.ctx, "t", nil))
		assert.Zero(w, w.hits("fn"))
	})
	for _, opt := range spreading {
		assert.ErrorContains(t, errOf(single(nothing[doc], opt).Compile(checkpoint.NewMemory())), "Each")
	}
}

func TestChildRefusesWhatOnlyItsParentCanSet(t *testing.T) {
	for name, opt := range map[string]graph.CompileOption{
		"Budget":        graph.Budget(resilience.Budget{Retries: 1}),
		"Listen":        graph.Listen(func(context.Context, graph.Event) {}),
		"Trace":         graph.Trace(func(ctx context.Context, _ graph.Event) context.Context { return ctx }),
		"Lease":         graph.Lease(time.Minute),
		"ShareBreakers": graph.ShareBreakers(new(resilience.Breakers)),
	} {
		assert.ErrorContains(t, errOf(single(nothing[doc]).Compile(nil, opt)), name)
	}
	assert.NoError(t, errOf(single(nothing[doc]).Compile(nil, graph.MaxParallel(1))))
}

func TestBothForksHonourBreakpoints(t *testing.T) {
	for name, fork := range map[string]func(*world, *graph.Graph[doc], int64, graph.RunOption) error{
		"Graph": func(w *world, g *graph.Graph[doc], at int64, opt graph.RunOption) error {
			return errOf(g.Fork(w.ctx, "t", at, nil, opt))
		},
		"Threads": func(w *world, g *graph.Graph[doc], at int64, opt graph.RunOption) error {
			return g.Threads.Fork(w.ctx, "t", at, opt)
		},
	} {
		for node, ran := range map[string][]string{"a": nil, "b": {"a"}} {
			t.Run(name+" before "+node, func(t *testing.T) {
				bubble(t, func(w *world) {
					g := w.compile(w.chain("a", "b"))
					input := w.is(graph.Running)(g.Start(w.ctx, "t", nil)).Checkpoint
					w.is(graph.Done)(g.Drive(w.ctx, "t"))
					require.ErrorIs(w, fork(w, g, input, graph.BreakBefore("typo")), checkpoint.ErrInvalid)
					require.NoError(w, fork(w, g, input, graph.BreakBefore(node)))
					held := w.is(graph.Waiting)(g.Drive(w.ctx, "t"))
					assert.True(w, held.Breakpoint)
					assert.Equal(w, ran, held.State.Log)
					w.is(graph.Done)(g.Resume(w.ctx, "t"))
				})
			})
		}
	}
}
