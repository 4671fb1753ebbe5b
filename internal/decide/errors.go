package decide

import "github.com/belay-go/belay/internal/sentinel"

// The errors that package graph exports under the same names.
var (
	ErrUnfinished     = sentinel.New("unfinished", "the run is unfinished")
	ErrOutcomeUnknown = sentinel.New("outcome_unknown", "outcome unknown")
	ErrCancelled      = sentinel.New("cancelled", "the run was cancelled")
	ErrStepLimit      = sentinel.New("step_limit", "step limit reached")
	ErrCrashLimit     = sentinel.New("crash_limit", "crash limit reached")
	ErrMismatch       = sentinel.New("mismatch", "the stored thread does not fit this graph")
	ErrNoQuestion     = sentinel.New("no_question", "no such open question")
	ErrExpired        = sentinel.New("expired", "the question has expired")
	ErrWouldRepeat    = sentinel.New("would_repeat", "effects would be repeated")
	ErrReserved       = sentinel.New("reserved", "a guest may not move the run on from here")
	ErrWrongOwner     = sentinel.New("wrong_owner", "the thread has another owner")
	ErrRequestReused  = sentinel.New("request_reused", "the request id was used with another input")
	ErrPaused         = sentinel.New("paused", "the node is paused")
)
