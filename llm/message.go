package llm

import "strings"

// Role says who a message is from.
type Role string

// The roles in a conversation.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// Message is one entry of a conversation. It is plain data, fit to be stored in
// a graph's state.
type Message struct {
	// ID is for the application. It is never sent to a model, and neither the
	// constructors nor the adapters set it.
	ID   string `json:"id,omitempty"`
	Role Role   `json:"role"`
	// Content is the text. Parts, if any, come after it.
	Content string `json:"content,omitempty"`
	Parts   []Part `json:"parts,omitempty"`

	// ToolCalls, Reasoning and Extra belong to assistant messages.
	ToolCalls []ToolCall  `json:"tool_calls,omitempty"`
	Reasoning []Reasoning `json:"reasoning,omitempty"`
	Extra     []Field     `json:"extra,omitempty"`

	// CallID, ToolName and IsError belong to tool results.
	CallID   string `json:"call_id,omitempty"`
	ToolName string `json:"tool_name,omitempty"`
	IsError  bool   `json:"is_error,omitempty"`
	// Outcome is set by an agent on a result that is more than a plain success. It is
	// never sent to a model.
	Outcome *Outcome `json:"outcome,omitempty"`
}

// Outcome is how a tool call ended.
type Outcome struct {
	Kind string `json:"kind"` // as in node.ToolOutcome
	Call string `json:"call"` // by which the thread's ledger knows the call
}

// Part is a piece of a message: text, an image by its URL, or an image's bytes.
// Set one of the three.
type Part struct {
	Text     string `json:"text,omitempty"`
	ImageURL string `json:"image_url,omitempty"`
	Image    []byte `json:"image,omitempty"`
	// MediaType describes Image, and is detected from the bytes if empty.
	MediaType string `json:"media_type,omitempty"`
}

// ToolCall is a model's request to run a tool.
type ToolCall struct {
	// ID is as the provider sent it: some omit ids and some reuse them.
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
	// Arguments is the model's own text, which may not be valid JSON.
	Arguments string  `json:"arguments,omitempty"`
	Extra     []Field `json:"extra,omitempty"`
}

// Reasoning is a block of a model's thinking. Providers may demand it back,
// unchanged, in later requests.
type Reasoning struct {
	Text      string `json:"text,omitempty"`
	Signature string `json:"signature,omitempty"`
	// Data is an encrypted or redacted block.
	Data string `json:"data,omitempty"`
	// Source is set by the adapter, to return the block to the place it came
	// from and to keep it from a provider that would reject it.
	Source string `json:"source,omitempty"`
}

// Field is a provider's own value, kept only to be sent back to it.
type Field struct {
	Source string `json:"source,omitempty"` // as in [Reasoning]
	Name   string `json:"name"`
	JSON   string `json:"json"`
}

// System returns a message of instructions.
func System(text string) Message { return Message{Role: RoleSystem, Content: text} }

// User returns a user's message, with any further parts after the text.
func User(text string, parts ...Part) Message {
	return Message{Role: RoleUser, Content: text, Parts: parts}
}

// Assistant returns a model's message, with any tool calls that it makes.
func Assistant(text string, calls ...ToolCall) Message {
	return Message{Role: RoleAssistant, Content: text, ToolCalls: calls}
}

// ToolResult returns the message that answers call.
func ToolResult(call ToolCall, text string) Message {
	return Message{Role: RoleTool, Content: text, CallID: call.ID, ToolName: call.Name}
}

// ToolError returns the message that tells the model that call failed.
func ToolError(call ToolCall, text string) Message {
	m := ToolResult(call, text)
	m.IsError = true
	return m
}

// Text returns Content and the text parts, each starting on a line of its own.
// Reasoning is not included.
func (m Message) Text() string {
	if len(m.Parts) == 0 {
		return m.Content
	}
	var text strings.Builder
	text.WriteString(m.Content)
	for _, p := range m.Parts {
		if p.Text != "" && text.Len() > 0 {
			text.WriteByte('\n')
		}
		text.WriteString(p.Text)
	}
	return text.String()
}
