package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/journal"
)

// Follow yields a run's events from any process, from the past and then as they happen, with
// no gap and no repeat. From is the Cursor of the last event that was seen, a request id, or
// empty for the latest run. It holds up no one, and breaking out stops nothing.
//
// It ends with a RunStopped, which has the snapshot and comes with the run's error, once the
// run has ended or needs someone. A cursor that is already there yields nothing.
//
// The events are those that the log shows: RunStarted, Checkpointed, NodeFinished, Retrying,
// EffectChanged, Asked and RunStopped. A run that Work or Drive drove also has its Token, Custom
// and Withdrawn events, for an hour. Their Data is a string, a type named with Emits, or else a
// json.RawMessage. After a crash, a Withdrawn with no Path voids all uncommitted tokens.
func (g *Graph[S]) Follow(ctx context.Context, thread, from string) iter.Seq2[Streamed[S], error] {
	return func(yield func(Streamed[S], error) bool) {
		f := &follower[S]{g: g, ctx: ctx, id: thread, yield: yield}
		if err := f.run(from); err != nil && !errors.Is(err, errFollowed) {
			yield(Streamed[S]{Event: Event{Graph: g.graph, Thread: thread}}, engine.InThread(thread, err))
		}
	}
}

// errFollowed ends a follower that has yielded its last event, or whose reader has left.
var errFollowed = errors.New("nothing more to follow")

// A cursor is a place among a thread's events.
type cursor struct {
	thread string // tells it from an earlier one with the same id
	seq    int64  // a record
	events int    // how many of that record's events have been seen
	frames int64  // and how many frames of the driver that follows it
}

const (
	cursorFormat = "@%8s.%d.%d.%d"
	wholeRecord  = math.MaxInt16
)

func (c cursor) String() string {
	return fmt.Sprintf(cursorFormat, c.thread, c.seq, c.events, c.frames)
}

func parseCursor(text string) (c cursor, ok bool) {
	_, err := fmt.Sscanf(text, cursorFormat, &c.thread, &c.seq, &c.events, &c.frames)
	return c, err == nil && c.String() == text && c.seq > 0 && c.events >= 0 && c.frames >= 0
}

func identity(t *journal.Thread) string { return t.Key("cursor")[:8] }

// A follower is one call of Follow.
type follower[S any] struct {
	g       *Graph[S]
	ctx     context.Context
	id      string
	yield   func(Streamed[S], error) bool
	changed <-chan struct{}

	at     cursor
	resume cursor // events up to here were yielded by an earlier call
	t      *journal.Thread
	state  *S            // as of t, or nil if it is to be decoded
	frames []*feed.Frame // read, and not yet yielded
	dry    bool          // there are no more, as of the records in hand
}

func (f *follower[S]) run(from string) (err error) {
	if err := f.g.check(f.id); err != nil {
		return err
	}
	changed, stop := f.g.hub.Changes(f.id)
	defer stop()
	f.changed = changed
	if err := f.repeat(func() (bool, error) { return f.start(from) }); err != nil {
		return err
	}
	return f.repeat(f.catchUp)
}

// repeat calls step until it is done, after each change.
func (f *follower[S]) repeat(step func() (done bool, err error)) error {
	for {
		done, err := step()
		if done || err != nil && (errors.Is(err, errFollowed) || !mayPass(err)) {
			return err
		}
		if !awaitChange(f.ctx, f.changed, lookEvery) {
			return engine.Ended(f.ctx)
		}
	}
}

// start folds the thread up to where its events are wanted. It reports false while the turn
// to be followed is still queued.
func (f *follower[S]) start(from string) (bool, error) {
	c, isCursor := parseCursor(from)
	if !isCursor {
		seq, err := f.find(from)
		if seq == 0 {
			return false, err
		}
		c = cursor{seq: seq}
	}
	row, err := f.g.row(f.ctx, f.id)
	switch {
	case err != nil:
		return false, err
	case isCursor && (c.seq < row.First || c.seq > row.Last):
		return false, fmt.Errorf("cursor %q: %w: it was pruned, or is another thread's", from, ErrNotFound)
	}
	f.resume, f.t = c, journal.New()
	f.resume.seq = max(c.seq, row.First)
	f.at.seq = f.resume.seq - 1
	if f.resume.seq > row.First {
		f.t, err = f.g.loadUpTo(f.ctx, f.id, f.at.seq)
	}
	f.dry = true // the frames before that record were seen, or are another run's
	return err == nil, err
}

// find returns the record at which a request was taken, or 0 if that is yet to come.
func (f *follower[S]) find(request string) (int64, error) {
	t, letters, err := f.g.look(f.ctx, f.id)
	if err != nil {
		return 0, err
	}
	queued := func(l *journal.Letter) bool { return l.Turn != nil && l.Request == request }
	switch receipt := t.Receipt(request); {
	case request == "" && decide.NextTurn(t, letters, engine.Now()) != nil:
		return 0, nil
	case request == "" && t.Status != "", request != "" && receipt == nil && request == t.Run.Request:
		return t.Run.Begun, nil
	case receipt != nil && receipt.Run == 0:
		return 0, f.dropped(t, request)
	case receipt != nil:
		return receipt.Seq, nil
	case t.Inputs[request] != 0:
		return t.Inputs[request], nil
	case slices.ContainsFunc(letters, queued), request == "" && slices.ContainsFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil }):
		return 0, nil
	case request == "":
		return 0, ErrNotFound
	}
	return 0, fmt.Errorf("request %q: %w", request, ErrNotFound)
}

// dropped yields the end of a turn that never ran.
func (f *follower[S]) dropped(t *journal.Thread, request string) error {
	ended, _ := decide.Ended(t, request)
	snap, err := f.g.recall(f.ctx, f.id, request, ended)
	err = engine.InThread(f.id, err)
	f.yield(Streamed[S]{Event: Event{Kind: RunStopped, Graph: t.Graph, Thread: f.id, Status: Cancelled, Err: err}, Snapshot: &snap}, err)
	return errFollowed
}

// catchUp yields all that has happened, and reports whether nothing more will.
func (f *follower[S]) catchUp() (bool, error) {
	var records []checkpoint.Record
	local := f.g.hub.Feed(f.id)
	if local == nil || local.Written() > f.at.seq {
		var err error
		records, err = f.g.read(f.ctx, f.id, f.at.seq+1, 0)
		if err != nil {
			return false, err
		}
	}
	if len(records) > 0 && records[0].Seq != f.at.seq+1 {
		return false, fmt.Errorf("record %d: %w: it was pruned before it was read", f.at.seq+1, ErrNotFound)
	}
	f.dry = f.at.seq < f.resume.seq
	for i, r := range records {
		if err := f.say(r.Seq); err != nil {
			return false, err
		}
		if err := f.tell(r, i == len(records)-1); err != nil {
			return false, err
		}
	}
	if !decide.Rests(f.t.Status) {
		return false, f.say(f.at.seq + 1)
	}
	return f.over()
}

// over reports whether the thread, which rested at the last record read, stays so.
func (f *follower[S]) over() (bool, error) {
	letters, err := f.g.letters(f.ctx, f.id)
	if err != nil || decide.Stirring(f.t, letters, "", engine.Now()) {
		return false, err
	}
	row, err := f.g.row(f.ctx, f.id)
	return err == nil && row.Last == f.at.seq, err
}

// say yields the frames that came before a record.
func (f *follower[S]) say(before int64) error {
	for {
		if len(f.frames) == 0 && !f.dry && f.t.Driving {
			if err := f.readFrames(); err != nil {
				return err
			}
		}
		if len(f.frames) == 0 || f.frames[0].After >= before {
			return nil
		}
		frame := f.frames[0]
		f.frames, f.at.frames = f.frames[1:], frame.N
		e := engine.Said(f.id, f.t, frame, f.g.decodeEvent(frame))
		if !f.yield(Streamed[S]{Event: e, Cursor: f.at.String()}, nil) {
			return errFollowed
		}
	}
}

func (f *follower[S]) readFrames() (err error) {
	source := f.g.feed(f.id, f.t)
	if local := f.g.hub.Feed(f.id); local != nil && local.Prefix == source.Prefix && local.Drive == source.Drive {
		f.frames, f.dry = local.Since(f.at.frames)
		if f.dry {
			return nil
		}
	}
	f.frames, err = source.Read(f.ctx, f.at.frames)
	f.dry = len(f.frames) == 0
	return err
}

// tell yields the events of a record, which may be the newest.
func (f *follower[S]) tell(r checkpoint.Record, newest bool) error {
	drives := f.t.Drives
	events, err := engine.Retell(f.id, f.t, r, f.restate)
	if err != nil {
		return &Error{Thread: f.id, Checkpoint: r.Seq, Err: err}
	}
	f.at.thread, f.at.seq = identity(f.t), r.Seq
	var seen int
	switch {
	case r.Seq == f.resume.seq && cmp.Or(f.resume.thread, f.at.thread) != f.at.thread:
		return fmt.Errorf("the cursor: %w: it is another thread's", ErrNotFound)
	case r.Seq == f.resume.seq:
		seen, f.at.frames, f.dry = f.resume.events, f.resume.frames, false
	case f.t.Drives != drives:
		f.frames, f.at.frames, f.dry = nil, 0, false
	}
	if r.Seq == f.resume.seq && f.resume.thread == "" { // a request's own events begin with its run's
		seen = max(slices.IndexFunc(events, func(e Event) bool { return e.Kind == RunStarted }), 0)
	}
	for i := seen; i < len(events); i++ {
		f.at.events = i + 1
		if err := f.emit(events[i], newest && i == len(events)-1); err != nil {
			return err
		}
	}
	f.at.events = wholeRecord
	return nil
}

// restate gives a checkpoint's event its state.
func (f *follower[S]) restate(e *Event, op journal.Op) (err error) {
	delta, onlyDelta := journal.Change(op)
	if !onlyDelta || f.state == nil || f.g.core.Codec.Apply(f.state, delta) != nil {
		f.state, _, err = f.g.core.DecodeState(f.t.Root.Frame.Base, f.t.Root.Frame.Deltas)
	}
	if err == nil {
		e.Data = f.g.core.Codec.Clone(f.state)
	}
	return err
}

func (f *follower[S]) emit(e Event, newest bool) error {
	item := Streamed[S]{Event: e, Cursor: f.at.String()}
	var runErr error
	var last bool
	switch {
	case e.Kind == Checkpointed && e.Path == "":
		item.State, _ = e.Data.(*S)
	case e.Kind == RunStopped:
		snap, err := f.g.snapshot(f.id, f.t, nil, nil)
		if err != nil {
			return err
		}
		snap.Status, snap.Failure = e.Status, nil
		snap.Failure, _ = errors.AsType[*Failure](e.Err)
		item.Snapshot, item.Err = &snap, snap.err()
		last = e.Status == Done || e.Status == Cancelled
		if newest && !last {
			last, _ = f.over() // after an error, the next round looks again
		}
		if last {
			runErr = item.Err
		}
	}
	if !f.yield(item, runErr) || last {
		return errFollowed
	}
	return nil
}
