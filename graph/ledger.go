package graph

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// EffectStatus is what is known of an effect.
type EffectStatus = engine.EffectStatus

// The statuses of an effect.
const (
	EffectPending   = EffectStatus(journal.EffectPending)   // being sent
	EffectSucceeded = EffectStatus(journal.EffectSucceeded) // applied
	EffectFailed    = EffectStatus(journal.EffectFailed)    // certainly not applied
	EffectUnknown   = EffectStatus(journal.EffectUnknown)   // no reply came, so the run stops
	EffectInDoubt   = EffectStatus(journal.EffectInDoubt)   // a tool returned an error that proves nothing, and its model was told
)

// EffectRecord is an entry of a thread's ledger. Its Name and ID are those given to
// the Effect and to Do, its Key is the receiver's, and its Input and Result are JSON.
type EffectRecord = engine.EffectRecord

// Effects returns the running thread's ledger entries that have this name and an
// id that starts with idPrefix, oldest first.
func Effects(ctx context.Context, name, idPrefix string) []EffectRecord {
	var records []EffectRecord
	engine.View(ctx, func(r engine.Running) {
		if r.Over {
			return
		}
		for _, e := range r.Ledger {
			if e.Intent.Name == name && strings.HasPrefix(e.Intent.ID, idPrefix) {
				records = append(records, engine.ViewEffect(e))
			}
		}
	})
	return records
}

// Resolution is what someone has found out about an unknown effect.
type Resolution struct {
	known, applied bool
	result         any
}

// Applied says that the effect landed. Result is what Send would have returned,
// as a Go value or a json.RawMessage, and is checked against its type. Nil stands
// for the zero value. An AtMostOnce node counts as done, with no change to the state.
func Applied(result any) Resolution { return Resolution{true, true, result} }

// NotApplied says that the effect did not land and never will, so it may be sent again.
func NotApplied() Resolution { return Resolution{known: true} }

// Resolve settles the effect with this key, which is unknown or in doubt. A run that it
// blocked is left for Work or Resume to go on with. It works while the thread is being driven.
func (ts *Threads) Resolve(ctx context.Context, thread, key string, r Resolution) error {
	err := ts.change(ctx, thread, func(c *claim) ([]journal.Op, error) {
		l, err := ts.postResolution(ctx, thread, c.thread, key, r)
		if err != nil {
			return nil, err
		}
		c.With(func(tx session.Tx) { engine.Apply(tx, decide.Deliver(tx.Thread, l, nil, false, engine.Now())) })
		return nil, c.Commit()
	})
	if errors.Is(err, ErrBusy) {
		err = ts.resolveByMail(ctx, thread, key, r)
	}
	return engine.InThread(thread, err)
}

func (ts *Threads) resolveByMail(ctx context.Context, thread, key string, r Resolution) error {
	t, err := ts.load(ctx, thread)
	if err != nil {
		return err
	}
	l, err := ts.postResolution(ctx, thread, t, key, r)
	if err != nil {
		return err
	}
	return ts.confirm(ctx, thread, l, errSettled(key))
}

func errSettled(key string) error {
	return fmt.Errorf("%w: the effect with key %s has just been settled by someone else", checkpoint.ErrConflict, key)
}

// postResolution checks r against t, and posts it.
func (ts *Threads) postResolution(ctx context.Context, thread string, t *journal.Thread, key string, r Resolution) (*journal.Letter, error) {
	e := t.Effect(key)
	switch {
	case !r.known:
		return nil, fmt.Errorf("%w: a Resolution comes from Applied or NotApplied", checkpoint.ErrInvalid)
	case e == nil:
		return nil, fmt.Errorf("effect %q: %w", key, ErrNotFound)
	case e.Status == journal.EffectPending:
		return nil, fmt.Errorf("%w, and is sending effect %q (key %s)", ErrBusy, e.Intent.Name, key)
	case e.Status != journal.EffectUnknown && e.Status != journal.EffectInDoubt:
		return nil, fmt.Errorf("%w: effect %q (key %s) is not unknown: it has %s", checkpoint.ErrConflict, e.Intent.Name, key, e.Status)
	}
	op, err := r.outcome(e)
	if err != nil {
		return nil, err
	}
	return ts.postFirst(ctx, thread, findingLetter(journal.Finding{Outcome: *op, Sends: e.Sends}), errSettled(key))
}

func findingLetter(f journal.Finding) *journal.Letter {
	return &journal.Letter{ID: fmt.Sprintf("outcome/%s/%d", f.Outcome.Key, f.Sends), Finding: &f}
}

func (r Resolution) outcome(e *journal.Effect) (op *journal.Outcome, err error) {
	op = &journal.Outcome{At: engine.Now(), Key: e.Key, Status: journal.EffectSucceeded, Resolved: true}
	switch {
	case !r.applied:
		op.Status, op.Failure = journal.EffectFailed, &journal.Failure{Message: "resolved as not applied", Coded: true}
	case r.result != nil && !e.Intent.IsNode():
		op.Result, err = engine.CheckSize(state.Conform(e.Intent.Shape, r.result))
		if err != nil {
			err = fmt.Errorf("%w: the result of effect %q: %w", checkpoint.ErrInvalid, e.Intent.Name, err)
		}
	}
	return op, err
}

// keep stores an outcome that a driver learnt after it had lost the thread.
func (ts *Threads) keep(ctx context.Context, thread string, f journal.Finding) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ts.lease)
	defer cancel()
	for n := 1; ; n++ {
		_, err := ts.post(ctx, thread, findingLetter(f))
		if err == nil {
			_ = ts.sortMail(ctx, thread) // or else whoever holds the thread does
		}
		if !session.Passing(err) || !engine.Wait(ctx, session.Retry().Wait(n, err)) {
			return
		}
	}
}
