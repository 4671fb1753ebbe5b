package graph

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// pollEvery is how often a process looks for cancellations.
const pollEvery = 250 * time.Millisecond

// Cancel ends a thread's run for good, wherever it is being driven, and returns
// once it has stopped. A Send in flight gets 5 s to finish. Cancel does nothing to
// a finished run. If ctx ends first, the request still stands.
func (ts *Threads) Cancel(ctx context.Context, thread string) error {
	row, err := ts.row(ctx, thread)
	if err != nil {
		return engine.InThread(thread, err)
	}
	request := session.CancelRequest(row.Last)
	posted := func(row checkpoint.Thread) bool {
		return slices.ContainsFunc(row.Inbox, func(m checkpoint.Message) bool { return slices.Equal(m.Body, request) })
	}
	for n := 1; ; n++ {
		err := ts.change(ctx, thread, func(s *claim) ([]journal.Op, error) {
			if !session.Cancels(s.thread, request) {
				return nil, nil
			}
			return decide.Cancel(s.thread, engine.Now()), nil
		})
		if !errors.Is(err, ErrBusy) {
			return err
		}
		if row, err = ts.row(ctx, thread); err != nil {
			return engine.InThread(thread, err)
		}
		if !posted(row) {
			if n > 1 { // a driver has dealt with it
				return nil
			}
			if err := ts.store.Post(ctx, thread, request); err != nil {
				return engine.InThread(thread, err)
			}
			ts.deliver(ctx, thread)
		}
		if !engine.Wait(ctx, min(time.Duration(n)*5*time.Millisecond, pollEvery)) {
			return engine.InThread(thread, engine.Ended(ctx))
		}
	}
}

// watch lets cancellations reach d until the returned function is called.
func (ts *Threads) watch(thread string, d *engine.Driver) (unwatch func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.drivers == nil {
		ts.drivers = map[string]*engine.Driver{}
	}
	ts.drivers[thread] = d
	if ts.poll == nil {
		ts.poll = time.AfterFunc(pollEvery, ts.pollInboxes)
	}
	return func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.drivers[thread] == d {
			delete(ts.drivers, thread)
		}
		if len(ts.drivers) == 0 && ts.poll != nil {
			ts.poll.Stop()
			ts.poll = nil
		}
	}
}

// pollInboxes asks the store once for all the threads that this process drives.
func (ts *Threads) pollInboxes() {
	ctx, cancel := context.WithTimeout(context.Background(), ts.lease)
	defer cancel()
	rows, _ := ts.List(ctx, checkpoint.Query{Mail: true, Limit: 10_000}) // on an error, next time
	for _, row := range rows {
		ts.deliver(ctx, row.ID)
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.poll != nil {
		ts.poll.Reset(pollEvery)
	}
}

func (ts *Threads) deliver(ctx context.Context, thread string) {
	ts.mu.Lock()
	d := ts.drivers[thread]
	ts.mu.Unlock()
	if d == nil {
		return
	}
	if row, err := ts.store.Thread(ctx, thread); err == nil {
		d.Deliver(row.Inbox)
	}
}
