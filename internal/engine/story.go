package engine

import (
	"slices"
	"strconv"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Retell folds a record into t, and returns the events that its driver sent for it, as far as
// the log shows them. Checkpointed is called with each such event as soon as t is at it.
func Retell(thread string, t *journal.Thread, r checkpoint.Record, checkpointed func(*Event, journal.Op) error) ([]Event, error) {
	var events []Event
	first := t.Seq == 0
	err := t.FoldWith(r, func(op journal.Op, apply func() error) error {
		told := before(t, op)
		if err := apply(); err != nil {
			return err
		}
		for _, e := range append(told, after(t, op)...) {
			e = inRun(thread, t, e)
			if e.Kind == Checkpointed && e.Path == "" {
				if err := checkpointed(&e, op); err != nil {
					return err
				}
			}
			events = append(events, e)
		}
		return nil
	})
	if err == nil && first && events == nil && t.Status != "" { // a snapshot, for all that was pruned
		for _, e := range stopped(t, &journal.Stop{Status: t.Status, Failure: t.Failure}) {
			events = append(events, inRun(thread, t, e))
		}
	}
	return events, err
}

// Resting returns a RunStopped that says how a thread stands.
func Resting(thread string, t *journal.Thread) Event {
	return inRun(thread, t, Event{Kind: RunStopped, Status: Status(t.Status), Checkpoint: t.Head, Err: failureOf(t.Failure)})
}

func inRun(thread string, t *journal.Thread, e Event) Event {
	e.Graph, e.Thread, e.Run, e.RunID = t.Graph, thread, t.Run.Number, runID(t)
	if e.Time.IsZero() {
		e.Time = journal.Time(t.HeadAt)
	}
	return e
}

func runID(t *journal.Thread) string { return t.Key("run", strconv.Itoa(t.Run.Number)) }

// before returns the events of op that need the scopes which it ends.
func before(t *journal.Thread, op journal.Op) (events []Event) {
	switch op := op.(type) {
	case *journal.Step:
		frame := t.Scope(op.Scope)
		if frame == nil {
			return nil
		}
		for _, v := range frame.Children {
			if !v.Routed && v.Name != Start {
				events = append(events, about(v, Event{Kind: NodeFinished, Time: journal.Time(op.At), Next: journal.Nodes(op.Plan.Next), delta: op.Delta}))
			}
		}
	case *journal.Crash:
		return []Event{{Kind: Withdrawn, Time: journal.Time(op.At)}}
	}
	return events
}

// after returns the events of an operation that has been applied.
func after(t *journal.Thread, op journal.Op) []Event {
	started := Event{Kind: RunStarted, Status: Status(journal.Running)}
	checkpointed := func(at int64, step int, delta []byte, next []string) Event {
		return Event{Kind: Checkpointed, Time: journal.Time(at), Step: step, Checkpoint: t.Head, Next: next, delta: delta}
	}
	switch op := op.(type) {
	case *journal.Begin:
		return []Event{started, checkpointed(op.At, 0, op.Delta, journal.Nodes(op.Plan.Next))}
	case *journal.Fork:
		return []Event{started, checkpointed(op.At, op.Step, nil, journal.Nodes(op.Plan.Next))}
	case *journal.Drive:
		return []Event{started}
	case *journal.Step:
		s := t.Scope(op.Scope)
		e := about(s, checkpointed(op.At, op.Number, op.Delta, journal.Nodes(op.Plan.Next)))
		if s != nil && s != t.Root {
			e.Data = childState{s.Frame.Base, slices.Clone(s.Frame.Deltas)}
		}
		return []Event{e}
	case *journal.Edit:
		return []Event{about(t.Scope(op.Scope), checkpointed(op.At, op.Step, op.Delta, op.Next))}
	case *journal.Result:
		if v := t.Scope(op.Scope); op.Routed && v.Name != Start {
			return []Event{about(v, Event{Kind: NodeFinished, Next: slices.Clone(op.Next), Err: failureOf(op.Failure), delta: v.Value})}
		}
	case *journal.Fail:
		if op.RetryAt != 0 {
			wait := journal.Time(op.RetryAt).Sub(journal.Time(op.At))
			return []Event{about(t.Scope(op.Scope), Event{Kind: Retrying, Time: journal.Time(op.At), Attempt: op.Failure.Attempt, Wait: wait, Err: ViewFailure(&op.Failure)})}
		}
	case *journal.Send:
		return effectChanged(t, op.Key, op.At)
	case *journal.Outcome:
		return effectChanged(t, op.Key, op.At)
	case *journal.Stop:
		return stopped(t, op)
	}
	return nil
}

// A childState is the state of a child graph, whose type a follower does not have.
type childState struct {
	base   []byte
	deltas [][]byte
}

func (c childState) MarshalJSON() ([]byte, error) {
	data, err := state.Squash(c.base, c.deltas)
	if err != nil {
		return nil, err
	}
	return state.JSON(data)
}

func about(s *journal.Scope, e Event) Event {
	place(s, &e)
	return e
}

// failureOf is ViewFailure for a field of type error, which must be nil if f is.
func failureOf(f *journal.Failure) error {
	if f == nil {
		return nil
	}
	return ViewFailure(f)
}

func effectChanged(t *journal.Thread, key string, at int64) []Event {
	e := ViewEffect(t.Effect(key))
	return []Event{{Kind: EffectChanged, Time: journal.Time(at), Unit: UnitEffect, Name: e.Name, Path: e.Path, Step: e.Step, Attempt: e.Attempts, Effect: &e}}
}

// stopped leaves out the stops after which a run goes on by itself.
func stopped(t *journal.Thread, op *journal.Stop) (events []Event) {
	if !decide.Rests(op.Status) {
		return nil
	}
	at := journal.Time(op.At)
	for _, q := range OpenQuestions(t) {
		events = append(events, Event{Kind: Asked, Time: at, Node: q.Node, Path: q.Path, Name: q.Name, Question: &q})
	}
	return append(events, Event{Kind: RunStopped, Time: at, Status: Status(op.Status), Checkpoint: t.Head, Err: failureOf(op.Failure)})
}

// Said returns the event of a frame, whose Data is given.
func Said(thread string, t *journal.Thread, f *feed.Frame, data any) Event {
	return Event{
		Kind: EventKind(f.Kind), Time: journal.Time(f.At), Graph: t.Graph, Thread: thread, Run: t.Run.Number, RunID: runID(t),
		Step: f.Step, Node: f.Node, Path: f.Path, Attempt: f.Attempt, Data: data,
	}
}
