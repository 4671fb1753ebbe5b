package server

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// A manner is how the caller wants to hear of a run that it starts.
type manner int

const (
	inBackground manner = iota
	awaited
	streamed
)

func runPath(thread, run string) string { return key("/threads/", thread, "runs", run) }

func (s *Server) startRun(how manner) route {
	return func(r *request) (any, error) {
		var body runBody
		if err := r.decode(&body); err != nil {
			return nil, err
		}
		if len(body.Modes) == 0 && how != awaited {
			body.Modes = names{modeValues}
		}
		a, err := s.findAgent(body.Assistant)
		if err = cmp.Or(body.check(r.Caller), err); err != nil {
			return nil, err
		}
		wanted, task, err := newRun(r.Caller, a, &body)
		if err != nil {
			return nil, err
		}
		if key := r.Header.Get("Idempotency-Key"); key != "" {
			wanted.Key = digest(encode([]string{r.Owner, key}))
		}
		if how != inBackground {
			release, err := s.admitReader()
			if err != nil {
				return nil, err
			}
			defer release()
		}
		t, err := s.threadToRun(r, &body, wanted)
		if err != nil {
			return nil, err
		}
		started, err := s.submit(r, t, a, wanted, task, body.Command.Resume)
		if err != nil {
			return nil, err
		}
		r.w.Header().Set("Content-Location", runPath(t.id, started.ID))
		if how == inBackground {
			return started.view(t.id), nil
		}
		s.attach(r, how, t.id, started, subscription{after: -1, cancel: body.OnDisconnect == "cancel"})
		return nil, nil
	}
}

// attach answers a request with a run's events, or with its result.
func (s *Server) attach(r *request, how manner, thread string, to *run, sub subscription) {
	if how == streamed {
		s.stream(r, thread, to, sub)
	} else {
		s.result(r, thread, to, sub.cancel)
	}
}

// threadToRun returns the thread in the path, or one made for the run.
func (s *Server) threadToRun(r *request, body *runBody, wanted *run) (*thread, error) {
	record := threadRecord{ID: r.PathValue("thread"), Owner: r.newThreadOwner()}
	if record.ID != "" {
		t, err := s.findThread(r.Context(), r.Caller, record.ID)
		if !isRefusal(err) || body.IfNotExists != "create" {
			return t, err
		}
		if err := s.checkChosenID(r.Context(), r.Caller, record.ID); err != nil {
			return nil, err
		}
	} else if body.OnCompletion != "keep" {
		record.Temporary = wanted.Graph
	}
	if record.ID == "" && wanted.Key != "" {
		if r.anonymous && !isRandomUUID(r.Header.Get("Idempotency-Key")) {
			return nil, guessable("the Idempotency-Key of a run without a thread")
		}
		record.ID = uuid.NewSHA1(uuid.NameSpaceOID, []byte(wanted.Key)).String() // a repeat finds the same thread
	}
	if wanted.Kind != taskInput {
		return nil, invalid("a thread's first run needs an input")
	}
	record.Indexed = record.Temporary == "" && body.Delay > 0
	return s.ensureThread(r.Context(), r.Caller, record)
}

// result waits for a run, and sends how it left the thread. A 5xx, or a connection
// that timed out, would make some clients start the run again. So the status is
// always 200, and blank lines come before the JSON while it lasts.
func (s *Server) result(r *request, thread string, of *run, cancel bool) {
	r.w.Header().Set("Content-Type", "application/json")
	stop := keepAlive(func() { _ = writeNow(r.w, "\n") }) // a caller that has gone ends the request
	ended, err := s.await(r.Context(), thread, of, nil)
	stop()
	s.left(r, thread, of.ID, cancel, err)
	var values any
	if err == nil {
		values, err = s.lastValues(r, thread, ended)
	}
	if err != nil {
		s.reportRequest(r, err)
		lost := fault{Name: "UnavailableError", Message: "The run's result cannot be read now. Join run " + of.ID + " to get it."}
		values = object{"__error__": lost.view(false)}
	}
	_ = writeNow(r.w, string(encode(values))) // there is no one left to tell
}

func (s *Server) lastValues(r *request, thread string, ended *run) (any, error) {
	o, a := ended.Outcome, s.agent(ended.Graph)
	switch {
	case o.Fault != nil:
		return object{"__error__": o.Fault.view(r.Operator)}, nil
	case o.Paused:
		return o.pause(r.Operator), nil
	case o.Checkpoint == 0 || a == nil || ended.Erased:
		return object{}, nil
	}
	snap, err := a.stateAt(r.Context(), thread, o.Checkpoint)
	if err != nil {
		return nil, err
	}
	return a.fields.view(snap.state, r.Operator), nil
}

func (s *Server) getRun(_ *request, t *thread, found *run) (any, error) { return found.view(t.id), nil }

func (s *Server) listRuns(r *request, t *thread) (any, error) {
	status := r.URL.Query().Get("status")
	p, err := r.pageInQuery()
	if err := cmp.Or(err, oneOf("status", status, "pending", "running", statusSuccess, statusError, "timeout", statusInterrupted)); err != nil {
		return nil, err
	}
	runs, err := s.runs(r.Context(), t.id)
	runs = slices.DeleteFunc(runs, func(found *run) bool { return found.Erased || status != "" && found.status() != status })
	views := []object{}
	for _, found := range cut(runs, p) {
		views = append(views, found.view(t.id))
	}
	return views, err
}

// join serves a caller that follows a run which has been started before.
func (s *Server) join(how manner) route {
	return s.onRun(func(r *request, t *thread, found *run) (any, error) {
		sub, err := r.subscription(found)
		if err != nil {
			return nil, err
		}
		release, err := s.admitReader()
		if err != nil {
			return nil, err
		}
		defer release()
		s.attach(r, how, t.id, found, sub)
		return nil, nil
	})
}

func (r *request) subscription(to *run) (sub subscription, err error) {
	switch last := r.Header.Get("Last-Event-ID"); {
	case last == "" && to.Outcome != nil:
		sub.after = math.MaxInt64 - 1
	case last == "" || last == "-":
		sub.after = -1
	default:
		if sub.after, err = strconv.ParseInt(last, 10, 63); err != nil || sub.after < -1 {
			return sub, invalid("Last-Event-ID must be an event's id, or -1")
		}
	}
	for _, text := range r.URL.Query()["stream_mode"] {
		modes := names{text}
		if strings.HasPrefix(text, "[") && json.Unmarshal([]byte(text), &modes) != nil {
			return sub, invalid("stream_mode must be a mode, or a JSON list of modes")
		} else if text != "" {
			sub.modes = append(sub.modes, modes...)
		}
	}
	sub.cancel, err = r.flag("cancel_on_disconnect")
	return sub, cmp.Or(err, checkModes(sub.modes))
}

func (s *Server) cancelRun(r *request, t *thread, found *run) (any, error) {
	action := r.URL.Query().Get("action")
	wait, err := r.flag("wait")
	if err := cmp.Or(err, oneOf("action", action, stopInterrupt, stopRollback)); err != nil {
		return nil, err
	}
	if found.Outcome != nil && action == stopRollback {
		return nil, refuse(http.StatusConflict, "the run has ended, and cannot be rolled back")
	}
	if err := s.stopRun(r.Context(), t, found, cmp.Or(action, stopInterrupt)); err != nil {
		return nil, err
	}
	if !wait {
		r.w.WriteHeader(http.StatusAccepted)
		return nil, nil
	}
	_, err = s.await(r.Context(), t.id, found, nil)
	return noContent{}, err
}
