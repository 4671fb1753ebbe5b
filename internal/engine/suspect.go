package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
)

// A process that dies takes all its runs with it, and a crash counts against each. So a
// run that keeps being there is a suspect, and a process drives one suspect at a time.
// The crashes that then take it to the limit are its own.

const (
	lineUp     = 100 * time.Millisecond // for the suspects of a restart to come forward
	lineUpPoll = 10 * time.Millisecond
)

// suspects is process-wide, as a crash is. It holds no channel, so that tests on
// separate fake clocks can share it.
var suspects struct {
	sync.Mutex
	waiting []*Suspect
	driven  *Suspect
}

// Suspect is a run that is driven apart from other suspects, until it saves something.
type Suspect struct {
	crashes int
	created time.Time
}

// Isolate waits until t may be driven, and returns nil if it is no suspect. The most
// suspect go first, and then the oldest. Unless patient, it does not wait for another.
func Isolate(ctx context.Context, t *journal.Thread, created time.Time, patient bool) (*Suspect, error) {
	visit := decide.Suspect(t)
	if visit == nil {
		return nil, nil
	}
	s := &Suspect{visit.Crashes, created}
	suspects.Lock()
	suspects.waiting = append(suspects.waiting, s)
	suspects.Unlock()
	for wait := lineUp; Wait(ctx, wait); wait = lineUpPoll {
		if s.admit() {
			return s, nil
		}
		if !patient {
			s.Clear()
			return nil, ErrSuspect
		}
	}
	s.Clear()
	return nil, Ended(ctx)
}

func (s *Suspect) admit() bool {
	suspects.Lock()
	defer suspects.Unlock()
	first := slices.MinFunc(suspects.waiting, func(a, b *Suspect) int {
		return cmp.Or(cmp.Compare(b.crashes, a.crashes), a.created.Compare(b.created))
	})
	if suspects.driven == nil && first == s {
		suspects.driven = s
	}
	return suspects.driven == s
}

// Clear lets the next suspect be driven. S may be nil.
func (s *Suspect) Clear() {
	if s == nil {
		return
	}
	suspects.Lock()
	defer suspects.Unlock()
	suspects.waiting = slices.DeleteFunc(suspects.waiting, func(other *Suspect) bool { return other == s })
	if suspects.driven == s {
		suspects.driven = nil
	}
}
