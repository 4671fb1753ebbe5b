// Package outcome reads the end of an attempt out of an event, in one form for
// nodes, effects, tools and models.
package outcome

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// The kinds of work.
const (
	Node   = "node"
	Effect = "effect"
	Tool   = "tool"
	Model  = "model"
)

// Outcome is an attempt that succeeded or failed.
type Outcome struct {
	Kind, Name string
	Duration   time.Duration
	Err        error
}

// Of returns the outcome that e reports, if it reports one.
func Of(e graph.Event) (o Outcome, ok bool) {
	switch call, called := e.Data.(node.ModelCalled); {
	case called:
		o = Outcome{Model, call.Model, call.Duration, call.Err}
	case e.Kind != graph.AttemptEnded:
	case e.Unit == graph.UnitNode:
		o = Outcome{Node, e.Name, e.Duration, e.Err}
	case slices.ContainsFunc(e.Notes, slog.String("tool", e.Name).Equal):
		o = Outcome{Tool, e.Name, e.Duration, e.Err}
	case e.Unit == graph.UnitEffect:
		o = Outcome{Effect, e.Name, e.Duration, e.Err}
	}
	return o, o.Kind != "" && !Interrupted(o.Err)
}

// Fault reports whether a tool call failed through its service, and not through
// what was asked of it. A write in doubt is mostly the second, unless its error has a
// class that says otherwise, as a 429 or a 401 has.
func Fault(call node.ToolCalled) bool {
	if call.Outcome == node.ToolInDoubt {
		return call.Class != resilience.ClassAnswer && call.Class != resilience.ClassInvalidRequest && call.Class != resilience.ClassRefused
	}
	return call.Outcome == node.ToolUnavailable || call.Outcome == node.ToolUnknown
}

// Interrupted reports whether err says that work was paused or stopped, and so
// neither succeeded nor failed.
func Interrupted(err error) bool {
	return !errors.Is(err, graph.ErrOutcomeUnknown) &&
		(errors.Is(err, graph.ErrPaused) || errors.Is(err, graph.ErrCancelled) || errors.Is(err, context.Canceled))
}
