package node

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/redact"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

// What a model is told of a call. It never holds a time, a key or an earlier attempt's
// error, so a restart cannot change it. Nothing is read back from it.
const (
	labelError    = "Error: "
	labelInvalid  = "Invalid arguments: "
	labelRefused  = "Refused: "
	labelRejected = "Rejected: "

	textUnavailable = "Unavailable: this tool is not working at the moment, through no fault of the arguments. Go on without it, or say so."
	textPartlyDone  = " It may have done part of its work."
	textInDoubt     = "\nThe call may have taken effect all the same. If this error leaves that open, find out before you try it in another way."
	textNeverRan    = "Cancelled: this call did not take effect."
	textInterrupted = "Cancelled: this call was interrupted, and may have taken effect. Do not assume that it did, or that it did not."

	maxErrorBytes = 2000 // less than a thread stores of an error
)

// toolEdited marks the result of a call that succeeded with a reviewer's arguments.
const toolEdited ToolOutcome = "edited"

// result returns the message that answers c.
func (c toolCall) result(outcome ToolOutcome, text string) llm.Message {
	m := llm.ToolResult(c.ToolCall, text)
	if outcome != ToolSucceeded {
		m.IsError, m.Outcome = outcome != ToolAlreadyDone, c.outcome(outcome)
	}
	return m
}

func (c toolCall) outcome(kind ToolOutcome) *llm.Outcome {
	return &llm.Outcome{Kind: string(kind), Call: c.ref}
}

// kindOf returns how the call ended that m answers, or "" if there is nothing to note.
func kindOf(m *llm.Message) ToolOutcome {
	if m.Outcome == nil {
		return ""
	}
	return ToolOutcome(m.Outcome.Kind)
}

// decline answers c without running its tool.
func (c toolCall) decline(ctx context.Context, outcome ToolOutcome, text string) llm.Message {
	e := ToolCalled{Tool: c.Name, CallID: c.ID, Outcome: outcome, Arguments: c.Arguments, Result: text}
	if outcome == ToolInvalid {
		e.Class = resilience.ClassInvalidRequest
	}
	graph.Emit(ctx, e)
	return c.result(outcome, text)
}

// explain returns what the model is told of a call that failed, and has these effects.
func (t *Tool) explain(class resilience.Class, failure string, effects []graph.EffectRecord) (ToolOutcome, string) {
	if e, ok := t.own(effects); ok && e.Status == graph.EffectInDoubt {
		return ToolInDoubt, clip(labelError+e.Error, maxErrorBytes) + textInDoubt
	}
	outcome, text := outcomeOf(class), textUnavailable
	switch {
	case outcome == ToolErred:
		text = clip(labelError+redact.Text(failure), maxErrorBytes)
	case outcome == ToolRefused:
		text = clip(labelRefused+redact.Text(failure), maxErrorBytes)
	case t.ownEffects:
		text += textPartlyDone
	}
	return outcome, text + tookEffect(effects)
}

// tookEffect names the writes of a call that has no whole result, if any were applied.
func tookEffect(effects []graph.EffectRecord) string {
	if list := listApplied(effects); list != "" {
		return "\nThis part of it took effect: " + list
	}
	return ""
}

// listApplied names the effects that were applied. It adds the arguments of those that
// are tools: any other's input may not be for a model's eyes.
func listApplied(effects []graph.EffectRecord) string {
	var list []string
	for _, e := range effects {
		switch {
		case e.Status != graph.EffectSucceeded || e.Undone:
		case e.Tool:
			list = append(list, e.Name+" "+string(e.Input))
		default:
			list = append(list, e.Name)
		}
	}
	return clip(strings.Join(list, ", "), maxErrorBytes)
}

func editNote(arguments json.RawMessage) string {
	return fmt.Sprintf("\n(A reviewer changed the arguments to %s.)", arguments)
}

// show turns a stored result into what the model is told.
func show(result json.RawMessage) string {
	if len(result) == 0 || string(result) == "null" {
		return "null"
	}
	var text string
	if json.Unmarshal(result, &text) == nil {
		return text
	}
	return string(result)
}

// clip returns at most n bytes of text, and never half a character.
func clip(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return text[:n]
}
