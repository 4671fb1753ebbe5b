package pgtx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

const (
	maxResult = 16 << 20

	firstPause = 2 * time.Millisecond
	lastPause  = 200 * time.Millisecond
)

var (
	errEnded = errors.New("the function must not commit or roll back its transaction: return nil or an error")
	errNoKey = errors.New("pgtx: the effect has no key: call it from a node")
)

// work is the caller's function, with its result encoded.
type work func(context.Context, pgx.Tx) ([]byte, error)

// lentTx is a transaction that its user cannot end.
type lentTx struct{ pgx.Tx }

func (lentTx) Commit(context.Context) error   { return errEnded }
func (lentTx) Rollback(context.Context) error { return errEnded }

// apply commits do's changes with the key, or returns the result of the commit that did.
func (db *DB) apply(ctx context.Context, key string, do work) ([]byte, error) {
	if key == "" {
		return nil, resilience.NotApplied(errNoKey)
	}
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		result, err := db.applyOnce(ctx, key, do)
		if err == nil {
			db.clean(ctx)
		}
		if !lostRace(err) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(rand.N(pause)):
		}
	}
}

func (db *DB) applyOnce(ctx context.Context, key string, do work) ([]byte, error) {
	tx, err := db.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: db.isolation})
	if err != nil {
		return nil, notBegun(err)
	}
	defer func() { _ = tx.Rollback(ctx) }() // If that fails, the connection is closed, which does as well.
	result, found, err := db.reserve(ctx, tx, key)
	if err != nil {
		return nil, notBegun(err)
	}
	if found {
		return result, nil
	}
	result, err = do(ctx, lentTx{tx})
	if err == nil && len(result) > maxResult {
		err = fmt.Errorf("the result has %d bytes, and the limit is %d", len(result), maxResult)
	}
	if err == nil {
		err = db.keep(ctx, tx, key, result)
	}
	if err != nil {
		if ctx.Err() != nil || tx.Conn().IsClosed() || lostRace(err) {
			return nil, resilience.NotApplied(resilience.Transient(err))
		}
		return nil, resilience.Refused(err)
	}
	err = tx.Commit(ctx)
	switch {
	case err == nil:
		return result, nil
	case lostRace(err):
		return nil, resilience.NotApplied(resilience.Transient(err))
	case isVerdict(err): // of a deferred constraint or trigger
		return nil, resilience.Refused(err)
	}
	return nil, resilience.Transient(fmt.Errorf("the commit was not confirmed: %w", err))
}

// notBegun marks a failure that came before the function ran.
func notBegun(err error) error {
	if lostRace(err) || !isVerdict(err) {
		err = resilience.Transient(err)
	}
	return resilience.NotApplied(err)
}

// find returns the result of the commit that stored the key. It waits for one that is
// under way, so an effect that it does not find was not applied.
func (db *DB) find(ctx context.Context, name, key string) (result []byte, found bool, err error) {
	tx, err := db.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // The key is only reserved in order to wait.
	result, found, err = db.reserve(ctx, tx, key)
	if err != nil || found {
		return result, found, err
	}
	recent := func(e graph.EffectRecord) bool { return e.Key == key && time.Since(e.Started) < db.lifetime }
	if !slices.ContainsFunc(graph.Effects(ctx, name, ""), recent) {
		return nil, false, fmt.Errorf("its key is not in %s, and may have been cleaned up", db.table)
	}
	return nil, false, nil
}

// lostRace reports whether err is a serialization failure or a deadlock.
func lostRace(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == "40001" || failure.Code == "40P01")
}

// isVerdict reports whether the server turned a statement down for what it asked, and
// not for trouble with the connection, a pooler, a failover or the server itself.
func isVerdict(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || failure.SeverityUnlocalized != "ERROR" {
		return false
	}
	troubles := []string{"08", "25006", "40003", "53", "55P03", "57", "58", "XX"}
	return !slices.ContainsFunc(troubles, func(prefix string) bool { return strings.HasPrefix(failure.Code, prefix) })
}
