package pgtx_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/node/pgtx"
)

type Debit struct {
	Account string `json:"account"`
	Cents   int    `json:"cents"`
}

type Order struct {
	Debit   Debit
	Balance int
}

func debit(ctx context.Context, tx pgx.Tx, d Debit) (balance int, err error) {
	err = tx.QueryRow(ctx, `UPDATE accounts SET cents = cents - $2 WHERE name = $1 RETURNING cents`, d.Account, d.Cents).Scan(&balance)
	return balance, err
}

func ExampleEffect() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db, err := pgtx.Open(ctx, pool, pgtx.Config{})
	if err != nil {
		log.Fatal(err)
	}
	charge := pgtx.Effect(db, "charge", debit)

	b := graph.New[Order]("checkout")
	b.Node("pay", func(ctx context.Context, o *Order) (err error) {
		o.Balance, err = charge.Do(ctx, "", o.Debit)
		return err
	})
}

func ExampleTool() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db, err := pgtx.Open(ctx, pool, pgtx.Config{Isolation: pgx.Serializable})
	if err != nil {
		log.Fatal(err)
	}
	tools := []node.Tool{pgtx.Tool(db, "charge", "Charge an account, and return its balance.", debit)}
	fmt.Println(tools[0].Spec().Name)
}
