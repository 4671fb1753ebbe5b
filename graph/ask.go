package graph

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// Question is a question that a run is waiting on. Its ID is what Answer takes, and
// its Name is the id given to Ask. Payload is JSON, and Schema is the JSON Schema of
// the answer. Its other fields are Node, Path, Asked, Expires, ForUser and Fields.
type Question = engine.Question

// AskOption configures a question.
type AskOption func(*journal.Question)

// Expires makes Ask return ErrExpired if no answer has come within d.
func Expires(d time.Duration) AskOption {
	return func(q *journal.Question) { q.Expires = engine.After(d) }
}

// ForUser marks a question that the conversation's own user may answer. A server
// lets only operators answer the others.
func ForUser() AskOption { return func(q *journal.Question) { q.ForUser = true } }

// Field holds one field of the answer, by its JSON name, to the JSON Schema of an object.
// It is for a field whose Go type says little, such as a json.RawMessage. An answer that
// does not fit is an error to its sender. Values may be typed as text, as forms send
// them, and are stored as they were given.
func Field(name string, schema json.RawMessage) AskOption {
	return func(q *journal.Question) {
		if q.Fields == nil {
			q.Fields = map[string]json.RawMessage{}
		}
		q.Fields[name] = schema
	}
}

// Payload returns what the running node or item showed when it asked the question with
// this id, and reports false if it has not. A node cannot skip a question that was
// answered, so one whose rule for asking may change looks here first.
func Payload(ctx context.Context, id string) (json.RawMessage, bool) { return engine.Payload(ctx, id) }

// Ask pauses the run until someone answers with a T. The node returns Ask's error,
// and when it runs again, Ask returns the answer. Payload is what that person is
// shown, as JSON. If it has changed by then, the question is asked anew.
func Ask[T any](ctx context.Context, id string, payload any, opts ...AskOption) (T, error) {
	data, err := engine.CheckSize(json.Marshal(payload))
	if err != nil {
		var zero T
		return zero, fmt.Errorf("the payload of question %q: %w", id, err)
	}
	q := journal.Question{Payload: data}
	for _, opt := range opts {
		opt(&q)
	}
	return engine.Ask[T](ctx, id, q)
}

// Sleep pauses the run for d, holding no goroutine or lease. The node returns
// Sleep's error. Once the time has passed, Work or Resume runs the node again, and
// Sleep returns nil.
func Sleep(ctx context.Context, id string, d time.Duration) error {
	return engine.Sleep(ctx, id, d)
}

type answer struct {
	id    string
	value any
}

// answerOps checks answers against the open questions, and returns the operations
// that store them: all, or none.
func answerOps(t *journal.Thread, answers []answer) ([]journal.Op, error) {
	if len(answers) == 0 {
		return nil, nil
	}
	open := map[string]*journal.Scope{}
	var only string
	for s := range t.Root.Current() {
		if s.Asking() {
			open[s.Question.ID], only = s, s.Question.ID
		}
	}
	var ops []journal.Op
	for _, a := range answers {
		if a.id == "" && len(open) > 1 {
			return nil, fmt.Errorf("%w: %d are open, so the answer needs an id", ErrNoQuestion, len(open))
		} else if a.id == "" {
			a.id = only
		}
		s := open[a.id]
		if s == nil {
			return nil, fmt.Errorf("%w: %s was answered, replaced or never asked", ErrNoQuestion, strconv.Quote(a.id))
		}
		if s.Question.Overdue(engine.Now()) {
			return nil, fmt.Errorf("question %q: %w", s.Name, ErrExpired)
		}
		value, err := conform(s.Question, a.value)
		if err != nil {
			return nil, fmt.Errorf("%w: the answer to question %q: %w", checkpoint.ErrInvalid, s.Name, err)
		}
		delete(open, a.id)
		ops = append(ops, &journal.Answer{At: engine.Now(), Scope: s.ID, Value: value, Path: s.Path()})
	}
	return ops, nil
}

// conform returns an answer as it is stored.
func conform(q *journal.Question, answer any) ([]byte, error) {
	value, err := engine.CheckSize(state.Conform(q.Shape, answer))
	if err != nil || q.Fields == nil {
		return value, err
	}
	shown, err := state.JSON(value)
	if err != nil {
		return nil, err
	}
	return value, Question{Fields: q.Fields}.CheckFields(shown)
}

// Answer stores the answer to a question, as the run option of that name does,
// and leaves the run for Work or Resume to go on with.
func (ts *Threads) Answer(ctx context.Context, thread, question string, value any) error {
	return ts.change(ctx, thread, func(s *claim) ([]journal.Op, error) {
		ops, err := answerOps(s.thread, []answer{{question, value}})
		if s.thread.Status == journal.Waiting {
			ops = append(ops, &journal.Stop{At: engine.Now(), Status: journal.Running})
		}
		return ops, err
	})
}
