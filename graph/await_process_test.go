package graph_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/graph"
)

func TestAwaitDoesNotPauseForASignalThatAnotherProcessHasJustSent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "shared.db")
	open := func() checkpoint.Store {
		store, err := sqlite.Open(t.Context(), path)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		return store
	}
	other := graph.Open(open())
	type payment struct{ Receipt string }
	b := graph.New[payment]("pay")
	b.Node("pay", func(ctx context.Context, p *payment) (err error) {
		if err := other.Signal(t.Context(), "t", "paid", "R-7"); err != nil {
			return err
		}
		p.Receipt, err = graph.Await[string](ctx, "paid")
		return err
	})
	b.Edge(graph.Start, "pay")
	b.Edge("pay", graph.End)
	g, err := b.Compile(open())
	require.NoError(t, err)

	snap, err := g.Run(t.Context(), "t", nil)
	require.NoError(t, err)
	require.Equal(t, graph.Done, snap.Status)
	require.Equal(t, "R-7", snap.State.Receipt)
}
