package graphtest

import "github.com/belay-go/belay/graph"

// Case is a graph and one run of it.
type Case[S any] struct {
	Builder *graph.Builder[S]
	Options []graph.CompileOption
	Input   func(*S)

	// Answer answers the run's questions. Without it, a trial ends at the first.
	Answer func(graph.Question) any

	// Check, if set, is called at the end of each trial to look at the outside
	// world, such as how many refunds a fake shop has made.
	Check func(graph.Snapshot[S]) error

	// Sample, if set, is how many seeded random trials to make, in place of all.
	// For Crashes, each has up to three crashes.
	Sample int
}
