package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/belay-go/belay/graph"
)

const (
	maxSteps = 10_000 // that a chat caller may ask for: a graph's own default
	maxDelay = 365 * 24 * time.Hour
)

// runBody is the request to start a run.
type runBody struct {
	Assistant string `json:"assistant_id"`
	Input     patch  `json:"input"`
	Command   struct {
		Resume json.RawMessage `json:"resume"` // null and false are answers
		Update patch           `json:"update"`
		Goto   json.RawMessage `json:"goto"`
	} `json:"command"`
	Checkpoint   checkpointRef `json:"checkpoint"`
	CheckpointID string        `json:"checkpoint_id"`
	Config       struct {
		Steps        int      `json:"recursion_limit"`
		Configurable settings `json:"configurable"`
	} `json:"config"`
	Context      settings `json:"context"`
	Metadata     metadata `json:"metadata"`
	Modes        names    `json:"stream_mode"`
	Subgraphs    bool     `json:"stream_subgraphs"`
	OnDisconnect string   `json:"on_disconnect"`
	OnCompletion string   `json:"on_completion"`
	Strategy     string   `json:"multitask_strategy"`
	Before       names    `json:"interrupt_before"`
	After        names    `json:"interrupt_after"`
	Durability   string   `json:"durability"`
	IfNotExists  string   `json:"if_not_exists"`
	Delay        float64  `json:"after_seconds"`
	Webhook      string   `json:"webhook"`
	Feedback     []string `json:"feedback_keys"`
	Repeat       bool     `json:"repeat_effects"`
}

func (b *runBody) check(who Caller) error {
	for name, value := range b.Config.Configurable {
		var err error
		switch name {
		case "repeat_effects": // the SDK has no other way to send it
			err = malformed(name, json.Unmarshal(value, &b.Repeat))
		case "checkpoint_id":
			err = malformed(name, json.Unmarshal(value, &b.CheckpointID))
		case "thread_id", "checkpoint_ns":
		default:
			b.Context = b.Context.orElse(name, value)
		}
		if err != nil {
			return err
		}
	}
	if string(b.Command.Resume) == "null" && len(b.Input) > 0 { // some clients write every absent field so
		b.Command.Resume = nil
	}
	commanded := b.Command.Resume != nil || len(b.Command.Update) > 0 || given(b.Command.Goto)
	switch {
	case b.Assistant == "":
		return invalid("assistant_id is required")
	case b.Webhook != "":
		return unsupported("webhook")
	case len(b.Feedback) > 0:
		return unsupported("feedback_keys")
	case b.Delay < 0 || b.Delay > maxDelay.Seconds():
		return invalid("after_seconds must be from 0 to %.0f", maxDelay.Seconds())
	case b.Config.Steps < 0 || b.Config.Steps > maxSteps && !who.Operator:
		return invalid("recursion_limit must be from 1 to %d", maxSteps)
	case commanded && len(b.Input) > 0:
		return invalid("a run takes an input or a command, not both")
	case given(b.Command.Goto) && !b.dismisses():
		return unsupported(`a goto other than "__end__" alone`)
	case b.Repeat && !who.Operator:
		return who.needOperator("repeat effects")
	case len(b.Command.Update) > 0 && !who.Operator:
		return who.needOperator("edit a thread's state")
	}
	if commanded {
		b.Input = nil
	}
	return cmp.Or(b.Metadata.check(), checkModes(b.Modes),
		oneOf("multitask_strategy", b.Strategy, "enqueue", "reject", stopInterrupt, stopRollback),
		oneOf("on_disconnect", b.OnDisconnect, "continue", "cancel"),
		oneOf("on_completion", b.OnCompletion, "delete", "keep"),
		oneOf("if_not_exists", b.IfNotExists, "reject", "create"),
		oneOf("durability", b.Durability, "sync", "async", "exit"))
}

func (b *runBody) dismisses() bool {
	var targets names
	return json.Unmarshal(b.Command.Goto, &targets) == nil && slices.Equal(targets, names{graph.End}) &&
		!given(b.Command.Resume) && len(b.Command.Update) == 0
}

func (a *agent) breakpoints(sent names) ([]string, error) {
	if slices.Equal(sent, names{"*"}) {
		return a.nodes(), nil
	}
	for _, name := range sent {
		if !slices.Contains(a.nodes(), name) {
			return nil, invalid("the graph has no node %q to interrupt at", clip(name))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(sent))), nil
}

// newRun checks all of a request that does not depend on the thread.
func newRun(who Caller, a *agent, b *runBody) (*run, error) {
	r := &run{
		ID: newRunID(), Graph: a.name, Created: now(), Metadata: b.Metadata, Strategy: cmp.Or(b.Strategy, "enqueue"),
		Modes: slices.Compact(slices.Sorted(slices.Values(b.Modes))),
		Task:  task{Kind: taskContinue, Repeat: b.Repeat, Steps: b.Config.Steps, Operator: who.Operator, Subgraphs: b.Subgraphs, Settings: b.Context},
	}
	t := &r.Task
	if b.Delay > 0 {
		t.NotBefore = r.Created.Add(time.Duration(b.Delay * float64(time.Second)))
	}
	var errs [5]error
	t.From, errs[0] = b.Checkpoint.number(b.CheckpointID)
	t.Before, errs[1] = a.breakpoints(b.Before)
	t.After, errs[2] = a.breakpoints(b.After)
	if len(b.Command.Update) > 0 {
		t.Update, errs[3] = a.fields.check(b.Command.Update, false)
	}
	switch {
	case b.Input != nil:
		t.Kind = taskInput
		t.Input, errs[4] = a.fields.checkInput(b.Input)
	case given(b.Command.Goto):
		t.Kind = taskDismiss
	case b.Command.Resume != nil:
		t.Kind = taskAnswer
	}
	return r, cmp.Or(errs[:]...)
}

// fit checks a task against the thread as it is now, and completes it.
func (t *thread) fit(ctx context.Context, who Caller, a *agent, task *task, resume json.RawMessage) error {
	if task.Unbound = t.Incarnation == ""; t.agent == nil {
		switch task.Labels, task.Blank = t.labels(), t.blankKey(); {
		case task.Kind == taskAnswer || task.Kind == taskDismiss:
			return errAnswered
		case task.From != nil:
			return errNoCheckpoint
		case task.Kind != taskInput:
			return invalid("a thread's first run needs an input")
		}
		return nil
	}
	if t.agent != a {
		return refuse(http.StatusConflict, "the thread belongs to graph %q", t.agent.name)
	}
	if task.Labels = t.labels(); task.Kind == taskInput && task.From == nil {
		return nil
	}
	snap, err := a.stateAt(ctx, t.id, 0)
	if err != nil {
		return err
	}
	if task.Head = snap.checkpoint; task.From != nil && *task.From == snap.checkpoint {
		task.From = nil // some clients name the newest checkpoint in every request
	}
	switch {
	case task.From == nil && task.Kind == taskAnswer:
		task.Answers, err = matchAnswers(resume, snap.questions, who)
		if err == nil {
			err = checkAnswers(task.Answers, snap.questions)
		}
	case task.From == nil && task.Kind == taskDismiss && snap.status != graph.Waiting:
		err = errAnswered
	case task.From == nil:
	case task.Kind == taskAnswer || task.Kind == taskDismiss:
		err = errAnswered
	case task.Update != nil:
		err = unsupported("an update together with an earlier checkpoint")
	case *task.From == rootCheckpoint && task.Kind != taskInput:
		err = invalid("a run from a thread's first checkpoint needs an input")
	default:
		_, err = a.stateAt(ctx, t.id, max(*task.From, firstCheckpoint))
	}
	return err
}

// repeated returns the run that was started under r's idempotency key, if any.
func (s *Server) repeated(ctx context.Context, thread string, q *queue, r *run) (string, error) {
	for _, other := range q.Runs {
		if other.ID == r.ID || r.Key != "" && other.Key == r.Key {
			return other.ID, nil
		}
	}
	if r.Key == "" {
		return "", nil
	}
	id, _, err := load[string](ctx, s.store, repeatKey(thread, r.Key))
	return *cmp.Or(id, new("")), err
}

// submit stores a run, and returns its id: an earlier one's if it is a repeat. Next
// reports that this replica is about to begin it.
func (s *Server) submit(req *request, t *thread, a *agent, r *run, resume json.RawMessage) (id string, next bool, err error) {
	ctx, cancel := detach(req.Context())
	defer cancel()
	misfit := t.fit(ctx, req.Caller, a, &r.Task, resume)
	written := false
	q, err := s.dispatch(ctx, t.id, false, func(q *queue) (err error) {
		if id, err = s.repeated(ctx, t.id, q, r); id != "" || err != nil {
			return cmp.Or(err, errUnchanged)
		}
		if id = r.ID; written { // a write whose reply was lost may have landed, and the run be over
			if _, err := s.findRun(ctx, t.id, id); !errors.Is(err, errNoRun) {
				return cmp.Or(err, errUnchanged)
			}
		}
		if misfit != nil {
			return misfit
		}
		if t.agent != nil && !t.row.Wake.IsZero() {
			if _, err := s.addAttendant(ctx, t.id, q); err != nil {
				return err
			}
		}
		written = true
		return s.admit(q, r)
	})
	if errors.Is(err, errRejected) {
		_, _ = s.unfinished(ctx, t.id) // in case the run in the way is over
	}
	if err != nil {
		if written && !isRefusal(err) {
			if _, findErr := s.findRun(ctx, t.id, r.ID); findErr == nil { // a 5xx would make some clients send it again
				return r.ID, false, nil
			}
		}
		return "", false, err
	}
	return id, id == r.ID && q.Holder == s.replica.id && len(q.Runs) == 1 && r.Task.NotBefore.IsZero(), nil
}

var errRejected = refuse(http.StatusUnprocessableEntity, "the thread has a run in progress")

// admit adds r to q as its multitask strategy says.
func (s *Server) admit(q *queue, r *run) error {
	for _, other := range q.Runs {
		if other.Graph != r.Graph {
			return refuse(http.StatusConflict, "the thread belongs to graph %q", other.Graph)
		}
		for id := range r.Task.Answers {
			if other.Task.Answers[id] != nil && other.Stop == "" {
				return errAnswered
			}
		}
	}
	switch {
	case len(q.Runs) == 0:
	case r.Strategy == "reject":
		return errRejected
	case len(q.Runs) >= maxQueue || int64(len(encode(q))) > 2*s.cfg.MaxBody:
		return refuse(http.StatusTooManyRequests, "the thread has as many waiting runs as it may")
	case r.Strategy != "enqueue" && r.Task.Kind != taskAnswer: // an answer must not cancel the run that asked
		for _, other := range q.Runs {
			other.stop(r.Strategy)
		}
	}
	q.Runs = append(q.Runs, new(*r))
	return nil
}
