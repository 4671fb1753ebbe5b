package graph

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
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
