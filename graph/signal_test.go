package graph_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// awaits is a node that logs the next signal "paid".
func awaits(ctx context.Context, d *doc) error {
	text, err := graph.Await[string](ctx, "paid")
	d.Log = append(d.Log, text)
	return err
}

// pays sends signals "paid", each of which is its own request id.
func (w *world) pays(g *graph.Graph[doc], texts ...string) {
	w.Helper()
	for _, text := range texts {
		require.NoError(w, g.Signal(w.ctx, "t", "paid", text, graph.RequestID(text)))
	}
}

func TestEachAwaitTakesTheNextSignalEarlyOrLate(t *testing.T) {
	for name, build := range map[string]func(*world) *graph.Builder[doc]{
		"in one node": func(*world) *graph.Builder[doc] { return single(then(awaits, awaits, awaits)) },
		"in a child":  func(w *world) *graph.Builder[doc] { return single(calling(w, single(then(awaits, awaits, awaits)))) },
		"in a loop": func(*world) *graph.Builder[doc] {
			b := graph.New[doc]("g")
			b.Node("n", awaits)
			b.Edge(graph.Start, "n")
			b.Route("n", func(_ context.Context, d *doc) (string, error) {
				if len(d.Log) < 4 {
					return "n", nil
				}
				return graph.End, nil
			}, "n", graph.End)
			return b
		},
		"in Each": func(*world) *graph.Builder[doc] {
			return single(func(ctx context.Context, d *doc) error {
				texts, err := graph.Each(ctx, "each", []int{1, 2, 3}, func(ctx context.Context, _ int) (string, error) {
					return graph.Await[string](ctx, "paid")
				})
				d.Log = append(d.Log, slices.Sorted(slices.Values(texts))...)
				return err
			})
		},
	} {
		signals := []string{"a", "b", "c", "d"}
		for early := range signals {
			t.Run(fmt.Sprint(name, "/", early), func(t *testing.T) {
				bubble(t, func(w *world) {
					g := w.compile(build(w))
					defer w.working(g)()
					w.pays(g, signals[:early]...)
					w.says(g, "1")
					pass(time.Minute)
					w.pays(g, signals...) // some are repeats
					w.ends(g, "1", "1 a b c")
					assert.Equal(w, []string{"d"}, w.unapplied(g))
				})
			})
		}
	}
}

func TestAwaitExpiresAndALateSignalIsKept(t *testing.T) {
	for at, want := range map[time.Duration]string{time.Minute: "1 a", 2 * time.Hour: "1 expired"} {
		bubble(t, func(w *world) {
			g := w.compile(single(func(ctx context.Context, d *doc) error {
				text, err := graph.Await[string](ctx, "paid", graph.Expires(time.Hour))
				if errors.Is(err, graph.ErrExpired) {
					text, err = "expired", nil
				}
				d.Log = append(d.Log, text)
				return err
			}))
			snap := w.is(graph.Waiting)(g.Run(w.ctx, "t", saying("1"), graph.RequestID("1")))
			assert.Equal(w, []any{[]string{"paid"}, 0}, []any{snap.Awaiting, len(snap.Questions)})
			assert.ErrorIs(w, g.Answer(w.ctx, "t", "", "x"), graph.ErrNoQuestion)
			pass(at)
			w.pays(g, "a")
			pass(3 * time.Hour) // what counts is when it was sent
			defer w.working(g)()
			w.ends(g, "1", want)
			assert.Equal(w, at > time.Hour, slices.Contains(w.unapplied(g), "a"))
		})
	}
}

func TestSignalThatDoesNotFitIsShownAndHoldsUpNothing(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(awaits))
		defer w.working(g)()
		require.NoError(w, g.Signal(w.ctx, "t", "paid", 7, graph.RequestID("misfit")))
		w.says(g, "1")
		snap := w.is(graph.Waiting)(w.result(g, "1"))
		require.Len(w, snap.Mail, 1)
		assert.Contains(w, snap.Mail[0].Problem, "string")
		w.pays(g, "a")
		w.ends(g, "1", "1 a")
		require.NoError(w, g.Withdraw(w.ctx, "t", "misfit"))
		assert.Empty(w, w.unapplied(g))
	})
}

func TestSignalForAThreadThatNeverBeginsIsListedAndExpires(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(awaits))
		w.pays(g, "a", "b")
		require.NoError(w, g.Withdraw(w.ctx, "t", "b"))
		for _, want := range []int{1, 1, 0} {
			stop := w.working(g)
			pass(time.Minute)
			stop()
			mail, err := g.Undelivered(w.ctx)
			require.NoError(w, err)
			assert.Len(w, mail, want)
			pass(16 * 24 * time.Hour)
		}
		assert.ErrorIs(w, errOf(g.State(w.ctx, "t")), graph.ErrNotFound)
	})
}

func TestSignalOfWorkThatIsGivenUpIsOfferedAgain(t *testing.T) {
	for name, giveUp := range map[string]func(*world, *graph.Graph[doc]) error{
		"cancelled": func(w *world, g *graph.Graph[doc]) error { return g.Cancel(w.ctx, "t") },
		"superseded": func(w *world, g *graph.Graph[doc]) error {
			return errOf(g.Enqueue(w.ctx, "t", saying("2"), graph.RequestID("2"), graph.Supersede()))
		},
		"failed": func(*world, *graph.Graph[doc]) error { return nil },
		"pruned": func(w *world, g *graph.Graph[doc]) error {
			return errors.Join(g.Prune(w.ctx, "t", 1), g.Cancel(w.ctx, "t"), g.Prune(w.ctx, "t", 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				b := graph.New[doc]("g")
				b.Node("await", awaits)
				b.Node("fail", w.once(failing))
				line(b, "await", "fail")
				g := w.compile(b)
				w.pays(g, "a", "b")
				w.fails(graph.Failed, errBoom)(g.Run(w.ctx, "t", nil))
				require.NoError(w, giveUp(w, g))
				w.says(g, "2")
				defer w.working(g)()
				w.ends(g, "2", "a 2 a")
				w.pays(g, "a")
				w.says(g, "3")
				w.ends(g, "3", "a 2 a 3 b")
				assert.Empty(w, w.unapplied(g))
			})
		})
	}
}

func TestForkOffersLaterSignalsAgainAndKeepsTheMail(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("x", awaits)
		b.Node("y", awaits)
		line(b, "x", "y")
		g := w.compile(b)
		w.pays(g, "a")
		between := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Checkpoint
		w.pays(g, "b", "c", "d")
		w.is(graph.Done)(g.Resume(w.ctx, "t"))
		w.says(g, "2")
		for range 2 {
			w.is(graph.Running)(g.Fork(w.ctx, "t", between, nil))
			assert.Equal(w, []string{"b", "c", "d", "2"}, w.unapplied(g))
			assert.Equal(w, []string{"a", "b"}, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Log)
		}
		require.NoError(w, g.Prune(w.ctx, "t", 1))
		defer w.working(g)()
		w.ends(g, "2", "a b 2 c d")
	})
}

func TestSignalOfAFailedCallIsOfferedAgainUnlessTheCallGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		node func(call graph.NodeFunc[doc]) graph.NodeFunc[doc]
		want []string
	}{
		"left behind": {func(call graph.NodeFunc[doc]) graph.NodeFunc[doc] {
			return func(ctx context.Context, d *doc) error { _ = call(ctx, d); return nil }
		}, []string{"a"}},
		"resumed": {func(call graph.NodeFunc[doc]) graph.NodeFunc[doc] { return call }, []string{"a", "b"}},
	} {
		bubble(t, func(w *world) {
			b := graph.New[doc]("g")
			b.Node("call", c.node(calling(w, single(then(awaits, w.once(failing))))))
			b.Node("next", awaits)
			line(b, "call", "next")
			g := w.compile(b)
			w.pays(g, "a", "b", "c")
			_, _ = g.Run(w.ctx, "t", nil)
			assert.Equal(w, c.want, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Log, name)
			assert.Equal(w, []string{"a", "b", "c"}[len(c.want):], w.unapplied(g), name)
		})
	}
}

func TestAcceptedMailIsAppliedOnceAndInOrderThroughCrashes(t *testing.T) {
	for seed := range uint64(40) {
		bubble(t, func(w *world) {
			var mu sync.Mutex
			random, faults := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
			w.store.onAppend = func(commit func() error) error {
				mu.Lock()
				roll := faults.IntN(10)
				mu.Unlock()
				if roll == 0 {
					return checkpoint.ErrClosed
				}
				err := commit()
				if roll == 1 {
					return checkpoint.ErrClosed
				}
				return err
			}
			b := graph.New[doc]("g")
			b.Node("work", after(time.Second, nothing[doc]))
			b.Node("await", awaits)
			line(b, "work", "await")
			g := w.compile(b)
			drive := func() { _ = g.Attend(w.ctx, "t") } // which fails where the process dies
			var drivers sync.WaitGroup
			sent := map[string][]string{}
			send := func(kind string) {
				text := fmt.Sprint(kind, len(sent[kind]))
				sent[kind] = append(sent[kind], text)
				for _, text := range []string{text, sent[kind][random.IntN(len(sent[kind]))]} { // and a repeat
					switch kind {
					case "turn":
						w.says(g, text)
					case "steer":
						w.says(g, text, graph.Steer())
					default:
						w.pays(g, text)
					}
				}
			}
			for range 20 {
				send([]string{"turn", "steer", "paid"}[random.IntN(3)])
				drivers.Go(drive)
				pass(time.Duration(random.IntN(1500)) * time.Millisecond)
			}
			drivers.Wait()
			for range 20 {
				send("paid")
			}
			for range 100 {
				drive()
				pass(20 * time.Second)
			}
			log := w.is(graph.Done)(g.State(w.ctx, "t")).State.Log
			for kind, want := range sent {
				got := slices.DeleteFunc(append(slices.Clone(log), w.unapplied(g)...), func(s string) bool { return !strings.HasPrefix(s, kind) })
				assert.Equal(w, want, got, "seed %d", seed)
			}
			assert.False(w, slices.ContainsFunc(w.unapplied(g), func(s string) bool { return !strings.HasPrefix(s, "paid") }), "seed %d", seed)
		})
	}
}

func TestEarlySignalIsNotForAnotherOwnersThread(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(awaits))
		defer w.working(g)()
		require.NoError(w, g.Signal(w.ctx, "t", "paid", "bob's", ownedBy("bob")))
		w.says(g, "1", ownedBy("ann"))
		snap := w.is(graph.Waiting)(w.result(g, "1"))
		require.Len(w, snap.Mail, 1)
		assert.Equal(w, graph.ErrWrongOwner.Error(), snap.Mail[0].Problem)
		require.NoError(w, g.Signal(w.ctx, "t", "paid", "ann's", ownedBy("ann")))
		w.ends(g, "1", "1 ann's")
	})
}

func TestSignalDoesNotExpireWhileATurnIsQueued(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(awaits))
		w.pays(g, "a")
		w.says(g, "1", graph.NotBefore(time.Now().Add(40*24*time.Hour)))
		for range 2 {
			stop := w.working(g)
			pass(time.Minute)
			stop()
			pass(35 * 24 * time.Hour)
		}
		defer w.working(g)()
		w.ends(g, "1", "1 a")
	})
}

func TestForkTakesBackTheSignalsThatItsCheckpointHad(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("await", awaits)
		b.Node("fail", w.once(failing))
		line(b, "await", "fail")
		g := w.compile(b)
		w.pays(g, "a")
		taken := w.fails(graph.Failed, errBoom)(g.Run(w.ctx, "t", nil)).Checkpoint
		require.NoError(w, g.Cancel(w.ctx, "t"))
		w.is(graph.Running)(g.Fork(w.ctx, "t", taken, nil))
		assert.Equal(w, []string{"a"}, w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Log)
		assert.Empty(w, w.unapplied(g))
	})
}

func TestOneRequestMaySendSignalsOfSeveralNames(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			for _, name := range []string{"paid", "shipped"} {
				n, err := graph.Await[int](ctx, name)
				if err != nil {
					return err
				}
				d.Total += n
			}
			return nil
		}))
		for i, name := range []string{"paid", "shipped", "paid"} {
			require.NoError(w, g.Signal(w.ctx, "t", name, i+1, graph.RequestID("event")))
		}
		require.Equal(w, 3, w.is(graph.Done)(g.Run(w.ctx, "t", nil)).State.Total)
		require.Empty(w, must(g.Mail(w.ctx, "t")))
	})
}
