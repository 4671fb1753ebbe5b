package server

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// A worker goes through one thread's queue, for as long as this replica holds it.
type worker struct {
	*Server
	thread string
	poke   chan struct{} // the queue has changed

	last    string // the run that it took up last, and which attempt that was
	attempt int
}

// reserve takes a place among MaxRuns, which engage gives back.
func (s *Server) reserve(urgent bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !urgent && len(s.workers)+s.reserved >= s.cfg.MaxRuns {
		return false
	}
	s.reserved++
	return true
}

// engage has a worker look at a thread's queue, if wanted.
func (s *Server) engage(thread string, reserved, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reserved {
		s.reserved--
	}
	switch w := s.workers[thread]; {
	case !wanted || s.ctx.Err() != nil:
	case w == nil:
		w = &worker{Server: s, thread: thread, poke: make(chan struct{}, 1)}
		s.workers[thread] = w
		s.tasks.Go(w.work)
	default:
		select {
		case w.poke <- struct{}{}:
		default:
		}
	}
}

func (w *worker) work() {
	for failures := 0; ; {
		more, err := w.step()
		if err != nil && w.ctx.Err() == nil && !errors.Is(err, checkpoint.ErrClosed) {
			failures++
			if failures == 1 {
				w.report("cannot go on with a thread's runs yet", err, "thread", w.thread)
			}
			sleep(w.ctx, backoff(failures))
			continue
		}
		failures = 0
		if errors.Is(err, checkpoint.ErrMoved) { // unlike a store that this program has closed, that is news
			w.report("a thread's runs have stopped: restart the server on the new store", err, "thread", w.thread)
		}
		if (!more || err != nil) && w.retire() {
			return
		}
	}
}

func backoff(failures int) time.Duration {
	return resilience.Retry{Base: 10 * time.Millisecond, Max: time.Second}.Wait(failures, nil)
}

// retire ends the worker, unless the queue has changed since it last looked.
func (w *worker) retire() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.poke:
		return false
	default:
		delete(w.workers, w.thread)
		return true
	}
}

var errReplaced = errors.New("another replica has taken over the thread's runs")

// change is changeQueue for the holder. It does nothing if that is now another.
func (w *worker) change(ctx context.Context, change func(*queue) error) (q *queue, err error) {
	held := false
	q, err = w.changeQueue(ctx, w.thread, func(q *queue) error {
		if held = q.Holder == w.replica.id; !held {
			return errUnchanged
		}
		return change(q)
	})
	if err == nil && !held {
		return q, errReplaced
	}
	return q, err
}

// step takes the first run as far as it goes, and reports whether there is more to do.
func (w *worker) step() (more bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	r, err := w.sweep()
	switch {
	case err != nil || r == nil:
	case r.ID == w.last && r.Attempt == w.attempt: // its end could not be stored
		more = true
		_, err = w.change(w.ctx, func(q *queue) error { q.Runs[0].Attempt++; return nil })
	case r.Stop == "" && r.Task.NotBefore.After(now()):
		more, err = w.park(r, r.Task.NotBefore, 0)
	default:
		w.last, w.attempt = r.ID, r.Attempt
		more, err = w.execute(r)
	}
	if errors.Is(err, errReplaced) {
		return false, nil
	}
	return more, err
}

// sweep ends the waiting runs that were cancelled, and returns the first run, or
// nil if there is none for this replica.
func (w *worker) sweep() (*run, error) {
	q, _, err := w.loadQueue(w.ctx, w.thread)
	if err != nil || q.Holder != w.replica.id {
		return nil, err
	}
	for _, r := range q.Runs[1:] {
		if r.Stop != "" {
			r.Outcome = &outcome{Status: statusInterrupted, At: now()}
			if _, err := w.finish(r, r.Stop != stopRollback, nil); err != nil {
				return nil, err
			}
		}
	}
	return q.Runs[0], nil
}

// park gives up the queue until a time, unless its run has been cancelled meanwhile.
func (w *worker) park(r *run, until time.Time, attempt int) (more bool, err error) {
	if err := w.setAlarm(w.ctx, alarm{Graph: r.Graph, Thread: w.thread, At: until}); err != nil {
		return false, err
	}
	_, err = w.change(w.ctx, func(q *queue) error {
		for _, waiting := range q.Runs {
			if more = waiting.Stop != ""; more {
				return errUnchanged
			}
		}
		if q.Holder, q.Runs[0].Attempt = "", attempt; attempt > 0 { // or it would begin again if the thread were deleted
			q.Runs[0].Task.Kind, q.Runs[0].Task.Input = taskAttend, nil
		}
		return nil
	})
	if err == nil && !more && !until.After(now()) { // the alarm may have rung while the queue was held
		err = w.setAlarm(w.ctx, alarm{Graph: r.Graph, Thread: w.thread, At: now()})
	}
	return more, err
}

// execute drives a run, and then stores its outcome or parks it.
func (w *worker) execute(r *run) (more bool, err error) {
	rec := w.record(w.thread, r)
	defer rec.close()
	x := &execution{worker: w, run: r, agent: w.agent(r.Graph), rec: rec}
	snap, err := x.complete()
	switch {
	case err == nil && snap.status == graph.Sleeping:
		rec.flush()
		if err := w.bind(w.ctx, w.thread); err != nil {
			return false, err
		}
		return w.park(r, snap.wake, r.Attempt)
	case err != nil && (w.ctx.Err() != nil || errors.Is(err, checkpoint.ErrClosed)):
		return false, err
	}
	r.Outcome = x.outcome(snap, err)
	// A run that no one asked for, and that found nothing to do, is not worth listing.
	idle := r.Task.Kind == taskAttend && r.Attempt == 1 && !x.started && r.Stop == "" && !x.contended
	if idle && err != nil {
		w.shun(w.thread)
	}
	deleted := r.Task.Kind == taskAttend && errors.Is(err, graph.ErrNotFound)
	return w.finish(r, !idle && !x.erased && !deleted, rec)
}

// finish stores what remains of a run, and only then takes it off the queue.
func (w *worker) finish(r *run, keep bool, rec *recorder) (more bool, err error) {
	ctx, cancel := detach(w.ctx)
	defer cancel()
	blank, unbound := r.Task.Blank, r.Task.Unbound || r.Task.Kind == taskAttend
	r.Task = task{}
	var writes errgroup.Group
	if keep {
		writes.Go(func() error { return save(ctx, w.store, runKey(w.thread, r.ID), encode(r), 0) })
	}
	if keep && r.Key != "" && (r.Outcome.Fault == nil || r.Outcome.Fault.Status == 0) {
		writes.Go(func() error { return save(ctx, w.store, repeatKey(w.thread, r.Key), encode(r.ID), 0) })
	}
	if unbound {
		writes.Go(func() error { return w.bind(ctx, w.thread) })
	}
	if r.Outcome.Passable {
		writes.Go(func() error { return save(ctx, w.store, breakpointKey(w.thread), encode(r.Outcome.Checkpoint), 0) })
	}
	if blank != "" && r.Outcome.Checkpoint > 0 {
		writes.Go(func() error { return discard(ctx, w.store, blank) })
	}
	if rec != nil {
		rec.flush()
	}
	if err := writes.Wait(); err != nil {
		return false, err
	}
	q, err := w.change(ctx, func(q *queue) error { q.drop(r.ID); return nil })
	if err != nil {
		return false, err
	}
	f := w.feeds.open(r.ID)
	defer w.feeds.release(f)
	f.update(func() { f.ended = r })
	return len(q.Runs) > 0, nil
}
