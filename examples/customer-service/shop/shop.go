package shop

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

// Refund is money paid back. An order can have one.
type Refund struct {
	Key     string `json:"key"`            // the caller's reference
	Case    string `json:"case,omitempty"` // the caller's too, for the webhook
	OrderID string `json:"order_id"`
	Amount  Cents  `json:"amount_cents"`
}

// Ticket is a case for a person. A key that the shop has seen opens no second one.
type Ticket struct {
	Key     string `json:"key"`
	ID      string `json:"id"`
	Summary string `json:"summary"`
}

// Email goes to the address on an order. There is no way to ask whether one was sent.
type Email struct {
	OrderID string `json:"order_id"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

// Shop is a running shop.
type Shop struct {
	URL string

	books   checkpoint.Items
	server  *http.Server
	holding chan struct{}

	mu       sync.Mutex
	webhook  Client
	faults   map[Route][]Fault
	requests map[Route]int
}

// Start serves a shop on a free loopback port. It keeps its refunds, tickets and
// emails in books, so they last as long as that store does.
func Start(books checkpoint.Items) (*Shop, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the shop: %w", err)
	}
	s := &Shop{
		URL: "http://" + listener.Addr().String(), books: books, holding: make(chan struct{}, 1),
		faults: map[Route][]Fault{}, requests: map[Route]int{},
	}
	mux := http.NewServeMux()
	handle(s, mux, Orders, s.order)
	handle(s, mux, Shipments, s.shipment)
	handle(s, mux, Search, s.search)
	handle(s, mux, Refunds, s.refund)
	handle(s, mux, RefundCheck, s.findRefund)
	handle(s, mux, Tickets, s.ticket)
	handle(s, mux, Emails, s.email)
	s.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = s.server.Serve(listener) }()
	return s, nil
}

// Close stops the shop.
func (s *Shop) Close() error { return s.server.Close() }

// refusal is a request that the shop understood and turned down.
type refusal string

func (r refusal) Error() string { return string(r) }

func handle[In, Out any](s *Shop, mux *http.ServeMux, route Route, fn func(context.Context, In) (Out, error)) {
	mux.Handle("POST /"+string(route), s.faulty(route, func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&in); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		switch out, err := fn(r.Context(), in); {
		case errors.As(err, new(refusal)):
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		case err != nil:
			http.Error(w, "the shop's books are unavailable", http.StatusInternalServerError)
		default:
			_ = json.NewEncoder(w).Encode(out)
		}
	}))
}

func noOrder(id string) error { return refusal(fmt.Sprintf("there is no order %.40q", id)) }

func (s *Shop) order(ctx context.Context, id string) (Order, error) {
	order, _, ok := find(id)
	if !ok {
		return order, noOrder(id)
	}
	refund, err := s.findRefund(ctx, id)
	order.Refunded = refund.Amount
	return order, err
}

func (s *Shop) shipment(_ context.Context, id string) (Shipment, error) {
	_, shipment, ok := find(id)
	if !ok {
		return shipment, noOrder(id)
	}
	return shipment, nil
}

func (s *Shop) search(_ context.Context, keyword string) ([]Article, error) {
	if strings.TrimSpace(keyword) == "" {
		return nil, refusal("the keyword is empty")
	}
	return search(keyword), nil
}

func (s *Shop) refund(ctx context.Context, r Refund) (Refund, error) {
	order, _, ok := find(r.OrderID)
	if !ok {
		return r, noOrder(r.OrderID)
	}
	if r.Amount <= 0 || r.Amount > order.Paid {
		return r, refusal(fmt.Sprintf("a refund of order %s must be from $0.01 to %v", order.ID, order.Paid))
	}
	r.OrderID = order.ID
	err := s.record(ctx, Refunds, order.ID, r)
	if errors.Is(err, checkpoint.ErrConflict) {
		return r, refusal("order " + order.ID + " has already been refunded")
	}
	if err == nil {
		s.settle(ctx, order.ID)
	}
	return r, err
}

// findRefund returns an order's refund, or the zero Refund.
func (s *Shop) findRefund(ctx context.Context, id string) (r Refund, err error) {
	order, _, _ := find(id)
	item, err := s.books.Get(ctx, bookKey(Refunds, order.ID))
	if errors.Is(err, checkpoint.ErrNotFound) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(item.Value, &r)
	}
	return r, err
}

func (s *Shop) ticket(ctx context.Context, t Ticket) (Ticket, error) {
	t.ID = fmt.Sprintf("T-%.4X", sha256.Sum256([]byte(t.Key)))
	if err := s.record(ctx, Tickets, t.Key, t); !errors.Is(err, checkpoint.ErrConflict) {
		return t, err
	}
	return t, nil
}

func (s *Shop) email(ctx context.Context, e Email) (Email, error) {
	if _, _, ok := find(e.OrderID); !ok {
		return e, noOrder(e.OrderID)
	}
	return e, s.record(ctx, Emails, rand.Text(), e)
}

func bookKey(route Route, id string) string { return "shop/" + string(route) + "/" + id }

// record adds an entry to the books, or returns ErrConflict if its id is taken.
func (s *Shop) record(ctx context.Context, route Route, id string, entry any) error {
	data, err := json.Marshal(entry)
	if err == nil {
		_, err = s.books.Put(ctx, checkpoint.Item{Key: bookKey(route, id), Value: data}, 0)
	}
	return err
}

// Recorded returns how many Refunds, Tickets or Emails are in the books.
func (s *Shop) Recorded(ctx context.Context, route Route) (n int, err error) {
	for after := ""; ; {
		page, err := s.books.Scan(ctx, bookKey(route, ""), after, 0)
		if err != nil || len(page) == 0 {
			return n, err
		}
		n, after = n+len(page), page[len(page)-1].Key
	}
}
