package decide

import (
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// NextAttempt returns what to do about a node, item or call that has no result.
func NextAttempt(s *journal.Scope, at Place) Action {
	switch {
	case s.Final:
		return Action{Do: Fail}
	case s.Asleep(at.Now):
		return Action{Do: Leave, Halt: &Halt{Waiting: s.Waiting, Wake: s.Wake}}
	case at.Now < s.RetryAt:
		return at.backOff(s.RetryAt)
	}
	return Action{Do: Run}
}

// Failed is an attempt that has failed, and the limits on another.
type Failed struct {
	Err         error
	Number      int // from 1
	MaxAttempts int
	Retryable   bool          // Err is worth another attempt, and one is safe
	Wait        time.Duration // that the policy drew for it
	Left        time.Duration // until the surrounding deadline
	Bounded     bool          // there is such a deadline

	Budget  resilience.Budget
	Elapsed time.Duration // of the budget's time
}

// Retry returns nil if another attempt follows f after its Wait, and otherwise the
// final error. An error that has used up any limit is marked as spent, so that
// layers of retries never multiply.
func Retry(run *journal.Run, f Failed) (final error) {
	exhausted := f.Number >= f.MaxAttempts
	switch {
	case exhausted && f.Number > 1:
		return resilience.Spent(f.Err)
	case exhausted || !f.Retryable:
		return f.Err
	}
	elapsed := f.Elapsed
	switch {
	case run.Overtime: // a fallback gets the time once more, but no retries
		elapsed += f.Budget.Time
	case f.Wait <= LongBackoff: // a longer wait is slept, and uses none of the time
		elapsed += f.Wait
	}
	if spent := f.Budget.AllowRetry(elapsed, run.Retries); spent != nil {
		return resilience.Spent(fmt.Errorf("%w (not retried: %w)", f.Err, spent))
	}
	if f.Bounded && f.Left <= f.Wait {
		return resilience.Spent(fmt.Errorf("%w (not retried: the wait of %v is longer than the time left)", f.Err, f.Wait.Round(time.Millisecond)))
	}
	return nil
}
