package graph

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/dispatch"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/internal/timetable"
)

// maxFiringDelay is the longest wait before a firing that has failed is tried again.
const maxFiringDelay = 5 * time.Minute

// driveSchedule is Drive for the mailbox of a schedule.
func (g *Graph[S]) driveSchedule(ctx context.Context, id string) (Snapshot[S], error) {
	snap := Snapshot[S]{Thread: id, Graph: g.graph}
	if g.store == nil {
		return snap, errNoStore
	}
	s, row, err := session.Claim(ctx, g.store, id, g.lease, true)
	if err != nil {
		return snap, inSchedule(scheduleName(id), plain(err))
	}
	defer s.Close()
	return snap, inSchedule(scheduleName(id), g.fireIfDue(ctx, &scheduleBox{s, row.Inbox}))
}

// attendSchedule is Attend for the mailbox of a schedule.
func (g *Graph[S]) attendSchedule(ctx context.Context, id string) error {
	_, err := g.driveSchedule(ctx, id)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrMismatch) { // it has been removed since it was due
		return nil
	}
	return err
}

// workSchedule is work for the mailbox of a schedule.
func (g *Graph[S]) workSchedule(ctx context.Context, job *dispatch.Job) {
	c := g.adopt(ctx, job)
	defer c.Close()
	err := g.fireIfDue(ctx, &scheduleBox{c.Session, job.Inbox})
	if err != nil && ctx.Err() == nil {
		c.Snooze(job.Setback(), job.Inbox)
		g.report(ctx, job.ID, inSchedule(scheduleName(job.ID), err))
	}
}

func (g *Graph[S]) report(ctx context.Context, thread string, err error) {
	e := Event{Kind: RunStopped, Time: time.Now(), Graph: g.graph, Thread: thread, Status: Failed, Err: err}
	if g.settings.Listeners.Any() {
		g.settings.Listeners.Notify(ctx, e)
	} else {
		Log(nil)(ctx, e)
	}
}

// fireIfDue enqueues a schedule's latest firing, and only then moves the schedule on. After a
// crash between the two, the firing is enqueued again under the same request id.
func (g *Graph[S]) fireIfDue(ctx context.Context, box *scheduleBox) error {
	if err := box.check(g.Threads); err != nil {
		return err
	}
	m := box.current()
	due, err := session.ReadMail(ctx, g.store, checkpoint.MailQuery{Threads: []string{m.Thread}, Due: true})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(due, func(d checkpoint.Message) bool { return d.ID == m.ID }) {
		return box.park(ctx, m.Wake)
	}
	l, err := journal.ReadLetter(m)
	if err != nil {
		return err
	}
	if l.Schedule == nil {
		return errScheduleDamaged
	}

	name := scheduleName(m.Thread)
	wake, failure := g.fire(ctx, name, l.Schedule, m.Wake)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var problem string
	if failure != nil {
		problem = failure.Error()
		g.report(ctx, m.Thread, inSchedule(name, failure))
	}
	if problem == l.Schedule.Problem {
		return box.park(ctx, wake)
	}
	l.Schedule.Problem = problem
	return box.replace(ctx, l, wake)
}

// fire enqueues the latest firing of a schedule that was due at a time. It returns when the
// schedule is next due, also beside an error.
func (g *Graph[S]) fire(ctx context.Context, name string, s *journal.Schedule, due time.Time) (wake time.Time, err error) {
	now := time.Now()
	if now.Before(due) { // the store's clock is ahead
		now = due
	}
	times, err := timetable.Parse(s.Cron, s.Zone)
	if err != nil {
		return now.Add(time.Minute), err
	}
	at, next := times.Last(now), times.Next(now)
	err = g.enqueueFiring(ctx, name+"@"+at.Format(time.RFC3339), s)
	retry := now.Add(min(now.Sub(at)+time.Second, maxFiringDelay))
	if err != nil && retry.Before(next) {
		return retry, err
	}
	return next, err
}

func (g *Graph[S]) enqueueFiring(ctx context.Context, request string, s *journal.Schedule) (err error) {
	turn := s.Turn
	if s.JSON != nil {
		turn.Input, err = state.Conform(g.core.Codec.Shape(), json.RawMessage(s.JSON))
		if err != nil {
			return fmt.Errorf("the input does not fit the graph's state: %w", err)
		}
	}
	thread := cmp.Or(s.Thread, request)
	_, err = g.enqueue(ctx, thread, &turn, &runConfig{request: request, anyInput: true, labels: turn.Labels})
	if err != nil {
		return fmt.Errorf("thread %q: %w", thread, err)
	}
	return nil
}
