package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// ConfirmTool is the name of the tool by which a model confirms that it means to repeat a
// write. An agent offers it only once a result has given the model a code for it.
const ConfirmTool = "confirm_repeat"

func confirmSpec() llm.Tool {
	return llm.Tool{
		Name:        ConfirmTool,
		Description: "Run once more a call that was not repeated. Use it only when the action is really meant to happen another time.",
		Schema: json.RawMessage(`{"type":"object","properties":{"code":{"type":"string","description":"the code in that call's result"}},` +
			`"required":["code"],"additionalProperties":false}`),
	}
}

// What a model is told of a repeat.
const (
	textAlreadyDone = "Already done in this turn, and not repeated."
	textStale       = "Already done earlier, and not repeated. Things may have changed since."
	textHeld        = "Not run: an equal call failed earlier in a way that may have taken effect, and a person must check that first."
	textUnderway    = "Not run: an equal call is still under way."
	textOvertaken   = "Not run: an earlier call, whose outcome was unknown when you made this one, has turned out to have taken effect. " +
		"Make this call again only if it is for something else."
	textConfirm = ` If it really must happen once more, call ` + ConfirmTool + ` with {"code":%q}.`
	textResult  = " The result was: "
)

// code is what a model must quote to confirm a call, and so shows that it has read the result.
func code(ref string) string { return digest(ref)[:8] }

// explainRepeat returns what the model is told of a call that has made nothing new. Ran is
// how its function ended, if that ran.
func (t *Tool) explainRepeat(ctx context.Context, c toolCall, args arguments, served graph.Served, ran ToolCalled) ToolCalled {
	e := ToolCalled{Tool: t.spec.Name, CallID: c.ID, Arguments: string(args.json), Attempts: ran.Attempts, Duration: ran.Duration}
	last := served.Earlier[len(served.Earlier)-1]
	var detail string
	switch {
	case served.Repeat == graph.RepeatInDoubt:
		e.Outcome, e.Result, detail = ToolHeld, textHeld, " Its error was: "+clip(last.Error, maxErrorBytes)
	case served.Repeat == graph.RepeatOvertaken:
		e.Outcome, e.Result, detail = ToolHeld, textOvertaken, " It was: "+listApplied(served.Earlier)+"."+resultOf(last)+tookEffect(served.Within)
	case served.Repeat == graph.RepeatUnderway:
		e.Outcome, e.Result = ToolHeld, textUnderway
	case served.Stale:
		e.Result, detail = textStale, t.earlierResult(ctx, c, args, last, ran)
	default:
		e.Outcome, e.Result, detail = ToolAlreadyDone, textAlreadyDone, t.earlierResult(ctx, c, args, last, ran)
	}
	if served.Stale {
		e.Outcome, e.Result = ToolStale, e.Result+fmt.Sprintf(textConfirm, code(c.ref))
	}
	e.Result += detail // last, since it may be cut
	return e
}

// earlierResult quotes the result of the equal call that made last, where that can be had. The results of
// a tool's own effects are not the tool's, and are not for a model.
func (t *Tool) earlierResult(ctx context.Context, c toolCall, args arguments, last graph.EffectRecord, ran ToolCalled) string {
	if last.Tool {
		return resultOf(last)
	}
	if ran.Outcome == ToolSucceeded {
		return textResult + ran.Result
	}
	isLast := func(e graph.EffectRecord) bool { return e.Key == last.Key }
	for i := range slices.Backward(c.history) {
		for _, call := range openBatch(c.history[:i+1], i).toolCalls(c.history[:i]) {
			if !t.equal(call.ToolCall, args) || !slices.ContainsFunc(graph.Recall(ctx, call.ref).Within, isLast) {
				continue
			}
			later := c.history[i+1:]
			j := slices.IndexFunc(later, func(m llm.Message) bool { return m.CallID == call.ID })
			if j >= 0 && later[j].Outcome == nil && !later[j].IsError {
				return textResult + later[j].Content
			}
		}
	}
	return ""
}

func resultOf(e graph.EffectRecord) string {
	if !e.Tool {
		return ""
	}
	return textResult + show(e.Result)
}

func partlyRepeated(earlier []graph.EffectRecord) string {
	return "\n(This part had been done earlier, and was not repeated: " + listApplied(earlier) + ".)"
}

// equal reports whether call asks t for what args do.
func (t *Tool) equal(call llm.ToolCall, args arguments) bool {
	if call.Name != t.spec.Name && !slices.Contains(t.formerly, call.Name) {
		return false
	}
	other, err := t.parse(call.Arguments)
	return err == nil && other.equal(args)
}

// answered yields each call that has a result, with that result, newest first.
func answered(messages []llm.Message) iter.Seq2[llm.ToolCall, *llm.Message] {
	return func(yield func(llm.ToolCall, *llm.Message) bool) {
		for i := range slices.Backward(messages) {
			calls := slices.Clone(messages[i].ToolCalls)
			for j := i + 1; len(calls) > 0 && j < len(messages) && messages[j].Role == llm.RoleTool; j++ {
				k := slices.IndexFunc(calls, func(call llm.ToolCall) bool { return call.ID == messages[j].CallID })
				if k < 0 {
					continue
				}
				if !yield(calls[k], &messages[j]) {
					return
				}
				calls = slices.Delete(calls, k, k+1)
			}
		}
	}
}

// confirmed returns the call that c stands for, if c is a confirmation with a good code.
func (c toolCall) confirmed() toolCall {
	if c.Name != ConfirmTool {
		return c
	}
	original := c.ToolCall
	for call, result := range answered(c.history) { // a confirmation may have been turned away in its turn
		if original.Name != ConfirmTool {
			break
		}
		var sent struct{ Code string }
		_ = json.Unmarshal([]byte(original.Arguments), &sent) // no code matches none
		if kindOf(result) == ToolStale && code(result.Outcome.Call) == sent.Code {
			original, c.confirms = call, cmp.Or(c.confirms, result.Outcome.Call)
		}
	}
	c.Name, c.Arguments = original.Name, original.Arguments
	return c
}

func offersConfirm(messages []llm.Message) bool {
	return lastIndex(messages, func(m *llm.Message) bool { return kindOf(m) == ToolStale }) >= 0
}
