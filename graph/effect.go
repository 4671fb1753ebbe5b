package graph

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// Effect is one write to the outside world, such as a refund. It takes effect
// once, or the run stops and says that it cannot know. Declare it as a value, and
// call Do from a node.
//
// An error from Send means "not applied" only if resilience.IsNotApplied says so.
// Any other error, a timeout or a crash leaves the outcome unknown. Then an
// Idempotent effect is sent again, one with a Check is looked for, and any other
// blocks the run until Resolve.
type Effect[In, Out any] struct {
	// Name identifies the effect in the ledger.
	Name string
	// Formerly is its earlier names, so that what threads stored under them counts.
	Formerly []string
	// Send makes the write. The key is the same on every attempt and after a
	// restart. Ending the run's context does not end Send's; deadlines do.
	Send func(ctx context.Context, key string, in In) (Out, error)
	// Compound says that Send may make more than one request. Then only an error that
	// is marked as resilience.NotApplied or Refused proves that nothing was applied.
	Compound bool

	// Idempotent says that the receiver drops repeats of a key, for KeyLifetime
	// (default 24 h) after it first sees it. For as long, an effect of work that was
	// abandoned is taken over by the next call with the same id and input.
	Idempotent  bool
	KeyLifetime time.Duration

	// Check asks the receiver whether the write landed.
	Check func(ctx context.Context, key string, in In) (out Out, found bool, err error)
	// Settle is the time within which a request that was given up lands, if it ever
	// does. Without it, a Check that finds nothing proves nothing.
	Settle time.Duration

	// Undo reverses the write, for graph.Undo. Its key is its own, and Compound,
	// Idempotent, Timeout, Retry and Breaker apply to it too.
	Undo func(ctx context.Context, key string, in In, out Out) error

	Timeout time.Duration       // of each Send and Check; default 30 s
	Retry   resilience.Retry    // default 3 attempts, where a repeat is safe
	Breaker *resilience.Breaker // none by default

	// OncePerThread makes all calls with one id the same effect, from whichever
	// node, turn or fork. By default each visit to a node makes its own.
	OncePerThread bool
	// KeepFirstInput goes on with the stored input if a later attempt passes a
	// different one. By default that is an error.
	KeepFirstInput bool
}

// Do makes the write, or returns its result if this visit has made it before. The
// id tells apart several uses of the effect in one visit.
func (e Effect[In, Out]) Do(ctx context.Context, id string, in In) (Out, error) {
	var zero Out
	w, err := e.write(id)
	if err != nil {
		return zero, err
	}
	ins, err := engine.CodecFor[In](e.Name)
	if err != nil {
		return zero, err
	}
	outs, err := engine.CodecFor[Out](e.Name)
	if err != nil {
		return zero, err
	}
	if w.Input, err = engine.CheckSize(ins.Encode(&in)); err != nil {
		return zero, fmt.Errorf("the input of effect %q: %w", e.Name, err)
	}
	w.Shape = outs.Shape()
	w.Send = func(ctx context.Context, key string, input []byte) ([]byte, error) {
		in, err := engine.Decode(ins, input, e.Name)
		if err != nil {
			return nil, resilience.NotApplied(err)
		}
		out, err := e.Send(ctx, key, in)
		if err != nil {
			return nil, err
		}
		return engine.CheckSize(outs.Encode(&out))
	}
	if e.Check != nil {
		w.Check = func(ctx context.Context, key string, input []byte) ([]byte, error) {
			in, err := engine.Decode(ins, input, e.Name)
			if err != nil {
				return nil, err
			}
			out, found, err := e.Check(ctx, key, in)
			if err != nil || !found {
				return nil, err
			}
			return engine.CheckSize(outs.Encode(&out))
		}
	}
	result, err := w.Do(ctx)
	if err != nil {
		return zero, err
	}
	return engine.Decode(outs, result, e.Name)
}

func (e Effect[In, Out]) write(id string) (*engine.Write, error) {
	p := policy{Policy: engine.Policy{Timeout: e.Timeout, Retry: e.Retry, Breaker: e.Breaker, Formerly: e.Formerly}}
	w := &engine.Write{
		Intent: journal.Intent{Name: e.Name, ID: id, Idempotent: e.Idempotent}, Policy: p.Policy,
		Lifetime: e.KeyLifetime, Settle: e.Settle, PerThread: e.OncePerThread, KeepFirst: e.KeepFirstInput, Compound: e.Compound,
	}
	errs := append(p.check(), checkName("its name", e.Name))
	if e.Send == nil {
		errs = append(errs, errors.New("it has no Send"))
	}
	if e.Settle < 0 || e.KeyLifetime < 0 {
		errs = append(errs, errors.New("its Settle or KeyLifetime is negative"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("effect %q: %w", e.Name, err)
	}
	return w, nil
}
