package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/internal/journal"
)

// Prune drops all but a thread's last keep checkpoints, even while it runs. Its
// state, unfinished work, ledger and request ids are all kept.
func (ts *Threads) Prune(ctx context.Context, thread string, keep int) error {
	return engine.InThread(thread, ts.prune(ctx, thread, keep))
}

func (ts *Threads) prune(ctx context.Context, thread string, keep int) error {
	if keep < 1 {
		return fmt.Errorf("%w: at least one checkpoint must be kept", checkpoint.ErrInvalid)
	}
	row, err := ts.row(ctx, thread)
	if err != nil {
		return err
	}
	kept, err := ts.History(ctx, thread, Page{Limit: keep})
	if err != nil || len(kept) < keep || kept[keep-1].ID == row.First {
		return err
	}
	oldest := checkpoint.Record{Seq: kept[keep-1].ID}
	t, err := ts.loadAt(ctx, thread, oldest.Seq)
	if err != nil {
		return err
	}
	if oldest.Data, err = engine.CheckSize(t.Snapshot(oldest.Seq)); err != nil {
		return err
	}
	if err := ts.store.Compact(ctx, thread, row.Incarnation, oldest); !errors.Is(err, checkpoint.ErrConflict) {
		return err
	}
	return nil // someone else has pruned further
}

// Expire deletes the Done and Cancelled threads that have not been written for
// age, except those with an unknown effect or a queued turn, and returns how many it
// deleted. It passes over threads that it cannot read, and reports them at the end.
func (ts *Threads) Expire(ctx context.Context, age time.Duration) (deleted int, err error) {
	if age < time.Microsecond { // as an unset value, or a number of days without a unit, would be
		return 0, fmt.Errorf("%w: an age of %v would delete every finished thread", checkpoint.ErrInvalid, age)
	}
	cutoff := time.Now().Add(-age)
	var unreadable []error
	for _, status := range []Status{Done, Cancelled} {
		for q := (checkpoint.Query{Status: string(status), After: checkpoint.Cursor{Updated: cutoff}}); ; {
			rows, err := ts.List(ctx, q)
			if err != nil {
				return deleted, err
			} else if len(rows) == 0 {
				break
			}
			gone := make([]bool, len(rows))
			errs := engine.Parallel(len(rows), defaultConcurrency, func(i int) error {
				return ts.change(ctx, rows[i].ID, func(c *claim) (_ []journal.Op, err error) {
					gone[i], err = c.expire(ctx, cutoff)
					return nil, err
				})
			})
			for i, err := range errs {
				if gone[i] {
					deleted++
				} else if err != nil && !errors.Is(err, ErrBusy) && !errors.Is(err, ErrNotFound) {
					unreadable = append(unreadable, err)
				}
			}
			last := rows[len(rows)-1]
			q.After = checkpoint.Cursor{Updated: last.Updated, ID: last.ID}
		}
	}
	return deleted, errors.Join(unreadable...)
}

// expire deletes the thread if it has been at rest since cutoff, and reports whether it did.
func (c *claim) expire(ctx context.Context, cutoff time.Time) (bool, error) {
	t := c.thread
	old := c.row.Updated.Before(cutoff) && t.Status.Finished()
	queued := slices.ContainsFunc(c.mail(), func(l *journal.Letter) bool { return l.Turn != nil })
	if !old || queued || slices.ContainsFunc(t.Ledger, (*journal.Effect).Unsettled) {
		return false, nil
	}
	if _, err := removeItems(ctx, c.Store(), itemkey.Thread(c.ID())); err != nil {
		return false, err
	}
	// Posting needs no lease, so a turn may have come since the claim. One that comes later still
	// begins a new thread.
	late, err := c.NewMail()
	if err != nil || slices.ContainsFunc(late, func(m checkpoint.Message) bool { return m.Opens }) {
		return false, err
	}
	err = c.Delete(ctx, append(late, c.row.Inbox...))
	return err == nil, err
}

// Verify reads all that is kept of a thread, and returns the first damage found.
func (ts *Threads) Verify(ctx context.Context, thread string) error {
	row, err := ts.row(ctx, thread)
	if err != nil {
		return engine.InThread(thread, err)
	}
	records, err := ts.read(ctx, thread, 1, row.Last)
	if err != nil {
		return engine.InThread(thread, err)
	}
	t, err := ts.fold(thread, records)
	if err == nil && t.Seq != row.Last {
		err = fmt.Errorf("%w: record %d is missing", checkpoint.ErrDamaged, row.Last)
	}
	if err == nil {
		_, err = t.Snapshot(t.Seq)
	}
	return engine.InThread(thread, err)
}
