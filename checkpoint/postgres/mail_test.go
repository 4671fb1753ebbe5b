package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/internal/testserver"
)

func turn(thread, id string) checkpoint.Message {
	return checkpoint.Message{Thread: thread, ID: id, Graph: "g", Opens: true, Body: []byte(id)}
}

func post(ctx context.Context, t *testing.T, s checkpoint.Store, m checkpoint.Message) {
	t.Helper()
	_, err := s.Post(ctx, m)
	require.NoError(t, err)
}

// waiting returns the IDs of all messages.
func waiting(t *testing.T, s checkpoint.Store) (ids []string) {
	t.Helper()
	mail, err := s.Mail(t.Context(), checkpoint.MailQuery{Limit: 10_000})
	require.NoError(t, err)
	for _, m := range mail {
		ids = append(ids, m.ID)
	}
	return ids
}

func take(t *testing.T, s checkpoint.Store) []checkpoint.Taken {
	t.Helper()
	b, err := s.Take(t.Context(), checkpoint.Take{Token: "taker", TTL: time.Hour, Graphs: []string{"g"}, Limit: 10})
	require.NoError(t, err)
	return b.Threads
}

func number(t *testing.T, pool *pgxpool.Pool, sql string) (n int64) {
	require.NoError(t, pool.QueryRow(t.Context(), sql, pgx.QueryExecModeExec).Scan(&n))
	return n
}

// watch returns the notices of s, once it is listening.
func watch(t *testing.T, s checkpoint.Store) <-chan checkpoint.Notice {
	notices := make(chan checkpoint.Notice, 1000)
	t.Cleanup(s.Watch(func(n checkpoint.Notice) { notices <- n }))
	require.Zero(t, <-notices)
	return notices
}

func TestEachJobIsTakenOnceAmongStores(t *testing.T) {
	server := testserver.Postgres(t)
	for _, level := range []string{"read%20committed", "serializable"} {
		var stores []checkpoint.Store
		for range 3 {
			stores = append(stores, open(t, server.URL+"&default_transaction_isolation="+level, postgres.Schema(level)))
		}
		enqueue(t, stores[0], 1000, 32)
		require.Equal(t, 1000, drain(t, stores...))
		require.Empty(t, waiting(t, stores[0]))
	}
}

func TestOneOfSeveralOwnersOpensAThread(t *testing.T) {
	server := testserver.Postgres(t)
	var accepted atomic.Int64
	var group errgroup.Group
	for owner, s := range []checkpoint.Store{open(t, server.URL), open(t, server.URL), open(t, server.URL)} {
		for thread := range 100 {
			group.Go(func() error {
				m := turn(fmt.Sprint(thread), fmt.Sprint(owner))
				m.Owner = m.ID
				_, err := s.Post(t.Context(), m)
				if errors.Is(err, checkpoint.ErrConflict) {
					return nil
				}
				accepted.Add(1)
				return err
			})
		}
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 100, accepted.Load())
}

func TestIdleTakeWritesNothing(t *testing.T) {
	server := testserver.Postgres(t, "-c", "autovacuum=off")
	s, admin := open(t, server.URL), connect(t, server.URL)
	post(t.Context(), t, s, turn("held", "a"))
	require.Len(t, take(t, s), 1)
	before := number(t, admin, `SELECT txid_current()`)
	require.Empty(t, take(t, s))
	require.Equal(t, before+1, number(t, admin, `SELECT txid_current()`))
}

func TestTakeBringsTheRecordsOfShortThreadsOnly(t *testing.T) {
	ctx, s := t.Context(), open(t, testserver.Postgres(t).URL)
	for thread, records := range map[string][][]byte{"short": {{1}, {}}, "long": make([][]byte, 100), "large": {make([]byte, 1<<20)}} {
		l := checkpoint.Lease{Thread: thread, Token: "first"}
		_, err := s.Claim(ctx, l, time.Hour, true)
		require.NoError(t, err)
		summary := &checkpoint.Summary{Graph: "g", Wake: time.Unix(1, 0)}
		require.NoError(t, s.Append(ctx, l, checkpoint.Write{Seq: 1, Records: records, Summary: summary, Release: true}))
	}
	got := map[string]int{}
	for _, taken := range take(t, s) {
		got[taken.ID] = len(taken.Records)
	}
	require.Equal(t, map[string]int{"short": 2, "long": 0, "large": 0}, got)
}

func TestWatch(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	admin := connect(t, server.URL)
	const listeners = `FROM pg_stat_activity WHERE query LIKE 'LISTEN%'`

	t.Run("DoesNoHarmBehindAPooler", func(t *testing.T) {
		pooler := testserver.PgBouncer(t, server)
		pooled := open(t, pooler.URL+"&schema=pooled")
		pooled.Watch(func(checkpoint.Notice) {})
		notices := watch(t, open(t, server.URL+"&schema=pooled"))
		for i := range 20 {
			post(ctx, t, pooled, turn("t", fmt.Sprint(i)))
			require.Equal(t, checkpoint.Notice{Thread: "t", Posted: true}, <-notices)
		}
		sessions := connect(t, pooler.URL)
		for range 8 {
			require.Zero(t, number(t, sessions, `SELECT count(*) FROM pg_listening_channels()`))
		}
	})
	t.Run("TellsOfEachChangeOnce", func(t *testing.T) {
		s, other := open(t, server.URL+"&pool_max_conns=1"), open(t, server.URL)
		notices := watch(t, s)
		post(ctx, t, s, turn("own", "a"))
		post(ctx, t, open(t, server.URL+"&schema=elsewhere"), turn("unrelated", "a"))
		post(ctx, t, other, turn("theirs", "a"))
		require.NoError(t, other.Release(ctx, start(t, other, "released", time.Hour)))
		require.Equal(t, []checkpoint.Notice{{Thread: "own", Posted: true}, {Thread: "theirs", Posted: true}, {Thread: "released"}},
			[]checkpoint.Notice{<-notices, <-notices, <-notices})
	})
	t.Run("Reconnects", func(t *testing.T) {
		notices := watch(t, open(t, server.URL))
		exec(t, admin, `SELECT pg_terminate_backend(pid) `+listeners)
		require.Zero(t, <-notices)
		post(ctx, t, open(t, server.URL), turn("later", "a"))
		require.Equal(t, "later", (<-notices).Thread)
	})
	t.Run("NamesNoThreadIfThereAreTooMany", func(t *testing.T) {
		s, other := open(t, server.URL), open(t, server.URL)
		notices := watch(t, s)
		var group errgroup.Group
		for i := range 200 {
			group.Go(func() error {
				_, err := other.Post(ctx, turn(fmt.Sprint(i, strings.Repeat("\x01", 500)), "a"))
				return err
			})
		}
		require.NoError(t, group.Wait())
		for n := <-notices; n.Thread != ""; n = <-notices {
			require.True(t, n.Posted)
		}
	})
}
