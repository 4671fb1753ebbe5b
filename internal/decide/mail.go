package decide

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/state"
)

// SignalLifetime is how long a signal waits for a thread that has not begun.
const SignalLifetime = 30 * 24 * time.Hour

// Withdrawn is the Mark of a signal that was.
const Withdrawn = "withdrawn"

// Delivery is what to do about one letter. The zero value leaves it waiting.
type Delivery struct {
	Ops    []journal.Op
	Acks   []*journal.Letter // in the commit of Ops
	Cancel bool              // the run must end first
	Refuse error             // drop the turn, for this reason
}

func consume(l *journal.Letter, ops ...journal.Op) Delivery {
	return Delivery{Ops: ops, Acks: []*journal.Letter{l}}
}

// Deliver returns what l, which is one of mail, does to t. That is all but begin or join a
// run, which takes the state's type. While nodes are busy, answers and signals wait.
func Deliver(t *journal.Thread, l *journal.Letter, mail []*journal.Letter, busy bool, now int64) Delivery {
	_, repeated := t.Noted[l.ID]
	switch {
	case l.Turn != nil:
		return deliverTurn(t, l, now)
	case repeated:
		return consume(l)
	case l.Cancel != nil && *l.Cancel >= t.Run.Begun && !t.Status.Finished():
		return Delivery{Cancel: true}
	case l.Cancel != nil:
		return consume(l)
	case l.Withdraw != nil:
		d := Withdraw(t, *l.Withdraw, mail, now)
		d.Acks = append(d.Acks, l)
		return d
	case l.Finding != nil:
		return deliverFinding(t, l, busy)
	case busy:
		return Delivery{}
	case l.Reply != nil:
		return deliverReply(t, l, now)
	case l.Signal != nil:
		return deliverSignal(t, l, mail, now)
	}
	return Delivery{}
}

func note(l *journal.Letter) journal.Op { return &journal.Note{ID: l.ID, Mark: l.Mark} }

func deliverFinding(t *journal.Thread, l *journal.Letter, busy bool) Delivery {
	e := t.Effect(l.Finding.Outcome.Key)
	switch {
	case !Awaited(t, *l.Finding):
		return consume(l)
	case e.Status == journal.EffectPending && busy:
		return Delivery{}
	}
	return consume(l, append(Settled(t, &l.Finding.Outcome), note(l))...)
}

func deliverReply(t *journal.Thread, l *journal.Letter, now int64) Delivery {
	op := Reply(t, *l.Reply, l.Posted)
	if op == nil {
		return consume(l)
	}
	return consume(l, append(withAnswer(t, op, now), note(l))...)
}

// Reply returns the operation that stores an answer which was given at a time, or nil if
// its question was not open then.
func Reply(t *journal.Thread, r journal.Reply, at int64) *journal.Answer {
	for s := range t.Root.Current() {
		if s.Asking() && s.Question.ID == r.Question && !s.Question.Overdue(at) {
			return &journal.Answer{At: at, Scope: s.ID, Value: r.Value, Path: s.Path()}
		}
	}
	return nil
}

// withAnswer returns op, with what lets a run that was Waiting go on.
func withAnswer(t *journal.Thread, op *journal.Answer, now int64) []journal.Op {
	if t.Status == journal.Waiting {
		return []journal.Op{op, &journal.Stop{At: now, Status: journal.Running}}
	}
	return []journal.Op{op}
}

// stray reports whether nothing shows that t will ever begin, and so its signals expire.
func stray(t *journal.Thread, mail []*journal.Letter) bool {
	return t.Status == "" && !slices.ContainsFunc(mail, func(l *journal.Letter) bool { return l.Turn != nil })
}

func deliverSignal(t *journal.Thread, l *journal.Letter, mail []*journal.Letter, now int64) Delivery {
	if stray(t, mail) && span(l.Posted, now) >= SignalLifetime {
		return consume(l)
	}
	for s := range t.Root.Current() {
		if d := TakeSignal(t, s, l); d.Ops != nil {
			return consume(l, append(withAnswer(t, d.Ops[0].(*journal.Answer), now), note(l))...)
		}
	}
	return Delivery{}
}

// Awaiting reports whether s is an Await that has no signal yet.
func Awaiting(s *journal.Scope) bool { return s.Asking() && s.Question.Signal != "" }

// TakeSignal returns the delivery of l to s, if s awaits it and it fits.
func TakeSignal(t *journal.Thread, s *journal.Scope, l *journal.Letter) Delivery {
	if l.Signal == nil || Misaddressed(t, l) {
		return Delivery{}
	}
	signal := journal.Signal{Request: l.Request, Name: l.Signal.Name, Posted: l.Posted}
	if op, _ := take(s, signal, l.Signal.Value); op != nil {
		return consume(l, op, note(l))
	}
	return Delivery{}
}

// Misaddressed reports whether a signal names an owner other than t's, as one that came
// before t began can.
func Misaddressed(t *journal.Thread, l *journal.Letter) bool {
	return t.Status != "" && l.Owner != "" && l.Owner != t.Labels[checkpoint.OwnerLabel]
}

// TakeOffered returns the operation by which s takes a signal that is on offer again, or nil.
func TakeOffered(t *journal.Thread, s *journal.Scope) journal.Op {
	for _, signal := range t.Offered {
		value, _ := state.JSON(signal.Value) // no value fits nothing
		if op, _ := take(s, signal, value); op != nil {
			return op
		}
	}
	return nil
}

// take returns nil if s does not await the signal, and also why if its value does not fit.
func take(s *journal.Scope, signal journal.Signal, value json.RawMessage) (*journal.Answer, error) {
	if !Awaiting(s) || s.Question.Signal != signal.Name || s.Question.Overdue(signal.Posted) {
		return nil, nil
	}
	data, err := state.Conform(s.Question.Shape, value)
	if err != nil {
		return nil, err
	}
	signal.Value = nil // the answer has it
	return &journal.Answer{At: max(signal.Posted, s.Question.At), Scope: s.ID, Value: data, Path: s.Path(), Signal: &signal}, nil
}

// Misfit returns why a node that awaits a signal of this name does not take this value.
func Misfit(t *journal.Thread, name string, value json.RawMessage) error {
	for s := range t.Root.Current() {
		if _, err := take(s, journal.Signal{Name: name}, value); err != nil {
			return err
		}
	}
	return nil
}

// Withdraw removes the waiting turns and signals with this request id.
func Withdraw(t *journal.Thread, request string, mail []*journal.Letter, now int64) (d Delivery) {
	for _, l := range mail {
		if l.Request != request || l.Withdraw != nil {
			continue
		}
		d.Acks = append(d.Acks, l)
		if l.Turn != nil {
			d.Ops = append(d.Ops, Drop(t, l, nil, now)...)
		} else if l.Signal != nil && t.Status != "" {
			d.Ops = append(d.Ops, &journal.Note{ID: l.ID, Mark: Withdrawn})
		}
	}
	for _, s := range t.Offered {
		if s.Request == request {
			d.Ops = append(d.Ops, &journal.Offer{Withdraws: []string{s.ID()}}, &journal.Note{ID: s.ID(), Mark: Withdrawn})
		}
	}
	return d
}

// Wakes returns when each of the letters that wait should next make t due, as a
// session.Sorter does.
func Wakes(t *journal.Thread, mail []*journal.Letter, now int64) map[string]int64 {
	wakes, next := make(map[string]int64, len(mail)), NextTurn(t, mail, now)
	for _, l := range mail {
		wake := journal.Never()
		switch d := Deliver(t, l, mail, false, now); {
		case t.Status == journal.Running: // which is due by itself, and its driver has seen them
		case l == next || d.Acks != nil || d.Cancel || d.Refuse != nil:
			wake = 0
		case l.Turn != nil && l.Turn.NotBefore > now:
			wake = l.Turn.NotBefore
		case l.Signal != nil && stray(t, mail):
			wake = After(l.Posted, SignalLifetime)
		}
		wakes[l.ID] = wake
	}
	return wakes
}

// unfit refuses a turn that raced with the one that fixed its thread's graph and owner, or
// whose labels the store would refuse.
func unfit(t *journal.Thread, l *journal.Letter) error {
	owner, named := l.Turn.Labels[checkpoint.OwnerLabel]
	switch {
	case t.Status == "":
		return nil
	case named && owner != t.Labels[checkpoint.OwnerLabel]:
		return ErrWrongOwner
	case l.Graph != t.Graph:
		return ErrMismatch
	}
	labels := len(t.Labels)
	for key := range l.Turn.Labels {
		if _, has := t.Labels[key]; !has {
			labels++
		}
	}
	if labels > checkpoint.MaxLabels {
		return fmt.Errorf("%w: the thread would have %d labels, and the limit is %d", checkpoint.ErrInvalid, labels, checkpoint.MaxLabels)
	}
	return nil
}
