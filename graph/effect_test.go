package graph_test

import (
	"context"
	"encoding/json"
	"errors"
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

var errLost = resilience.Transient(errors.New("the reply was lost"))

// effect counts its sends by name and by key. Fault decides the n-th send's error.
func (w *world) effect(name string, fault func(ctx context.Context, n int) error) graph.Effect[int, int] {
	return graph.Effect[int, int]{Name: name, Send: func(ctx context.Context, key string, in int) (int, error) {
		assert.Equal(w, key, graph.IdempotencyKey(ctx))
		assert.Equal(w, w.hit(key), graph.Here(ctx).Attempt)
		if n := w.hit(name); fault != nil {
			if err := fault(ctx, n); err != nil {
				return 0, err
			}
		}
		return in * 10, nil
	}}
}

func first(errs ...error) func(context.Context, int) error {
	return func(_ context.Context, n int) error {
		if n <= len(errs) {
			return errs[n-1]
		}
		return nil
	}
}

func doing(e graph.Effect[int, int]) graph.NodeFunc[doc] {
	return func(ctx context.Context, d *doc) (err error) {
		d.Total, err = e.Do(ctx, "order-7", 7)
		return err
	}
}

func TestRetryDoesNotRepeatAnEffectThatLanded(t *testing.T) {
	bubble(t, func(w *world) {
		refund := doing(w.effect("refund", nil))
		snap := w.is(graph.Done)(w.compile(single(func(ctx context.Context, d *doc) error {
			if err := refund(ctx, d); err != nil || w.hit("notify") > 1 {
				return err
			}
			return errFlaky
		}, retry3)).Run(w.ctx, "t", nil))
		assert.Equal(w, []int{70, 1}, []int{snap.State.Total, w.hits("refund")})
		e := snap.Effects[0]
		assert.Equal(w, graph.EffectRecord{
			Name: "refund", ID: "order-7", Key: e.Key, Path: "n/refund", Run: 1, Step: 1, Status: graph.EffectSucceeded, Attempts: 1,
			Started: e.Started, Updated: e.Updated, Input: json.RawMessage("7"), Result: json.RawMessage("70"),
		}, e)
	})
}

func TestOutcomeTable(t *testing.T) {
	refused, down := resilience.Refused(errBoom), resilience.NotApplied(errFlaky)
	found := func(w *world, after int) func(context.Context, string, int) (int, bool, error) {
		return func(context.Context, string, int) (int, bool, error) { return 70, w.hit("check") > after, nil }
	}
	idempotent := func(_ *world, e *graph.Effect[int, int]) { e.Idempotent = true }
	checked := func(after int, settle time.Duration) func(*world, *graph.Effect[int, int]) {
		return func(w *world, e *graph.Effect[int, int]) { e.Check, e.Settle = found(w, after), settle }
	}
	for name, tc := range map[string]struct {
		errs   []error
		set    func(*world, *graph.Effect[int, int])
		status graph.Status
		ledger graph.EffectStatus
		sends  int
	}{
		"refused":                     {[]error{refused}, nil, graph.Failed, graph.EffectFailed, 1},
		"never connected":             {[]error{down, down}, nil, graph.Done, graph.EffectSucceeded, 3},
		"never connected, spent":      {[]error{down, down, down}, nil, graph.Failed, graph.EffectFailed, 3},
		"plain error":                 {[]error{errBoom}, nil, graph.Blocked, graph.EffectUnknown, 1},
		"lost":                        {[]error{errLost}, nil, graph.Blocked, graph.EffectUnknown, 1},
		"idempotent":                  {[]error{errLost, errLost}, idempotent, graph.Done, graph.EffectSucceeded, 3},
		"idempotent, spent":           {[]error{errLost, errLost, errLost}, idempotent, graph.Blocked, graph.EffectUnknown, 3},
		"unknown is sticky":           {[]error{errLost, refused}, idempotent, graph.Blocked, graph.EffectUnknown, 2},
		"found":                       {[]error{errLost}, checked(0, 0), graph.Done, graph.EffectSucceeded, 1},
		"found late":                  {[]error{errLost}, checked(1, time.Minute), graph.Done, graph.EffectSucceeded, 1},
		"not found":                   {[]error{errLost}, checked(99, time.Minute), graph.Done, graph.EffectSucceeded, 2},
		"not found, then refused":     {[]error{errLost, refused}, checked(99, time.Minute), graph.Failed, graph.EffectFailed, 2},
		"not found, with no Settle":   {[]error{errLost}, checked(99, 0), graph.Blocked, graph.EffectUnknown, 1},
		"not found, attempts spent":   {[]error{errLost, errLost, errLost}, checked(99, time.Minute), graph.Blocked, graph.EffectUnknown, 3},
		"the key's lifetime has gone": {[]error{errLost}, func(_ *world, e *graph.Effect[int, int]) { e.Idempotent, e.KeyLifetime = true, time.Millisecond }, graph.Blocked, graph.EffectUnknown, 1},
		"the check fails": {[]error{errLost}, func(_ *world, e *graph.Effect[int, int]) {
			e.Settle, e.Check = time.Second, func(context.Context, string, int) (int, bool, error) { return 0, false, errFlaky }
		}, graph.Blocked, graph.EffectUnknown, 1},
	} {
		// Neither a node's retries nor its timeout may change what is sent.
		for variant, opts := range map[string][]graph.NodeOption{"": nil, ", in a timed node": {graph.Timeout(10 * time.Second), retry3}} {
			t.Run(name+variant, func(t *testing.T) {
				bubble(t, func(w *world) {
					e := w.effect("refund", first(tc.errs...))
					if tc.set != nil {
						tc.set(w, &e)
					}
					snap, err := w.compile(single(doing(e), opts...)).Run(w.ctx, "t", nil)
					require.Equal(w, tc.status, snap.Status, err)
					assert.Equal(w, tc.status == graph.Blocked, errors.Is(err, graph.ErrOutcomeUnknown))
					require.Len(w, snap.Effects, 1)
					assert.Equal(w, tc.ledger, snap.Effects[0].Status)
					assert.Equal(w, tc.sends, w.hits(snap.Effects[0].Key))
					assert.Equal(w, tc.sends, w.hits("refund"))
					if tc.status == graph.Done {
						assert.Equal(w, 70, snap.State.Total)
						assert.Equal(w, tc.sends == 1, snap.Effects[0].Checked)
					}
				})
			})
		}
	}
}

func TestCrashAfterSendBlocksUntilResolved(t *testing.T) {
	for _, landed := range []bool{true, false} {
		bubble(t, func(w *world) {
			g := w.compile(single(doing(w.effect("refund", func(_ context.Context, n int) error {
				if n == 1 {
					w.store.crash()
				}
				return nil
			})), graph.Fallback(graph.End)))
			w.fails(graph.Running, checkpoint.ErrClosed)(g.Run(w.ctx, "t", nil))
			w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Resume(w.ctx, "t"))
			_, err := g.Resume(w.ctx, "t")
			var unknown *graph.UnknownError
			require.ErrorAs(w, err, &unknown)
			assert.ErrorContains(w, err, `node "n"`)
			key := unknown.Effect.Key

			assert.ErrorIs(w, g.Resolve(w.ctx, "t", "typo", graph.NotApplied()), graph.ErrNotFound)
			assert.ErrorIs(w, g.Resolve(w.ctx, "t", key, graph.Applied("text")), checkpoint.ErrInvalid)
			assert.ErrorIs(w, g.Resolve(w.ctx, "t", key, graph.Resolution{}), checkpoint.ErrInvalid)
			verdict, want := graph.NotApplied(), []int{70, 2}
			if landed {
				verdict, want = graph.Applied(json.RawMessage("71")), []int{71, 1}
			}
			require.NoError(w, graph.Open(w.store).Resolve(w.ctx, "t", key, verdict))
			assert.ErrorIs(w, g.Resolve(w.ctx, "t", key, verdict), checkpoint.ErrConflict)
			assert.Equal(w, want, []int{w.is(graph.Done)(g.Drive(w.ctx, "t")).State.Total, w.hits(key)})
		})
	}
}

func TestSettleCountsFromTheTakeover(t *testing.T) {
	bubble(t, func(w *world) {
		var takeover time.Time
		e := w.effect("refund", func(_ context.Context, n int) error {
			if n == 1 {
				w.store.crash()
			} else {
				assert.GreaterOrEqual(w, time.Since(takeover), time.Minute)
			}
			return nil
		})
		e.Settle, e.Check = time.Minute, func(context.Context, string, int) (int, bool, error) { return 0, false, nil }
		g := w.compile(single(doing(e), graph.Timeout(time.Second)))
		w.fails(graph.Running, checkpoint.ErrClosed)(g.Run(w.ctx, "t", nil))
		pass(time.Hour)
		takeover = time.Now()
		wait := background(func() (graph.Snapshot[doc], error) { return g.Resume(w.ctx, "t") })
		pass(50 * time.Second)
		w.fails(graph.Running, graph.ErrBusy)(g.Resume(w.ctx, "t"))
		w.is(graph.Done)(wait())
		assert.Equal(w, 2, w.hits("refund"))
	})
}

func TestNothingIsSentWhileAnAbandonedSendIsOut(t *testing.T) {
	for _, opt := range []graph.NodeOption{nil, graph.Timeout(5 * time.Second)} {
		for _, tc := range []struct {
			late   time.Duration
			err    error
			status graph.Status
			sends  int
		}{{1500 * time.Millisecond, nil, graph.Done, 1}, {1500 * time.Millisecond, errLost, graph.Done, 2}, {time.Hour, errLost, graph.Blocked, 1}} {
			bubble(t, func(w *world) {
				e := w.effect("refund", func(_ context.Context, n int) error {
					if n > 1 {
						assert.Equal(w, 1, w.hits("returned"))
						return nil
					}
					<-time.After(tc.late)
					w.hit("returned")
					return tc.err
				})
				e.Idempotent, e.Timeout = true, time.Second
				b := single(doing(e), opt)
				snap, _ := w.compile(b).Run(w.ctx, "t", nil)
				assert.Equal(w, tc.status, snap.Status)
				snap, _ = w.compile(b).Resume(w.ctx, "t")
				assert.Equal(w, []any{tc.status, tc.sends}, []any{snap.Status, w.hits("refund")})
				pass(2 * time.Hour)
				w.is(graph.Done)(w.compile(b).Resume(w.ctx, "t"))
			})
		}
	}
}

func TestEndingTheContextDoesNotCutASend(t *testing.T) {
	for _, opt := range []graph.NodeOption{nil, graph.Timeout(time.Minute)} {
		bubble(t, func(w *world) {
			second := w.effect("email", nil)
			refund := doing(w.effect("refund", func(ctx context.Context, _ int) error { <-time.After(20 * time.Second); return ctx.Err() }))
			g := w.compile(single(func(ctx context.Context, d *doc) error {
				require.NoError(w, refund(ctx, d))
				_, err := second.Do(ctx, "", 1)
				return err
			}, opt))
			ctx, cancel := context.WithTimeout(w.ctx, time.Second)
			defer cancel()
			snap := w.fails(graph.Running, context.DeadlineExceeded)(g.Run(ctx, "t", nil))
			require.Len(w, snap.Effects, 1)
			assert.Equal(w, graph.EffectSucceeded, snap.Effects[0].Status)
			w.is(graph.Done)(g.Resume(w.ctx, "t"))
			assert.Equal(w, []int{1, 1}, []int{w.hits("refund"), w.hits("email")})
		})
	}
}

func TestKeysDifferWhereEffectsDo(t *testing.T) {
	bubble(t, func(w *world) {
		e := w.effect("refund", nil)
		node := func(ctx context.Context, _ *doc) error {
			assert.Equal(w, 1, w.hit(graph.IdempotencyKey(ctx)))
			_, err := graph.Each(ctx, "items", []int{1, 1}, func(ctx context.Context, n int) (int, error) { return e.Do(ctx, "", n) })
			return err
		}
		b := graph.New[doc]("g")
		b.Node("a", node)
		b.Node("b", node)
		line(b, "a", "b")
		g := w.compile(b)
		keys := map[string]bool{}
		note := func(snap graph.Snapshot[doc], err error) {
			for _, e := range w.is(graph.Done)(snap, err).Effects {
				keys[e.Key] = true
			}
		}
		note(g.Run(w.ctx, "t", nil))
		note(g.Run(w.ctx, "t", nil))
		note(g.Run(w.ctx, "u", nil))
		w.is(graph.Running)(g.Fork(w.ctx, "u", 1, nil, graph.RepeatEffects()))
		note(g.Resume(w.ctx, "u"))
		require.NoError(w, g.Delete(w.ctx, "t"))
		note(g.Run(w.ctx, "t", nil))
		assert.Len(w, keys, 5*4)
	})
}

func TestChangedInputIsNamed(t *testing.T) {
	type request struct{ Order, Cents int }
	for _, keep := range []bool{false, true} {
		bubble(t, func(w *world) {
			e := graph.Effect[request, int]{Name: "refund", KeepFirstInput: keep, Send: func(_ context.Context, _ string, r request) (int, error) {
				w.hit("refund")
				return r.Cents, nil
			}}
			snap, err := w.compile(single(func(ctx context.Context, d *doc) (err error) {
				if d.Total, err = e.Do(ctx, "", request{7, w.hit("n")}); w.hits("n") == 1 {
					return errFlaky
				}
				return err
			}, retry3)).Run(w.ctx, "t", nil)
			if keep {
				assert.Equal(w, 1, w.is(graph.Done)(snap, err).State.Total)
			} else {
				assert.ErrorContains(w, err, "differs at Cents")
			}
			assert.Equal(w, 1, w.hits("refund"))
		})
	}
}

func TestVisitCannotCommitPastAnUnknownEffect(t *testing.T) {
	bubble(t, func(w *world) {
		refund, backup := w.effect("refund", first(errLost)), w.effect("backup", nil)
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			if w.hit("n") == 1 { // swallowed; later, skipped
				_, _ = refund.Do(ctx, "", 1)
				_, _ = backup.Do(ctx, "", 1)
			}
			d.A = "past"
			return nil
		}))
		w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Run(w.ctx, "t", nil))
		assert.Empty(w, w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Resume(w.ctx, "t")).State.A)
		assert.Zero(w, w.hits("backup"))
	})
}

func TestUnknownEffectBarsItsNameInLaterTurns(t *testing.T) {
	for name, leave := range map[string]func(*world, *graph.Graph[doc]){
		"cancel":    func(w *world, g *graph.Graph[doc]) { require.NoError(w, g.Cancel(w.ctx, "t")) },
		"supersede": func(*world, *graph.Graph[doc]) {},
		"prune": func(w *world, g *graph.Graph[doc]) {
			require.NoError(w, errors.Join(g.Cancel(w.ctx, "t"), g.Prune(w.ctx, "t", 1)))
		},
	} {
		for amount, sends := range map[int]int{7: 1, 8: 2} { // the same request again, or another
			t.Run(name, func(t *testing.T) {
				bubble(t, func(w *world) {
					e := w.effect("refund", first(errLost))
					g := w.compile(single(func(ctx context.Context, d *doc) (err error) { _, err = e.Do(ctx, "", d.Total); return err }))
					key := w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Run(w.ctx, "t", func(d *doc) { d.Total = 7 })).Effects[0].Key
					leave(w, g)
					w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Run(w.ctx, "t", func(d *doc) { d.Total = amount }, graph.Supersede()))
					assert.Equal(w, 1, w.hits("refund"))
					require.NoError(w, g.Resolve(w.ctx, "t", key, graph.Applied(70)))
					w.is(graph.Done)(g.Resume(w.ctx, "t"))
					assert.Equal(w, sends, w.hits("refund"))
				})
			})
		}
	}
}

func TestOnUnknownHandsOverAndKeepsTheDoubt(t *testing.T) {
	bubble(t, func(w *world) {
		b := single(doing(w.effect("refund", first(errLost))), graph.OnUnknown("handoff"))
		b.Node("handoff", func(ctx context.Context, d *doc) error {
			assert.ErrorIs(w, graph.Cause(ctx), graph.ErrOutcomeUnknown)
			d.A = string(graph.Effects(ctx, "refund", "order-")[0].Status)
			return nil
		})
		b.Edge("handoff", graph.End)
		g := w.compile(b)
		for range 2 {
			assert.Equal(w, "unknown", w.is(graph.Done)(g.Run(w.ctx, "t", nil)).State.A)
		}
		assert.Equal(w, 1, w.hits("refund"))
		pass(time.Hour)
		deleted, err := g.Expire(w.ctx, time.Minute)
		require.NoError(w, err)
		assert.Zero(w, deleted)
		assert.ErrorIs(w, g.Delete(w.ctx, "t"), graph.ErrOutcomeUnknown)
		doubtful := checkpoint.Query{Labels: map[string]string{"effects": "unknown"}}
		assert.Len(w, must(g.List(w.ctx, doubtful)), 1)
		require.NoError(w, g.Resolve(w.ctx, "t", must(g.State(w.ctx, "t")).Effects[0].Key, graph.NotApplied()))
		assert.Empty(w, must(g.List(w.ctx, doubtful)))
		assert.NoError(w, g.Delete(w.ctx, "t"))
	})
}

func TestOncePerThreadSpansItemsAndTurns(t *testing.T) {
	bubble(t, func(w *world) {
		e := w.effect("welcome", func(context.Context, int) error { <-time.After(time.Second); return nil })
		e.OncePerThread = true
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			results, err := graph.Each(ctx, "items", []int{1, 2, 3}, func(ctx context.Context, _ int) (int, error) { return e.Do(ctx, "", 1) })
			assert.Equal(w, []int{10, 10, 10}, results)
			return err
		}))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		assert.Equal(w, 1, w.hits("welcome"))
	})
}

func TestAtMostOnceNodeIsAnEffect(t *testing.T) {
	for name, fault := range map[string]func(*world) error{
		"crash":   func(w *world) error { w.store.crash(); return nil },
		"error":   func(*world) error { return errFlaky },
		"timeout": func(*world) error { <-time.After(time.Minute); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				g := w.compile(single(func(_ context.Context, d *doc) error {
					if d.Total++; w.hit("n") == 1 {
						return fault(w)
					}
					return nil
				}, graph.AtMostOnce()))
				_, _ = g.Run(w.ctx, "t", nil)
				pass(time.Hour)
				key := w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Resume(w.ctx, "t")).Effects[0].Key
				require.NoError(w, g.Resolve(w.ctx, "t", key, graph.Applied(nil)))
				assert.Equal(w, []int{0, 1}, []int{w.is(graph.Done)(g.Resume(w.ctx, "t")).State.Total, w.hits("n")})
				assert.Equal(w, 1, w.is(graph.Done)(g.Run(w.ctx, "t", nil)).State.Total)
			})
		})
	}
}

func TestUndoGoesNewestFirstAndResumes(t *testing.T) {
	bubble(t, func(w *world) {
		var undone []int
		e := w.effect("reserve", nil)
		e.Undo = func(_ context.Context, _ string, in, out int) error {
			if assert.Equal(w, in*10, out); w.hit("undo") == 2 {
				return resilience.Refused(errBoom)
			}
			undone = append(undone, in)
			return nil
		}
		b := single(func(ctx context.Context, d *doc) error {
			for _, n := range []int{1, 2, 3} {
				if _, err := e.Do(ctx, string(rune('0'+n)), n); err != nil {
					return err
				}
			}
			if d.A == "" {
				return nil
			}
			return errFlaky
		}, graph.Fallback("rollback"))
		b.Node("rollback", func(ctx context.Context, _ *doc) error { return graph.Undo(ctx, e) })
		b.Edge("rollback", graph.End)
		g := w.compile(b)
		w.is(graph.Done)(g.Run(w.ctx, "t", nil)) // an earlier run, which is left alone
		_, err := g.Run(w.ctx, "t", func(d *doc) { d.A = "fail" })
		assert.ErrorContains(w, err, `undoing "reserve"`)
		snap := w.is(graph.Done)(g.Resume(w.ctx, "t"))
		assert.Equal(w, []int{3, 2, 1}, undone)
		assert.Equal(w, 3, slices.IndexFunc(snap.Effects, func(e graph.EffectRecord) bool { return e.Undone }))
	})
}

func TestALongLedgerIsShownAsItStandsWithoutBeingRebuiltEachTurn(t *testing.T) {
	bubble(t, func(w *world) {
		pay := w.effect("pay", nil)
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			for ; d.Total > 0; d.Total-- {
				must(pay.Do(ctx, fmt.Sprint(d.Total), d.Total))
			}
			return nil
		}))
		turn := func(payments int) []graph.EffectRecord {
			return w.is(graph.Done)(g.Run(w.ctx, "t", func(d *doc) { d.Total = payments })).Effects
		}
		first := turn(1000)
		assert.Same(w, &first[0], &turn(0)[0])

		slices.Reverse(first)
		third := turn(1)
		assert.Equal(w, must(g.State(w.ctx, "t")).Effects, third)
		assert.Len(w, third, 1001)
	})
}
