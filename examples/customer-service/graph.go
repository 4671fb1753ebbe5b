package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// Case is the state of one conversation. It is saved after every node.
type Case struct {
	node.AgentState       // the messages
	Facts           Facts `json:"facts,omitzero"`
}

// Facts is what was looked up about the order that the turn's first message names.
type Facts struct {
	OrderID  string        `json:"order_id,omitempty"`
	Order    shop.Order    `json:"order,omitzero"`
	Shipment shop.Shipment `json:"shipment,omitzero"`
}

const prompt = `You work at a small shop's help desk. Answer briefly, in the customer's language.
Use the tools for facts and sums, and never guess. Refund only when the customer asks for it.
If a tool is unavailable, apologise. Open a ticket for what you cannot settle yourself.`

// desk holds what the nodes and tools need.
type desk struct {
	shop        shop.Client
	bankTimeout time.Duration
}

// support declares the graph:
//
//	                ┌─ order ────┐
//	understand ─────┼─ shipment ─┼─▶ model ⇄ tools
//	     │          └────────────┘     │       │ an outcome is unknown
//	     └─▶ handoff                  End      └─▶ handoff
func support(model llm.Model, d desk) *graph.Builder[Case] {
	// Agent adds the model and tools nodes, and the loop between them.
	b := node.Agent[Case]("support", node.AgentConfig{
		Model:       model,
		System:      prompt,
		Tools:       d.tools(),
		InputGuards: []node.Guard{node.NotEmpty(), node.MaxLength(2000)},
		Middleware:  []node.Middleware{{Model: showFacts, Tool: d.awaitBank}},
		Before:      "understand",
		Handoff:     "handoff", // when the model is down, or a write's outcome is unknown
	})

	b.Node("understand", understand)
	b.RouteMany("understand", triage, "order", "shipment", node.ModelNode, "handoff")

	// These two run in parallel, and the model waits for both. It goes on without
	// one that fails.
	lookup := []graph.NodeOption{graph.Timeout(readTimeout), graph.Retry(resilience.Retry{Attempts: 3}), graph.Fallback(node.ModelNode)}
	b.Node("order", d.order, lookup...)
	b.Node("shipment", d.shipment, lookup...)
	b.Edge("order", node.ModelNode)
	b.Edge("shipment", node.ModelNode)

	b.Node("handoff", d.handoff)
	b.Edge("handoff", graph.End)
	return b
}

// A node edits its own copy of the state. Belay saves the changes if it returns nil.
func understand(_ context.Context, c *Case) error {
	c.Facts = Facts{}
	if ids := ordersIn(c.Last().Text()); len(ids) == 1 {
		c.Facts.OrderID = ids[0]
	}
	return nil
}

func triage(_ context.Context, c *Case) ([]string, error) {
	switch {
	case wantsPerson(c.Last().Text()):
		return []string{"handoff"}, nil
	case c.Facts.OrderID != "":
		return []string{"order", "shipment"}, nil
	}
	return []string{node.ModelNode}, nil
}

func (d desk) order(ctx context.Context, c *Case) (err error) {
	c.Facts.Order, err = d.shop.Order(ctx, c.Facts.OrderID)
	return err
}

func (d desk) shipment(ctx context.Context, c *Case) (err error) {
	c.Facts.Shipment, err = d.shop.Shipment(ctx, c.Facts.OrderID)
	return err
}

const factsHeading = "\nWhen this turn began, the shop's records said: "

// showFacts adds what was looked up to the system prompt of each request.
func showFacts(ctx context.Context, req llm.Request, next node.ModelFunc) (llm.Response, error) {
	if c, _ := node.StateOf[Case](ctx); c.Facts.OrderID != "" {
		facts, _ := json.Marshal(c.Facts)
		req.Messages = slices.Clone(req.Messages)
		req.Messages[0].Content += factsHeading + string(facts)
	}
	return next(ctx, req)
}

// handoff opens a ticket for a person. The write is an Effect, so however often
// this node runs, there is one ticket.
func (d desk) handoff(ctx context.Context, c *Case) error {
	why, reply := "the customer asked for a person", passedOn
	if cause := graph.Cause(ctx); cause != nil {
		why, reply = cause.Error(), couldNotFinish
	}
	open := graph.Effect[string, shop.Ticket]{Name: "handoff_ticket", Send: d.shop.OpenTicket, Idempotent: true, KeepFirstInput: true}
	ticket, err := open.Do(ctx, "ticket", fmt.Sprintf("Thread %q: %s", graph.Here(ctx).Thread, why))
	if err != nil {
		return err
	}
	c.Messages = append(c.Messages, llm.Assistant(reply.in(c.Messages, ticket.ID)))
	return nil
}
