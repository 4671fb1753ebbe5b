package journal

import (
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
	if snapshot, ok := op.(*Snapshot); ok {
		return t.restore1(snapshot)
	}
	switch op := op.(type) {
	case *Send:
		if op.Intent != nil {
			op.Call, op.Intent.intent1 = t.toolCall1(op.Intent, t.scopes[op.Scope], op.Key), intent1{}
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

// A write tool's effect had an id of this form, and this in its path.
var (
	toolID1   = regexp.MustCompile(`^[0-9a-f]{24}(-\d+)?$`)
	toolItem1 = regexp.MustCompile(`^(?:.*/)?(calls-[0-9a-f]{24}\[\d+\])/[^/]+$`)
)

// toolCall1 returns the tool call that an effect is, if it is one, and marks it so. Its
// scope is nil if that has ended.
func (t *Thread) toolCall1(i *Intent, s *Scope, key string) *Call {
	item := toolItem1.FindStringSubmatch(i.Path)
	if item == nil || !toolID1.MatchString(i.ID) {
		return nil
	}
	codec, _ := state.For[json.RawMessage]() // a type that can be stored
	arguments, err := codec.Decode(i.Input)
	if err != nil {
		return nil
	}
	i.Tool = true
	if s != nil && s.Parent != nil {
		key = t.ScopeKey(s.Parent)
	}
	return &Call{ID: key, Ref: item[1], Tool: i.Name, Digests: []string{Digest(*arguments)}}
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
// failed, and otherwise the child graphs that are unfinished or beside a failure.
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
}

func (t *Thread) restore1(op *Snapshot) error {
	if err := op.apply(t); err != nil {
		return err
	}
	run := t.Run
	t.Run.Turn, t.Run.run1 = run.Number, run1{}
	children, calls := map[string]*Scope{}, map[string]*Scope{}
	for s := range t.Root.All() {
		calls[s.Effect] = s
		if s.Kind == KindVisit {
			s.Planned = t.Head
		} else if s.Kind == KindCall && s != t.Root {
			children[t.ScopeKey(s)] = s
		}
	}
	for _, e := range t.Ledger {
		e.Made, e.Turn = e.Run, e.Run
		if e.Status == EffectSucceeded {
			t.Writes++
		}
		e.Order = t.Writes
		t.serve(e, t.toolCall1(&e.Intent, calls[e.Key], e.Key))

		holder := t.Root
		for _, key := range slices.Backward(e.Intent.Within) {
			holder = cmp.Or(children[key], holder)
		}
		current := e.Run == run.Number
		if current || run.inherits(e) {
			holder.Holds = append(holder.Holds, e.Key)
		}
		carriedOn := !current && run.Since != 0 && e.Run >= run.Since
		dropped := run.Dropped && e.Intent.Within != nil && holder == t.Root
		if e.Orphan || carriedOn || current && (dropped || t.Status == Cancelled) {
			t.release([]*Effect{e}, max(t.HeadAt, e.Updated))
		}
		if e.Adopted {
			t.claim(e, nil)
		}
		e.effect1, e.Intent.intent1 = effect1{}, intent1{}
	}
	return nil
}
