package killtest

import (
	"context"
	"io"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	sdk "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/temporal"
)

// inbox is all the mail that a thread has applied, in that order.
type inbox struct {
	Turns   []int `belay:"append"`
	Steers  []int `belay:"append"`
	Signals []int `belay:"append"`
	Firings []int `belay:"append"`
}

var words = []string{"one", "two", "three"}

// mailGraph says its words, and then takes one signal for each turn that it has had.
func mailGraph(store checkpoint.Store) (*graph.Graph[inbox], error) {
	b := graph.New[inbox]("mail")
	b.Node("speak", func(ctx context.Context, _ *inbox) error {
		for _, word := range words {
			graph.EmitToken(ctx, word)
		}
		return nil
	})
	b.Node("listen", func(ctx context.Context, in *inbox) error {
		if len(in.Signals) == len(in.Turns) {
			return nil
		}
		n, err := graph.Await[int](ctx, "next")
		in.Signals = append(in.Signals, n)
		return err
	})
	b.Edge(graph.Start, "speak")
	b.Edge("speak", "listen")
	b.Edge("listen", graph.End)
	return b.Compile(store, graph.Lease(time.Second))
}

// workOnMail is the body of a worker process, which works through Temporal if it has a cluster.
// It dies at the given point, if that is not 0, and otherwise when its input is closed.
func workOnMail(location, cluster, point string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	ctx := context.Background()
	store, err := open(ctx, location)
	if err != nil {
		return err
	}
	at, err := strconv.Atoi(point)
	if err != nil {
		return err
	}
	g, err := mailGraph(&mortal{Store: store, at: int32(at)})
	if err != nil {
		return err
	}
	if cluster == "" {
		return g.Work(ctx)
	}
	c, err := sdk.NewLazyClient(sdk.Options{HostPort: cluster, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	if err != nil {
		return err
	}
	return temporal.New(c, g, temporal.Config{}).Work(ctx)
}

// mortal kills its process at one of the points on either side of a commit or a post.
type mortal struct {
	checkpoint.Store
	at     int32
	passed atomic.Int32
}

func (s *mortal) point() {
	if s.passed.Add(1) != s.at {
		return
	}
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}

func (s *mortal) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	s.point()
	defer s.point()
	return s.Store.Append(ctx, l, w)
}

func (s *mortal) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	s.point()
	defer s.point()
	return s.Store.Post(ctx, m)
}
