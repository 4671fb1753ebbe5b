package graph_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-go/belay/graph"
)

func TestAbandonedToolCallThatWasHalfDoneMakesTheRestOfItsWrites(t *testing.T) {
	bubble(t, func(w *world) {
		order := then(doing(w.effect("pay", nil)), w.once(failing), doing(w.effect("ship", nil)))
		var served graph.Served
		g := w.compile(single(func(ctx context.Context, d *doc) (err error) {
			call := graph.ToolCall{ID: fmt.Sprint("call", w.hit("n")), Tool: "order", Arguments: []json.RawMessage{json.RawMessage(`{}`)}}
			served, err = graph.Serve(ctx, call, func(ctx context.Context) error {
				return errOf(graph.Try(ctx, "body", func(ctx context.Context) (int, error) { return 0, order(ctx, d) }))
			})
			return err
		}))
		w.fails(graph.Failed, errBoom)(g.Run(w.ctx, "t", nil))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil, graph.Supersede()))
		assert.Equal(w, []int{1, 1}, []int{w.hits("pay"), w.hits("ship")})
		assert.Empty(w, served.Repeat)
	})
}
