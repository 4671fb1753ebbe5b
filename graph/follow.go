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
// run has ended or needs someone. A cursor that is already there yields nothing, unless
// the thread has gone on since. If the thread is deleted, or pruned past the cursor, the
// error is ErrNotFound.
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
	// These stand for a count of events, which a record no longer has once it is pruned.
	wholeRecord = math.MaxInt32 - 1
	atRest      = math.MaxInt32 // the whole record, and a RunStopped after it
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

	incarnation string
	prefix      string       // of the thread's feeds
	stopped     bool         // the latest event was a RunStopped
	held        *Streamed[S] // that event, until it is known whether it is the last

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
	case isCursor && (c.seq < row.First || c.seq > row.Last), isCursor && row.First > 1 && c.seq == row.First && c.events < wholeRecord:
		return false, fmt.Errorf("cursor %q: %w: it was pruned, or is another thread's", from, ErrNotFound)
	}
	if c.seq < row.First {
		t, err := f.g.load(f.ctx, f.id)
		if err != nil {
			return false, err
		}
		if ended, over := decide.Ended(t, from); over {
			return false, f.recall(t, from, ended)
		}
	}
	f.resume, f.t, f.incarnation, f.stopped = c, journal.New(), row.Incarnation, c.events == atRest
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
	ended, over := decide.Ended(t, request)
	switch receipt := t.Receipt(request); {
	case request == "" && decide.NextTurn(t, letters, engine.Now()) != nil:
		return 0, nil
	case request == "" && t.Status != "", request != "" && receipt == nil && request == t.Run.Request:
		return t.Run.Begun, nil
	case receipt != nil && receipt.Run != 0:
		return receipt.Seq, nil
	case t.Inputs[request] != 0:
		return t.Inputs[request], nil
	case over:
		return 0, f.recall(t, request, ended)
	case slices.ContainsFunc(letters, queued), request == "" && slices.ContainsFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil }):
		return 0, nil
	case request == "":
		return 0, ErrNotFound
	}
	return 0, fmt.Errorf("request %q: %w", request, ErrNotFound)
}

// recall yields the end of a turn that never ran, or whose records cannot be found.
func (f *follower[S]) recall(t *journal.Thread, request string, ended decide.Ending) error {
	snap, err := f.g.recall(f.ctx, f.id, request, ended)
	err = engine.InThread(f.id, err)
	f.yield(Streamed[S]{Event: Event{Kind: RunStopped, Graph: t.Graph, Thread: f.id, Status: snap.Status, Err: err}, Snapshot: &snap}, err)
	return errFollowed
}

// catchUp yields all that has happened, and reports whether nothing more will.
func (f *follower[S]) catchUp() (bool, error) {
	records, err := f.read()
	if err != nil {
		return false, err
	}
	f.dry = f.at.seq < f.resume.seq
	for _, r := range records {
		if err := f.say(r.Seq); err != nil {
			return false, err
		}
		if err := f.tell(r); err != nil {
			return false, err
		}
	}
	if !decide.Rests(f.t.Status) {
		if err := f.release(); err != nil {
			return false, err
		}
		return false, f.say(f.at.seq + 1)
	}
	letters, over, err := f.over()
	switch {
	case err != nil:
		return false, err
	case !over:
		return false, f.release()
	case !f.stopped: // the state was edited as it rested
		f.at.events = atRest
		if err := f.emit(engine.Resting(f.id, f.t)); err != nil {
			return false, err
		}
	}
	if f.held != nil {
		f.held.Snapshot.Mail = viewMail(f.id, f.t, letters)
		f.yield(*f.held, f.held.Err)
	}
	return true, nil
}

// read returns the records that are new.
func (f *follower[S]) read() ([]checkpoint.Record, error) {
	if local := f.local(); local != nil && local.Written() == f.at.seq {
		return nil, nil
	}
	row, err := f.g.row(f.ctx, f.id)
	switch {
	case err != nil:
		return nil, err
	case row.Incarnation != f.incarnation:
		return nil, fmt.Errorf("%w: it was deleted while it was followed", ErrNotFound)
	case row.Last == f.at.seq:
		return nil, nil
	}
	records, err := f.g.read(f.ctx, f.id, f.at.seq+1, 0)
	pruned := f.at.seq >= f.resume.seq && row.First > f.at.seq
	if pruned || len(records) > 0 && records[0].Seq != f.at.seq+1 {
		return nil, fmt.Errorf("record %d: %w: it was pruned before it was read", f.at.seq+1, ErrNotFound)
	}
	return records, err
}

// local returns the feed of the driver that is being followed, if that is in this process.
func (f *follower[S]) local() *feed.Writer {
	w := f.g.hub.Feed(f.id)
	if w == nil || w.Drive != f.t.Drives || w.Prefix != f.prefix {
		return nil
	}
	return w
}

// over reports whether the thread, which rested at the last record read, stays so.
func (f *follower[S]) over() ([]*journal.Letter, bool, error) {
	letters, err := f.g.letters(f.ctx, f.id)
	if err != nil || decide.Stirring(f.t, letters, "", engine.Now()) {
		return nil, false, err
	}
	row, err := f.g.row(f.ctx, f.id)
	return letters, err == nil && row.Last == f.at.seq, err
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
		if frame.After < f.resume.seq { // it came before a turn that steers
			continue
		}
		if err := f.emit(engine.Said(f.id, f.t, frame, f.g.decodeEvent(frame))); err != nil {
			return err
		}
	}
}

func (f *follower[S]) readFrames() (err error) {
	if local := f.local(); local != nil {
		f.frames, f.dry = local.Since(f.at.frames)
		if f.dry {
			return nil
		}
	}
	f.frames, err = f.g.feed(f.id, f.t).Read(f.ctx, f.at.frames)
	f.dry = len(f.frames) == 0
	return err
}

// tell yields the events of a record.
func (f *follower[S]) tell(r checkpoint.Record) error {
	drives := f.t.Drives
	events, err := engine.Retell(f.id, f.t, r, f.restate)
	if err != nil {
		return &Error{Thread: f.id, Checkpoint: r.Seq, Err: err}
	}
	f.at.seq = r.Seq
	if r.Seq == f.resume.seq {
		f.at.thread, f.prefix = identity(f.t), f.g.feed(f.id, f.t).Prefix
	}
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
		switch {
		case i < len(events)-1:
			f.at.events = i + 1
		case events[i].Kind == RunStopped:
			f.at.events = atRest
		default:
			f.at.events = wholeRecord
		}
		if err := f.emit(events[i]); err != nil {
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

// emit yields an event, or holds it back if it may be the last.
func (f *follower[S]) emit(e Event) error {
	if err := f.release(); err != nil {
		return err
	}
	item := Streamed[S]{Event: e, Cursor: f.at.String()}
	f.stopped = e.Kind == RunStopped
	if e.Kind == Checkpointed && e.Path == "" {
		item.State, _ = e.Data.(*S)
	}
	if !f.stopped {
		return f.send(item)
	}
	snap, err := f.g.snapshot(f.id, f.t, nil, nil)
	if err != nil {
		return err
	}
	snap.Status = e.Status
	snap.Failure, _ = errors.AsType[*Failure](e.Err)
	item.Snapshot, item.Err = &snap, snap.err()
	if e.Status == Done || e.Status == Cancelled {
		f.yield(item, item.Err)
		return errFollowed
	}
	f.held = &item
	return nil
}

// release yields the RunStopped that was held, since the run goes on.
func (f *follower[S]) release() error {
	held := f.held
	if held == nil {
		return nil
	}
	f.held = nil
	return f.send(*held)
}

func (f *follower[S]) send(item Streamed[S]) error {
	if !f.yield(item, nil) {
		return errFollowed
	}
	return nil
}
