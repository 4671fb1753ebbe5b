package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// conclude commits the outcome of a send, and returns the wait before the next. Before
// is the effect's status if an earlier send may have landed.
func (w *Write) conclude(ctx context.Context, before journal.EffectStatus, result []byte, sendErr error) (wait time.Duration, err error) {
	d, e, f := w.d, w.entry, w.finding()
	outcome := decide.Outcome(sendErr, decide.Sender{Compound: w.Compound, Tool: w.Tool})
	op := &f.Outcome
	op.Status = decide.Combine(before, outcome)
	resend := sendErr != nil && decide.WorthResending(outcome, w.retryable(sendErr), w.remedies())
	if outcome != journal.EffectFailed {
		ctx = noDeadline{ctx} // the wait is outside the node's timeout
	}

	// Not edit: even if the attempt has been given up, the ledger is the thread's.
	d.session.With(func(tx session.Tx) {
		if sendErr == nil {
			op.Result = result
		} else {
			var final error
			if cutOff := tx.Lost() != nil && op.Status == journal.EffectFailed; !cutOff { // else the next driver sends it
				wait, final = d.planRetry(ctx, tx, &w.Policy, e.Tries, resend, sendErr)
			}
			if final == nil {
				op.RetryAt = After(wait)
			}
			w.last = cmp.Or(final, sendErr)
			op.Failure = storeFailure(w.last, w.s.Node(), e.Sends)
			op.Failure.NotApplied = op.Status == journal.EffectFailed
		}
		tx.Record(op)
		d.tick(tx)
		w.entry = new(*tx.Effect(w.key))
	})
	err = d.flush()
	if errors.Is(err, checkpoint.ErrLeaseLost) && op.Status != journal.EffectUnknown {
		d.session.With(func(session.Tx) { d.unsaved = append(d.unsaved, f) })
	}
	return wait, err
}

// finding returns the outcome of the latest send, without what it was.
func (w *Write) finding() journal.Finding {
	return journal.Finding{Outcome: journal.Outcome{At: Now(), Key: w.key}, Sends: w.entry.Sends, Head: w.head}
}

// strayReturned keeps the success of an abandoned Send. A node that ignored its deadline
// must not commit, even as an effect.
func (w *Write) strayReturned(ctx context.Context, s *stray, f journal.Finding, result []byte, err error) {
	f.Outcome.At, f.Outcome.Status, f.Outcome.Result = Now(), journal.EffectSucceeded, result
	keep := err == nil && !w.AtMostOnce
	var over bool
	var kept *journal.Effect
	w.d.session.Await(func(tx session.Tx) bool {
		over = w.d.root.closed
		if over {
			return true
		}
		e := tx.Effect(w.key)
		if e.Status == journal.EffectPending { // its timeout is about to be stored
			return false
		}
		if keep && decide.Awaited(tx.Thread, f) {
			tx.Record(&f.Outcome)
			kept = new(*e)
		}
		return true
	})
	switch {
	case kept != nil && w.d.flush() == nil:
		w.changed(ctx, kept)
	case keep && over:
		w.d.hooks.Keep(f)
	}
	s.at = time.Now()
	close(s.returned)
	time.AfterFunc(w.Settle, func() { strays.CompareAndDelete(w.key, s) })
}
