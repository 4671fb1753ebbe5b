package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/belay-go/belay/internal/state"
)

// Format 1 stored less, and left the fold to infer the rest. This file makes the same
// inferences, once and for all, and turns them into the facts that later formats
// store. It follows what release 1 meant, and must not follow a change of policy.

// Fields that only format 1 wrote.
type (
	intent1 struct {
		Within []string `cbor:"8,keyasint,omitempty"` // the keys of the child graphs around it, innermost first
	}
	effect1 struct {
		Orphan  bool `cbor:"18,keyasint,omitempty"` // its visit ended while it was unsettled
		Adopted bool `cbor:"19,keyasint,omitempty"` // a later visit's call stands for the orphan
	}
	run1 struct {
		Inherits []stretch `cbor:"11,keyasint,omitempty"` // what a fork takes as its own past
		Since    int       `cbor:"12,keyasint,omitempty"` // the first of the runs that it carries on
		Dropped  bool      `cbor:"13,keyasint,omitempty"` // it gave up a child graph that may have made an effect
	}
	stretch struct {
		_          struct{} `cbor:",toarray"`
		Run, Steps int
	}
)

func (r run1) inherits(e *Effect) bool {
	return slices.ContainsFunc(r.Inherits, func(s stretch) bool { return e.Run == s.Run && e.Step <= s.Steps })
}

// apply1 applies an operation of format 1.
func (t *Thread) apply1(op Op) error {
	switch op := op.(type) {
	case *Snapshot:
		return t.restore1(op)
	case *Send:
		return t.send1(op)
	case *Link:
		if e, s := t.Effect(op.Key), t.scopes[op.Scope]; e != nil && s != nil {
			op.Call = t.toolCall1(&e.Intent, s, e.Key)
		}
	case *Fail:
		if s := t.scopes[op.Scope]; s != nil && !op.Keep {
			return cmp.Or(op.apply(t), t.afresh1(s))
		}
	case *Stop:
		if op.Status == Cancelled {
			t.release(t.Held(t.Root), op.At)
		}
	case *Fork:
		t.fork1(op)
	case *Result:
		t.finish1(op.Scope, op.Failure != nil)
	case *Finish:
		t.finish1(op.Scope, false)
	case *Step:
		t.finish1(op.Scope, false)
	}
	return op.apply(t)
}

func (t *Thread) send1(op *Send) error {
	if i := op.Intent; i != nil {
		op.Call, i.intent1 = t.toolCall1(i, t.scopes[op.Scope], op.Key), intent1{}
		t.supplant1(i)
	}
	return op.apply(t)
}

// supplant1 spends the unclaimed effect that a request would take over today. Release 1
// sent that request anew, so a later one must not get the effect in place of its own.
func (t *Thread) supplant1(i *Intent) {
	for _, e := range t.Unclaimed(i.Name, i.ID, i.Input) {
		if e.Applied() && bytes.Equal(e.Intent.Input, i.Input) {
			t.index.claim(e)
			e.Unclaimed = 0
			return
		}
	}
}

// afresh1 reopens the finished calls below s, which has failed, whose effects were
// undone from outside them.
func (t *Thread) afresh1(s *Scope) error {
	for _, c := range s.Children {
		var err error
		switch {
		case c.Kind == KindVisit:
		case (c.Done || c.Kind == KindEffect) && undoneFromOutside1(t.Held(c)):
			err = (&Reopen{Scopes: []int64{c.ID}}).apply(t)
		case c.Kind != KindCall:
			err = t.afresh1(c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func undoneFromOutside1(held []*Effect) bool {
	return slices.ContainsFunc(held, func(e *Effect) bool {
		return e.Undone && !slices.ContainsFunc(held, func(undo *Effect) bool { return undo.Intent.Undoes == e.Key })
	})
}

// A write tool's effect had an id of this form, and this in its path.
var (
	toolID1   = regexp.MustCompile(`^[0-9a-f]{24}(-\d+)?$`)
	toolItem1 = regexp.MustCompile(`^(?:.*/)?(calls-[0-9a-f]{24}\[\d+\])/[^/]+$`)
)

// toolCall1 returns the tool call in which s stands for an effect, if it is one, and marks
// the effect so. With a nil s, that is the call which made it, and has ended.
func (t *Thread) toolCall1(i *Intent, s *Scope, key string) *Call {
	if !toolID1.MatchString(i.ID) {
		return nil
	}
	path := i.Path
	if s != nil && s.Parent != nil {
		path, key = s.Path(), t.ScopeKey(s.Parent)
	}
	item := toolItem1.FindStringSubmatch(path)
	if item == nil {
		return nil
	}
	codec, _ := state.For[json.RawMessage]() // a type that can be stored
	arguments, err := codec.Decode(i.Input)
	if err != nil {
		return nil
	}
	i.Tool = true
	return &Call{ID: key, Ref: item[1], Tool: t.askedTool1(i, s, item[1]), Digests: []string{Digest(*arguments)}}
}

// askedTool1 returns the tool that the model asked for. If the effect is a backup's, that
// is the one which its call tried first.
func (t *Thread) askedTool1(i *Intent, s *Scope, ref string) string {
	if s != nil && s.Parent != nil {
		for _, c := range s.Parent.Children {
			if c.Kind == KindEffect && c.Name == EffectName(c.Label(), i.ID) {
				return c.Label()
			}
		}
	}
	for _, e := range t.Serving(t.CallID(ref)) {
		if e.Intent.ID == i.ID {
			return e.Calls[0].Tool
		}
	}
	return i.Name
}

func (t *Thread) fork1(op *Fork) {
	if !t.Status.Finished() {
		t.release(t.Held(t.Root), op.At)
	}
	for _, e := range t.Ledger {
		if op.inherits(e) {
			op.Holds = append(op.Holds, e.Key)
		}
		if op.Dropped && e.Run >= op.Since {
			op.Releases = append(op.Releases, e.Key)
		}
	}
	op.Turn, op.Repeats = op.Since, op.Since == 0
}

// finish1 releases what is given up as the scope with this id ends: all of it if it
// failed, and otherwise its unsettled effects, and the child graphs that are unfinished
// or beside a failure.
func (t *Thread) finish1(id int64, failed bool) {
	s := t.scopes[id]
	if s == nil || len(t.Ledger) == 0 {
		return
	}
	at := max(t.HeadAt, t.Ledger[len(t.Ledger)-1].Updated)
	if failed {
		t.release(t.Held(s), at)
		return
	}
	var walk func(s *Scope, spoilt bool)
	walk = func(s *Scope, spoilt bool) {
		spoilt = spoilt || slices.ContainsFunc(s.Children, func(c *Scope) bool { return c.Final })
		for _, c := range s.Children {
			if c.Frame != nil && (spoilt || len(c.Children) > 0) {
				t.release(t.Held(c), at)
			} else {
				walk(c, spoilt)
			}
		}
	}
	walk(s, false)
	for c := range s.All() {
		if e := t.Effect(c.Effect); e != nil && e.Unsettled() {
			t.release([]*Effect{e}, at)
		}
	}
}

func (t *Thread) restore1(op *Snapshot) error {
	if err := op.apply(t); err != nil {
		return err
	}
	run := t.Run
	t.Run.Turn, t.Run.run1 = run.Number, run1{}
	t.Run.Repeats = run.Inherits != nil && run.Since == 0

	children, calls := map[string]*Scope{}, map[string][]*Scope{}
	var failed []*Scope
	for s := range t.Root.All() {
		calls[s.Effect] = append(calls[s.Effect], s)
		switch {
		case s.Kind == KindVisit:
			s.Planned = t.Head
		case s.Kind == KindCall && s != t.Root:
			children[t.ScopeKey(s)] = s
		case s.Question != nil && s.Done:
			for c := s; c.Parent != nil && c.Decided == ""; c = c.Parent {
				c.Decided = s.Name
			}
		}
		if s.Final {
			failed = append(failed, s)
		}
	}
	for _, e := range t.Ledger {
		holder := t.Root
		for _, key := range slices.Backward(e.Intent.Within) {
			holder = cmp.Or(children[key], holder)
		}
		t.restoreCalls1(e, calls[e.Key])
		t.restoreClaim1(e, run, holder)
	}
	for _, s := range failed {
		if err := t.afresh1(s); err != nil {
			return err
		}
	}
	return nil
}

// restoreCalls1 finds the tool calls that e serves, given the scopes that stand for it.
func (t *Thread) restoreCalls1(e *Effect, scopes []*Scope) {
	var maker *Scope
	for _, s := range scopes {
		if s.Path() == e.Intent.Path {
			maker = s
		}
	}
	t.serve(e, t.toolCall1(&e.Intent, maker, e.Key))
	for _, s := range scopes {
		t.serve(e, t.toolCall1(&e.Intent, s, e.Key))
	}
}

// restoreClaim1 works out whose e is. Holder is the innermost graph around it that is left.
func (t *Thread) restoreClaim1(e *Effect, run Run, holder *Scope) {
	current, inherited := e.Run == run.Number, run.inherits(e)
	e.Made, e.Turn = e.Run, e.Run
	if inherited && !t.Run.Repeats {
		e.Made, e.Turn = run.Number, run.Number
	}
	if e.Status == EffectSucceeded {
		t.Writes++
	}
	e.Order = t.Writes
	if current || inherited {
		holder.Holds = append(holder.Holds, e.Key)
	}

	carriedOn := !current && !inherited && run.Since != 0 && e.Run >= run.Since
	dropped := run.Dropped && e.Intent.Within != nil && holder == t.Root
	givenUp := (current || inherited) && (dropped || t.Status == Cancelled)
	// Settling an orphan took its mark away. No other is settled once its run has ended.
	settledOrphan := e.Resolved && e.Updated > t.HeadAt && t.Status.Finished()
	t.supplant1(&e.Intent)
	if e.Orphan || settledOrphan || carriedOn || givenUp {
		t.release([]*Effect{e}, max(t.HeadAt, e.Updated))
	}
	if e.Adopted {
		t.claim(e, nil)
	}
	e.effect1, e.Intent.intent1 = effect1{}, intent1{}
}
