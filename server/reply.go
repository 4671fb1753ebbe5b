package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// object is a JSON object that is only written.
type object = map[string]any

// A refusal is an error whose message any caller may read.
type refusal struct {
	status  int
	message string
}

func (e *refusal) Error() string { return e.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

func unsupported(what string) error { return invalid("%s is not supported by this server", what) }

func isRefusal(err error) bool {
	_, ok := errors.AsType[*refusal](err)
	return ok
}

var (
	errClosing  = refuse(http.StatusServiceUnavailable, "the server is shutting down")
	errAnswered = refuse(http.StatusConflict, "no such interrupt is waiting: it was answered, replaced or never raised")
	errBusy     = refuse(http.StatusConflict, "the thread is busy: wait for its run, or cancel it")
	errRejected = refuse(http.StatusUnprocessableEntity, "the thread has a run in progress")

	errQueueFull  = refuse(http.StatusTooManyRequests, "the thread has as many waiting runs as it may")
	errOverloaded = refuse(http.StatusTooManyRequests, "the server has as many runs as it may: try again shortly")
)

// explain returns what any caller may be told of err, or nil if it is internal.
func explain(err error) *refusal {
	_, unstorable := errors.AsType[*graph.ValueError](err)
	switch {
	case isRefusal(err):
	case errors.Is(err, graph.ErrNoQuestion):
		err = errAnswered
	case errors.Is(err, graph.ErrExpired):
		err = refuse(http.StatusConflict, "the interrupt has expired")
	case errors.Is(err, graph.ErrBusy):
		err = errBusy
	case errors.Is(err, graph.ErrUnfinished):
		err = errRejected
	case errors.Is(err, checkpoint.ErrInboxFull):
		err = errQueueFull
	case errors.Is(err, graph.ErrReserved):
		err = Caller{}.needOperator("pass this breakpoint, or go on while the outcome of an action is unknown")
	case errors.Is(err, graph.ErrWrongOwner):
		err = refuse(http.StatusConflict, "a thread with this id has been begun for another owner")
	case errors.Is(err, graph.ErrNotFound):
		err = refuse(http.StatusNotFound, "the thread has no such checkpoint or effect")
	case errors.Is(err, checkpoint.ErrInvalid) || unstorable:
		err = invalid("%v", err)
	}
	known, _ := errors.AsType[*refusal](err)
	return known
}

// noContent is the result of a route whose reply has no body.
type noContent struct{}

// A list is a JSON array whose entries are made as they are sent, since each may
// hold a whole state.
type list struct {
	length int
	entry  func(i int) (any, error) // nil, nil for one to leave out
}

func (s *Server) reply(r *request, result any, err error) {
	if err != nil {
		s.replyError(r, err)
		return
	}
	switch result := result.(type) {
	case nil:
	case noContent:
		r.w.WriteHeader(http.StatusNoContent)
	case list:
		s.replyList(r, result)
	default:
		writeJSON(r.w, http.StatusOK, result)
	}
}

func (s *Server) replyError(r *request, err error) {
	known := explain(err)
	if known == nil {
		s.reportRequest(r, err)
		if known = (&refusal{http.StatusInternalServerError, "internal error"}); r.Operator {
			known.message += ": " + err.Error()
		}
	}
	switch known.status {
	case http.StatusUnauthorized:
		r.w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		r.w.Header().Set("Retry-After", "1")
	}
	writeJSON(r.w, known.status, object{"detail": known.message})
}

func (s *Server) reportRequest(r *request, err error) {
	if r.Context().Err() == nil && !errors.Is(err, errReaderGone) {
		s.report("request failed", err, "route", r.Pattern, "thread", r.PathValue("thread"))
	}
}

// breakOff drops the connection, so that the client cannot take a part of a reply
// for the whole.
func (s *Server) breakOff(r *request, err error) {
	s.reportRequest(r, err)
	panic(http.ErrAbortHandler)
}

func (s *Server) replyList(r *request, l list) {
	r.w.Header().Set("Content-Type", "application/json")
	separator := "["
	for i := range l.length {
		entry, err := l.entry(i)
		switch {
		case err != nil && separator == "[":
			s.replyError(r, err)
			return
		case err != nil:
			s.breakOff(r, err)
		case entry == nil:
			continue
		}
		allowWrite(r.w)
		if _, err := r.w.Write(append([]byte(separator), encode(entry)...)); err != nil {
			return
		}
		separator = ","
	}
	if separator == "[" {
		_, _ = io.WriteString(r.w, separator)
	}
	_, _ = io.WriteString(r.w, "]\n")
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	allowWrite(w)
	w.WriteHeader(status)
	_, _ = w.Write(append(encode(v), '\n')) // the client has gone, and there is no one to tell
}

// allowWrite gives the client a fresh time limit to take what is written next.
func allowWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
}

// encode returns v as JSON on one line, or null if JSON cannot hold it, as with NaN.
func encode(v any) json.RawMessage {
	data, err := json.Marshal(v)
	if err != nil {
		return json.RawMessage("null")
	}
	return data
}
