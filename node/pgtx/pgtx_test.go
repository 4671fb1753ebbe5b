package pgtx_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/node/pgtx"
	"github.com/belay-go/belay/resilience"
)

type debitFunc = func(context.Context, pgx.Tx, Debit) (int, error)

// A bank has the accounts a and b, of 100 cents each. Its effects go through a proxy.
type bank struct {
	*testing.T
	admin, pool *pgxpool.Pool
	proxy       *testserver.Proxy
	db          *pgtx.DB
	calls       atomic.Int64
}

func connect(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func newBank(t *testing.T, server *testserver.Server, c pgtx.Config) *bank {
	url := server.URL + "&default_query_exec_mode=exec"
	b := &bank{T: t, admin: connect(t, url), proxy: testserver.NewProxy(t, server.Addr)}
	b.exec(`DROP SCHEMA public CASCADE; CREATE SCHEMA public;
		CREATE TABLE accounts (name text PRIMARY KEY, cents int CHECK (cents >= 0));
		INSERT INTO accounts VALUES ('a', 100), ('b', 100)`)
	b.pool = connect(t, strings.Replace(url, server.Addr, b.proxy.Addr, 1))
	db, err := pgtx.Open(t.Context(), b.pool, c)
	require.NoError(t, err)
	b.db = db
	return b
}

func (b *bank) exec(sql string) {
	_, err := b.admin.Exec(b.Context(), sql)
	require.NoError(b, err)
}

func (b *bank) number(sql string) (n int) {
	require.NoError(b, b.admin.QueryRow(b.Context(), sql).Scan(&n))
	return n
}

func (b *bank) balance() int { return b.number(`SELECT cents FROM accounts WHERE name = 'a'`) }
func (b *bank) keys() int    { return b.number(`SELECT count(*) FROM belay_effect_keys`) }

// atCommit runs a statement in each commit that changes an account.
func (b *bank) atCommit(statement string) {
	b.exec(`CREATE SEQUENCE commits; CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + statement + `; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON accounts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()`)
}

// firstThen returns debit, with something more after its first call.
func (b *bank) firstThen(more func(context.Context, pgx.Tx) error) debitFunc {
	return func(ctx context.Context, tx pgx.Tx, d Debit) (int, error) {
		balance, err := debit(ctx, tx, d)
		if b.calls.Add(1) == 1 && err == nil {
			err = more(ctx, tx)
		}
		return balance, err
	}
}

func (b *bank) losingReplyTo(marker string) debitFunc {
	return b.firstThen(func(context.Context, pgx.Tx) error {
		b.proxy.LoseReplyTo(marker)
		return nil
	})
}

func (b *bank) run(fn debitFunc, cents int) (graph.Snapshot[Order], error) {
	charge := pgtx.Effect(b.db, "charge", fn)
	charge.Retry = resilience.Retry{Base: time.Millisecond}
	builder := graph.New[Order]("checkout")
	builder.Node("pay", func(ctx context.Context, o *Order) (err error) {
		o.Balance, err = charge.Do(ctx, "", Debit{"a", cents})
		return err
	})
	builder.Edge(graph.Start, "pay")
	builder.Edge("pay", graph.End)
	g, err := builder.Compile(checkpoint.NewMemory())
	require.NoError(b, err)
	return g.Run(b.Context(), "t", nil)
}

func (b *bank) requireAppliedOnce(fn debitFunc, calls int) {
	snap, err := b.run(fn, 30)
	require.NoError(b, err)
	require.Equal(b, []int{70, 70, 1, calls}, []int{snap.State.Balance, b.balance(), b.keys(), int(b.calls.Load())})
}

func (b *bank) requireRefused(fn debitFunc, cents int) error {
	snap, err := b.run(fn, cents)
	require.Equal(b, graph.Failed, snap.Status, err)
	require.Equal(b, resilience.ClassRefused, snap.Effects[0].Class)
	require.Equal(b, []int{100, 0}, []int{b.balance(), b.keys()})
	return err
}

const dieInFirstCommit = `IF nextval('commits') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END IF`

func TestTransactionIsAppliedOnce(t *testing.T) {
	direct := testserver.Postgres(t)
	for route, server := range map[string]*testserver.Server{"Direct": direct, "Pooled": testserver.PgBouncer(t, direct)} {
		for name, test := range map[string]func(*bank){
			"WhenTheCommitsReplyIsLost": func(b *bank) { b.requireAppliedOnce(b.losingReplyTo("commit"), 1) },
			"WhenCutBeforeTheCommit":    func(b *bank) { b.requireAppliedOnce(b.losingReplyTo("SET result"), 2) },
			"WhenTheServerDiesInTheCommit": func(b *bank) {
				b.atCommit(dieInFirstCommit)
				b.requireAppliedOnce(b.losingReplyTo("nothing"), 2)
			},
			"WhenCutWithinTheFunction": func(b *bank) {
				b.requireAppliedOnce(b.firstThen(func(ctx context.Context, tx pgx.Tx) error {
					b.proxy.LoseReplyTo("doomed")
					_, err := tx.Exec(ctx, `SELECT 'doomed'`)
					return err
				}), 2)
			},
		} {
			t.Run(route+"/"+name, func(t *testing.T) { test(newBank(t, server, pgtx.Config{})) })
		}
	}
}

func TestCheckWaitsForACommitThatIsUnderWay(t *testing.T) {
	b := newBank(t, testserver.Postgres(t), pgtx.Config{})
	entered, finish := make(chan struct{}), make(chan struct{})
	charge := pgtx.Effect(b.db, "charge", b.firstThen(func(context.Context, pgx.Tx) error {
		close(entered)
		<-finish
		return nil
	}))
	var group errgroup.Group
	group.Go(func() error {
		_, err := charge.Send(t.Context(), "key", Debit{"a", 30})
		return err
	})
	<-entered
	var checked, repeated int
	group.Go(func() (err error) {
		checked, _, err = charge.Check(t.Context(), "key", Debit{})
		return err
	})
	group.Go(func() (err error) {
		repeated, err = charge.Send(t.Context(), "key", Debit{"a", 30})
		return err
	})
	require.Eventually(t, func() bool {
		return b.number(`SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'`) == 2
	}, time.Minute, 5*time.Millisecond)
	close(finish)
	require.NoError(t, group.Wait())
	require.Equal(t, []int{70, 70, 70}, []int{checked, repeated, b.balance()})
}

func TestRefusalLeavesNothing(t *testing.T) {
	server := testserver.Postgres(t)
	for name, test := range map[string]func(*bank){
		"OfAConstraint": func(b *bank) {
			var failure *pgconn.PgError
			require.ErrorAs(b, b.requireRefused(debit, 101), &failure)
			require.Equal(b, "accounts_cents_check", failure.ConstraintName)
		},
		"AtTheCommit": func(b *bank) {
			b.atCommit(`RAISE check_violation USING MESSAGE = 'frozen'`)
			require.ErrorContains(b, b.requireRefused(debit, 30), "frozen")
		},
		"OfTheFunction": func(b *bank) {
			closed := errors.New("the account is closed")
			require.ErrorIs(b, b.requireRefused(b.firstThen(func(context.Context, pgx.Tx) error { return closed }), 30), closed)
		},
		"OfAFunctionThatCommits": func(b *bank) {
			commit := func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) }
			require.ErrorContains(b, b.requireRefused(b.firstThen(commit), 30), "must not commit")
		},
		"OfAFunctionThatHidesAnError": func(b *bank) {
			hide := func(ctx context.Context, tx pgx.Tx) error {
				_, _ = tx.Exec(ctx, `SELECT 1/0`)
				return nil
			}
			require.ErrorContains(b, b.requireRefused(b.firstThen(hide), 30), "transaction is aborted")
		},
		"AfterACommitThatWasInDoubt": func(b *bank) {
			b.atCommit(dieInFirstCommit + `; RAISE 'frozen'`)
			require.ErrorContains(b, b.requireRefused(debit, 30), "frozen")
		},
	} {
		t.Run(name, func(t *testing.T) { test(newBank(t, server, pgtx.Config{})) })
	}
}

func TestLostRacesAreRetried(t *testing.T) {
	server := testserver.Postgres(t, "-c", "deadlock_timeout=20ms")
	t.Run("SerializationFailures", func(t *testing.T) {
		b := newBank(t, server, pgtx.Config{Isolation: pgx.Serializable})
		charge := pgtx.Effect(b.db, "charge", debit)
		var group errgroup.Group
		for i := range 40 {
			group.Go(func() error {
				_, err := charge.Send(t.Context(), fmt.Sprint(i/2), Debit{"a", 1})
				return err
			})
		}
		require.NoError(t, group.Wait())
		require.Equal(t, 80, b.balance())
	})
	t.Run("Deadlocks", func(t *testing.T) {
		b := newBank(t, server, pgtx.Config{})
		var both sync.WaitGroup
		both.Add(2)
		var group errgroup.Group
		for first, second := range map[string]string{"a": "b", "b": "a"} {
			arrive := sync.OnceFunc(both.Done)
			charge := pgtx.Effect(b.db, "charge", func(ctx context.Context, tx pgx.Tx, d Debit) (int, error) {
				b.calls.Add(1)
				if _, err := debit(ctx, tx, d); err != nil {
					return 0, err
				}
				arrive()
				both.Wait()
				return debit(ctx, tx, Debit{second, 1})
			})
			group.Go(func() error {
				_, err := charge.Send(t.Context(), first, Debit{first, 1})
				return err
			})
		}
		require.NoError(t, group.Wait())
		require.Equal(t, 98, b.balance())
		require.Greater(t, b.calls.Load(), int64(2))
	})
}

func TestKeysExpire(t *testing.T) {
	server := testserver.Postgres(t)
	t.Run("AndAreDeleted", func(t *testing.T) {
		b := newBank(t, server, pgtx.Config{})
		b.exec(`INSERT INTO belay_effect_keys SELECT i, now() + (i - 100) * interval '1 hour' FROM generate_series(1, 101) i`)
		_, err := b.run(debit, 30)
		require.NoError(t, err)
		require.Equal(t, 2, b.keys())
	})
	t.Run("AndThenTheirAbsenceProvesNothing", func(t *testing.T) {
		b := newBank(t, server, pgtx.Config{})
		b.db.SetLifetime(0)
		b.atCommit(dieInFirstCommit)
		snap, err := b.run(debit, 30)
		require.ErrorContains(t, err, "may have been cleaned up")
		require.Equal(t, graph.Blocked, snap.Status)
		require.Equal(t, 100, b.balance())
	})
}

func TestToolIsRefusedAndThenAppliedOnce(t *testing.T) {
	b := newBank(t, testserver.Postgres(t), pgtx.Config{})
	b.atCommit(dieInFirstCommit)
	tool := pgtx.Tool(b.db, "charge", "Charge an account.", func(ctx context.Context, tx pgx.Tx, d Debit) (string, error) {
		if b.calls.Add(1) == 3 {
			b.proxy.LoseReplyTo("commit")
		}
		balance, err := debit(ctx, tx, d)
		return fmt.Sprint(balance, " left"), err
	}, node.Retry(resilience.Retry{Base: time.Millisecond}))
	model := llmtest.NewModel(llmtest.Turns(
		llmtest.Call("charge", `{"account":"a","cents":500}`),
		llmtest.Call("charge", `{"account":"a","cents":30}`),
		llmtest.Text("Done."),
	))
	g, err := node.Agent[node.AgentState]("teller", node.AgentConfig{Model: model, Tools: []node.Tool{tool}}).Compile(checkpoint.NewMemory())
	require.NoError(t, err)
	snap, err := g.Run(t.Context(), "t", func(s *node.AgentState) { s.Messages = append(s.Messages, llm.User("Charge a.")) })
	require.NoError(t, err)
	require.Regexp(t, "^Refused: .*accounts_cents_check", snap.State.Messages[2].Content)
	require.Equal(t, "70 left", snap.State.Messages[4].Content)
	require.Equal(t, []int{70, 3}, []int{b.balance(), int(b.calls.Load())})
}

func TestOpen(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	b := newBank(t, server, pgtx.Config{})
	t.Run("MakesTheTableOnceAmongMany", func(t *testing.T) {
		var group errgroup.Group
		for range 8 {
			group.Go(func() error {
				_, err := pgtx.Open(ctx, b.admin, pgtx.Config{Table: `public.My "keys"`})
				return err
			})
		}
		require.NoError(t, group.Wait())
	})
	t.Run("NeedsNoRightToCreate", func(t *testing.T) {
		b.exec(`CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA public TO app; GRANT SELECT, INSERT, UPDATE, DELETE ON belay_effect_keys TO app`)
		_, err := pgtx.Open(ctx, connect(t, server.URL+"&user=app"), pgtx.Config{})
		require.NoError(t, err)
	})
	t.Run("NamesMistakes", func(t *testing.T) {
		_, err := pgtx.Open(ctx, b.admin, pgtx.Config{Table: "accounts"})
		require.ErrorContains(t, err, `column "key" does not exist`)
		_, err = pgtx.Open(ctx, b.admin, pgtx.Config{Isolation: "strict"})
		require.ErrorContains(t, err, "not an isolation level")
		_, err = pgtx.Open(ctx, nil, pgtx.Config{})
		require.ErrorContains(t, err, "the pool is nil")
	})
}
