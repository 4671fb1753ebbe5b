package graph

import (
	"context"
	"errors"
	"strconv"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// Cancel ends a thread's run for good, wherever it is being driven, and returns
// once it has stopped. A Send in flight gets 5 s to finish. Cancel does nothing to
// a finished run, nor to the turns that are queued: Withdraw those. If ctx ends
// first, the request still stands.
func (ts *Threads) Cancel(ctx context.Context, thread string) error {
	row, err := ts.row(ctx, thread)
	if err != nil {
		return engine.InThread(thread, err)
	}
	l := cancellation(row)
	err = ts.change(ctx, thread, func(c *claim) ([]journal.Op, error) {
		if !decide.Deliver(c.thread, l, nil, false, engine.Now()).Cancel {
			return nil, nil
		}
		return decide.Cancel(c.thread, engine.Now()), nil
	})
	if errors.Is(err, ErrBusy) {
		err = ts.deliver(ctx, thread, l)
	}
	return engine.InThread(thread, err)
}

// cancellation names the thread's newest record, so that it cannot hit a later run.
func cancellation(row checkpoint.Thread) *journal.Letter {
	return &journal.Letter{ID: "cancel/" + strconv.FormatInt(row.Last, 10), Cancel: &row.Last}
}
