package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// Status is where a thread's run stands.
type Status string

// EffectStatus is what is known of an effect.
type EffectStatus string

// EffectRecord is an entry of a thread's ledger.
type EffectRecord struct {
	Name       string           `json:"name"`
	ID         string           `json:"id"`
	Key        string           `json:"key"`
	Path       string           `json:"path"`
	Run        int              `json:"run"`
	Step       int              `json:"step"`
	Status     EffectStatus     `json:"status"`
	Attempts   int              `json:"attempts"`
	Started    time.Time        `json:"started"`
	Updated    time.Time        `json:"updated"`
	Input      json.RawMessage  `json:"input,omitempty"`
	Result     json.RawMessage  `json:"result,omitempty"`
	Error      string           `json:"error,omitempty"`    // of its last send
	Class      resilience.Class `json:"class,omitempty"`    // of that error
	Tool       bool             `json:"tool,omitempty"`     // it is a whole call of a model's tool
	Note       string           `json:"note,omitempty"`     // what a person should do about it
	Checked    bool             `json:"checked,omitempty"`  // a Check confirmed it
	Resolved   bool             `json:"resolved,omitempty"` // its status comes from Resolve
	Idempotent bool             `json:"idempotent,omitempty"`
	Undone     bool             `json:"undone,omitempty"`
	Unclaimed  bool             `json:"unclaimed,omitempty"` // its work was abandoned, and an equal request will take it over
}

// ViewEffect returns an entry as users see it.
func ViewEffect(e *journal.Effect) EffectRecord {
	r := EffectRecord{
		Name: e.Intent.Name, ID: e.Intent.ID, Key: e.Key, Path: e.Intent.Path, Run: e.Run, Step: e.Step,
		Status: EffectStatus(e.Status), Attempts: e.Sends, Started: journal.Time(e.Started), Updated: journal.Time(e.Updated),
		Checked: e.Checked, Resolved: e.Resolved, Undone: e.Undone, Idempotent: e.Intent.Idempotent,
		Tool: e.Intent.Tool, Unclaimed: e.Unclaimed != 0 && e.MayStand(),
	}
	if e.Failure != nil {
		r.Error, r.Class = e.Failure.Message, resilience.Class(e.Failure.Class)
	}
	if e.TurnedAway {
		r.Note = turnedAwayNote
	}
	if !e.Intent.IsNode() { // the bytes passed a checksum, and are only shown here
		r.Input, _ = state.JSON(e.Intent.Input)
		if e.Status == journal.EffectSucceeded {
			r.Result, _ = state.JSON(e.Result)
		}
	}
	return r
}

// minShared is the length from which a ledger's view is too dear to make for every turn.
const minShared = 256

// ViewLedger returns a ledger as users see it. It extends an earlier view, if that is long and
// still holds.
func ViewLedger(ledger []*journal.Effect, earlier []EffectRecord) []EffectRecord {
	view := earlier
	if len(view) < minShared || !slices.EqualFunc(view, ledger[:len(view)], shows) {
		view = nil
	}
	view = slices.Grow(view, len(ledger)-len(view))
	for _, e := range ledger[len(view):] {
		view = append(view, ViewEffect(e))
	}
	return view
}

// shows reports whether r is e as it now stands.
func shows(r EffectRecord, e *journal.Effect) bool {
	return r.Key == e.Key && r.Status == EffectStatus(e.Status) && r.Attempts == e.Sends && r.Updated.Equal(journal.Time(e.Updated)) &&
		r.Undone == e.Undone && r.Unclaimed == (e.Unclaimed != 0 && e.MayStand()) && (r.Note != "") == e.TurnedAway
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
	// Fields holds the JSON Schemas that fields of the answer must fit too.
	Fields map[string]json.RawMessage `json:"fields,omitempty"`
}

// CheckFields returns what is wrong with the fields of an answer that have a schema in
// Fields. Such a field may be left out, and its values may be typed as text.
func (q Question) CheckFields(answer json.RawMessage) error {
	var fields map[string]json.RawMessage
	if len(q.Fields) == 0 || json.Unmarshal(answer, &fields) != nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(q.Fields)) {
		value := string(fields[name])
		if value == "" || value == "null" {
			continue
		}
		shape, err := schema.Parse(q.Fields[name])
		if err == nil {
			_, err = shape.AcceptTyped(value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// OpenQuestions returns the questions that a run is waiting on.
func OpenQuestions(t *journal.Thread) []Question {
	var open []Question
	schemas := map[string]json.RawMessage{}
	for s := range t.Root.Current() {
		if !s.Asking() || decide.Awaiting(s) {
			continue
		}
		q := s.Question
		shown, ok := schemas[string(q.Shape)]
		if !ok {
			shown, _ = state.Schema(q.Shape) // a question can be shown without one
			schemas[string(q.Shape)] = shown
		}
		open = append(open, Question{
			ID: q.ID, Name: s.Name, Node: s.Node(), Path: s.Path(), Payload: bytes.Clone(q.Payload), Schema: shown,
			Asked: journal.Time(q.At), Expires: journal.Time(q.Expires), ForUser: q.ForUser, Fields: maps.Clone(q.Fields),
		})
	}
	return open
}
