package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/intx"
)

var errInTx = fmt.Errorf("%w: a thread cannot be driven or changed under postgres.WithTx: "+
	"enqueue or signal there, and use a context without the transaction for this call", checkpoint.ErrInvalid)

// WithTx returns a context under which a PostgreSQL store posts mail, reads, and
// changes items in tx, which must be on the store's database. Workers hear of the
// mail when tx commits, and a rollback leaves nothing. Like tx, the context is for
// one goroutine at a time. Other kinds of store ignore it.
//
// A full mailbox or a conflict leaves tx usable. A call that takes or needs a lease
// returns checkpoint.ErrInvalid. WithTx panics if tx is nil, since the calls would
// otherwise commit on their own.
func WithTx(ctx context.Context, tx pgx.Tx) context.Context {
	if tx == nil {
		panic("postgres.WithTx: the transaction is nil")
	}
	return intx.With(ctx, tx)
}

func txOf(ctx context.Context) pgx.Tx {
	tx, _ := intx.Of(ctx).(pgx.Tx)
	return tx
}

// run sends a statement to the caller's transaction, or else to the pool. The rows hold the error.
func (s *store) run(ctx context.Context, sql string, mode pgx.QueryExecMode, args ...any) pgx.Rows {
	send := s.pool.Query
	if tx := txOf(ctx); tx != nil {
		// The transaction's connection may have no caches, or be behind a pooler.
		send, mode = tx.Query, pgx.QueryExecModeExec
	}
	rows, _ := send(ctx, sql, append([]any{mode}, args...)...)
	return rows
}
