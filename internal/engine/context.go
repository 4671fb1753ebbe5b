package engine

import (
	"context"
	"log/slog"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Running is the attempt that a context belongs to.
type Running struct {
	*journal.Thread
	ID      string // of the thread
	Scope   *journal.Scope
	Attempt int
	Items   checkpoint.Items
	Over    bool // the run has ended, and the ledger may belong to the next by now
}

// View calls fn, which must not block, if ctx is within a run.
func View(ctx context.Context, fn func(Running)) {
	if a := current(ctx); a != nil {
		s := a.d.session
		s.With(func(tx session.Tx) { fn(Running{tx.Thread, s.ID(), a.scope, a.number, s.Store(), a.d.root.closed}) })
	}
}

// IdempotencyKey returns the key of the running node, item, call or effect.
func IdempotencyKey(ctx context.Context) string {
	switch a := current(ctx); {
	case a == nil || a.number == 0:
		return ""
	case a.key != "":
		return a.key
	default:
		return a.d.session.Thread().ScopeKey(a.scope)
	}
}

// Heartbeat holds off the idle timeouts around ctx.
func Heartbeat(ctx context.Context) { current(ctx).heartbeat() }

// Spend adds to one of the run's counters, and returns its total.
func Spend(ctx context.Context, name string, amount int64) (total int64) {
	a := current(ctx)
	if a == nil {
		return 0
	}
	a.d.session.With(func(tx session.Tx) {
		if amount != 0 && !a.d.root.closed {
			tx.Record(&journal.Spend{Name: name, Amount: amount})
		}
		total = tx.Run.Spent[name]
	})
	return total
}

// Annotate adds facts to the current attempt.
func Annotate(ctx context.Context, notes ...slog.Attr) {
	if a := current(ctx); a != nil {
		a.d.session.With(func(session.Tx) { a.notes = append(a.notes, notes...) })
	}
}
