package node

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/msgid"
	"github.com/belay-go/belay/internal/sentinel"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/llm"
)

// AgentState is a conversation. Embed it in a graph's state, or use it as the state.
type AgentState struct {
	// Messages is the whole conversation. Trimming and summarising shorten what a
	// model is sent, never this. The nodes give an ID to each message that lacks one.
	Messages []llm.Message `json:"messages" belay:"append"`
	// Peer names the peer that has the conversation. Empty means the first.
	Peer string `json:"peer,omitempty"`
	// Summary stands in for the older messages in requests to a model.
	Summary Summary `json:"summary,omitzero"`
	// Stops marks, by ID, the replies that are not a model's whole answer.
	Stops map[string]Stop `json:"stops,omitempty"`
}

// Summary is a short account of the start of a conversation.
type Summary struct {
	Text    string `json:"text"`
	Through string `json:"through"` // the ID of the last message that it covers
}

// Stop is why a turn ended without a model's whole answer.
type Stop string

// The reasons to stop.
const (
	InputRefused Stop = "input_refused" // by an input guard
	ReplyRefused Stop = "reply_refused" // no reply passed the output guards or fitted the schema
	BudgetSpent  Stop = "budget_spent"  // replies, tokens, or tries at a tool's arguments
	Unavailable  Stop = "unavailable"   // every model failed, or time ran out
	Truncated    Stop = "truncated"     // the model's text reached its token limit
)

// Stateful is satisfied by a pointer to any struct that embeds [AgentState]. Go
// infers it, so callers name only S.
type Stateful[S any] interface {
	*S
	Conversation() *AgentState
}

// Conversation returns s. It lets generic code reach an embedded AgentState.
func (s *AgentState) Conversation() *AgentState { return s }

// ErrStopped is wrapped by the error for a turn that has no whole answer.
var ErrStopped = sentinel.New("stopped", "the agent stopped early")

// Answer returns the reply that ended the turn. If that is an apology, a guard's
// refusal, a fixed reply or cut short, it comes with an error that wraps
// [ErrStopped]. A turn that has not reached a reply gives that error and no text.
func (s *AgentState) Answer() (string, error) {
	switch last := s.Last(); {
	case last.Role != llm.RoleAssistant || len(last.ToolCalls) > 0:
		return "", fmt.Errorf("%w: the conversation does not end with a reply", ErrStopped)
	case s.Stopped() != "":
		return last.Text(), fmt.Errorf("%w (%s)", ErrStopped, s.Stopped())
	default:
		return last.Text(), nil
	}
}

// Last returns the newest message, or a zero one.
func (s *AgentState) Last() llm.Message {
	if len(s.Messages) == 0 {
		return llm.Message{}
	}
	return s.Messages[len(s.Messages)-1]
}

// Stopped says why the newest message is not a model's whole answer. It is empty
// if it is one.
func (s *AgentState) Stopped() Stop { return s.Stops[s.Last().ID] }

func (s *AgentState) mark(id string, why Stop) {
	stops := map[string]Stop{} // a new map, since an abandoned call may be copying the old one
	maps.Copy(stops, s.Stops)
	stops[id] = why
	s.Stops = stops
}

// fallShort marks the reply that ends the turn. The user may well ask again, and must
// not get the turn's writes twice.
func (s *AgentState) fallShort(ctx context.Context, id string, why Stop) {
	s.mark(id, why)
	graph.Abandon(ctx, "")
}

// stop ends the turn with a reply that no model wrote.
func (s *AgentState) stop(ctx context.Context, why Stop, text string) {
	m := llm.Assistant(text)
	m.ID = "stop-" + digest(graph.IdempotencyKey(ctx))
	s.Messages = append(s.Messages, m)
	s.fallShort(ctx, m.ID, why)
	graph.EmitToken(ctx, Token{MessageID: m.ID, Delta: llm.Delta{Text: text}})
}

// identify gives IDs that are the same each time the running node runs. Those of
// calls name their records, and so belong to this visit alone.
func (s *AgentState) identify(ctx context.Context) {
	previous := ""
	for i := range s.Messages {
		switch m := &s.Messages[i]; {
		case m.ID != "":
		case len(m.ToolCalls) > 0:
			m.ID = "msg-" + digest(graph.IdempotencyKey(ctx), i, len(s.Messages))
		default:
			m.ID = msgid.After(previous, string(m.Role), m.Content)
		}
		previous = s.Messages[i].ID
	}
}

// annotate puts the conversation's position in the scene of any timeout.
func (s *AgentState) annotate(ctx context.Context) {
	graph.Annotate(ctx, slog.Int("messages", len(s.Messages)), slog.String("last_message", s.Last().ID))
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", parts))
	return hex.EncodeToString(sum[:12])
}

type stateKey struct{}

// A stateSource returns a copy of a graph's state.
type stateSource func() any

// StateOf returns, in a tool, its approval rule, a guard or middleware, the state of the graph whose
// node is calling it. It is a copy, so changing it changes nothing. It reports false if
// that state is not an S.
func StateOf[S any](ctx context.Context) (s S, ok bool) {
	if source, found := ctx.Value(stateKey{}).(stateSource); found {
		s, ok = source().(S)
	}
	return s, ok
}

// lift makes a node for any state out of one for a conversation.
func lift[S any, P Stateful[S]](fn graph.NodeFunc[AgentState]) graph.NodeFunc[S] {
	codec, _ := state.For[S]() // Compile reports a type that cannot be stored
	return func(ctx context.Context, s *S) error {
		before := *s
		source := stateSource(func() any { return *codec.Clone(&before) })
		return fn(context.WithValue(ctx, stateKey{}, source), P(s).Conversation())
	}
}
