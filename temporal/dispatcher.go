package temporal

import (
	"cmp"
	"context"
	"fmt"

	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// Dispatcher is a fleet's worker for any graphs, such as those of a server.
type Dispatcher struct {
	client client.Client
	cfg    Config
}

// NewDispatcher returns a dispatcher that works through c, which the caller still owns. With
// the default Queue, it shares each graph's queue with that graph's Fleet.
func NewDispatcher(c client.Client, cfg Config) *Dispatcher { return &Dispatcher{c, cfg} }

// Work does for each of the graphs what Fleet.Work does. An error of one stops them all.
func (d *Dispatcher) Work(ctx context.Context, graphs []graph.Workable) error {
	if len(graphs) == 0 {
		return fmt.Errorf("%w: Work needs a graph", checkpoint.ErrInvalid)
	}
	named := map[string]bool{}
	for _, g := range graphs {
		if named[g.Name()] {
			return fmt.Errorf("%w: two graphs are named %q", checkpoint.ErrInvalid, g.Name())
		}
		named[g.Name()] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, g := range graphs {
		q := newQueue(d.client, cmp.Or(d.cfg.Queue, defaultQueue)+"/"+g.Name(), d.cfg)
		group.Go(func() error { return q.serve(ctx, g) })
	}
	return group.Wait()
}
