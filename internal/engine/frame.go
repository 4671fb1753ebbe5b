package engine

import (
	"cmp"
	"fmt"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/internal/state"
)

// defaultStepLimit is how many steps a run takes unless told otherwise.
const defaultStepLimit = 10_000

// A frame runs the steps of one graph: the thread's own, or a child.
type frame[S any] struct {
	g *Graph[S]
	a *attempt
	master[S]
}

// outcome is what a visit hands to the end of its step.
type outcome struct {
	delta   []byte
	next    []string
	failure *journal.Failure // if next is a fallback
}

// run takes steps until the graph ends, halts or fails.
func (f *frame[S]) run() error {
	s := f.a.scope
	for {
		var visits []*journal.Scope
		var held, mail bool
		f.a.d.readMail()
		var steps, limit int
		f.a.d.session.With(func(tx session.Tx) {
			visits, held, steps = s.Children, s.Frame.Hold, s.Frame.Step
			mail = len(tx.Mail()) > 0
			limit = cmp.Or(tx.Run.Limits.Steps, defaultStepLimit)
		})
		switch {
		case held:
			return &decide.Halt{Waiting: true}
		case len(visits) == 0:
			return nil
		case steps >= limit:
			return f.blame(visits[0], 0, fmt.Errorf("%w: %d steps; resume with a higher StepLimit to go on", decide.ErrStepLimit, limit))
		}
		if mail && !f.isChild() {
			if err := f.steer(visits); err != nil {
				return err
			}
		}
		if err := f.step(visits); err != nil {
			return err
		}
	}
}

func (f *frame[S]) isChild() bool { return f.a.parent != nil }

func (f *frame[S]) step(visits []*journal.Scope) error {
	if len(visits) == 1 {
		out, err := f.visit(visits[0], true)
		if err != nil {
			return err
		}
		return f.commit(visits, []outcome{out}, out.delta)
	}
	outs := make([]outcome, len(visits))
	for {
		h, _, failure := decide.Gather(f.a.d.activity.parallel(len(visits), f.g.Parallel, func(i int) (err error) {
			outs[i], err = f.visit(visits[i], false)
			return err
		}))
		switch {
		case h == nil && failure == nil:
			return f.merge(visits, outs)
		case h == nil, failure != nil && h.Pause() && !f.isChild():
			return failure
		case !h.Due(Now()):
			return h
		}
	}
}

func (f *frame[S]) merge(visits []*journal.Scope, outs []outcome) error {
	changes := make([]state.Change, len(visits))
	for i, v := range visits {
		changes[i] = state.Change{Node: f.g.ByName[v.Name].Name, Delta: outs[i].delta}
	}
	delta, err := CheckSize(f.g.Codec.Merge(f.state, changes, f.g.Rules))
	if err != nil {
		return err
	}
	return f.commit(visits, outs, delta)
}

// commit stores a step's change together with what follows it.
func (f *frame[S]) commit(visits []*journal.Scope, outs []outcome, delta []byte) error {
	d, s := f.a.d, f.a.scope
	var room struct { // so that a step from one node to one other allocates once
		op       journal.Step
		ran      [1]string
		triggers [1]journal.Trigger
	}
	room.op = journal.Step{At: Now(), Scope: s.ID, Delta: delta, Ran: room.ran[:0]}
	op, triggers := &room.op, room.triggers[:0]
	for i, v := range visits {
		if v.Name != Start {
			op.Ran = append(op.Ran, f.g.ByName[v.Name].Name)
		}
		for _, name := range outs[i].next {
			triggers = append(triggers, journal.Trigger{Node: name, Cause: outs[i].failure})
		}
	}

	var last, large bool
	var head int64
	err := f.a.edit(func(tx session.Tx) error {
		op.Number = s.Frame.Step + min(len(op.Ran), 1)
		op.Plan = f.g.plan(append(triggers, s.Frame.Joins...), op.Ran, tx.Run.Limits, f.isChild())
		if !f.isChild() {
			op.Prev = tx.Head
			last = len(op.Plan.Next) == 0 && !op.Plan.Hold
			d.root.closed = last
		}
		large = s.Frame.Size() > largeState
		tx.Record(decide.GoOn(tx.Thread, s, op.At)...)
		tx.Record(op)
		d.tick(tx)
		head = tx.Head
		return nil
	})
	if err != nil {
		return err
	}
	applied := func() error { return f.apply(delta) }
	if large && len(op.Plan.Next) > 0 {
		applied = f.applyAhead(delta)
	}
	err = cmp.Or(f.flush(last), applied())
	f.a.heartbeat()
	if err == nil && d.listening {
		if len(visits) == 1 {
			f.finished(visits[0], outs[0])
		}
		f.checkpointed(op.Number, head, delta, journal.Nodes(op.Plan.Next))
	}
	return err
}

// flush makes a step durable. The run's end shares the commit of its last.
func (f *frame[S]) flush(last bool) error {
	d := f.a.d
	if !last {
		return d.flush()
	}
	d.finish(nil)
	if d.outcome != nil {
		return &decide.Halt{Stop: d.outcome}
	}
	return nil
}

func (f *frame[S]) checkpointed(step int, head int64, delta []byte, next []string) {
	e := Event{Kind: Checkpointed, Step: step, Checkpoint: head, Next: next, delta: delta}
	if f.a.d.hooks.Watch != nil {
		e.Data = f.copy()
	}
	f.a.d.emit(f.a, f.a.scope, e)
}

// blame names the node and attempt in err, or in the unknown outcome that it is.
func (f *frame[S]) blame(v *journal.Scope, attempt int, err error) error {
	at := Error{Thread: f.a.d.session.ID(), Node: v.Path(), Attempt: attempt}
	h := decide.AsHalt(err)
	if h == nil {
		return Locate(err, at)
	}
	located := *h
	located.Unknown = Locate(h.Unknown, at)
	return &located
}
