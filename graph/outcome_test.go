package graph_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

func status(code int) error { return resilience.HTTPError(&http.Response{StatusCode: code}) }

func TestOnlyAMarkProvesThatSeveralRequestsAppliedNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		err    error
		status graph.Status
		sends  int
	}{
		"a 429":             {status(http.StatusTooManyRequests), graph.Blocked, 1},
		"a 404":             {status(http.StatusNotFound), graph.Blocked, 1},
		"a plain error":     {errBoom, graph.Blocked, 1},
		"a refusal":         {resilience.Refused(errBoom), graph.Failed, 1},
		"a marked 404":      {resilience.NotApplied(status(http.StatusNotFound)), graph.Failed, 1},
		"a wrapped refusal": {fmt.Errorf("paying: %w", resilience.Refused(errBoom)), graph.Failed, 1},
	} {
		for kind, build := range map[string]func(*world) *graph.Builder[doc]{
			"a compound effect": func(w *world) *graph.Builder[doc] {
				e := w.effect("pay", first(tc.err))
				e.Compound = true
				return single(doing(e), retry3)
			},
			"an AtMostOnce node": func(w *world) *graph.Builder[doc] {
				return single(func(ctx context.Context, _ *doc) error { return first(tc.err)(ctx, w.hit("pay")) }, graph.AtMostOnce())
			},
		} {
			t.Run(name+" from "+kind, func(t *testing.T) {
				bubble(t, func(w *world) {
					snap, _ := w.compile(build(w)).Run(w.ctx, "t", nil)
					assert.Equal(w, tc.status, snap.Status)
					assert.Equal(w, tc.sends, w.hits("pay"))
				})
			})
		}
	}
}

func TestRefusalOfAnInnerEffectDoesNotSpeakForItsNode(t *testing.T) {
	bubble(t, func(w *world) {
		notify := doing(w.effect("notify", first(resilience.NotApplied(errBoom))))
		w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(w.compile(single(notify, graph.AtMostOnce())).Run(w.ctx, "t", nil))
	})
}

// posting runs an effect whose Send posts to each of these paths of a server.
func posting(t *testing.T, server *httptest.Server, idempotent bool, paths ...string) graph.Snapshot[doc] {
	post := func(ctx context.Context, path, key string) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, strings.NewReader("7"))
		if err != nil {
			return err
		}
		req.Header.Set("Idempotency-Key", key)
		resp, err := server.Client().Do(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		return cmp.Or(resilience.HTTPError(resp), errOf(io.Copy(io.Discard, resp.Body)))
	}
	require.NoError(t, post(t.Context(), "/hello", "hello"), "so that a connection is kept")
	g, err := single(doing(graph.Effect[int, int]{
		Name: "pay", Idempotent: idempotent, Retry: resilience.Retry{Base: time.Microsecond},
		Send: func(ctx context.Context, key string, _ int) (int, error) {
			for _, path := range paths {
				if err := post(ctx, path, key); err != nil {
					return 0, err
				}
			}
			return 1, nil
		},
	})).Compile(checkpoint.NewMemory())
	require.NoError(t, err)
	snap, _ := g.Run(t.Context(), "t", nil)
	return snap
}

func TestRefusedSecondRequestProvesNothingOfTheFirst(t *testing.T) {
	var paid atomic.Int64
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/pay":
			paid.Add(1)
		case "/busy":
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer bank.Close()

	assert.Equal(t, graph.EffectUnknown, posting(t, bank, false, "/pay", "/busy").Effects[0].Status)
	assert.EqualValues(t, 1, paid.Load())
	alone := posting(t, bank, false, "/busy").Effects[0]
	assert.Equal(t, graph.EffectFailed, alone.Status)
	assert.Equal(t, 3, alone.Attempts)
}

func TestSilentRepeatOfAWriteIsStoppedUnlessItIsIdempotent(t *testing.T) {
	for _, tc := range []struct {
		idempotent bool
		status     graph.Status
		requests   int64
	}{{false, graph.Blocked, 1}, {true, graph.Done, 2}} {
		var requests atomic.Int64
		bank := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.URL.Path == "/pay" && requests.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
		}))
		snap := posting(t, bank, tc.idempotent, "/pay")
		bank.Close()
		assert.Equal(t, tc.status, snap.Status)
		assert.Equal(t, tc.requests, requests.Load())
		assert.Equal(t, 1, snap.Effects[0].Attempts, "any repeat was net/http's own")
	}
}

// outage makes the store refuse the commits and renewals of the next 20 s.
func (w *world) outage() {
	end := time.Now().Add(20 * time.Second)
	down := func() error {
		if time.Now().Before(end) {
			return errFlaky
		}
		return nil
	}
	w.store.set(func() {
		w.store.onRenew = down
		w.store.onAppend = func(commit func() error) error {
			if err := down(); err != nil {
				return err
			}
			return commit()
		}
	})
}

// finish lets a worker do what is left of thread "t", and checks that it ends with one refund.
func (w *world) finish(g *graph.Graph[doc]) graph.EffectRecord {
	w.Helper()
	stop := w.working(g)
	pass(5 * time.Minute)
	stop()
	snap := w.is(graph.Done)(g.State(w.ctx, "t"))
	assert.Equal(w, 70, snap.State.Total)
	assert.Equal(w, 1, w.hits("refund"))
	return snap.Effects[0]
}

// refundThat counts its sends, and calls during in each.
func (w *world) refundThat(during func()) graph.Effect[int, int] {
	return graph.Effect[int, int]{Name: "refund", Send: func(context.Context, string, int) (int, error) {
		w.hit("refund")
		during()
		return 70, nil
	}}
}

func TestOutageKeepsAKnownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(doing(w.refundThat(w.outage))))
		snap, _ := g.Run(w.ctx, "t", nil)
		assert.Equal(w, graph.EffectSucceeded, snap.Effects[0].Status)
		w.finish(g)
	})
}

func TestOutageKeepsAKnownOutcomeWhenAnotherWorkerIsFirst(t *testing.T) {
	bubble(t, func(w *world) {
		b := single(doing(w.refundThat(w.outage)))
		wait := w.running(w.ctx, w.compile(b))
		pass(19 * time.Second)
		// The other worker's connection comes back a second sooner.
		other, err := b.Compile(w.store.Store)
		require.NoError(w, err)
		w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(other.Drive(w.ctx, "t"))
		require.ErrorIs(w, errOf(wait()), graph.ErrLeaseLost)
		assert.False(w, w.finish(other).Resolved)
	})
}

func TestOutageDuringTheIntentLeavesNoDoubt(t *testing.T) {
	bubble(t, func(w *world) {
		refund := doing(w.refundThat(func() {}))
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			if w.hit("n") == 1 {
				w.outage()
			}
			return refund(ctx, d)
		}))
		_, _ = g.Run(w.ctx, "t", nil)
		assert.Zero(w, w.hits("refund"), "its lease had run out")
		w.finish(g)
	})
}

func TestNotFoundCountsOnlyOnceAHolderThatMayBeAliveHasTimedOut(t *testing.T) {
	takeOverFromALiveHolder(t, func(*world, *graph.Graph[doc]) {})
}

func TestRefusedCallDoesNotMakeALiveHolderCountAsGone(t *testing.T) {
	takeOverFromALiveHolder(t, func(w *world, g *graph.Graph[doc]) {
		require.ErrorIs(w, errOf(g.Run(w.ctx, "t", nil)), graph.ErrUnfinished)
	})
}

// takeOverFromALiveHolder cuts a driver off from its store during a slow Send. Once its
// lease has run out, another process calls meanwhile and then drives the thread.
func takeOverFromALiveHolder(t *testing.T, meanwhile func(*world, *graph.Graph[doc])) {
	bubble(t, func(w *world) {
		var landed atomic.Bool
		e := w.refundThat(func() {
			w.store.crash()
			w.store.set(func() { w.store.onRenew = func() error { return errFlaky } })
			<-time.After(25 * time.Second) // within its timeout of 30 s, and long after its lease
			landed.Store(true)
		})
		e.Settle = time.Second
		e.Check = func(context.Context, string, int) (int, bool, error) { return 70, landed.Load(), nil }
		wait := w.running(w.ctx, w.compile(single(doing(e))))
		pass(15*time.Second + time.Millisecond)

		other, err := single(doing(e)).Compile(w.store.Store)
		require.NoError(w, err)
		meanwhile(w, other)
		snap := w.is(graph.Done)(other.Drive(w.ctx, "t"))
		assert.Equal(w, graph.EffectSucceeded, snap.Effects[0].Status, "by its Check, or by the first holder's mail")
		assert.Equal(w, 1, w.hits("refund"))
		assert.Error(w, errOf(wait()))
		pass(time.Minute) // for the first holder to see that its success is not needed
	})
}

func TestLateSuccessOfAnAbandonedSendSettlesIt(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(doing(w.refundThat(func() { <-time.After(2 * time.Minute) }))))
		w.fails(graph.Blocked, graph.ErrOutcomeUnknown)(g.Run(w.ctx, "t", nil))
		assert.False(w, w.finish(g).Resolved)
	})
}

func TestOutcomeIsStoredBeforeAListenerHearsOfIt(t *testing.T) {
	bubble(t, func(w *world) {
		var g *graph.Graph[doc]
		var stored []graph.EffectStatus
		g = w.compile(single(doing(w.effect("refund", nil))), graph.Listen(func(_ context.Context, e graph.Event) {
			if e.Kind == graph.AttemptEnded && e.Unit == graph.UnitEffect {
				snap, _ := g.State(w.ctx, "t")
				stored = append(stored, snap.Effects[0].Status)
			}
		}))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		assert.Equal(w, []graph.EffectStatus{graph.EffectSucceeded}, stored)
	})
}
