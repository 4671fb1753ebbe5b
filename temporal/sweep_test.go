package temporal

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func handsOutMail(t *testing.T, c client.Client) {
	r := newRig(t, c, func(ctx context.Context, j *job) error {
		text, err := graph.Await[string](ctx, "text")
		j.Text += text
		return err
	})
	r.work()
	require.NoError(t, graph.Open(r.g.Store()).Signal(r.ctx, "t", "text", "early "))
	_, err := r.g.Enqueue(r.ctx, "t", nil)
	require.NoError(t, err)
	require.Equal(t, "early ", r.await("t", graph.Done).State.Text)

	request, err := r.g.Enqueue(r.ctx, "t", nil, graph.NotBefore(time.Now().Add(sweepEvery)))
	require.NoError(t, err)
	snap, err := r.g.Wait(r.ctx, "t", request)
	require.NoError(t, err)
	require.Equal(t, graph.Waiting, snap.Status)
	require.NoError(t, r.g.Signal(r.ctx, "t", "text", "late"))
	require.Equal(t, "early late", r.await("t", graph.Done).State.Text)
}

func passesTheOwnerAsFairnessKey(t *testing.T, c client.Client) {
	keys := make(chan string, 1)
	r := newRig(t, c, func(ctx context.Context, _ *job) error {
		keys <- activity.GetInfo(ctx).Priority.FairnessKey
		return nil
	})
	r.work()
	long := strings.Repeat("客", 99)
	for owner, want := range map[string]string{"acme": "acme", long: fit(escape(long), maxFairnessKey)} {
		_, err := r.g.Enqueue(r.ctx, owner, nil, graph.Label(graph.OwnerLabel, owner))
		require.NoError(t, err)
		require.Equal(t, want, receive(r, keys))
	}
}

// wakeCounter stands in for a cluster that drives nothing.
type wakeCounter struct {
	client.Client
	wakes *atomic.Int32
}

func (c wakeCounter) SignalWithStartWorkflow(context.Context, string, string, any, client.StartWorkflowOptions, any, ...any) (client.WorkflowRun, error) {
	c.wakes.Add(1)
	return nil, nil
}

func (wakeCounter) DescribeWorkflow(context.Context, string, string) (*client.WorkflowExecutionDescription, error) {
	return &client.WorkflowExecutionDescription{RawResponse: &workflowservice.DescribeWorkflowExecutionResponse{
		WorkflowExecutionInfo: &workflow.WorkflowExecutionInfo{Status: enums.WORKFLOW_EXECUTION_STATUS_RUNNING},
		PendingActivities:     []*workflow.PendingActivityInfo{{}},
	}}, nil
}

func reachesThreadsBehindMisfits(t *testing.T, c client.Client) {
	const threads = 4 * sweepPage
	var wakes atomic.Int32
	r := newRig(t, wakeCounter{c, &wakes}, count)
	for i := range threads {
		r.start(strconv.Itoa(i))
	}
	s := newSweeper(r.queue, r.g)
	for wakes.Load() < threads {
		rows, err := s.due(r.ctx)
		require.NoError(t, err)
		require.NoError(t, s.handOut(r.ctx, rows))
	}
	require.Len(t, s.seen, threads)
	require.EqualValues(t, threads, wakes.Load())
}

func takesOverAnEarlierVersionsWorkflows(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	_, err := c.ExecuteWorkflow(r.ctx, client.StartWorkflowOptions{ID: r.oldSweepID(), TaskQueue: r.oldSweepID()}, "belay.sweep")
	require.NoError(t, err)
	stop := r.serveWith(func(context.Context, string) (rest, error) { return rest{For: time.Hour}, nil })
	require.NoError(t, r.wake(r.ctx, "t", ""))
	for events := c.GetWorkflowHistory(r.ctx, r.workflowID("t"), "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		e, err := events.Next()
		require.NoError(t, err)
		if e.GetEventType() == enums.EVENT_TYPE_TIMER_STARTED {
			break
		}
	}
	stop()

	r.work()
	r.start("t")
	r.await("t", graph.Done)
	r.history("t")
	_, terminated := errors.AsType[*temporal.TerminatedError](c.GetWorkflow(r.ctx, r.oldSweepID(), "").Get(r.ctx, nil))
	require.True(t, terminated)
}

func dispatchesSeveralGraphs(t *testing.T, c client.Client) {
	r := newRig(t, c, count)
	b := graph.New[job]("others")
	b.Node("await", func(ctx context.Context, j *job) (err error) {
		j.Text, err = graph.Await[string](ctx, "text")
		return err
	})
	b.Edge(graph.Start, "await")
	b.Edge("await", graph.End)
	other, err := b.Compile(r.g.Store())
	require.NoError(t, err)
	r.background(func(ctx context.Context) error {
		return NewDispatcher(c, r.cfg).Work(ctx, []graph.Workable{r.g, other})
	})

	require.NoError(t, graph.Open(r.g.Store()).Signal(r.ctx, "other", "text", "for any graph"))
	request, err := other.Enqueue(r.ctx, "other", nil)
	require.NoError(t, err)
	r.start("t")
	require.Equal(t, 1, r.await("t", graph.Done).State.Count)
	snap, err := other.Wait(r.ctx, "other", request)
	require.NoError(t, err)
	require.Equal(t, "for any graph", snap.State.Text)
}

// cutOffStore fails to list, and counts the sweeps that tried.
type cutOffStore struct {
	checkpoint.Store
	sweeps *atomic.Int32
}

func (s cutOffStore) List(_ context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	if q.Limit == sweepPage {
		s.sweeps.Add(1)
	}
	return nil, errors.New("no route to the database")
}

func sweepLeavesAWorkerWithoutAStore(t *testing.T, c client.Client) {
	var sweeps atomic.Int32
	r := newRig(t, c, count)
	cutOff := r
	cutOff.Fleet = New(c, chain(t, cutOffStore{r.g.Store(), &sweeps}, count), r.cfg)
	cutOff.work()
	r.eventually(func() bool { return sweeps.Load() > 0 })
	r.work()
	_, err := r.g.Start(r.ctx, "t", nil)
	require.NoError(t, err)
	r.await("t", graph.Done)
}

// refusingClient cannot start the workflow of the thread "refused".
type refusingClient struct{ client.Client }

func (c refusingClient) SignalWithStartWorkflow(
	ctx context.Context, id, signal string, value any, opts client.StartWorkflowOptions, kind any, args ...any,
) (client.WorkflowRun, error) {
	if strings.HasSuffix(id, ":refused") {
		return nil, serviceerror.NewDataLoss("corrupt history")
	}
	return c.Client.SignalWithStartWorkflow(ctx, id, signal, value, opts, kind, args...)
}

func sweepPassesAThreadThatTemporalRefuses(t *testing.T, c client.Client) {
	r := newRig(t, refusingClient{c}, count)
	r.start("refused")
	r.start("t")
	r.background(func(ctx context.Context) error { newSweeper(r.queue, r.g).run(ctx); return nil })
	r.eventually(func() bool {
		_, err := r.describe(r.ctx, r.workflowID("t"))
		return err == nil
	})
}
