package node

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

// Token is the Data of a [graph.Token] event: a fragment of a reply. A retry has
// the same MessageID, and follows a [graph.Withdrawn] event.
type Token struct {
	MessageID string // the ID that the finished message will have
	llm.Delta
}

// ModelCalled is the Data of a [graph.Custom] event, sent at the end of each
// attempt at a model, from within that attempt.
type ModelCalled struct {
	Provider, Model string
	Attempt         int
	Usage           llm.Usage
	Finish          llm.FinishReason
	FirstToken      time.Duration // 0 if none came
	Duration        time.Duration
	Err             error

	// Messages and Reply are users' text, which LogValue leaves out. Do not change them.
	Messages []llm.Message
	Reply    llm.Message
}

// String names the event in a log.
func (ModelCalled) String() string { return "model_called" }

// Unstored keeps the event, which holds a whole prompt, from followers.
func (ModelCalled) Unstored() {}

// LogValue shows the call without any message's text. The attempt's number is the event's.
func (e ModelCalled) LogValue() slog.Value {
	attrs := []slog.Attr{
		slog.String("provider", e.Provider), slog.String("model", e.Model),
		slog.Int("messages", len(e.Messages)), slog.Int("reply_bytes", len(e.Reply.Text())),
		slog.Int("input_tokens", e.Usage.InputTokens), slog.Int("output_tokens", e.Usage.OutputTokens),
		slog.Duration("first_token", e.FirstToken), slog.Duration("duration", e.Duration),
	}
	if e.Err != nil {
		return groupWithClass(append(attrs, slog.Bool("failed", true)), resilience.Classify(e.Err))
	}
	return slog.GroupValue(append(attrs, slog.String("finish", string(e.Finish)))...)
}

func groupWithClass(attrs []slog.Attr, class resilience.Class) slog.Value {
	if class != "" {
		attrs = append(attrs, slog.String("class", string(class)))
	}
	return slog.GroupValue(attrs...)
}

// ToolOutcome is how a tool call ended.
type ToolOutcome string

// The outcomes of a tool call. Only the last two are known to be faults of the tool's service.
const (
	ToolSucceeded   ToolOutcome = "succeeded"
	ToolAlreadyDone ToolOutcome = "already_done" // an equal write of this turn was not repeated
	ToolStale       ToolOutcome = "stale"        // an equal write was not repeated, and the model may confirm that it means it
	ToolHeld        ToolOutcome = "held"         // not run, as an earlier write may or did turn out to be applied
	ToolInDoubt     ToolOutcome = "in_doubt"     // a write answered with an error that proves nothing
	ToolErred       ToolOutcome = "error"        // the tool answered with a plain error
	ToolInvalid     ToolOutcome = "invalid"      // bad arguments, or no such tool
	ToolRefused     ToolOutcome = "refused"      // by a business rule
	ToolRejected    ToolOutcome = "rejected"     // not approved
	ToolUnavailable ToolOutcome = "unavailable"  // its attempts are spent, or its circuit is open
	ToolUnknown     ToolOutcome = "unknown"      // the write may or may not have landed
)

// ToolCalled is the Data of a [graph.Custom] event, sent at the end of each tool
// call, after all its attempts. A backup tool that runs has an event of its own.
type ToolCalled struct {
	Tool     string
	CallID   string
	Outcome  ToolOutcome
	Class    resilience.Class // of Err
	Attempts int              // since the node last started
	Duration time.Duration

	// Arguments, Result and Err may hold users' text, which LogValue leaves out.
	// They are as the tool saw and returned them, before any middleware's edit of the result.
	Arguments string
	Result    string
	Err       error
}

// argumentSizes returns the length in bytes of each argument's JSON, by name.
func (e ToolCalled) argumentSizes() map[string]int {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(e.Arguments), &fields) // what is not an object has no names
	sizes := make(map[string]int, len(fields))
	for name, value := range fields {
		sizes[name] = len(value)
	}
	return sizes
}

// String names the event in a log.
func (ToolCalled) String() string { return "tool_called" }

// Unstored keeps the event, which no middleware has redacted, from followers.
func (ToolCalled) Unstored() {}

// LogValue shows the call with its arguments' names and sizes, and no values.
func (e ToolCalled) LogValue() slog.Value {
	sizes := e.argumentSizes()
	var arguments []slog.Attr
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		arguments = append(arguments, slog.Int(name, sizes[name]))
	}
	return groupWithClass([]slog.Attr{
		slog.String("tool", e.Tool), slog.GroupAttrs("argument_bytes", arguments...), slog.Int("result_bytes", len(e.Result)),
		slog.String("outcome", string(e.Outcome)), slog.Int("attempts", e.Attempts), slog.Duration("duration", e.Duration),
	}, e.Class)
}
