package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Erased is what one call of Erase has removed.
type Erased struct {
	Threads   int `json:"threads"`
	Schedules int `json:"schedules"`
	Items     int `json:"items"` // memories, cached values, and what a server kept
	// Unknown holds, by thread, the effects that may or may not have landed. It is the last record of them.
	Unknown map[string][]EffectRecord `json:"unknown,omitempty"`
}

// Erase removes all that the store holds under an OwnerLabel, in every graph: schedules,
// threads, mail, long-term memory, cached values and what a server keeps. It cancels the runs
// that are being driven, and waits for them to stop. Unlike Delete, it does not keep a thread
// for an unknown effect. If it fails or is interrupted, a repeat finishes it.
//
// Nothing stops the owner's data from being stored again, so turn their requests away first.
func (ts *Threads) Erase(ctx context.Context, owner string) (Erased, error) {
	if ts.store == nil {
		return Erased{}, errNoStore
	}
	if err := checkName("the owner to erase", owner); err != nil {
		return Erased{}, err
	}
	e := &erasure{ts: newThreads(ts.store, "", ts.lease), owner: owner}
	if err := e.run(ctx); err != nil {
		return e.Erased, fmt.Errorf("erasing owner %q: %w", owner, err)
	}
	return e.Erased, nil
}

type erasure struct {
	Erased
	ts    *Threads // of all graphs
	owner string
}

// run removes what can write before what it writes: schedules, then threads, then items.
func (e *erasure) run(ctx context.Context) error {
	for {
		ids, err := e.find(ctx)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			break
		}
		results := make([]Erased, len(ids))
		errs := engine.Parallel(len(ids), defaultConcurrency, func(i int) (err error) {
			results[i], err = e.remove(ctx, ids[i])
			return engine.InThread(ids[i], err)
		})
		for i, result := range results {
			e.add(ids[i], result)
		}
		if err := cmp.Or(errs...); err != nil {
			return err
		}
	}
	if err := e.removeUnbegun(ctx); err != nil {
		return err
	}
	for _, prefix := range itemkey.Owned(e.owner) {
		removed, err := removeItems(ctx, e.ts.store, prefix)
		e.Items += removed
		if err != nil {
			return err
		}
	}
	return nil
}

// removeUnbegun removes the items of the threads that a server has made for the owner, and
// that have had no turn.
func (e *erasure) removeUnbegun(ctx context.Context) error {
	const pageSize = 100
	for after := ""; ; {
		page, err := e.ts.store.Scan(ctx, itemkey.Unbegun(e.owner), after, pageSize)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, it := range page {
			after = it.Key
			_, err := e.ts.row(ctx, string(it.Value))
			if errors.Is(err, ErrNotFound) {
				var removed int
				removed, err = removeItems(ctx, e.ts.store, itemkey.Thread(string(it.Value)))
				e.Items += removed
			}
			if err != nil {
				return err
			}
		}
	}
}

func (e *erasure) add(thread string, more Erased) {
	e.Threads += more.Threads
	e.Schedules += more.Schedules
	e.Items += more.Items
	if effects := more.Unknown[thread]; effects != nil {
		if e.Unknown == nil {
			e.Unknown = map[string][]EffectRecord{}
		}
		e.Unknown[thread] = effects
	}
}

// find returns the ids of some threads or mailboxes that hold the owner's data, or none if none does.
func (e *erasure) find(ctx context.Context) (ids []string, _ error) {
	for _, prefix := range []string{schedulePrefix, ""} {
		mail, err := e.ts.store.Mail(ctx, checkpoint.MailQuery{Prefix: prefix, Owner: e.owner})
		for _, m := range mail {
			ids = append(ids, m.Thread)
		}
		if err != nil || ids != nil {
			return slices.Compact(ids), err
		}
	}
	rows, err := e.ts.store.List(ctx, checkpoint.Query{Labels: map[string]string{OwnerLabel: e.owner}})
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	return ids, err
}

// remove removes a thread or a schedule. From one that is not the owner's, such as a thread
// that someone else began after the owner had signalled it, it removes only the owner's mail.
func (e *erasure) remove(ctx context.Context, id string) (removed Erased, _ error) {
	s, row, err := e.ts.claimWhenFree(ctx, id, func() error { return e.dislodge(ctx, id) })
	if errors.Is(err, errNothingLeft) {
		return removed, nil
	} else if err != nil {
		return removed, err
	}
	defer s.Close()
	if !e.owns(row) {
		var w checkpoint.Write
		for _, m := range row.Inbox {
			if m.Owner == e.owner {
				w.Ack = append(w.Ack, m.ID)
			}
		}
		return removed, s.Amend(ctx, w)
	}
	unknown, err := e.unknownEffects(ctx, row)
	if err != nil {
		return removed, err
	}
	removed.Items, err = e.ts.destroy(ctx, s, row.Inbox)
	switch {
	case err != nil:
	case isSchedule(id):
		removed.Schedules = 1
	default:
		removed.Threads, removed.Unknown = 1, map[string][]EffectRecord{id: unknown}
	}
	return removed, err
}

// owns reports whether a thread, with its mailbox, is the owner's.
func (e *erasure) owns(row checkpoint.Thread) bool {
	if row.Last > 0 {
		return row.Labels[OwnerLabel] == e.owner
	}
	if i := slices.IndexFunc(row.Inbox, func(m checkpoint.Message) bool { return m.Opens }); i >= 0 {
		return row.Inbox[i].Owner == e.owner
	}
	return len(row.Inbox) > 0 && !slices.ContainsFunc(row.Inbox, func(m checkpoint.Message) bool { return m.Owner != e.owner })
}

func (e *erasure) unknownEffects(ctx context.Context, row checkpoint.Thread) ([]EffectRecord, error) {
	if row.Last == 0 {
		return nil, nil
	}
	t, err := e.ts.load(ctx, row.ID)
	if errors.Is(err, checkpoint.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	unknown := slices.DeleteFunc(t.Ledger, func(effect *journal.Effect) bool { return !effect.Unsettled() })
	if len(unknown) == 0 {
		return nil, nil
	}
	return engine.ViewLedger(unknown, nil), nil
}

var errNothingLeft = errors.New("the thread holds nothing of the owner's")

// dislodge asks whoever holds a thread to drop the owner's mail, and then to end the owner's
// run, so that no queued turn begins in its place.
func (e *erasure) dislodge(ctx context.Context, id string) error {
	row, err := e.ts.store.Thread(ctx, id)
	if errors.Is(err, ErrNotFound) || err == nil && row.Last == 0 { // no one holds such a lease for long
		return nil
	} else if err != nil {
		return err
	}
	mail, err := session.ReadMail(ctx, e.ts.store, checkpoint.MailQuery{Threads: []string{id}, Owner: e.owner})
	if err != nil {
		return err
	}
	owned := e.owns(row)
	if !owned && len(mail) == 0 {
		return errNothingLeft
	}
	var orders []*journal.Letter
	for _, m := range mail {
		l, err := journal.ReadLetter(m)
		if err != nil {
			return err
		}
		if l.Turn != nil || !owned {
			orders = append(orders, &journal.Letter{ID: "withdraw/" + l.ID, Withdraw: &l.Request})
		}
	}
	if owned {
		orders = append(orders, cancellation(row))
	}
	for _, l := range orders {
		if _, err := e.ts.post(ctx, id, l); err != nil {
			return err
		}
	}
	return nil
}
