package graph

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// schedulePrefix starts the ids of the mailboxes that hold schedules, which no thread may have.
const schedulePrefix = "belay:schedule:"

// maxScheduleName leaves room in an id for the prefix, or for a firing's time.
const maxScheduleName = 400

var errScheduleDamaged = fmt.Errorf("%w: store the schedule again, or remove it", checkpoint.ErrDamaged)

func isSchedule(thread string) bool { return strings.HasPrefix(thread, schedulePrefix) }

func scheduleName(thread string) string { return strings.TrimPrefix(thread, schedulePrefix) }

// A scheduleBox is the leased mailbox of one schedule. The schedule is its newest message, whose
// Wake is the next firing, so the store finds it due as it would a thread. Older messages are
// left by a replacement that was interrupted.
type scheduleBox struct {
	*session.Session
	messages []checkpoint.Message
}

// claimSchedule waits for the lease, which others hold only for a moment.
func (ts *Threads) claimSchedule(ctx context.Context, name string) (*scheduleBox, error) {
	if ts.store == nil {
		return nil, errNoStore
	}
	if len(name) > maxScheduleName {
		return nil, fmt.Errorf("%w: its name is %d bytes long, and the limit is %d", checkpoint.ErrInvalid, len(name), maxScheduleName)
	}
	if err := checkName("its name", name); err != nil {
		return nil, err
	}
	if isSchedule(name) { // which would start the ids of its threads
		return nil, fmt.Errorf("%w: names that start with %q are reserved", checkpoint.ErrInvalid, schedulePrefix)
	}
	s, row, err := ts.claimWhenFree(ctx, schedulePrefix+name, func() error { return nil })
	if err != nil {
		return nil, err
	}
	return &scheduleBox{s, row.Inbox}, nil
}

// claimWhenFree waits for a lease, and calls whileBusy each time that someone else has it.
func (ts *Threads) claimWhenFree(ctx context.Context, thread string, whileBusy func() error) (*session.Session, checkpoint.Thread, error) {
	for n := 1; ; n++ {
		s, row, err := session.Claim(ctx, ts.store, thread, ts.lease, true)
		if !errors.Is(err, ErrBusy) {
			return s, row, err
		}
		if err := whileBusy(); err != nil {
			return nil, row, err
		}
		if !awaitChange(ctx, nil, min(time.Duration(n)*5*time.Millisecond, lookEvery)) {
			return nil, row, engine.Ended(ctx)
		}
	}
}

// check returns an error unless the box holds a schedule that ts may touch.
func (b *scheduleBox) check(ts *Threads) error {
	if len(b.messages) == 0 {
		return ErrNotFound
	}
	return ts.owns(b.current().Graph)
}

func (b *scheduleBox) current() checkpoint.Message { return b.messages[len(b.messages)-1] }

// replace makes l the schedule, which is next due at wake.
func (b *scheduleBox) replace(ctx context.Context, l *journal.Letter, wake time.Time) error {
	body, err := engine.CheckSize(l.Encode())
	if err != nil {
		return err
	}
	m := checkpoint.Message{Thread: b.ID(), ID: rand.Text(), Graph: l.Graph, Owner: l.Owner, Opens: true, Wake: wake, Body: body}
	err = session.Retry().Do(ctx, func(ctx context.Context) error {
		_, err := b.Store().Post(ctx, m)
		return err
	})
	if err != nil {
		return err
	}
	b.messages = append(b.messages, m)
	return b.park(ctx, wake)
}

// park makes the schedule next due at wake, and drops the older messages.
func (b *scheduleBox) park(ctx context.Context, wake time.Time) error {
	w := checkpoint.Write{Park: map[string]time.Time{b.current().ID: wake}}
	for _, m := range b.messages[:len(b.messages)-1] {
		w.Ack = append(w.Ack, m.ID)
	}
	return b.Amend(ctx, w)
}
