package temporal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/resilience"
)

// TestFleet shares one cluster between its cases, each on a queue of its own.
func TestFleet(t *testing.T) {
	addr := testserver.Temporal(t).Addr
	for name, test := range map[string]func(*testing.T, client.Client){
		"RunsTurnAfterTurn":                     runsTurnAfterTurn,
		"AcceptsAnyThreadID":                    acceptsAnyThreadID,
		"DoesNotRetryAFailedRun":                doesNotRetryAFailedRun,
		"RetriesAFailedRunOnRequest":            retriesAFailedRunOnRequest,
		"SweepLeavesAWorkerWithoutAStore":       sweepLeavesAWorkerWithoutAStore,
		"SweepPassesAThreadThatTemporalRefuses": sweepPassesAThreadThatTemporalRefuses,
		"ResolvesABlockedRun":                   resolvesABlockedRun,
		"KeepsUsersTextOutOfHistory":            keepsUsersTextOutOfHistory,
		"KeepsHistorySmallOverManyWakeUps":      keepsHistorySmallOverManyWakeUps,
		"LosesNoAnswerThatRacesTheWorkflowsEnd": losesNoAnswerThatRacesTheWorkflowsEnd,
		"RepeatedAnswerMissesTheNextQuestion":   repeatedAnswerMissesTheNextQuestion,
		"ExpiresAQuestion":                      expiresAQuestion,
		"CancelsRunningAndSleepingRuns":         cancelsRunningAndSleepingRuns,
		"HandsOutMail":                          handsOutMail,
		"DrivesAServersTurn":                    drivesAServersTurn,
		"PassesTheOwnerAsFairnessKey":           passesTheOwnerAsFairnessKey,
		"ReachesThreadsBehindMisfits":           reachesThreadsBehindMisfits,
		"TakesOverAnEarlierVersionsWorkflows":   takesOverAnEarlierVersionsWorkflows,
		"DispatchesSeveralGraphs":               dispatchesSeveralGraphs,
		"ShutdownCostsNoAttempt":                shutdownCostsNoAttempt,
		"ShutdownLetsANodeCommit":               shutdownLetsANodeCommit,
		"PutsAnOrphanBeforeTheBacklog":          putsAnOrphanBeforeTheBacklog,
		"WaitsForCodeThatFitsAThread":           waitsForCodeThatFitsAThread,
		"EndsTheWorkflowOfADeletedThread":       endsTheWorkflowOfADeletedThread,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, dial(t, addr))
		})
	}
	t.Run("IsBilledNothingWhileIdle", func(t *testing.T) {
		t.Parallel()
		isBilledNothingWhileIdle(t, addr)
	})
	t.Run("RefusesWhatCannotWork", func(t *testing.T) {
		r := newRig(t, dial(t, addr), count)
		require.ErrorIs(t, New(r.client, r.g, Config{Workers: -1}).Work(r.ctx), checkpoint.ErrInvalid)
		require.ErrorContains(t, New(r.client, chain(t, nil, count), Config{}).Work(r.ctx), "without a store")
		require.ErrorContains(t, New(r.client, r.g, Config{Queue: "/_sys/x"}).Work(r.ctx), "reserved prefix")
		require.ErrorIs(t, NewDispatcher(r.client, Config{}).Work(r.ctx, nil), checkpoint.ErrInvalid)
		require.ErrorContains(t, NewDispatcher(r.client, Config{}).Work(r.ctx, []graph.Workable{r.g, r.g}), "two graphs")
		_, err := r.Wait(r.ctx, "absent")
		require.ErrorIs(t, err, graph.ErrNotFound)
		_, err = r.Wait(r.ctx, "")
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
		c, err := client.NewLazyClient(client.Options{HostPort: addr, Namespace: "absent", Logger: log.NewStructuredLogger(quiet)})
		require.NoError(t, err)
		defer c.Close()
		require.ErrorContains(t, New(c, r.g, r.cfg).Work(r.ctx), "absent")
	})
}

func runsTurnAfterTurn(t *testing.T, c client.Client) {
	r := newRig(t, c, count, count)
	r.work()
	for turn := range 5 {
		for range 2 {
			_, err := r.Start(r.ctx, "t", nil, graph.RequestID(strconv.Itoa(turn)))
			require.NoError(t, err)
			require.Equal(t, 2*(turn+1), r.await("t", graph.Done).State.Count)
		}
	}
}

func acceptsAnyThreadID(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	r.Fleet = New(c, r.g, Config{Queue: strings.Repeat("客服", 99), Logger: quiet})
	r.work()
	long, ids := strings.Repeat("退", 170), map[string]bool{r.oldSweepID(): true}
	for _, thread := range []string{"a:b", "a%3Ab", "%sweep", " \n", long + "1", long + "2"} {
		require.NotContains(t, ids, r.workflowID(thread))
		ids[r.workflowID(thread)] = true
		r.start(thread)
		r.await(thread, graph.Done)
		r.history(thread)
	}
}

func doesNotRetryAFailedRun(t *testing.T, c client.Client) {
	var calls atomic.Int32
	r := newRig(t, c, func(ctx context.Context, _ *job) error {
		_, err := graph.Try(ctx, "call", func(context.Context) (int, error) {
			calls.Add(1)
			return 0, resilience.Transient(graph.ErrBusy) // the node's error, not the thread's
		}, graph.Retry(resilience.Retry{Attempts: 3, Base: time.Millisecond}))
		return err
	})
	r.work()
	r.start("t")
	snap, err := r.Wait(r.ctx, "t")
	require.ErrorIs(t, err, graph.ErrBusy)
	require.Equal(t, graph.Failed, snap.Status)
	require.NoError(t, r.wake(r.ctx, "t", ""))
	r.history("t")
	require.EqualValues(t, 3, calls.Load())
}

func retriesAFailedRunOnRequest(t *testing.T, c client.Client) {
	results := make(chan chan error)
	r := newRig(t, c, count)
	r.g = chain(t, r.g.Store(), count, func(ctx context.Context, _ *job) error {
		result := make(chan error)
		results <- result
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	r.work()
	r.start("t")
	first := receive(r, results)
	require.ErrorIs(t, r.Requeue(r.ctx, "t"), graph.ErrBusy)
	first <- errors.New("down")
	r.await("t", graph.Failed)
	require.NoError(t, r.Requeue(r.ctx, "t"))
	receive(r, results) <- nil
	r.await("t", graph.Done)
	require.NoError(t, r.Requeue(r.ctx, "t"))
	require.Equal(t, 1, r.await("t", graph.Done).State.Count)
	require.ErrorIs(t, r.Requeue(r.ctx, "absent"), graph.ErrNotFound)
}

func resolvesABlockedRun(t *testing.T, c client.Client) {
	var sends atomic.Int32
	refund := graph.Effect[int, string]{Name: "refund", Send: func(context.Context, string, int) (string, error) {
		sends.Add(1)
		return "", errors.New("no reply")
	}}
	r := newRig(t, c, func(ctx context.Context, j *job) (err error) {
		j.Text, err = refund.Do(ctx, "1", 5)
		return err
	})
	r.work()
	r.start("t")
	snap, err := r.Wait(r.ctx, "t")
	require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
	require.NoError(t, r.Resolve(r.ctx, "t", snap.Effects[0].Key, graph.Applied("receipt")))
	require.Equal(t, "receipt", r.await("t", graph.Done).State.Text)
	require.EqualValues(t, 1, sends.Load())
}

func keepsUsersTextOutOfHistory(t *testing.T, c client.Client) {
	r := newRig(t, c, ask, func(_ context.Context, j *job) error { return errors.New(j.Text) })
	r.work()
	_, err := r.Start(r.ctx, "t", func(j *job) { j.Text = "private input" }, graph.Label("who", "private label"))
	require.NoError(t, err)
	r.await("t", graph.Waiting)
	require.NotContains(t, fmt.Sprint(r.history("t")), "private")
	require.NoError(t, r.Answer(r.ctx, "t", "", "private answer"))
	require.Contains(t, r.await("t", graph.Failed).Failure.Message, "private answer")
	events := fmt.Sprint(r.history("t"))
	require.Contains(t, events, `\"t\"`, "payloads are legible")
	require.NotContains(t, events, "private")
}

func keepsHistorySmallOverManyWakeUps(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	var drives atomic.Int32
	r.serveWith(func(ctx context.Context, thread string) (rest, error) {
		if drives.Add(1) > 2*maxDrives {
			return rest{}, nil
		}
		return rest{}, r.wake(ctx, thread, "")
	})
	require.NoError(t, r.wake(r.ctx, "t", ""))
	events := r.history("t")
	require.NotEmpty(t, events[0].GetWorkflowExecutionStartedEventAttributes().GetContinuedExecutionRunId())
	require.Less(t, len(events), 20*maxDrives)
}

func losesNoAnswerThatRacesTheWorkflowsEnd(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	nodes := slices.Repeat([]graph.NodeFunc[job]{ask}, 10)
	r.g = chain(t, r.g.Store(), nodes...)
	r.work()
	var group errgroup.Group
	for i := range 5 {
		thread := strconv.Itoa(i)
		r.start(thread)
		group.Go(func() error {
			for n := range nodes {
				for snap, _ := r.g.State(r.ctx, thread); snap.Status != graph.Waiting && r.ctx.Err() == nil; snap, _ = r.g.State(r.ctx, thread) {
					time.Sleep(time.Millisecond)
				}
				time.Sleep(time.Duration(i*n) * time.Millisecond) // to land at every stage of the ending
				if err := r.Answer(r.ctx, thread, "", "yes"); err != nil {
					return err
				}
			}
			snap, err := r.Wait(r.ctx, thread)
			assert.Equal(t, graph.Done, snap.Status)
			return err
		})
	}
	require.NoError(t, group.Wait())
}

func repeatedAnswerMissesTheNextQuestion(t *testing.T, c client.Client) {
	entered := make(chan bool, 1)
	r := newRig(t, c, ask, func(ctx context.Context, _ *job) error {
		entered <- true
		<-ctx.Done()
		return ctx.Err()
	}, ask)
	r.cfg.Drain = time.Millisecond
	r.work()
	r.start("t")
	r.await("t", graph.Waiting)
	require.NoError(t, r.Answer(r.ctx, "t", "", "yes"))
	receive(r, entered)
	require.ErrorIs(t, r.Answer(r.ctx, "t", "", "yes"), graph.ErrBusy)
	require.NoError(t, r.ctx.Err(), "it waited for the drive to end")
}

func expiresAQuestion(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	r.g = chain(t, r.g.Store(),
		func(ctx context.Context, _ *job) error { return graph.Sleep(ctx, "nap", 300*time.Millisecond) },
		func(ctx context.Context, _ *job) error {
			_, err := graph.Ask[bool](ctx, "q", nil, graph.Expires(300*time.Millisecond))
			return err
		})
	r.work()
	r.start("t")
	r.eventually(func() bool { snap, _ := r.g.State(r.ctx, "t"); return snap.Status == graph.Failed })
	_, err := r.Wait(r.ctx, "t")
	require.ErrorIs(t, err, graph.ErrExpired)
}

func cancelsRunningAndSleepingRuns(t *testing.T, c client.Client) {
	entered := make(chan bool, 2)
	r := newRig(t, c, func(ctx context.Context, _ *job) error {
		if entered <- true; graph.Here(ctx).Thread == "sleeping" {
			return graph.Sleep(ctx, "long", time.Hour)
		}
		<-ctx.Done()
		return ctx.Err()
	})
	r.work()
	elsewhere := New(c, chain(t, r.g.Store(), count), r.cfg)
	for _, thread := range []string{"running", "sleeping"} {
		r.start(thread)
		receive(r, entered)
		_, err := elsewhere.Start(r.ctx, thread, nil)
		require.True(t, errors.Is(err, graph.ErrBusy) || errors.Is(err, graph.ErrUnfinished), err)
		require.NoError(t, elsewhere.Cancel(r.ctx, thread))
		_, err = elsewhere.Wait(r.ctx, thread)
		require.ErrorIs(t, err, graph.ErrCancelled)
		r.history(thread)
	}
}

func endsTheWorkflowOfADeletedThread(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	r.start("t")
	require.NoError(t, r.wake(r.ctx, "t", ""))
	require.NoError(t, r.g.Delete(r.ctx, "t"))
	r.work()
	require.Less(t, len(r.history("t")), 20)
}

func TestOutageOfTemporalNeitherInterruptsNorStrandsRuns(t *testing.T) {
	server := testserver.Temporal(t)
	entered, proceed := make(chan bool, 9), make(chan bool)
	r := newRig(t, dial(t, server.Addr), func(ctx context.Context, _ *job) error {
		entered <- true
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	r.work()
	r.start("before")
	receive(r, entered)
	server.Stop()
	r.start("during")
	require.Error(t, r.wake(r.ctx, "during", "")) // once it has timed out, which outlasts a heartbeat
	close(proceed)
	r.await("before", graph.Done)
	require.Empty(t, entered)
	server.Restart()
	r.await("during", graph.Done)
}
