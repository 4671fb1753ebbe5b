package engine

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Status is where a thread's run stands.
type Status string

// EffectStatus is what is known of an effect.
type EffectStatus string

// EffectRecord is an entry of a thread's ledger.
type EffectRecord struct {
	Name       string          `json:"name"`
	ID         string          `json:"id"`
	Key        string          `json:"key"`
	Path       string          `json:"path"`
	Run        int             `json:"run"`
	Step       int             `json:"step"`
	Status     EffectStatus    `json:"status"`
	Attempts   int             `json:"attempts"`
	Started    time.Time       `json:"started"`
	Updated    time.Time       `json:"updated"`
	Input      json.RawMessage `json:"input,omitempty"`
	Result     json.RawMessage `json:"result,omitempty"`
	Error      string          `json:"error,omitempty"`    // of its last send
	Checked    bool            `json:"checked,omitempty"`  // a Check confirmed it
	Resolved   bool            `json:"resolved,omitempty"` // its status comes from Resolve
	Idempotent bool            `json:"idempotent,omitempty"`
	Undone     bool            `json:"undone,omitempty"`
}

// ViewEffect returns an entry as users see it.
func ViewEffect(e *journal.Effect) EffectRecord {
	r := EffectRecord{
		Name: e.Intent.Name, ID: e.Intent.ID, Key: e.Key, Path: e.Intent.Path, Run: e.Run, Step: e.Step,
		Status: EffectStatus(e.Status), Attempts: e.Sends, Started: journal.Time(e.Started), Updated: journal.Time(e.Updated),
		Checked: e.Checked, Resolved: e.Resolved, Undone: e.Undone, Idempotent: e.Intent.Idempotent,
	}
	if e.Failure != nil {
		r.Error = e.Failure.Message
	}
	if e.Intent.Shape != nil { // the bytes passed a checksum, and are only shown here
		r.Input, _ = state.JSON(e.Intent.Input)
		if e.Status == journal.EffectSucceeded {
			r.Result, _ = state.JSON(e.Result)
		}
	}
	return r
}

// Question is a question that a run is waiting on.
type Question struct {
	ID      string          `json:"id"`   // unique in its thread, and what Answer takes
	Name    string          `json:"name"` // the id given to Ask
	Node    string          `json:"node"`
	Path    string          `json:"path"`
	Payload json.RawMessage `json:"payload"`
	Schema  json.RawMessage `json:"schema"` // the JSON Schema of the answer
	Asked   time.Time       `json:"asked"`
	Expires time.Time       `json:"expires,omitzero"`
	ForUser bool            `json:"for_user"` // the end user may answer it; else only an operator
}

// OpenQuestions returns the questions that a run is waiting on.
func OpenQuestions(t *journal.Thread) []Question {
	var open []Question
	schemas := map[string]json.RawMessage{}
	for s := range t.Root.Current() {
		if !s.Asking() {
			continue
		}
		q := s.Question
		schema, ok := schemas[string(q.Shape)]
		if !ok {
			schema, _ = state.Schema(q.Shape) // a question can be shown without one
			schemas[string(q.Shape)] = schema
		}
		open = append(open, Question{
			ID: q.ID, Name: s.Name, Node: s.Node(), Path: s.Path(), Payload: bytes.Clone(q.Payload), Schema: schema,
			Asked: journal.Time(q.At), Expires: journal.Time(q.Expires), ForUser: q.ForUser,
		})
	}
	return open
}
