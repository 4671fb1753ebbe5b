package graph

import (
	"context"
	"log/slog"
	"maps"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
)

// Place is where in a run a function is being called.
type Place struct {
	Thread  string
	Graph   string
	Labels  map[string]string
	Run     int // the thread's turns count from 1
	Step    int
	Node    string
	Path    string           // of the node, item or call, as in "research/sum[3]"
	Attempt int              // from 1; in a Send, above 1 means a repeat
	Items   checkpoint.Items // the store's key-value side
	Steered bool             // a turn has joined the run just before this visit
	Meta    []byte           // of the latest turn that the run took, from its Terms
}

// Here returns the place of ctx. It is zero outside a run.
func Here(ctx context.Context) Place {
	var p Place
	engine.View(ctx, func(r engine.Running) {
		p = Place{
			Thread: r.ID, Graph: r.Graph, Labels: maps.Clone(r.Labels), Run: r.Run.Number, Step: r.Root.Frame.Step + 1,
			Node: r.Scope.Node(), Path: r.Scope.Path(), Attempt: r.Attempt, Items: r.Items, Meta: r.Run.Meta,
		}
		if v := r.Scope.Visit(); v != nil {
			p.Steered = v.Steered
		}
	})
	return p
}

// IdempotencyKey returns a key for the running node, item or call. It is the same
// on every attempt and after a restart, and differs between visits, items, forks
// and threads. In a Send it is the effect's key. It is empty outside a node.
func IdempotencyKey(ctx context.Context) string { return engine.IdempotencyKey(ctx) }

// Cause returns, as a *Failure, the error that led to the running node by way of
// Fallback or OnUnknown. It is nil if the node was reached by an edge.
func Cause(ctx context.Context) (cause error) {
	engine.View(ctx, func(r engine.Running) {
		if v := r.Scope.Visit(); v != nil && v.Cause != nil {
			cause = engine.ViewFailure(v.Cause)
		}
	})
	return cause
}

// Heartbeat tells the idle timeouts around ctx that work is going on.
func Heartbeat(ctx context.Context) { engine.Heartbeat(ctx) }

// Annotate adds facts to the current attempt. They appear in its AttemptEnded
// event, and in the scene of a timeout within it.
func Annotate(ctx context.Context, notes ...slog.Attr) { engine.Annotate(ctx, notes...) }

// Spend adds amount to the run's counter of this name, and returns the total.
// Counters span child graphs, survive restarts, and count failed attempts too, so
// they suit budgets such as tokens. An amount is stored with the next commit.
func Spend(ctx context.Context, name string, amount int64) int64 {
	return engine.Spend(ctx, name, amount)
}
