package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

const (
	defaultMaxReplies     = 25
	defaultMaxResultBytes = 64 << 10
)

// AgentConfig describes an agent. Only Model is required.
type AgentConfig struct {
	Model  llm.Model
	System string // sent first in every request, and not stored
	Tools  []Tool
	// Request holds the settings of every request, such as Temperature. Leave its
	// Messages, Tools and OnDelta empty. A ToolChoice that forces a call holds for
	// the first request of each turn.
	Request llm.Request
	// Output makes the final reply a typed value. See [Structured].
	Output Output
	// Peers share the conversation, and transfer it to each other. The first begins.
	Peers []Peer

	// Backups are tried in order when Model has failed for good.
	Backups []llm.Model
	// Retry replaces each model's own policy, which suits its provider.
	Retry *resilience.Retry
	// Breaker tunes the circuit that each model has. Leave its Name empty.
	Breaker resilience.Breaker
	// FixedReply is the answer when every model has failed. Without it or a Handoff
	// the run fails, and can be resumed. Without a Handoff it is also the answer when
	// a budget or the run's time is spent, or no reply passes the guards.
	FixedReply string
	// Handoff names a node of yours that takes over when the agent cannot go on: a
	// write's outcome is unknown, a budget is spent, no reply passes the guards, or
	// a node fails. It reads the reason with [graph.Cause].
	Handoff string

	// MaxReplies bounds the model's replies in one run. The default is 25, and a
	// negative number sets no limit. TokenBudget bounds the input and output tokens
	// of all attempts in one run, and has no default. Both include the agents that
	// this one calls, and are checked before each attempt. For the length of one
	// reply, set Request.MaxTokens. See also [graph.Budget].
	MaxReplies, TokenBudget int
	// MaxResultBytes is where a tool's result is cut. The default is 64 KiB.
	MaxResultBytes int
	// ContextTokens bounds a request, by [llm.EstimateTokens], by leaving out old
	// messages. Set or not, a request that a model finds too long is halved.
	ContextTokens int
	// Summarizer, if set, summarises the messages that are left out.
	Summarizer llm.Model

	// InputGuards check each new user message. One that is refused is removed from
	// Messages, and the guard's error is the reply.
	InputGuards []Guard
	// OutputGuards check the model's text, which is then not streamed until it has
	// passed. The model is told of a refusal, and gets two more tries.
	OutputGuards []Guard
	// Middleware wraps model and tool calls. The first is outermost.
	Middleware []Middleware

	// Before names a node of yours that [Agent] runs at the start of each turn,
	// after the input guards. Give it an edge or a route to [ModelNode].
	Before string
	// After names a node of yours that [Agent] runs once there is a reply.
	After string
}

// Peer is one of several agents that take turns at a conversation. Each has a
// tool, transfer_to_NAME, for each of the others.
type Peer struct {
	Name        string
	Description string    // tells the others when to transfer to it
	System      string    // follows the AgentConfig's
	Tools       []Tool    // beside the AgentConfig's
	Model       llm.Model // by default the AgentConfig's
}

// An agent is an AgentConfig that has been checked. It never changes.
type agent struct {
	AgentConfig
	roles    []*role // one for each peer, or one in all
	screened bool    // a turn's first input passes the guards in a node of their own
}

// A role is what differs between peers.
type role struct {
	name   string
	system string
	models []llm.Model
	specs  []llm.Tool
	tools  map[string]*Tool // by former names too
}

func newAgent(cfg AgentConfig) (*agent, error) {
	a := &agent{AgentConfig: cfg}
	a.MaxReplies = cmp.Or(a.MaxReplies, defaultMaxReplies)
	a.MaxResultBytes = cmp.Or(a.MaxResultBytes, defaultMaxResultBytes)
	errs := cfg.mistakes()
	peers := cfg.Peers
	if len(peers) == 0 {
		peers = []Peer{{}}
	}
	for i, p := range peers {
		r := &role{name: p.Name, system: paragraphs(cfg.System, p.System), tools: map[string]*Tool{}}
		if p.Model == nil {
			p.Model = cfg.Model
		}
		if p.Model != nil {
			r.models = append(r.models, p.Model)
		}
		tools := slices.Concat(cfg.Tools, p.Tools)
		for j, other := range peers {
			if j < i && other.Name == p.Name {
				errs = append(errs, fmt.Errorf("two peers are named %q", p.Name))
			} else if j != i {
				tools = append(tools, transferTool(other))
			}
		}
		for _, t := range tools {
			for _, name := range append([]string{t.spec.Name}, t.formerly...) {
				if r.tools[name] != nil {
					errs = append(errs, fmt.Errorf("two tools are named %q", name))
				}
				r.tools[name] = &t
			}
			errs, r.specs = append(errs, t.Err()), append(r.specs, t.spec)
		}
		a.roles = append(a.roles, r)
	}
	return a, errors.Join(errs...)
}

func (c *AgentConfig) mistakes() (errs []error) {
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{slices.Contains(c.Backups, nil), "one of Backups is nil"},
		{c.TokenBudget < 0 || c.MaxResultBytes < 0 || c.ContextTokens < 0, "TokenBudget, MaxResultBytes or ContextTokens is negative"},
		{c.Breaker.Name != "", "Breaker.Name is set, but each model has a circuit of its own"},
		{c.Request.Messages != nil || c.Request.Tools != nil || c.Request.OnDelta != nil, "Request has Messages, Tools or OnDelta, which the agent sets"},
		{slices.ContainsFunc(slices.Concat(c.InputGuards, c.OutputGuards), func(g Guard) bool { return g == nil }), "a guard is nil"},
		{slices.ContainsFunc(c.Peers, func(p Peer) bool { return p.Name == "" }), "a peer has no Name"},
	} {
		if rule.broken {
			errs = append(errs, errors.New(rule.text))
		}
	}
	if c.Retry != nil {
		errs = append(errs, c.Retry.Validate())
	}
	return append(errs, c.Output.err)
}

// chain completes each role's models, for a node that calls them.
func (a *agent) chain() error {
	for _, r := range a.roles {
		if len(r.models) == 0 {
			return errors.New("it has no Model")
		}
		r.models = append(r.models, a.Backups...)
	}
	return nil
}

// role returns the peer that has the conversation. One that a deploy has removed
// gives way to the first.
func (a *agent) role(s *AgentState) *role {
	return a.roles[max(slices.IndexFunc(a.roles, func(r *role) bool { return r.name == s.Peer }), 0)]
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(s string) bool { return s == "" }), "\n\n")
}
