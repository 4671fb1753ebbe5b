package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/belay-go/belay/internal/batch"
)

// patience bounds the wait for another process to unlock the file.
const patience = 30 * time.Second

// writer is a store's one writing connection. Its statements are never
// interrupted, as that would undo the other writes in their transaction.
type writer struct {
	statements
	db   *sql.DB
	conn *sql.Conn
	mu   sync.Mutex // keeps Watch off the connection during a commit

	// err is the first failure of a statement in this transaction. It turns the
	// later ones into no-ops, and overrides whatever their caller concludes.
	err error
}

// change is one write.
type change struct {
	// quick, if set, tries to make the change with a single statement.
	quick func(*writer) bool
	// apply makes the change, or refuses it before having written anything.
	apply func(*writer) error

	result  error
	blocked time.Time // when it first found the file locked
}

func (s *store) write(ctx context.Context, size int, c change) error {
	if err := s.writes.Do(ctx, &c, size); err != nil {
		return explain(err)
	}
	return explain(c.result)
}

func (w *writer) flush(ctx context.Context, changes []*change) error {
	err := w.commit(changes)
	if isBusy(err) {
		first := changes[0]
		if first.blocked.IsZero() {
			first.blocked = time.Now()
		}
		if err := pause(ctx, first.blocked); err != nil {
			return err
		}
		return batch.ErrAgain
	}
	if err == nil || len(changes) == 1 {
		return err
	}
	// One of them may be to blame, such as a record too large for the disk.
	for i, c := range changes {
		if err := w.commit(changes[i : i+1]); err != nil {
			c.result = err
		}
	}
	return nil
}

// pause waits before another try at a file that has been locked since the given
// time. The waits are short, as a busy process leaves only short gaps.
func pause(ctx context.Context, since time.Time) error {
	if time.Since(since) > patience {
		return fmt.Errorf("another connection has kept the file locked for %v", patience)
	}
	time.Sleep(rand.N(2 * time.Millisecond))
	return ctx.Err()
}

func (w *writer) commit(changes []*change) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = nil
	if c := changes[0]; len(changes) == 1 && c.quick != nil && (c.quick(w) || w.err != nil) {
		c.result = nil
		return w.err
	}
	return w.transact(func() error {
		for _, c := range changes {
			if c.result = nil; c.quick == nil || !c.quick(w) {
				c.result = c.apply(w)
			}
		}
		return nil
	})
}

func (w *writer) transact(f func() error) error {
	w.err = nil
	if w.exec("BEGIN IMMEDIATE"); w.err != nil {
		return w.err
	}
	if err := f(); err != nil {
		w.err = err
	}
	w.exec("COMMIT")
	if w.err != nil {
		// This fails if SQLite has rolled back by itself.
		_, _ = w.conn.ExecContext(context.Background(), "ROLLBACK")
	}
	return w.err
}

// exec runs a statement, and reports whether it changed a row.
func (w *writer) exec(query string, args ...any) bool {
	if w.err != nil {
		return false
	}
	var stmt *sql.Stmt
	if stmt, w.err = w.prepare(context.Background(), query); w.err != nil {
		return false
	}
	var result sql.Result
	if result, w.err = stmt.Exec(args...); w.err != nil {
		return false
	}
	var changed int64
	changed, w.err = result.RowsAffected()
	return changed > 0
}

// get scans a query's first row, and reports whether there is one.
func (w *writer) get(query string, args []any, into ...any) (found bool) {
	if w.err == nil {
		w.err = w.each(context.Background(), query, args, func(rows *sql.Rows) (bool, error) {
			found = true
			return false, scan(rows, into...)
		})
	}
	return found && w.err == nil
}

func (w *writer) close() error {
	w.statements.close()
	return errors.Join(w.conn.Close(), w.db.Close())
}
