package engine

import (
	"errors"
	"fmt"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

var (
	// ErrDrained stops a run whose worker is shutting down.
	ErrDrained = errors.New("the worker is shutting down")

	// ErrSuspect leaves a run for later, while another that has crashed as often is driven.
	ErrSuspect = errors.New("another suspect is being driven")

	errGoexit      = errors.New("a node called runtime.Goexit")
	errEnded       = errors.New("the attempt that made this call has ended")
	errOutsideNode = errors.New("a recorded call needs the context of a running node")
)

// Error says where in a thread something went wrong.
type Error struct {
	Thread     string
	Node       string // a path, within child graphs; empty if no node is to blame
	Attempt    int
	Checkpoint int64 // the record that cannot be read, if that is the fault
	Err        error
}

func (e *Error) Error() string {
	where := fmt.Sprintf("thread %.80q", e.Thread)
	if e.Node != "" {
		where += fmt.Sprintf(", node %.200q", e.Node)
	}
	if e.Attempt > 0 {
		where += fmt.Sprintf(", attempt %d", e.Attempt)
	}
	if e.Checkpoint > 0 {
		where += fmt.Sprintf(", checkpoint %d", e.Checkpoint)
	}
	return where + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Locate gives err a place, unless it has one in the same thread.
func Locate(err error, at Error) error {
	if e, ok := errors.AsType[*Error](err); err == nil || ok && e.Thread == at.Thread {
		return err
	}
	at.Err = err
	return &at
}

// InThread says in which thread err arose.
func InThread(thread string, err error) error { return Locate(err, Error{Thread: thread}) }

// PanicError is a panic in a node, a router or a recorded call.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// UnknownError is an effect that may or may not have landed. It is an
// decide.ErrOutcomeUnknown, and wraps the error that left the doubt.
type UnknownError struct {
	Effect EffectRecord
	Err    error
}

func (e *UnknownError) Error() string {
	return fmt.Sprintf("effect %q (key %s, step %d): %v: %v; find out whether it landed and call Resolve",
		e.Effect.Name, e.Effect.Key, e.Effect.Step, decide.ErrOutcomeUnknown, e.Err)
}

func (e *UnknownError) Unwrap() []error { return []error{decide.ErrOutcomeUnknown, e.Err} }

// Unknown returns the error for an unsettled effect. Cause may be nil.
func Unknown(e *journal.Effect, cause error) error {
	if cause == nil {
		cause = doubtOf(e)
	}
	return &UnknownError{Effect: ViewEffect(e), Err: cause}
}

// doubtOf returns why an effect is unsettled.
func doubtOf(e *journal.Effect) error {
	if e.Status == journal.EffectPending {
		return errors.New("it is being sent")
	}
	return ViewFailure(e.Failure)
}

// permanent reports whether err is one that no policy may retry.
func permanent(err error) bool {
	_, unstorable := errors.AsType[*state.ValueError](err)
	return unstorable || errors.Is(err, decide.ErrMismatch) || errors.Is(err, errTooLarge)
}

var errTooLarge = errors.New("too large to store")

// CheckSize refuses data that is too large to store.
func CheckSize(data []byte, err error) ([]byte, error) {
	if len(data) > journal.MaxValue {
		return nil, fmt.Errorf("%w: %d bytes, and the limit for one change, result or snapshot is %d MiB", errTooLarge, len(data), journal.MaxValue>>20)
	}
	return data, err
}
