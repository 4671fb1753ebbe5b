package engine

import (
	"encoding/json"
	"log/slog"
	"time"

	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// EventKind says what happened, and so which fields of an Event are set.
type EventKind string

// The kinds of event, which package graph describes.
const (
	RunStarted     EventKind = "run_started"
	RunStopped     EventKind = "run_stopped"
	Checkpointed   EventKind = "checkpointed"
	NodeFinished   EventKind = "node_finished"
	AttemptStarted EventKind = "attempt_started"
	AttemptEnded   EventKind = "attempt_ended"
	Retrying       EventKind = "retrying"
	TimedOut       EventKind = "timed_out"
	Abandoned      EventKind = "abandoned"
	EffectChanged  EventKind = "effect_changed"
	Asked          EventKind = "asked"
	BreakerChanged EventKind = "breaker_changed"
	Token          EventKind = "token"
	Withdrawn      EventKind = "withdrawn"
	Custom         EventKind = "custom"
)

// Unit is the sort of work that an event is about.
type Unit string

// The units of work.
const (
	UnitNode   Unit = "node"
	UnitItem   Unit = "item"
	UnitCall   Unit = "call"
	UnitGraph  Unit = "graph"
	UnitEffect Unit = "effect"
	UnitCheck  Unit = "check"
)

// Event is something that happened in a run.
type Event struct {
	Kind   EventKind
	Time   time.Time
	Graph  string
	Thread string
	Run    int    // the thread's turns count from 1
	RunID  string // 32 hex digits: the same after a resume, and unique to the run
	Step   int

	Unit Unit   // empty for the run as a whole
	Name string // of the node or effect, or the call's id
	Node string // the nearest node
	Path string // as in "research/sum[3]"

	Attempt, MaxAttempts int
	Wait, Duration       time.Duration
	Err                  error
	Notes                []slog.Attr
	Status               Status
	Checkpoint           int64
	Next                 []string
	Effect               *EffectRecord
	Question             *Question
	Breaker              *resilience.BreakerStatus
	Data                 any // in a Stream, a Checkpointed event has a pointer to its graph's state here

	delta []byte
}

// Changes returns what the node or step did to the state.
func (e Event) Changes() []Change { return Changes(e.delta) }

// Change is one edit to a state.
type Change struct {
	Path  string          `json:"path"` // as in Messages[3].Text
	Op    string          `json:"op"`   // set, delete, append or splice
	Value json.RawMessage `json:"value,omitempty"`
}

// Changes lists the edits in a delta.
func Changes(delta []byte) []Change {
	edits, _ := state.Edits(delta) // the bytes passed a checksum, and are only shown here
	var list []Change
	for _, e := range edits {
		list = append(list, Change{e.Path, e.Op, e.Value})
	}
	return list
}
