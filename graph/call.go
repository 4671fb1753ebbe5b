package graph

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/internal/engine"
)

// Memo runs fn, which must be safe to repeat, and stores its result. When the
// node runs again, Memo returns that result without calling fn.
func Memo[T any](ctx context.Context, id string, fn func(context.Context) (T, error), opts ...NodeOption) (T, error) {
	p, err := callPolicy(id, opts)
	if err != nil {
		var zero T
		return zero, err
	}
	return engine.Memo(ctx, id, &p.Policy, fn)
}

// Try is Memo without the stored result: it runs fn under its own timeout, retry
// and breaker options, with attempt counts and waits that survive a restart. Use
// it when the result goes straight into the state, and need not be stored twice.
func Try[T any](ctx context.Context, id string, fn func(context.Context) (T, error), opts ...NodeOption) (T, error) {
	p, err := callPolicy(id, opts)
	if err != nil {
		var zero T
		return zero, err
	}
	return engine.Try(ctx, id, &p.Policy, fn)
}

// Call runs a child graph to its end, and returns its state. Input edits the
// child's zero state, the first time only. The child's steps are committed in the
// caller's thread, so after a pause or a crash it goes on where it was.
func Call[S any](ctx context.Context, id string, child *Graph[S], input func(*S)) (S, error) {
	if child == nil {
		var zero S
		return zero, fmt.Errorf("call %q: the child graph is nil", id)
	}
	return child.core.Call(ctx, id, input)
}
