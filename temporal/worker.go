package temporal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

const heartbeatEvery = silence / 2

// serve works on g's threads, as Fleet.Work says.
func (q queue) serve(ctx context.Context, g graph.Workable) error {
	switch {
	case q.cfg.Workers < 0 || q.cfg.Drain < 0:
		return fmt.Errorf("%w: Workers or Drain is negative", checkpoint.ErrInvalid)
	case strings.HasPrefix(q.cfg.Queue, reservedPrefix):
		return fmt.Errorf("%w: queue %q has Temporal's reserved prefix", checkpoint.ErrInvalid, q.cfg.Queue)
	case g.Store() == nil:
		return fmt.Errorf("%w: graph %q was compiled without a store", checkpoint.ErrInvalid, g.Name())
	}
	if _, err := g.Store().List(ctx, checkpoint.Query{Graph: g.Name(), Due: true, Limit: 1}); lasting(err) {
		return err
	}
	s := &shift{queue: q, g: g}
	var leave context.CancelFunc
	s.leaving, leave = context.WithCancel(ctx)
	defer leave()

	w := s.newWorker()
	w.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	w.RegisterActivityWithOptions(s.drive, activity.RegisterOptions{Name: driveActivity})
	stop := make(chan any)
	context.AfterFunc(s.leaving, func() { close(stop) })
	var background sync.WaitGroup
	background.Go(func() { newSweeper(q, g).run(s.leaving) })
	background.Go(func() { q.endOldSweep(s.leaving) })
	err := w.Run(stop)
	leave()
	background.Wait()
	s.driving.Lock() // a Send in flight may outlast Temporal's worker
	defer s.driving.Unlock()
	if err != nil {
		return fmt.Errorf("the Temporal worker of queue %q: %w", q.cfg.Queue, err)
	}
	return nil
}

// A shift is one call of Work, for one graph.
type shift struct {
	queue
	g       graph.Workable
	leaving context.Context
	driving sync.RWMutex // read-locked by each drive
}

func (s *shift) newWorker() worker.Worker {
	return worker.New(s.client, s.cfg.Queue, worker.Options{
		MaxConcurrentActivityExecutionSize: s.cfg.Workers,
		MaxConcurrentActivityTaskPollers:   1, // see silence
		MaxHeartbeatThrottleInterval:       heartbeatEvery,
		StickyScheduleToStartTimeout:       time.Second,
		DeadlockDetectionTimeout:           time.Minute, // a starved process is not a deadlock
		WorkerStopTimeout:                  s.cfg.Drain + callTimeout,
		DisableEagerActivities:             true, // they would pass the queue
	})
}

// attend heartbeats for an activity until end is called. The context that it returns
// ends when Temporal gives the activity up, or the worker is leaving.
func (s *shift) attend(task context.Context) (ctx context.Context, end func()) {
	ctx, cancel := context.WithCancel(task)
	unhook := context.AfterFunc(s.leaving, cancel)
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(heartbeatEvery); ; {
			select {
			case <-tick:
				activity.RecordHeartbeat(task)
			case <-task.Done():
				return
			case <-done:
				return
			}
		}
	}()
	return ctx, func() { unhook(); cancel(); close(done) }
}

// drive is the activity that takes a run as far as it can go. How the run ended is
// in the store, so even a failed run is a success here.
func (s *shift) drive(task context.Context, thread string) (rest, error) {
	ctx, end := s.attend(task)
	defer end()
	s.driving.RLock()
	defer s.driving.RUnlock()
	for n := 1; ctx.Err() == nil && s.leaving.Err() == nil; n++ {
		err := s.driveOnce(task, thread)
		switch {
		case err == nil, s.foreign(ctx, thread):
			return rest{}, nil
		case !errors.Is(err, graph.ErrBusy) && s.leaving.Err() == nil:
			return rest{}, s.setback(task, thread, err)
		}
		for pause(ctx, n) && s.held(ctx, thread) { // by a live driver, or a dead one's lease
			n++
		}
	}
	return rest{}, handOver()
}

// driveOnce ignores the end of the activity's context: the lease says who drives, so
// a late heartbeat or an outage of Temporal is no reason to interrupt a node.
func (s *shift) driveOnce(task context.Context, thread string) error {
	ctx, stop := context.WithCancel(context.WithoutCancel(task))
	defer stop()
	defer context.AfterFunc(s.leaving, func() {
		select {
		case <-time.After(s.cfg.Drain):
			stop()
		case <-ctx.Done():
		}
	})()
	return s.g.Attend(ctx, thread, graph.Watch(func(e graph.Event) {
		if e.Kind == graph.Checkpointed && e.Path == "" && len(e.Next) > 0 && s.leaving.Err() != nil {
			stop()
		}
	}))
}

// foreign reports whether a thread is another graph's. Mail that came before the thread
// began was for any.
func (s *shift) foreign(ctx context.Context, thread string) bool {
	row, err := s.g.Store().Thread(ctx, thread)
	return err == nil && row.Last > 0 && row.Graph != s.g.Name()
}

func (s *shift) held(ctx context.Context, thread string) bool {
	row, err := s.g.Store().Thread(ctx, thread)
	return err == nil && row.Held
}

// setback logs why a thread could not be driven, and returns an error for Temporal
// that leaves out err's text, which may quote the state.
func (s *shift) setback(task context.Context, thread string, err error) error {
	s.cfg.Logger.WarnContext(task, "cannot drive the thread; it will be tried again", "thread", thread, "error", err)
	backoff, kind := resilience.Retry{Base: 250 * time.Millisecond, Max: 2 * time.Second}, "StoreUnavailable"
	if lasting(err) { // until newer code is deployed, or someone repairs it
		backoff.Max, kind = time.Minute, "ThreadUnusable"
	}
	return temporal.NewApplicationErrorWithOptions("cannot drive the thread: see the worker's log", kind,
		temporal.ApplicationErrorOptions{NextRetryDelay: backoff.Wait(int(activity.GetInfo(task).Attempt), nil)})
}

func handOver() error {
	return temporal.NewApplicationErrorWithOptions("left for another worker", "HandedOver",
		temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
}
