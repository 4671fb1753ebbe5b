package graph

import (
	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/state"
)

// Errors to test for with errors.Is.
var (
	ErrBusy           = checkpoint.ErrBusy      // another driver holds the thread
	ErrNotFound       = checkpoint.ErrNotFound  // no such thread, checkpoint or effect
	ErrLeaseLost      = checkpoint.ErrLeaseLost // this driver was replaced, and wrote nothing more
	ErrUnfinished     = decide.ErrUnfinished
	ErrOutcomeUnknown = decide.ErrOutcomeUnknown
	ErrCancelled      = decide.ErrCancelled
	ErrStepLimit      = decide.ErrStepLimit
	ErrCrashLimit     = decide.ErrCrashLimit
	ErrMismatch       = decide.ErrMismatch
	ErrNoQuestion     = decide.ErrNoQuestion
	ErrExpired        = decide.ErrExpired
	ErrWrongOwner     = decide.ErrWrongOwner    // the thread's OwnerLabel is not the one given
	ErrRequestReused  = decide.ErrRequestReused // see RequestID
	ErrWouldRepeat    = decide.ErrWouldRepeat
	ErrReserved       = decide.ErrReserved // see Terms.Guest

	// ErrPaused is what a recorded call returns when the node cannot go on for
	// now. The node returns it, and runs again later.
	ErrPaused = decide.ErrPaused
)

type (
	// Error says where in a thread something went wrong. Its fields are Thread, Node
	// (a path, within child graphs), Attempt, Checkpoint (if a record cannot be read)
	// and Err, which it wraps.
	Error = engine.Error
	// PanicError is a panic in a node, a router or a recorded call. Its fields are
	// Value and Stack.
	PanicError = engine.PanicError
	// UnknownError is an effect that may or may not have landed. It is an
	// ErrOutcomeUnknown. Its fields are Effect, and Err, which left the doubt.
	UnknownError = engine.UnknownError
	// TimeoutError says which limit fired and what the run was doing. Its fields are
	// Limit, After, Node, Visited, Seq, InFlight, Notes and Err.
	TimeoutError = engine.TimeoutError
	// Failure is an error as a thread stores it: what Cause returns, and what a call
	// returns when it repeats an earlier error. errors.Is and resilience.Classify
	// work on it, but errors.As cannot restore the original's type. Its fields are
	// Node, Attempt and Message.
	Failure = engine.Failure
	// ValueError is a value that cannot be stored. Its fields are Path and Err.
	ValueError = state.ValueError
	// ConflictError is a field that two parallel nodes changed. Its fields are
	// Field and Nodes. Update settles it.
	ConflictError = state.ConflictError
)
