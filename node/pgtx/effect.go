package pgtx

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// settle can be this short because find itself waits for a commit that is under way.
const settle = time.Millisecond

// Effect returns an effect that runs fn in a transaction, and commits if fn returns nil.
//
// Fn may run several times, of which at most one commits, so it must change nothing
// except through tx. It runs again after a serialization failure, a deadlock or a broken
// connection. Any other error of fn, and a constraint that fails at the commit, is
// [resilience.Refused]. The result is kept with the key, and has at most 16 MiB.
//
// Set the effect's other fields as you need, but leave Send, Check, Settle and Idempotent.
func Effect[In, Out any](db *DB, name string, fn func(ctx context.Context, tx pgx.Tx, in In) (Out, error)) graph.Effect[In, Out] {
	e := graph.Effect[In, Out]{Name: name, Settle: settle}
	if db == nil || fn == nil {
		return e // Do reports that it has no Send.
	}
	codec, codecErr := state.For[Out]()
	decode := func(result []byte) (out Out, err error) {
		decoded, err := codec.Decode(result)
		if err != nil {
			return out, err
		}
		return *decoded, nil
	}
	e.Send = func(ctx context.Context, key string, in In) (out Out, err error) {
		if codecErr != nil {
			return out, resilience.NotApplied(codecErr)
		}
		result, err := db.apply(ctx, key, func(ctx context.Context, tx pgx.Tx) ([]byte, error) {
			out, err := fn(ctx, tx, in)
			if err != nil {
				return nil, err
			}
			return codec.Encode(&out)
		})
		if err != nil {
			return out, err
		}
		return decode(result)
	}
	e.Check = func(ctx context.Context, key string, _ In) (out Out, found bool, err error) {
		result, found, err := db.find(ctx, name, key)
		if found {
			out, err = decode(result)
		}
		return out, found, err
	}
	return e
}

// Tool is [Effect] for an agent: [node.NewTool] of a function that runs in a transaction.
// The model reads a refusal, and may try again. Leave out the options that say how a tool
// writes: ReadOnly, Idempotent, Check and OwnEffects.
func Tool[In, Out any](db *DB, name, description string, fn func(ctx context.Context, tx pgx.Tx, in In) (Out, error), opts ...node.ToolOption) node.Tool {
	if db == nil || fn == nil {
		return node.NewTool[In, Out](name, description, nil) // Compile reports that it has no function.
	}
	send := func(ctx context.Context, in In) (json.RawMessage, error) {
		return db.apply(ctx, graph.IdempotencyKey(ctx), func(ctx context.Context, tx pgx.Tx) ([]byte, error) {
			out, err := fn(ctx, tx, in)
			if err != nil {
				return nil, err
			}
			return schema.Encode(out)
		})
	}
	check := func(ctx context.Context, _ In) (json.RawMessage, bool, error) {
		return db.find(ctx, name, graph.IdempotencyKey(ctx))
	}
	return node.NewTool(name, description, send, opts...).With(node.Check(check, settle))
}
