package resilience

import (
	"net/http"
	"slices"
)

// Transient marks err as worth retrying. Like every mark, it keeps the message
// and what errors.Is and errors.As find, and leaves nil as nil.
func Transient(err error) error { return withClass(err, ClassTransient) }

// Refused marks err as a business refusal: the request was understood and
// declined, so nothing was done and trying again is pointless.
func Refused(err error) error { return withClass(err, ClassRefused) }

// NotApplied marks err as certain to have had no effect. It does not change the
// class: add [Transient] if the call should also be retried.
func NotApplied(err error) error { return withFact(err, notApplied) }

// Spent marks err as having used up its attempts, so that no layer above
// retries it.
func Spent(err error) error { return withFact(err, spent) }

// IsSpent reports whether a lower layer has used up its attempts on err.
func IsSpent(err error) bool {
	return outermost(err, func(err error) bool {
		m, ok := err.(*mark) //nolint:errorlint // outermost unwraps
		return ok && m.fact == spent
	})
}

// IsNotApplied reports whether it is certain that the failed call had no
// effect: err is marked [NotApplied] or [Refused], a breaker stopped the call,
// no connection was made, or the receiver turned the request away (most 4xx).
// Waiting in vain for a reply and 5xx are never certain. Of joined errors,
// every one must be certain.
func IsNotApplied(err error) bool { return certain(err, true) }

// IsMarkedNotApplied reports whether err's author says, with [NotApplied] or [Refused],
// that the call had no effect. It is [IsNotApplied] for work of several requests,
// where the fate of one says nothing of the others.
func IsMarkedNotApplied(err error) bool { return certain(err, false) }

// certain reports whether err proves that nothing was applied. Only of a lone request
// can that be inferred.
func certain(err error, lone bool) bool {
	if err == nil {
		return false
	}
	switch ownClass(err) {
	case ClassRefused:
		return true
	case ClassCircuitOpen:
		return lone
	}
	switch e := err.(type) { //nolint:errorlint // the outermost layer that knows decides
	case *mark:
		if e.fact != spent {
			return e.fact == notApplied
		}
	case *Error:
		if e.Status != 0 {
			return lone && turnedAway(e.Status)
		}
	case interface{ Partial() }: // a graph's recorded call, whose marks speak for it alone
		if !lone {
			return false
		}
	}
	if neverConnected(err) {
		return lone
	}
	inner := causes(err)
	return len(inner) > 0 && !slices.ContainsFunc(inner, func(err error) bool { return !certain(err, lone) })
}

// turnedAway excludes the 4xx that can follow or accompany work: timeouts,
// conflicts and locks held by an earlier copy of the request, partial failures,
// and proxies' own codes such as 499.
func turnedAway(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusLocked, http.StatusFailedDependency:
		return false
	}
	return status/100 == 4 && http.StatusText(status) != ""
}

type fact int

const (
	notApplied fact = iota
	maybeApplied
	spent
)

type mark struct {
	fact fact
	err  error
}

func (m *mark) Error() string { return m.err.Error() }
func (m *mark) Unwrap() error { return m.err }

func withFact(err error, f fact) error {
	if err == nil {
		return nil
	}
	return &mark{fact: f, err: err}
}

func withClass(err error, class Class) error {
	if err == nil {
		return nil
	}
	return &Error{Class: class, Err: err}
}
