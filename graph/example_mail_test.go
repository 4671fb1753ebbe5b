package graph_test

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func ExampleGraph_Enqueue() {
	ctx, stop := context.WithCancel(context.Background())
	g := oneNode(note("answered"))
	worker := make(chan error)
	go func() { worker <- g.Work(ctx) }()

	request, err := g.Enqueue(ctx, "t", func(c *Case) { c.Notes = []string{"Hi"} }, graph.RequestID("r-1"))
	snap := must(g.Wait(ctx, "t", must(request, err)))

	stop()
	fmt.Println(snap.Status, snap.State.Notes, <-worker)
	// Output: done [Hi answered] <nil>
}

func ExampleSteer() {
	ctx := context.Background()
	b := graph.New[Case]("support")
	b.Node("lookup", note("looked up"))
	b.Node("refund", note("refunded"))
	line(b, "lookup", "refund")
	g := must(b.Compile(checkpoint.NewMemory()))
	must(g.Run(ctx, "t", nil, graph.BreakAfter("lookup")))

	must(g.Enqueue(ctx, "t", func(c *Case) { c.Notes = []string{"to my card, please"} }, graph.Steer()))

	fmt.Printf("%q\n", must(g.Resume(ctx, "t")).State.Notes)
	// Output: ["looked up" "to my card, please" "refunded"]
}

func ExampleAwait() {
	ctx := context.Background()
	g := oneNode(func(ctx context.Context, c *Case) (err error) {
		c.Receipt, err = graph.Await[string](ctx, "paid:"+c.Order, graph.Expires(time.Hour))
		return err
	})
	fmt.Println(must(g.Run(ctx, "t", func(c *Case) { c.Order = "7" })).Awaiting)

	err := g.Signal(ctx, "t", "paid:7", "receipt-1", graph.RequestID("evt-1"))

	fmt.Println(must(g.Drive(ctx, "t")).State.Receipt, err)
	// Output:
	// [paid:7]
	// receipt-1 <nil>
}

func ExampleThreads_Withdraw() {
	ctx := context.Background()
	g := oneNode(note("answered"))
	must(g.Enqueue(ctx, "t", nil, graph.RequestID("reminder"), graph.NotBefore(time.Now().Add(time.Hour))))

	for _, m := range must(g.Mail(ctx, "t")) {
		fmt.Println(m.Kind, m.Request, g.Withdraw(ctx, "t", m.Request))
	}
	// Output: turn reminder <nil>
}
