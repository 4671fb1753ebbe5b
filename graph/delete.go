package graph

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Delete removes a thread, which need not have begun, with its history, its ledger, its mail
// and what a server keeps of it. If it is interrupted, a repeat finishes it. While the ledger
// has an unknown effect it returns ErrOutcomeUnknown: Resolve that first.
func (ts *Threads) Delete(ctx context.Context, thread string) error {
	return engine.InThread(thread, ts.delete(ctx, thread))
}

func (ts *Threads) delete(ctx context.Context, thread string) error {
	if _, err := ts.row(ctx, thread); err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	s, row, err := session.Claim(ctx, ts.store, thread, ts.lease, true) // not claimThread, which would refuse a damaged thread
	if err != nil {
		return plain(err)
	}
	defer s.Close()
	if err := ts.owns(cmp.Or(graphOf(row), ts.graph)); err != nil {
		return err
	}
	if row.Last > 0 {
		if err := ts.checkSettled(ctx, thread); err != nil {
			return err
		}
	}
	items, err := ts.destroy(ctx, s, row.Inbox)
	if err == nil && row.Last == 0 && len(row.Inbox) == 0 && items == 0 {
		return ErrNotFound
	}
	return err
}

func (ts *Threads) checkSettled(ctx context.Context, thread string) error {
	t, err := ts.load(ctx, thread)
	if errors.Is(err, checkpoint.ErrDamaged) {
		return nil
	} else if err != nil {
		return err
	}
	if i := slices.IndexFunc(t.Ledger, (*journal.Effect).Unsettled); i >= 0 {
		return engine.Unknown(t.Ledger[i], nil)
	}
	return nil
}

// destroy removes a leased thread, and counts its items. They go first, since only the thread
// leads to them.
func (ts *Threads) destroy(ctx context.Context, s *session.Session, mail []checkpoint.Message) (items int, err error) {
	ts.recent.take(s.ID())
	items, err = removeItems(ctx, ts.store, itemkey.Thread(s.ID()))
	if err != nil {
		return items, err
	}
	return items, s.Delete(ctx, mail)
}

// removeItems removes the items whose keys have the prefix, and counts them.
func removeItems(ctx context.Context, items checkpoint.Items, prefix string) (removed int, _ error) {
	const pageSize = 100
	for after := ""; ; {
		page, err := items.Scan(ctx, prefix, after, pageSize)
		if err != nil {
			return removed, err
		}
		errs := engine.Parallel(len(page), defaultConcurrency, func(i int) error {
			return items.Remove(ctx, page[i].Key, checkpoint.AnyVersion)
		})
		if err := cmp.Or(errs...); err != nil {
			return removed, err
		}
		removed += len(page)
		if len(page) < pageSize {
			return removed, nil
		}
		after = page[len(page)-1].Key
	}
}
