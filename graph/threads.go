package graph

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/dispatch"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// Threads works on stored threads without their graph's code or types. It is safe
// for concurrent use. Requeue, Fork and Delete return ErrBusy while a driver holds
// the thread.
type Threads struct {
	store  checkpoint.Store
	graph  string // if set, other graphs' threads are refused
	lease  time.Duration
	recent recent
	hub    dispatch.Hub
}

// Open returns the threads of all the graphs in a store.
func Open(store checkpoint.Store) *Threads { return newThreads(store, "", defaultLease) }

func newThreads(store checkpoint.Store, graph string, lease time.Duration) *Threads {
	return &Threads{store: store, graph: graph, lease: lease, hub: dispatch.Hub{Store: store}}
}

// Store returns the store that holds the threads.
func (ts *Threads) Store() checkpoint.Store { return ts.store }

var errNoStore = errors.New("the graph was compiled without a store, and can only be the child of a Call")

func (ts *Threads) check(thread string) error {
	if ts.store == nil {
		return errNoStore
	}
	if isSchedule(thread) {
		return fmt.Errorf("%w: ids that start with %q are reserved", checkpoint.ErrInvalid, schedulePrefix)
	}
	return checkName("the thread's id", thread)
}

func (ts *Threads) read(ctx context.Context, thread string, from, to int64) (records []checkpoint.Record, err error) {
	if err := ts.check(thread); err != nil {
		return nil, err
	}
	err = session.Retry().Do(ctx, func(ctx context.Context) error {
		records, err = ts.store.Read(ctx, thread, from, to)
		return err
	})
	return records, plain(err)
}

// plain drops a store's account of the commonest errors, which only names the
// thread once more.
func plain(err error) error {
	for _, common := range []error{ErrNotFound, ErrBusy} {
		if errors.Is(err, common) {
			return common
		}
	}
	return err
}

// load folds a thread from its newest snapshot.
func (ts *Threads) load(ctx context.Context, thread string) (*journal.Thread, error) {
	records, err := ts.read(ctx, thread, 0, 0)
	if err != nil {
		return nil, err
	}
	return ts.fold(thread, records)
}

func (ts *Threads) fold(thread string, records []checkpoint.Record) (*journal.Thread, error) {
	if len(records) == 0 {
		return nil, ErrNotFound
	}
	t := journal.New()
	for _, r := range records {
		if err := t.Fold(r); err != nil {
			return nil, &Error{Thread: thread, Checkpoint: r.Seq, Err: err}
		}
	}
	return t, ts.owns(t.Graph)
}

func (ts *Threads) owns(graph string) error {
	if ts.graph == "" {
		return nil
	}
	return engine.Owns(ts.graph, graph)
}

// row returns the row of a thread that has begun.
func (ts *Threads) row(ctx context.Context, thread string) (checkpoint.Thread, error) {
	if err := ts.check(thread); err != nil {
		return checkpoint.Thread{}, err
	}
	row, err := ts.store.Thread(ctx, thread)
	switch {
	case err != nil:
		return row, plain(err)
	case row.Last == 0:
		return row, ErrNotFound
	}
	return row, ts.owns(row.Graph)
}

// Inspect returns a thread at one of its checkpoints, or at the newest if that is
// 0, with the state as JSON.
func (ts *Threads) Inspect(ctx context.Context, thread string, checkpoint int64) (Snapshot[json.RawMessage], error) {
	t, err := ts.loadAt(ctx, thread, checkpoint)
	if err != nil {
		return Snapshot[json.RawMessage]{Thread: thread}, engine.InThread(thread, err)
	}
	letters, err := ts.mailOf(ctx, thread, t, checkpoint)
	if err != nil {
		return Snapshot[json.RawMessage]{Thread: thread}, engine.InThread(thread, err)
	}
	snap := view[json.RawMessage](thread, t, letters)
	snap.Effects = engine.ViewLedger(t.Ledger, nil)
	data, err := state.Squash(t.Root.Frame.Base, t.Root.Frame.Deltas)
	if err == nil {
		snap.State, err = state.JSON(data)
	}
	return snap, engine.InThread(thread, err)
}

// List returns the threads that match q, a page at a time. Its Status is a
// [Status] as a string.
func (ts *Threads) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	if ts.store == nil {
		return nil, errNoStore
	}
	if ts.graph != "" {
		q.Graph = ts.graph
	}
	rows, err := ts.store.List(ctx, q)
	return slices.DeleteFunc(rows, func(row checkpoint.Thread) bool { return isSchedule(row.ID) }), err
}
