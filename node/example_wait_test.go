package node_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

type Delivery struct{ Order, Conversation string }

func Example_longWait() {
	ctx, store := context.Background(), checkpoint.NewMemory()
	support := must(node.Agent[Case]("support", node.AgentConfig{Model: scripted(llmtest.Text("Enjoy it!"))}).Compile(store))

	b := graph.New[Delivery]("delivery")
	b.Node("wait", func(ctx context.Context, d *Delivery) error {
		news := "Order " + d.Order + " has been delivered."
		_, err := graph.Await[bool](ctx, "delivered", graph.Expires(7*24*time.Hour))
		if errors.Is(err, graph.ErrExpired) {
			news = "Order " + d.Order + " is overdue."
		} else if err != nil {
			return err
		}
		_, err = support.Enqueue(ctx, d.Conversation, say(news), graph.RequestID("delivery:"+d.Order))
		return err
	})
	b.Edge(graph.Start, "wait")
	b.Edge("wait", graph.End)
	delivery := must(b.Compile(store))

	must(delivery.Run(ctx, "order-7", func(d *Delivery) { *d = Delivery{"7", "thread-1"} }))
	if err := delivery.Signal(ctx, "order-7", "delivered", true); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(delivery.Drive(ctx, "order-7")).Status)
	printAll(must(support.Drive(ctx, "thread-1")).State.Messages)
	// Output:
	// done
	// user: Order 7 has been delivered.
	// assistant: Enjoy it!
}
