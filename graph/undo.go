package graph

import (
	"cmp"
	"context"
	"fmt"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// Undoable is any Effect.
type Undoable interface {
	undoing() (names []string, undo engine.Undoer)
}

func (e Effect[In, Out]) undoing() ([]string, engine.Undoer) {
	names := append([]string{e.Name}, e.Formerly...)
	if e.Undo == nil {
		return names, nil
	}
	return names, func(applied *journal.Effect) (*engine.Write, error) {
		w, err := e.write(applied.Key)
		if err != nil {
			return nil, err
		}
		none, _ := engine.CodecFor[struct{}]("")
		w.Name, w.Input, w.Shape, w.Undoes, w.PerThread = "undo "+e.Name, applied.Intent.Input, none.Shape(), applied.Key, true
		w.Formerly = nil
		for _, name := range e.Formerly {
			w.Formerly = append(w.Formerly, "undo "+name)
		}
		w.Send = func(ctx context.Context, key string, input []byte) ([]byte, error) {
			in, inErr := decodeAs[In](input, e.Name)
			out, outErr := decodeAs[Out](applied.Result, e.Name)
			if err := cmp.Or(inErr, outErr); err != nil {
				return nil, resilience.NotApplied(err)
			}
			return nil, e.Undo(ctx, key, in, out)
		}
		return w, nil
	}
}

func decodeAs[T any](data []byte, name string) (value T, err error) {
	codec, err := engine.CodecFor[T](name)
	if err != nil {
		return value, err
	}
	return engine.Decode(codec, data, name)
}

// Undo reverses what the current run has applied of these effects, newest first.
// In a child graph, that is what the child has applied.
// Call it from a fallback node. Each undo is itself an effect, so none is repeated.
// Undo stops at the first that fails, and goes on from there when the node runs
// again. While one of the effects is unknown, it blocks the run.
func Undo(ctx context.Context, effects ...Undoable) error {
	undoers := map[string]engine.Undoer{}
	for _, e := range effects {
		names, undo := e.undoing()
		if undo == nil {
			return fmt.Errorf("effect %q has no Undo", names[0])
		}
		for _, name := range names {
			undoers[name] = undo
		}
	}
	return engine.Undo(ctx, undoers)
}
