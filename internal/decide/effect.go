package decide

import (
	"time"

	"github.com/belay-go/belay/internal/journal"
)

// Remedies are what an effect's author offers for an outcome that is not known.
type Remedies struct {
	MaxAttempts int
	Idempotent  bool
	Lifetime    time.Duration // of a key
	Check       bool
	Settle      time.Duration
	Timeout     time.Duration // of a Send
}

// Sightings are what this process knows of an effect, beyond the ledger. They are
// ages and not times, so that a step of the clock cannot shorten Settle.
type Sightings struct {
	Quiet        time.Duration // since its last Send returned, or the thread was taken over
	Stray        bool          // a Send that was abandoned has not returned
	StrayAge     time.Duration // how long that has been waited for
	Missing      bool          // the latest Check found nothing
	MissingAge   time.Duration // since that Check began
	FailedChecks int
	CheckAt      int64 // the end of the backoff after the last of those
}

// NextSend returns what to do about an effect. E is nil before its first send.
func NextSend(e *journal.Effect, r Remedies, seen Sightings, at Place) Action {
	switch {
	case e == nil:
		return Action{Do: Run}
	case e.Status == journal.EffectSucceeded:
		return Action{Do: Succeed}
	case e.Status == journal.EffectPending: // no one here is sending it, so its outcome was lost
		return Action{Do: Block}
	case e.Status == journal.EffectUnknown:
		return investigate(e, r, seen, at)
	case e.Status == journal.EffectInDoubt:
		return orFail(investigate(e, r, seen, at))
	case !mayResend(e, r):
		return Action{Do: Fail}
	case at.Now < e.RetryAt:
		return at.backOff(e.RetryAt)
	}
	return Action{Do: Run}
}

// orFail returns an error to the model, where an unknown outcome would block the run.
func orFail(a Action) Action {
	if a.Do == Block {
		return Action{Do: Fail}
	}
	return a
}

// mayResend reports whether e has attempts left, safe or not.
func mayResend(e *journal.Effect, r Remedies) bool {
	granted, planned := e.Tries == 0, e.RetryAt != 0
	crashed := e.Status == journal.EffectUnknown && e.Failure.Attempt == 0 // so no one planned anything
	return granted || planned || crashed && e.Tries < r.MaxAttempts
}

// investigate takes one step towards knowing whether e has landed.
func investigate(e *journal.Effect, r Remedies, seen Sightings, at Place) Action {
	keyAlive := span(e.Started, max(at.Now, e.RetryAt)) < r.Lifetime
	if r.Idempotent && keyAlive && mayResend(e, r) {
		return resend(e, r, seen, at)
	}
	switch {
	case !r.Check || seen.FailedChecks >= r.MaxAttempts:
		return Action{Do: Block}
	case at.Now < seen.CheckAt:
		return at.settle(seen.CheckAt)
	case !seen.Missing:
		return Action{Do: Check}
	case r.Settle == 0:
		return Action{Do: Block, Why: "its check finds nothing, which without Settle proves nothing"}
	case seen.Stray:
		return awaitStray(r, seen, at)
	}

	// Only a check that began after the last moment at which a send could land proves
	// anything. The last is made just before the resend, to keep that proof fresh.
	wait := r.Settle - seen.Quiet
	if e.Deadline != 0 { // its driver may be alive, and sending until then
		wait = max(wait, span(at.Now, e.Deadline)+r.Settle)
	}
	if mayResend(e, r) && e.RetryAt != 0 {
		wait = max(wait, span(at.Now, e.RetryAt))
	}
	switch {
	case wait > 0:
		return at.settle(After(at.Now, wait))
	case seen.MissingAge > -wait:
		return Action{Do: Check}
	case mayResend(e, r):
		return Action{Do: Run, Cleared: true}
	case e.Status == journal.EffectInDoubt:
		return Action{Do: Clear}
	}
	return Action{Do: Block, Why: "its attempts are spent"}
}

// resend repeats a request that its receiver will drop if it has seen it.
func resend(e *journal.Effect, r Remedies, seen Sightings, at Place) Action {
	switch {
	case seen.Stray:
		return awaitStray(r, seen, at)
	case at.sleepsUntil(e.RetryAt):
		return at.backOff(e.RetryAt)
	case at.Now < e.RetryAt:
		return at.settle(e.RetryAt)
	}
	return Action{Do: Run}
}

// minStrayPoll is the shortest time between two looks at a stray Send.
const minStrayPoll = 100 * time.Millisecond

// awaitStray waits for an abandoned Send to return, for as long again as it had.
func awaitStray(r Remedies, seen Sightings, at Place) Action {
	left := r.Timeout + r.Settle - seen.StrayAge
	if left <= 0 {
		return Action{Do: Block, Why: "its Send ignores its deadline and has not returned"}
	}
	if at.Timed { // a halt is not woken by its return
		left = min(left, max(r.Timeout/10, minStrayPoll))
	}
	return at.settle(After(at.Now, left))
}
