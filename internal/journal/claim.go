package journal

import "slices"

// Work holds the effects that it applied, took over or was told were done. When a
// scope ends, what it held passes to its parent, and so in the end to the run. An
// effect stays with its holder until a Release, and is then unclaimed until a Link or
// a Tell gives it a new one.

// Call is a tool call: something that a model asked for, and may ask for again.
type Call struct {
	ID      string   `cbor:"1,keyasint"` // the key of its scope
	Tool    string   `cbor:"2,keyasint,omitempty"`
	Digests []string `cbor:"3,keyasint,omitempty"` // of its arguments; equal calls share one
	Ref     string   `cbor:"4,keyasint,omitempty"` // by which its conversation knows it
	Outer   string   `cbor:"5,keyasint,omitempty"` // the Ref of the outermost call around it
	Since   int64    `cbor:"6,keyasint,omitempty"` // in an effect's Calls, the record that put it there
}

// Serves reports whether the call with this ID made e, or was told of it.
func (e *Effect) Serves(call string) bool {
	return slices.ContainsFunc(e.Calls, func(c Call) bool { return c.ID == call })
}

// MadeBy reports whether the call with this ID made e.
func (e *Effect) MadeBy(call string) bool { return len(e.Calls) > 0 && e.Calls[0].ID == call }

// Held returns the effects that s and all below it hold, each once.
func (t *Thread) Held(s *Scope) []*Effect {
	var held []*Effect
	seen := map[*Effect]bool{nil: true}
	add := func(e *Effect) {
		if !seen[e] {
			seen[e], held = true, append(held, e)
		}
	}
	for c := range s.All() {
		for _, key := range c.Holds {
			add(t.Effect(key))
		}
		add(t.own(c))
	}
	return held
}

// InUse reports whether e stands for a call whose caller has yet to finish.
func (t *Thread) InUse(e *Effect) bool {
	for s := range t.Root.All() {
		if s.Effect == e.Key {
			return true
		}
	}
	return false
}

// own returns the effect that s stands for, unless that stayed an earlier turn's.
func (t *Thread) own(s *Scope) *Effect {
	if e := t.Effect(s.Effect); e != nil && e.Turn == t.Run.Turn {
		return e
	}
	return nil
}

// passUp gives what s holds to its parent.
func (t *Thread) passUp(s *Scope) {
	s.Parent.Holds = append(s.Parent.Holds, s.Holds...)
	if e := t.own(s); e != nil {
		s.Parent.Holds = append(s.Parent.Holds, e.Key)
	}
}

// claim makes e the current turn's, on behalf of a call that may be nil.
func (t *Thread) claim(e *Effect, c *Call) {
	t.index.claim(e)
	e.Unclaimed, e.Turn = 0, t.Run.Turn
	t.serve(e, c)
}

func (t *Thread) serve(e *Effect, c *Call) {
	if c != nil && !e.Serves(c.ID) {
		served := *c
		served.Since = t.Seq
		e.Calls = append(e.Calls, served)
		t.index.serve(e, served)
	}
}

func (t *Thread) effectsOf(keys []string) ([]*Effect, error) {
	effects := make([]*Effect, len(keys))
	for i, key := range keys {
		effects[i] = t.Effect(key)
		if effects[i] == nil {
			return nil, damaged("it refers to an unknown effect %q", key)
		}
	}
	return effects, nil
}

// Keys returns the keys of effects.
func Keys(effects []*Effect) []string {
	var keys []string
	for _, e := range effects {
		keys = append(keys, e.Key)
	}
	return keys
}

// Release says that the work which held these effects was abandoned.
type Release struct {
	At   int64    `cbor:"1,keyasint"`
	Keys []string `cbor:"2,keyasint"`
}

func (*Release) code() code { return codeRelease }

func (op *Release) apply(t *Thread) error {
	effects, err := t.effectsOf(op.Keys)
	t.release(effects, op.At)
	return err
}

func (t *Thread) release(effects []*Effect, at int64) {
	for _, e := range effects {
		if e.Unclaimed == 0 {
			t.index.release(e)
		}
		if e.Unsettled() && !e.Inherited {
			e.Inherited = true
			t.index.inherited = append(t.index.inherited, e)
		}
		e.Unclaimed = at
	}
}

// Link makes a call stand for an effect that is already in the ledger. It takes over
// one that is unclaimed or unsettled.
type Link struct {
	Scope int64  `cbor:"1,keyasint"`
	Key   string `cbor:"2,keyasint"`
	Call  *Call  `cbor:"3,keyasint,omitempty"`
}

func (*Link) code() code { return codeLink }

func (op *Link) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	e := t.Effect(op.Key)
	if e == nil {
		return damaged("it refers to an unknown effect %q", op.Key)
	}
	if e.Unsettled() { // it may yet be sent from here
		e.Run, e.Step, e.Seq = t.Run.Number, t.Root.Frame.Step+1, t.Seq
	}
	if e.Unsettled() || e.Unclaimed != 0 {
		t.claim(e, op.Call)
	}
	s.Effect = op.Key
	mark(s)
	return nil
}

// Tell answers a tool call with earlier effects, in place of running it. The call
// then holds those that were applied.
type Tell struct {
	Scope int64    `cbor:"1,keyasint"`
	Call  Call     `cbor:"2,keyasint"`
	Keys  []string `cbor:"3,keyasint"`
	Aside bool     `cbor:"4,keyasint,omitempty"` // they may be only parts of a call, and stay whose they are
}

func (*Tell) code() code { return codeTell }

func (op *Tell) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	effects, err := t.effectsOf(op.Keys)
	for _, e := range effects {
		switch {
		case e.Status == EffectInDoubt:
			e.TurnedAway = true
			t.serve(e, &op.Call)
		case op.Aside:
			t.serve(e, &op.Call)
		default:
			t.claim(e, &op.Call)
			s.Holds = append(s.Holds, e.Key)
		}
	}
	return err
}

// Reopen forgets the results of calls, so that they are made afresh.
type Reopen struct {
	Scopes []int64 `cbor:"1,keyasint"`
}

func (*Reopen) code() code { return codeReopen }

func (op *Reopen) apply(t *Thread) error {
	for _, id := range op.Scopes {
		s, err := t.scope(id)
		if err != nil {
			return err
		}
		if s.Parent == nil || s.Kind == KindVisit {
			return damaged("it reopens %d, which is not a call", id)
		}
		t.clear(s)
		t.passUp(s)
		*s = Scope{ID: s.ID, ParentID: s.ParentID, Kind: s.Kind, Name: s.Name, Index: s.Index, Parent: s.Parent, Depth: s.Depth}
	}
	return nil
}
