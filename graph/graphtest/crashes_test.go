package graphtest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
)

type order struct {
	Receipt  string
	Attempts int
}

// shop is a fake of the outside world.
type shop struct{ refunds map[string]int }

func (s *shop) refund() graph.Effect[int, string] {
	return graph.Effect[int, string]{
		Name: "refund",
		Send: func(_ context.Context, key string, _ int) (string, error) {
			s.refunds[key]++
			return "receipt", nil
		},
	}
}

func oneNode(fn graph.NodeFunc[order], opts ...graph.NodeOption) *graph.Builder[order] {
	b := graph.New[order]("refunds")
	b.Node("refund", fn, opts...)
	b.Edge(graph.Start, "refund")
	b.Edge("refund", graph.End)
	return b
}

func refunding(refund graph.Effect[int, string]) *graph.Builder[order] {
	return oneNode(func(ctx context.Context, o *order) (err error) {
		o.Receipt, err = refund.Do(ctx, "", 20)
		return err
	})
}

func TestRefundSurvivesCrashes(t *testing.T) {
	graphtest.Crashes(t, func() graphtest.Case[order] {
		shop := &shop{refunds: map[string]int{}}
		return graphtest.Case[order]{
			Builder: refunding(shop.refund()),
			Check: func(graph.Snapshot[order]) error {
				if len(shop.refunds) != 1 {
					return fmt.Errorf("the shop made %d refunds", len(shop.refunds))
				}
				return nil
			},
		}
	})
}

type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Fatalf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }

func failureOf(t *testing.T, setup func() graphtest.Case[order]) string {
	return failureUnder(t, graphtest.Crashes[order], setup)
}

type pressure = func(testing.TB, func() graphtest.Case[order])

func failureUnder(t *testing.T, press pressure, setup func() graphtest.Case[order]) (failure string) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{TB: t}
		press(r, setup)
		failure = r.failure
	})
	return failure
}

func TestStateKeptOutsideTheGraphIsCaught(t *testing.T) {
	failure := failureOf(t, func() graphtest.Case[order] {
		calls := 0
		return graphtest.Case[order]{Builder: oneNode(func(_ context.Context, o *order) error {
			calls++
			o.Attempts = calls
			return nil
		})}
	})
	assert.Contains(t, failure, "a crash before commit 2")
	assert.Contains(t, failure, "differs from an undisturbed run's at Attempts")
}

func TestCheckThatMissesItsWriteIsCaught(t *testing.T) {
	assert.Contains(t, failureOf(t, func() graphtest.Case[order] {
		refund := (&shop{refunds: map[string]int{}}).refund()
		refund.Check = func(context.Context, string, int) (string, bool, error) { return "", false, nil }
		refund.Settle = time.Second
		return graphtest.Case[order]{Builder: refunding(refund)}
	}), "applied twice")
}

func TestUndeclaredWriteIsCaughtByCheck(t *testing.T) {
	for _, tc := range []struct {
		opts []graph.NodeOption
		want string
	}{{nil, "with [a crash before commit 2], of 2 commits: 2 emails"}, {[]graph.NodeOption{graph.AtMostOnce()}, ""}} {
		assert.Equal(t, tc.want, failureOf(t, func() graphtest.Case[order] {
			emails := 0
			return graphtest.Case[order]{
				Builder: oneNode(func(context.Context, *order) error { emails++; return nil }, tc.opts...),
				Check: func(graph.Snapshot[order]) error {
					if emails != 1 {
						return fmt.Errorf("%d emails", emails)
					}
					return nil
				},
			}
		}))
	}
}

func TestGraphThatCannotRunIsReported(t *testing.T) {
	assert.Contains(t, failureOf(t, func() graphtest.Case[order] {
		return graphtest.Case[order]{Builder: graph.New[order]("empty")}
	}), "no edge leaves graph.Start")
}
