package journal

import (
	"cmp"
	"maps"
	"slices"
)

// Begin starts a run, with its input. It is a checkpoint.
type Begin struct {
	At      int64             `cbor:"1,keyasint"`
	Prev    int64             `cbor:"2,keyasint,omitempty"`
	Delta   []byte            `cbor:"3,keyasint,omitempty"`
	Plan    Plan              `cbor:"4,keyasint"`
	Request string            `cbor:"5,keyasint,omitempty"`
	Limits  Limits            `cbor:"6,keyasint,omitempty"`
	Labels  map[string]string `cbor:"7,keyasint,omitempty"`
	Nonce   string            `cbor:"8,keyasint,omitempty"` // with Graph, on the first run only
	Graph   string            `cbor:"9,keyasint,omitempty"`
	Edges   []Edge            `cbor:"10,keyasint,omitempty"` // when they have changed
	Repeats bool              `cbor:"11,keyasint,omitempty"`
}

func (*Begin) code() code { return codeBegin }

func (op *Begin) apply(t *Thread) error {
	if op.Nonce != "" {
		t.Nonce, t.Graph = op.Nonce, op.Graph
	}
	if op.Edges != nil {
		t.Edges = op.Edges
	}
	t.label(op.Labels)
	t.newRun(Run{Request: op.Request, Limits: op.Limits, Repeats: op.Repeats})
	if op.Request != "" {
		if t.Inputs == nil {
			t.Inputs = map[string]int64{}
		}
		t.Inputs[op.Request] = t.Seq
	}
	t.Root.Frame.Step = 0
	t.Root.Frame.change(op.Delta)
	return t.advance(t.Root, op.Plan, op.At)
}

func (t *Thread) label(labels map[string]string) {
	if len(labels) > 0 {
		merged := maps.Clone(labels)
		for k, v := range t.Labels {
			if _, set := merged[k]; !set {
				merged[k] = v
			}
		}
		t.Labels = merged
	}
}

// newRun closes the current run, cancelling it if it is unfinished.
func (t *Thread) newRun(r Run) {
	ended := Request{Head: cmp.Or(t.Run.End, t.Head), Status: Cancelled}
	if t.Status == Done {
		ended.Status = Done
	}
	if t.Run.Request != "" {
		if t.Requests == nil {
			t.Requests = map[string]Request{}
		}
		t.Requests[t.Run.Request] = ended
	}
	t.rest(Stop{At: t.HeadAt, Status: ended.Status})
	for _, receipt := range t.current() {
		receipt.Ended = new(ended)
	}
	t.abandon(t.Root)
	t.Root.Holds, t.Root.Taken = nil, nil
	r.Number, r.Begun = t.Run.Number+1, t.Seq
	r.Turn = cmp.Or(r.Turn, r.Number)
	t.Run = r
	t.drive()
}

func (t *Thread) drive() {
	t.Status, t.Driving, t.Wake, t.Failure = Running, true, 0, nil
	t.Drives++
}

// Drive says that a driver goes on with the run.
type Drive struct {
	Grant  bool              `cbor:"1,keyasint,omitempty"` // fresh attempts and a fresh budget
	Pass   bool              `cbor:"2,keyasint,omitempty"` // the breakpoints that hold the run
	Rouse  bool              `cbor:"3,keyasint,omitempty"` // run paused nodes again
	Limits *Limits           `cbor:"4,keyasint,omitempty"`
	Labels map[string]string `cbor:"5,keyasint,omitempty"`
}

func (*Drive) code() code { return codeDrive }

func (op *Drive) apply(t *Thread) error {
	t.sequel(max(t.Wake, t.HeadAt))
	t.drive()
	t.label(op.Labels)
	if op.Limits != nil {
		t.Run.Limits = *op.Limits
	}
	if op.Grant {
		t.Run.Retries, t.Run.Active, t.Run.Overtime = 0, 0, false
		t.grant(t.Root, false)
	}
	for s := range t.Root.All() {
		if op.Pass && s.Frame != nil && s.Frame.Hold {
			s.Frame.Hold = false
			unpause(s)
		}
		if op.Rouse {
			s.Paused = false
		}
	}
	return nil
}

// grant gives fresh attempts to all that has failed at or below s, except to a
// call whose error was handled, and built on by a later call that got anywhere.
func (t *Thread) grant(s *Scope, built bool) {
	t.reset(s)
	s.Crashes = 0
	for _, c := range slices.Backward(s.Children) {
		e := t.Effect(c.Effect)
		nowhere := len(c.Children) == 0 && (c.Final || c.Kind == KindTry || e != nil && e.Status == EffectFailed) && c.Frame == nil
		if !c.Kept || c.Returned || !built {
			t.grant(c, built && !c.Returned)
		}
		built = built || !nowhere && c.Kind != KindVisit && c.Kind != KindItem // which run side by side
	}
}

func (t *Thread) reset(s *Scope) {
	if !s.Routed {
		s.Failures, s.Failure, s.Final, s.RetryAt = 0, nil, false, 0
	}
	if s.Kept { // it is to go on after all
		for _, e := range t.Held(s) {
			t.claim(e, nil)
		}
	}
	s.Kept, s.Returned = false, false
	if e := t.Effect(s.Effect); e != nil {
		e.Tries, e.RetryAt = 0, 0
	}
}

func unpause(s *Scope) {
	for ; s != nil; s = s.Parent {
		s.Paused = false
	}
}

// Stop says that the driver left, and how.
type Stop struct {
	At      int64    `cbor:"1,keyasint"`
	Status  Status   `cbor:"2,keyasint"`
	Wake    int64    `cbor:"3,keyasint,omitempty"`
	Failure *Failure `cbor:"4,keyasint,omitempty"`
}

func (*Stop) code() code { return codeStop }

func (op *Stop) apply(t *Thread) error {
	if op.Status == Cancelled {
		t.keepCause()
	}
	if op.Status == Running {
		t.sequel(op.At)
	}
	t.Status, t.Driving, t.Wake, t.Failure = op.Status, false, op.Wake, op.Failure
	if op.Status != Running && op.Status != Sleeping {
		t.rest(*op)
	}
	if op.Status.Finished() {
		t.Run.End = t.Head
	}
	if op.Status == Cancelled {
		t.abandon(t.Root)
		t.Root.Frame.Joins, t.Root.Frame.Hold = nil, false
	}
	return nil
}

// Crash says that the driver before left without a Stop.
type Crash struct {
	At   int64 `cbor:"1,keyasint"`
	Gone bool  `cbor:"2,keyasint,omitempty"` // it is certain to be sending nothing
}

func (*Crash) code() code { return codeCrash }

func (op *Crash) apply(t *Thread) error {
	t.Driving = false
	for _, v := range t.Root.Children {
		if !v.Routed && !v.Final && !v.Asleep(op.At) && v.RetryAt <= op.At {
			v.Crashes++
		}
	}
	// A node that is an effect has finished once that has succeeded. As its result,
	// the change follows any edit or migration of the state.
	for v := range t.Root.All() {
		if v.Kind == KindVisit && len(v.Children) == 1 {
			if e := t.Effect(v.Children[0].Effect); e != nil && e.Intent.IsNode() && e.Status == EffectSucceeded {
				t.finish(v, e.Result)
			}
		}
	}
	for _, e := range t.Ledger {
		if e.Status == EffectPending {
			e.Status, e.Doubt, e.Updated = EffectUnknown, true, op.At
			e.Failure = &Failure{Message: "its driver was lost while sending it", Coded: true}
			if op.Gone {
				e.Deadline = 0
			}
		}
	}
	return nil
}

// Edit changes a frame's state from outside. For the top graph it is a checkpoint.
type Edit struct {
	At      int64            `cbor:"1,keyasint"`
	Prev    int64            `cbor:"2,keyasint,omitempty"`
	Scope   int64            `cbor:"3,keyasint,omitempty"`
	Base    []byte           `cbor:"4,keyasint,omitempty"` // if set, the whole new state
	Delta   []byte           `cbor:"5,keyasint,omitempty"`
	Results map[int64][]byte `cbor:"6,keyasint,omitempty"` // the saved visits' changes, made to fit
	Step    int              `cbor:"7,keyasint,omitempty"`
	Next    []string         `cbor:"8,keyasint,omitempty"`
}

func (*Edit) code() code { return codeEdit }

func (op *Edit) apply(t *Thread) error {
	s, err := t.frame(op.Scope)
	if err != nil {
		return err
	}
	if op.Base != nil {
		s.Frame.reset(op.Base)
	}
	s.Frame.change(op.Delta)
	for _, v := range s.Children {
		if delta, ok := op.Results[v.ID]; ok {
			v.Value = delta
		}
	}
	for c := range s.All() {
		c.Paused = false
	}
	if s == t.Root {
		t.Head, t.HeadAt = t.Seq, op.At
	}
	return nil
}

// Fork starts a run from an earlier checkpoint, Prev. It is a checkpoint.
type Fork struct {
	At         int64    `cbor:"1,keyasint"`
	Prev       int64    `cbor:"2,keyasint"`
	Base       []byte   `cbor:"3,keyasint,omitempty"` // with Whole
	Delta      []byte   `cbor:"4,keyasint,omitempty"` // else, how the state differs from the newest
	Plan       Plan     `cbor:"5,keyasint"`
	Step       int      `cbor:"6,keyasint,omitempty"`
	Visited    []string `cbor:"7,keyasint,omitempty"`
	Request    string   `cbor:"8,keyasint,omitempty"`
	Limits     Limits   `cbor:"9,keyasint,omitempty"`
	Whole      bool     `cbor:"10,keyasint,omitempty"` // Base is the state, even if it is empty
	Turn       int      `cbor:"14,keyasint,omitempty"` // that it continues, if it does
	Repeats    bool     `cbor:"15,keyasint,omitempty"`
	Holds      []string `cbor:"16,keyasint,omitempty"` // the effects that it takes as its own past
	Releases   []string `cbor:"17,keyasint,omitempty"` // those that are unclaimed from here, held or not
	Questioned []Call   `cbor:"24,keyasint,omitempty"` // in the turn that it continues
	Closes     []string `cbor:"25,keyasint,omitempty"` // the unclaimed effects that, in its past, a finished turn holds
	Taken      []Signal `cbor:"20,keyasint,omitempty"` // the signals of its own past
	Steered    bool     `cbor:"30,keyasint,omitempty"` // as its first visits were
	Planned    int64    `cbor:"26,keyasint,omitempty"` // the record that first decided on its visits, if that is not Prev
	run1
}

func (*Fork) code() code { return codeFork }

func (op *Fork) apply(t *Thread) error {
	held, heldErr := t.effectsOf(op.Holds)
	released, releasedErr := t.effectsOf(op.Releases)
	closed, closedErr := t.effectsOf(op.Closes)
	if err := cmp.Or(heldErr, releasedErr, closedErr); err != nil {
		return err
	}
	t.newRun(Run{Request: op.Request, Limits: op.Limits, Visited: slices.Clip(op.Visited), Turn: op.Turn, Repeats: op.Repeats})
	t.Root.Holds, t.Root.Taken = slices.Clip(op.Holds), slices.Clip(op.Taken)
	t.Run.Questioned = slices.Clip(op.Questioned)
	for _, signal := range op.Taken {
		t.unoffer(signal.ID())
	}
	if op.Turn != 0 {
		for _, e := range held {
			t.claim(e, nil)
		}
	}
	t.release(released, op.At)
	for _, e := range closed {
		t.index.claim(e)
		e.Unclaimed = 0
	}

	t.Root.Frame.Step = op.Step
	if op.Whole {
		t.Root.Frame.reset(op.Base)
	}
	t.Root.Frame.change(op.Delta)
	err := t.advance(t.Root, op.Plan, op.At)
	for _, v := range t.Root.Children {
		v.Planned, v.Steered = cmp.Or(op.Planned, op.Prev), op.Steered
	}
	return err
}

// Spend adds to one of the run's counters.
type Spend struct {
	Name   string `cbor:"1,keyasint"`
	Amount int64  `cbor:"2,keyasint"`
}

func (*Spend) code() code { return codeSpend }

func (op *Spend) apply(t *Thread) error {
	if t.Run.Spent == nil {
		t.Run.Spent = map[string]int64{}
	}
	t.Run.Spent[op.Name] += op.Amount
	return nil
}

// Clock says how long the run has been driven.
type Clock struct {
	Active   int64 `cbor:"1,keyasint,omitempty"`
	Overtime bool  `cbor:"2,keyasint,omitempty"`
}

func (*Clock) code() code { return codeClock }

func (op *Clock) apply(t *Thread) error {
	t.Run.Active, t.Run.Overtime = op.Active, op.Overtime
	return nil
}
