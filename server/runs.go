package server

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A manner is how the caller wants to hear of a run that it starts.
type manner int

const (
	inBackground manner = iota
	awaited
	streamed
)

// beginGrace is how long a reply waits to learn whether the graph refuses a run.
const beginGrace = 5 * time.Second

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
		wanted, err := newRun(r.Caller, a, &body)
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

		f := s.feeds.open(wanted.ID) // before the run can begin, so that nothing is missed
		defer s.feeds.release(f)
		id, next, err := s.submit(r, t, a, wanted, body.Command.Resume)
		if err == nil && next {
			err = s.refused(r.Context(), f)
		}
		if err != nil {
			return nil, err
		}
		if id != wanted.ID {
			f = s.feeds.open(id)
			defer s.feeds.release(f)
		}
		r.w.Header().Set("Content-Location", runPath(t.id, id))
		switch cancel := body.OnDisconnect == "cancel"; {
		case how == streamed:
			s.stream(r, t.id, f, subscription{after: -1, cancel: cancel})
			return nil, nil
		case how == awaited:
			s.result(r, t.id, f, cancel)
			return nil, nil
		case id != wanted.ID:
			if wanted, err = s.findRun(r.Context(), t.id, id); err != nil {
				return nil, err
			}
		}
		return wanted.view(t.id), nil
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
	if wanted.Task.Kind != taskInput {
		return nil, invalid("a thread's first run needs an input")
	}
	return s.ensureThread(r.Context(), r.Caller, record)
}

// refused waits for the graph to take a run, and returns its reason if it does not.
func (s *Server) refused(ctx context.Context, f *feed) error {
	grace := time.NewTimer(beginGrace)
	defer grace.Stop()
	for {
		seen := f.look()
		if seen.ended != nil && seen.ended.Outcome.Fault != nil && seen.ended.Outcome.Fault.Status != 0 {
			return &refusal{seen.ended.Outcome.Fault.Status, seen.ended.Outcome.Fault.Message}
		} else if seen.begun || seen.ended != nil {
			return nil
		}
		select {
		case <-seen.changed:
			continue
		case <-grace.C:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		return nil
	}
}

// result waits for a run, and sends how it left the thread. A 5xx, or a connection
// that timed out, would make some clients start the run again. So the status is
// always 200, and blank lines come before the JSON while it lasts.
func (s *Server) result(r *request, thread string, f *feed, cancel bool) {
	r.w.Header().Set("Content-Type", "application/json")
	beat := func() error { return writeNow(r.w, "\n") }
	ended, err := (&follower{Server: s, thread: thread, feed: f, beat: beat}).follow(r.Context())
	var values any
	if s.left(r, thread, f.id, cancel, err); err == nil {
		values, err = s.lastValues(r, thread, ended)
	}
	if err != nil {
		s.reportRequest(r, err)
		lost := fault{Name: "UnavailableError", Message: "The run's result cannot be read now. Join run " + f.id + " to get it."}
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
	case o.Checkpoint == 0 || a == nil:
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
	q, err := s.unfinished(r.Context(), t.id)
	if err != nil {
		return nil, err
	}
	views, matched := []object{}, 0
	add := func(found *run) {
		if status != "" && found.status() != status {
			return
		}
		if matched++; matched > p.Offset && matched <= p.end() {
			views = append(views, found.view(t.id))
		}
	}
	for _, waiting := range slices.Backward(q.Runs) {
		add(waiting)
	}
	if status == "pending" || status == "running" {
		return views, nil
	}
	for it, err := range scan(r.Context(), s.store, key(dataKeys, t.id, "run", "")) {
		if err != nil || matched >= p.end() {
			return views, err
		}
		if found, err := parse[run](it); err != nil {
			return nil, err
		} else if q.find(found.ID) == nil {
			add(found)
		}
	}
	return views, nil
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
		f := s.feeds.open(found.ID)
		defer s.feeds.release(f)
		if how == streamed {
			s.stream(r, t.id, f, sub)
		} else {
			s.result(r, t.id, f, sub.cancel)
		}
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
	if _, err := s.stopRuns(r.Context(), t.id, found.ID, cmp.Or(action, stopInterrupt)); err != nil {
		return nil, err
	}
	if !wait {
		r.w.WriteHeader(http.StatusAccepted)
		return nil, nil
	}
	_, err = s.await(r.Context(), t.id, found.ID)
	return noContent{}, err
}
