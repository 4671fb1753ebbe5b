package graph_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-go/belay/graph"
)

func TestItemsInOrderRunOneAtATimeBesideTheOthers(t *testing.T) {
	sleeps := func(ctx context.Context, _ *doc) error { return graph.Sleep(ctx, "nap", time.Hour) }
	for name, tc := range map[string]struct {
		first  graph.NodeFunc[doc]
		status graph.Status
		starts []string // of each item
	}{
		"the first finishes":           {nothing[doc], graph.Done, []string{"0s", "0s", "1s", "2s"}},
		"the first waits for a person": {asks, graph.Waiting, []string{"0s", "0s", "1s", "2s"}},
		"the first sleeps":             {sleeps, graph.Sleeping, []string{"0s", "0s", "", ""}},
		"the first fails":              {failing, graph.Failed, []string{"0s", "0s", "", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				began, starts := time.Now(), make([]string, 4)
				item := func(ctx context.Context, i int) (int, error) {
					starts[i] = fmt.Sprint(time.Since(began))
					<-time.After(time.Second)
					if i == 0 {
						return i, tc.first(ctx, new(doc))
					}
					return i, nil
				}
				snap, _ := w.compile(single(func(ctx context.Context, _ *doc) error {
					return errOf(graph.Each(ctx, "calls", []int{0, 1, 2, 3}, item, graph.InOrder(func(i int) bool { return i != 1 })))
				})).Run(w.ctx, "t", nil)
				assert.Equal(w, tc.status, snap.Status)
				assert.Equal(w, tc.starts, starts)
			})
		})
	}
}
