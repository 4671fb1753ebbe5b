package temporal

import (
	"context"
	"path"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// billedCalls are the requests that Temporal Cloud counts as actions.
var billedCalls = []string{
	"StartWorkflowExecution", "SignalWorkflowExecution", "SignalWithStartWorkflowExecution", "QueryWorkflow",
	"UpdateWorkflowExecution", "ResetWorkflowExecution", "RecordActivityTaskHeartbeat", "RespondActivityTaskFailed",
}

// dialMetered counts those, and a workflow's commands, of which most are billed too.
func dialMetered(t *testing.T, addr string, actions *atomic.Int64) client.Client {
	meter := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := invoke(ctx, method, req, reply, conn, opts...)
		if task, ok := req.(*workflowservice.RespondWorkflowTaskCompletedRequest); ok {
			actions.Add(int64(len(task.GetCommands())))
		} else if err == nil && slices.Contains(billedCalls, path.Base(method)) {
			actions.Add(1)
		}
		return err
	}
	c, err := client.NewLazyClient(client.Options{
		HostPort: addr, Logger: log.NewStructuredLogger(quiet),
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(meter)}},
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// sweptStore counts the queries for due threads.
type sweptStore struct {
	checkpoint.Store
	sweeps *atomic.Int64
}

func (s sweptStore) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	s.sweeps.Add(1)
	return s.Store.List(ctx, q)
}

func isBilledNothingWhileIdle(t *testing.T, addr string) {
	var actions, sweeps atomic.Int64
	r := newRig(t, dialMetered(t, addr, &actions), count)
	r.g = chain(t, sweptStore{r.g.Store(), &sweeps}, func(ctx context.Context, _ *job) error {
		return graph.Sleep(ctx, "long", time.Hour)
	})
	_, err := r.g.Run(r.ctx, "sleeping", nil)
	require.NoError(t, err)
	_, err = r.g.Enqueue(r.ctx, "later", nil, graph.NotBefore(time.Now().Add(time.Hour)))
	require.NoError(t, err)
	r.work()
	r.work()
	r.eventually(func() bool { return sweeps.Load() > int64(2*term/sweepEvery) })
	require.Zero(t, actions.Load())

	r.start("t")
	r.eventually(func() bool { return actions.Load() > 0 }) // so the meter works
}
