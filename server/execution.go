package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/graph"
)

// maxFailures is how often in a row the store may fail a run before the run fails.
const maxFailures = 12

// An execution is one attempt at a run. It may follow one that was cut short at any
// point, so each step first looks at what the thread shows to have been done.
type execution struct {
	*worker
	run   *run
	agent *agent
	rec   *recorder
	story *narrator
	scope context.Context // the worker's, with the run's settings

	started   bool // the graph has taken the task
	contended bool // another driver had the thread
	erased    bool // the run was rolled back
}

// complete drives the run until the thread rests. A run that fails in the graph
// shows in the snapshot: the error is for one that could not be driven.
func (x *execution) complete() (snap snapshot, err error) {
	if x.agent == nil {
		return snap, fmt.Errorf("graph %q is not served", x.run.Graph)
	}
	x.story, x.scope = newNarrator(x), x.run.Task.Settings.attach(x.ctx)
	for tries, failures := 1, 0; x.run.Stop == ""; tries++ {
		snap, err = x.watch()
		_, failed := errors.AsType[*graph.Failure](err)
		switch {
		case x.run.Stop != "":
		case err == nil, x.story.driving && !underway(snap.status) && snap.status != "":
			return snap, nil
		case !x.story.driving && (failed || errors.Is(err, graph.ErrCancelled)): // it stood so already
			return snap, nil
		case errors.Is(err, graph.ErrBusy), errors.Is(err, graph.ErrLeaseLost):
			x.contended = true
		default:
			if failures++; failures == maxFailures || !passing(err) || errors.Is(err, graph.ErrMismatch) {
				return snap, err
			}
		}
		if x.run.Stop == "" && !sleep(x.ctx, backoff(tries)) {
			return snap, x.ctx.Err()
		}
	}
	return x.cancel()
}

// watch takes the next step of the task, and meanwhile attends to changes of the
// queue. It sets the run's Stop if it is cancelled.
func (x *execution) watch() (snapshot, error) {
	x.story.driving = false
	driving, done, stop := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	go func() {
		how := ""
		defer func() { stop <- how }()
		for how == "" {
			select {
			case <-done:
				return
			case <-x.poke:
				how = x.stopAsked()
			}
		}
		select { // before the graph has the task, Cancel would hit the turn before it
		case <-done:
		case <-driving:
			_ = x.agent.Cancel(x.ctx, x.thread) // it is tried again in cancel
		}
	}()
	snap, err := x.proceed(graph.Watch(func(e graph.Event) {
		if e.Kind == graph.RunStarted {
			x.started = true
			close(driving)
			x.rec.feed.update(func() { x.rec.feed.begun = true })
		}
		x.story.tell(e)
	}))
	close(done)
	x.run.Stop = <-stop
	return snap, err
}

// stopAsked returns how the run is to be cancelled, if at all.
func (x *execution) stopAsked() string {
	first, err := x.sweep()
	if err != nil && !errors.Is(err, errReplaced) && sleep(x.ctx, pollEvery) {
		x.engage(x.thread, false, true) // look again
	}
	if first == nil || first.ID != x.run.ID {
		return ""
	}
	return first.Stop
}

func (x *execution) proceed(watch graph.RunOption) (snapshot, error) {
	ctx, a, t := x.scope, x.agent, &x.run.Task
	if t.Kind == taskAttend || x.started {
		return a.drive(ctx, x.thread, watch)
	}
	again := x.run.Attempt > 1
	opts := []graph.RunOption{graph.BreakBefore(t.Before...), graph.BreakAfter(t.After...), graph.StepLimit(t.Steps)}
	var snap snapshot
	if again || t.Kind != taskInput || t.From != nil {
		var err error
		if snap, err = a.stateAt(ctx, x.thread, 0); err != nil && (t.Kind != taskInput || !errors.Is(err, graph.ErrNotFound)) {
			return snap, err
		}
	}
	moved := again && snap.checkpoint != t.Head
	if !moved && !t.Operator && (t.Kind == taskContinue || t.Kind == taskDismiss) {
		if err := x.mayMoveOn(snap); err != nil {
			return snap, err
		}
	}
	switch {
	case t.Kind == taskDismiss:
		if err := a.Cancel(ctx, x.thread); err != nil {
			return snap, err
		}
		return a.stateAt(ctx, x.thread, 0)
	case snap.request == x.run.ID || snap.request == x.run.ID+forRestart:
		return a.drive(ctx, x.thread, watch)
	case t.Kind == taskInput:
		return x.begin(snap, watch, opts)
	case t.From != nil:
		return x.fork(*t.From, nil, watch, opts)
	}

	open := len(t.Answers) == 0
	for id, answer := range t.Answers {
		opts = append(opts, graph.Answer(id, answer))
		open = open || slices.ContainsFunc(snap.questions, func(q graph.Question) bool { return q.ID == id })
	}
	switch {
	case again && !open, moved && t.Kind == taskContinue && (t.Update == nil || underway(snap.status)):
		return a.drive(ctx, x.thread, watch)
	case !open:
		return snap, errAnswered
	case t.Update != nil && !moved:
		change, err := a.fields.edit(t.Update, false)
		if err == nil {
			snap, err = a.update(ctx, x.thread, change)
		}
		if err != nil {
			return snap, err
		}
		t.Update = nil
	}
	if snap.status == graph.Cancelled && t.Kind == taskContinue && !rolledBack(snap) {
		return x.fork(snap.checkpoint, nil, watch, opts)
	}
	return a.resume(ctx, x.thread, append(opts, watch)...)
}

// begin starts a turn with the task's input, on a new branch if it names a checkpoint.
func (x *execution) begin(snap snapshot, watch graph.RunOption, opts []graph.RunOption) (snapshot, error) {
	t := &x.run.Task
	input, err := x.agent.fields.edit(t.Input, false)
	switch {
	case err != nil:
		return snap, err
	case t.From == nil || snap.request == x.run.ID+forEdit:
	case *t.From == rootCheckpoint:
		return x.fork(rootCheckpoint, input, watch, opts)
	default:
		if _, err := x.goBack(*t.From, nil, x.run.ID+forEdit, x.agent.hold()); err != nil {
			return snap, err
		}
	}
	for name, value := range t.Labels {
		opts = append(opts, graph.Label(name, value))
	}
	x.story.inputFollows = true
	return x.agent.run(x.scope, x.thread, input, append(opts, watch, graph.RequestID(x.run.ID), graph.AnyInput(), graph.Supersede())...)
}

func (x *execution) fork(from int64, change edit, watch graph.RunOption, opts []graph.RunOption) (snapshot, error) {
	if snap, err := x.goBack(from, change, x.run.ID, opts...); err != nil {
		return snap, err
	}
	return x.agent.drive(x.scope, x.thread, watch)
}

// cancel ends what the run has begun in the graph, and leaves alone a paused turn
// that it never reached.
func (x *execution) cancel() (snap snapshot, err error) {
	x.erased = x.run.Stop == stopRollback
	for tries := 1; ; tries++ {
		if snap, err = x.cancelOnce(); err == nil || tries == maxFailures || !passing(err) && !errors.Is(err, graph.ErrBusy) {
			return snap, err
		}
		if !sleep(x.ctx, backoff(tries)) {
			return snap, x.ctx.Err()
		}
	}
}

func (x *execution) cancelOnce() (snapshot, error) {
	ctx, a := x.ctx, x.agent
	snap, err := a.stateAt(ctx, x.thread, 0)
	if errors.Is(err, graph.ErrNotFound) {
		return snapshot{status: graph.Cancelled}, nil
	} else if err != nil {
		return snap, err
	}
	own := x.run.began(snap.request)
	if !own && !x.started && !underway(snap.status) {
		snap.status = graph.Cancelled
		return snap, nil
	}
	if err := a.Cancel(ctx, x.thread); err != nil {
		return snap, err
	}
	if x.erased && (!own || !rolledBack(snap)) {
		if err := x.rollBack(own); err != nil {
			return snap, err
		}
	}
	return a.stateAt(ctx, x.thread, 0)
}

// rollBack returns the thread to where the run found it. A run that only went on
// with a turn, or that has had an effect, is kept: the state must not deny what was done.
func (x *execution) rollBack(own bool) error {
	ctx, a := x.ctx, x.agent
	if own {
		head, err := x.formerHead()
		if err == nil {
			_, err = a.branch(ctx, x.thread, head, nil, x.run.ID+forRollback, false, a.hold())
		}
		if err == nil {
			return a.Cancel(ctx, x.thread)
		} else if !errors.Is(err, graph.ErrWouldRepeat) && !errors.Is(err, graph.ErrNotFound) {
			return err
		}
	}
	x.erased = false
	return nil
}

// formerHead returns the newest checkpoint from before the run. If the run forked,
// that is the end of the branch that it left, not the parent of its first checkpoint.
func (x *execution) formerHead() (int64, error) {
	for page, began := (graph.Page{}), false; ; {
		found, err := x.agent.History(x.ctx, x.thread, page)
		if err != nil || len(found) == 0 {
			return rootCheckpoint, err
		}
		for _, c := range found {
			if began {
				if snap, err := x.agent.stateAt(x.ctx, x.thread, c.ID); err != nil || !x.run.began(snap.request) {
					return c.ID, err
				}
			}
			page.Before, began = c.ID, c.Source == graph.FromInput || c.Source == graph.FromFork
		}
	}
}

// outcome says how the run ended, and sends its last events.
func (x *execution) outcome(snap snapshot, err error) *outcome {
	o := &outcome{Status: statusSuccess, At: now(), Checkpoint: snap.checkpoint}
	switch {
	case err != nil:
		o.Status, o.Fault = statusError, failureOf(snapshot{})
		if known := explain(err); known != nil && !x.started {
			o.Fault = &fault{Name: "RefusedError", Message: known.message, Status: known.status}
		} else {
			o.Fault.Detail = err.Error()
			x.report("a run cannot be driven", err, "thread", x.thread, "run", x.run.ID)
		}
		return o
	case x.erased, snap.status == graph.Cancelled && (x.run.Stop != "" || x.started || x.run.Task.Kind != taskDismiss):
		o.Status = statusInterrupted
	case snap.status == graph.Failed || snap.status == graph.Blocked:
		o.Status, o.Fault = statusError, failureOf(snap)
		what := "a run failed"
		if snap.status == graph.Blocked {
			what = "a run is blocked on an unknown effect"
		}
		x.report(what, errors.New(o.Fault.Detail), "thread", x.thread, "run", x.run.ID)
	case snap.status == graph.Waiting:
		o.Paused, o.Questions = true, snap.questions
		t := &x.run.Task
		o.Passable = snap.breakpoint && !t.Operator && len(t.Before)+len(t.After) > 0
	}
	x.story.conclude(snap, o)
	return o
}
