package decide

import "errors"

// The errors that package graph exports under the same names.
var (
	ErrUnfinished     = errors.New("the run is unfinished")
	ErrOutcomeUnknown = errors.New("outcome unknown")
	ErrCancelled      = errors.New("the run was cancelled")
	ErrStepLimit      = errors.New("step limit reached")
	ErrCrashLimit     = errors.New("crash limit reached")
	ErrMismatch       = errors.New("the stored thread does not fit this graph")
	ErrNoQuestion     = errors.New("no such open question")
	ErrExpired        = errors.New("the question has expired")
	ErrWouldRepeat    = errors.New("effects would be repeated")
	ErrPaused         = errors.New("the node is paused")
)
