package engine

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Wakes is the session.Sorter of every thread.
func Wakes(t *journal.Thread, mail []*journal.Letter) map[string]int64 {
	return decide.Wakes(t, mail, Now())
}

// Sort delivers a thread's mail, as far as that takes no types and no nodes. It reports
// whether it has recorded anything, and whether the run must be cancelled before the rest.
func Sort(tx session.Tx, busy bool) (recorded, cancel bool) {
	for _, l := range tx.Mail() {
		if !slices.Contains(tx.Mail(), l) { // an earlier one has withdrawn it
			continue
		}
		d := decide.Deliver(tx.Thread, l, tx.Mail(), busy, Now())
		if d.Cancel {
			return recorded, true
		}
		if d.Refuse != nil {
			d = Refusal(tx.Thread, l, d.Refuse)
		}
		recorded = Apply(tx, d) || recorded
	}
	return recorded, false
}

// Refusal returns the delivery that drops a turn, with why.
func Refusal(t *journal.Thread, l *journal.Letter, why error) decide.Delivery {
	return decide.Delivery{Ops: decide.Drop(t, l, storeFailure(why, "", 0), Now()), Acks: []*journal.Letter{l}}
}

// Apply carries out a delivery, and reports whether it recorded anything.
func Apply(tx session.Tx, d decide.Delivery) bool {
	tx.Record(d.Ops...)
	tx.Ack(d.Acks...)
	return len(d.Ops) > 0
}

// Notify tells the driver that its thread has new mail. It does not block.
func (d *Driver) Notify() {
	if d.notices.Add(1) == d.noticed.Load()+1 { // else a read is about to follow
		go d.readMail()
	}
}

// readMail returns once the driver has the mail of which it has been notified.
func (d *Driver) readMail() {
	for d.noticed.Load() != d.notices.Load() {
		select {
		case d.reading <- struct{}{}:
		case <-d.over:
			return
		}
		if n := d.notices.Load(); n != d.noticed.Load() {
			messages, _ := d.session.NewMail() // after an error, the next poll has it
			d.Deliver(messages)
			d.noticed.Store(n)
		}
		<-d.reading
	}
}

// Deliver hands the driver some of its thread's mail, which may cancel the run.
func (d *Driver) Deliver(messages []checkpoint.Message) {
	var recorded, cancel bool
	_ = d.root.edit(func(tx session.Tx) error { // a run that has ended leaves its mail due
		err := tx.Receive(messages) // as does one that cannot read it
		recorded, cancel = Sort(tx, true)
		if cancel {
			d.cancel()
		}
		return err
	})
	if recorded { // someone may be waiting to hear that
		_ = d.flush() // a fault stops the driver by itself
	}
}

func (d *Driver) cancel() {
	d.cancelled = true
	d.stop(decide.ErrCancelled)
	if d.hooks.OnCancel != nil {
		d.hooks.OnCancel()
	}
}

// relieved reports whether mail has ended the halt that a run was about to stop for.
func (d *Driver) relieved(outcome error) (yes bool) {
	h := decide.AsHalt(outcome)
	if h == nil || h.Stop != nil {
		return false
	}
	d.readMail()
	_ = d.root.edit(func(tx session.Tx) error { // a run that has ended is not relieved
		recorded, cancel := Sort(tx, false)
		if cancel {
			d.cancel()
		}
		yes = !cancel && (recorded || decide.Refresh(tx.Thread, h, Now()) != h)
		return nil
	})
	return yes
}

// Overlay returns the change that a turn's input makes to a state.
func (g *Graph[S]) Overlay(current *S, turn *journal.Turn) ([]byte, error) {
	input, _, err := g.DecodeState(turn.Input, nil)
	if err != nil {
		return nil, fmt.Errorf("a queued input: %w", err)
	}
	for _, name := range turn.Append {
		had, sent := SliceField(current, name), SliceField(input, name)
		if !had.IsValid() {
			return nil, fmt.Errorf("a queued input: the state has no slice %q", name)
		}
		sent.Set(reflect.AppendSlice(had.Slice3(0, had.Len(), had.Len()), sent))
	}
	return CheckSize(g.Codec.Overlay(current, input, slices.Concat(turn.Clear, turn.Append), g.Rules))
}

// SliceField returns the slice with this name in the struct that state points to, or the zero Value.
func SliceField(state any, name string) reflect.Value {
	v := reflect.ValueOf(state).Elem()
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field, _ := v.Type().FieldByName(name)
	v, err := v.FieldByIndexErr(field.Index)
	if err != nil || v.Kind() != reflect.Slice || !v.CanSet() {
		return reflect.Value{}
	}
	return v
}

// steer lets the turns that steer join the run, before a step that has not begun.
func (f *frame[S]) steer(visits []*journal.Scope) error {
	d := f.a.d
	var steers []*journal.Letter
	d.session.With(func(tx session.Tx) { steers = decide.Steering(tx.Thread, tx.Mail(), Now()) })
	if len(steers) == 0 || !f.g.takesSteering(visits) {
		return nil
	}
	for _, l := range steers {
		delta, err := f.g.Overlay(f.state, l.Turn)
		if err != nil { // it is left to begin a turn of its own, where that can be said
			return nil
		}
		var op *journal.Edit
		var head int64
		err = f.a.commit(func(tx session.Tx) error {
			if slices.Contains(decide.Steering(tx.Thread, tx.Mail(), Now()), l) {
				op = NewEdit(tx.Root)
				op.Prev, op.Delta = tx.Head, delta
				tx.Record(op, decide.Accept(l, true))
				tx.Ack(l)
				head = tx.Head
			}
			return nil
		})
		if err == nil && op != nil {
			err = f.apply(delta)
		}
		if err != nil {
			return err
		}
		if op != nil && d.listening {
			f.checkpointed(op.Step, head, delta, op.Next)
		}
	}
	return nil
}

// takesSteering reports whether steering may join before these visits: any, unless the
// graph names the nodes that take it.
func (g *Graph[S]) takesSteering(visits []*journal.Scope) bool {
	named := slices.ContainsFunc(g.Nodes, func(n *Node[S]) bool { return n.TakesSteering })
	return !named || slices.ContainsFunc(visits, func(v *journal.Scope) bool { return g.ByName[v.Name].TakesSteering })
}

// Await returns the next signal with this name, or why there is none.
func Await[T any](ctx context.Context, name string, q journal.Question) (T, error) {
	a := current(ctx)
	if a == nil || a.number == 0 {
		var zero T
		return zero, errOutsideNode
	}
	a.d.notices.Add(1) // another process's notice may be slower than its signal
	a.d.readMail()
	var count int
	a.d.session.With(func(session.Tx) {
		if a.awaited == nil {
			a.awaited = map[string]int{}
		}
		a.awaited[name]++
		count = a.awaited[name]
	})
	q.Signal = name
	return Ask[T](ctx, "signal "+name+" #"+strconv.Itoa(count), q)
}

// takeSignal answers an Await with the first signal that fits it, if there is one.
func takeSignal(tx session.Tx, s *journal.Scope) {
	if !decide.Awaiting(s) {
		return
	}
	if op := decide.TakeOffered(tx.Thread, s); op != nil {
		tx.Record(op)
		return
	}
	for _, l := range tx.Mail() {
		if _, repeated := tx.Noted[l.ID]; !repeated && Apply(tx, decide.TakeSignal(tx.Thread, s, l)) {
			return
		}
	}
}
