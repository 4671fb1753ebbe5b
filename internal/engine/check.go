package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// checkOnce asks the receiver, and commits the result if the write has landed.
func (w *Write) checkOnce(ctx context.Context) error {
	began := time.Now()
	w.missing = time.Time{}
	result, err := w.search(ctx)
	if result != nil {
		return w.settleAs(ctx, &journal.Outcome{Status: journal.EffectSucceeded, Result: result})
	}
	if h := decide.AsHalt(w.interrupted(ctx)); h != nil && ctx.Err() != nil {
		return h
	}
	if err == nil {
		w.missing = began
		return nil
	}
	f := w.flight
	f.failedChecks++
	f.checkAt = After(w.Retry.Wait(f.failedChecks, err))
	w.last = fmt.Errorf("%w; then its check failed: %w", w.failure(), err)
	return nil
}

// search makes one attempt at Check.
func (w *Write) search(ctx context.Context) ([]byte, error) {
	input := w.entry.Intent.Input
	a := w.start(ctx, w.s, w.entry.Sends, &Policy{Timeout: w.Timeout})
	a.key, a.checking = w.key, true
	a.announce(nil)
	result, err := supervise(a, func(a *attempt) ([]byte, error) { return w.Check(a, a.key, input) }, nil)
	if err == nil && result == nil && a.Err() != nil { // a search that was cut short proves nothing
		err = Ended(a)
	}
	err = a.end(err)
	a.announceEnd(nil, err)
	if err != nil {
		return nil, err
	}
	return result, nil
}

// settleAs commits what a check has shown.
func (w *Write) settleAs(ctx context.Context, op *journal.Outcome) error {
	op.At, op.Key, op.Checked = Now(), w.key, true
	err := w.commit(func(tx session.Tx) error {
		if !w.overtaken(tx) {
			tx.Record(op)
		}
		w.entry, w.last = new(*tx.Effect(w.key)), nil
		return nil
	})
	if err == nil {
		w.changed(ctx, w.entry)
	}
	return err
}
