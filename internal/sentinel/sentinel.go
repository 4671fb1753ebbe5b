// Package sentinel makes the errors that Belay exports. Each has a code, which is
// stored with a failure that wraps it, so that a user's error with the same text is
// never taken for it.
package sentinel

// Error is one of Belay's own errors.
type Error struct {
	Code string // stored, and so never changed
	text string
}

func (e *Error) Error() string { return e.text }

// New returns an error that is equal only to itself.
func New(code, text string) error { return &Error{Code: code, text: text} }
