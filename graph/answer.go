package graph

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// Every answer goes through the mailbox, under its question's id, even from one who holds the
// lease. That is where the first of two is told from the second.

type answer struct {
	id    string
	value any
}

func replyID(question string) string { return "answer/" + question }

func errAnswered(question string) error {
	return fmt.Errorf("%w: %q was answered, replaced or never asked", ErrNoQuestion, question)
}

// replies checks answers against the questions that are open, and have no answer in the mail.
func replies(t *journal.Thread, letters []*journal.Letter, answers []answer) ([]journal.Reply, error) {
	open := map[string]*journal.Scope{}
	for s := range t.Root.Current() {
		if s.Asking() && !decide.Awaiting(s) {
			open[s.Question.ID] = s
		}
	}
	for _, l := range letters {
		for _, r := range l.Replies() {
			delete(open, r.Question)
		}
	}
	var list []journal.Reply
	for _, a := range answers {
		if a.id == "" && len(open) > 1 {
			return nil, fmt.Errorf("%w: %d are open, so the answer needs an id", ErrNoQuestion, len(open))
		}
		for only := range open {
			a.id = cmp.Or(a.id, only)
			break
		}
		s := open[a.id]
		if s == nil {
			return nil, errAnswered(a.id)
		}
		if s.Question.Overdue(engine.Now()) {
			return nil, fmt.Errorf("question %q: %w", s.Name, ErrExpired)
		}
		value, err := conform(s.Question, a.value)
		if err != nil {
			return nil, fmt.Errorf("%w: the answer to question %q: %w", checkpoint.ErrInvalid, s.Name, err)
		}
		delete(open, a.id)
		list = append(list, journal.Reply{Question: a.id, Value: value})
	}
	return list, nil
}

// conform returns an answer as it is stored.
func conform(q *journal.Question, answer any) ([]byte, error) {
	value, err := engine.CheckSize(state.Conform(q.Shape, answer))
	if err != nil || q.Fields == nil {
		return value, err
	}
	shown, err := state.JSON(value)
	if err != nil {
		return nil, err
	}
	return value, Question{Fields: q.Fields}.CheckFields(shown)
}

// postFirst posts l, and returns it as it is stored, or lost if another has its ID.
func (ts *Threads) postFirst(ctx context.Context, thread string, l *journal.Letter, lost error) (*journal.Letter, error) {
	l.Mark = rand.Text()
	waiting, err := ts.post(ctx, thread, l)
	if err == nil && waiting.Mark != l.Mark {
		return nil, lost
	}
	return waiting, err
}

// answer posts checked answers to the claimed thread, and records them.
func (c *claim) answer(ctx context.Context, list []journal.Reply) error {
	letters := make([]*journal.Letter, len(list))
	for i, r := range list {
		var err error
		letters[i], err = c.ts.postFirst(ctx, c.ID(), &journal.Letter{ID: replyID(r.Question), Reply: &r}, errAnswered(r.Question))
		if err != nil {
			return err
		}
	}
	var expired bool
	c.With(func(tx session.Tx) {
		for _, l := range letters {
			stored := engine.Apply(tx, decide.Deliver(tx.Thread, l, nil, false, engine.Now()))
			expired = expired || !stored
		}
	})
	if expired {
		return ErrExpired
	}
	return nil
}

// Answer stores the answer to a question, as the run option of that name does, and leaves
// the run for Work or Resume to go on with. It works while the thread is being driven. Of two
// answers to one question, the second gets ErrNoQuestion.
func (ts *Threads) Answer(ctx context.Context, thread, question string, value any) error {
	answers := []answer{{question, value}}
	err := ts.change(ctx, thread, func(c *claim) ([]journal.Op, error) {
		list, err := replies(c.thread, c.mail(), answers)
		if err == nil {
			err = c.answer(ctx, list)
		}
		if err == nil {
			err = c.Commit()
		}
		return nil, err
	})
	if errors.Is(err, ErrBusy) {
		err = ts.answerByMail(ctx, thread, answers)
	}
	return engine.InThread(thread, err)
}

func (ts *Threads) answerByMail(ctx context.Context, thread string, answers []answer) error {
	t, letters, err := ts.look(ctx, thread)
	if err != nil {
		return err
	}
	list, err := replies(t, letters, answers)
	if err != nil {
		return err
	}
	lost := errAnswered(list[0].Question)
	l, err := ts.postFirst(ctx, thread, &journal.Letter{ID: replyID(list[0].Question), Reply: &list[0]}, lost)
	if err != nil {
		return err
	}
	return ts.confirm(ctx, thread, l, lost)
}

// confirm returns lost unless l has been or will be applied. An earlier letter with its ID may
// have come and gone since the thread was read.
func (ts *Threads) confirm(ctx context.Context, thread string, l *journal.Letter, lost error) error {
	t, err := ts.load(ctx, thread)
	if err != nil {
		return fmt.Errorf("it is stored, but whether it came first cannot be read: %w", err)
	}
	if t.Noted[l.ID] == l.Mark || decide.Deliver(t, l, nil, false, engine.Now()).Ops != nil {
		return nil
	}
	return lost
}
