package decide

import "time"

// Verb is the sort of an Action.
type Verb string

// What the attempt loop can be told to do.
const (
	Run     Verb = "run"     // make an attempt, or send an effect
	Check   Verb = "check"   // ask an effect's receiver
	Backoff Verb = "backoff" // wait until Until, to retry
	Settle  Verb = "settle"  // wait until Until, or a stray Send's return, to learn an effect's outcome
	Succeed Verb = "succeed" // return the result
	Fail    Verb = "fail"    // return the last failure
	Clear   Verb = "clear"   // store that a check has shown a write in doubt not to have landed
	Block   Verb = "block"   // halt on the effect's unknown outcome
	Leave   Verb = "leave"   // return Halt
)

// Action is the next thing to do about a node, a call or an effect.
type Action struct {
	Do      Verb
	Until   int64
	Halt    *Halt
	Why     string // with Block, what keeps the outcome unknown, if its failure does not say
	Cleared bool   // with Run, a check has shown that no earlier send landed
}

// Place is when, and within what, a decision is made.
type Place struct {
	Now     int64
	Timed   bool // a timeout runs on the caller
	Sending bool // the caller is within a Send, which cannot pause
}

// LongBackoff is the longest wait before a retry that is spent holding the lease.
// For a longer one the run goes to sleep.
const LongBackoff = 90 * time.Second

func (p Place) backOff(until int64) Action {
	if p.sleepsUntil(until) {
		return Action{Do: Leave, Halt: &Halt{Wake: until}}
	}
	return Action{Do: Backoff, Until: until}
}

func (p Place) sleepsUntil(at int64) bool { return span(p.Now, at) > LongBackoff && !p.Sending }

// settle waits for an outcome to become knowable. Under a timeout it halts instead,
// so that the wait is outside it, and the caller runs again with a fresh one.
func (p Place) settle(until int64) Action {
	if p.Timed {
		return Action{Do: Leave, Halt: &Halt{Again: until}}
	}
	return Action{Do: Settle, Until: until}
}

func span(from, to int64) time.Duration { return time.UnixMicro(to).Sub(time.UnixMicro(from)) }

// After returns the first stored time that is at least d after at.
func After(at int64, d time.Duration) int64 {
	return at + d.Microseconds() + min(int64(d%time.Microsecond), 1)
}
