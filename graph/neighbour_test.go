package graph_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// logged collects what the default logger writes during a test.
func logged(t *testing.T) *bytes.Buffer {
	out, before := new(bytes.Buffer), log.Writer()
	log.SetOutput(out)
	t.Cleanup(func() { log.SetOutput(before) })
	return out
}

func TestPanicInAnObserverIsReportedAndChangesNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		compile []graph.CompileOption
		run     []graph.RunOption
	}{
		"listener": {compile: []graph.CompileOption{graph.Listen(func(context.Context, graph.Event) { panic("oops") })}},
		"tracer":   {compile: []graph.CompileOption{graph.Trace(func(context.Context, graph.Event) context.Context { panic("oops") })}},
		"watcher":  {run: []graph.RunOption{graph.Watch(func(graph.Event) { panic("oops") })}},
	} {
		t.Run(name, func(t *testing.T) {
			out := logged(t)
			bubble(t, func(w *world) {
				w.refunds(1)(w.compile(single(doing(w.effect("refund", nil)), retry3), tc.compile...).Run(w.ctx, "t", nil, tc.run...))
				assert.Len(w, w.seen(graph.RunStopped), 1, "a later listener still hears")
				assert.Empty(w, w.seen(graph.Retrying))
			})
			assert.Contains(t, out.String(), "panicked")
			assert.Contains(t, out.String(), "oops")
		})
	}
}

func TestPanicInAMigrationHoldsUpOnlyItsThread(t *testing.T) {
	type old struct{ A int }
	bubble(t, func(w *world) {
		for thread, a := range map[string]int{"bad": -1, "good": 1} {
			must(compile(w, single(nothing[old])).Start(w.ctx, thread, func(o *old) { o.A = a }))
		}
		g := w.compile(single(nothing[doc]), graph.Migrate(func(o old) (doc, error) {
			if o.A < 0 {
				panic("oops")
			}
			return doc{A: "one"}, nil
		}))
		stop := w.working(g)
		pass(time.Minute)
		stop()
		assert.Equal(w, "one", w.is(graph.Done)(g.State(w.ctx, "good")).State.A)
		assert.ErrorContains(w, errOf(g.Resume(w.ctx, "bad")), "oops")
		assert.True(w, slices.ContainsFunc(w.seen(graph.RunStopped), func(e graph.Event) bool { return e.Thread == "bad" && e.Err != nil }))
		mended := w.compile(single(nothing[doc]), graph.Migrate(func(old) (doc, error) { return doc{}, nil }))
		w.is(graph.Done)(mended.Resume(w.ctx, "bad"))
	})
}

func TestListenerMayRunAThreadAndIsNeverCalledConcurrently(t *testing.T) {
	for name, pick := range map[string]func(context.Context) context.Context{
		"its own context": func(ctx context.Context) context.Context { return ctx },
		"Background":      func(context.Context) context.Context { return context.Background() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				var g *graph.Graph[doc]
				var inside atomic.Int64
				g = w.compile(w.chain("a", "b"), graph.Listen(func(ctx context.Context, e graph.Event) {
					assert.EqualValues(w, 1, inside.Add(1))
					defer inside.Add(-1)
					if e.Kind == graph.NodeFinished && e.Node == "a" && len(e.Thread) == 1 {
						assert.NoError(w, errOf(g.Run(pick(ctx), "audit "+e.Thread, nil)))
					}
				}))
				var wg sync.WaitGroup
				for i := range 4 {
					wg.Go(func() { assert.NoError(w, errOf(g.Run(w.ctx, fmt.Sprint(i), nil))) })
				}
				wg.Wait()
				pass(time.Minute)

				heard := map[string]string{}
				for _, e := range w.seen(graph.RunStarted, graph.NodeFinished, graph.RunStopped) {
					heard[e.Thread] += fmt.Sprintf("%s %s;", e.Kind, e.Node)
				}
				assert.Len(w, heard, 8)
				for thread, events := range heard {
					assert.Equal(w, fmt.Sprintf("%s ;%s a;%[2]s b;%s ;", graph.RunStarted, graph.NodeFinished, graph.RunStopped), events, thread)
				}
			})
		})
	}
}

// process is a store as one process sees it, which writes nothing once that has died.
type process struct {
	checkpoint.Store
	dead atomic.Bool
}

func (p *process) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	if p.dead.Load() {
		return checkpoint.ErrClosed
	}
	return p.Store.Append(ctx, l, w)
}

func TestThreadThatKillsItsProcessFailsAlone(t *testing.T) {
	threads := []string{"0", "1", "2", "poison", "4", "5"}
	bubble(t, func(w *world) {
		idle := w.compile(single(nothing[doc]))
		for _, thread := range threads {
			w.is(graph.Running)(idle.Start(w.ctx, thread, nil))
			pass(time.Second)
		}
		for range 8 {
			p := &process{Store: w.store}
			ctx, kill := context.WithTimeout(w.ctx, 10*time.Minute)
			g, err := single(func(ctx context.Context, _ *doc) error {
				if graph.Here(ctx).Thread != "poison" {
					<-time.After(5 * time.Second)
					return nil
				}
				w.hit("poison")
				<-time.After(time.Second)
				p.dead.Store(true)
				kill()
				return nil
			}).Compile(p, graph.Listen(func(context.Context, graph.Event) {}))
			require.NoError(w, err)
			require.NoError(w, g.Work(ctx))
			kill()
			pass(time.Minute)
		}
		for _, thread := range threads {
			snap := must(idle.State(w.ctx, thread))
			if thread == "poison" {
				w.fails(graph.Failed, graph.ErrCrashLimit)(snap, errOf(snap.Result()))
			} else {
				assert.Equal(w, graph.Done, snap.Status, thread)
			}
		}
		assert.Equal(w, 5, w.hits("poison"))
	})
}

func TestAnotherOwnerGetsNothingOfAThread(t *testing.T) {
	for name, node := range map[string]graph.NodeFunc[doc]{
		"done": nothing[doc], "waiting": asks, "failed": failing, "busy": after(time.Hour, nothing[doc]),
	} {
		for _, owner := range []string{"ann", ""} {
			t.Run(name+", of "+owner, func(t *testing.T) {
				bubble(t, func(w *world) {
					g := w.compile(single(node))
					opts := []graph.RunOption{graph.RequestID("r")}
					if owner != "" {
						opts = append(opts, graph.Label(graph.OwnerLabel, owner))
					}
					wait := background(func() (graph.Snapshot[doc], error) {
						return g.Run(w.ctx, "t", func(d *doc) { d.A = "secret" }, opts...)
					})
					before, bob := w.store.appends, graph.Label(graph.OwnerLabel, "bob")
					refused := func(snap graph.Snapshot[doc], err error) {
						w.Helper()
						assert.ErrorIs(w, err, graph.ErrWrongOwner)
						assert.Equal(w, graph.Snapshot[doc]{Thread: "t"}, snap)
					}
					for _, call := range w.entries(g) {
						refused(call(bob))
					}
					refused(g.Run(w.ctx, "t", nil, bob, graph.Supersede()))
					refused(g.Run(w.ctx, "t", nil, bob, graph.RequestID("r")))
					refused(g.Resume(w.ctx, "t", bob, graph.Answer("", "yes")))
					for e, err := range g.Stream(w.ctx, "t", nil, bob) {
						refused(*e.Snapshot, err)
					}
					for e, err := range g.StreamResume(w.ctx, "t", bob) {
						refused(*e.Snapshot, err)
					}
					assert.Equal(w, before, w.store.appends)
					snap, _ := wait()
					assert.Equal(w, owner, snap.Labels[graph.OwnerLabel])
					assert.NotErrorIs(w, errOf(g.Resume(w.ctx, "t", graph.Label(graph.OwnerLabel, owner))), graph.ErrWrongOwner)
				})
			})
		}
	}
}

func TestOneUsersBadCredentialsOpenNoBreaker(t *testing.T) {
	for code, opens := range map[int]bool{
		http.StatusUnauthorized: false, http.StatusForbidden: false, http.StatusPaymentRequired: false, http.StatusBadGateway: true,
	} {
		bubble(t, func(w *world) {
			refund := w.effect("refund", first(status(code), status(code)))
			refund.Breaker = &resilience.Breaker{Failures: 2}
			g := w.compile(single(doing(refund)))
			assert.Error(w, errOf(g.Run(w.ctx, "ann 1", nil)))
			assert.Error(w, errOf(g.Run(w.ctx, "ann 2", nil)))
			if opens {
				w.fails(graph.Failed, resilience.ErrCircuitOpen)(g.Run(w.ctx, "bob", nil))
			} else {
				w.refunds(3)(g.Run(w.ctx, "bob", nil))
			}
		})
	}
}
