package engine

import (
	"runtime/debug"
	"time"

	"github.com/belay-go/belay/resilience"
)

type result[T any] struct {
	value T
	err   error
}

// supervise runs fn as attempt a, in a goroutine that is abandoned if it overruns.
// Then late, unless it is nil, receives fn's result if that ever comes.
func supervise[T any](a *attempt, fn func(*attempt) (T, error), late func(T, error)) (value T, err error) {
	if a.Err() != nil {
		return value, resilience.NotApplied(Ended(a))
	}
	results, gone := make(chan result[T]), make(chan struct{})
	defer close(gone)
	go func() {
		r := result[T]{err: errGoexit}
		defer func() {
			select {
			case results <- r:
			case <-gone:
				if late != nil {
					late(r.value, r.err)
				}
			}
		}()
		r.value, r.err = protect(a, fn)
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-a.Done():
	}
	a.awaitEffects()
	grace := timeoutGrace
	if a.overdue() == nil && !a.sending {
		grace = stopGrace - timeoutGrace // before the driver gives up on the whole step
	}
	timer := time.NewTimer(grace)
	defer timer.Stop()
	select {
	case r := <-results:
		return r.value, r.err
	case <-timer.C:
		a.d.strayed.Store(true)
		a.abandoned = true
		return value, Ended(a)
	}
}

// protect turns a panic in fn into an error.
func protect[T any](a *attempt, fn func(*attempt) (T, error)) (value T, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = &PanicError{Value: p, Stack: debug.Stack()}
		}
	}()
	value, err = fn(a)
	if err != nil { // a nil pointer in an error panics here, not under a lock
		_, _ = err.Error(), resilience.Classify(err)
	}
	return value, err
}
