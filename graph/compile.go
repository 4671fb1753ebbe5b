package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/plan"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

// Graph is a compiled graph. It is safe for concurrent use. It also has the
// methods of [Threads], such as Cancel, Resolve, History and List, limited to its
// own threads.
type Graph[S any] struct {
	*Threads
	core     engine.Graph[S]
	settings *settings
	edges    []journal.Edge
	emits    map[string]func([]byte) (any, error) // by the name of a type
}

// Name returns the name given to New.
func (g *Graph[S]) Name() string { return g.graph }

// Breakers returns the state of the graph's circuits.
func (g *Graph[S]) Breakers() []resilience.BreakerStatus { return g.settings.Breakers.Status() }

// Compile checks the graph and binds it to a store, reporting every mistake at
// once. With a nil store, the graph can only be the child of a Call.
func (b *Builder[S]) Compile(store checkpoint.Store, opts ...CompileOption) (*Graph[S], error) {
	s := &settings{lease: defaultLease, replay: defaultReplay}
	for _, opt := range opts {
		opt(s)
	}
	c := compiler[S]{errs: slices.Clone(b.mistakes), Graph: &Graph[S]{
		Threads:  newThreads(store, b.name, s.lease),
		emits:    map[string]func([]byte) (any, error){"string": decodeAny[string]},
		settings: s,
		core:     engine.Graph[S]{Name: b.name, Rules: s.rules, Parallel: s.parallel, ByName: map[string]*engine.Node[S]{}},
	}}
	c.checkSettings()
	s.Breakers = cmp.Or(s.Breakers, new(resilience.Breakers))
	c.addNodes(b)
	c.addEdges(b)
	c.link()
	if c.errs != nil {
		return nil, fmt.Errorf("graph %q does not compile:\n%w", b.name, errors.Join(c.errs...))
	}
	return c.Graph, nil
}

type compiler[S any] struct {
	*Graph[S]
	errs []error
}

func (c *compiler[S]) fail(format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf(format, args...))
}

// checkName refuses what cannot be the name of a graph, node, call or request.
func checkName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: %s is empty", checkpoint.ErrInvalid, what)
	case len(name) > checkpoint.MaxID:
		return fmt.Errorf("%w: %s is %d bytes long, and the limit is %d", checkpoint.ErrInvalid, what, len(name), checkpoint.MaxID)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return fmt.Errorf("%w: %s %q is not valid text", checkpoint.ErrInvalid, what, name)
	}
	return nil
}

func (c *compiler[S]) checkSettings() {
	s := c.settings
	err := checkName("the graph's name", c.graph)
	if err != nil {
		c.fail("%w", err)
	}
	if s.lease < minLease {
		c.fail("the lease is %v, and must be at least %v", s.lease, minLease)
	}
	forRuns := s.Budget != resilience.Budget{} || s.Listeners.Any() || s.Tracers != nil || s.Breakers != nil || s.lease != defaultLease
	if c.store == nil && forRuns {
		c.fail("a child graph runs under its parent's Budget, Listen, Trace, Lease and ShareBreakers: give them to the parent, or a Timeout to the calling node")
	}
	if s.replay <= 0 {
		c.fail("Replay must be positive")
	}
	if s.parallel < 0 || s.Budget.Time < 0 || s.Budget.Retries < 0 {
		c.fail("MaxParallel or the budget is negative")
	}
	c.core.Codec, err = state.For[S]()
	if err == nil {
		err = c.core.Codec.Check(s.rules)
	}
	if err != nil {
		c.fail("the state: %w", err)
	}
	for _, m := range s.migrations {
		switch m := m.(type) {
		case engine.Migration[S]:
			c.core.Migrations = append(c.core.Migrations, m)
		case error:
			c.fail("a migration's old state: %w", m)
		default:
			c.fail("a migration does not return the state's type, %T", *new(S))
		}
	}
}

func (c *compiler[S]) addNodes(b *Builder[S]) {
	c.add(&engine.Node[S]{Name: Start, Policy: newPolicy(nil).Policy})
	for _, decl := range b.nodes {
		if err := checkName("a node's name", decl.name); err != nil {
			c.fail("%w", err)
			continue
		}
		p := decl.policy(b.defaults)
		for _, err := range c.checkNode(decl, p) {
			c.fail("node %q: %w", decl.name, err)
		}
		for _, e := range p.emits {
			c.emits[e.name] = e.decode
		}
		fn := decl.fn
		for _, wrap := range slices.Backward(b.wrappers) {
			fn = wrap(fn)
		}
		c.add(&engine.Node[S]{Name: decl.name, Fn: fn, Policy: p.Policy})
	}
}

// policy returns the node's own options, over those defaults that can apply to it.
func (n nodeDecl[S]) policy(defaults []NodeOption) policy {
	p := newPolicy(defaults)
	if p.Fallback == n.name {
		p.Fallback = ""
	}
	if p.OnUnknown == n.name {
		p.OnUnknown = ""
	}
	if own := newPolicy(n.opts); own.AtMostOnce {
		p.Retry = own.Retry
	}
	p.set(n.opts)
	return p
}

func (c *compiler[S]) add(n *engine.Node[S]) {
	for _, name := range append([]string{n.Name}, n.Formerly...) {
		switch {
		case len(c.core.Nodes) > 0 && (name == Start || name == End):
			c.fail("the node name %q is reserved", name)
			return
		case c.core.ByName[name] != nil:
			c.fail("node %q is declared twice", name)
			return
		}
		c.core.ByName[name] = n
	}
	n.Index = len(c.core.Nodes)
	c.core.Nodes = append(c.core.Nodes, n)
}

func (c *compiler[S]) checkNode(decl nodeDecl[S], p policy) []error {
	errs := p.check()
	if decl.fn == nil {
		errs = append(errs, errors.New("it has no function"))
	}
	if p.AtMostOnce && p.Retry.MaxAttempts() > 1 {
		errs = append(errs, errors.New("AtMostOnce contradicts Retry: put the write in an Effect"))
	}
	if p.Fallback == decl.name || p.OnUnknown == decl.name {
		errs = append(errs, errors.New("it is its own fallback"))
	}
	if p.spreads() {
		errs = append(errs, errors.New("only Each takes Concurrency or InOrder: for nodes, use MaxParallel"))
	}
	run := c.settings.Budget.Time
	if longest := max(p.Timeout, p.Idle); run > 0 && longest > run {
		errs = append(errs, fmt.Errorf("its timeout of %v is longer than the run's, %v", longest, run))
	}
	for _, in := range p.inner {
		if around := cmp.Or(p.Timeout, run); around > 0 && in.timeout > around {
			errs = append(errs, fmt.Errorf("the timeout of %s, %v, is longer than the one around it, %v", in.what, in.timeout, around))
		}
	}
	return errs
}

// declared returns the node that now has this name, or nil.
func (g *Graph[S]) declared(name string) *engine.Node[S] {
	if n := g.core.ByName[name]; n != nil && n.Name == name {
		return n
	}
	return nil
}

func (c *compiler[S]) addEdges(b *Builder[S]) {
	for _, e := range b.edges {
		n := c.declared(e.from)
		if len(e.to) == 0 {
			c.fail("an edge or route from %q lists no targets", e.from)
		}
		switch {
		case n == nil:
			c.fail("an edge leaves unknown node %q", e.from)
			for _, to := range e.to {
				c.checkTarget(e.from, to)
			}
		case e.pick == nil:
			n.To = append(n.To, e.to...)
		case n.Pick != nil:
			c.fail("node %q has two routes", e.from)
		default:
			n.Pick, n.Choices = e.pick, e.to
		}
	}
}

func (c *compiler[S]) checkTarget(from, to string) bool {
	known := to == End || to != Start && c.declared(to) != nil
	if !known {
		c.fail("%q leads to unknown node %q", from, to)
	}
	return known
}

// link lists the edges of all kinds, and checks that they join up.
func (c *compiler[S]) link() {
	targets := make([][]int, len(c.core.Nodes))
	seen := map[journal.Edge]bool{}
	for _, n := range c.core.Nodes {
		add := func(kind EdgeKind, names ...string) {
			for _, to := range names {
				e := journal.Edge{From: n.Name, To: to, Kind: string(kind)}
				if !seen[e] && c.checkTarget(n.Name, to) {
					c.edges = append(c.edges, e)
					if to != End {
						targets[n.Index] = append(targets[n.Index], c.core.ByName[to].Index)
					}
				}
				seen[e] = true
			}
		}
		add(EdgePlain, n.To...)
		add(EdgeRoute, n.Choices...)
		if n.Fallback != "" {
			add(EdgeFallback, n.Fallback)
		}
		if n.OnUnknown != "" {
			add(EdgeUnknown, n.OnUnknown)
		}
		switch {
		case len(n.To)+len(n.Choices) > 0:
		case n.Name == Start:
			c.fail("no edge leaves graph.Start")
		default:
			c.fail("node %q is a dead end: give it an edge, if only to graph.End", n.Name)
		}
	}
	for i, reached := range plan.Reach(targets, 0) {
		if !reached {
			c.fail("node %q is unreachable from graph.Start", c.core.Nodes[i].Name)
		}
	}
	c.core.Planner = plan.New(targets, func(from, to int) bool { return slices.Contains(c.core.Nodes[from].To, c.core.Nodes[to].Name) })
}
