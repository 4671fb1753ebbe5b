package temporal

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// patience bounds what must happen, generously enough for a loaded machine.
const patience = 3 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

type job struct {
	Text  string
	Count int
}

func dial(t *testing.T, addr string) client.Client {
	c, err := client.NewLazyClient(client.Options{HostPort: addr, Logger: log.NewStructuredLogger(quiet)})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// rig is a fleet with a queue and a store of its own.
type rig struct {
	*Fleet[job]
	t   *testing.T
	ctx context.Context
}

// chain builds a graph that runs these nodes in order.
func chain(t *testing.T, store checkpoint.Store, nodes ...graph.NodeFunc[job]) *graph.Graph[job] {
	b, last := graph.New[job]("jobs"), graph.Start
	for i, fn := range nodes {
		name := string(rune('a' + i))
		b.Node(name, fn)
		b.Edge(last, name)
		last = name
	}
	b.Edge(last, graph.End)
	var opts []graph.CompileOption
	if store != nil {
		opts = append(opts, graph.Lease(patience))
	}
	g, err := b.Compile(store, opts...)
	require.NoError(t, err)
	return g
}

func newRig(t *testing.T, c client.Client, nodes ...graph.NodeFunc[job]) rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return rig{New(c, chain(t, checkpoint.NewMemory(), nodes...), Config{Queue: rand.Text(), Logger: quiet}), t, ctx}
}

// work runs a worker until stop is called or the test ends.
func (r rig) work() (stop func()) { return r.background(r.Work) }

func (r rig) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(r.t, work(ctx)) })
	stop = func() { cancel(); wg.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// serveWith runs a worker that has the fleet's workflow, and another activity.
func (r rig) serveWith(drive func(context.Context, string) (rest, error)) (stop func()) {
	w := worker.New(r.client, r.cfg.Queue, worker.Options{StickyScheduleToStartTimeout: time.Second})
	w.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	w.RegisterActivityWithOptions(drive, activity.RegisterOptions{Name: driveActivity})
	require.NoError(r.t, w.Start())
	stop = sync.OnceFunc(w.Stop)
	r.t.Cleanup(stop)
	return stop
}

func (r rig) start(thread string) {
	_, err := r.Start(r.ctx, thread, nil)
	require.NoError(r.t, err)
}

func (r rig) await(thread string, want graph.Status) graph.Snapshot[job] {
	r.t.Helper()
	snap, err := r.Wait(r.ctx, thread)
	require.Equal(r.t, want, snap.Status, "%v", err)
	return snap
}

func (r rig) eventually(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, 20*time.Millisecond)
}

// history waits for the thread's workflow to complete, and returns its last history,
// which must replay.
func (r rig) history(thread string) (events []*history.HistoryEvent) {
	id := r.workflowID(thread)
	require.NoError(r.t, r.client.GetWorkflow(r.ctx, id, "").Get(r.ctx, nil))
	for it := r.client.GetWorkflowHistory(r.ctx, id, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); it.HasNext(); {
		e, err := it.Next()
		require.NoError(r.t, err)
		events = append(events, e)
	}
	replayer := worker.NewWorkflowReplayer()
	replayer.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	require.NoError(r.t, replayer.ReplayWorkflowHistory(log.NewStructuredLogger(quiet), &history.History{Events: events}))
	return events
}

// pending returns the attempt number and last failure of the thread's activity.
func (r rig) pending(thread string) (attempt int32, failure string) {
	w, _ := r.describe(r.ctx, r.workflowID(thread))
	for _, a := range w.GetPendingActivities() {
		return a.GetAttempt(), a.GetLastFailure().String()
	}
	return 0, ""
}

func receive[T any](r rig, c <-chan T) (v T) {
	r.t.Helper()
	select {
	case v = <-c:
	case <-r.ctx.Done():
		r.t.Fatal("nothing came")
	}
	return v
}

func count(_ context.Context, j *job) error {
	j.Count++
	return nil
}

func ask(ctx context.Context, j *job) (err error) {
	j.Text, err = graph.Ask[string](ctx, "q", j.Text)
	return err
}
