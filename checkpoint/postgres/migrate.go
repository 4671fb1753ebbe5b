package postgres

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const schemaVersion = 2

var (
	//go:embed tables.sql
	tables string
	//go:embed mail_tables.sql
	mailTables string
	//go:embed functions.sql
	functions string
	//go:embed mail_functions.sql
	mailFunctions string
	//go:embed upgrade.sql
	upgrade string
)

// migrate makes the store if it is missing, and upgrades it if it is older. It only
// reads one that is up to date, so a role that cannot create anything can open it.
func (s *store) migrate(ctx context.Context, c config) error {
	return pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, version, err := s.inspect(ctx, tx, c.schema)
		if err != nil || version == schemaVersion {
			return err
		}
		if version == 0 && c.mustExist {
			return fmt.Errorf("%w: it holds no Belay store", checkpoint.ErrNotFound)
		}
		// The timeout frees the others if this process freezes while it holds the lock.
		if _, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
			set_config('synchronous_commit', 'on', true), pg_advisory_xact_lock(hashtextextended('belay ' || $1, 0))`, s.mode, c.schema); err != nil {
			return err
		}
		hasSchema, version, err := s.inspect(ctx, tx, c.schema)
		switch {
		case err != nil || version == schemaVersion:
			return err
		case version > 0:
			return s.upgrade(ctx, tx, c.schema)
		case !hasSchema:
			if _, err := tx.Exec(ctx, "CREATE SCHEMA "+pgx.Identifier{c.schema}.Sanitize()); err != nil {
				return err
			}
		}
		return s.install(ctx, tx, tables+mailTables)
	})
}

// install runs a script that leaves the tables as they should be, and adds the functions and the version.
func (s *store) install(ctx context.Context, tx pgx.Tx, script string) error {
	script += functions + mailFunctions + fmt.Sprintf("INSERT INTO belay.belay_version VALUES (%d);", schemaVersion)
	_, err := tx.Conn().PgConn().Exec(ctx, s.names.Replace(script)).ReadAll()
	return err
}

// upgrade brings layout 1 up to date. It acts as the tables' owner, who then owns what is new too.
func (s *store) upgrade(ctx context.Context, tx pgx.Tx, schema string) error {
	_, err := tx.Exec(ctx, `SELECT set_config('role', tableowner, true) FROM pg_tables
		WHERE schemaname = $1::text AND tablename = 'threads' AND tableowner <> current_user`, s.mode, schema)
	if err == nil {
		// Without the lock, a message could reach an inbox after it was copied.
		err = s.install(ctx, tx, "LOCK belay.threads;"+mailTables+upgrade)
	}
	if hasCode(err, codeNotPermitted) {
		return fmt.Errorf("%w: its layout is that of an earlier release, and this role may not upgrade it: "+
			"run belay migrate as the role that owns its tables: %w", checkpoint.ErrInvalid, err)
	}
	return err
}

// inspect returns a version of 0 if there is no store.
func (s *store) inspect(ctx context.Context, tx pgx.Tx, schema string) (hasSchema bool, version int, err error) {
	var encoding string
	var hasStore bool
	if err := tx.QueryRow(ctx, `SELECT current_setting('server_encoding'),
		EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1::text AND tablename = 'belay_version') WHERE `+onPrimary,
		s.mode, schema).Scan(&encoding, &hasSchema, &hasStore); err != nil {
		return false, 0, err
	}
	if encoding != "UTF8" {
		return false, 0, fmt.Errorf("%w: the database's encoding is %s, and must be UTF8", checkpoint.ErrInvalid, encoding)
	}
	if !hasStore {
		return hasSchema, 0, nil
	}
	if err := tx.QueryRow(ctx, s.names.Replace(`SELECT version FROM belay.belay_version`), s.mode).Scan(&version); err != nil {
		return false, 0, fmt.Errorf("read the store's version: %w", err)
	}
	return true, version, column.CheckVersion(version, schemaVersion)
}
