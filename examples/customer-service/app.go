package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// lease is how long a killed process keeps its threads on PostgreSQL or Redis.
// SQLite notices the death at once.
const lease = 5 * time.Second

func compile(store checkpoint.Store, model llm.Model, shopURL string, opts ...graph.CompileOption) (*graph.Graph[Case], error) {
	return support(model, desk{shop.Client{URL: shopURL}, bankTimeout}).Compile(store, append(opts, graph.Lease(lease))...)
}

// conversation drives one thread, and shows it in a terminal.
type conversation struct {
	graph  *graph.Graph[Case]
	thread string
	term   *terminal
}

// say starts a turn. It gives up any earlier turn that could not be finished.
func (c conversation) say(ctx context.Context, text string) (graph.Snapshot[Case], error) {
	return c.drive(ctx, func(ctx context.Context) (graph.Snapshot[Case], error) {
		return c.graph.Run(ctx, c.thread, func(s *Case) {
			s.Messages = append(s.Messages, llm.User(text))
		}, graph.Supersede(), graph.Watch(c.term.event))
	})
}

// postscript marks a message that was written before the last one was answered.
const postscript = "P.S. "

// add gives the turn in hand another message, which the model reads before it next replies.
// It works from any process, whoever is driving the thread.
func (c conversation) add(ctx context.Context, text string) error {
	_, err := c.graph.Enqueue(ctx, c.thread, func(s *Case) {
		s.Messages = append(s.Messages, llm.User(postscript+text))
	}, graph.Steer())
	return err
}

// finish drives the thread while it awaits a webhook, or has an addition that came too late
// to join its turn. A server leaves this to Work.
func (c conversation) finish(ctx context.Context, snap graph.Snapshot[Case]) (graph.Snapshot[Case], error) {
	for {
		mail, err := c.graph.Mail(ctx, c.thread)
		if err != nil {
			return snap, err
		}
		added := slices.ContainsFunc(mail, func(m graph.Mail) bool { return m.Kind == graph.MailSteer })
		if len(snap.Awaiting) == 0 && (snap.Status != graph.Done || !added) {
			return snap, nil
		}
		time.Sleep(50 * time.Millisecond)
		snap, err = c.drive(ctx, func(ctx context.Context) (graph.Snapshot[Case], error) {
			return c.graph.Drive(ctx, c.thread, graph.Watch(c.term.event))
		})
		if err != nil {
			return snap, err
		}
	}
}

// resume goes on from the last commit.
func (c conversation) resume(ctx context.Context, opts ...graph.RunOption) (graph.Snapshot[Case], error) {
	return c.drive(ctx, func(ctx context.Context) (graph.Snapshot[Case], error) {
		return c.graph.Resume(ctx, c.thread, append(opts, graph.Watch(c.term.event))...)
	})
}

// decide answers the question that the run is waiting on.
func (c conversation) decide(ctx context.Context, q graph.Question, approve bool) (graph.Snapshot[Case], error) {
	return c.resume(ctx, graph.Answer(q.ID, node.Decision{Approve: approve}))
}

// drive waits out the lease of a process that has died, and any long backoff.
func (c conversation) drive(ctx context.Context, run func(context.Context) (graph.Snapshot[Case], error)) (snap graph.Snapshot[Case], err error) {
	const pause = 250 * time.Millisecond
	err = resilience.Retry{
		Attempts: int(2 * lease / pause), Base: pause, Max: pause,
		If: func(err error) bool { return errors.Is(err, graph.ErrBusy) },
	}.Do(ctx, func(ctx context.Context) error {
		snap, err = run(ctx)
		return err
	})
	if err == nil && snap.Status == graph.Sleeping {
		select {
		case <-time.After(time.Until(snap.Wake)):
			return c.resume(ctx)
		case <-ctx.Done():
			return snap, ctx.Err()
		}
	}
	if err == nil {
		c.term.outcome(snap)
	}
	return snap, err
}
