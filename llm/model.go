package llm

import (
	"context"
	"encoding/json"
	"time"

	"github.com/belay-go/belay/internal/sentinel"
	"github.com/belay-go/belay/resilience"
)

// Model is a language model. It is safe for concurrent use.
type Model interface {
	// Generate makes one attempt, and never retries. An error has a class (see
	// [resilience.Classify]) unless it is a cancellation. Beside an error, the
	// Response holds only the Usage that was reported before the failure.
	//
	// Code that calls an arbitrary Model passes the history through [Repair]
	// first. The adapters for real providers also do so themselves.
	Generate(ctx context.Context, req Request) (Response, error)
	Info() Info
}

// Info is what a caller needs in order to name a model and to retry it.
type Info struct {
	Name     string // such as "qwen-plus"
	Provider string // such as "dashscope"
	// Endpoint is the server's host and port, where known. It tells apart two
	// deployments of one model, which should not share a breaker.
	Endpoint string
	Retry    resilience.Retry // the policy that suits the provider
	Timeout  time.Duration    // the limit on one whole call, or 0 if it is not fixed
}

// Request is one call's input. Only Messages is required, and a field left at
// its zero value is not sent.
type Request struct {
	Messages []Message
	Tools    []Tool
	// ToolChoice and ParallelToolCalls are ignored when there are no Tools.
	ToolChoice        ToolChoice
	ParallelToolCalls *bool
	// Format asks for a reply in JSON.
	Format *Format

	Temperature *float64 // write new(0.0) for zero
	TopP        *float64
	Seed        *int
	MaxTokens   int
	Stop        []string
	// ReasoningEffort is in the provider's terms, such as "none", "low" or "high".
	ReasoningEffort string

	// OnDelta receives the reply as it arrives: in order, never concurrently and
	// never after Generate has returned. If Generate fails, discard what it got.
	OnDelta func(Delta)
}

// Tool describes a tool to a model.
type Tool struct {
	Name        string
	Description string
	Schema      json.RawMessage // the JSON Schema of its arguments; empty for none
}

// ToolChoice is one of the constants below, or the name of the tool to call.
// The zero value leaves the choice to the model.
type ToolChoice string

// The choices that name no tool.
const (
	ToolChoiceAuto     ToolChoice = "auto"
	ToolChoiceNone     ToolChoice = "none"
	ToolChoiceRequired ToolChoice = "required"
)

// Format asks for a reply in JSON: any object if Schema is empty.
type Format struct {
	Name   string // default "reply"
	Schema json.RawMessage
	// Strict asks the provider to enforce Schema. OpenAI then wants every
	// property to be required.
	Strict bool
}

// Delta is a fragment of a reply. One of Text, Reasoning and Call is set.
type Delta struct {
	Text      string
	Reasoning string
	Call      *CallDelta
}

// CallDelta is a fragment of a tool call.
type CallDelta struct {
	Index     int    // the call's position in the finished message
	ID, Name  string // as far as they are known
	Arguments string // to be added to the fragments before it
}

// Response is a complete reply.
type Response struct {
	Message Message
	Finish  FinishReason
	Usage   Usage
	Model   string // as the provider names it
	ID      string // the provider's id for the reply
}

// FinishReason says why a reply ended. A reply that was filtered, refused or
// cut off is an error instead.
type FinishReason string

// The ways in which a reply ends.
const (
	FinishStop      FinishReason = "stop"
	FinishToolCalls FinishReason = "tool_calls" // whenever the message has calls
	FinishLength    FinishReason = "length"     // the text reached the token limit
	FinishPaused    FinishReason = "paused"     // send the reply back for the model to go on
)

// ErrTruncated is wrapped by the error for a reply that reached the token limit
// while making tool calls, which must not be run, or before it had any text.
var ErrTruncated = sentinel.New("truncated", "the reply reached the token limit before it was usable: raise MaxTokens")

// Usage counts tokens. It is zero if the provider reported none.
type Usage struct {
	InputTokens     int `json:"input_tokens,omitempty"`
	OutputTokens    int `json:"output_tokens,omitempty"`
	CachedTokens    int `json:"cached_tokens,omitempty"`    // a part of InputTokens
	ReasoningTokens int `json:"reasoning_tokens,omitempty"` // a part of OutputTokens
}

// Total returns the sum of input and output tokens.
func (u Usage) Total() int { return u.InputTokens + u.OutputTokens }

// Add returns the sum of two counts.
func (u Usage) Add(v Usage) Usage {
	return Usage{
		InputTokens:     u.InputTokens + v.InputTokens,
		OutputTokens:    u.OutputTokens + v.OutputTokens,
		CachedTokens:    u.CachedTokens + v.CachedTokens,
		ReasoningTokens: u.ReasoningTokens + v.ReasoningTokens,
	}
}
