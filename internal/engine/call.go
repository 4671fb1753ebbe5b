package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// A call is one use of Memo, Try, Each, Call, Ask, Sleep or an Effect, within the
// attempt that makes it.
type call struct {
	*attempt
	s    *journal.Scope
	kept error // its lasting error from an earlier attempt
}

// begin finds or opens the call with this identity.
func begin(ctx context.Context, kind journal.Kind, name string, formerly ...string) (c call, err error) {
	a := current(ctx)
	if a == nil || a.number == 0 {
		return call{}, errOutsideNode
	}
	a.d.session.With(func(tx session.Tx) {
		c = call{attempt: a, s: a.scope.Child(kind, name)}
		for _, old := range formerly {
			c.s = cmp.Or(c.s, a.scope.Child(kind, old))
		}
		err = c.mayBegin(ctx, tx, kind, name)
		if err != nil {
			a.halt = a.halt.And(decide.AsHalt(err))
			return
		}
		for _, keep := range a.failed {
			tx.Record(keep)
			tx.Record(decide.GoOnWithout(tx.Thread, tx.Scope(keep.Scope), Now())...)
		}
		a.failed = nil
		if c.s == nil {
			c.s = open(tx, a.scope, kind, name, 0)
		}
		a.reach(c.s)
		if c.s.Kept {
			c.kept = replay(c.s.Failure)
		}
	})
	return c, err
}

func (c call) mayBegin(ctx context.Context, tx session.Tx, kind journal.Kind, name string) error {
	if err := c.live(tx); err != nil {
		return err
	}
	if err := c.admit(ctx); err != nil {
		return err
	}
	switch {
	case c.halt != nil && (kind != journal.KindAsk || !c.halt.Pause()): // only more questions may follow a pause
		return c.halt
	case c.sending && (kind == journal.KindAsk || kind == journal.KindSleep):
		return errors.New("an effect or an AtMostOnce node cannot pause: ask or sleep before it")
	case c.reached[c.s]:
		return fmt.Errorf("call %q is made twice in one attempt: give each use its own id", c.s.Path())
	case len(name) > 2*checkpoint.MaxID:
		return fmt.Errorf("%w: a call's id is %d bytes long, and the limit is %d", checkpoint.ErrInvalid, len(name), 2*checkpoint.MaxID)
	case c.scope.Depth+2 >= journal.MaxDepth:
		return fmt.Errorf("calls and nodes nest more than %d deep", journal.MaxDepth)
	}
	return nil
}

func (a *attempt) reach(s *journal.Scope) {
	if a.reached == nil {
		a.reached = map[*journal.Scope]bool{}
	}
	a.reached[s] = true
}

// open adds a scope to the tree.
func open(tx session.Tx, parent *journal.Scope, kind journal.Kind, name string, index int) *journal.Scope {
	tx.Record(&journal.Open{Parent: parent.ID, Kind: kind, Name: name, Index: index})
	return parent.Child(kind, name)
}

// A callError is a call's error, told apart from any equal one, so that the
// engine can see whether the caller handled it or passed it on.
type callError struct {
	error
	scope int64
}

func (e *callError) Unwrap() error { return e.error }

// Partial tells package resilience that the error speaks only of a part of its caller's work.
func (*callError) Partial() {}

// leave ends the call with err, which it returns. The attempt remembers a halt,
// and a failure in case a later call builds on it.
func (c call) leave(err error) error {
	c.heartbeat()
	if err == nil {
		return nil
	}
	c.d.session.With(func(session.Tx) {
		if h := decide.AsHalt(err); h != nil {
			c.halt = c.halt.And(h)
			return
		}
		calledOff := errors.Is(err, context.Canceled) && !c.s.Final && !c.s.Marked // as by an errgroup
		// These say that the call could not be made as things stood, not that it failed.
		unmade := errors.Is(err, errRepeat) || errors.Is(err, decide.ErrMismatch)
		if errors.Is(err, decide.ErrMismatch) {
			c.mismatch = cmp.Or(c.mismatch, err)
		}
		if c.kept == nil && !calledOff && !unmade {
			c.failed = append(c.failed, &journal.Fail{Scope: c.s.ID, Keep: true, Failure: *storeFailure(err, c.s.Node(), c.s.Failures)})
		}
		if inner, ok := err.(*callError); ok { //nolint:errorlint // so that the chain does not grow with each level
			err = inner.error
		}
		own := &callError{err, c.s.ID}
		c.errors, err = append(c.errors, own), own
	})
	return err
}

// remember returns the result of scope s, running fn under p if it has none yet.
// The value always comes from its stored form, as it would after a restart.
func remember[T any](ctx context.Context, a *attempt, s *journal.Scope, p *Policy, codec *state.Codec[T], fn func(context.Context) (T, error)) (T, error) {
	var done bool
	var data []byte
	a.d.session.With(func(session.Tx) { done, data = s.Done, s.Value })
	if done {
		return Decode(codec, data, s.Label())
	}
	data, err := attempts(ctx, a, s, p, func(a *attempt) ([]byte, error) {
		value, err := fn(a)
		if err != nil {
			return nil, err
		}
		return CheckSize(codec.Encode(&value))
	})
	if err == nil {
		err = a.finish(s, &journal.Finish{Scope: s.ID, Value: data})
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return Decode(codec, data, s.Label())
}

// Decode returns the stored value of the call with this name.
func Decode[T any](codec *state.Codec[T], data []byte, name string) (T, error) {
	value, err := codec.Decode(data)
	if err != nil {
		var zero T
		return zero, fmt.Errorf("%w: the stored value of %q: %w", decide.ErrMismatch, name, err)
	}
	return *value, nil
}

// CodecFor returns the codec of a value of the call with this name.
func CodecFor[T any](name string) (*state.Codec[T], error) {
	codec, err := state.For[T]()
	if err != nil {
		return nil, fmt.Errorf("call %q: %w", name, err)
	}
	return codec, nil
}

// Memo runs fn under p, once in a visit.
func Memo[T any](ctx context.Context, id string, p *Policy, fn func(context.Context) (T, error)) (T, error) {
	var zero T
	codec, err := CodecFor[T](id)
	if err != nil {
		return zero, err
	}
	c, err := begin(ctx, journal.KindMemo, id)
	if err != nil {
		return zero, err
	}
	value, err := remember(ctx, c.attempt, c.s, p, codec, fn)
	return value, c.leave(err)
}

// Try runs fn under p, and stores only its failures.
func Try[T any](ctx context.Context, id string, p *Policy, fn func(context.Context) (T, error)) (T, error) {
	c, err := begin(ctx, journal.KindTry, id)
	if err != nil {
		var zero T
		return zero, err
	}
	value, err := attempts(ctx, c.attempt, c.s, p, func(a *attempt) (T, error) { return fn(a) })
	return value, c.leave(err)
}
