package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/plan"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// Start and End are where a run enters and leaves a graph.
const (
	Start = "__start__"
	End   = "__end__"
)

// Graph is a compiled graph. It never changes.
type Graph[S any] struct {
	Name       string
	Codec      *state.Codec[S]
	Rules      []state.Rule
	Migrations []Migration[S]
	Nodes      []*Node[S]          // Start, then as declared
	ByName     map[string]*Node[S] // former names too
	Planner    *plan.Planner
	Parallel   int // nodes at once, or 0 for all
}

// Node is a node of a Graph, with what follows it.
type Node[S any] struct {
	Policy
	Name    string
	Index   int
	Fn      func(context.Context, *S) error
	To      []string // always triggered
	Pick    func(context.Context, *S) ([]string, error)
	Choices []string
}

// Policy is how a node, an item, a call or an effect is attempted.
type Policy struct {
	Timeout, Idle time.Duration
	Retry         resilience.Retry
	Breaker       *resilience.Breaker

	// Only for a node.
	Fallback, OnUnknown string
	TakesSteering       bool
	AtMostOnce          bool
	Formerly            []string
}

// retryable reports whether err is worth another attempt. It is not if Retry.If panics.
func (p *Policy) retryable(err error) bool {
	worth, _ := protect(nil, func(*attempt) (bool, error) { return !permanent(err) && p.Retry.Retryable(err), nil })
	return worth
}

// Owns refuses a thread of another graph than the one named.
func Owns(name, stored string) error {
	if stored != name {
		return fmt.Errorf("%w: it belongs to graph %q, not %q", decide.ErrMismatch, stored, name)
	}
	return nil
}
