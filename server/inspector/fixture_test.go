package inspector_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/observe"
	"github.com/belay-go/belay/resilience"
	"github.com/belay-go/belay/server/inspector"
)

const key = "the-key"

// ticket is a support conversation. Trouble says what goes wrong in it.
type ticket struct {
	Messages []llm.Message `json:"messages" belay:"append"`
	Trouble  string        `json:"trouble,omitempty"`
	Order    int64         `json:"order"`
	Decision decision      `json:"decision"`
	Receipt  receipt       `json:"receipt"`
}

type decision struct {
	Approve bool   `json:"approve"`
	Cents   int64  `json:"cents"`
	Reason  string `json:"reason"`
}

type refund struct {
	Order  int64  `json:"order"`
	Amount string `json:"amount"`
	Reason string `json:"reason"`
}

type receipt struct {
	ID int64 `json:"id"`
}

// shop is a support graph on SQLite, with an inspector under a prefix.
type shop struct {
	t       testing.TB
	store   checkpoint.Store
	graph   *graph.Graph[ticket]
	url     string
	refunds atomic.Int64
	mended  atomic.Bool // the troubles are over
}

func newStore(t testing.TB) checkpoint.Store {
	store, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "belay.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func serve(t testing.TB, store checkpoint.Store, cfg inspector.Config) (url string) {
	cfg.Key, cfg.Logger = key, slog.New(slog.DiscardHandler)
	in, err := inspector.New(store, cfg)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/ops/inspector/", in)
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, in.Close())
	})
	return server.URL + "/ops/inspector/"
}

func newShop(t testing.TB) *shop {
	var latencies observe.Latencies
	s := newUnservedShop(t, graph.Listen(latencies.Listen))
	s.url = serve(t, s.store, inspector.Config{Graphs: []inspector.Graph{inspector.Drive(s.graph)}, Latencies: &latencies})
	return s
}

// newUnservedShop returns a shop for which nothing works.
func newUnservedShop(t testing.TB, opts ...graph.CompileOption) *shop {
	s := &shop{t: t, store: newStore(t)}
	b := graph.New[ticket]("support")
	b.Node("triage", func(context.Context, *ticket) error { return nil })
	b.Node("look_up", s.lookUp, graph.Timeout(time.Minute),
		graph.Retry(resilience.Retry{Base: 20 * time.Millisecond}), graph.Breaker(resilience.Breaker{Name: "orders", Failures: 50}))
	b.Node("faq", func(context.Context, *ticket) error { return nil })
	b.Node("approve", s.approve, graph.Fallback("hand_over"))
	b.Node("refund", s.refund)
	b.Node("hand_over", func(context.Context, *ticket) error { return nil })
	b.Node("reply", func(_ context.Context, c *ticket) error {
		c.Messages = append(c.Messages, llm.Assistant("That is settled. Is there anything else?"))
		return nil
	})
	b.Edge(graph.Start, "triage")
	b.Route("triage", func(_ context.Context, c *ticket) (string, error) { return either(c.Order != 0, "look_up", "faq"), nil }, "look_up", "faq")
	b.Edge("look_up", "approve")
	b.Route("approve", func(_ context.Context, c *ticket) (string, error) {
		return either(c.Decision.Approve, "refund", "reply"), nil
	}, "refund", "reply")
	b.Edge("faq", "reply")
	b.Edge("refund", "reply")
	b.Edge("hand_over", "reply")
	b.Edge("reply", graph.End)

	var err error
	s.graph, err = b.Compile(s.store, opts...)
	require.NoError(t, err)
	return s
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}

func (s *shop) lookUp(ctx context.Context, c *ticket) error {
	switch {
	case c.Trouble == "outage" && !s.mended.Load():
		return errors.New("orders: the account is locked")
	case c.Trouble == "slow" && graph.Here(ctx).Attempt == 1:
		return fmt.Errorf("orders: %w", context.DeadlineExceeded)
	}
	graph.Spend(ctx, "tokens", 1284)
	call := llm.ToolCall{ID: "1", Name: "find_order", Arguments: fmt.Sprintf(`{"order":%d}`, c.Order)}
	c.Messages = append(c.Messages, llm.Assistant("", call),
		llm.ToolResult(call, `{"item":"Alpine rope, 60 m","paid":"$189.00","status":"delivered 3 days ago"}`),
		llm.Assistant("Please don't climb on it. I have asked for a full refund, which needs a quick approval."))
	return nil
}

func (s *shop) approve(ctx context.Context, c *ticket) (err error) {
	if c.Trouble == "lost reply" {
		c.Decision.Approve = true
		return nil
	}
	c.Decision, err = graph.Ask[decision](ctx, "refund", refund{c.Order, "$189.00", "Arrived with a damaged sheath"}, graph.Expires(24*time.Hour))
	return err
}

func (s *shop) refund(ctx context.Context, c *ticket) (err error) {
	c.Receipt, err = graph.Effect[refund, receipt]{Name: "refund", Send: func(context.Context, string, refund) (receipt, error) {
		n := s.refunds.Add(1)
		if c.Trouble == "lost reply" && !s.mended.Load() {
			return receipt{}, errors.New("payments: connection reset")
		}
		return receipt{n}, nil
	}}.Do(ctx, "full", refund{Order: c.Order, Amount: "$189.00", Reason: "Damaged"})
	return err
}

// run drives a thread until it stops, whatever stops it.
func (s *shop) run(thread string, order int64, trouble string, opts ...graph.RunOption) graph.Snapshot[ticket] {
	snap, err := s.graph.Run(s.t.Context(), thread, func(c *ticket) {
		c.Order, c.Trouble = order, trouble
		c.Messages = append(c.Messages, llm.User(fmt.Sprintf("The rope from order %d has a cut in its sheath. Can I get my money back?", order)))
	}, opts...)
	require.NotEmpty(s.t, snap.Status, "%v", err)
	return snap
}

// await returns a thread once it has this status.
func (s *shop) await(thread string, status graph.Status) (snap graph.Snapshot[ticket]) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		row, err := s.store.Thread(s.t.Context(), thread)
		return err == nil && row.Status == string(status) && !row.Held
	}, time.Minute, 10*time.Millisecond)
	snap, err := s.graph.State(s.t.Context(), thread)
	require.NoError(s.t, err)
	return snap
}

// longThread stores a thread named "long", with a message for each of its steps.
func longThread(t testing.TB, store checkpoint.Store, steps int) {
	memory := checkpoint.NewMemory()
	b := graph.New[ticket]("loop")
	b.Node("step", func(_ context.Context, c *ticket) error {
		c.Order++
		c.Messages = append(c.Messages, llm.Assistant(fmt.Sprint("Message ", c.Order)))
		return nil
	})
	b.Edge(graph.Start, "step")
	b.Route("step", func(_ context.Context, c *ticket) (string, error) {
		return either(c.Order < int64(steps), "step", graph.End), nil
	}, "step", graph.End)
	g, err := b.Compile(memory)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "long", nil, graph.StepLimit(steps+1))
	require.NoError(t, err)
	_, err = checkpoint.Copy(t.Context(), store, memory, checkpoint.CopyOptions{})
	require.NoError(t, err)
}
