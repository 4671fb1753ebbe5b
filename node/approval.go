package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/llm"
)

const approvalQuestion = "tool approval"

// ApprovalRequest is the payload of the question that a tool call waits on.
type ApprovalRequest struct {
	Tool      string          `json:"tool"`
	CallID    string          `json:"call_id"`
	Arguments json.RawMessage `json:"arguments"`
	// Problem says what was wrong with the edit in the previous answer.
	Problem string `json:"problem,omitempty"`
}

// Decision is the answer to an [ApprovalRequest]. The zero value rejects the call.
type Decision struct {
	Approve bool `json:"approve"`
	// Arguments, with Approve, replace the model's. Values may be typed as text. If they
	// do not fit the tool's schema, the answer is an error and the question stays open. If
	// the type's Validate refuses them, nothing runs and the question is asked again.
	Arguments json.RawMessage `json:"arguments,omitempty"`
	// Reason tells the model why the call was rejected.
	Reason string `json:"reason,omitempty"`
}

// ApprovalOf returns what q asks to have approved, and reports false if it is
// another kind of question.
func ApprovalOf(q graph.Question) (request ApprovalRequest, ok bool) {
	ok = strings.HasPrefix(q.Name, approvalQuestion) && json.Unmarshal(q.Payload, &request) == nil
	return request, ok
}

type approval struct {
	needed func(context.Context, json.RawMessage) (bool, error)
	opts   []graph.AskOption
}

// NeedsApproval pauses the run before each call, until someone answers with a
// [Decision]. That is an operator, unless [graph.ForUser] is given. With
// [graph.Expires], a call that gets no answer in time is rejected.
func NeedsApproval(opts ...graph.AskOption) ToolOption {
	always := func(context.Context, json.RawMessage) (bool, error) { return true, nil }
	return func(t *Tool) { t.approval = &approval{always, opts} }
}

// NeedsApprovalIf is [NeedsApproval] for the calls whose arguments satisfy when.
func NeedsApprovalIf[In any](when func(In) bool, opts ...graph.AskOption) ToolOption {
	if when == nil {
		return NeedsApprovalWhen[In](nil)
	}
	return NeedsApprovalWhen(func(_ context.Context, in In) (bool, error) { return when(in), nil }, opts...)
}

// NeedsApprovalWhen is [NeedsApprovalIf] for a rule that needs the context, as for [StateOf]
// or [graph.Here]. Its error fails the node, and nothing runs.
func NeedsApprovalWhen[In any](when func(context.Context, In) (bool, error), opts ...graph.AskOption) ToolOption {
	return func(t *Tool) {
		t.expect("the argument of NeedsApprovalIf or NeedsApprovalWhen", reflect.TypeFor[In](), t.in)
		if when == nil {
			t.mistakes = append(t.mistakes, errors.New("its rule for approval is nil"))
		}
		t.approval = &approval{func(ctx context.Context, arguments json.RawMessage) (bool, error) {
			in, err := schema.Decode[In](arguments)
			if err != nil {
				return true, nil
			}
			return when(ctx, in)
		}, opts}
	}
}

// askIfNeeded puts a call to a person, if it needs that, and returns the pause.
func (t *Tool) askIfNeeded(ctx context.Context, c toolCall, args arguments) (err error) {
	// Asking again does not get round a person, even if the rule has changed since.
	needed := t.mayWrite() && graph.Recall(ctx, "").Questioned || t.overruled(c, args)
	if !needed && t.approval != nil {
		needed, err = t.approval.needed(ctx, args.json)
	}
	if err != nil {
		return fmt.Errorf("the rule for approving %q: %w", t.spec.Name, err)
	}
	if needed {
		_, err = t.review(ctx, c, args.json, false)
	}
	return err
}

// overruled reports whether a person has rejected or edited an equal call in this turn
// of c's conversation. The thread keeps no such record of reads.
func (t *Tool) overruled(c toolCall, args arguments) bool {
	turn := c.history[lastIndex(c.history, fromUser)+1:]
	decided := func(m *llm.Message) bool { return kindOf(m) == ToolRejected || kindOf(m) == toolEdited }
	if lastIndex(turn, decided) < 0 {
		return false
	}
	for call, result := range answered(turn) {
		earlier := toolCall{ToolCall: call, history: c.history}
		if decided(result) && t.equal(earlier.confirmed().ToolCall, args) {
			return true
		}
	}
	return false
}

// A verdict is what a person has made of a call.
type verdict struct {
	arguments string // to run it with
	edited    bool
	rejection string // why it may not run, if it may not
}

// review asks about a call with these arguments, or reads what has been asked already.
// Once the call has begun, an edit is not checked again.
func (t *Tool) review(ctx context.Context, c toolCall, arguments json.RawMessage, begun bool) (verdict, error) {
	opts := []graph.AskOption{graph.Field("arguments", t.spec.Schema)}
	if t.approval != nil {
		opts = append(opts, t.approval.opts...)
	}
	request := ApprovalRequest{Tool: c.Name, CallID: c.ID, Arguments: arguments}
	for round := 1; ; round++ {
		if shown, asked := graph.Payload(ctx, questionID(round)); asked {
			request = ApprovalRequest{}
			if err := json.Unmarshal(shown, &request); err != nil {
				return verdict{}, err
			}
		}
		d, err := graph.Ask[Decision](ctx, questionID(round), request, opts...)
		switch {
		case errors.Is(err, graph.ErrExpired):
			return verdict{rejection: "no one approved this call in time, so it was not run."}, nil
		case err != nil:
			return verdict{}, err
		case !d.Approve:
			return verdict{rejection: strings.TrimSpace("a reviewer declined this call, so it was not run. " + d.Reason)}, nil
		case len(d.Arguments) == 0 || string(d.Arguments) == "null":
			return verdict{arguments: string(request.Arguments)}, nil
		}
		if _, replaced := graph.Payload(ctx, questionID(round+1)); replaced {
			continue
		}
		edit, err := t.acceptEdit(d.Arguments)
		switch {
		case err == nil:
			shown := llm.ToolCall{Name: t.spec.Name, Arguments: string(request.Arguments)}
			return verdict{arguments: string(edit.json), edited: !t.equal(shown, edit)}, nil
		case begun:
			return verdict{arguments: string(d.Arguments), edited: true}, nil
		}
		request.Problem = err.Error()
	}
}

func (t *Tool) acceptEdit(edit json.RawMessage) (arguments, error) {
	data, err := t.shape.AcceptTyped(string(edit))
	if err != nil {
		return arguments{}, err
	}
	return t.parse(string(data))
}

func questionID(round int) string {
	if round == 1 {
		return approvalQuestion
	}
	return approvalQuestion + " " + strconv.Itoa(round)
}
