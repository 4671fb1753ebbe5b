package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

// A toolCall is one call of a reply, as its item of an Each serves it.
type toolCall struct {
	llm.ToolCall
	ref      string        // by which the ledger knows it
	confirms string        // the ref of the call that it repeats on purpose, if any
	history  []llm.Message // before its reply
}

// errToolFailed tells Serve that a call's work is not whole, whatever it has taken over.
var errToolFailed = errors.New("the tool has failed")

// call takes c from its arguments to its result. An error means that there is no
// result for now.
func (t *Tool) call(ctx context.Context, c toolCall) (llm.Message, error) {
	begun := graph.Recall(ctx, "").Within
	// A person's decision binds, whatever the code would now make of the call.
	_, asked := graph.Payload(ctx, approvalQuestion)
	v := verdict{arguments: c.Arguments}
	if asked {
		var err error
		v, err = t.review(ctx, c, nil, len(begun) > 0)
		if err != nil {
			return llm.Message{}, err
		}
		if v.rejection != "" {
			return c.decline(ctx, ToolRejected, labelRejected+v.rejection), nil
		}
	}
	args, err := t.parse(v.arguments)
	if err != nil && len(begun) == 0 {
		return c.decline(ctx, ToolInvalid, labelInvalid+clip(err.Error(), maxErrorBytes)), nil
	} else if err != nil { // what is in the ledger replays from there
		args = arguments{json: json.RawMessage(v.arguments)}
	}

	var e ToolCalled
	served, err := t.serve(ctx, c, args, func(ctx context.Context) (err error) {
		if !asked && len(begun) == 0 {
			if err := t.askIfNeeded(ctx, c, args); err != nil {
				return err
			}
		}
		e, err = t.runChain(ctx, c, args, begun)
		if err == nil && e.Outcome != ToolSucceeded {
			return errToolFailed
		}
		return err
	})
	if err != nil && !errors.Is(err, errToolFailed) {
		return llm.Message{}, err
	}
	if served.Repeat != "" {
		e = t.explainRepeat(ctx, c, args, served, e)
	} else if e.Outcome == ToolSucceeded && len(served.Earlier) > 0 {
		e.Result += partlyRepeated(served.Earlier)
	}
	graph.Emit(ctx, e)
	result := c.result(e.Outcome, e.Result)
	if v.edited {
		result.Content += editNote(args.json)
		result.Outcome = cmp.Or(result.Outcome, c.outcome(toolEdited))
	}
	return result, nil
}

// serve runs fn under the rules for a model's repeats, which a read does not need.
func (t *Tool) serve(ctx context.Context, c toolCall, args arguments, fn func(context.Context) error) (graph.Served, error) {
	if !t.mayWrite() {
		return graph.Served{}, fn(ctx)
	}
	return graph.Serve(ctx, graph.ToolCall{
		ID: c.ref, Tool: t.spec.Name, Formerly: t.formerly, Arguments: args.forms(), Repeatable: t.repeatable, Confirms: c.confirms,
	}, fn)
}

// runChain runs t, and then its backup if t is unavailable.
func (t *Tool) runChain(ctx context.Context, c toolCall, args arguments, begun []graph.EffectRecord) (ToolCalled, error) {
	e, err := t.attempt(ctx, c.Name, c.ID, args, begun)
	if err != nil || e.Outcome != ToolUnavailable || t.backup == nil {
		return e, err
	}
	graph.Emit(ctx, e)
	return t.backup.attempt(ctx, t.backup.spec.Name, c.ID, args, begun)
}

// attempt runs t, which was called by this name, under its timeout, retry policy and
// breaker, and reports how that ended.
func (t *Tool) attempt(ctx context.Context, name, callID string, args arguments, begun []graph.EffectRecord) (ToolCalled, error) {
	var attempts atomic.Int64 // an abandoned attempt may still be running
	run := func(ctx context.Context, in json.RawMessage) (json.RawMessage, error) {
		attempts.Add(1)
		graph.Annotate(ctx, slog.String("tool", t.spec.Name))
		return t.runClassified(ctx, in)
	}
	began := time.Now()
	var out json.RawMessage
	var err error
	if t.writes() {
		out, err = t.write(ctx, args, begun, run)
	} else {
		out, err = t.try(ctx, name, args, run)
	}
	e := ToolCalled{
		Tool: t.spec.Name, CallID: callID, Outcome: ToolSucceeded, Class: resilience.Classify(err),
		Attempts: int(attempts.Load()), Duration: time.Since(began), Arguments: string(args.json), Err: err,
	}
	if err == nil {
		e.Result = show(out)
		return e, nil
	}

	effects := graph.Recall(ctx, "").Within
	if unknown, ok := errors.AsType[*graph.UnknownError](err); ok && errors.Is(err, graph.ErrPaused) {
		// Else it is another call's write, and this one was not sent.
		if slices.ContainsFunc(effects, func(own graph.EffectRecord) bool { return own.Key == unknown.Effect.Key }) {
			e.Outcome = ToolUnknown
			graph.Emit(ctx, e)
		}
	}
	if interrupts(ctx, err) {
		return e, err
	}
	e.Outcome, e.Result = t.explain(e.Class, err.Error(), effects)
	return e, nil
}

// interrupts reports whether err is the runtime's business, and no verdict on the
// call that returned it.
func interrupts(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, graph.ErrPaused) || errors.Is(err, graph.ErrMismatch))
}

type runFunc = func(context.Context, json.RawMessage) (json.RawMessage, error)

func (t *Tool) try(ctx context.Context, id string, args arguments, run runFunc) (json.RawMessage, error) {
	opts := []graph.NodeOption{graph.Timeout(t.timeout), graph.Retry(t.retry)}
	if t.breaker != nil {
		opts = append(opts, graph.Breaker(*t.breaker))
	}
	return graph.Try(ctx, id, func(ctx context.Context) (json.RawMessage, error) { return run(ctx, args.json) }, opts...)
}

// write makes the call an effect. One that has begun keeps its id and its input.
func (t *Tool) write(ctx context.Context, args arguments, begun []graph.EffectRecord, run runFunc) (json.RawMessage, error) {
	id, input := digest(string(args.json)), args.json
	if e, ok := t.own(begun); ok {
		id, input = e.ID, e.Input
	}
	return graph.Effect[json.RawMessage, json.RawMessage]{
		Name: t.spec.Name, Formerly: t.formerly,
		Send: func(ctx context.Context, _ string, in json.RawMessage) (json.RawMessage, error) { return run(ctx, in) },

		Compound: !t.oneRequest, Idempotent: t.idempotent, Check: t.check, Settle: t.settle,
		Timeout: t.timeout, Retry: t.retry, Breaker: t.breaker, KeepFirstInput: true,
	}.Do(ctx, id, input)
}

// own returns t's own write among a call's effects.
func (t *Tool) own(effects []graph.EffectRecord) (graph.EffectRecord, bool) {
	for _, e := range effects {
		if e.Tool && t.writes() && (e.Name == t.spec.Name || slices.Contains(t.formerly, e.Name)) {
			return e, true
		}
	}
	return graph.EffectRecord{}, false
}
