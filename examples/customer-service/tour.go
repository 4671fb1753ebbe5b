package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
)

// tour breaks the shop in several ways, and then checks the shop's own records.
// The shop runs in this process, and each turn in a worker process of its own.
type tour struct {
	term  *terminal
	shop  *shop.Shop
	store string
	graph *graph.Graph[Case] // for posting mail: only the workers drive it
	id    string             // keeps its threads apart from those of other tours in the store
}

func runTour(ctx context.Context, store string, term *terminal) error {
	if store == "" || strings.HasPrefix(plain(store), "memory:") { // processes cannot share memory
		dir, err := os.MkdirTemp("", "belay-tour-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		store = filepath.Join(dir, "tour.db")
	}
	s, err := shop.Start(checkpoint.NewMemory())
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	db, err := stores.Open(ctx, store)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	defer subscribe(s, db)()
	g, err := compile(db, newStandIn(0), s.URL)
	if err != nil {
		return err
	}
	t := tour{term, s, store, g, "tour-" + strings.ToLower(rand.Text()[:6])}

	term.line("A customer-service agent, and a shop that keeps failing it.")
	term.line("The model is a scripted stand-in, not an AI. The HTTP calls, the store and the kill are real.")
	for i, scene := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"The shop answers 503. A read is safe to try again.", t.outage},
		{"The shop pays a refund, but its reply is lost. Sending again could pay twice.", t.lostReply},
		{"The worker is killed in the middle of a refund.", t.kill},
		{"A large refund waits for a supervisor, across a restart.", t.approval},
		{"The shop's webhook comes late, and twice. Meanwhile the customer adds to the request.", t.lateWebhook},
		{"An email's reply is lost, and there is no way to check. A person takes over.", t.unknownEmail},
	} {
		term.line("")
		term.line("%d. %s", i+1, scene.title)
		if err := scene.play(ctx); err != nil {
			return fmt.Errorf("part %d of the tour: %w", i+1, err)
		}
	}
	return t.audit(ctx)
}

func (t tour) outage(ctx context.Context) error {
	t.shop.Fail(shop.Shipments, shop.Unavailable)
	return t.work(ctx, "outage", "Where is order A1002?", graph.Done)
}

func (t tour) lostReply(ctx context.Context) error {
	t.shop.Fail(shop.Refunds, shop.LoseReply)
	return t.work(ctx, "lost-reply", "Please refund order 7.", graph.Done)
}

func (t tour) kill(ctx context.Context) error {
	t.shop.Fail(shop.Refunds, shop.HoldReply)
	worker, err := spawn(ctx, t.job("kill", "Please refund order 9.", graph.Done), t.term.out)
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- worker.Wait() }()
	select {
	case err := <-exited:
		return errors.Join(errors.New("the worker ended before its refund reached the shop"), err)
	case <-t.shop.Holding():
	}
	if err := worker.Process.Kill(); err != nil {
		return err
	}
	t.term.note("the shop has paid, and has not yet replied: kill -9 %d (%v)", worker.Process.Pid, <-exited)
	return t.work(ctx, "kill", "", graph.Done)
}

func (t tour) approval(ctx context.Context) error {
	before := t.shop.Requests(shop.Refunds)
	if err := t.work(ctx, "approval", "Please refund order 8.", graph.Waiting); err != nil {
		return err
	}
	if t.shop.Requests(shop.Refunds) != before {
		return errors.New("a refund was sent before it was approved")
	}
	t.term.note("the worker exits")
	return t.work(ctx, "approval", "", graph.Done)
}

func (t tour) lateWebhook(ctx context.Context) error {
	t.shop.Fail(shop.Webhook, shop.Drop)
	if err := t.work(ctx, "webhook", "Please refund order 5.", graph.Waiting); err != nil {
		return err
	}
	const addition = "Email me the receipt too."
	t.term.line("  you> %s", addition)
	c := conversation{t.graph, t.id + "-webhook", t.term}
	if err := c.add(ctx, addition); err != nil {
		return err
	}
	t.term.note("the webhook arrives twice, while no worker is running")
	if err := errors.Join(t.shop.SendWebhook(ctx, "5"), t.shop.SendWebhook(ctx, "5")); err != nil {
		return err
	}
	return t.work(ctx, "webhook", "", graph.Done)
}

func (t tour) unknownEmail(ctx context.Context) error {
	t.shop.Fail(shop.Emails, shop.LoseReply)
	return t.work(ctx, "email", "Email me the receipt for order 3.", graph.Done)
}

func (t tour) job(thread, say string, want graph.Status) job {
	return job{Store: t.store, ShopURL: t.shop.URL, Thread: t.id + "-" + thread, Say: say, Want: want}
}

func (t tour) work(ctx context.Context, thread, say string, want graph.Status) error {
	worker, err := spawn(ctx, t.job(thread, say, want), t.term.out)
	if err != nil {
		return err
	}
	return worker.Wait()
}

// audit counts requests as well as records, since the shop would turn a second
// refund down, and so hide that one was sent.
func (t tour) audit(ctx context.Context) error {
	t.term.line("")
	t.term.line("The shop's own counts:")
	t.term.line("  %-8s %9s %9s %9s", "", "requests", "recorded", "expected")
	var wrong []error
	for _, row := range []struct {
		route shop.Route
		want  int
	}{{shop.Refunds, 4}, {shop.Emails, 2}, {shop.Tickets, 1}} {
		recorded, err := t.shop.Recorded(ctx, row.route)
		if err != nil {
			return err
		}
		requests, verdict := t.shop.Requests(row.route), "ok"
		if requests != row.want || recorded != row.want {
			verdict = "WRONG"
			wrong = append(wrong, fmt.Errorf("the shop's count of %ss is wrong", row.route))
		}
		t.term.line("  %-8s %9d %9d %9d  %s", row.route+"s", requests, recorded, row.want, verdict)
	}
	if len(wrong) == 0 {
		t.term.line("")
		t.term.line("Nothing was lost, and nothing was sent twice. Run with -chat to try it yourself.")
	}
	return errors.Join(wrong...)
}
