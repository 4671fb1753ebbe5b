package temporal

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
)

const (
	// callTimeout bounds each request to Temporal.
	callTimeout = 5 * time.Second

	defaultQueue   = "belay"
	reservedPrefix = "/_sys/"

	maxQueue       = 100
	maxID          = 250 // Temporal's SQL schemas hold 255 characters
	maxFairnessKey = 64
)

// A queue is one graph's task queue, and the workflows of its threads.
type queue struct {
	client client.Client
	cfg    Config
}

func newQueue(c client.Client, name string, cfg Config) queue {
	cfg.Queue = fit(escape(name), maxQueue)
	cfg.Workers = cmp.Or(cfg.Workers, 64)
	cfg.Drain = cmp.Or(cfg.Drain, 5*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("queue", cfg.Queue)
	return queue{c, cfg}
}

// wake makes sure that a drive of the thread begins after this call. The drive inherits the
// workflow's fairness key, which a server without fairness ignores.
func (q queue) wake(ctx context.Context, thread, owner string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	opts := client.StartWorkflowOptions{
		ID: q.workflowID(thread), TaskQueue: q.cfg.Queue, WorkflowTaskTimeout: silence,
		Priority: temporal.Priority{FairnessKey: fit(escape(owner), maxFairnessKey)},
	}
	_, err := q.client.SignalWithStartWorkflow(ctx, opts.ID, wakeSignal, nil, opts, runWorkflow, thread)
	return err
}

// rescue wakes a thread unless a drive is on its way. A signal alone would do, but is
// billed, and would add to the history of every run that is merely queueing.
func (q queue) rescue(ctx context.Context, thread, owner string) error {
	w, err := q.describe(ctx, q.workflowID(thread))
	if _, absent := errors.AsType[*serviceerror.NotFound](err); err != nil && !absent {
		return err
	}
	if running(w) && (len(w.GetPendingActivities()) > 0 || w.GetPendingWorkflowTask() != nil) {
		return nil
	}
	return q.wake(ctx, thread, owner)
}

func running(w *workflowservice.DescribeWorkflowExecutionResponse) bool {
	return w.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func (q queue) describe(ctx context.Context, id string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w, err := q.client.DescribeWorkflow(ctx, id, "")
	if err != nil {
		return nil, err
	}
	return w.RawResponse, nil
}

// endOldSweep terminates the workflow in which earlier versions looked for due threads. No
// worker serves it, so it does no harm if this fails.
func (q queue) endOldSweep(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_ = q.client.TerminateWorkflow(ctx, q.oldSweepID(), "", "the workers watch the store themselves")
}

// oldSweepID is one that no thread's id is escaped to.
func (q queue) oldSweepID() string { return q.cfg.Queue + ":%sweep" }

// workflowID is the queue and the thread. Escaping leaves no colon in either, so no
// two pairs give one id.
func (q queue) workflowID(thread string) string {
	return fit(q.cfg.Queue+":"+escape(thread), maxID)
}

// escape makes a name plain ASCII, since Temporal's client puts it in a gRPC header.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "%2F", "/") }

// fit shortens a name to limit bytes, and keeps it distinct.
func fit(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return name[:limit-32] + hex.EncodeToString(sum[:16])
}
