package graphtest_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
	"github.com/belay-go/belay/resilience"
)

type refund = graph.Effect[int, string]

// expects returns a case's Check that the shop got this many requests.
func (s *shop) expects(want int) func(graph.Snapshot[order]) error {
	return func(graph.Snapshot[order]) error {
		got := 0
		for _, n := range s.refunds {
			got += n
		}
		if got != want {
			return fmt.Errorf("the shop made %d refunds", got)
		}
		return nil
	}
}

func (s *shop) find(_ context.Context, key string, _ int) (string, bool, error) {
	return "receipt", s.refunds[key] > 0, nil
}

func assertFailure(t *testing.T, want, got string) {
	t.Helper()
	if want == "" {
		assert.Empty(t, got)
	}
	assert.Contains(t, got, want)
}

func TestLostRepliesFindsRemediesThatDoNotWork(t *testing.T) {
	for name, tc := range map[string]struct {
		set  func(*shop, *refund)
		want string
	}{
		"no remedy, so an operator resolves it": {func(*shop, *refund) {}, ""},
		"a check that finds the write":          {func(s *shop, e *refund) { e.Check, e.Settle = s.find, time.Second }, ""},
		"a check that looks elsewhere": {
			func(_ *shop, e *refund) { e.Check, e.Settle = new(shop).find, time.Second },
			`with the reply to send 1 of 1 lost: effect "refund/refund" is applied twice`,
		},
		"a receiver that drops repeats": {func(s *shop, e *refund) {
			e.Idempotent = true
			e.Send = func(_ context.Context, key string, _ int) (string, error) { s.refunds[key] = 1; return "receipt", nil }
		}, ""},
		"a receiver that is only said to": {func(_ *shop, e *refund) { e.Idempotent = true }, "the shop made 2 refunds"},
	} {
		t.Run(name, func(t *testing.T) {
			assertFailure(t, tc.want, failureUnder(t, graphtest.LostReplies[order], func() graphtest.Case[order] {
				s := &shop{refunds: map[string]int{}}
				e := s.refund()
				tc.set(s, &e)
				return graphtest.Case[order]{Builder: refunding(e), Check: s.expects(1)}
			}))
		})
	}
}

func TestLostRepliesResolvesAnAtMostOnceNode(t *testing.T) {
	var resolved bool
	assert.Empty(t, failureUnder(t, graphtest.LostReplies[order], func() graphtest.Case[order] {
		return graphtest.Case[order]{
			Builder: oneNode(func(_ context.Context, o *order) error { o.Attempts++; return nil }, graph.AtMostOnce()),
			Check:   func(snap graph.Snapshot[order]) error { resolved = snap.Effects[0].Resolved; return nil },
		}
	}))
	assert.True(t, resolved)
}

// twice makes two refunds that are alike but for their ids, and then ends with err.
func twice(e refund, id func() string, err error) graph.NodeFunc[order] {
	return func(ctx context.Context, _ *order) error {
		prefix, memoErr := graph.Memo(ctx, "id", func(context.Context) (string, error) { return id(), nil })
		_, first := e.Do(ctx, prefix+"1", 20)
		_, second := e.Do(ctx, prefix+"2", 20)
		return errors.Join(memoErr, first, second, err)
	}
}

func fixedID() string { return "order-7" }

func TestResendsFindsWritesThatANewTurnCannotKnow(t *testing.T) {
	declined := resilience.Refused(errors.New("declined"))
	for name, tc := range map[string]struct {
		build func(*shop) graphtest.Case[order]
		want  string
	}{
		"ids from the order": {func(s *shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: oneNode(twice(s.refund(), fixedID, nil)), Check: s.expects(2)}
		}, ""},
		"a run that fails": {func(s *shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: oneNode(twice(s.refund(), fixedID, declined)), Check: s.expects(2)}
		}, ""},
		"writes that are undone": {func(s *shop) graphtest.Case[order] {
			e := s.refund()
			e.Undo = func(context.Context, string, int, string) error { return nil }
			b := oneNode(twice(e, fixedID, declined), graph.Fallback("undo"))
			b.Node("undo", func(ctx context.Context, _ *order) error { return graph.Undo(ctx, e) })
			b.Edge("undo", graph.End)
			return graphtest.Case[order]{Builder: b}
		}, ""},
		"an id drawn in each turn": {func(s *shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: oneNode(twice(s.refund(), rand.Text, nil))}
		}, `sent again with Supersede: "refund" is applied 3 times, and undisturbed 2`},
		"an AtMostOnce node": {func(*shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: oneNode(func(context.Context, *order) error { return nil }, graph.AtMostOnce())}
		}, `"refund" is applied 2 times, and undisturbed 1`},
		"an input that differs each time": {func(s *shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: refunding(s.refund()), Input: func(o *order) { o.Receipt = rand.Text() }}
		}, graph.ErrRequestReused.Error()},
		"a check that fails": {func(s *shop) graphtest.Case[order] {
			return graphtest.Case[order]{Builder: refunding(s.refund()), Check: func(snap graph.Snapshot[order]) error {
				return s.expects(snap.Run)(snap)
			}}
		}, "sent again with Supersede: the shop made 1 refunds"},
	} {
		t.Run(name, func(t *testing.T) {
			assertFailure(t, tc.want, failureUnder(t, graphtest.Resends[order], func() graphtest.Case[order] {
				return tc.build(&shop{refunds: map[string]int{}})
			}))
		})
	}
}

func TestSampleBoundsTheTrials(t *testing.T) {
	for _, press := range []pressure{graphtest.Crashes[order], graphtest.LostReplies[order], graphtest.Resends[order]} {
		setups := 0
		assert.Empty(t, failureUnder(t, press, func() graphtest.Case[order] {
			setups++
			s := &shop{refunds: map[string]int{}}
			return graphtest.Case[order]{Builder: oneNode(twice(s.refund(), fixedID, nil)), Sample: 1}
		}))
		assert.Equal(t, 2, setups, "the undisturbed run, and one trial")
	}
}
