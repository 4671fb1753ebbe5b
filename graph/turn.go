package graph

import (
	"cmp"
	"errors"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// attend does whatever the thread is due for.
func (r *request[S]) attend() error {
	if l := decide.NextTurn(r.thread, r.mail(), engine.Now()); l != nil {
		return r.take(l)
	}
	switch {
	case r.thread.Status == "":
		return ErrNotFound
	case !decide.Due(r.thread, engine.Now()):
		return r.standing()
	}
	return r.resume(false)
}

// take launches a queued turn. One that this code cannot read stays for other code, and one
// that none could run is dropped, with the reason, for its Wait.
func (r *request[S]) take(l *journal.Letter) error {
	if err := r.g.owns(l.Graph); err != nil {
		return err
	}
	err := r.start(l)
	refused, ok := errors.AsType[refusal](err)
	if !ok {
		return err
	}
	r.state, r.stale = nil, false
	var recorded bool
	r.With(func(tx session.Tx) { recorded = engine.Apply(tx, engine.Refusal(tx.Thread, l, refused.error)) })
	if recorded {
		return cmp.Or(r.Commit(), err)
	}
	return err
}

func (r *request[S]) start(l *journal.Letter) error {
	t, turn := r.thread, l.Turn
	bare := turn.Input == nil && turn.Clear == nil
	switch {
	case turn.Undo:
		return r.undo(l)
	case !turn.Proceed && (turn.From == 0 || !bare):
		return r.beginTurn(l)
	case t.Status == "":
		return refusal{ErrNotFound}
	case turn.Guest && bare && turn.Replies == nil && decide.Reserved(t):
		return refusal{ErrReserved}
	case turn.Dismiss:
		return r.dismiss(l)
	case turn.From != 0, t.Status == journal.Cancelled && turn.Replies == nil:
		return r.forkTurn(l)
	}
	return r.proceed(l)
}

// A refusal is why a turn can never run. Nothing of the turn has been recorded.
type refusal struct{ error }

func (e refusal) Unwrap() error { return e.error }

func refuseFork(err error) error {
	lasting := errors.Is(err, ErrWouldRepeat) || errors.Is(err, ErrNotFound)
	if lasting {
		return refusal{err}
	}
	return err
}

// overlay applies a turn's input to the state, and returns the change.
func (r *request[S]) overlay(turn *journal.Turn) ([]byte, error) {
	delta, err := r.g.core.Overlay(r.state, turn)
	if err != nil && !errors.Is(err, ErrMismatch) {
		return nil, refusal{err}
	}
	return delta, err
}

func (r *request[S]) beginTurn(l *journal.Letter) (err error) {
	t, turn, found := r.thread, l.Turn, r.thread.Head
	superseded := decide.Superseded(l, r.mail(), engine.Now())
	var fork []journal.Op
	if turn.From != 0 {
		fork, err = r.forkFor(turn.From, &runConfig{repeat: turn.Repeats, limits: turn.Limits}, nil)
		if err != nil {
			return refuseFork(err)
		}
	} else if err := r.load(r.g.core.RestoreState); err != nil {
		return err
	}
	delta, err := r.overlay(turn)
	if err != nil {
		return err
	}
	if fork != nil {
		r.recordApart(fork...)
	}
	switch {
	case t.Status.Finished():
	case fork != nil && len(t.Root.Children) == 0: // it was a turn's end, so nothing is given up
		r.recordApart(&journal.Stop{At: engine.Now(), Status: journal.Done})
	default:
		r.recordApart(decide.Cancel(t, engine.Now())...)
	}
	r.begun, err = r.newBegin(delta, &runConfig{request: l.Request, limits: turn.Limits, labels: turn.Labels})
	if err != nil {
		return err
	}
	r.begun.Repeats = turn.Repeats
	return r.accept(l, found, superseded, r.begun)
}

func (r *request[S]) forkFor(checkpoint int64, cfg *runConfig, edit func(*S)) ([]journal.Op, error) {
	ops, op, err := r.g.planFork(r.ctx, r.claim, checkpoint, cfg, func(op *journal.Fork, from *journal.Scope) error {
		return r.restate(op, from, edit)
	})
	return append(ops, op), err
}

// forkTurn launches a fork whose edit is the turn's input.
func (r *request[S]) forkTurn(l *journal.Letter) error {
	turn := l.Turn
	var misfit error
	ops, err := r.forkFor(turn.From, &runConfig{request: l.Request, repeat: turn.Repeats, limits: turn.Limits}, func(s *S) {
		var delta []byte
		delta, misfit = r.g.core.Overlay(s, turn)
		if misfit == nil {
			misfit = r.g.core.Codec.Apply(s, delta)
		}
	})
	switch {
	case err != nil:
		return refuseFork(err)
	case errors.Is(misfit, ErrMismatch):
		return misfit
	case misfit != nil:
		return refusal{misfit}
	}
	return r.accept(l, r.thread.Head, decide.Superseded(l, r.mail(), engine.Now()), ops...)
}

// dismiss gives up the thread's run on a turn's behalf.
func (r *request[S]) dismiss(l *journal.Letter) error {
	if r.thread.Status.Finished() {
		return refusal{ErrNoQuestion}
	}
	return r.acceptAndCancel(l)
}

// undo returns the thread to where the turn that l ends found it.
func (r *request[S]) undo(l *journal.Letter) error {
	ended := r.thread.Receipt(l.Turn.Ends)
	var ops []journal.Op
	err := ErrNotFound
	if ended != nil && ended.Request == r.thread.Run.Request {
		ops, err = r.forkFor(max(ended.Found, 1), &runConfig{request: l.Request}, func(s *S) {
			if ended.Found == 0 { // there is no checkpoint before the first input
				*s = *new(S)
			}
		})
	}
	if err != nil {
		return refuseFork(err)
	}
	return r.acceptAndCancel(l, ops...)
}

func (r *request[S]) acceptAndCancel(l *journal.Letter, ops ...journal.Op) error {
	r.With(func(tx session.Tx) {
		tx.Record(ops...)
		tx.Record(decide.Accept(l, false))
		tx.Record(decide.Cancel(tx.Thread, engine.Now())...)
		tx.Ack(l)
	})
	return r.Commit()
}

// proceed goes on with the thread's run on a turn's behalf.
func (r *request[S]) proceed(l *journal.Letter) error {
	t, turn := r.thread, l.Turn
	var ops []journal.Op
	for _, reply := range turn.Replies {
		op := decide.Reply(t, reply, l.Posted)
		if op == nil {
			return refusal{errAnswered(reply.Question)}
		}
		ops = append(ops, op)
	}
	if err := r.load(r.g.core.Restore); err != nil {
		return err
	}
	delta, err := r.overlay(turn)
	if err != nil {
		return err
	}
	if delta != nil {
		edit, err := r.newEdit(delta)
		if err != nil {
			return refusal{err}
		}
		ops = slices.Insert(ops, 0, journal.Op(edit))
	}
	drive := decide.Resume(t)
	drive.Rouse = drive.Pass && turn.Replies == nil
	drive.Limits = (&runConfig{limits: turn.Limits, setBreaks: true}).changeLimits(t.Run.Limits)
	return r.accept(l, t.Head, nil, append(ops, drive)...)
}

// accept launches the run with ops, by which it has taken l, and drops the turns that l supersedes.
// Found is the newest checkpoint from before l.
func (r *request[S]) accept(l *journal.Letter, found int64, superseded []*journal.Letter, ops ...journal.Op) error {
	accepted := decide.Accept(l, false)
	accepted.Receipt.Found = found
	r.With(func(tx session.Tx) {
		tx.Record(ops...)
		drop(tx, superseded)
		tx.Record(accepted)
		tx.Ack(l)
	})
	return r.launch()
}

// drop gives up turns that will never run.
func drop(tx session.Tx, turns []*journal.Letter) {
	for _, l := range turns {
		tx.Record(decide.Drop(tx.Thread, l, nil, engine.Now())...)
	}
	tx.Ack(turns...)
}
