package decide

import (
	"cmp"

	"github.com/belay-go/belay/internal/journal"
)

// A Halt is why work can neither finish nor fail for now. Recorded calls return it
// as an error, but the engine takes it from the attempt, never from what a node
// returns, so a node cannot swallow it. A Halt is not changed once made.
type Halt struct {
	Stop    error  // the driver is leaving, for this reason
	Again   int64  // the work runs again at this time, after a wait that is outside any timeout
	Unknown error  // an effect may or may not have landed
	Key     string // of that effect
	Waiting bool   // for a person
	Wake    int64
}

func (h *Halt) Error() string { return h.Unwrap().Error() }

func (h *Halt) Unwrap() error { return cmp.Or(h.Stop, h.Unknown, ErrPaused) }

// Is makes every halt an ErrPaused, so that one test tells it from a failure.
func (h *Halt) Is(target error) bool { return target == ErrPaused }

// AsHalt returns err if it is a halt that the engine itself returned.
func AsHalt(err error) *Halt {
	h, _ := err.(*Halt) //nolint:errorlint // a wrapped halt has been through a node
	return h
}

// And returns the halt of work that has met both h and other. Either may be nil.
func (h *Halt) And(other *Halt) *Halt {
	if h == nil || other == nil {
		return cmp.Or(h, other)
	}
	return &Halt{
		Stop:    cmp.Or(h.Stop, other.Stop),
		Again:   earliest(h.Again, other.Again),
		Unknown: cmp.Or(h.Unknown, other.Unknown),
		Key:     cmp.Or(h.Key, other.Key),
		Waiting: h.Waiting || other.Waiting,
		Wake:    earliest(h.Wake, other.Wake),
	}
}

func earliest(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Pause reports whether only an answer or the clock holds the work.
func (h *Halt) Pause() bool { return h.Stop == nil && h.Unknown == nil && h.Again == 0 }

// StepsAside reports whether an item that ended with err lets the next in its line start:
// it has finished, or it waits for a person.
func StepsAside(err error) bool {
	h := AsHalt(err)
	return err == nil || h != nil && h.Pause() && h.Waiting
}

// Due reports whether h is a pause that has ended while other work went on.
func (h *Halt) Due(now int64) bool { return h != nil && h.Pause() && h.Wake != 0 && h.Wake <= now }

// Gather returns the joint halt of parallel work, how many failed, and the first failure.
func Gather(errs []error) (h *Halt, failed int, first error) {
	for _, err := range errs {
		if one := AsHalt(err); one != nil {
			h = h.And(one)
		} else if err != nil {
			failed, first = failed+1, cmp.Or(first, err)
		}
	}
	return h, failed, first
}

// Outstanding returns what is still open below s, whether or not the attempt that
// just ended came across it. No work finishes past either.
func Outstanding(t *journal.Thread, s *journal.Scope, now int64) (pause *Halt, unknown *journal.Effect) {
	for c := range s.Current() {
		e := t.Effect(c.Effect)
		switch {
		case e != nil && sleepsUntilResend(e, now):
			pause = pause.And(&Halt{Wake: e.RetryAt})
		case e != nil && e.Unsettled() && unknown == nil:
			unknown = e
		case c.Asking() && !c.Question.Overdue(now):
			pause = pause.And(&Halt{Waiting: true, Wake: c.Question.Expires})
		case c.Kind == journal.KindSleep && now < c.Wake:
			pause = pause.And(&Halt{Wake: c.Wake})
		case c.Frame != nil && c.Frame.Hold:
			pause = pause.And(&Halt{Waiting: true})
		}
	}
	return pause, unknown
}

func sleepsUntilResend(e *journal.Effect, now int64) bool {
	return e.Status == journal.EffectUnknown && e.Intent.Idempotent && span(now, e.RetryAt) > LongBackoff
}

// Refresh returns h, or a halt to run again at once if a parallel call has settled
// the effect that h is about.
func Refresh(t *journal.Thread, h *Halt, now int64) *Halt {
	if h != nil && h.Unknown != nil && !t.Effect(h.Key).Unsettled() {
		return &Halt{Stop: h.Stop, Again: now}
	}
	return h
}
