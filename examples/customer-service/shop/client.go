package shop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/belay-go/belay/resilience"
)

// Client calls the shop at URL. Each call is one request: it never retries.
type Client struct{ URL string }

// Order looks up an order.
func (c Client) Order(ctx context.Context, id string) (Order, error) {
	return call[Order](ctx, c, Orders, id)
}

// Shipment looks up where an order is.
func (c Client) Shipment(ctx context.Context, orderID string) (Shipment, error) {
	return call[Shipment](ctx, c, Shipments, orderID)
}

// Search finds help articles.
func (c Client) Search(ctx context.Context, keyword string) ([]Article, error) {
	return call[[]Article](ctx, c, Search, keyword)
}

// Refund pays money back.
func (c Client) Refund(ctx context.Context, r Refund) (Refund, error) {
	return call[Refund](ctx, c, Refunds, r)
}

// FindRefund reports whether the order has a refund with this key.
func (c Client) FindRefund(ctx context.Context, orderID, key string) (Refund, bool, error) {
	r, err := call[Refund](ctx, c, RefundCheck, orderID)
	return r, err == nil && r.Key == key, err
}

// OpenTicket opens a ticket, or returns the one that has this key.
func (c Client) OpenTicket(ctx context.Context, key, summary string) (Ticket, error) {
	return call[Ticket](ctx, c, Tickets, Ticket{Key: key, Summary: summary})
}

// Email sends an email.
func (c Client) Email(ctx context.Context, e Email) (Email, error) {
	return call[Email](ctx, c, Emails, e)
}

func call[Out any](ctx context.Context, c Client, route Route, in any) (out Out, err error) {
	reply, err := c.post(ctx, route, in)
	if err != nil {
		return out, err
	}
	// A reply that cannot be read says nothing of whether the work was done.
	err = json.Unmarshal(reply, &out)
	return out, resilience.Transient(err)
}

func (c Client) post(ctx context.Context, route Route, in any) ([]byte, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"/"+string(route), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusUnprocessableEntity {
		reason, _ := io.ReadAll(resp.Body)
		return nil, resilience.Refused(errors.New(strings.TrimSpace(string(reason))))
	}
	// HTTPError classifies the status, so Belay knows whether to try again.
	if err := resilience.HTTPError(resp); err != nil {
		return nil, err
	}
	reply, err := io.ReadAll(resp.Body)
	return reply, resilience.Transient(err)
}
