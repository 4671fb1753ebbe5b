package server_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	operatorKey = "operator-key"
	secret      = "db password hunter2"
	patience    = time.Minute
)

type desk struct {
	node.AgentState
	Topic string   `json:"topic"`
	Tags  []string `json:"tags" belay:"append"`
	Total int      `json:"total"`
	Risk  string   `json:"risk"`
}

// A shop is a support agent whose last user message says what it does.
type shop struct {
	t       testing.TB
	store   checkpoint.Store
	refunds atomic.Int64
	broken  atomic.Bool
	held    chan struct{} // gets a value each time "hold" begins to wait
	release chan struct{}
}

func newShop(t testing.TB) *shop { return newShopOn(t, checkpoint.NewMemory()) }

func newShopOn(t testing.TB, store checkpoint.Store) *shop {
	t.Cleanup(func() { _ = store.Close() })
	s := &shop{t: t, store: store, held: make(chan struct{}, 4096), release: make(chan struct{})}
	s.broken.Store(true)
	return s
}

func (s *shop) script(req llm.Request) llmtest.Reply {
	last := req.Messages[len(req.Messages)-1]
	switch word, _, _ := strings.Cut(last.Text(), " "); {
	case last.Role == llm.RoleTool:
		return llmtest.Text("That is done.")
	case word == "refund" || word == "wire" || word == "ship" || word == "lookup" || word == "pay" || word == "credit":
		return llmtest.Call(word, `{"order":7}`)
	case word == "stutter" && s.broken.Swap(false):
		return llmtest.Reply{Text: "A false start", Cut: true}
	}
	return llmtest.Text("You said: " + last.Text())
}

func (s *shop) wait(ctx context.Context) error {
	s.held <- struct{}{}
	select {
	case <-s.release:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *shop) triage(ctx context.Context, d *desk) error {
	d.Risk, d.Total = "internal score", d.Total+1
	switch d.Last().Text() {
	case "hold":
		graph.Emit(ctx, map[string]string{"stage": "holding"})
		return s.wait(ctx)
	case "nap":
		return graph.Sleep(ctx, "nap", 300*time.Millisecond)
	case "hibernate":
		return graph.Sleep(ctx, "nap", time.Hour)
	case "fail":
		if s.broken.Load() {
			return errors.New(secret)
		}
	case "ask":
		for _, id := range []string{"first", "second"} {
			yes, err := graph.Ask[bool](ctx, id, id, graph.ForUser())
			if err != nil {
				return err
			}
			d.Tags = append(d.Tags, fmt.Sprint(id, " ", yes))
		}
	case "ask briefly":
		if _, err := graph.Ask[bool](ctx, "soon", "soon", graph.Expires(300*time.Millisecond)); !errors.Is(err, graph.ErrExpired) {
			return err
		}
	}
	return nil
}

func (s *shop) graph() *graph.Graph[desk] {
	type order struct {
		Order int `json:"order"`
	}
	refund := func(_ context.Context, o order) (string, error) {
		s.refunds.Add(1)
		return fmt.Sprint("refunded ", o.Order), nil
	}
	b := node.Agent[desk]("desk", node.AgentConfig{
		Model: &llmtest.Model{Script: s.script, Forget: true}, System: "The secret prompt.", Before: "triage", After: "close",
		Tools: []node.Tool{
			node.NewTool("refund", "Refund.", refund, node.NeedsApproval(graph.ForUser())),
			node.NewTool("wire", "Wire money.", refund, node.NeedsApproval()),
			node.NewTool("pay", "Pay at once.", refund),
			node.NewTool("credit", "Credit.", func(context.Context, order) (string, error) { return "", errors.New("credit failed") }),
			node.NewTool("ship", "Ship.", func(context.Context, order) (string, error) { panic(secret) }),
			node.NewTool("lookup", "Look up.", func(context.Context, order) (string, error) { return "", errors.New(secret) }, node.ReadOnly()),
		},
	})
	b.Node("triage", s.triage)
	b.Edge("triage", node.ModelNode)
	b.Node("close", func(ctx context.Context, d *desk) error {
		if len(d.Messages) > 3 && d.Messages[len(d.Messages)-4].Text() == "pay and hold" {
			return s.wait(ctx)
		}
		return nil
	})
	b.Edge("close", graph.End)
	g, err := b.Compile(s.store)
	require.NoError(s.t, err)
	return g
}

// A site is one replica.
type site struct {
	t    testing.TB
	api  *server.Server
	url  string
	web  *httptest.Server
	http *http.Client
}

func (s *shop) serve(change ...func(*server.Config)) *site {
	return serve(s.t, server.Graph(s.graph(), server.Input("topic", "Tags"), server.Output("total")), change...)
}

func newAPI(t testing.TB, g server.Assistant, change ...func(*server.Config)) *server.Server {
	cfg := server.Config{
		OperatorKey: operatorKey, Logger: slog.New(slog.DiscardHandler),
		Identify: func(r *http.Request) (server.Caller, error) {
			owner, ok := strings.CutPrefix(r.Header.Get("X-Api-Key"), "key-of-")
			if !ok {
				return server.Caller{}, errors.New(secret)
			}
			return server.Caller{Owner: owner}, nil
		},
	}
	for _, fn := range change {
		fn(&cfg)
	}
	api, err := server.New(cfg, g)
	require.NoError(t, err)
	return api
}

func serve(t testing.TB, g server.Assistant, change ...func(*server.Config)) *site {
	api := newAPI(t, g, change...)
	web := httptest.NewServer(api)
	t.Cleanup(func() {
		_ = api.Close()
		web.Close()
	})
	return &site{t, api, web.URL, web, web.Client()}
}
