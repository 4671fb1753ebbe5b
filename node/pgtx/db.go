package pgtx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// KeyLifetime is how long a key is kept. An outcome that is still unknown after
// that, since nothing drove its thread, blocks the run.
const KeyLifetime = 7 * 24 * time.Hour

const (
	// clockMargin allows for a worker's clock that differs from another's.
	clockMargin = time.Hour

	cleanEvery   = 64 // transactions
	cleanTimeout = time.Second

	// mode leaves no statement in the session, so it suits any pool and any pooler.
	mode = pgx.QueryExecModeExec
)

// Config configures a [DB]. The zero value is ready to use.
type Config struct {
	// Table holds the keys. It is NAME or SCHEMA.NAME, and "belay_effect_keys" by default.
	Table string
	// Isolation is the level of the transactions. The default is the database's.
	Isolation pgx.TxIsoLevel
}

// DB is a database on which effects run. It is safe for concurrent use.
type DB struct {
	pool      *pgxpool.Pool
	table     string // quoted
	isolation pgx.TxIsoLevel
	lifetime  time.Duration
	commits   atomic.Int64
}

// Open makes the table of keys if it is missing. The pool stays the caller's to close.
func Open(ctx context.Context, pool *pgxpool.Pool, c Config) (*DB, error) {
	if pool == nil {
		return nil, errors.New("pgtx: the pool is nil")
	}
	switch c.Isolation {
	case "", pgx.ReadUncommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable:
	default:
		return nil, fmt.Errorf("pgtx: %q is not an isolation level", c.Isolation)
	}
	table := pgx.Identifier(strings.Split(cmp.Or(c.Table, "belay_effect_keys"), ".")).Sanitize()
	db := &DB{pool: pool, table: table, isolation: c.Isolation, lifetime: KeyLifetime}
	if err := db.makeTable(ctx); err != nil {
		return nil, fmt.Errorf("pgtx: set up the table %s: %w", table, err)
	}
	return db, nil
}

// makeTable only reads a table that is there, so a role that cannot create one can use it.
func (db *DB) makeTable(ctx context.Context) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
			pg_advisory_xact_lock(hashtextextended('belay keys ' || $1, 0))`, mode, db.table); err != nil {
			return err
		}
		var exists bool
		if err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, mode, db.table).Scan(&exists); err != nil {
			return err
		}
		script := `SELECT key, expires, result FROM %[1]s LIMIT 0`
		if !exists {
			script = `CREATE TABLE %[1]s (key text COLLATE "C" PRIMARY KEY, expires timestamptz NOT NULL, result bytea);
				CREATE INDEX ON %[1]s (expires)`
		}
		return tx.Conn().PgConn().Exec(ctx, fmt.Sprintf(script, db.table)).Close()
	})
}

// reserve inserts the key, or returns the result that is stored with it. It waits for
// any other transaction that has inserted the key.
func (db *DB) reserve(ctx context.Context, tx pgx.Tx, key string) (result []byte, found bool, err error) {
	// The server must end the transaction of a process that vanishes, or its key would stay locked.
	idle := time.Minute
	if deadline, ok := ctx.Deadline(); ok {
		idle = min(max(time.Until(deadline), time.Second), 24*time.Hour)
	}
	if _, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true),
		CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`,
		mode, fmt.Sprint(idle.Milliseconds())); err != nil {
		return nil, false, err
	}
	tag, err := tx.Exec(ctx, `INSERT INTO `+db.table+` (key, expires) VALUES ($1, now() + make_interval(secs => $2)) ON CONFLICT DO NOTHING`,
		mode, key, (db.lifetime + clockMargin).Seconds())
	if err != nil || tag.RowsAffected() == 1 {
		return nil, false, err
	}
	err = tx.QueryRow(ctx, `SELECT result FROM `+db.table+` WHERE key = $1`, mode, key).Scan(&result)
	return result, err == nil, err
}

func (db *DB) keep(ctx context.Context, tx pgx.Tx, key string, result []byte) error {
	tag, err := tx.Exec(ctx, `UPDATE `+db.table+` SET result = $2 WHERE key = $1`, mode, key, result)
	if err == nil && tag.RowsAffected() == 0 {
		return errEnded
	}
	return err
}

// clean now and then deletes expired keys, faster than new ones come. It runs outside
// the effect's transaction, where it would cause serialization failures.
func (db *DB) clean(ctx context.Context) {
	if db.commits.Add(1)%cleanEvery != 1 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cleanTimeout)
	defer cancel()
	_, err := db.pool.Exec(ctx, fmt.Sprintf(`DELETE FROM %[1]s WHERE key = ANY (ARRAY(
		SELECT key FROM %[1]s WHERE expires < now() ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED))`, db.table), mode, 16*cleanEvery)
	if err != nil && ctx.Err() == nil && !lostRace(err) {
		slog.WarnContext(ctx, "pgtx could not delete expired keys", "table", db.table, "error", err)
	}
}
