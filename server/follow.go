package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-go/belay/graph"
)

// heartbeatEvery is regular, as clients learn from it how long a silence to bear.
const heartbeatEvery = 5 * time.Second

// keepAlive calls beat until stop is called, to keep a connection from falling idle.
func keepAlive(beat func()) (stop func()) {
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		ticker := time.NewTicker(heartbeatEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				beat()
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		beating.Wait()
	}
}

// await returns a run once it has ended, wherever it is being driven. Tell, if set, gets
// its events from the first.
func (s *Server) await(ctx context.Context, thread string, r *run, tell func(context.Context, event) error) (*run, error) {
	ctx, stop := s.whileOpen(ctx)
	defer stop()
	left, err := s.untilStopped(ctx, thread, r.Graph, r.turn, tell)
	if err != nil {
		return nil, err
	}
	ended, err := s.findRun(ctx, thread, r.ID)
	if err == nil && ended.undo != "" {
		_, err = s.untilStopped(ctx, thread, r.Graph, graph.Turn{Request: ended.undo}, nil)
		if err == nil {
			ended, err = s.findRun(ctx, thread, r.ID)
		}
	}
	switch {
	case errors.Is(err, errNoRun): // it has gone with its thread, or is being withdrawn
		return &run{ID: r.ID, Outcome: &outcome{Status: statusInterrupted}}, nil
	case err != nil:
		return nil, err
	case ended.Outcome == nil:
		return nil, fmt.Errorf("run %s cannot be followed to its end", r.ID)
	case left.status != "" && left.status == ended.turn.Status: // it has the questions and effects too
		ended.Outcome = ended.outcomeOf(left)
	}
	return ended, nil
}

// untilStopped follows a turn, if there is one, and returns the thread as that left it. The
// snapshot is empty if the log does not show that.
func (s *Server) untilStopped(ctx context.Context, thread, name string, turn graph.Turn, tell func(context.Context, event) error) (left snapshot, _ error) {
	a := s.agent(name)
	if a == nil || turn.Request == "" {
		return left, nil
	}
	number := turn.Run
	for e, err := range a.follow(ctx, thread, turn.Request) {
		number = cmp.Or(number, e.Run)
		switch {
		case errors.Is(err, graph.ErrNotFound), err == nil && e.Run != number: // it was pruned, or a fork has taken its place
			return left, nil
		case err == nil && tell != nil:
			err = tell(ctx, e)
		}
		if err != nil || e.Kind == graph.RunStopped {
			return e.snap, err
		}
	}
	return left, nil
}

// An eventStream writes server-sent events for one caller. Every reader of a run derives the
// same events from its log, and numbers them alike.
type eventStream struct {
	subscription
	next int64 // the id of the next event

	mu  sync.Mutex
	w   http.ResponseWriter
	err error
}

// Each part of a run numbers its events from a new multiple of idSpan, so that the ids stay
// the same when the tokens of an earlier part were lost in a crash, or have expired.
const idSpan = 1_000_000_000

func (e *eventStream) newPart() { e.next = (e.next/idSpan + 1) * idSpan }

var errReaderGone = errors.New("the reader has gone, or is too slow")

// send numbers an event, and writes it unless the reader has had it or does not want it.
func (e *eventStream) send(event string, data func() any) {
	id, mode := e.next, modeOf(event)
	e.next++
	if id > e.after && (len(e.modes) == 0 || mode == "" || slices.Contains(e.modes, mode)) {
		e.write(fmt.Sprintf("event: %s\ndata: %s\nid: %d\n\n", event, encode(data()), id))
	}
}

func (e *eventStream) write(text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.err = writeNow(e.w, text)
	}
}

func (e *eventStream) failure() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

// writeNow sends text, and all that is buffered before it.
func writeNow(w http.ResponseWriter, text string) error {
	allowWrite(w)
	_, _ = io.WriteString(w, text)
	if err := http.NewResponseController(w).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return errReaderGone
	}
	return nil
}

// A subscription is what a caller wants of a run's events.
type subscription struct {
	after  int64
	modes  []string
	cancel bool // the run, if the caller goes away
}

// stream sends a run's events until it ends. If anything else stops it, it drops
// the connection, which tells the client to rejoin.
func (s *Server) stream(r *request, thread string, of *run, sub subscription) {
	h := r.w.Header()
	h.Set("Content-Type", "text/event-stream")
	h.Set("X-Accel-Buffering", "no")
	h.Set("Location", runPath(thread, of.ID)+"/stream"+modeQuery(sub.modes))
	out := &eventStream{subscription: sub, w: r.w}
	out.write("") // with the headers, a client knows where to rejoin
	n := &narrator{server: s, thread: thread, run: of, agent: s.agent(of.Graph), operator: r.Operator, out: out, drafts: map[string]*draft{}}
	stop := keepAlive(func() { out.write(": heartbeat\n\n") })
	ended, err := s.await(r.Context(), thread, of, n.tell)
	stop()
	if err != nil {
		s.left(r, thread, of.ID, sub.cancel, err)
		s.breakOff(r, err)
	}
	if f := ended.Outcome.Fault; f != nil {
		out.newPart()
		if out.after != out.next { // only one who has had the error is spared it
			out.after = -1
		}
		out.send("error", func() any { return f.view(r.Operator) })
	}
	out.write(fmt.Sprintf("event: end\ndata: %s\n\n", encode(object{"run_id": ended.ID, "status": ended.Outcome.Status})))
}

// left cancels a run whose caller has gone away, if the caller asked for that.
func (s *Server) left(r *request, thread, run string, cancel bool, why error) {
	if cancel && s.ctx.Err() == nil && (r.Context().Err() != nil || errors.Is(why, errReaderGone)) {
		s.report("cannot cancel a run whose caller has gone", s.interrupt(r.Context(), thread, run), "thread", thread, "run", run)
	}
}

func modeQuery(modes []string) string {
	if len(modes) == 0 {
		return ""
	}
	return "?stream_mode=" + strings.Join(modes, "&stream_mode=")
}

// admitReader takes a place among MaxStreams.
func (s *Server) admitReader() (release func(), err error) {
	release = func() { s.streams.Add(-1) }
	if s.streams.Add(1) > int64(s.cfg.MaxStreams) {
		release()
		return nil, refuse(http.StatusTooManyRequests, "the server has as many open streams as it may: try again shortly")
	}
	return release, nil
}
