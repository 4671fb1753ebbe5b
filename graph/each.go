package graph

import (
	"cmp"
	"context"

	"github.com/belay-go/belay/internal/engine"
)

const defaultConcurrency = 64

// Each calls fn on a copy of every item, in parallel, and returns the results in
// order. Each result is stored as it arrives, and each item is retried alone under
// opts. Items are recognised by value, so their order may change between attempts.
//
// An item that fails or pauses does not stop the others. Each then returns the
// results that it has, with the first error.
func Each[T, R any](ctx context.Context, id string, items []T, fn func(context.Context, T) (R, error), opts ...NodeOption) ([]R, error) {
	p, err := itemPolicy(id, opts)
	if err != nil {
		return nil, err
	}
	p.Concurrency = cmp.Or(p.Concurrency, defaultConcurrency)
	return engine.Each(ctx, id, items, &p.Policy, p.Spread, fn)
}

// Salvage returns, by index, the results that an Each with this id had for these
// items in a visit that was given up: cancelled, superseded, or left for a
// fallback. A thread keeps the last 1,000 such results.
func Salvage[R, T any](ctx context.Context, id string, items []T) (map[int]R, error) {
	return engine.Salvage[R](ctx, id, items)
}
