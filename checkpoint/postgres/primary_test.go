package postgres_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/internal/testserver"
)

func requirePassingRefusal(t *testing.T, err error) {
	t.Helper()
	require.ErrorContains(t, err, "needs the primary")
	for _, final := range []error{
		checkpoint.ErrNotFound, checkpoint.ErrBusy, checkpoint.ErrLeaseLost, checkpoint.ErrConflict,
		checkpoint.ErrInvalid, checkpoint.ErrClosed, checkpoint.ErrDamaged, checkpoint.ErrTooNew,
	} {
		require.NotErrorIs(t, err, final)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func withHosts(first, second *testserver.Server) string {
	return strings.Replace(first.URL, first.Addr, first.Addr+","+second.Addr, 1)
}

func TestStandby(t *testing.T) {
	ctx, primary := t.Context(), testserver.Postgres(t)
	direct := open(t, primary.URL)
	l := start(t, direct, "t", time.Hour)
	standby := testserver.PostgresStandby(t, primary)
	exec(t, connect(t, standby.URL), `SELECT pg_wal_replay_pause()`)
	require.NoError(t, direct.Append(ctx, l, write(2, "not on the standby")))

	t.Run("IsNotOpened", func(t *testing.T) {
		requirePassingRefusal(t, errorOf(postgres.Open(ctx, standby.URL)))
		requirePassingRefusal(t, errorOf(postgres.New(ctx, connect(t, standby.URL), postgres.Schema("unseen"), postgres.MustExist())))
	})

	t.Run("IsPassedOverInAListOfHosts", func(t *testing.T) {
		requireLog(t, open(t, withHosts(standby, primary)), "t", "start", "not on the standby")
	})

	t.Run("AnswersNoCallAndIsLeft", func(t *testing.T) {
		proxy := testserver.NewProxy(t, primary.Addr)
		pool := connect(t, strings.Replace(primary.URL, primary.Addr, proxy.Addr, 1))
		s, err := postgres.New(ctx, pool)
		require.NoError(t, err)
		defer func() { require.NoError(t, s.Close()) }()
		for name, call := range map[string]func() error{
			"Read":           func() error { return errorOf(s.Read(ctx, "t", 0, 0)) },
			"Read missing":   func() error { return errorOf(s.Read(ctx, "missing", 0, 0)) },
			"Thread missing": func() error { return errorOf(s.Thread(ctx, "missing")) },
			"List":           func() error { return errorOf(s.List(ctx, checkpoint.Query{})) },
			"List by label": func() error {
				return errorOf(s.List(ctx, checkpoint.Query{Labels: map[string]string{"a": "", "b": ""}}))
			},
			"Get missing": func() error { return errorOf(s.Get(ctx, "missing")) },
			"Claim":       func() error { return errorOf(s.Claim(ctx, l, time.Hour, false)) },
			"Append":      func() error { return s.Append(ctx, l, write(3, "next")) },
			"Renew":       func() error { return s.Renew(ctx, l, time.Hour) },
			"Put":         func() error { return errorOf(s.Put(ctx, checkpoint.Item{Key: "k"}, 0)) },
		} {
			t.Run(name, func(t *testing.T) {
				proxy.Redirect(standby.Addr)
				pool.Reset()
				require.NoError(t, pool.Ping(ctx))
				proxy.Redirect(primary.Addr)

				requirePassingRefusal(t, call())
				requireLog(t, s, "t", "start", "not on the standby")
			})
		}
	})

	t.Run("IsLeftByAPooler", func(t *testing.T) {
		proxy := testserver.NewProxy(t, primary.Addr)
		pooler := testserver.PgBouncer(t, &testserver.Server{Addr: proxy.Addr})
		s, other := open(t, pooler.URL), connect(t, pooler.URL)
		// The pooler's sessions on the primary end, and it makes one on the standby.
		proxy.Redirect(standby.Addr)
		exec(t, connect(t, primary.URL), `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
			WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)
		require.Eventually(t, func() bool {
			var recovering bool
			err := other.QueryRow(ctx, `SELECT pg_is_in_recovery()`).Scan(&recovering)
			return err == nil && recovering
		}, time.Minute, 10*time.Millisecond)
		proxy.Redirect(primary.Addr)

		requirePassingRefusal(t, errorOf(s.Read(ctx, "t", 0, 0)))
		requireLog(t, s, "t", "start", "not on the standby")
	})
}

func TestStoreFollowsASwitchover(t *testing.T) {
	ctx, first := t.Context(), testserver.Postgres(t)
	l := start(t, open(t, first.URL), "t", time.Hour)
	second := testserver.PostgresStandby(t, first)
	s := open(t, withHosts(first, second))

	exec(t, connect(t, second.URL), `SELECT pg_promote()`)
	admin := connect(t, first.URL)
	exec(t, admin, `ALTER SYSTEM SET default_transaction_read_only = on`)
	first.Restart()

	require.Eventually(t, func() bool { return s.Append(ctx, l, write(2, "next")) == nil }, time.Minute, 10*time.Millisecond)
	requireLog(t, open(t, second.URL), "t", "start", "next")
	requireLog(t, open(t, first.URL), "t", "start")
}
