package graph

import (
	"context"

	"github.com/belay-go/belay/internal/engine"
)

// Listener receives a graph's events. It is never called concurrently, and runs
// wait for it, so it must be quick and must not run or cancel threads itself.
type Listener func(context.Context, Event)

type (
	// Event is something that happened in a run. Each has Kind, Time, Graph, Thread,
	// Run and RunID, and one about a node or a call has Step, Unit, Name, Node and
	// Path. Its kind says which other fields are set.
	Event = engine.Event
	// EventKind says what happened.
	EventKind = engine.EventKind
	// Unit is the sort of work that an event is about.
	Unit = engine.Unit
	// Change is one edit to a state. Its fields are Path, as in Messages[3].Text, Op
	// (set, delete, append or splice) and Value.
	Change = engine.Change
)

// The kinds of event. One that reports a commit is sent after it.
const (
	RunStarted     = engine.RunStarted     // a driver took the run, new or resumed
	RunStopped     = engine.RunStopped     // it left: Status, Err, Duration, Checkpoint
	Checkpointed   = engine.Checkpointed   // the input or a step, of a child if Path is set: Checkpoint, Next, Changes
	NodeFinished   = engine.NodeFinished   // Next, Changes; Err if Next is a fallback
	AttemptStarted = engine.AttemptStarted // Attempt, MaxAttempts; for a Send, Effect
	AttemptEnded   = engine.AttemptEnded   // also Duration, Notes and Err, which is an ErrPaused if it did not fail
	Retrying       = engine.Retrying       // Attempt of MaxAttempts failed with Err; the next follows after Wait
	TimedOut       = engine.TimedOut       // Err is a *TimeoutError
	Abandoned      = engine.Abandoned      // the function ignores its context, and was left running
	EffectChanged  = engine.EffectChanged  // Effect
	Asked          = engine.Asked          // Question, for each that is open when the run stops
	BreakerChanged = engine.BreakerChanged // Breaker
	Token          = engine.Token          // Data, from EmitToken
	Withdrawn      = engine.Withdrawn      // the tokens of this attempt, and of Try calls in it, are void
	Custom         = engine.Custom         // Data, from Emit
)

// The units of work.
const (
	UnitNode   = engine.UnitNode
	UnitItem   = engine.UnitItem   // of an Each
	UnitCall   = engine.UnitCall   // a Memo, Try or Cache
	UnitGraph  = engine.UnitGraph  // a child graph
	UnitEffect = engine.UnitEffect // a Send
	UnitCheck  = engine.UnitCheck  // an effect's Check
)

// Emit sends data to the run's stream and listeners, as a Custom event. It is sent
// again if the node runs again. Follow gets it as JSON, unless it has a method Unstored().
func Emit[T any](ctx context.Context, data T) { engine.Emit(ctx, Custom, data) }

// EmitToken sends a piece of partial output, as a Token event. If the attempt
// fails or pauses, a Withdrawn event follows.
func EmitToken[T any](ctx context.Context, data T) { engine.Emit(ctx, Token, data) }
