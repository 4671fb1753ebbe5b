package decide

import (
	"errors"

	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// Sender is the sort of function that makes a write.
type Sender struct {
	Compound bool // it may make several requests
	Tool     bool // a model reads its errors
}

// Outcome returns what a send's error says of its write. An error proves that nothing
// was applied only if its author says so, or if it is about the write's only request.
// Its text is never read.
func Outcome(err error, s Sender) journal.EffectStatus {
	switch {
	case err == nil:
		return journal.EffectSucceeded
	case errors.Is(err, ErrOutcomeUnknown): // of an effect within this one
		return journal.EffectUnknown
	case resilience.IsMarkedNotApplied(err), !s.Compound && resilience.IsNotApplied(err):
		return journal.EffectFailed
	case s.Tool && answered(err):
		return journal.EffectInDoubt
	}
	return journal.EffectUnknown
}

// answered reports whether a tool returned err by itself, and not for want of a reply.
func answered(err error) bool {
	switch resilience.Classify(err) {
	case "", resilience.ClassTransient, resilience.ClassTimeout, resilience.ClassOverloaded:
		return false
	}
	return true
}

// Combine returns an effect's status after a send with this outcome, given what it was
// before. Only a success clears an earlier doubt.
func Combine(before, outcome journal.EffectStatus) journal.EffectStatus {
	switch {
	case outcome == journal.EffectSucceeded:
		return outcome
	case before == journal.EffectUnknown:
		return before
	case before == journal.EffectInDoubt && outcome == journal.EffectFailed:
		return before
	}
	return outcome
}

// WorthResending reports whether another send may follow one with this outcome.
// Transient says that its error may pass.
func WorthResending(outcome journal.EffectStatus, transient bool, r Remedies) bool {
	safe := r.Idempotent || r.Check && r.Settle > 0
	switch outcome {
	case journal.EffectFailed:
		return transient
	case journal.EffectInDoubt:
		return transient && safe
	}
	return safe
}

// Awaited reports whether the thread still lacks f. A node's result is a change to
// the state, and holds only for the state that it was made from.
func Awaited(t *journal.Thread, f journal.Finding) bool {
	e := t.Effect(f.Outcome.Key)
	if e == nil || e.Sends != f.Sends {
		return false
	}
	changesState := e.Intent.IsNode() && f.Outcome.Result != nil
	return (e.Unsettled() || e.Status == journal.EffectInDoubt) && (!changesState || t.Head == f.Head)
}

// Settled returns the operations that store an outcome from outside a run, and let a
// run that is Blocked look again.
func Settled(t *journal.Thread, op *journal.Outcome) []journal.Op {
	if t.Status == journal.Blocked {
		return []journal.Op{op, &journal.Stop{At: op.At, Status: journal.Running}}
	}
	return []journal.Op{op}
}
