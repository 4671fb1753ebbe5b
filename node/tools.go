package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// A batch is the calls of one assistant message that have no result yet.
type batch struct {
	id    string // of its Each
	calls []llm.ToolCall
	end   int // where in the conversation their results belong
}

// openBatch returns the open calls of message i. Providers omit and reuse call
// ids, so the batch takes its identity from the message.
func openBatch(messages []llm.Message, i int) batch {
	m, b := &messages[i], batch{end: i + 1}
	for b.end < len(messages) && messages[b.end].Role == llm.RoleTool {
		b.end++
	}
	if b.end-i-1 >= len(m.ToolCalls) {
		return b
	}
	answered := map[string]int{}
	for j := i + 1; j < len(messages) && messages[j].Role != llm.RoleUser; j++ {
		if messages[j].Role == llm.RoleTool {
			answered[messages[j].CallID]++
		}
	}
	for _, call := range m.ToolCalls {
		if answered[call.ID]--; answered[call.ID] < 0 {
			b.calls = append(b.calls, call)
		}
	}
	if b.id = "calls-" + digest(m.ID); m.ID == "" {
		b.id = "calls-" + digest(i)
	}
	return b
}

// An item is a call as its Each records it.
type item struct {
	Index           int
	Name, Arguments string
}

func (b batch) items() []item {
	items := make([]item, len(b.calls))
	for i, call := range b.calls {
		items[i] = item{i, call.Name, call.Arguments}
	}
	return items
}

// toolCalls returns b's calls, each confirmation as the call that it confirms.
func (b batch) toolCalls(history []llm.Message) []toolCall {
	calls := make([]toolCall, len(b.calls))
	for i, call := range b.calls {
		calls[i] = toolCall{ToolCall: call, ref: fmt.Sprintf("%s[%d]", b.id, i), history: history}.confirmed()
	}
	return calls
}

// act is the tools node.
func (a *agent) act(ctx context.Context, s *AgentState) error {
	a, ctx = a.within(ctx)
	at := lastIndex(s.Messages, func(m *llm.Message) bool { return m.Role == llm.RoleAssistant })
	if at > 0 && len(s.Messages[at-1].ToolCalls) > 0 {
		return errors.New("a reply follows tool calls that have no results: remove it with Update, or, if two model nodes replied at once, run them with node.Subagent")
	} else if at < 0 {
		return nil
	}
	b, r := openBatch(s.Messages, at), a.role(s)
	if len(b.calls) == 0 {
		return nil
	}
	s.identify(ctx)
	s.annotate(ctx)
	calls, strikes := b.toolCalls(s.Messages[:at]), countStrikes(s.Messages[:at])
	serve := func(ctx context.Context, c toolCall) (llm.Message, error) {
		switch t := r.tools[c.Name]; {
		case c.Name == ConfirmTool:
			return c.decline(ctx, ToolInvalid, labelInvalid+"no result has given this code."), nil
		case t == nil:
			return c.decline(ctx, ToolInvalid, fmt.Sprintf("%sthere is no tool named %.80q. The tools are: %s", labelInvalid, c.Name, r.names())), nil
		case strikes[c.Name] >= argumentTries:
			return c.decline(ctx, ToolRefused, labelRefused+"this call was not run."), nil
		default:
			return t.call(ctx, c)
		}
	}
	results, err := graph.Each(a.metered(ctx), b.id, b.items(), func(ctx context.Context, it item) (llm.Message, error) {
		if r.follows(calls, it.Index) {
			return llm.Message{}, nil
		}
		return a.through(ctx, calls[it.Index], serve)
	}, graph.InOrder(func(i int) bool { return r.inOrder(calls[i]) }))
	if err != nil {
		return err
	}
	for i := range results {
		warn(&results[i], strikes)
	}
	r.conclude(s, b, calls, results)
	s.identify(ctx)
	return nil
}

// through calls fn within the agent's middleware, which may change the call.
func (a *agent) through(ctx context.Context, c toolCall, fn func(context.Context, toolCall) (llm.Message, error)) (llm.Message, error) {
	var outcome atomic.Pointer[llm.Outcome]
	result, err := a.wrapTool(func(ctx context.Context, call llm.ToolCall) (llm.Message, error) {
		changed := c
		changed.ToolCall = call
		result, err := fn(ctx, changed)
		outcome.Store(result.Outcome)
		return result, err
	})(ctx, c.ToolCall)
	result.Outcome = outcome.Load() // even if middleware has made the message anew
	return result, err
}

// conclude puts a batch's results in the conversation.
func (r *role) conclude(s *AgentState, b batch, calls []toolCall, results []llm.Message) {
	for i := range results {
		if results[i].Role == "" {
			results[i] = r.echo(calls, results, i)
		}
		results[i].CallID, results[i].ToolName = b.calls[i].ID, b.calls[i].Name
	}
	r.transfer(s, b.calls, results)
	s.Messages = slices.Insert(slices.Clip(s.Messages), b.end, results...)
}

func (r *role) names() string {
	var names []string
	for _, spec := range r.specs {
		names = append(names, spec.Name)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// inOrder reports whether c is one of the calls that run one at a time: the writes.
func (r *role) inOrder(c toolCall) bool {
	t := r.tools[c.Name]
	return t != nil && t.mayWrite() && !t.agent
}

// follows reports whether call i asks for the very write that the reply's last did. It
// then shares that one's result, and its approval.
func (r *role) follows(calls []toolCall, i int) bool {
	for j := i - 1; j >= 0 && r.inOrder(calls[i]); j-- {
		if r.inOrder(calls[j]) {
			return r.sameWrite(calls[j], calls[i])
		}
	}
	return false
}

func (r *role) sameWrite(a, b toolCall) bool {
	t := r.tools[b.Name]
	if t == nil || !t.writes() || t.repeatable || a.confirms != b.confirms {
		return false
	}
	args, err := t.parse(b.Arguments)
	return err == nil && t.equal(a.ToolCall, args)
}

// echo answers call i, which has no result of its own, with that of the equal call before it.
func (r *role) echo(calls []toolCall, results []llm.Message, i int) llm.Message {
	for j := i - 1; j >= 0; j-- {
		switch earlier := results[j]; {
		case !r.sameWrite(calls[j], calls[i]):
		case earlier.IsError || kindOf(&earlier) == ToolAlreadyDone:
			earlier.ID = ""
			return earlier
		default:
			return calls[i].result(ToolAlreadyDone, textAlreadyDone+textResult+earlier.Content)
		}
	}
	return calls[i].result(toolCancelled, textNeverRan) // the tool has changed since
}

func lastIndex(messages []llm.Message, match func(*llm.Message) bool) int {
	i := len(messages) - 1
	for i >= 0 && !match(&messages[i]) {
		i--
	}
	return i
}

func fromUser(m *llm.Message) bool { return m.Role == llm.RoleUser }
