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

const defaultEffectTimeout = 30 * time.Second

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
	Compound  bool

	call
	send    func(a *attempt, input []byte) ([]byte, error) // in place of Send, for a node
	serving *serving
	key     string
	flight  *flight
	entry   *journal.Effect // a copy of the ledger's, or nil if a first send is to come
	head    int64           // the checkpoint that its last send was made from
	last    error           // of the last send in this process
	missing time.Time       // when the latest check began, if it found nothing
}

// Do returns the effect's result.
func (w *Write) Do(ctx context.Context) (result []byte, err error) {
	w.Timeout = cmp.Or(w.Timeout, defaultEffectTimeout)
	w.Lifetime = cmp.Or(w.Lifetime, decide.KeyLifetime)
	var formerly []string
	for _, name := range w.Formerly {
		formerly = append(formerly, journal.EffectName(name, w.ID))
	}
	w.call, err = begin(ctx, journal.KindEffect, journal.EffectName(w.Name, w.ID), formerly...)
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

	w.serving = w.served(ctx)
	w.Tool = w.serving != nil && w.serving.attempt == w.attempt
	if err := w.acquire(ctx); err != nil {
		return nil, w.leave(err)
	}
	defer w.release()
	if err := w.pursue(ctx, w.next, w.perform); err != nil {
		return nil, w.leave(err)
	}
	// The result may be another call's, and not yet durable.
	return w.entry.Result, w.leave(w.save())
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
	if w.s.Effect == "" { // a parallel call has sent it meanwhile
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

func (w *Write) remedies() decide.Remedies {
	return decide.Remedies{
		MaxAttempts: w.Retry.MaxAttempts(), Idempotent: w.Idempotent, Lifetime: w.Lifetime,
		Check: w.Check != nil, Settle: w.Settle, Timeout: w.Timeout,
	}
}

func (w *Write) next(context.Context) (action decide.Action, err error) {
	w.d.session.With(func(tx session.Tx) { err = w.load(tx) })
	if err != nil {
		return action, err
	}
	action = decide.NextSend(w.entry, w.remedies(), w.flight.sightings(w.d.began, w.missing), w.place())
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
	case w.doubtful() && ctx.Err() != nil:
		return w.later(ctx, Now())
	case action.Do == decide.Check:
		return w.checkOnce(ctx)
	case action.Do == decide.Clear:
		failure := *w.entry.Failure
		failure.NotApplied = true
		return w.settleAs(ctx, &journal.Outcome{Status: journal.EffectFailed, Failure: &failure})
	case action.Do == decide.Settle:
		var err error
		w.d.activity.idle(ctx, func() { err = w.awaitSettling(ctx, action.Until) })
		return err
	}
	return w.sendOnce(ctx, action.Cleared)
}

// doubtful reports whether an earlier send may have landed.
func (w *Write) doubtful() bool { return w.entry != nil && w.entry.Doubt }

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
	if w.entry.Status == journal.EffectPending {
		return doubtOf(w.entry)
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
