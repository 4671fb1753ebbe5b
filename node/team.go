package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

// AgentTool makes a tool of an agent, compiled with a nil store. Each call is a
// [Delegate] of the caller's input. An agent with such tools is a supervisor.
//
// The agent runs in the caller's thread, so its questions, effects, tokens and
// spending are the caller's too. The tool has no timeout unless one is set.
func AgentTool[C any, P Stateful[C]](name, description string, agent *graph.Graph[C], opts ...ToolOption) Tool {
	t := NewTool(name, description, func(ctx context.Context, in TextInput) (string, error) {
		answer, err := Delegate[C, P](ctx, agent.Name(), agent, in.Input)
		if stopped, ok := err.(stopError); ok { //nolint:errorlint // this agent's, not that of one which it called
			return "", fmt.Errorf("%w, and may have done part of the work. It said: %s", stopped, answer)
		} else if err != nil {
			return "", childError{err}
		}
		return answer, nil
	}, OwnEffects(), Retry(resilience.Retry{Attempts: 1}))
	t.agent = true
	t.timeout, t.breaker = 0, nil // the agent's own calls have theirs
	if agent == nil {
		t.mistakes = append(t.mistakes, errors.New("its agent is nil"))
	}
	return t.With(opts...)
}

// Subagent returns a node that runs an agent, compiled with a nil store, on a copy
// of the conversation, and appends the agent's messages in one piece. Use it for
// agents that work in parallel: each one's calls stay next to their results.
func Subagent[S, C any, P Stateful[S], Q Stateful[C]](agent *graph.Graph[C]) graph.NodeFunc[S] {
	return func(ctx context.Context, state *S) error {
		s := P(state).Conversation()
		given := *s
		given.Messages = slices.Clone(s.Messages)
		for i := range given.Messages {
			if m := &given.Messages[i]; m.ID == "" && len(m.ToolCalls) == 0 { // an open batch without an ID is known by its place
				m.ID = "msg-" + digest(graph.IdempotencyKey(ctx), i)
			}
		}
		end, err := graph.Call(ctx, "agent", agent, func(c *C) { *Q(c).Conversation() = given })
		if err != nil {
			return err
		}
		s.adopt(given.Messages, Q(&end).Conversation())
		return nil
	}
}

// adopt adds what a subagent made of the messages it was given, which are s's
// with IDs. It edits none that were there, which would conflict with a parallel
// subagent, except to remove an input that a guard refused.
func (s *AgentState) adopt(given []llm.Message, end *AgentState) {
	left := map[string]int{}
	for i, m := range end.Messages {
		left[m.ID] = i
	}
	var kept []llm.Message
	fresh := 0
	for i, m := range given {
		at, ok := left[m.ID]
		if ok {
			fresh = max(fresh, at+1)
		}
		if ok || !fromUser(&m) {
			kept = append(kept, s.Messages[i])
		}
	}
	s.Messages = append(kept, end.Messages[fresh:]...)
	for id, why := range end.Stops {
		s.mark(id, why)
	}
}

func transferTool(to Peer) Tool {
	t := NewTool("transfer_to_"+to.Name, paragraphs("Transfer the conversation to "+to.Name+".", to.Description),
		func(context.Context, map[string]any) (string, error) {
			return "The conversation is now with " + to.Name + ".", nil
		}, ReadOnly())
	t.spec.Schema, t.peer, t.timeout, t.breaker = []byte(`{"type":"object","properties":{}}`), to.Name, 0, nil
	return t
}

// transfer carries out the first of the calls' transfers, and refuses the others.
func (r *role) transfer(s *AgentState, calls []llm.ToolCall, results []llm.Message) {
	var to string
	for i, call := range calls {
		switch t := r.tools[call.Name]; {
		case t == nil || t.peer == "" || results[i].IsError:
		case to == "":
			to, s.Peer = t.peer, t.peer
		default:
			results[i] = llm.ToolError(call, labelError+"the conversation has already gone to "+to+".")
		}
	}
}
