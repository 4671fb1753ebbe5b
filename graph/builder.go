package graph

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/engine"
)

// Start and End are where a run enters and leaves a graph.
const (
	Start = engine.Start
	End   = engine.End
)

// NodeFunc is a node. It edits its private copy of the state, and the changes are
// committed if it returns nil.
type NodeFunc[S any] func(ctx context.Context, state *S) error

// Builder declares a graph whose state is an S. Its methods never fail: Compile
// reports all mistakes together.
type Builder[S any] struct {
	name     string
	defaults []NodeOption
	nodes    []nodeDecl[S]
	edges    []edgeDecl[S]
	wrappers []func(NodeFunc[S]) NodeFunc[S]
	mistakes []error
}

type nodeDecl[S any] struct {
	name string
	fn   NodeFunc[S]
	opts []NodeOption
}

type router[S any] func(context.Context, *S) ([]string, error)

type edgeDecl[S any] struct {
	from string
	to   []string
	pick router[S] // nil for plain edges
}

// New starts a graph. The name is stored with its threads. The options are the
// defaults of all its nodes.
func New[S any](name string, defaults ...NodeOption) *Builder[S] {
	return &Builder[S]{name: name, defaults: defaults}
}

// Node adds a node. Parallel nodes' changes merge in the order of these calls.
func (b *Builder[S]) Node(name string, fn NodeFunc[S], opts ...NodeOption) {
	b.nodes = append(b.nodes, nodeDecl[S]{name, fn, opts})
}

// Edge triggers each of to when from has finished.
func (b *Builder[S]) Edge(from string, to ...string) {
	b.edges = append(b.edges, edgeDecl[S]{from: from, to: slices.Clone(to)})
}

// Route triggers the one of to that pick names when from has finished. Pick sees
// the state as from left it, and its own edits are dropped.
func (b *Builder[S]) Route(from string, pick func(context.Context, *S) (string, error), to ...string) {
	if pick == nil {
		b.RouteMany(from, nil, to...)
		return
	}
	b.RouteMany(from, func(ctx context.Context, s *S) ([]string, error) {
		name, err := pick(ctx, s)
		return []string{name}, err
	}, to...)
}

// RouteMany is Route for any number of nodes, which run in parallel.
func (b *Builder[S]) RouteMany(from string, pick func(context.Context, *S) ([]string, error), to ...string) {
	if pick == nil {
		b.Fail(fmt.Errorf("the route from %q has no function", from))
	}
	b.edges = append(b.edges, edgeDecl[S]{from, slices.Clone(to), pick})
}

// Wrap puts middleware around every node of the graph, whenever it is added. The
// first is outermost.
func (b *Builder[S]) Wrap(middleware func(next NodeFunc[S]) NodeFunc[S]) {
	b.wrappers = append(b.wrappers, middleware)
}

// Fail adds err, unless it is nil, to the mistakes that Compile reports. It is
// for functions that build a graph from a configuration.
func (b *Builder[S]) Fail(err error) {
	if err != nil {
		b.mistakes = append(b.mistakes, err)
	}
}
