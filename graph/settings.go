package graph

import (
	"context"
	"time"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// CompileOption configures a compiled graph. A child graph runs under its
// parent's lease, budget, breakers and listeners, not its own.
type CompileOption func(*settings)

type settings struct {
	engine.Shared
	lease      time.Duration
	replay     time.Duration
	parallel   int
	rules      []state.Rule
	migrations []any // each an engine.Migration[S], or an error
}

const (
	defaultLease = 15 * time.Second
	minLease     = time.Millisecond
)

// Lease sets how long a silent driver keeps its thread before another may take
// over. The default is 15 s. The runtime renews it, however long a node runs.
func Lease(d time.Duration) CompileOption { return func(s *settings) { s.lease = d } }

// Replay sets how long the tokens and custom events of the runs that Work drives are kept for
// Follow. The default is an hour.
func Replay(d time.Duration) CompileOption { return func(s *settings) { s.replay = d } }

// MaxParallel bounds how many nodes of one step run at once. By default all do.
func MaxParallel(n int) CompileOption { return func(s *settings) { s.parallel = n } }

// Budget bounds each run's retries, over all its nodes and calls, and the time
// for which it is driven. No retry starts after 80% of that time, and at its end
// the running node times out. A Fallback that is taken so late gets the time once
// more, without retries.
func Budget(b resilience.Budget) CompileOption { return func(s *settings) { s.Budget = b } }

// ShareBreakers keeps the graph's circuits in set, which other graphs can share.
func ShareBreakers(set *resilience.Breakers) CompileOption {
	return func(s *settings) { s.Breakers = set }
}

// Merge settles parallel changes to the field at path, such as "Order.Tags".
// Base is its value before the step, a what the earlier nodes made of it, and b
// what the next node made of it.
func Merge[V any](path string, merge func(base, a, b V) (V, error)) CompileOption {
	return func(s *settings) { s.rules = append(s.rules, state.NewRule(path, merge)) }
}

// Migrate converts stored states that no longer fit S, and do fit Old. Migrations
// are tried in the order given, and each must lead straight to the current type.
// A thread is converted for good when it is next written.
func Migrate[Old, S any](convert func(Old) (S, error)) CompileOption {
	return func(s *settings) {
		if m, err := engine.NewMigration(convert); err != nil {
			s.migrations = append(s.migrations, err)
		} else {
			s.migrations = append(s.migrations, m)
		}
	}
}

// Listen sends the events of all the graph's runs to each listener.
func Listen(listeners ...Listener) CompileOption {
	return func(s *settings) {
		for _, l := range listeners {
			if l != nil {
				s.Listeners.Add(l)
			}
		}
	}
}

// Trace lets a tracer derive the context of each run and attempt, from its
// RunStarted or AttemptStarted event. Nodes get that context, and so do listeners
// for the events within it, up to RunStopped or AttemptEnded.
func Trace(start func(context.Context, Event) context.Context) CompileOption {
	return func(s *settings) { s.Tracers = append(s.Tracers, start) }
}
