package engine

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Ask returns the answer to q, or why there is none.
func Ask[T any](ctx context.Context, id string, q journal.Question) (T, error) {
	var zero T
	codec, err := CodecFor[T](id)
	if err != nil {
		return zero, err
	}
	q.Shape, q.At = codec.Shape(), Now()
	c, err := begin(ctx, journal.KindAsk, id)
	if err != nil {
		return zero, err
	}
	var about *journal.Call
	if s := c.served(ctx); s != nil && s.attempt == c.attempt {
		about = &s.Call.Call
	}
	var answer T
	err = c.edit(func(tx session.Tx) error {
		return c.ask(tx, q, about, func(data []byte) (err error) {
			answer, err = Decode(codec, data, id)
			return err
		})
	})
	if decide.AsHalt(err) != nil {
		return zero, c.leave(err)
	}
	return answer, err // an expiry is stored already
}

// ask passes the answer to accept, or returns why there is none.
func (c call) ask(tx session.Tx, q journal.Question, about *journal.Call, accept func([]byte) error) error {
	s := c.s
	if s.Question == nil || !bytes.Equal(s.Question.Payload, q.Payload) {
		c.pose(tx, q, about)
	} else if s.Asking() && s.Question.Overdue(Now()) {
		closeInTime(tx, s)
	}
	takeSignal(tx, s)
	switch {
	case s.Question.Expired:
		return fmt.Errorf("question %q: %w", s.Name, decide.ErrExpired)
	case s.Done:
		err := accept(s.Value)
		if err == nil || q.Signal != "" { // a signal is not asked for again, and must not vanish
			return err
		}
		c.pose(tx, q, about) // an answer that its type's own decoder refuses is no answer
	}
	return &decide.Halt{Waiting: true, Wake: s.Question.Expires}
}

// pose opens q, in place of any question that the call asked before.
func (c call) pose(tx session.Tx, q journal.Question, about *journal.Call) {
	q.ID = tx.ScopeKey(c.s)
	if old := c.s.Question; old != nil {
		q.ID = tx.Key(old.ID)
	}
	tx.Record(&journal.Ask{Scope: c.s.ID, Question: q, Path: c.s.Path(), Call: about})
}

// closeInTime ends a question whose time has passed: with what was posted before that, or as expired.
func closeInTime(tx session.Tx, s *journal.Scope) {
	takeSignal(tx, s)
	for _, l := range tx.Mail() {
		if l.Reply != nil && l.Reply.Question == s.Question.ID {
			Apply(tx, decide.Deliver(tx.Thread, l, nil, false, Now()))
		}
	}
	if s.Asking() {
		tx.Record(&journal.Answer{At: Now(), Scope: s.ID, Expired: true, Path: s.Path()})
	}
}

// Sleep returns a halt until d has passed since the visit first called it.
func Sleep(ctx context.Context, id string, d time.Duration) error {
	c, err := begin(ctx, journal.KindSleep, id)
	if err != nil {
		return err
	}
	return c.leave(c.edit(func(tx session.Tx) error {
		first := c.s.Wake == 0 && d > 0
		if first {
			tx.Record(&journal.Pause{Scope: c.s.ID, Wake: After(d)})
		}
		if first || Now() < c.s.Wake {
			return &decide.Halt{Wake: c.s.Wake}
		}
		return nil
	}))
}

// Payload returns what the question with this id showed, if the visit has asked it.
func Payload(ctx context.Context, id string) (payload []byte, asked bool) {
	View(ctx, func(r Running) {
		if s := r.Scope.Child(journal.KindAsk, id); s != nil && s.Question != nil {
			payload, asked = bytes.Clone(s.Question.Payload), true
		}
	})
	return payload, asked
}
