package engine

import (
	"context"
	"sync"
)

// Slot is a run's place among those that a worker drives at once.
type Slot interface {
	// Yield gives the place up, while the run only waits.
	Yield()
	// Reclaim waits for a place, unless the run has one or ctx ends first.
	Reclaim(ctx context.Context)
}

// activity counts a run's lines of work, to tell when all of them are waiting.
type activity struct {
	slot Slot // nil if the run has none

	mu      sync.Mutex
	lines   int // beyond the first
	waiting int
}

// add counts lines that begin, end, wait or stop waiting.
func (a *activity) add(lines, waiting int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lines, a.waiting = a.lines+lines, a.waiting+waiting
	if a.waiting > 0 && a.waiting > a.lines {
		a.slot.Yield()
	}
}

// idle calls wait, during which one line does no work.
func (a *activity) idle(ctx context.Context, wait func()) {
	if a.slot == nil {
		wait()
		return
	}
	a.add(0, 1)
	wait()
	a.add(0, -1)
	a.slot.Reclaim(ctx)
}

// parallel is Parallel for work of a run, whose caller's line is taken over by the others.
func (a *activity) parallel(n, limit int, fn func(int) error) []error {
	if a.slot == nil {
		return Parallel(n, limit, fn)
	}
	running := 0 // guarded by mu
	return Parallel(n, limit, func(i int) error {
		a.mu.Lock()
		a.lines += min(running, 1)
		running++
		a.mu.Unlock()
		defer func() {
			a.mu.Lock()
			running--
			ended := min(running, 1)
			a.mu.Unlock()
			a.add(-ended, 0)
		}()
		return fn(i)
	})
}

// wait reports whether the time came before ctx ended or a's worker began to leave.
func (a *attempt) wait(ctx context.Context, at int64) (came bool) {
	a.d.activity.idle(ctx, func() { came = waitUnless(ctx, a.drain(), until(at)) })
	return came
}
