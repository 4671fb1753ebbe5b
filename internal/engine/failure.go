package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/redact"
	"github.com/belay-go/belay/internal/sentinel"
	"github.com/belay-go/belay/resilience"
)

// Failure is an error as a thread stores it: what Cause returns, and what a call
// returns when it repeats an earlier error. errors.Is matches the errors that the
// original wrapped, and resilience.Classify gives its class.
// errors.As cannot restore the original's type.
type Failure struct {
	Node    string `json:"node,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	Message string `json:"message"`
	stored  *journal.Failure
}

func (f *Failure) Error() string { return f.Message }

// Class is the original error's class.
func (f *Failure) Class() resilience.Class {
	if f.stored == nil {
		return ""
	}
	return resilience.Class(f.stored.Class)
}

// Is reports whether the original error wrapped target. Belay's own errors are known
// by their codes, and any other by its text.
func (f *Failure) Is(target error) bool {
	if f.stored == nil {
		return false
	}
	if own, ok := target.(*sentinel.Error); ok {
		if coded := slices.Contains(f.stored.Codes, own.Code); coded || f.stored.Coded {
			return coded
		}
	}
	if target == context.DeadlineExceeded && f.Class() == resilience.ClassTimeout {
		return true
	}
	text := target.Error()
	return text == f.Message || slices.Contains(f.stored.Causes, text)
}

// ViewFailure returns a stored failure as users see it.
func ViewFailure(f *journal.Failure) *Failure {
	if f == nil {
		return nil
	}
	return &Failure{Node: f.Node, Attempt: f.Attempt, Message: f.Message, stored: f}
}

// replay returns a stored failure as the error that it was.
func replay(f *journal.Failure) error {
	err := error(ViewFailure(f))
	if f.NotApplied {
		err = resilience.NotApplied(err)
	}
	if f.Spent {
		err = resilience.Spent(err)
	}
	return err
}

// Bounds on a stored error.
const (
	maxMessage = 4096
	maxCause   = 256
	maxCauses  = 16
)

// Clip returns an error's text as it may be stored or logged.
func Clip(text string) string {
	text = redact.Text(text[:min(len(text), 2*maxMessage)]) // the margin keeps a credential in shape
	if len(text) > maxMessage {
		return strings.ToValidUTF8(text[:maxMessage], "") + "…"
	}
	return text
}

func storeFailure(err error, node string, attempt int) *journal.Failure {
	f := &journal.Failure{
		Node: node, Attempt: attempt, Message: Clip(err.Error()), Coded: true,
		Class: string(resilience.Classify(err)), Spent: resilience.IsSpent(err), NotApplied: resilience.IsNotApplied(err),
	}
	seen := map[string]bool{f.Message: true}
	add := func(text string) {
		if len(text) <= maxCause && len(f.Causes) < maxCauses && !seen[text] {
			seen[text] = true
			f.Causes = append(f.Causes, redact.Text(text))
		}
	}
	addCodes := func(codes ...string) {
		f.Codes = slices.Compact(slices.Sorted(slices.Values(append(f.Codes, codes...))))
	}
	var walk func(error)
	walk = func(err error) { // innermost first: those are the sentinels
		switch e := err.(type) { //nolint:errorlint // this is the walk of the chain
		case nil:
			return
		case *sentinel.Error:
			addCodes(e.Code)
			return
		case *Failure:
			if e.stored != nil {
				addCodes(e.stored.Codes...)
				f.Coded = f.Coded && e.stored.Coded
				for _, cause := range e.stored.Causes {
					add(cause)
				}
			}
		case interface{ Unwrap() error }:
			walk(e.Unwrap())
		case interface{ Unwrap() []error }:
			for _, inner := range e.Unwrap() {
				walk(inner)
			}
		}
		add(fmt.Sprint(err))
	}
	walk(err)
	return f
}
