package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// onPrimary is a condition that is true on a primary, and on a standby fails
	// as a write does, even in a query that finds no row. It is part of every read,
	// since a pooler can send each one to another server.
	onPrimary = `(SELECT CASE WHEN pg_is_in_recovery() THEN pg_current_xact_id() IS NULL ELSE true END)`

	// probe leaves a standby's session in a failed transaction. A pooler closes such
	// a session when its client leaves, where it would hand an idle one out again.
	probe = `BEGIN; SELECT ` + onPrimary + `; COMMIT`

	probeTimeout = 2 * time.Second

	codeReadOnly = "25006"
)

func hasCode(err error, code string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == code
}

// requirePrimary makes new connections pass over standbys, unless the URL has
// its own target_session_attrs.
func requirePrimary(config *pgconn.Config) {
	if config.ValidateConnect != nil {
		return
	}
	severalHosts := slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		err := conn.Exec(ctx, probe).Close()
		if err != nil || !severalHosts {
			return err
		}
		// A former primary may only have been made read-only. With one host there is
		// no better one to find, and a role that only reads can still inspect the store.
		return pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn)
	}
}

// leaveStandby drops the pool's connections if err came from a server that takes
// no writes. The error that it returns is one that may pass.
func (s *store) leaveStandby(ctx context.Context, err error) error {
	if !hasCode(err, codeReadOnly) || txOf(ctx) != nil {
		return err
	}
	if _, neverConnected := errors.AsType[*pgconn.ConnectError](err); !neverConnected {
		s.dropConnections(ctx)
	}
	return fmt.Errorf("the server is a standby or is read-only, and Belay needs the primary: "+
		"if this lasts, check the URL's hosts and target_session_attrs: %w", err)
}

func (s *store) dropConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if conn, err := s.pool.Acquire(ctx); err == nil {
		_ = conn.Conn().PgConn().Exec(ctx, probe).Close() // It is meant to fail.
		conn.Release()
	}
	s.pool.Reset()
}
