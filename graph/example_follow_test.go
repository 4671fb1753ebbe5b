package graph_test

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/graph"
)

func ExampleGraph_Follow() {
	ctx := context.Background()
	g := oneNode(func(ctx context.Context, _ *Case) error {
		graph.EmitToken(ctx, "Hello, ")
		graph.EmitToken(ctx, "world")
		return nil
	})
	request := must(g.Enqueue(ctx, "t", nil))
	must(g.Drive(ctx, "t"))

	from := request
	for e, err := range g.Follow(ctx, "t", from) {
		if err != nil {
			fmt.Println(err)
		}
		from = e.Cursor
		if e.Kind == graph.Token {
			fmt.Print(e.Data)
			break // the browser has lost its connection
		}
	}
	for e, err := range g.Follow(ctx, "t", from) {
		switch {
		case err != nil:
			fmt.Println(err)
		case e.Kind == graph.Token:
			fmt.Print(e.Data)
		}
	}
	// Output: Hello, world
}
