package graph

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// A claim is a thread that has been leased.
type claim struct {
	*session.Session
	ts      *Threads
	row     checkpoint.Thread
	records []checkpoint.Record // if they came with the lease

	// Set by open.
	thread  *journal.Thread // the session's, to read while no driver runs
	decoded any             // the state, if it was kept from the turn before
	shown   []EffectRecord  // and its ledger, as that turn returned it
}

// claimThread takes a thread's lease and opens it.
func (ts *Threads) claimThread(ctx context.Context, thread string, create bool) (*claim, error) {
	if err := ts.check(thread); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, engine.Ended(ctx)
	}
	s, row, err := session.Claim(ctx, ts.store, thread, ts.lease, create)
	if err != nil {
		return nil, plain(err)
	}
	c := &claim{Session: s, ts: ts, row: row}
	if err := c.open(ctx, create); err != nil {
		s.Close()
		return nil, err
	}
	return c, nil
}

// open loads the thread, which may be empty only with create. A crash before, and the mail that
// needs no driver, are in the fold when it returns.
func (c *claim) open(ctx context.Context, create bool) (err error) {
	l := &loaded{thread: journal.New()}
	if c.row.Last > 0 || !create {
		l, err = c.load(ctx)
		if err != nil {
			return err
		}
	}
	if l.thread.Seq != c.row.Last {
		return &Error{Thread: c.row.ID, Checkpoint: c.row.Last, Err: fmt.Errorf("%w: the record is missing", checkpoint.ErrDamaged)}
	}
	var unreadable error
	var recorded bool
	sending := slices.ContainsFunc(l.thread.Ledger, isPending)
	c.Open(l.thread, engine.Wakes)
	c.With(func(tx session.Tx) {
		unreadable = tx.Receive(c.row.Inbox)
		if unreadable != nil {
			return
		}
		if tx.Driving || sending {
			tx.Record(&journal.Crash{At: engine.Now(), Gone: c.row.Vacated})
		}
		recorded = sort(tx)
	})
	if unreadable != nil {
		return unreadable
	}
	c.thread, c.decoded, c.shown = l.thread, l.state, l.shown
	// Once this lease is released, nothing else shows that its last holder may still be sending.
	if !recorded && (!sending || c.row.Vacated) {
		return nil
	}
	defer c.With(session.Tx.Summarise)
	return c.Flush()
}

func isPending(e *journal.Effect) bool { return e.Status == journal.EffectPending }

// sort delivers the mail of a thread that no one is driving, and reports whether that recorded anything.
func sort(tx session.Tx) bool {
	recorded, cancel := engine.Sort(tx, false)
	if cancel {
		tx.Record(decide.Cancel(tx.Thread, engine.Now())...)
		engine.Sort(tx, false)
	}
	return recorded || cancel
}

func (c *claim) mail() (letters []*journal.Letter) {
	c.With(func(tx session.Tx) { letters = tx.Mail() })
	return letters
}

// due reports whether the thread has something for a driver to do.
func (c *claim) due() bool {
	return decide.Due(c.thread, engine.Now()) || decide.NextTurn(c.thread, c.mail(), engine.Now()) != nil
}

// recordApart ends the current record with ops, for the next commit to store.
func (c *claim) recordApart(ops ...journal.Op) {
	c.With(func(tx session.Tx) {
		tx.Record(ops...)
		tx.Seal()
	})
}

// change claims a thread, and commits the operations that plan returns.
func (ts *Threads) change(ctx context.Context, thread string, plan func(*claim) ([]journal.Op, error)) error {
	c, err := ts.claimThread(ctx, thread, false)
	if err != nil {
		return engine.InThread(thread, err)
	}
	defer c.Close()
	ops, err := plan(c)
	if err == nil && len(ops) > 0 {
		err = c.Commit(ops...)
	}
	return engine.InThread(thread, err)
}
