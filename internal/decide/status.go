package decide

import (
	"slices"

	"github.com/belay-go/belay/internal/journal"
)

// Ending is how a driver leaves a run.
type Ending struct {
	Status journal.Status
	Wake   int64
	Err    error // for the caller

	// Of a run that another has followed.
	Head    int64
	Failure *journal.Failure // why its turn was refused
	Cause   *journal.Failure // why it had Failed, before it was given up
}

// End returns the status of a run whose steps ended with outcome.
func End(outcome error, cancelled bool) Ending {
	h := AsHalt(outcome)
	switch {
	case outcome == nil:
		return Ending{Status: journal.Done}
	case cancelled:
		return Ending{Status: journal.Cancelled, Err: ErrCancelled}
	case h == nil:
		return Ending{Status: journal.Failed, Err: outcome}
	case h.Stop != nil:
		return Ending{Status: journal.Running, Err: h.Stop}
	case h.Unknown != nil:
		return Ending{Status: journal.Blocked, Err: h.Unknown}
	case h.Waiting:
		return Ending{Status: journal.Waiting, Wake: h.Wake}
	}
	return Ending{Status: journal.Sleeping, Wake: h.Wake}
}

// Due reports whether a run can go on by itself.
func Due(t *journal.Thread, now int64) bool {
	return t.Status == journal.Running || t.Wake != 0 && t.Wake <= now
}

// Resume returns the operation that moves a run which would not go on by itself: it
// grants fresh attempts, or passes a breakpoint.
func Resume(t *journal.Thread) *journal.Drive {
	return &journal.Drive{Grant: t.Status == journal.Failed || t.Status == journal.Blocked, Pass: t.Status == journal.Waiting}
}

// How often a driver may die at one visit, with nothing saved in between.
const (
	suspectCrashes = 3 // before the run is driven apart from others like it
	MaxCrashes     = 5 // before it is Failed
)

// Suspect returns the visit that may be what kills its drivers, or nil.
func Suspect(t *journal.Thread) *journal.Scope {
	if Poisonous(t) != nil { // it will not run again
		return nil
	}
	return crashed(t, suspectCrashes)
}

// Poisonous returns the visit that has reached the limit on crashes, or nil.
func Poisonous(t *journal.Thread) *journal.Scope { return crashed(t, MaxCrashes) }

func crashed(t *journal.Thread, times int) *journal.Scope {
	i := slices.IndexFunc(t.Root.Children, func(v *journal.Scope) bool { return v.Crashes >= times })
	if i < 0 {
		return nil
	}
	return t.Root.Children[i]
}
