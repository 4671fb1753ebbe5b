package killtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

const (
	lease  = 500 * time.Millisecond
	settle = 300 * time.Millisecond
	// After a takeover from a worker that may be alive, a check waits for this too.
	sendTimeout = 2 * time.Second
)

type order struct {
	Steps           []string
	Receipt, Ticket string
}

func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == "worker":
		err = work(os.Args[2], os.Args[3], os.Args[4], os.Args[5:])
	case len(os.Args) > 1 && os.Args[1] == "mail":
		err = workOnMail(os.Args[2], os.Args[3], os.Args[4])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func worker(ctx context.Context, store, shop string, lease time.Duration, threads ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"worker", store, shop, lease.String()}, threads...)...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func work(location, shop, lease string, threads []string) error {
	ctx := context.Background()
	store, err := open(ctx, location)
	if err != nil {
		return err
	}
	ttl, _ := time.ParseDuration(lease)
	g, err := refunds(client(shop)).Compile(exposed{store, client(shop)}, graph.Lease(ttl))
	if err != nil {
		return err
	}
	var runs errgroup.Group
	for _, thread := range threads {
		runs.Go(func() error { _, err := finish(ctx, g, thread); return err })
	}
	return errors.Join(runs.Wait(), store.Close())
}

func open(ctx context.Context, location string) (checkpoint.Store, error) {
	if addr, ok := strings.CutPrefix(location, "rpc:"); ok {
		return dialStore(addr)
	}
	return stores.Open(ctx, location)
}

// finish sends the thread's one request until it is answered, as a client would.
func finish(ctx context.Context, g *graph.Graph[order], thread string) (order, error) {
	poll := time.NewTicker(25 * time.Millisecond)
	defer poll.Stop()
	for {
		snap, err := g.Run(ctx, thread, func(o *order) { o.Steps = append(o.Steps, "input") }, graph.RequestID("r"))
		if !errors.Is(err, graph.ErrBusy) && !errors.Is(err, graph.ErrLeaseLost) {
			return snap.State, err
		}
		<-poll.C
	}
}

// refunds has one effect of each kind, and no code against duplicates.
func refunds(shop client) *graph.Builder[order] {
	retry := resilience.Retry{Attempts: 10, Base: time.Millisecond}
	write := func(what string) graph.Effect[string, string] {
		return graph.Effect[string, string]{Name: what, Retry: retry, Send: func(ctx context.Context, key, thread string) (string, error) {
			return shop.call(ctx, "/write", thread, what, key)
		}}
	}
	refund, ticket, email := write("refund"), write("ticket"), write("email")
	ticket.Idempotent = true
	refund.Settle, refund.Timeout = settle, sendTimeout
	refund.Check = func(ctx context.Context, key, thread string) (string, bool, error) {
		receipt, err := shop.call(ctx, "/find", thread, "refund", key)
		return receipt, receipt != "", err
	}

	b := graph.New[order]("refunds")
	node := func(name string, fn func(ctx context.Context, thread string, o *order) error, opts ...graph.NodeOption) {
		b.Node(name, func(ctx context.Context, o *order) error {
			thread := graph.Here(ctx).Thread
			o.Steps = append(o.Steps, name)
			if _, err := shop.call(ctx, "/node", thread, name, ""); err != nil || fn == nil {
				return err
			}
			return fn(ctx, thread, o)
		}, opts...)
	}
	node("lookup", nil)
	node("refund", func(ctx context.Context, thread string, o *order) (err error) {
		if o.Receipt, err = refund.Do(ctx, "", thread); err == nil {
			o.Ticket, err = ticket.Do(ctx, "", thread)
		}
		return err
	})
	node("email", func(ctx context.Context, thread string, _ *order) error {
		_, err := email.Do(ctx, "", thread)
		return err
	}, graph.OnUnknown("handoff"))
	node("handoff", nil)
	b.Edge(graph.Start, "lookup")
	b.Edge("lookup", "refund")
	b.Edge("refund", "email")
	b.Edge("email", graph.End)
	b.Edge("handoff", graph.End)
	return b
}

// client is the shop's base URL.
type client string

func (c client) call(ctx context.Context, path, thread, what, key string) (string, error) {
	query := url.Values{"thread": {thread}, "what": {what}, "key": {key}, "sent": {strconv.FormatInt(time.Now().UnixNano(), 10)}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(c)+path+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if err := resilience.HTTPError(resp); err != nil {
		return "", err
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// exposed lets the shop kill the worker on either side of each commit.
type exposed struct {
	checkpoint.Store
	shop client
}

func (s exposed) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	_, _ = s.shop.call(ctx, "/point", l.Thread, "", "")
	err := s.Store.Append(ctx, l, w)
	_, _ = s.shop.call(ctx, "/point", l.Thread, "", "")
	return err
}
