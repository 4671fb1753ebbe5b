package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/llm"
)

// Output is the form of an agent's final reply. The zero value is free text.
type Output struct {
	schema json.RawMessage
	accept func(text string) error
	err    error
}

// Structured makes an agent's final reply a T, as JSON, which [Result] returns. T
// is described and validated like the arguments of [NewTool]. A model whose reply
// does not fit is told why, and gets two more tries.
func Structured[T any]() Output {
	sh, err := shapeOf[T]()
	if err != nil {
		return Output{err: fmt.Errorf("its Output: %w", err)}
	}
	return Output{schema: sh.Shown, accept: func(text string) error {
		_, err := parseReply[T](sh, text)
		return err
	}}
}

// Result is [AgentState.Answer] for an agent whose Output is [Structured]. Give it
// a pointer to the state.
func Result[T any](state interface{ Conversation() *AgentState }) (T, error) {
	var zero T
	sh, err := shapeOf[T]()
	if err != nil {
		return zero, err
	}
	text, err := state.Conversation().Answer()
	if err != nil {
		return zero, err
	}
	return parseReply[T](sh, text)
}

// Extract asks a model for a T, from within a node, and stores it as [graph.Memo]
// does. It uses cfg's models, prompt, output guards, middleware and budgets, and
// none of its tools. It returns an error where an agent would fall back.
func Extract[T any](ctx context.Context, id string, cfg AgentConfig, messages ...llm.Message) (T, error) {
	var zero T
	cfg.Tools, cfg.Peers, cfg.FixedReply, cfg.Output = nil, nil, "", Structured[T]()
	a, err := newAgent(cfg)
	if err := errors.Join(err, a.chain()); err != nil {
		return zero, fmt.Errorf("call %q: %w", id, err)
	}
	text, err := graph.Memo(ctx, id, func(ctx context.Context) (string, error) {
		a, ctx := a.within(ctx)
		s := &AgentState{Messages: slices.Clone(messages)}
		s.identify(ctx)
		x := a.exchange(s)
		x.quiet = true
		err := x.reply(a.metered(ctx))
		return s.Last().Text(), err
	})
	if err != nil {
		return zero, err
	}
	return Result[T](&AgentState{Messages: []llm.Message{llm.Assistant(text)}})
}

// parseReply reads a T, which models like to put in a code fence.
func parseReply[T any](sh *schema.Shape, text string) (value T, err error) {
	if fenced, ok := strings.CutPrefix(strings.TrimSpace(text), "```"); ok {
		text = strings.TrimSuffix(strings.TrimLeft(fenced, "jsonJSON"), "```")
	}
	data, err := sh.Accept(text)
	if err != nil {
		return value, err
	}
	return decodeValid[T](data)
}
