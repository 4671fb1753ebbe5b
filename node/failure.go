package node

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http/httptrace"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// A childError is the failure of a graph that a tool has called. It is never the tool's answer.
type childError struct{ error }

func (e childError) Unwrap() error { return e.error }

// classChild hides a class that would make it pass for one.
const classChild resilience.Class = "child_failed"

func (e childError) Class() resilience.Class {
	if outcomeOf(resilience.Classify(e.error)) != ToolUnavailable {
		return classChild
	}
	return ""
}

// runClassified calls t's function, and marks an error that is its own answer. That is
// told from an outage by its type and by what went over the wire, never by its text.
func (t *Tool) runClassified(ctx context.Context, in json.RawMessage) (json.RawMessage, error) {
	var unanswered atomic.Int64 // HTTP requests
	if t.writes() {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			WroteHeaders:         func() { unanswered.Add(1) },
			GotFirstResponseByte: func() { unanswered.Add(-1) },
		})
	}
	out, err := t.run(ctx, in)
	switch {
	case err == nil || interrupts(ctx, err) || has[childError](err): // once its context has ended, it may be a timeout in other words
		return out, err
	case has[*graph.Error](err):
		return nil, childError{err}
	case resilience.Classify(err) != "" || foreign(err):
		return nil, err
	case unanswered.Load() > 0 && !resilience.IsMarkedNotApplied(err):
		return nil, resilience.Transient(err)
	}
	return nil, &resilience.Error{Class: resilience.ClassAnswer, Err: err}
}

// foreign reports whether err comes from the way to a service, and so says nothing of
// whether the work was done.
func foreign(err error) bool {
	if op, ok := errors.AsType[net.Error](err); ok && !isErrno(op) {
		return true
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !exit.Exited() {
		return true
	}
	cut := []error{context.Canceled, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, driver.ErrBadConn}
	return has[*resilience.Error](err) || has[*graph.PanicError](err) ||
		slices.ContainsFunc(cut, func(target error) bool { return errors.Is(err, target) })
}

// isErrno tells a bare system error, such as a missing file, from the network's:
// both satisfy net.Error.
func isErrno(err error) bool {
	_, ok := err.(syscall.Errno) //nolint:errorlint // this layer only
	return ok
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// outcomeOf returns how a call ended that failed with this class, and changed nothing by it.
func outcomeOf(class resilience.Class) ToolOutcome {
	switch class {
	case resilience.ClassAnswer:
		return ToolErred
	case resilience.ClassRefused, resilience.ClassInvalidRequest:
		return ToolRefused
	}
	return ToolUnavailable
}
