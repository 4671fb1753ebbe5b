package node

import (
	"context"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// repair gives a result to every call that a cancelled, superseded or failed tools
// node left open, from what that node had recorded. It runs no tool.
func (a *agent) repair(ctx context.Context, s *AgentState) error {
	if err := a.reportSettled(ctx, s); err != nil {
		return err
	}
	for i := len(s.Messages) - 1; i >= 0; i-- {
		if len(s.Messages[i].ToolCalls) == 0 {
			continue
		}
		b, r := openBatch(s.Messages, i), a.role(s)
		if len(b.calls) == 0 {
			continue
		}
		saved, err := graph.Salvage[llm.Message](ctx, b.id, b.items())
		if err != nil {
			return err
		}
		calls := b.toolCalls(s.Messages[:i])
		results := make([]llm.Message, len(calls))
		for j, c := range calls {
			result, ok := saved[j]
			if !ok && !r.follows(calls, j) {
				result, err = a.through(ctx, c, r.recall)
				if err != nil {
					return err
				}
			}
			results[j] = result
		}
		r.conclude(s, b, calls, results)
	}
	s.identify(ctx)
	return nil
}

// reportSettled adds, to each result that left a write's outcome open, how it has turned
// out. Otherwise the model might ask for it again in other words.
func (a *agent) reportSettled(ctx context.Context, s *AgentState) error {
	if lastIndex(s.Messages, func(m *llm.Message) bool { return kindOf(m) == ToolUnknown }) < 0 {
		return nil
	}
	for call, result := range answered(s.Messages) {
		if kindOf(result) != ToolUnknown || unsettled(graph.Recall(ctx, result.Outcome.Call)) {
			continue
		}
		c := toolCall{ToolCall: call, ref: result.Outcome.Call, history: s.Messages}
		news, err := a.through(ctx, c.confirmed(), a.role(s).recall)
		if err != nil {
			return err
		}
		if !news.IsError {
			news.Content = "it took effect." + textResult + news.Content
		}
		result.Content += "\nSince then it has been settled: " + news.Content
		result.IsError, result.Outcome = news.IsError, news.Outcome
	}
	return nil
}

func unsettled(served graph.Served) bool {
	return slices.ContainsFunc(slices.Concat(served.Within, served.Earlier), func(e graph.EffectRecord) bool {
		return e.Status == graph.EffectUnknown || e.Status == graph.EffectPending
	})
}

// toolCancelled marks the result of a call that was given up, and has nothing left to settle.
const toolCancelled ToolOutcome = "cancelled"

// recall returns what the ledger knows of an unfinished call.
func (r *role) recall(ctx context.Context, c toolCall) (llm.Message, error) {
	served, primary := graph.Recall(ctx, c.ref), r.tools[c.Name]
	if unsettled(served) {
		return c.result(ToolUnknown, textInterrupted+tookEffect(served.Within)), nil
	}
	if primary == nil || slices.ContainsFunc(primary.chain(), func(t *Tool) bool { return !t.writes() }) {
		return c.result(toolCancelled, textInterrupted+tookEffect(slices.Concat(served.Earlier, served.Within))), nil
	}
	for _, t := range slices.Backward(primary.chain()) {
		e, ok := t.own(served.Within)
		if !ok {
			continue
		}
		if e.Status == graph.EffectSucceeded {
			return c.result(ToolSucceeded, show(e.Result)+primary.noteIfEdited(c, e)), nil
		}
		if outcome, text := t.explain(e.Class, e.Error, served.Within); outcome != ToolUnavailable {
			return c.result(outcome, text), nil
		}
	}
	if list := listApplied(served.Earlier); list != "" {
		return c.result(toolCancelled, "Cancelled: this call made no change of its own, but an earlier one took effect: "+list), nil
	}
	return c.result(toolCancelled, textNeverRan), nil
}

func (t *Tool) noteIfEdited(c toolCall, e graph.EffectRecord) string {
	sent, err := t.parse(string(e.Input))
	if err != nil || t.equal(c.ToolCall, sent) {
		return ""
	}
	return editNote(e.Input)
}
