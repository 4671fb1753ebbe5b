package postgres

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const schemaVersion = 1

var (
	//go:embed tables.sql
	tables string
	//go:embed functions.sql
	functions string
)

// migrate makes the store if it is missing. It only reads one that is there, so
// a role that cannot create anything can open it.
func (s *store) migrate(ctx context.Context, c config) error {
	return pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, found, err := s.inspect(ctx, tx, c.schema)
		if err != nil || found {
			return err
		}
		if c.mustExist {
			return fmt.Errorf("%w: it holds no Belay store", checkpoint.ErrNotFound)
		}
		// The timeout frees the others if this process freezes while it holds the lock.
		if _, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
			set_config('synchronous_commit', 'on', true), pg_advisory_xact_lock(hashtextextended('belay ' || $1, 0))`, s.mode, c.schema); err != nil {
			return err
		}
		hasSchema, found, err := s.inspect(ctx, tx, c.schema)
		if err != nil || found {
			return err
		}
		script := s.names.Replace(fmt.Sprintf("%s%s INSERT INTO belay.belay_version VALUES (%d);", tables, functions, schemaVersion))
		if !hasSchema {
			script = "CREATE SCHEMA " + pgx.Identifier{c.schema}.Sanitize() + ";" + script
		}
		_, err = tx.Conn().PgConn().Exec(ctx, script).ReadAll()
		return err
	})
}

func (s *store) inspect(ctx context.Context, tx pgx.Tx, schema string) (hasSchema, hasStore bool, err error) {
	var encoding string
	if err := tx.QueryRow(ctx, `SELECT current_setting('server_encoding'),
		EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1::text AND tablename = 'belay_version') WHERE `+onPrimary,
		s.mode, schema).Scan(&encoding, &hasSchema, &hasStore); err != nil {
		return false, false, err
	}
	if encoding != "UTF8" {
		return false, false, fmt.Errorf("%w: the database's encoding is %s, and must be UTF8", checkpoint.ErrInvalid, encoding)
	}
	if !hasStore {
		return hasSchema, false, nil
	}
	var version int
	if err := tx.QueryRow(ctx, s.names.Replace(`SELECT version FROM belay.belay_version`), s.mode).Scan(&version); err != nil {
		return false, false, fmt.Errorf("read the store's version: %w", err)
	}
	return true, true, column.CheckVersion(version, schemaVersion)
}
