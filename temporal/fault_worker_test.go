//go:build unix

package temporal

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

const (
	faultLease = 5 * time.Second
	workerEnv  = "BELAY_TEST_WORKER"
)

type refundCase struct {
	Order   int
	Steps   []string
	Receipt string
}

// transfer is a request to the bank.
type transfer struct {
	Key     string
	Order   int
	Attempt int
	Dedupe  bool
	Worker  int
}

// bank pays every transfer that it gets, with two exceptions. It drops repeats of a
// key if asked to. And a check that finds nothing voids the sends made so far, which
// makes Settle true of a sender that is frozen for any time.
type bank struct {
	mu       sync.Mutex
	payments map[int]int // by order
	paid     map[string]bool
	voided   map[string]int // the last void attempt, by key
}

func receipt(order int) string { return fmt.Sprint("receipt-", order) }

func (b *bank) pay(t transfer) (paid bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.Attempt <= b.voided[t.Key] {
		return false
	}
	if !t.Dedupe || !b.paid[t.Key] {
		b.payments[t.Order]++
	}
	b.paid[t.Key] = true
	return true
}

func (b *bank) check(t transfer) (paid bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.voided[t.Key] = max(b.voided[t.Key], t.Attempt)
	return b.paid[t.Key]
}

func post(ctx context.Context, url string, t transfer) (paid bool, err error) {
	t.Attempt, t.Worker = graph.Here(ctx).Attempt, os.Getpid()
	body, _ := json.Marshal(t)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false, err
	}
	defer func() { _ = resp.Body.Close() }()
	return paid, json.NewDecoder(resp.Body).Decode(&paid)
}

// refundEffect is, by the order's number, idempotent, checked or neither.
func refundEffect(bankURL string, order int) graph.Effect[int, string] {
	e := graph.Effect[int, string]{
		Name: "refund", Idempotent: order%3 == 0, Timeout: patience,
		Retry: resilience.Retry{Attempts: 20, Base: 50 * time.Millisecond, Max: time.Second},
		Send: func(ctx context.Context, key string, order int) (string, error) {
			paid, err := post(ctx, bankURL+"/pay", transfer{Key: key, Order: order, Dedupe: order%3 == 0})
			if err == nil && !paid {
				err = resilience.Transient(resilience.NotApplied(fmt.Errorf("transfer %s is void", key)))
			}
			return receipt(order), err
		},
	}
	if order%3 == 1 {
		e.Settle = 100 * time.Millisecond
		e.Timeout = 2 * time.Second // after a takeover, a check waits for this too
		e.Check = func(ctx context.Context, key string, order int) (string, bool, error) {
			paid, err := post(ctx, bankURL+"/check", transfer{Key: key})
			return receipt(order), paid, err
		}
	}
	return e
}

func refundGraph(t *testing.T, store checkpoint.Store, bankURL string, opts ...graph.CompileOption) *graph.Graph[refundCase] {
	b, last := graph.New[refundCase]("refunds"), graph.Start
	then := func(name string, fn graph.NodeFunc[refundCase]) {
		b.Node(name, func(ctx context.Context, c *refundCase) error {
			c.Steps = append(c.Steps, name)
			return fn(ctx, c)
		})
		b.Edge(last, name)
		last = name
	}
	then("look up", func(context.Context, *refundCase) error {
		time.Sleep(100 * time.Millisecond) // a model's turn, so that faults find runs in flight
		return nil
	})
	then("approve", func(ctx context.Context, c *refundCase) (err error) {
		switch c.Order % 10 {
		case 0, 1:
			_, err = graph.Ask[bool](ctx, "approve", c.Order)
		case 2:
			err = graph.Sleep(ctx, "cool off", 200*time.Millisecond)
		}
		return err
	})
	then("refund", func(ctx context.Context, c *refundCase) (err error) {
		c.Receipt, err = refundEffect(bankURL, c.Order).Do(ctx, "refund", c.Order)
		return err
	})
	then("reply", func(context.Context, *refundCase) error { return nil })
	b.Edge(last, graph.End)
	g, err := b.Compile(store, append(opts, graph.Lease(faultLease))...)
	require.NoError(t, err)
	return g
}

// note is a line of a worker's output.
type note struct {
	Kind   graph.EventKind
	Thread string
	Time   time.Time
	Worker int
}

const (
	workerReady graph.EventKind = "ready"
	replyLost   graph.EventKind = "reply lost"
)

func say(kind graph.EventKind, thread string) {
	_ = json.NewEncoder(os.Stdout).Encode(note{kind, thread, time.Now(), os.Getpid()})
}

// witness reports the appends that failed although they were committed.
type witness struct{ checkpoint.Store }

func (s witness) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	err := s.Store.Append(ctx, l, w)
	if err != nil {
		if stored, _ := s.Read(ctx, l.Thread, w.Seq, w.Seq); len(stored) == 1 && bytes.Equal(stored[0].Data, w.Records[0]) {
			say(replyLost, l.Thread)
		}
	}
	return err
}

type workerConfig struct{ Temporal, Postgres, Bank string }

// buildWorker returns these tests as a program without the race detector, under
// which three workers would starve a small machine.
func buildWorker(t *testing.T) string {
	if info, ok := debug.ReadBuildInfo(); ok && !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return os.Args[0]
	}
	program := filepath.Join(t.TempDir(), "worker")
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-race=false", "-vet=off", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// runWorker is the body of a worker process. It lasts until its input is closed.
func runWorker(t *testing.T, config string) {
	var cfg workerConfig
	require.NoError(t, json.Unmarshal([]byte(config), &cfg))
	store, err := postgres.Open(t.Context(), cfg.Postgres)
	require.NoError(t, err)
	g := refundGraph(t, witness{store}, cfg.Bank, graph.Listen(func(_ context.Context, e graph.Event) {
		if e.Kind == graph.RunStarted || e.Kind == graph.RunStopped {
			say(e.Kind, e.Thread)
		}
	}))
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	say(workerReady, "")
	require.NoError(t, New(dial(t, cfg.Temporal), g, Config{Logger: quiet}).Work(t.Context()))
}
