package inspector

import (
	"context"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// Graph is any *graph.Graph.
type Graph interface {
	Name() string
	Breakers() []resilience.BreakerStatus
}

// Drive wraps g so that the inspector runs graph.Work for it, until it is closed. It is
// for programs that have no worker.
func Drive[S any](g *graph.Graph[S]) Graph { return driven{g, g} }

type driven struct {
	Graph
	workable graph.Workable
}

func (in *Inspector) drives(name string) bool {
	return slices.ContainsFunc(in.cfg.Graphs, func(g Graph) bool {
		_, ok := g.(driven)
		return ok && g.Name() == name
	})
}

// work drives the graphs that are wrapped in Drive, if any, until ctx ends.
func (in *Inspector) work(ctx context.Context) {
	var graphs []graph.Workable
	for _, g := range in.cfg.Graphs {
		if d, ok := g.(driven); ok {
			graphs = append(graphs, d.workable)
		}
	}
	if graphs == nil {
		return
	}
	failed := func(thread string, err error) {
		in.cfg.Logger.Error("inspector: the run stopped", "thread", thread, "error", err)
	}
	if err := graph.Work(ctx, graphs, graph.Drain(0), graph.ForHost(graph.Host{Failed: failed})); err != nil {
		in.cfg.Logger.Error("inspector: no more runs are driven", "error", err)
	}
}
