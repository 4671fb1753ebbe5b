package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
)

const (
	readTimeout  = 2 * time.Second
	writeTimeout = 5 * time.Second
	// A request that was given up reaches the shop's books within this time, or never.
	settle = time.Second
	// The customer waits this long to hear that the bank has settled a refund.
	bankTimeout = 10 * time.Second
	// A supervisor approves refunds above this amount.
	largeRefund shop.Cents = 100_00
)

// tools are plain functions. Their options say what Belay may do when a call fails.
func (d desk) tools() []node.Tool {
	read, write := node.Timeout(readTimeout), node.Timeout(writeTimeout)
	// Each write is one request to the shop, so a 429 or a refused connection proves that nothing was done.
	single := node.OneRequest()
	return []node.Tool{
		// Reads are simply tried again.
		node.NewTool("find_order", "Look up an order.", d.findOrder, node.ReadOnly(), read),
		node.NewTool("track_shipment", "Find out where an order is.", d.trackShipment, node.ReadOnly(), read),
		node.NewTool("search_help", "Search the shop's help articles.", d.searchHelp, node.ReadOnly(), read),
		node.NewTool("calculate", "Work out a sum exactly.", calculateSum, node.ReadOnly()),

		// The shop can say whether a refund landed, so Belay asks before it sends again.
		node.NewTool("refund", "Pay back all or part of an order. An order can be refunded once.", d.refund, write, single,
			node.Check(d.findRefund, settle),
			node.NeedsApprovalIf(func(r refundArgs) bool { return r.Amount > largeRefund })),

		// The shop drops repeats of a ticket's key, so Belay sends again.
		node.NewTool("open_ticket", "Ask a colleague to follow up.", d.openTicket, write, single, node.Idempotent()),

		// An email can be neither checked nor repeated. If its reply is lost, a person takes over.
		node.NewTool("send_email", "Email the address on an order.", d.sendEmail, write, single),
	}
}

type orderArgs struct {
	OrderID string `json:"order_id" jsonschema:"the order's number, such as 7 or A1002"`
}

func (d desk) findOrder(ctx context.Context, a orderArgs) (shop.Order, error) {
	return d.shop.Order(ctx, a.OrderID)
}

func (d desk) trackShipment(ctx context.Context, a orderArgs) (shop.Shipment, error) {
	return d.shop.Shipment(ctx, a.OrderID)
}

type searchArgs struct {
	Keyword string `json:"keyword" jsonschema:"a topic, such as returns or warranty"`
}

// Validate runs before the tool. The model reads its error, and nothing is retried.
func (a searchArgs) Validate() error {
	if strings.TrimSpace(a.Keyword) == "" {
		return errors.New("the keyword is empty")
	}
	return nil
}

func (d desk) searchHelp(ctx context.Context, a searchArgs) ([]shop.Article, error) {
	return d.shop.Search(ctx, a.Keyword)
}

type sumArgs struct {
	Expression string `json:"expression" jsonschema:"numbers, + - * / ^ and brackets"`
}

func calculateSum(_ context.Context, a sumArgs) (string, error) { return calculate(a.Expression) }

type refundArgs struct {
	OrderID string     `json:"order_id"`
	Amount  shop.Cents `json:"amount_cents" jsonschema:"in cents, and no more than was paid"`
}

func (d desk) refund(ctx context.Context, a refundArgs) (shop.Refund, error) {
	return d.shop.Refund(ctx, shop.Refund{Key: graph.IdempotencyKey(ctx), Case: graph.Here(ctx).Thread, OrderID: a.OrderID, Amount: a.Amount})
}

func (d desk) findRefund(ctx context.Context, a refundArgs) (shop.Refund, bool, error) {
	return d.shop.FindRefund(ctx, a.OrderID, graph.IdempotencyKey(ctx))
}

type ticketArgs struct {
	Summary string `json:"summary" jsonschema:"what the colleague needs to know"`
}

func (d desk) openTicket(ctx context.Context, a ticketArgs) (shop.Ticket, error) {
	return d.shop.OpenTicket(ctx, graph.IdempotencyKey(ctx), a.Summary)
}

func (d desk) sendEmail(ctx context.Context, e shop.Email) (shop.Email, error) {
	return d.shop.Email(ctx, e)
}
