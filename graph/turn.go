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
	start := r.beginTurn
	if l.Turn.Proceed {
		start = r.proceed
	}
	err := start(l)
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
	t, turn := r.thread, l.Turn
	superseded := decide.Superseded(l, r.mail(), engine.Now())
	var fork []journal.Op
	if turn.From != 0 {
		fork, err = r.forkFor(l)
		if err != nil {
			return refuseFork(err)
		}
		if turn.Input == nil && turn.Clear == nil {
			return r.accept(l, superseded, fork...)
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
	return r.accept(l, superseded, r.begun)
}

func (r *request[S]) forkFor(l *journal.Letter) ([]journal.Op, error) {
	cfg := &runConfig{repeat: l.Turn.Repeats, limits: l.Turn.Limits}
	if l.Turn.Input == nil && l.Turn.Clear == nil {
		cfg.request = l.Request
	}
	ops, op, err := r.g.planFork(r.ctx, r.claim, l.Turn.From, cfg, func(op *journal.Fork, from *journal.Scope) error {
		return r.restate(op, from, nil)
	})
	return append(ops, op), err
}

// proceed goes on with the thread's run on a turn's behalf.
func (r *request[S]) proceed(l *journal.Letter) error {
	t, turn := r.thread, l.Turn
	switch t.Status {
	case "":
		return refusal{ErrNotFound}
	case journal.Cancelled:
		return refusal{ErrCancelled}
	}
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
	return r.accept(l, nil, append(ops, drive)...)
}

// accept launches the run with ops, by which it has taken l, and drops the turns that l supersedes.
func (r *request[S]) accept(l *journal.Letter, superseded []*journal.Letter, ops ...journal.Op) error {
	r.With(func(tx session.Tx) {
		tx.Record(ops...)
		drop(tx, superseded)
		tx.Record(decide.Accept(l, false))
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
