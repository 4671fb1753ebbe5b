package observe_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/observe"
	"github.com/belay-go/belay/resilience"
)

var errDown = resilience.Transient(errors.New("private detail"))

// pager is an Alerts and what it has sent.
type pager struct {
	*observe.Alerts
	t        *testing.T
	mu       sync.Mutex
	got      []string
	messages int
}

func withPager(t *testing.T, cfg observe.AlertConfig, test func(*testing.T, *pager), others ...observe.Notifier) {
	synctest.Test(t, func(t *testing.T) {
		p := &pager{t: t}
		cfg.Logger = slog.New(slog.DiscardHandler)
		var err error
		p.Alerts, err = observe.NewAlerts(cfg, append(others, func(_ context.Context, alerts []observe.Alert) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.messages++
			for _, a := range alerts {
				sign := map[bool]string{false: "+", true: "-"}[a.Recovered]
				p.got = append(p.got, fmt.Sprint(sign, a.Rule, " ", a.Name))
				assert.NotContains(t, a.String(), "private")
			}
			return nil
		})...)
		require.NoError(t, err)
		defer func() { require.NoError(t, p.Close(t.Context())) }()
		test(t, p)
	})
}

// expect waits, and checks what has been sent since the last call.
func (p *pager) expect(after time.Duration, want ...string) {
	p.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	require.ElementsMatch(p.t, want, p.got)
	p.got = nil
}

func (p *pager) repeat(n int, e graph.Event) {
	for range n {
		p.Listen(p.t.Context(), e)
	}
}

func modelCall(d time.Duration, err error) graph.Event {
	return graph.Event{Kind: graph.Custom, Data: node.ModelCalled{Model: "qwen", Duration: d, Err: err}}
}

func breaker(state resilience.BreakerState) graph.Event {
	return graph.Event{Kind: graph.BreakerChanged, Breaker: &resilience.BreakerStatus{Name: "bank", State: state}}
}

func TestModelFailuresAboveFivePercent(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
		p.repeat(19, modelCall(0, errDown))
		p.expect(6 * time.Minute) // too few to judge, and then out of the window
		p.repeat(95, modelCall(0, nil))
		p.repeat(5, modelCall(0, errDown))
		p.repeat(50, modelCall(0, context.Canceled))
		p.repeat(50, modelCall(0, &resilience.Error{Class: resilience.ClassContentFilter, Err: errDown}))
		p.expect(0)
		p.repeat(500, modelCall(0, errDown))
		p.expect(0, "+model_failures qwen")
		p.expect(time.Hour) // silence is no recovery
		p.repeat(1, modelCall(0, nil))
		p.expect(2*time.Minute, "-model_failures qwen")
		p.expect(time.Hour)
	})
}

func TestToolFailuresCountOutagesAndNotMistakes(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
		call := func(outcome node.ToolOutcome, attempts int) graph.Event {
			return graph.Event{Kind: graph.Custom, Data: node.ToolCalled{Tool: "search", Outcome: outcome, Attempts: attempts}}
		}
		p.repeat(99, call(node.ToolInvalid, 0))
		p.repeat(9, call(node.ToolErred, 1))
		p.repeat(9, call(node.ToolRefused, 1))
		p.repeat(2, call(node.ToolUnavailable, 3))
		p.expect(0)
		p.repeat(1, call(node.ToolUnknown, 1))
		p.expect(0, "+tool_failures search")
	})
}

func TestWriteInDoubtCountsAsAFailureOnlyIfItsServiceFailed(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
		call := func(outcome node.ToolOutcome, class resilience.Class, attempts int) graph.Event {
			return graph.Event{Kind: graph.Custom, Data: node.ToolCalled{Tool: "pay", Outcome: outcome, Class: class, Attempts: attempts}}
		}
		p.repeat(20, call(node.ToolInDoubt, resilience.ClassAnswer, 1))
		p.repeat(99, call(node.ToolStale, "", 0))
		p.repeat(99, call(node.ToolHeld, "", 0))
		p.expect(0)
		p.repeat(3, call(node.ToolInDoubt, resilience.ClassRateLimited, 1))
		p.expect(0, "+tool_failures pay")
	})
}

func TestWriteInDoubtAlertsOnceItHoldsACallAndUntilItIsResolved(t *testing.T) {
	store := checkpoint.NewMemory()
	withPager(t, observe.AlertConfig{Store: store}, func(t *testing.T, p *pager) {
		pay := node.NewTool("pay", "", func(context.Context, struct{}) (string, error) { return "", errors.New("private detail") })
		model := llmtest.NewModel(llmtest.Sequence(llmtest.Call("pay", "{}"), llmtest.Text("Sorry."), llmtest.Call("pay", "{}"), llmtest.Text("Sorry.")))
		g, err := node.Agent[node.AgentState]("g", node.AgentConfig{Model: model, Tools: []node.Tool{pay}}).Compile(store, graph.Listen(p.Listen))
		require.NoError(t, err)
		ask := func(s *node.AgentState) { s.Messages = append(s.Messages, llm.User("pay")) }

		_, err = g.Run(t.Context(), "t", ask)
		require.NoError(t, err)
		p.expect(time.Minute)
		snap, err := g.Run(t.Context(), "t", ask)
		require.NoError(t, err)
		p.expect(time.Hour, "+call_held t")
		require.NoError(t, g.Resolve(t.Context(), "t", snap.Effects[0].Key, graph.NotApplied()))
		p.expect(2*time.Minute, "-call_held t")
	})
}

func TestMoreThanThreeRetriesInARow(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		b := graph.New[struct{ Failures int }]("g")
		b.Node("fetch", func(ctx context.Context, s *struct{ Failures int }) error {
			if graph.Here(ctx).Attempt <= s.Failures {
				return errDown
			}
			return nil
		}, graph.Retry(resilience.Retry{Attempts: 9, Max: time.Second}))
		b.Edge(graph.Start, "fetch")
		b.Edge("fetch", graph.End)
		g, err := b.Compile(checkpoint.NewMemory(), graph.Listen(p.Listen))
		require.NoError(t, err)
		run := func(failures int) {
			_, err := g.Run(t.Context(), "t", func(s *struct{ Failures int }) { s.Failures = failures })
			require.NoError(t, err)
		}
		run(3)
		run(3)
		p.expect(0)
		run(4)
		run(8)
		p.expect(0, "+retries_in_a_row fetch")
		p.expect(2*time.Minute, "-retries_in_a_row fetch")
	})
}

func TestOneCallsRetriesAlertAmongSuccessesAndAfterLongWaits(t *testing.T) {
	for _, between := range []func(*pager){
		func(p *pager) {
			p.repeat(1, graph.Event{Kind: graph.AttemptEnded, Unit: graph.UnitCall, Name: "fetch"})
		},
		func(p *pager) { p.expect(10 * time.Minute) },
	} {
		withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
			for attempt := 1; attempt <= 4; attempt++ {
				between(p)
				p.repeat(1, graph.Event{Kind: graph.Retrying, Unit: graph.UnitCall, Name: "fetch", Attempt: attempt})
			}
			p.expect(0, "+retries_in_a_row fetch")
		})
	}
}

func TestModelThatStallsUntilTheRunsTimeIsSpentHasFailed(t *testing.T) {
	withPager(t, observe.AlertConfig{MinCalls: 1, Mute: []observe.Rule{observe.HighLatency}}, func(t *testing.T, p *pager) {
		model := llmtest.NewModel(func(llm.Request) llmtest.Reply { return llmtest.Reply{Text: "ok", Delay: time.Hour} })
		g, err := node.Agent[chat]("support", node.AgentConfig{Model: model}).
			Compile(checkpoint.NewMemory(), graph.Listen(p.Listen), graph.Budget(resilience.Budget{Time: 10 * time.Minute}))
		require.NoError(t, err)
		_, err = g.Run(t.Context(), "t", say("private"))
		require.Error(t, err)
		p.expect(0, "+model_failures scripted")
	})
}

func TestCircuitThatGraphsShareAlertsOnce(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
		for _, name := range []string{"support", "sales"} {
			opened := breaker(resilience.Open)
			opened.Graph = name
			p.repeat(1, opened)
		}
		p.expect(time.Minute, "+breaker_open bank")
		p.repeat(1, breaker(resilience.Closed))
		p.expect(2*time.Minute, "-breaker_open bank")
	})
}

func TestRunThatBlocksOnAnotherEffectAlertsAgain(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		b := graph.New[chat]("g")
		b.Node("refund", func(context.Context, *chat) error { return errDown }, graph.AtMostOnce())
		b.Node("mail", func(context.Context, *chat) error { return errDown }, graph.AtMostOnce())
		b.Edge(graph.Start, "refund")
		b.Edge("refund", "mail")
		b.Edge("mail", graph.End)
		g, err := b.Compile(checkpoint.NewMemory(), graph.Listen(p.Listen))
		require.NoError(t, err)
		snap, _ := g.Run(t.Context(), "t", nil)
		p.expect(time.Hour, "+run_blocked t")
		require.NoError(t, g.Resolve(t.Context(), "t", snap.Effects[0].Key, graph.Applied(nil)))
		_, _ = g.Resume(t.Context(), "t")
		_, _ = g.Resume(t.Context(), "t")
		p.expect(time.Hour, "+run_blocked t")
	})
}

func TestReceiverCannotPutAlertsOffForLong(t *testing.T) {
	var tries atomic.Int32
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		p.repeat(1, breaker(resilience.Open))
		p.expect(11*time.Minute, "+breaker_open bank")
		require.EqualValues(t, 2, tries.Load())
	}, func(context.Context, []observe.Alert) error {
		tries.Add(1)
		return &resilience.Error{Class: resilience.ClassRateLimited, RetryAfter: 24 * time.Hour}
	})
}

func TestBreakerAlertsAtOnceAndOnceWhileItFlaps(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(_ *testing.T, p *pager) {
		p.repeat(1, breaker(resilience.Open))
		p.expect(0, "+breaker_open bank")
		for range 10 {
			p.repeat(1, breaker(resilience.Closed))
			p.expect(30 * time.Second)
			p.repeat(1, breaker(resilience.Open))
			p.repeat(1, breaker(resilience.HalfOpen))
			p.expect(5 * time.Minute)
		}
		closed := breaker(resilience.Closed)
		closed.Graph = "another that shares it"
		p.repeat(1, closed)
		p.expect(2*time.Minute, "-breaker_open bank")
		p.repeat(1, breaker(resilience.Open))
		p.expect(0, "+breaker_open bank")
	})
}

func TestMeanLatencyAboveFifteenSeconds(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		delay := 15 * time.Second
		model := llmtest.NewModel(func(llm.Request) llmtest.Reply { return llmtest.Reply{Text: "ok", Delay: delay} })
		g := agent(t, node.AgentConfig{Model: model}, p.Listen)
		turns := func(n int) {
			for range n {
				_, err := g.Run(t.Context(), "t", say("private"))
				require.NoError(t, err)
			}
		}
		turns(6)
		p.expect(0)
		delay = 16 * time.Second
		turns(1)
		p.expect(5*time.Second, "+high_latency scripted", "+high_latency support")
		delay = time.Second
		turns(1)
		p.expect(2*time.Minute, "-high_latency scripted", "-high_latency support")
	})
}

func TestBlockedRunRecoversHereOrElsewhere(t *testing.T) {
	store := checkpoint.NewMemory()
	withPager(t, observe.AlertConfig{Store: store}, func(t *testing.T, p *pager) {
		b := graph.New[chat]("g")
		b.Node("refund", func(context.Context, *chat) error { return errDown }, graph.AtMostOnce())
		b.Edge(graph.Start, "refund")
		b.Edge("refund", graph.End)
		g, err := b.Compile(store, graph.Listen(p.Listen))
		require.NoError(t, err)
		snap, _ := g.Run(t.Context(), "resolved", nil)
		_, _ = g.Resume(t.Context(), "resolved")
		_, _ = g.Run(t.Context(), "cancelled", nil)
		p.expect(25*time.Hour, "+run_blocked resolved", "+run_blocked cancelled")
		require.NoError(t, g.Resolve(t.Context(), "resolved", snap.Effects[0].Key, graph.Applied(nil)))
		_, err = g.Resume(t.Context(), "resolved")
		require.NoError(t, err)
		p.expect(2*time.Minute, "-run_blocked resolved")
		require.NoError(t, graph.Open(store).Cancel(t.Context(), "cancelled"))
		p.expect(2*time.Minute, "-run_blocked cancelled")
	})
}

func TestFloodIsBoundedBatchedAndHidesNoOtherRule(t *testing.T) {
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		want := []string{"+breaker_open bank"}
		for i := range 6000 {
			p.repeat(1, graph.Event{Kind: graph.RunStopped, Status: graph.Blocked, Thread: strconv.Itoa(i)})
			if i < 1000 {
				want = append(want, "+run_blocked "+strconv.Itoa(i))
				time.Sleep(50 * time.Millisecond)
			}
		}
		p.repeat(1, breaker(resilience.Open))
		p.expect(10*time.Second, want...)
		require.Less(t, p.messages, 20)
	})
}

func TestStuckNotifierDelaysNeitherRunsNorOthersAndCatchesUp(t *testing.T) {
	var tries, delivered atomic.Int32
	stuck := func(ctx context.Context, alerts []observe.Alert) error {
		if tries.Add(1) <= 5 {
			<-ctx.Done()
			return ctx.Err()
		}
		delivered.Add(int32(len(alerts)))
		return nil
	}
	var refusals atomic.Int32
	refusing := func(context.Context, []observe.Alert) error {
		refusals.Add(1)
		return errors.New("wrong key")
	}
	withPager(t, observe.AlertConfig{}, func(t *testing.T, p *pager) {
		began := time.Now()
		p.repeat(1, breaker(resilience.Open))
		p.expect(0, "+breaker_open bank")
		p.repeat(1, breaker(resilience.Closed))
		require.Zero(t, time.Since(began))
		p.expect(time.Hour, "-breaker_open bank")
		require.EqualValues(t, 2, delivered.Load())
		require.EqualValues(t, 2, refusals.Load())
	}, stuck, refusing)
}

func TestCloseSendsWhatIsWaiting(t *testing.T) {
	withPager(t, observe.AlertConfig{Mute: []observe.Rule{observe.ModelFailures}}, func(t *testing.T, p *pager) {
		p.repeat(1, breaker(resilience.Open))
		p.repeat(99, modelCall(0, errDown))
		p.expect(0, "+breaker_open bank")
		p.repeat(1, graph.Event{Kind: graph.RunStopped, Status: graph.Blocked, Thread: "t"})
		require.NoError(t, p.Close(t.Context()))
		p.expect(0, "+run_blocked t")
	})
}

func TestSenselessThresholdsAreRefused(t *testing.T) {
	for _, cfg := range []observe.AlertConfig{{ModelFailureRate: 5}, {ToolFailureRate: math.NaN()}, {Window: 300}, {Retries: -1}} {
		_, err := observe.NewAlerts(cfg)
		require.Error(t, err, "%+v", cfg)
	}
	_, err := observe.NewAlerts(observe.AlertConfig{}, nil)
	require.ErrorContains(t, err, "nil")
}
