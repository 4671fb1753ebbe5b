package node_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

func ExampleOneRequest() {
	const paid = 300
	pay := func(_ context.Context, r Refund) (string, error) {
		if r.Cents > paid {
			return "", resilience.Refused(errors.New("that is more than was paid"))
		}
		return "refunded", nil
	}
	refund := node.NewTool("refund", "Refund an order.", pay, node.OneRequest())

	model := llmtest.NewModel(llmtest.Turns(
		llmtest.Call("refund", `{"order":7,"cents":500}`),
		llmtest.Call("refund", `{"order":7,"cents":300}`),
		llmtest.Call("refund", `{"cents":300,"order":7}`),
		llmtest.Text("Done."),
	))
	g := must(node.Agent[Case]("support", node.AgentConfig{Model: model, Tools: []node.Tool{refund}}).Compile(checkpoint.NewMemory()))
	for _, m := range must(g.Run(context.Background(), "t", say("Refund order 7."))).State.Messages {
		if m.Role == llm.RoleTool {
			fmt.Println(m.Content)
		}
	}
	// Output:
	// Refused: that is more than was paid
	// refunded
	// Already done in this turn, and not repeated. The result was: refunded
}
