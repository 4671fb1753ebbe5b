package shop

import (
	"context"
	"time"
)

// lateBy is how long after its refund a Late webhook is sent.
const lateBy = 5 * time.Second

// SetWebhook makes the shop post each Refund to url + "/webhook" when the bank has settled it.
func (s *Shop) SetWebhook(url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.webhook = Client{URL: url}
}

// SendWebhook announces that an order's refund has settled, whether or not it has before.
func (s *Shop) SendWebhook(ctx context.Context, orderID string) error {
	refund, err := s.findRefund(ctx, orderID)
	if err != nil {
		return err
	}
	s.mu.Lock()
	receiver := s.webhook
	s.mu.Unlock()
	_, err = receiver.post(ctx, Webhook, refund)
	return err
}

// settle plays a bank so quick that, without a fault, the webhook overtakes the refund's reply.
func (s *Shop) settle(ctx context.Context, orderID string) {
	send := func() { _ = s.SendWebhook(context.WithoutCancel(ctx), orderID) } // the shop does not retry
	switch s.arrive(Webhook) {
	case "":
		send()
	case Twice:
		send()
		send()
	case Late:
		time.AfterFunc(lateBy, send)
	}
}
