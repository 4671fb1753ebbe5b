package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// A router is the job of choosing what follows a node. It has its node's timeout, or
// else the run's, and is retried like its node. Its attempts are not stored.
type router[S any] struct {
	f    *frame[S]
	node *Node[S]
	edit edited[S]

	failures int
	last     error
	retryAt  int64
	done     bool
	picked   []string
}

// route returns the nodes that n triggers.
func (f *frame[S]) route(n *Node[S], edit edited[S]) ([]string, error) {
	if n.Pick == nil {
		return n.To, nil
	}
	r := &router[S]{f: f, node: n, edit: edit}
	if err := f.a.pursue(f.a, r.next, r.perform); err != nil {
		return nil, err
	}
	for _, name := range r.picked {
		i := slices.Index(n.Choices, name)
		switch {
		case i < 0:
			return nil, fmt.Errorf("its router picked %q, which is not one of %q", name, n.Choices)
		case len(n.To) == 0 && len(r.picked) == 1:
			return n.Choices[i : i+1 : i+1], nil
		}
	}
	return slices.Concat(n.To, r.picked), nil
}

func (r *router[S]) next(ctx context.Context) (decide.Action, error) {
	switch {
	case r.done:
		return decide.Action{Do: decide.Succeed}, nil
	case r.retryAt != 0 && Now() < r.retryAt:
		return decide.Action{Do: decide.Backoff, Until: r.retryAt}, nil
	}
	return decide.Action{Do: decide.Run}, r.f.a.admit(ctx)
}

func (r *router[S]) perform(ctx context.Context, _ decide.Action) error {
	a, p := r.f.a, &r.node.Policy
	if r.last != nil {
		if err := p.beforeRetry(ctx, r.failures+1, r.last); err != nil {
			return err
		}
	}
	r.picked, r.last = protect(a, r.pick)
	if r.last == nil {
		r.done = true
		return nil
	}
	if ctx.Err() != nil {
		return a.interrupted(ctx)
	}
	r.failures++
	retryable := r.failures < p.Retry.MaxAttempts() && p.retryable(r.last)
	return a.edit(func(tx session.Tx) error {
		wait, final := a.d.planRetry(ctx, tx, p, r.failures, retryable, r.last)
		if final != nil {
			return fmt.Errorf("its router failed: %w", final)
		}
		r.retryAt = After(wait)
		return nil
	})
}

func (r *router[S]) pick(a *attempt) ([]string, error) {
	ctx, codec := context.Context(a), r.f.g.Codec
	if limit := cmp.Or(r.node.Timeout, a.d.shared.Budget.Time); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = resilience.WithTimeout(ctx, "router", limit)
		defer cancel()
	}
	// The node's own copy serves once, and only if it holds nothing that is not stored.
	s := r.edit.state
	r.edit.state = nil
	if s == nil || codec.Skips() {
		s = r.f.copy()
		if err := codec.Apply(s, r.edit.delta); err != nil {
			return nil, err
		}
	}
	picked, err := r.node.Pick(ctx, s)
	if err != nil && ctx.Err() != nil {
		return nil, Ended(ctx)
	}
	return picked, err
}
