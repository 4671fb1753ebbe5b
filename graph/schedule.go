package graph

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
	"github.com/belay-go/belay/internal/timetable"
)

// Schedule says when to enqueue a turn, and where.
type Schedule struct {
	// Name is unique in the store. Each firing's request id is the name, "@", and its time in UTC.
	Name string `json:"name"`
	// Cron has five fields, as in "30 9 * * MON-FRI", or is a word such as "@daily".
	Cron string `json:"cron"`
	// Zone is an IANA name such as "Europe/Berlin", or empty for UTC. A time that its clocks skip
	// fires as they jump, and one that they show twice fires the first time.
	Zone string `json:"zone,omitempty"`
	// Thread takes every firing. If it is empty, each has a new thread, whose id is its request id.
	Thread string `json:"thread,omitempty"`
}

// ScheduleStatus is a schedule as it is stored.
type ScheduleStatus struct {
	Schedule
	Graph   string          `json:"graph"`
	Owner   string          `json:"owner,omitempty"`
	Input   json.RawMessage `json:"input,omitempty"`
	Paused  bool            `json:"paused"`
	Next    time.Time       `json:"next,omitzero"`     // when it fires, or tries again
	Problem string          `json:"problem,omitempty"` // why its latest firing could not be enqueued
}

// Schedule stores a schedule, which any worker of the graph fires by enqueuing input with
// these options. Each firing happens once, and its effects are its own, as with RepeatEffects.
// Of those that no worker was there for, only the latest runs.
//
// A schedule of the same name is replaced, but stays paused or due if it was, so a program can
// call Schedule whenever it starts. Its graph and owner cannot change.
func (g *Graph[S]) Schedule(ctx context.Context, s Schedule, input func(*S), opts ...RunOption) error {
	cfg, err := g.configure(methodSchedule, opts)
	if err != nil {
		return inSchedule(s.Name, err)
	}
	turn, err := g.newTurn(input, cfg)
	if err != nil {
		return inSchedule(s.Name, err)
	}
	return inSchedule(s.Name, g.putSchedule(ctx, g.graph, s, turn, nil))
}

// ScheduleJSON is Graph.Schedule for a program without the graph's types. The input, which may
// be nil, is a state as JSON. If that does not fit, the schedule has a Problem once it is due.
func (ts *Threads) ScheduleJSON(ctx context.Context, graph string, s Schedule, input json.RawMessage, labels map[string]string) error {
	if input != nil && !json.Valid(input) {
		return inSchedule(s.Name, fmt.Errorf("%w: the input is not JSON", checkpoint.ErrInvalid))
	}
	if err := cmp.Or(checkName("the graph's name", graph), ts.owns(graph), checkLabels(labels)); err != nil {
		return inSchedule(s.Name, err)
	}
	return inSchedule(s.Name, ts.putSchedule(ctx, graph, s, &journal.Turn{Labels: labels}, input))
}

func (ts *Threads) putSchedule(ctx context.Context, graph string, s Schedule, turn *journal.Turn, input json.RawMessage) error {
	times, err := timetable.Parse(s.Cron, s.Zone)
	if err != nil {
		return fmt.Errorf("%w: %w", checkpoint.ErrInvalid, err)
	}
	turn.Repeats = true
	if s.Thread != "" {
		if err := ts.bindToThread(ctx, graph, s.Thread, turn); err != nil {
			return err
		}
	}
	box, err := ts.claimSchedule(ctx, s.Name)
	if err != nil {
		return err
	}
	defer box.Close()

	l := &journal.Letter{
		Graph: graph, Owner: turn.Labels[OwnerLabel],
		Schedule: &journal.Schedule{Cron: s.Cron, Zone: s.Zone, Thread: s.Thread, Turn: *turn, JSON: input},
	}
	wake := times.Next(time.Now())
	if len(box.messages) == 0 {
		return box.replace(ctx, l, wake)
	}
	old, err := readSchedule(box.current())
	switch {
	case err != nil:
		return err
	case old.Graph != l.Graph:
		return fmt.Errorf("%w: the name is taken by a schedule of graph %q", checkpoint.ErrConflict, old.Graph)
	case old.Owner != l.Owner:
		return fmt.Errorf("%w: the name is taken by a schedule with another owner", checkpoint.ErrConflict)
	case old.Paused || old.Cron == s.Cron && old.Zone == s.Zone:
		wake = box.current().Wake
	}
	return box.replace(ctx, l, wake)
}

// bindToThread refuses a thread that would refuse the turn. It gives the turn the thread's
// owner, so that the schedule is erased with it.
func (ts *Threads) bindToThread(ctx context.Context, graph, thread string, turn *journal.Turn) error {
	first, err := ts.firstTurn(ctx, thread)
	if err != nil {
		return fmt.Errorf("thread %q: %w", thread, err)
	}
	row, err := newThreads(ts.store, graph, ts.lease).row(ctx, thread)
	if first != nil && errors.Is(err, ErrNotFound) { // which fixes the owner as a run would
		row.Labels, err = first.Turn.Labels, nil
	}
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return fmt.Errorf("thread %q: %w", thread, err)
	}
	if err := (&runConfig{labels: turn.Labels}).checkOwner(row.Labels); err != nil {
		return fmt.Errorf("thread %q: %w", thread, err)
	}
	if owner, ok := row.Labels[OwnerLabel]; ok {
		turn.Labels = merged(turn.Labels, map[string]string{OwnerLabel: owner})
	}
	return nil
}

// firstTurn returns the oldest turn in a thread's mail, or nil.
func (ts *Threads) firstTurn(ctx context.Context, thread string) (*journal.Letter, error) {
	letters, err := ts.letters(ctx, thread)
	for _, l := range letters {
		if l.Turn != nil {
			return l, nil
		}
	}
	return nil, err
}

// Schedules returns the schedules, in order of name.
func (ts *Threads) Schedules(ctx context.Context) (list []ScheduleStatus, _ error) {
	if ts.store == nil {
		return nil, errNoStore
	}
	messages, err := session.ReadMail(ctx, ts.store, checkpoint.MailQuery{Prefix: schedulePrefix})
	if err != nil {
		return nil, err
	}
	for i, m := range messages {
		replaced := i+1 < len(messages) && messages[i+1].Thread == m.Thread
		if replaced || ts.owns(m.Graph) != nil {
			continue
		}
		s, err := readSchedule(m)
		if err != nil {
			return nil, inSchedule(scheduleName(m.Thread), err)
		}
		list = append(list, s)
	}
	return list, nil
}

func readSchedule(m checkpoint.Message) (ScheduleStatus, error) {
	l, err := journal.ReadLetter(m)
	if err != nil {
		return ScheduleStatus{}, err
	}
	stored := cmp.Or(l.Schedule, &journal.Schedule{Problem: errScheduleDamaged.Error()})
	s := ScheduleStatus{
		Schedule: Schedule{Name: scheduleName(m.Thread), Cron: stored.Cron, Zone: stored.Zone, Thread: stored.Thread},
		Graph:    m.Graph, Owner: m.Owner, Input: stored.JSON, Paused: m.Wake.Equal(checkpoint.Never()), Problem: stored.Problem,
	}
	if stored.Turn.Input != nil {
		s.Input, _ = state.JSON(stored.Turn.Input) // it is only shown here
	}
	if !s.Paused {
		s.Next = m.Wake
	}
	return s, nil
}

// PauseSchedule stops a schedule from firing. The turns that it has enqueued stay.
func (ts *Threads) PauseSchedule(ctx context.Context, name string) error {
	return ts.changeSchedule(ctx, name, func(box *scheduleBox) error { return box.park(ctx, checkpoint.Never()) })
}

// ResumeSchedule lets a paused schedule fire again, from its next time on.
func (ts *Threads) ResumeSchedule(ctx context.Context, name string) error {
	return ts.changeSchedule(ctx, name, func(box *scheduleBox) error {
		s, err := readSchedule(box.current())
		if err != nil || !s.Paused {
			return err
		}
		times, err := timetable.Parse(s.Cron, s.Zone)
		if err != nil {
			return err
		}
		return box.park(ctx, times.Next(time.Now()))
	})
}

// RemoveSchedule removes a schedule. The turns that it has enqueued stay.
func (ts *Threads) RemoveSchedule(ctx context.Context, name string) error {
	return ts.changeSchedule(ctx, name, func(box *scheduleBox) error { return box.Delete(ctx, box.messages) })
}

func (ts *Threads) changeSchedule(ctx context.Context, name string, change func(*scheduleBox) error) error {
	box, err := ts.claimSchedule(ctx, name)
	if err != nil {
		return inSchedule(name, err)
	}
	defer box.Close()
	if err := box.check(ts); err != nil {
		return inSchedule(name, err)
	}
	return inSchedule(name, change(box))
}

func inSchedule(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("schedule %q: %w", name, err)
}

func merged(labels, more map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, labels)
	maps.Copy(all, more)
	return all
}
