package postgres_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/internal/testserver"
)

func begin(t *testing.T, pool *pgxpool.Pool) (context.Context, pgx.Tx) {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return postgres.WithTx(ctx, tx), tx
}

// onOneConnection returns a store that shares a pool of one connection with its caller.
func onOneConnection(t *testing.T, server *testserver.Server, encrypt bool) (checkpoint.Store, *pgxpool.Pool) {
	pool := connect(t, server.URL+"&pool_max_conns=1&default_query_exec_mode=cache_describe")
	return storeOn(t, pool, encrypt), pool
}

func storeOn(t *testing.T, pool *pgxpool.Pool, encrypt bool) checkpoint.Store {
	s, err := postgres.New(t.Context(), pool, postgres.Schema(rand.Text()))
	require.NoError(t, err)
	if encrypt {
		s, err = checkpoint.Encrypt(s, bytes.Repeat([]byte{1}, 32))
		require.NoError(t, err)
	}
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestPostIsPartOfTheCallersTransaction(t *testing.T) {
	direct := testserver.Postgres(t)
	for route, server := range map[string]*testserver.Server{"Direct": direct, "Pooled": testserver.PgBouncer(t, direct)} {
		for _, encrypt := range []bool{false, true} {
			t.Run(fmt.Sprint(route, "/encrypt=", encrypt), func(t *testing.T) {
				s, pool := onOneConnection(t, server, encrypt)
				ctx, tx := begin(t, pool)
				post(ctx, t, s, turn("t", "undone"))
				mail, err := s.Mail(ctx, checkpoint.MailQuery{Threads: []string{"t"}})
				require.NoError(t, err)
				require.Equal(t, "undone", string(mail[0].Body))
				_, err = s.Thread(ctx, "t")
				require.ErrorIs(t, err, checkpoint.ErrNotFound)
				_, err = s.Read(ctx, "t", 0, 0)
				require.ErrorIs(t, err, checkpoint.ErrNotFound)
				_, err = s.Get(ctx, "k")
				require.ErrorIs(t, err, checkpoint.ErrNotFound)
				require.NoError(t, tx.Rollback(ctx))
				require.Empty(t, waiting(t, s))

				ctx, tx = begin(t, pool)
				post(ctx, t, s, turn("t", "kept"))
				require.NoError(t, tx.Commit(ctx))
				require.Equal(t, "kept", string(take(t, s)[0].Inbox[0].Body))
			})
		}
	}
}

func TestOwnWorkersHearOfTheCommit(t *testing.T) {
	s, pool := onOneConnection(t, testserver.Postgres(t), false)
	notices := watch(t, s)
	ctx, tx := begin(t, pool)
	post(ctx, t, s, turn("t", "a"))
	<-notices // from Guard
	require.NoError(t, tx.Commit(ctx))
	require.Equal(t, checkpoint.Notice{Thread: "t", Posted: true}, <-notices)
}

func TestRefusalsLeaveTheTransactionUsable(t *testing.T) {
	s, pool := onOneConnection(t, testserver.Postgres(t), false)
	l := start(t, s, "leased", time.Hour)
	ctx, tx := begin(t, pool)
	for i := range checkpoint.MaxInbox {
		post(ctx, t, s, turn("t", fmt.Sprint(i)))
	}
	_, err := s.Post(ctx, turn("t", "one more"))
	require.ErrorIs(t, err, checkpoint.ErrInboxFull)
	_, err = s.Post(ctx, checkpoint.Message{Thread: "t", ID: "stranger", Graph: "other"})
	require.ErrorIs(t, err, checkpoint.ErrConflict)

	_, claimErr := s.Claim(ctx, l, time.Hour, true)
	_, takeErr := s.Take(ctx, checkpoint.Take{Token: "x", TTL: time.Hour, Graphs: []string{"g"}, Limit: 1})
	for _, err := range []error{claimErr, takeErr, s.Renew(ctx, l, time.Hour), s.Append(ctx, l, write(2, "x")), s.Release(ctx, l), s.Delete(ctx, l)} {
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
		require.ErrorContains(t, err, "WithTx")
	}
	require.NoError(t, tx.Commit(ctx))
	require.Len(t, waiting(t, s), checkpoint.MaxInbox)
}

func TestOpenTransactionHoldsUpOnlyARepeatOfItsPost(t *testing.T) {
	server := testserver.Postgres(t)
	s, admin := open(t, server.URL), connect(t, server.URL)
	post(t.Context(), t, s, turn("t", "first"))
	ctx, tx := begin(t, admin)
	post(ctx, t, s, turn("t", "first"))
	post(ctx, t, s, turn("t", "late"))

	repeated := make(chan error, 1)
	go func() {
		_, err := s.Post(t.Context(), turn("t", "late"))
		repeated <- err
	}()
	require.Eventually(t, func() bool {
		return number(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'`) == 1
	}, time.Minute, 5*time.Millisecond)
	post(t.Context(), t, s, turn("t", "second"))
	require.Len(t, take(t, s)[0].Inbox, 2)
	w := checkpoint.Write{Seq: 1, Records: [][]byte{{1}}, Summary: &checkpoint.Summary{Graph: "g"}, Ack: []string{"first", "second"}, Release: true}
	require.NoError(t, s.Append(t.Context(), checkpoint.Lease{Thread: "t", Token: "taker"}, w))

	require.NoError(t, tx.Commit(ctx))
	require.NoError(t, <-repeated)
	require.Equal(t, []string{"late"}, waiting(t, s))
	require.Len(t, take(t, s), 1)
}

type acquisitions chan struct{}

func (a acquisitions) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	if ctx.Value(a) != nil {
		select {
		case a <- struct{}{}:
		default:
		}
	}
	return ctx
}

func (acquisitions) TraceAcquireEnd(context.Context, *pgxpool.Pool, pgxpool.TraceAcquireEndData) {}
func (acquisitions) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)             {}
func (acquisitions) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func TestTransactionDoesNotWaitForACallThatNeedsItsConnection(t *testing.T) {
	server := testserver.Postgres(t)
	for _, encrypt := range []bool{false, true} {
		config, err := pgxpool.ParseConfig(server.URL + "&pool_max_conns=1")
		require.NoError(t, err)
		asked := make(acquisitions, 1)
		config.ConnConfig.Tracer = asked
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		s := storeOn(t, pool, encrypt)

		ctx, tx := begin(t, pool)
		outside := make(chan error, 1)
		go func() {
			_, err := s.Post(context.WithValue(t.Context(), asked, true), turn("u", "outside"))
			outside <- err
		}()
		<-asked
		post(ctx, t, s, turn("t", "inside"))
		require.NoError(t, tx.Commit(ctx))
		require.NoError(t, <-outside)
	}
}

func TestKeysAreNotedAgainAfterARollback(t *testing.T) {
	server := testserver.Postgres(t)
	plain := open(t, server.URL)
	s, err := checkpoint.Encrypt(plain, bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	ctx, tx := begin(t, connect(t, server.URL))
	post(ctx, t, s, turn("t", "undone"))
	require.NoError(t, tx.Rollback(ctx))
	post(t.Context(), t, s, turn("t", "kept"))
	_, err = plain.Get(t.Context(), "belay:store:keys")
	require.NoError(t, err)
}
