package graph

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// ToolCall is something that a model has asked for, and may ask for again by mistake.
// Package node makes one for each call of a tool that may write.
type ToolCall struct {
	// ID is what Recall and Confirms know it by. It is the same on every attempt.
	ID       string
	Tool     string
	Formerly []string // the tool's earlier names
	// Arguments holds one or more canonical forms of the arguments. Two calls of a tool
	// are equal if they share one.
	Arguments []json.RawMessage
	// Repeatable says that an equal call is a new one.
	Repeatable bool
	// Confirms is the ID of an equal call that was Stale. This one then goes ahead, once.
	Confirms string
}

type (
	// Served is how a ToolCall stands. Its fields are Repeat, Stale, the effects made Within
	// it, and the Earlier ones that it was told of or took over. Within Serve, Recall also
	// sets Questioned, if Ask was called directly within an equal call of this turn.
	Served = engine.Served
	// Repeat is why a ToolCall gets earlier effects in place of a new result.
	Repeat = decide.RepeatKind
)

// The reasons for that.
const (
	// RepeatDone follows an equal call that has succeeded, in this turn or in abandoned work.
	RepeatDone = decide.Done
	// RepeatInDoubt follows an equal call that is in doubt.
	RepeatInDoubt = decide.Doubtful
	// RepeatOvertaken follows a write of the same name, which was unknown when the model
	// asked and has turned out to be applied.
	RepeatOvertaken = decide.Overtaken
	// RepeatUnderway follows an equal call that has made some of its own effects, and is paused.
	RepeatUnderway = decide.Underway
)

// Serve runs fn for a tool call, and counts the effects within it as that call's. If the
// call is a repeat, fn is not run or its effects return an error, and Serve returns nil.
// Call it once in a node or an item.
//
// An effect that fn makes itself, and not within another call, is the tool's whole write.
// If its Send fails with an error of resilience.ClassAnswer, or a status that is no
// outage, it is EffectInDoubt, and Do returns that error.
func Serve(ctx context.Context, call ToolCall, fn func(context.Context) error) (Served, error) {
	c := decide.Call{
		Call:     journal.Call{Ref: call.ID, Tool: call.Tool},
		Formerly: call.Formerly, Repeatable: call.Repeatable,
	}
	if err := checkName("a tool call's ID", call.ID); err != nil {
		return Served{}, err
	}
	for _, form := range call.Arguments {
		c.Digests = append(c.Digests, journal.Digest(form))
	}
	c.Digests = slices.Compact(c.Digests)
	return engine.Serve(ctx, c, call.Confirms, fn)
}

// Recall returns the effects of the running thread's ToolCall with this ID. With no ID,
// Within is the effects that the running node or item has begun or taken over so far.
func Recall(ctx context.Context, id string) Served { return engine.Recall(ctx, id) }

// Abandon says that the running node goes on without the result of its Call with this
// id, as it would after an error. The child's effects are then unclaimed. With no id, it
// says that the turn will have no whole answer, and so the effects of its ToolCalls are.
func Abandon(ctx context.Context, id string) { engine.Abandon(ctx, id) }
