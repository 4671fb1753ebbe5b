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

// A claim is a thread that has been leased and loaded.
type claim struct {
	*session.Session
	thread  *journal.Thread // the session's, to read while no driver runs
	row     checkpoint.Thread
	decoded any // the state, if it was kept from the turn before
}

// claimThread takes a thread's lease and loads it. A crash before, and a
// cancellation that was posted meanwhile, are in the fold when it returns.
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
	l := &loaded{thread: journal.New()}
	if row.Last > 0 || !create {
		l, err = ts.loadClaimed(ctx, row)
	}
	c := &claim{Session: s, thread: l.thread, row: row, decoded: l.state}
	if err == nil {
		err = c.open()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return c, nil
}

func (c *claim) open() error {
	if c.thread.Seq != c.row.Last {
		return &Error{Thread: c.row.ID, Checkpoint: c.row.Last, Err: fmt.Errorf("%w: the record is missing", checkpoint.ErrDamaged)}
	}
	c.Open(c.row, c.thread)
	var cancelled bool
	sending := slices.ContainsFunc(c.thread.Ledger, isPending)
	c.With(func(tx session.Tx) {
		if tx.Driving || sending {
			tx.Record(&journal.Crash{At: engine.Now(), Gone: c.row.Vacated})
		}
		cancelled = tx.ReadInbox(c.row.Inbox)
		if cancelled {
			tx.Record(decide.Cancel(tx.Thread, engine.Now())...)
		}
	})
	// Once this lease is released, nothing else shows that its last holder may still be sending.
	if !cancelled && (!sending || c.row.Vacated) {
		return nil
	}
	defer c.With(session.Tx.Summarise)
	return c.Flush()
}

func isPending(e *journal.Effect) bool { return e.Status == journal.EffectPending }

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
	if err != nil || len(ops) == 0 {
		return engine.InThread(thread, err)
	}
	err = c.Commit(ops...)
	if c.thread.Status == journal.Running {
		ts.workers.Wake()
	}
	return engine.InThread(thread, err)
}
