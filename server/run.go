package server

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/belay-go/belay/graph"
)

// A run is a request to move a thread on. It is the Meta of a turn, from which its status
// follows. Only one that has left no turn is an item, with its Outcome.
type run struct {
	ID        string    `json:"id"`
	Graph     string    `json:"graph"`
	Kind      taskKind  `json:"kind,omitempty"`
	Created   time.Time `json:"created"`
	Metadata  metadata  `json:"metadata,omitempty"`
	Strategy  string    `json:"strategy,omitempty"`
	Key       string    `json:"key,omitempty"` // a digest of its idempotency key
	Modes     []string  `json:"modes,omitempty"`
	Settings  settings  `json:"settings,omitempty"`
	Operator  bool      `json:"operator,omitempty"`
	Subgraphs bool      `json:"subgraphs,omitempty"`
	Edits     bool      `json:"edits,omitempty"` // it brings an operator's update
	Outcome   *outcome  `json:"outcome,omitempty"`
	Erased    bool      `json:"erased,omitempty"` // it was rolled back

	turn   graph.Turn      // only its Request, until it is taken
	input  json.RawMessage // while it is queued
	queued bool
	active bool   // it is being driven
	undo   string // the request of a rollback that has yet to be made
}

// The ways to cancel a run, which are also multitask strategies.
const (
	stopInterrupt = "interrupt"
	stopRollback  = "rollback"
)

type taskKind string

const (
	taskAttend   taskKind = ""         // stand for what the graph has underway
	taskInput    taskKind = "input"    // begin a turn
	taskAnswer   taskKind = "answer"   // answer questions
	taskContinue taskKind = "continue" // pass a breakpoint, or try again
	taskDismiss  taskKind = "dismiss"  // give up a paused turn
	taskStop     taskKind = "stop"     // cancel another run; it is none itself
)

// A task is what a run does. All of it has been checked against the caller's role.
type task struct {
	Kind    taskKind                   `json:"kind,omitempty"`
	Input   patch                      `json:"input,omitempty"`
	Update  patch                      `json:"update,omitempty"`
	Answers map[string]json.RawMessage `json:"answers,omitempty"`
	From    *int64                     `json:"from,omitempty"` // the checkpoint to fork
	Repeat  bool                       `json:"repeat,omitempty"`

	Before    []string  `json:"before,omitempty"`
	After     []string  `json:"after,omitempty"`
	Steps     int       `json:"steps,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
}

// The statuses of a finished run.
const (
	statusSuccess     = "success"
	statusError       = "error"
	statusInterrupted = "interrupted"
)

type outcome struct {
	Status     string           `json:"status"`
	At         time.Time        `json:"at"`
	Checkpoint int64            `json:"checkpoint,omitempty"`
	Paused     bool             `json:"paused,omitempty"`
	Questions  []graph.Question `json:"questions,omitempty"`
	Fault      *fault           `json:"fault,omitempty"`
}

// A fault is why a run failed.
type fault struct {
	Name    string `json:"name"`
	Message string `json:"message"`          // for anyone
	Detail  string `json:"detail,omitempty"` // for operators
	Status  int    `json:"status,omitempty"` // of HTTP, if the run was refused before it began
}

func (f *fault) text(operator bool) string {
	if operator && f.Detail != "" {
		return f.Detail
	}
	return f.Message
}

func (f *fault) view(operator bool) object {
	return object{"error": f.Name, "message": f.text(operator)}
}

// failureOf describes a Failed or Blocked thread.
func failureOf(snap snapshot) *fault {
	f := &fault{Name: "Error", Message: "The run failed. An operator can see why."}
	if snap.failure == nil {
		return f
	}
	switch f.Detail = snap.failure.Message; {
	case snap.status == graph.Blocked:
		f.Name, f.Message = "OutcomeUnknownError", "It is not known whether an action took effect. An operator has to check."
		for _, e := range snap.effects {
			if e.Status == graph.EffectUnknown {
				f.Detail = strings.TrimPrefix(e.Error+": "+howToResolve(e), ": ")
			}
		}
	case errors.Is(snap.failure, graph.ErrStepLimit):
		f.Name, f.Message = "GraphRecursionError", "The run reached its limit of steps."
	}
	return f
}

func newRunID() string { return uuid.Must(uuid.NewV7()).String() }

// outcomeOf says how a run ended that left its thread so.
func (r *run) outcomeOf(snap snapshot) *outcome {
	o := &outcome{Status: statusSuccess, At: r.turn.Stopped.UTC(), Checkpoint: snap.checkpoint}
	dropped := r.turn.Run == 0
	switch {
	case dropped && snap.failure != nil:
		o.Status, o.Fault = statusError, r.refusal(snap.failure)
	case snap.status == graph.Cancelled && (dropped || r.Kind != taskDismiss):
		o.Status = statusInterrupted
	case snap.status == graph.Failed || snap.status == graph.Blocked:
		o.Status, o.Fault = statusError, failureOf(snap)
	case snap.status == graph.Waiting:
		o.Paused, o.Questions = true, snap.questions
	}
	return o
}

// refusal describes why the graph did not take the run.
func (r *run) refusal(why *graph.Failure) *fault {
	if known := explain(consent(why, r.Operator)); known != nil {
		return &fault{Name: "RefusedError", Message: known.message, Status: known.status}
	}
	return failureOf(snapshot{failure: why})
}

func (r *run) status() string {
	switch {
	case r.Outcome != nil:
		return r.Outcome.Status
	case r.active:
		return "running"
	}
	return "pending"
}

func (r *run) view(thread string) object {
	v := object{
		"run_id": r.ID, "thread_id": thread, "assistant_id": assistantID(r.Graph), "status": r.status(),
		"metadata": object{}, "kwargs": object{"stream_mode": orEmpty(r.Modes)}, "multitask_strategy": r.Strategy,
		"created_at": r.Created, "updated_at": r.Created,
	}
	if r.Metadata != nil {
		v["metadata"] = r.Metadata
	}
	if r.Outcome != nil {
		v["updated_at"] = r.Outcome.At
	}
	return v
}
