package graph

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// MailKind is the sort of a Mail.
type MailKind string

// The kinds of mail that can wait.
const (
	MailTurn       MailKind = "turn"
	MailSteer      MailKind = "steer"
	MailSignal     MailKind = "signal"
	MailUnreadable MailKind = "unreadable"
)

// Mail is something that a thread has accepted, and has not yet applied.
type Mail struct {
	Thread    string          `json:"thread"`
	Request   string          `json:"request"` // what Withdraw takes
	Kind      MailKind        `json:"kind"`
	Name      string          `json:"name,omitempty"`  // of a signal
	Value     json.RawMessage `json:"value,omitempty"` // of a signal, or a turn's input
	Posted    time.Time       `json:"posted"`
	NotBefore time.Time       `json:"not_before,omitzero"`
	Problem   string          `json:"problem,omitempty"` // why a node that awaits it has not taken it
	Meta      []byte          `json:"meta,omitempty"`    // from its Terms
}

// viewMail returns the turns and signals that wait. Other letters do not for long.
func viewMail(thread string, t *journal.Thread, letters []*journal.Letter) (list []Mail) {
	signal := func(s journal.Signal, value json.RawMessage) {
		m := Mail{Thread: thread, Request: s.Request, Kind: MailSignal, Name: s.Name, Value: value, Posted: journal.Time(s.Posted)}
		if err := decide.Misfit(t, s.Name, value); err != nil {
			m.Problem = err.Error()
		}
		list = append(list, m)
	}
	for _, s := range t.Offered {
		value, _ := state.JSON(s.Value) // the bytes passed a checksum, and are only shown here
		signal(s, value)
	}
	for _, l := range letters {
		m := Mail{Thread: thread, Request: l.Request, Posted: journal.Time(l.Posted)}
		_, noted := t.Noted[l.ID]
		switch {
		case noted, l.Turn != nil && t.Seen(l.Request): // a repeat
		case l.Signal != nil && decide.Misaddressed(t, l):
			m.Kind, m.Name, m.Problem = MailSignal, l.Signal.Name, ErrWrongOwner.Error()
			list = append(list, m)
		case l.Signal != nil:
			signal(journal.Signal{Request: l.Request, Name: l.Signal.Name, Posted: l.Posted}, l.Signal.Value)
		case l.Turn != nil:
			m.Kind, m.NotBefore, m.Meta = MailTurn, journal.Time(l.Turn.NotBefore), l.Turn.Meta
			if l.Turn.Steer {
				m.Kind = MailSteer
			}
			m.Value, _ = state.JSON(l.Turn.Input)
			list = append(list, m)
		case l.Unreadable():
			m.Kind = MailUnreadable
			list = append(list, m)
		}
	}
	return list
}

// letters returns a thread's mailbox.
func (ts *Threads) letters(ctx context.Context, thread string) ([]*journal.Letter, error) {
	if err := ts.check(thread); err != nil {
		return nil, err
	}
	messages, err := session.ReadMail(ctx, ts.store, checkpoint.MailQuery{Threads: []string{thread}})
	if err != nil {
		return nil, err
	}
	letters := make([]*journal.Letter, len(messages))
	for i, m := range messages {
		letters[i], err = journal.ReadLetter(m)
		if err != nil {
			return nil, err
		}
	}
	return letters, nil
}

// look returns a thread, which is empty if it has not begun, and its mail. The mail is read
// first, so a letter that is applied meanwhile is in both, and never in neither.
func (ts *Threads) look(ctx context.Context, thread string) (*journal.Thread, []*journal.Letter, error) {
	letters, err := ts.letters(ctx, thread)
	if err != nil {
		return nil, nil, err
	}
	t, err := ts.load(ctx, thread)
	if errors.Is(err, ErrNotFound) {
		return journal.New(), letters, nil
	}
	return t, letters, err
}

// Mail returns the turns and signals that wait for a thread, which need not have begun.
func (ts *Threads) Mail(ctx context.Context, thread string) ([]Mail, error) {
	t, letters, err := ts.look(ctx, thread)
	if err != nil {
		return nil, engine.InThread(thread, err)
	}
	return viewMail(thread, t, letters), nil
}

// Undelivered returns the signals for threads that have not begun, and have no turn queued.
// A worker removes each after 30 days.
func (ts *Threads) Undelivered(ctx context.Context) (list []Mail, err error) {
	if ts.store == nil {
		return nil, errNoStore
	}
	for q := (checkpoint.MailQuery{Limit: 1}); ; {
		next, err := ts.store.Mail(ctx, q)
		if len(next) == 0 {
			return list, err
		}
		q.AfterThread, q.AfterSeq = next[0].Thread, math.MaxInt64
		_, err = ts.row(ctx, q.AfterThread)
		if !errors.Is(err, ErrNotFound) || ts.graph != "" && cmp.Or(next[0].Graph, ts.graph) != ts.graph {
			continue
		}
		mail, err := ts.Mail(ctx, q.AfterThread)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(mail, func(m Mail) bool { return m.Kind != MailSignal }) {
			list = append(list, mail...)
		}
	}
}

// Withdraw removes the turn or the signal with this request id from a thread's mail, even
// while the thread is being driven. It returns ErrNotFound if none waits, and
// checkpoint.ErrConflict if it was applied first.
func (ts *Threads) Withdraw(ctx context.Context, thread, request string) error {
	return engine.InThread(thread, ts.withdraw(ctx, thread, request))
}

func (ts *Threads) withdraw(ctx context.Context, thread, request string) error {
	mail, err := ts.Mail(ctx, thread)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(mail, func(m Mail) bool { return m.Request == request })
	if i < 0 {
		return fmt.Errorf("request %q: %w among the mail that waits", request, ErrNotFound)
	}
	if err := ts.deliver(ctx, thread, &journal.Letter{ID: "withdraw/" + rand.Text(), Withdraw: &request}); err != nil {
		return err
	}
	t, _, err := ts.look(ctx, thread)
	if err != nil {
		return err
	}
	receipt := t.Receipt(request)
	mark, noted := t.Noted[journal.Signal{Request: request, Name: mail[i].Name}.ID()]
	if mail[i].Kind == MailSignal && noted && mark != decide.Withdrawn || mail[i].Kind != MailSignal && receipt != nil && receipt.Run != 0 {
		return fmt.Errorf("%w: request %q has been applied", checkpoint.ErrConflict, request)
	}
	return nil
}

// Signal sends a thread a value, which its next Await of this name takes. It is kept whether
// it comes early or late, even before the thread has begun. The value is anything that
// encodes as JSON. With a RequestID, a repeat of that name is dropped, and with an OwnerLabel, another
// owner's thread refuses it.
func (ts *Threads) Signal(ctx context.Context, thread, name string, value any, opts ...RunOption) error {
	cfg, err := newRunConfig(methodSignal, opts)
	if err == nil {
		err = checkName("the signal's name", name)
	}
	if err != nil {
		return engine.InThread(thread, err)
	}
	data, err := engine.CheckSize(json.Marshal(value))
	if err != nil {
		return engine.InThread(thread, fmt.Errorf("%w: signal %q: %w", checkpoint.ErrInvalid, name, err))
	}
	request := cmp.Or(cfg.request, rand.Text())
	id := journal.Signal{Request: request, Name: name}.ID()
	l := &journal.Letter{ID: id, Request: request, Owner: cfg.labels[OwnerLabel], Signal: &journal.Signal{Name: name, Value: data}}
	_, err = ts.post(ctx, thread, l)
	return engine.InThread(thread, err)
}

// Await pauses the run, as Waiting, until the thread has a Signal of this name whose value fits
// T. The node returns Await's error, and when it runs again, Await returns the value. Each
// Await takes the next such signal. With Expires, it returns ErrExpired if none comes in time.
//
// Signals outlive turns, so put the subject in the name, as in "paid:order-7".
func Await[T any](ctx context.Context, name string, opts ...AskOption) (T, error) {
	var q journal.Question
	for _, opt := range opts {
		opt(&q)
	}
	err := checkName("the signal's name", name)
	if q.ForUser || q.Fields != nil {
		err = fmt.Errorf("%w: Await takes no option but Expires", checkpoint.ErrInvalid)
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return engine.Await[T](ctx, name, q)
}

// post adds l to a thread's mailbox, and returns the letter that waits there under its ID.
func (ts *Threads) post(ctx context.Context, thread string, l *journal.Letter) (*journal.Letter, error) {
	if err := ts.check(thread); err != nil {
		return nil, err
	}
	body, err := l.Encode()
	if err != nil {
		return nil, err
	}
	m := checkpoint.Message{Thread: thread, ID: l.ID, Graph: ts.graph, Owner: l.Owner, Body: body, Urgent: l.Turn == nil && l.Signal == nil}
	if l.Turn != nil {
		m.Opens, m.Wake, m.Urgent = true, journal.Time(l.Turn.NotBefore), l.Turn.Replies != nil
	}
	var stored checkpoint.Message
	err = session.Retry().Do(ctx, func(ctx context.Context) (err error) {
		stored, err = ts.store.Post(ctx, m)
		return err
	})
	if errors.Is(err, checkpoint.ErrConflict) {
		return nil, ts.whose(ctx, m)
	} else if err != nil {
		return nil, err
	}
	return journal.ReadLetter(stored)
}

// whose says why a thread has refused a message that names a graph and an owner.
func (ts *Threads) whose(ctx context.Context, m checkpoint.Message) error {
	if _, err := ts.row(ctx, m.Thread); errors.Is(err, ErrMismatch) {
		return err
	}
	letters, _ := ts.letters(ctx, m.Thread) // the refusal stands without them
	if i := slices.IndexFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil }); i >= 0 {
		if err := ts.owns(letters[i].Graph); err != nil {
			return err
		}
	}
	return ErrWrongOwner
}

// deliver posts l, and returns once it has been delivered, here or by the thread's driver.
// If ctx ends first, it still stands.
func (ts *Threads) deliver(ctx context.Context, thread string, l *journal.Letter) error {
	changed, stop := ts.hub.Changes(thread)
	defer stop()
	var posted time.Time
	var pause time.Duration
	for {
		// Posting again adds nothing, but reaches a driver that had not yet begun to listen.
		// It is a change too, so only the clock may prompt it.
		if time.Since(posted) >= pause {
			if _, err := ts.post(ctx, thread, l); err != nil {
				return err
			}
			posted, pause = time.Now(), min(pause+5*time.Millisecond, lookEvery)
		}
		if err := ts.sortMail(ctx, thread); !errors.Is(err, ErrBusy) {
			return err
		}
		if !awaitChange(ctx, changed, pause) {
			return engine.Ended(ctx)
		}
		letters, err := ts.letters(ctx, thread)
		if !slices.ContainsFunc(letters, func(waiting *journal.Letter) bool { return waiting.ID == l.ID }) {
			return err
		}
	}
}

// sortMail delivers what can be of a thread's mail without driving it.
func (ts *Threads) sortMail(ctx context.Context, thread string) error {
	c, err := ts.claimThread(ctx, thread, true)
	if err == nil {
		c.Close()
	}
	return err
}

// lookEvery is how often one who waits for a thread reads it, with no notice.
const lookEvery = 250 * time.Millisecond

// awaitChange returns after a change or d, and reports false if ctx has ended.
func awaitChange(ctx context.Context, changed <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-changed:
	case <-timer.C:
	case <-ctx.Done():
		return false
	}
	return true
}
