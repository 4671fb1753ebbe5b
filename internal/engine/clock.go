package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
)

// Now returns the time as the journal stores it.
func Now() int64 { return time.Now().UnixMicro() }

// After returns the stored time that is at least d from now.
func After(d time.Duration) int64 { return decide.After(Now(), d) }

func until(at int64) time.Duration { return time.Until(time.UnixMicro(at)) }

// Wait reports whether d passed before ctx ended.
func Wait(ctx context.Context, d time.Duration) bool { return waitUnless(ctx, nil, d) }

// waitUnless reports whether d passed before ctx ended or stop was closed.
func waitUnless(ctx context.Context, stop <-chan struct{}, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
	case <-stop:
	}
	return false
}

// Ended is the error for a context that has ended: its Err, and its cause.
func Ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

// noDeadline hides a context's deadline.
type noDeadline struct{ context.Context }

func (noDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
