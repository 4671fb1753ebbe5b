package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// pursue is the attempt loop, for a job that a has called: a node, item or call, a router, or
// an effect. It returns nil once that has a result, and otherwise a halt or its final error.
//
// Next asks decide what to do, and returns the error of a Fail or a Block. Perform carries out
// a Run, a Check or a Settle, and its error ends the job. They are functions, and not an
// interface, so that the job can stay on the stack.
func (a *attempt) pursue(ctx context.Context, next func(context.Context) (decide.Action, error), perform func(context.Context, decide.Action) error) error {
	for {
		action, err := next(ctx)
		if err != nil {
			return err
		}
		switch action.Do {
		case decide.Succeed:
			return nil
		case decide.Leave:
			return action.Halt
		case decide.Backoff:
			if !a.wait(ctx, action.Until) {
				return a.interrupted(ctx)
			}
		default:
			if err := perform(ctx, action); err != nil {
				return err
			}
		}
	}
}

// planRetry returns the wait after the failure of attempt number, or the final
// error if no other is to follow.
func (d *Driver) planRetry(ctx context.Context, tx session.Tx, p *Policy, number int, retryable bool, err error) (wait time.Duration, final error) {
	deadline, bounded := ctx.Deadline()
	f := decide.Failed{
		Err: err, Number: number, MaxAttempts: p.Retry.MaxAttempts(), Retryable: retryable,
		Wait: p.Retry.Wait(number, err), Left: time.Until(deadline), Bounded: bounded,
		Budget: d.shared.Budget, Elapsed: time.Since(d.clock),
	}
	return f.Wait, decide.Retry(&tx.Run, f)
}

// beforeRetry calls the policy's hook.
func (p *Policy) beforeRetry(ctx context.Context, number int, last error) error {
	if p.Retry.Before == nil {
		return nil
	}
	_, err := protect(nil, func(*attempt) (struct{}, error) {
		p.Retry.Before(ctx, number, last)
		return struct{}{}, nil
	})
	return err
}

// allow asks p's breaker whether an attempt at scope may start, and returns the
// function that tells it the outcome.
func (a *attempt) allow(scope *journal.Scope, p *Policy) (report func(error), err error) {
	if p.Breaker == nil {
		return func(error) {}, nil
	}
	b := *p.Breaker
	b.Name = cmp.Or(b.Name, scope.Label())
	return a.d.shared.Breakers.Allow(b, func(status resilience.BreakerStatus) {
		a.d.emit(a, scope, Event{Kind: BreakerChanged, Breaker: &status})
	})
}

// errNoVerdict tells a breaker that an attempt says nothing of its dependency.
var errNoVerdict = context.Canceled
