package server

import (
	"cmp"
	"context"
	"encoding/json"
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
	case len(encode(b.Context)) > maxSettings:
		return invalid("context and config.configurable may have at most %d bytes together", maxSettings)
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
func newRun(who Caller, a *agent, b *runBody) (*run, *task, error) {
	r := &run{
		ID: newRunID(), Graph: a.name, Created: now(), Metadata: b.Metadata, Strategy: cmp.Or(b.Strategy, "enqueue"),
		Modes: slices.Compact(slices.Sorted(slices.Values(b.Modes))), Settings: b.Context,
		Operator: who.Operator, Subgraphs: b.Subgraphs, Edits: len(b.Command.Update) > 0,
	}
	t := &task{Kind: taskContinue, Repeat: b.Repeat, Steps: b.Config.Steps}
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
	r.Kind = t.Kind
	return r, t, cmp.Or(errs[:]...)
}

// fit checks a task against the thread as it is now, and completes it.
func (t *thread) fit(ctx context.Context, who Caller, a *agent, task *task, resume json.RawMessage) error {
	if t.agent == nil {
		switch {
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
	if task.Kind == taskInput && task.From == nil {
		return nil
	}
	snap, err := a.stateAt(ctx, t.id, 0)
	if err != nil {
		return err
	}
	if task.From != nil && *task.From == snap.checkpoint {
		task.From = nil // some clients name the newest checkpoint in every request
	}
	switch {
	case task.From == nil && task.Kind == taskAnswer:
		task.Answers, err = matchAnswers(resume, snap.questions, who)
	case task.From == nil && task.Kind == taskDismiss && snap.status != graph.Waiting:
		err = errAnswered
	case task.From == nil && task.Kind == taskContinue && rolledBack(snap) && snap.status == graph.Cancelled:
		err = refuse(http.StatusConflict, "the thread's last run was rolled back, so there is nothing to go on with")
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

// submit queues a run and returns it, or an earlier one if it is a repeat.
func (s *Server) submit(req *request, t *thread, a *agent, r *run, task *task, resume json.RawMessage) (*run, error) {
	ctx, cancel := detach(req.Context())
	defer cancel()
	misfit := t.fit(ctx, req.Caller, a, task, resume) // before the runs are read, as a repeat's first may cause it
	runs, err := s.runs(ctx, t.id)
	if err != nil {
		return nil, err
	}
	if r.Key != "" {
		if i := slices.IndexFunc(runs, func(other *run) bool { return other.Key == r.Key }); i >= 0 {
			return runs[i], nil
		}
		r.ID = derivedID(t.id, r.Key) // so that two at once are one turn
	}
	ahead := unfinished(runs)
	if err := cmp.Or(misfit, s.admit(r, ahead)); err != nil {
		return nil, err
	}
	if task.From != nil && !r.Operator {
		if err := t.mayGoBack(ctx, *task.From, ahead); err != nil {
			return nil, err
		}
	}
	if (r.Strategy == stopInterrupt || r.Strategy == stopRollback) && r.Kind != taskAnswer { // an answer must not cancel the run that asked
		if err := s.stopAll(ctx, t, ahead, r.Strategy); err != nil {
			return nil, err
		}
		ahead = nil
	}
	r.inherit(runs)
	if err := a.post(ctx, t, r, task, ahead); err != nil {
		// It may have landed, and a 5xx would make some clients send it again.
		if stored, findErr := s.findRun(ctx, t.id, r.ID); findErr == nil {
			return stored, nil
		}
		return nil, err
	}
	if !task.NotBefore.IsZero() || len(ahead) > 0 && r.Kind != taskAnswer {
		return r, nil
	}
	return r, s.begun(req.Context(), t, r)
}

// admit refuses a run that its multitask strategy or a limit keeps from joining those ahead.
func (s *Server) admit(r *run, ahead []*run) error {
	var size int64
	for _, other := range ahead {
		if other.Graph != r.Graph {
			return refuse(http.StatusConflict, "the thread belongs to graph %q", other.Graph)
		}
		size += int64(len(other.input))
	}
	switch {
	case len(ahead) == 0 && s.driving.Load() >= int64(s.cfg.MaxRuns):
		return errOverloaded
	case len(ahead) > 0 && r.Strategy == "reject":
		return errRejected
	case len(ahead) >= maxQueue || size > 2*s.cfg.MaxBody:
		return errQueueFull
	}
	return nil
}

// inherit gives a run that goes on with a turn the settings that it does not name itself.
func (r *run) inherit(earlier []*run) {
	i := slices.IndexFunc(earlier, func(other *run) bool { return other.turn.Run != 0 })
	if i < 0 || r.Kind == taskInput {
		return
	}
	for name, value := range earlier[i].Settings {
		r.Settings = r.Settings.orElse(name, value)
	}
}

// beginGrace is how long a reply waits to learn whether the graph refuses a run.
const beginGrace = 5 * time.Second

// begun waits for the graph to take a run, and returns its reason if it does not.
func (s *Server) begun(ctx context.Context, t *thread, r *run) error {
	ctx, stop := s.whileOpen(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, beginGrace)
	defer cancel()
	for e, err := range s.agent(r.Graph).follow(ctx, t.id, r.turn.Request) {
		if e.Kind == graph.RunStopped && e.snap.failure != nil {
			if f := r.refusal(e.snap.failure); f.Status != 0 {
				return &refusal{f.Status, f.Message}
			}
		}
		if err == nil && t.agent == nil && t.Indexed {
			_ = discard(ctx, s.store, t.blankKey()) // a search removes it if it stays
		}
		break
	}
	return nil
}
