package intx

import "context"

type key struct{}

// With returns a context whose calls run in tx.
func With(ctx context.Context, tx any) context.Context { return context.WithValue(ctx, key{}, tx) }

// Of returns the context's transaction, or nil.
func Of(ctx context.Context) any { return ctx.Value(key{}) }
