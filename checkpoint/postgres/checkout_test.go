package postgres_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
)

type Order struct{ ID, Receipt string }

func placeOrder(ctx context.Context, pool *pgxpool.Pool, g *graph.Graph[Order], id string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := g.Enqueue(postgres.WithTx(ctx, tx), id, func(o *Order) { o.ID = id }, graph.RequestID("placed"))
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `INSERT INTO orders (id) VALUES ($1)`, id)
		return err
	})
}

func markPaid(ctx context.Context, pool *pgxpool.Pool, g *graph.Graph[Order], id, receipt string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		err := g.Signal(postgres.WithTx(ctx, tx), id, "paid", receipt, graph.RequestID(receipt))
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `UPDATE orders SET receipt = $2 WHERE id = $1`, id, receipt)
		return err
	})
}

// checkout returns a graph whose store shares a pool of one connection with the orders table.
// The table refuses an id or a receipt that is "bad".
func checkout(t *testing.T) (context.Context, *pgxpool.Pool, *graph.Graph[Order]) {
	store, pool := onOneConnection(t, testserver.Postgres(t), false)
	exec(t, pool, `CREATE TABLE orders (id text PRIMARY KEY CHECK (id <> 'bad'), receipt text CHECK (receipt <> 'bad'))`)
	b := graph.New[Order]("checkout")
	b.Node("pay", func(ctx context.Context, o *Order) (err error) {
		o.Receipt, err = graph.Await[string](ctx, "paid")
		return err
	})
	b.Edge(graph.Start, "pay")
	b.Edge("pay", graph.End)
	g, err := b.Compile(store)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errors.New("deadlock"))
	t.Cleanup(cancel)
	return ctx, pool, g
}

func TestRollbackLeavesNoTurnAndNoSignal(t *testing.T) {
	ctx, pool, g := checkout(t)
	require.ErrorContains(t, placeOrder(ctx, pool, g, "bad"), "orders_id_check")
	mail, err := g.Mail(ctx, "bad")
	require.NoError(t, err)
	assert.Empty(t, mail)
	_, err = g.State(ctx, "bad")
	require.ErrorIs(t, err, graph.ErrNotFound)

	require.NoError(t, placeOrder(ctx, pool, g, "7"))
	require.ErrorContains(t, markPaid(ctx, pool, g, "7", "bad"), "orders_receipt_check")
	snap, err := g.Drive(ctx, "7")
	require.NoError(t, err)
	assert.Equal(t, []string{"paid"}, snap.Awaiting)
	assert.Empty(t, snap.Mail)
}

func TestCallersAndAWorkerShareOneConnection(t *testing.T) {
	ctx, pool, g := checkout(t)
	working, stop := context.WithCancel(ctx)
	var worker, callers sync.WaitGroup
	worker.Go(func() { assert.NoError(t, g.Work(working)) })
	for _, id := range []string{"1", "2", "3", "4", "5", "6", "7", "8"} {
		callers.Go(func() {
			assert.NoError(t, placeOrder(ctx, pool, g, id))
			snap, err := g.Wait(ctx, id, "placed")
			assert.NoError(t, err)
			assert.Equal(t, []string{"paid"}, snap.Awaiting)

			assert.NoError(t, markPaid(ctx, pool, g, id, "R-"+id))
			snap, err = g.Wait(ctx, id, "placed")
			assert.NoError(t, err)
			assert.Equal(t, Order{id, "R-" + id}, snap.State)
		})
	}
	callers.Wait()
	stop()
	worker.Wait()
}
