package node_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// A bank keeps refunds by key, and does not drop repeats.
type bank struct {
	mu        sync.Mutex
	refunds   map[string]int
	loseReply bool
}

func (b *bank) send(ctx context.Context, r Refund) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refunds[graph.IdempotencyKey(ctx)]++; b.loseReply {
		return "", errDown
	}
	return refundOrder(ctx, r)
}

func (b *bank) find(ctx context.Context, r Refund) (string, bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	receipt, err := refundOrder(ctx, r)
	return receipt, b.refunds[graph.IdempotencyKey(ctx)] > 0, err
}

func (b *bank) tool(opts ...node.ToolOption) node.Tool {
	return node.NewTool("refund", "", b.send, opts...)
}

func (b *bank) total() (n int) {
	for _, count := range b.refunds {
		n += count
	}
	return n
}

func TestAgentsSurviveACrashAtEveryCommit(t *testing.T) {
	ask := calls("refund", refund7)
	agent := func(model llm.Model, tools ...node.Tool) *graph.Builder[Case] {
		return node.Agent[Case]("agent", node.AgentConfig{Model: model, Tools: tools})
	}
	broken := func(name string, err error, opts ...node.ToolOption) node.Tool {
		return node.NewTool(name, "", func(context.Context, Refund) (string, error) { return "", err }, opts...)
	}
	for name, c := range map[string]struct {
		refunds int
		build   func(*bank) *graph.Builder[Case]
	}{
		"asked twice": {1, func(b *bank) *graph.Builder[Case] {
			return agent(scripted(calls("refund", refund7, "refund", refund7), ask, done), b.tool())
		}},
		"repeatable": {2, func(b *bank) *graph.Builder[Case] {
			return agent(scripted(calls("refund", refund7, "refund", refund7), done), b.tool(node.Repeatable()))
		}},
		"lost reply": {1, func(b *bank) *graph.Builder[Case] {
			b.loseReply = true
			return agent(scripted(ask, ask, done), b.tool(node.Check(b.find, time.Second), node.NeedsApproval()))
		}},
		"errors": {0, func(*bank) *graph.Builder[Case] {
			return agent(scripted(calls("no", refund7, "odd", refund7, "down", refund7, "no", `{"a":1,"b":2}`), done),
				broken("no", resilience.Refused(errors.New("no"))), broken("odd", errors.New("odd"), node.ReadOnly()), broken("down", errDown, node.ReadOnly()))
		}},
		"backup tool": {1, func(b *bank) *graph.Builder[Case] {
			return agent(scripted(calls("pay", refund7), calls("pay", refund7), done), broken("pay", resilience.NotApplied(errBusy), node.Backup(b.tool())))
		}},
		"backup model": {1, func(b *bank) *graph.Builder[Case] {
			down := always(llmtest.Reply{Status: 503})
			down.Name = "down"
			return node.Agent[Case]("agent", node.AgentConfig{Model: down, Backups: []llm.Model{scripted(ask, done)}, Tools: []node.Tool{b.tool()}})
		}},
		"budget": {1, func(b *bank) *graph.Builder[Case] {
			return node.Agent[Case]("agent", node.AgentConfig{Model: always(ask), MaxReplies: 3, Tools: []node.Tool{b.tool()}})
		}},
		"repair": {1, func(b *bank) *graph.Builder[Case] {
			cfg := node.AgentConfig{
				Model: scripted(calls("refund", refund7, "fail", refund7), done), Tools: []node.Tool{b.tool(node.Check(b.find, time.Second)), broken("fail", nil)}, Handoff: "person",
				Middleware: []node.Middleware{{Tool: func(ctx context.Context, call llm.ToolCall, next node.ToolFunc) (llm.Message, error) {
					if call.Name == "fail" && graph.Here(ctx).Node == node.ToolsNode {
						return llm.Message{}, errors.New("the node fails")
					}
					return next(ctx, call)
				}}},
			}
			g := node.Agent[Case]("agent", cfg)
			g.Node("person", func(_ context.Context, c *Case) error { say("Well?")(c); return nil })
			g.Edge("person", node.ModelNode)
			return g
		}},
		"supervisor": {1, func(b *bank) *graph.Builder[Case] { return supervisorAgent(b.tool(node.NeedsApproval())) }},
		"handoff":    {1, func(b *bank) *graph.Builder[Case] { return peerAgent(b.tool(node.NeedsApproval())) }},
		"parallel":   {0, func(*bank) *graph.Builder[Case] { return parallelAgents() }},
		"structured": {0, func(*bank) *graph.Builder[Case] { return structuredAgent() }},
		"summarise":  {0, func(*bank) *graph.Builder[Case] { return summarisingAgent(narrow(400, always(done).Script)) }},
	} {
		bubble(t, name, func(t *testing.T) {
			input := say("go")
			if name == "summarise" {
				input = longConversation
			}
			graphtest.Crashes(t, func() graphtest.Case[Case] {
				b := &bank{refunds: map[string]int{}}
				return graphtest.Case[Case]{
					Builder: c.build(b), Input: input, Answer: func(graph.Question) any { return approve },
					Check: func(snap graph.Snapshot[Case]) error {
						if snap.Status != graph.Done || b.total() != c.refunds {
							return fmt.Errorf("it is %s after %d refunds", snap.Status, b.total())
						}
						return nil
					},
				}
			})
		})
	}
}
