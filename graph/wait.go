package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Wait returns, as Run would, once the run that took a request has ended or needs someone. It
// works from any process, and waits through sleeps. It also returns if the request is queued
// behind a run that needs someone: the snapshot is then of that run, and lists the request in
// its Mail. A turn that was withdrawn or superseded is Cancelled, or ErrNotFound if it was
// withdrawn before its thread began.
func (g *Graph[S]) Wait(ctx context.Context, thread, request string) (Snapshot[S], error) {
	if err := cmp.Or(g.check(thread), checkName("the request id", request)); err != nil {
		return Snapshot[S]{Thread: thread}, engine.InThread(thread, err)
	}
	changed, stop := g.hub.Changes(thread)
	defer stop()
	var seen progress
	for {
		snap, ready, err := g.outcome(ctx, thread, request, &seen)
		if ready || err != nil && !mayPass(err) {
			snap.Thread = thread
			return snap, engine.InThread(thread, err)
		}
		if !awaitChange(ctx, changed, lookEvery) {
			return Snapshot[S]{Thread: thread}, engine.InThread(thread, engine.Ended(ctx))
		}
	}
}

// mayPass reports whether a read may succeed later.
func mayPass(err error) bool { return session.Passing(err) && !errors.Is(err, ErrMismatch) }

// progress is how far a thread had got when it was last read whole.
type progress struct {
	updated time.Time
	looked  time.Time
}

// reread is how long a thread that is under way may go unread, while its row stays the same.
const reread = 2 * time.Second

// outcome reports whether a request is ready, and returns its snapshot and error if so.
func (g *Graph[S]) outcome(ctx context.Context, thread, request string, seen *progress) (snap Snapshot[S], ready bool, err error) {
	row, err := g.row(ctx, thread)
	underWay := err == nil && !decide.Rests(journal.Status(row.Status))
	if underWay && row.Updated.Equal(seen.updated) && time.Since(seen.looked) < reread {
		return snap, false, nil
	}
	*seen = progress{row.Updated, time.Now()}
	t, letters, err := g.look(ctx, thread)
	if err != nil {
		return snap, false, err
	}
	if ended, over := decide.Ended(t, request); over {
		snap, err = g.recall(ctx, thread, request, ended)
		return snap, true, err
	}
	queued := slices.ContainsFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil && l.Request == request })
	switch {
	case !queued && !t.Seen(request):
		return snap, true, fmt.Errorf("request %q: %w", request, ErrNotFound)
	case !decide.Rests(t.Status) || decide.Stirring(t, letters, request, engine.Now()):
		return snap, false, nil
	}
	snap, err = g.snapshot(thread, t, nil, letters)
	return snap, true, cmp.Or(err, snap.err())
}

// recall returns the thread as it was when a request's run ended.
func (g *Graph[S]) recall(ctx context.Context, thread, request string, ended decide.Ending) (snap Snapshot[S], err error) {
	if ended.Head != 0 {
		snap, err = g.StateAt(ctx, thread, ended.Head)
	}
	snap.Thread, snap.Status, snap.RequestID = thread, Status(ended.Status), request
	snap.Next, snap.Questions, snap.Awaiting, snap.Mail, snap.Failure = nil, nil, nil, nil, engine.ViewFailure(ended.Failure)
	switch {
	case err != nil:
		return snap, fmt.Errorf("request %q has run already and is %s, but its result cannot be read: %w", request, ended.Status, err)
	case snap.Failure != nil:
		return snap, snap.Failure
	case ended.Cause != nil: // whoever looked a moment sooner was told this
		snap.Failure = engine.ViewFailure(ended.Cause)
		return snap, fmt.Errorf("%w after it had failed: %w", ErrCancelled, snap.Failure)
	}
	return snap, snap.err()
}

// Turn is an enqueued turn that a thread has taken, or dropped.
type Turn struct {
	Request string
	Meta    []byte // from its Terms
	Posted  time.Time
	Run     int   // that took it, or 0 if it was withdrawn, superseded or refused
	Start   int64 // the checkpoint from which that went on with it
	// Sequel says that no one posted it. It stands for the work of a run with Meta that went on
	// with no turn, as after an Answer, and has that Meta.
	Sequel bool

	// How the run next ended or came to need someone. Status is empty until it has.
	Status     Status
	Stopped    time.Time
	Checkpoint int64
	Failure    *Failure
}

// Turns returns the enqueued turns that a thread has taken or dropped, oldest first, and the
// mail that still waits. None is in both, or in neither.
func (ts *Threads) Turns(ctx context.Context, thread string) (turns []Turn, waiting []Mail, err error) {
	t, letters, err := ts.look(ctx, thread)
	if err != nil {
		return nil, nil, engine.InThread(thread, err)
	}
	for _, r := range t.Receipts {
		turn := Turn{Request: r.Request, Meta: r.Meta, Posted: journal.Time(r.Posted), Run: r.Run, Start: r.Start, Sequel: r.Sequel, Checkpoint: r.Head}
		if stop := r.Rest; stop != nil {
			turn.Status, turn.Stopped, turn.Failure = Status(stop.Status), journal.Time(stop.At), engine.ViewFailure(stop.Failure)
		}
		turns = append(turns, turn)
	}
	return turns, viewMail(thread, t, letters), nil
}
