package graph_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func saying(text string) func(*doc) { return func(d *doc) { d.Log = append(d.Log, text) } }

// says enqueues a turn that logs its own request id.
func (w *world) says(g *graph.Graph[doc], text string, opts ...graph.RunOption) {
	w.Helper()
	require.NoError(w, errOf(g.Enqueue(w.ctx, "t", saying(text), append(opts, graph.RequestID(text))...)))
}

// result waits for a request, but not for ever.
func (w *world) result(g *graph.Graph[doc], request string) (graph.Snapshot[doc], error) {
	ctx, cancel := context.WithTimeout(w.ctx, 10*time.Minute)
	defer cancel()
	return g.Wait(ctx, "t", request)
}

// ends checks that a request is Done, and what has been logged by then.
func (w *world) ends(g *graph.Graph[doc], request, log string) graph.Snapshot[doc] {
	w.Helper()
	snap := w.is(graph.Done)(w.result(g, request))
	assert.Equal(w, log, strings.Join(snap.State.Log, " "))
	return snap
}

// unapplied returns the request ids of the mail that waits.
func (w *world) unapplied(g *graph.Graph[doc]) (requests []string) {
	w.Helper()
	mail, err := g.Mail(w.ctx, "t")
	require.NoError(w, err)
	for _, m := range mail {
		requests = append(requests, m.Request)
	}
	return requests
}

// onTurn runs fn only in the turn whose input was text.
func onTurn(text string, fn graph.NodeFunc[doc]) graph.NodeFunc[doc] {
	return func(ctx context.Context, d *doc) error {
		if d.Log[len(d.Log)-1] != text {
			return nil
		}
		return fn(ctx, d)
	}
}

func TestQueuedInputIsLaidOverTheState(t *testing.T) {
	before := doc{Log: []string{"old"}, Total: 1, A: "a", B: "b", Tags: map[string]string{"x": "1", "y": "1"}}
	input := doc{Log: []string{"new"}, Total: 2, A: "A", Tags: map[string]string{"y": "2"}}
	for name, c := range map[string]struct {
		input doc
		clear []string
		want  doc
	}{
		"nothing":    {want: before},
		"merged":     {input: input, want: doc{Log: []string{"old", "new"}, Total: 3, A: "A", B: "b", Tags: map[string]string{"x": "1", "y": "2"}}},
		"cleared":    {input: input, clear: []string{"Log", "Total", "B", "Tags"}, want: input},
		"only clear": {clear: []string{"Log", "Total", "A", "Tags"}, want: doc{B: "b"}},
	} {
		bubble(t, func(w *world) {
			g := w.compile(single(nothing[doc]))
			defer w.working(g)()
			w.is(graph.Done)(g.Run(w.ctx, "t", func(d *doc) { *d = before }))
			request, err := g.Enqueue(w.ctx, "t", func(d *doc) { *d = c.input }, graph.Clear(c.clear...))
			require.NoError(w, err)
			assert.Equal(w, c.want, w.is(graph.Done)(w.result(g, request)).State, name)
		})
	}
}

func TestQueuedInputMigratesOrWaitsForCodeThatFits(t *testing.T) {
	type older struct{ Total string }
	bubble(t, func(w *world) {
		old := compile(w, single(nothing[older]))
		require.NoError(w, errOf(old.Enqueue(w.ctx, "t", func(o *older) { o.Total = "7" }, graph.RequestID("r"))))
		assert.ErrorIs(w, errOf(w.compile(w.chain("n")).Drive(w.ctx, "t")), graph.ErrMismatch)
		g := w.compile(w.chain("n"), graph.Migrate(func(o older) (d doc, err error) {
			d.Total, err = strconv.Atoi(o.Total)
			return d, err
		}))
		defer w.working(g)()
		assert.Equal(w, 7, w.ends(g, "r", "n").State.Total)
	})
}

func TestTurnsRunInOrderAndDelayedOnesJoinWhenDue(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(after(time.Minute, nothing[doc])))
		w.says(g, "last", graph.NotBefore(time.Now().Add(8*time.Minute)))
		w.says(g, "delayed", graph.NotBefore(time.Now().Add(10*time.Second)))
		w.says(g, "1")
		w.says(g, "2")
		assert.ErrorIs(w, errOf(g.Run(w.ctx, "t", nil)), graph.ErrUnfinished)
		assert.ErrorIs(w, errOf(g.Start(w.ctx, "t", nil)), graph.ErrUnfinished)
		defer w.working(g)()
		pass(20 * time.Second)
		w.says(g, "3")
		w.ends(g, "3", "1 2 delayed 3")
		w.is(graph.Done)(g.Run(w.ctx, "t", saying("direct")))
		w.ends(g, "last", "1 2 delayed 3 direct last")
		w.ends(g, "1", "1")
	})
}

// holdups are the ways in which a run can be ahead of a turn, and what lets it end.
var holdups = map[graph.Status]struct {
	node    func(*world) graph.NodeFunc[doc]
	release func(*world, *graph.Graph[doc], graph.Snapshot[doc]) error
}{
	graph.Running: {node: func(*world) graph.NodeFunc[doc] {
		return func(ctx context.Context, _ *doc) error {
			select {
			case <-time.After(time.Minute):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}},
	graph.Sleeping: {node: func(*world) graph.NodeFunc[doc] {
		return func(ctx context.Context, _ *doc) error { return graph.Sleep(ctx, "nap", 5*time.Minute) }
	}},
	graph.Waiting: {
		func(*world) graph.NodeFunc[doc] {
			return func(ctx context.Context, _ *doc) error { return errOf(graph.Ask[string](ctx, "q", nil)) }
		},
		func(w *world, g *graph.Graph[doc], _ graph.Snapshot[doc]) error {
			return g.Answer(w.ctx, "t", "", "yes")
		},
	},
	graph.Blocked: {
		func(w *world) graph.NodeFunc[doc] { return doing(w.effect("refund", first(errLost))) },
		func(w *world, g *graph.Graph[doc], snap graph.Snapshot[doc]) error {
			return g.Resolve(w.ctx, "t", snap.Effects[0].Key, graph.Applied(70))
		},
	},
}

// heldUp returns a graph whose turn "1" has this status, with a worker.
func (w *world) heldUp(status graph.Status) (*graph.Graph[doc], graph.Snapshot[doc]) {
	g := w.compile(single(onTurn("1", holdups[status].node(w))))
	w.Cleanup(w.working(g))
	w.says(g, "1")
	pass(time.Second)
	snap, _ := g.State(w.ctx, "t")
	require.Equal(w, status, snap.Status)
	return g, snap
}

func TestTurnWaitsBehindAnUnfinishedRun(t *testing.T) {
	for status, holdup := range holdups {
		bubble(t, func(w *world) {
			g, snap := w.heldUp(status)
			w.says(g, "2")
			pass(10 * time.Second)
			assert.Equal(w, []string{"2"}, w.unapplied(g), status)
			if holdup.release != nil {
				ahead, _ := w.result(g, "2")
				assert.Equal(w, []any{status, "1", 1}, []any{ahead.Status, ahead.RequestID, len(ahead.Mail)})
				require.NoError(w, holdup.release(w, g, snap))
			}
			w.ends(g, "2", "1 2")
			w.ends(g, "1", "1")
		})
	}
}

func TestSupersedeCancelsTheRunAndTheTurnsBeforeIt(t *testing.T) {
	for status := range holdups {
		bubble(t, func(w *world) {
			g, _ := w.heldUp(status)
			w.says(g, "2")
			w.says(g, "3", graph.Supersede())
			w.says(g, "4")
			w.ends(g, "4", "1 3 4")
			w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "1"))
			w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "2"))
		})
	}
}

func TestSupersedeWorksOnAThreadThatHasNotBegun(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("n"))
		w.says(g, "1")
		w.says(g, "2", graph.Supersede())
		w.says(g, "3", graph.Supersede())
		defer w.working(g)()
		assert.Equal(w, 1, w.ends(g, "3", "3 n").Run)
		w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "1"))
	})
}

func TestTurnGivesUpAFailedRunWhoseWaiterIsToldWhy(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(onTurn("1", failing)))
		w.says(g, "1")
		w.says(g, "2")
		defer w.working(g)()
		w.ends(g, "2", "1 2")
		assert.ErrorContains(w, w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "1")).Failure, "boom")
	})
}

func TestRepeatedRequestIsAppliedOnce(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(after(time.Minute, nothing[doc])))
		repeat := func() {
			w.says(g, "1")
			assert.ErrorIs(w, errOf(g.Enqueue(w.ctx, "t", saying("other"), graph.RequestID("1"))), graph.ErrRequestReused)
			assert.NoError(w, errOf(g.Enqueue(w.ctx, "t", saying("other"), graph.RequestID("1"), graph.AnyInput())))
		}
		repeat() // queued
		defer w.working(g)()
		repeat() // running
		w.says(g, "2")
		w.ends(g, "2", "1 2")
		require.NoError(w, g.Prune(w.ctx, "t", 1))
		repeat() // long over
		w.is(graph.Done)(g.Run(w.ctx, "t", saying("3"), graph.RequestID("3")))
		w.says(g, "3")
		w.says(g, "4")
		w.ends(g, "4", "1 2 3 4")
	})
}

func TestFirstTurnFixesTheGraphAndTheOwner(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("n"))
		b := graph.New[doc]("other")
		b.Node("n", failing)
		line(b, "n")
		other := w.compile(b)
		refuse := func() {
			assert.ErrorIs(w, errOf(g.Enqueue(w.ctx, "t", nil, ownedBy("bob"))), graph.ErrWrongOwner)
			assert.ErrorIs(w, g.Signal(w.ctx, "t", "paid", 1, ownedBy("bob")), graph.ErrWrongOwner)
			assert.ErrorIs(w, errOf(other.Enqueue(w.ctx, "t", nil)), graph.ErrMismatch)
			assert.Error(w, errOf(g.Run(w.ctx, "t", nil, ownedBy("bob"), graph.Supersede())))
			assert.Error(w, errOf(other.Run(w.ctx, "t", nil, graph.Supersede())))
		}
		w.says(g, "1", ownedBy("ann"))
		refuse()
		defer w.working(g)()
		assert.Equal(w, "ann", w.ends(g, "1", "1 n").Labels[graph.OwnerLabel])
		refuse()
	})
}

func TestBadMailIsRefusedAndLeavesNothing(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("n"))
		huge := strings.Repeat("x", 49<<20)
		for want, err := range map[string]error{
			"Nope":         errOf(g.Enqueue(w.ctx, "t", nil, graph.Clear("Nope"))),
			"supersede":    errOf(g.Enqueue(w.ctx, "t", nil, graph.Steer(), graph.Supersede())),
			"the input":    errOf(g.Enqueue(w.ctx, "t", saying(huge))),
			`signal "big"`: g.Signal(w.ctx, "t", "big", huge),
			"name":         g.Signal(w.ctx, "t", "", 1),
			"chan":         g.Signal(w.ctx, "t", "paid", make(chan int)),
		} {
			assert.ErrorContains(w, err, want)
		}
		assert.Empty(w, w.unapplied(g))
	})
}

// fill posts signals that no one awaits, until the mailbox is full.
func (w *world) fill(g *graph.Graph[doc]) {
	for i := range checkpoint.MaxInbox {
		require.NoError(w, g.Signal(w.ctx, "t", "noise", i, graph.RequestID("noise-"+strconv.Itoa(i))))
	}
	assert.ErrorIs(w, g.Signal(w.ctx, "t", "noise", 0), checkpoint.ErrInboxFull)
	assert.ErrorIs(w, errOf(g.Enqueue(w.ctx, "t", nil)), checkpoint.ErrInboxFull)
}

func TestFullMailboxStillTakesDecisions(t *testing.T) {
	for status, holdup := range holdups {
		bubble(t, func(w *world) {
			g := w.compile(single(onTurn("1", holdup.node(w))))
			w.says(g, "1")
			driven := background(func() (graph.Snapshot[doc], error) { return g.Drive(w.ctx, "t") })
			w.fill(g)
			if holdup.release == nil {
				require.NoError(w, g.Cancel(w.ctx, "t"))
			}
			snap, _ := driven()
			if holdup.release != nil {
				require.NoError(w, holdup.release(w, g, snap), status)
				w.is(graph.Done)(g.Drive(w.ctx, "t"))
			}
			require.NoError(w, g.Withdraw(w.ctx, "t", "noise-0"))
			w.says(g, "2")
			assert.Equal(w, []string{"1", "2"}, w.is(graph.Done)(g.Drive(w.ctx, "t")).State.Log)
		})
	}
}

func TestDecisionsReachABusyDriverAndTheFirstWins(t *testing.T) {
	bubble(t, func(w *world) {
		quick := after(time.Millisecond, nothing[doc]) // whose commit stores the question
		g := w.compile(fan(asks, doing(w.effect("refund", first(errLost))), quick, after(time.Minute, w.logs("slow"))))
		wait := w.running(w.ctx, g)
		pass(time.Second)
		snap, err := g.State(w.ctx, "t")
		require.NoError(w, err)
		require.Len(w, snap.Questions, 1)
		question, key := snap.Questions[0].ID, snap.Effects[0].Key
		assert.ErrorIs(w, g.Answer(w.ctx, "t", question, 7), checkpoint.ErrInvalid)
		require.NoError(w, g.Answer(w.ctx, "t", question, "first"))
		assert.ErrorIs(w, g.Answer(w.ctx, "t", question, "second"), graph.ErrNoQuestion)
		require.NoError(w, g.Resolve(w.ctx, "t", key, graph.Applied(70)))
		assert.Error(w, g.Resolve(w.ctx, "t", key, graph.NotApplied()))
		assert.Equal(w, doc{Log: []string{"first", "slow"}, Total: 70}, w.is(graph.Done)(wait()).State)
		assert.Equal(w, 1, w.hits("refund"))
	})
}

func TestAnswerGivenInTimeCountsThoughItIsAppliedLate(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(fan(func(ctx context.Context, d *doc) (err error) {
			d.A, err = graph.Ask[string](ctx, "q", nil, graph.Expires(10*time.Second))
			return err
		}, after(time.Millisecond, nothing[doc]), after(time.Minute, nothing[doc]))) // the quick one's commit stores the question
		wait := w.running(w.ctx, g)
		pass(time.Second)
		require.NoError(w, g.Answer(w.ctx, "t", "", "yes"))
		assert.Equal(w, "yes", w.is(graph.Done)(wait()).State.A)
	})
}

func TestCancelAndWithdrawEachEndOnlyTheirOwnTurn(t *testing.T) {
	for status := range holdups {
		bubble(t, func(w *world) {
			g, _ := w.heldUp(status)
			w.says(g, "2")
			w.says(g, "3")
			require.NoError(w, g.Withdraw(w.ctx, "t", "2"))
			assert.ErrorIs(w, g.Withdraw(w.ctx, "t", "1"), graph.ErrNotFound)
			require.NoError(w, g.Cancel(w.ctx, "t"))
			w.ends(g, "3", "1 3")
			w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "2"))
		})
	}
}

func TestSteeringJoinsAtTheNextStepOrBeginsTheNextTurn(t *testing.T) {
	for at, want := range map[time.Duration]struct {
		log string
		run int
	}{
		30 * time.Second: {"1 a s1 s2 b", 1},
		90 * time.Second: {"1 a b s1 s2 a b", 2},
		time.Hour:        {"1 a b s1 a s2 b", 2},
	} {
		bubble(t, func(w *world) {
			b := graph.New[doc]("g")
			b.Node("a", after(time.Minute, w.logs("a")))
			b.Node("b", after(time.Minute, w.logs("b")))
			line(b, "a", "b")
			g := w.compile(b)
			defer w.working(g)()
			w.says(g, "1")
			pass(at)
			w.says(g, "s1", graph.Steer())
			pass(time.Second)
			w.says(g, "s2", graph.Steer())
			assert.Equal(w, want.run, w.ends(g, "s2", want.log).Run)
			w.ends(g, "s1", want.log)
			assert.Equal(w, want.run, w.hits("a"))
		})
	}
}

func TestSteeringWaitsBesideAQuestion(t *testing.T) {
	bubble(t, func(w *world) {
		b := graph.New[doc]("g")
		b.Node("ask", asks)
		b.Node("b", w.logs("b"))
		line(b, "ask", "b")
		g := w.compile(b)
		defer w.working(g)()
		w.is(graph.Waiting)(g.Run(w.ctx, "t", nil))
		w.says(g, "s", graph.Steer())
		snap := w.is(graph.Waiting)(w.result(g, "s"))
		assert.Equal(w, []any{1, graph.MailSteer}, []any{len(snap.Questions), snap.Mail[0].Kind})
		require.NoError(w, g.Answer(w.ctx, "t", snap.Questions[0].ID, "yes"))
		w.ends(g, "s", "yes s b")
	})
}

func TestSteeringWithTooManyLabelsIsRefusedAndTheRunGoesOn(t *testing.T) {
	labels := func(prefix string) (opts []graph.RunOption) {
		for i := range checkpoint.MaxLabels {
			opts = append(opts, graph.Label(prefix+strconv.Itoa(i), "x"))
		}
		return opts
	}
	bubble(t, func(w *world) {
		g := w.compile(w.chain("a", "b"))
		w.says(g, "1", labels("a")...)
		w.says(g, "s", append(labels("b"), graph.Steer())...)
		defer w.working(g)()
		w.ends(g, "1", "1 a b")
		assert.ErrorContains(w, errOf(w.result(g, "s")), "labels")
	})
}

func TestDelayedSupersedeStrikesWhenItIsDue(t *testing.T) {
	for status := range holdups {
		bubble(t, func(w *world) {
			g, _ := w.heldUp(status)
			w.says(g, "2", graph.Supersede(), graph.NotBefore(time.Now().Add(20*time.Second)))
			pass(19 * time.Second)
			assert.Equal(w, []string{"2"}, w.unapplied(g), status)
			pass(10 * time.Second)
			assert.Empty(w, w.unapplied(g), status)
			w.ends(g, "2", "1 2")
		})
	}
}

func TestRunWithSupersedeDropsTheQueuedTurns(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("n"))
		w.says(g, "1")
		w.is(graph.Done)(g.Run(w.ctx, "t", saying("2"), graph.Supersede()))
		w.fails(graph.Cancelled, graph.ErrCancelled)(w.result(g, "1"))
		assert.Empty(w, w.unapplied(g))
	})
}
