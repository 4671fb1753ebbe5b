package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/belay-go/belay/graph"
)

// The names of an [Agent]'s two main nodes, for edges and breakpoints.
const (
	ModelNode = "model"
	ToolsNode = "tools"
)

const (
	guardNode      = "input_guards"
	fixedReplyNode = "fixed_reply"
)

// Agent returns a graph in which a model calls tools until it has an answer. Add
// the nodes that cfg names, and compile it: Compile reports the mistakes in cfg.
// The options, such as a [graph.Timeout], apply to the model and tools nodes.
func Agent[S any, P Stateful[S]](name string, cfg AgentConfig, opts ...graph.NodeOption) *graph.Builder[S] {
	b := graph.New[S](name)
	first, last := cmp.Or(cfg.Before, ModelNode), cmp.Or(cfg.After, graph.End)
	a, err := newAgent(cfg)
	if err := errors.Join(err, a.chain()); err != nil {
		b.Fail(fmt.Errorf("agent %q: %w", name, err))
	}
	b.Wrap(func(next graph.NodeFunc[S]) graph.NodeFunc[S] { // so that agents in the user's own nodes redact too
		return func(ctx context.Context, s *S) error {
			_, ctx = a.within(ctx)
			return next(ctx, s)
		}
	})

	if guards := a.InputGuards; cfg.Before != "" && len(guards) > 0 {
		a.screened = true
		b.Node(guardNode, lift[S, P](func(ctx context.Context, s *AgentState) error {
			_, err := screen(ctx, s, guards)
			return err
		}))
		b.Route(guardNode, func(_ context.Context, s *S) (string, error) {
			if P(s).Conversation().Stopped() == InputRefused {
				return last, nil
			}
			return cfg.Before, nil
		}, cfg.Before, last)
		first = guardNode
	}
	if cfg.FixedReply != "" && cfg.Handoff == "" { // for a node that runs out of time, and so cannot reply itself
		opts = append([]graph.NodeOption{graph.Fallback(fixedReplyNode)}, opts...)
		b.Node(fixedReplyNode, lift[S, P](a.giveUp))
		b.Edge(fixedReplyNode, last)
	}

	b.Node(ModelNode, lift[S, P](a.think), a.modelOptions(opts)...)
	b.Node(ToolsNode, lift[S, P](a.act), a.toolsOptions(opts)...)
	b.Edge(graph.Start, first)
	b.Route(ModelNode, func(_ context.Context, s *S) (string, error) {
		if len(P(s).Conversation().Last().ToolCalls) > 0 {
			return ToolsNode, nil
		}
		return last, nil
	}, ToolsNode, last)
	b.Edge(ToolsNode, ModelNode)
	return b
}

// AddModel adds an agent's model node to a graph of your own. The node closes any
// tool calls that an earlier turn left open, applies the guards, and appends one
// reply. If [AgentState.Last] then has ToolCalls, route to a tools node.
func AddModel[S any, P Stateful[S]](b *graph.Builder[S], name string, cfg AgentConfig, opts ...graph.NodeOption) {
	a, err := newAgent(cfg)
	b.Fail(cfg.inOwnGraph(name, errors.Join(err, a.chain())))
	b.Node(name, lift[S, P](a.think), a.modelOptions(opts)...)
}

// AddTools adds an agent's tools node to a graph of your own. The node runs the
// calls of the newest assistant message in parallel, each recorded on its own and
// approved where its tool says so, and appends their results in order. Give it
// the same cfg as the model node.
func AddTools[S any, P Stateful[S]](b *graph.Builder[S], name string, cfg AgentConfig, opts ...graph.NodeOption) {
	a, err := newAgent(cfg)
	b.Fail(cfg.inOwnGraph(name, err))
	b.Node(name, lift[S, P](a.act), a.toolsOptions(opts)...)
}

func (c *AgentConfig) inOwnGraph(node string, err error) error {
	if c.Before != "" || c.After != "" {
		err = errors.Join(err, errors.New("only Agent takes Before and After: use edges"))
	}
	if err != nil {
		return fmt.Errorf("node %q: %w", node, err)
	}
	return nil
}

func (a *agent) modelOptions(own []graph.NodeOption) (opts []graph.NodeOption) {
	for _, r := range a.roles {
		for _, m := range r.models {
			if m != nil {
				opts = append(opts, graph.Encloses(fmt.Sprintf("model %q", m.Info().Name), m.Info().Timeout))
			}
		}
	}
	if a.Handoff != "" {
		opts = append(opts, graph.Fallback(a.Handoff))
	}
	return append(append(opts, graph.TakesSteering(), graph.Emits[Token]()), own...)
}

func (a *agent) toolsOptions(own []graph.NodeOption) (opts []graph.NodeOption) {
	for _, r := range a.roles {
		for _, spec := range r.specs {
			for _, t := range r.tools[spec.Name].chain() {
				opts = append(opts, graph.Encloses(fmt.Sprintf("tool %q", t.spec.Name), t.timeout))
			}
		}
	}
	if a.Handoff != "" {
		opts = append(opts, graph.Fallback(a.Handoff), graph.OnUnknown(a.Handoff))
	}
	return append(opts, own...)
}

func (a *agent) giveUp(ctx context.Context, s *AgentState) error {
	a, ctx = a.within(ctx)
	if err := a.repair(ctx, s); err != nil {
		return err
	}
	if refused, err := screen(ctx, s, a.guards(ctx)); err != nil || !refused { // a guard's outage may be why we are here
		s.stop(ctx, Unavailable, a.FixedReply)
	}
	return nil
}

// guards returns the input guards that the running node must apply.
func (a *agent) guards(ctx context.Context) []Guard {
	if a.screened && !graph.Here(ctx).Steered {
		return nil
	}
	return a.InputGuards
}
