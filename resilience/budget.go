package resilience

import (
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/sentinel"
)

// ErrBudgetSpent is wrapped by the error of a retry that a [Budget] denies.
var ErrBudgetSpent = sentinel.New("budget_spent", "budget spent")

// Budget bounds the retries of a whole job, across all its calls. It holds no
// counters, so the caller can store them with the job. Zero means unlimited.
type Budget struct {
	Time    time.Duration
	Retries int
}

// AllowRetry returns nil if a job that has run for elapsed, and has made this
// many retries, may make another. The last 20% of Time is kept for finishing:
// no retry starts in it. The error has [ClassBudget].
func (b Budget) AllowRetry(elapsed time.Duration, retries int) error {
	switch {
	case b.Retries > 0 && retries >= b.Retries:
		return withClass(fmt.Errorf("%w: %d of %d retries used", ErrBudgetSpent, retries, b.Retries), ClassBudget)
	case b.Time > 0 && elapsed >= b.Time-b.Time/5:
		return withClass(fmt.Errorf("%w: %v of %v used, and no retry starts after 80%%",
			ErrBudgetSpent, elapsed.Round(time.Millisecond), b.Time), ClassBudget)
	}
	return nil
}
