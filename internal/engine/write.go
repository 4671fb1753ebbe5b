package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/resilience"
)

const (
	defaultEffectTimeout = 30 * time.Second
	defaultKeyLifetime   = 24 * time.Hour
)

// Write is the job of making one effect: an Effect, an undo or an AtMostOnce node,
// with its values as bytes.
type Write struct {
	journal.Intent
	Policy
	Send      func(ctx context.Context, key string, input []byte) ([]byte, error)
	Check     func(ctx context.Context, key string, input []byte) ([]byte, error) // nil, nil if it finds nothing
	Lifetime  time.Duration
	Settle    time.Duration
	PerThread bool
	KeepFirst bool

	call
	send    func(a *attempt, input []byte) ([]byte, error) // in place of Send, for a node
	key     string
	flight  *flight
	entry   *journal.Effect // a copy of the ledger's, or nil if a first send is to come
	last    error           // of the last send in this process
	missing time.Time       // when the latest check began, if it found nothing
}

// Do returns the effect's result.
func (w *Write) Do(ctx context.Context) (result []byte, err error) {
	w.Timeout = cmp.Or(w.Timeout, defaultEffectTimeout)
	w.Lifetime = cmp.Or(w.Lifetime, defaultKeyLifetime)
	w.call, err = begin(ctx, journal.KindEffect, journal.EffectName(w.Name, w.ID))
	if err != nil {
		return nil, err
	}
	if w.kept != nil {
		return nil, w.leave(w.kept)
	}
	// Whatever context the node passes, the call ends with its attempt.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.attempt, func() { cancel(context.Cause(w.attempt)) })()

	if err := w.acquire(ctx); err != nil {
		return nil, w.leave(err)
	}
	defer w.release()
	if err := w.pursue(ctx, w); err != nil {
		return nil, w.leave(err)
	}
	// The result may be another call's, and not yet durable.
	return w.entry.Result, w.leave(w.save())
}

// identify finds the effect's key.
func (w *Write) identify(tx session.Tx) error {
	id := decide.Identify(tx.Thread, decide.Write{Intent: w.Intent, Scope: w.s, Formerly: w.Formerly, PerThread: w.PerThread, Node: w.AtMostOnce}, w.reached)
	if e := id.Obstacle; e != nil {
		return unknownHalt(e, fmt.Errorf("%w; until it is settled, no new %q starts on this thread", replay(e.Failure), w.Name))
	}
	w.key = id.Key
	if id.Adopt {
		tx.Record(&journal.Link{Scope: w.s.ID, Key: w.key})
	}
	return nil
}

// load copies the ledger's entry, and makes the call stand for it.
func (w *Write) load(tx session.Tx) error {
	w.entry = nil
	stored := tx.Effect(w.key)
	if stored == nil {
		return nil
	}
	field, differ := state.Differ(stored.Intent.Input, w.Input)
	if stored.Status == journal.EffectFailed && (differ || w.s.Effect == "") {
		return nil // nothing was applied, so this is a new request
	}
	if w.s.Effect == "" {
		if err := w.live(tx); err != nil {
			return err
		}
		tx.Record(&journal.Link{Scope: w.s.ID, Key: w.key})
	}
	if differ && !w.KeepFirst {
		return fmt.Errorf("effect %q (key %s) is %s with another input, which differs at %s: build the input from the state or a Memo, or set KeepFirstInput",
			w.Name, w.key, stored.Status, cmp.Or(field, "its top"))
	}
	w.entry = new(*stored)
	return nil
}

func (w *Write) next(context.Context) (action decide.Action, err error) {
	w.d.session.With(func(tx session.Tx) { err = w.load(tx) })
	if err != nil {
		return action, err
	}
	remedies := decide.Remedies{
		MaxAttempts: w.Retry.MaxAttempts(), Idempotent: w.Idempotent, Lifetime: w.Lifetime,
		Check: w.Check != nil, Settle: w.Settle, Timeout: w.Timeout,
	}
	action = decide.NextSend(w.entry, remedies, w.flight.sightings(w.d.began, w.missing), w.place())
	switch {
	case action.Do == decide.Fail:
		return action, w.failure()
	case action.Do == decide.Block && action.Why != "":
		return action, w.blocked(errors.New(action.Why))
	case action.Do == decide.Block:
		return action, w.blocked(nil)
	}
	return action, nil
}

func (w *Write) perform(ctx context.Context, action decide.Action) error {
	switch {
	case w.unsettled() && ctx.Err() != nil:
		return w.later(ctx, Now())
	case action.Do == decide.Check:
		return w.checkOnce(ctx)
	case action.Do == decide.Settle:
		return w.awaitSettling(ctx, action.Until)
	}
	return w.sendOnce(ctx, action.Cleared)
}

func (w *Write) unsettled() bool { return w.entry != nil && w.entry.Unsettled() }

// awaitSettling waits until a time, or until the Send that is astray returns.
func (w *Write) awaitSettling(ctx context.Context, at int64) error {
	timer := time.NewTimer(until(at))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-w.flight.strayReturns():
	case <-ctx.Done():
		return w.later(ctx, at)
	case <-w.drain():
		return w.later(ctx, at)
	}
	return nil
}

// later is the error for a wait that was interrupted while the outcome is open. If
// the run goes on, so does the inquiry, when the node runs again.
func (w *Write) later(ctx context.Context, at int64) error {
	if !w.sending && w.d.root.Err() == nil {
		return &decide.Halt{Again: at}
	}
	return w.interrupted(ctx)
}

// failure is the error of the last send.
func (w *Write) failure() error {
	if w.last != nil {
		return w.last
	}
	return replay(w.entry.Failure)
}

func (w *Write) blocked(why error) error {
	cause := w.failure()
	if why != nil {
		cause = fmt.Errorf("%w; %w", cause, why)
	}
	return unknownHalt(w.entry, resilience.Spent(cause))
}

// unknownHalt returns the halt on e's outcome, or nil if e is.
func unknownHalt(e *journal.Effect, cause error) *decide.Halt {
	if e == nil {
		return nil
	}
	return &decide.Halt{Unknown: Unknown(e, cause), Key: e.Key}
}

func (w *Write) changed(ctx context.Context, e *journal.Effect) {
	if w.d.listening {
		w.d.emit(ctx, w.s, Event{Kind: EffectChanged, Attempt: e.Sends, Effect: new(ViewEffect(e))})
	}
}
