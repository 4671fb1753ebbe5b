package decide

import (
	"bytes"
	"fmt"

	"github.com/belay-go/belay/internal/journal"
)

// Code can change under a visit, by a deploy or because it reads the clock. These rules
// are about the calls that an earlier attempt made and this one has not.

// Progress is how far one attempt has got.
type Progress struct {
	Scope   *journal.Scope
	Reached map[*journal.Scope]bool // its calls so far
	At      *journal.Scope          // the one that it is in, or nil at its end
}

// Skipped returns the calls that came before the current one, and were not reached.
func (p Progress) Skipped() (calls []*journal.Scope) {
	if len(p.Reached) == len(p.Scope.Children) {
		return nil
	}
	for _, c := range p.Scope.Children {
		if c == p.At {
			break
		}
		if !p.Reached[c] {
			calls = append(calls, c)
		}
	}
	return calls
}

// MayFinish returns an ErrMismatch if s has gone round a person's decision.
func MayFinish(s *journal.Scope, skipped []*journal.Scope, now int64) error {
	if question := decided(skipped, now); question != "" {
		return fmt.Errorf("%w: %q would finish without reading question %q, which was answered or has expired: restore that call, or cancel the run",
			ErrMismatch, s.Path(), question)
	}
	return nil
}

// MayStart returns why a new effect cannot start after the skipped calls: an
// ErrMismatch, a halt for a question that is still open, or an effect to settle first.
func MayStart(t *journal.Thread, w *Write, skipped []*journal.Scope, now int64) (obstacle *journal.Effect, err error) {
	if question := decided(skipped, now); question != "" {
		return nil, fmt.Errorf("%w: effect %q would start without reading question %q, which was answered or has expired: restore that call, or cancel the run; a loop that asks and writes needs Each",
			ErrMismatch, w.Name, question)
	}
	for _, c := range skipped {
		if pause, _ := Outstanding(t, c, now); pause != nil && pause.Waiting {
			return nil, pause
		}
		for _, e := range t.Held(c) {
			switch {
			case !mayBeTheSame(e, w):
			case e.Unsettled():
				return e, nil
			default:
				return nil, fmt.Errorf("%w: effect %q (id %q) has the same input as %q (id %q), which an earlier attempt made and this one has not reached: keep ids the same on every attempt, give a renamed effect Formerly, and put what tells two requests apart in their input",
					ErrMismatch, w.Name, w.ID, e.Intent.Name, e.Intent.ID)
			}
		}
	}
	return nil, nil
}

func mayBeTheSame(e *journal.Effect, w *Write) bool {
	undo := w.Undoes != "" || e.Intent.Undoes != "" // which has its effect's input
	return e.MayStand() && !undo && bytes.Equal(e.Intent.Input, w.Input)
}

// decided returns the id of a question at or below calls that was answered or has expired.
func decided(calls []*journal.Scope, now int64) string {
	for _, call := range calls {
		for c := range call.Current() {
			if c.Decided != "" {
				return c.Decided
			}
			if c.Asking() && c.Question.Overdue(now) {
				return c.Name
			}
		}
	}
	return ""
}
