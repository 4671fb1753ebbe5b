package resilience

import (
	"cmp"
	"fmt"
	"time"
)

// Class is a kind of failure. The empty Class means unclassified, which is not
// retried.
type Class string

// The classes of failure. Only the first four are worth retrying.
const (
	ClassTransient       Class = "transient"        // a broken connection or a fault in the server
	ClassTimeout         Class = "timeout"          // no answer in time
	ClassRateLimited     Class = "rate_limited"     // this client is calling too fast
	ClassOverloaded      Class = "overloaded"       // the server has no capacity for now
	ClassAuthentication  Class = "authentication"   // credentials are missing, wrong or not enough
	ClassInvalidRequest  Class = "invalid_request"  // the request itself is wrong
	ClassRefused         Class = "refused"          // understood, and declined by a business rule
	ClassAnswer          Class = "answer"           // a function's own error, which says nothing of its service
	ClassQuota           Class = "quota"            // credit or allowance is used up
	ClassContextOverflow Class = "context_overflow" // the prompt is too large for the model
	ClassContentFilter   Class = "content_filter"   // a provider's filter blocked the text
	ClassCircuitOpen     Class = "circuit_open"     // a breaker stopped the call
	ClassBudget          Class = "budget"           // a budget is spent
)

// Retryable reports whether the same call may succeed later.
func (c Class) Retryable() bool {
	return c == ClassTransient || c == ClassTimeout || c == ClassRateLimited || c == ClassOverloaded
}

// Error is a classified failure. Its message is that of Err.
type Error struct {
	Class      Class
	Status     int           // the HTTP status, or 0
	RetryAfter time.Duration // the least wait that the server asked for, or 0
	Err        error
}

func (e *Error) Error() string {
	if e.Err != nil {
		return e.Err.Error()
	}
	name := cmp.Or(string(e.Class), "failed")
	if e.Status != 0 {
		return fmt.Sprintf("%s (HTTP %d)", name, e.Status)
	}
	return name
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Classify returns the class of err. The outermost [*Error], or error with a
// method Class() Class, that names a class decides. Failing that, expired
// deadlines are timeouts and network failures are transient. Everything else,
// [context.Canceled] included, is unclassified.
func Classify(err error) Class {
	if err == nil {
		return ""
	}
	if class := outermost(err, ownClass); class != "" {
		return class
	}
	return networkClass(err)
}

// RetryAfter returns the least wait that err asks for, or 0.
func RetryAfter(err error) time.Duration {
	return outermost(err, func(err error) time.Duration {
		if e, ok := err.(*Error); ok { //nolint:errorlint // outermost unwraps
			return max(e.RetryAfter, 0)
		}
		return 0
	})
}

// ownClass is the class that err itself declares, whatever it wraps.
func ownClass(err error) Class {
	switch e := err.(type) { //nolint:errorlint // one layer only
	case *Error:
		return e.Class
	case interface{ Class() Class }:
		return e.Class()
	}
	return ""
}

// outermost returns the first value other than zero that read finds in err's
// tree. Unlike errors.As, it looks past a layer that has nothing to say.
func outermost[T comparable](err error, read func(error) T) T {
	var zero T
	if err == nil {
		return zero
	}
	if v := read(err); v != zero {
		return v
	}
	for _, cause := range causes(err) {
		if v := outermost(cause, read); v != zero {
			return v
		}
	}
	return zero
}

func causes(err error) []error {
	switch e := err.(type) { //nolint:errorlint // one layer only
	case interface{ Unwrap() error }:
		if cause := e.Unwrap(); cause != nil {
			return []error{cause}
		}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return nil
}
