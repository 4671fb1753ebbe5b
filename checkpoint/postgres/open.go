package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/address"
	"github.com/belay-go/belay/internal/batch"
)

// pinnedPlans has a function plan its statements once, as index lookups. Unlike a
// bitmap scan, those mark the entries of dead rows, so that the next scan passes over them.
const pinnedPlans = `SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
	SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off`

// An Option changes how a store is opened.
type Option func(*config)

type config struct {
	schema    string
	mustExist bool
}

// Schema keeps the store in the named schema, in place of "belay".
func Schema(name string) Option { return func(c *config) { c.schema = name } }

// MustExist returns checkpoint.ErrNotFound rather than make a new store.
func MustExist() Option { return func(c *config) { c.mustExist = true } }

// Open connects to the database at a postgres:// URL, or a keyword/value string,
// and makes the store's schema if it is missing, or upgrades it if it is older. It
// takes pgxpool's options, and schema=NAME.
func Open(ctx context.Context, url string, options ...Option) (checkpoint.Store, error) {
	poolConfig, schema, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("open the PostgreSQL store: %w", err)
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), poolConfig)
	if err != nil {
		return nil, fmt.Errorf("open the PostgreSQL store: %w", err)
	}
	s, err := open(ctx, pool, pool.Close, append([]Option{Schema(schema)}, options...))
	if err != nil {
		pool.Close()
	}
	return s, err
}

func parse(url string) (_ *pgxpool.Config, schema string, err error) {
	if strings.TrimSpace(url) == "" {
		return nil, "", fmt.Errorf("%w: the URL is empty", checkpoint.ErrInvalid)
	}
	if scheme, _, ok := strings.Cut(url, "://"); ok && !strings.Contains(scheme, "=") {
		if url, schema, err = address.Cut(url, "schema"); err != nil {
			return nil, "", err
		}
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, "", address.ErrMalformed
	}
	conn := config.ConnConfig
	schema = cmp.Or(schema, conn.RuntimeParams["schema"])
	delete(conn.RuntimeParams, "schema")
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	// An idle connection that has gone silent would hold up every write for longer than a lease.
	config.PingTimeout = cmp.Or(config.PingTimeout, 2*time.Second)
	requirePrimary(&conn.Config)
	return config, schema, nil
}

// New is like Open, but uses the caller's pool, which Close leaves open. The store
// resets the pool when a connection turns out to lead to a standby.
func New(ctx context.Context, pool *pgxpool.Pool, options ...Option) (checkpoint.Store, error) {
	if pool == nil {
		return nil, fmt.Errorf("open the PostgreSQL store: %w: the pool is nil", checkpoint.ErrInvalid)
	}
	return open(ctx, pool, func() {}, options)
}

type store struct {
	pool      *pgxpool.Pool
	closePool func()
	mode      pgx.QueryExecMode
	names     *strings.Replacer
	writes    *batch.Group[*change]
	posts     *batch.Group[*post]
	channel   string // on which the schema's notices are sent
	origin    string // tells this store's notices from those of others

	writeMode              pgx.QueryExecMode
	appendNext, writeBatch string
	postBatch, takeBatch   string
}

func open(ctx context.Context, pool *pgxpool.Pool, closePool func(), options []Option) (checkpoint.Store, error) {
	var c config
	for _, option := range options {
		option(&c)
	}
	c.schema = cmp.Or(c.schema, "belay")
	// The server would cut a longer name short, and a $ could end a function's body.
	if len(c.schema) > 63 || strings.ContainsAny(c.schema, "$\x00") || !utf8.ValidString(c.schema) {
		return nil, fmt.Errorf("open the PostgreSQL store: %w: the schema %q must be UTF-8 of at most 63 bytes, without $ or NUL", checkpoint.ErrInvalid, c.schema)
	}
	// Neither mode leaves a named statement in the session.
	s := &store{pool: pool, closePool: closePool, mode: pgx.QueryExecModeCacheDescribe}
	if pool.Config().ConnConfig.DescriptionCacheCapacity == 0 {
		s.mode = pgx.QueryExecModeExec
	}
	s.channel, s.origin = channelOf(c.schema), rand.Text()
	s.names = strings.NewReplacer(
		"belay.", pgx.Identifier{c.schema}.Sanitize()+".",
		":primary", onPrimary,
		":pinned", pinnedPlans,
		":channel", s.channel,
		":now", "(date_part('epoch', statement_timestamp()) * 1e6)::bigint",
		":clock", "(date_part('epoch', clock_timestamp()) * 1e6)::bigint",
	)
	s.writes, s.posts = batch.New(s.flush), batch.New(s.flushPosts)
	err := s.migrate(ctx, c)
	if err == nil {
		err = s.chooseStatements(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open the PostgreSQL store in schema %q: %w", c.schema, s.leaveStandby(ctx, err))
	}
	return checkpoint.Guard(s), nil
}

// chooseStatements has writes prepared if the pool allows it and no pooler is in the way.
func (s *store) chooseStatements(ctx context.Context) error {
	s.writeMode, s.appendNext, s.writeBatch = s.mode, s.names.Replace(appendFunction), s.names.Replace(writeBatch)
	s.postBatch, s.takeBatch = s.names.Replace(postBatch), s.names.Replace(takeBatch)
	if c := s.pool.Config().ConnConfig; c.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement || c.StatementCacheCapacity == 0 {
		return nil
	}
	return s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		direct, err := isDirect(ctx, conn.Conn().PgConn())
		if direct {
			s.writeMode, s.appendNext = pgx.QueryExecModeCacheStatement, s.names.Replace(appendStatement)
		}
		return err
	})
}

// isDirect reports whether no pooler is in the way. A pooler gives itself away by
// making up the process ID that it reports.
func isDirect(ctx context.Context, conn *pgconn.PgConn) (bool, error) {
	results, err := conn.Exec(ctx, `SELECT pg_backend_pid()`).ReadAll()
	if err != nil {
		return false, err
	}
	return string(results[0].Rows[0][0]) == fmt.Sprint(conn.PID()), nil
}

// query runs sql in the store's schema, and scans its rows.
func query[T any](ctx context.Context, s *store, sql string, args []any, scan pgx.RowToFunc[T]) ([]T, error) {
	found, err := pgx.CollectRows(s.run(ctx, s.names.Replace(sql), s.mode, args...), scan)
	return found, s.leaveStandby(ctx, err)
}

func (s *store) Close() error {
	s.posts.Close()
	s.writes.Close()
	s.closePool()
	return nil
}
