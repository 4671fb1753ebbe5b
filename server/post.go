package server

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// post enqueues the turn that does a run's task, behind the runs ahead, and notes its request id.
func (a *agent) post(ctx context.Context, t *thread, r *run, task *task, ahead []*run) error {
	terms := graph.Terms{
		Meta: encode(r), Fresh: r.Key == "", IfIdle: r.Strategy == "reject", KeepPlace: true, Guest: !r.Operator,
		Preempt: task.Kind == taskInput, Proceed: task.Kind != taskInput, Dismiss: task.Kind == taskDismiss,
	}
	r.turn.Request = r.ID
	restart := task.From != nil && *task.From == rootCheckpoint
	if task.From != nil {
		terms.From = max(*task.From, firstCheckpoint)
	}
	if restart {
		terms.Proceed, r.turn.Request = true, r.ID+forRestart
	}
	opts := []graph.RunOption{
		graph.RequestID(r.turn.Request), graph.AnyInput(), graph.NotBefore(task.NotBefore),
		graph.BreakBefore(task.Before...), graph.BreakAfter(task.After...), graph.StepLimit(task.Steps),
	}
	for name, value := range t.labels() {
		opts = append(opts, graph.Label(name, value))
	}
	for _, id := range slices.Sorted(maps.Keys(task.Answers)) {
		opts = append(opts, graph.Answer(id, task.Answers[id]))
	}
	if task.Repeat && task.From != nil {
		opts = append(opts, graph.RepeatEffects())
	}
	if task.Kind != taskInput && task.Update == nil {
		return a.enqueue(ctx, t.id, nil, append(opts, graph.OnTerms(terms))...)
	}

	values, err := a.inputValues(ctx, t, task, terms.From, ahead)
	if err != nil {
		return err
	}
	for _, f := range a.fields {
		_, sent := values[f]
		switch {
		case restart && f.input, sent && !f.appends && !f.messages:
			opts = append(opts, graph.Clear(f.goName))
		case sent && !f.appends:
			terms.Append = append(terms.Append, f.goName)
		}
	}
	input := func(state reflect.Value) {
		for f, v := range values {
			f.of(state).Set(v)
		}
	}
	return a.enqueue(ctx, t.id, input, append(opts, graph.OnTerms(terms))...)
}

// inputValues returns what a task lays over the state at a checkpoint. That is without the
// messages which are there already, or in the runs ahead.
func (a *agent) inputValues(ctx context.Context, t *thread, task *task, at int64, ahead []*run) (map[*field]reflect.Value, error) {
	sent := task.Input
	if task.Kind != taskInput {
		sent = task.Update
	}
	values, err := a.fields.values(sent)
	if err != nil {
		return nil, err
	}
	var base snapshot
	if t.agent != nil {
		base, err = a.stateAt(ctx, t.id, at)
		if err != nil {
			return nil, err
		}
	}
	restart := task.From != nil && *task.From == rootCheckpoint
	if restart {
		a.fields.clearInputs(base.state)
	}
	for _, f := range a.fields {
		v, given := values[f]
		if !f.messages || !given && (!restart || !f.input) {
			continue
		}
		var known, added []llm.Message
		if given {
			added, _ = reflect.TypeAssert[[]llm.Message](v)
		}
		if t.agent != nil {
			known = *f.conversation(base.state)
		}
		if at == 0 {
			known = append(known, f.queuedIn(ahead)...)
		}
		all := addMessages(known, added, false)
		if !restart { // which clears the field
			all = all[len(known):]
		}
		values[f] = reflect.ValueOf(all)
	}
	return values, nil
}

// queuedIn returns the messages that the inputs of runs add to f.
func (f *field) queuedIn(runs []*run) (all []llm.Message) {
	for _, r := range runs {
		var input patch
		var messages []llm.Message
		if json.Unmarshal(r.input, &input) == nil && json.Unmarshal(input[f.stored], &messages) == nil {
			all = append(all, messages...)
		}
	}
	return all
}
