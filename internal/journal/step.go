package journal

// Plan is what follows a checkpoint.
type Plan struct {
	Next  []Trigger `cbor:"1,keyasint,omitempty"`
	Joins []Trigger `cbor:"2,keyasint,omitempty"`
	Hold  bool      `cbor:"3,keyasint,omitempty"`
}

// Nodes returns the names of the triggers.
func Nodes(triggers []Trigger) []string {
	var names []string
	for _, tr := range triggers {
		names = append(names, tr.Node)
	}
	return names
}

// Step ends a frame's step with the merged change of its visits, and begins the
// next step's. For the top graph it is a checkpoint. Prev, Number and Ran repeat
// what the fold knows, so that history can be listed without one.
type Step struct {
	At     int64    `cbor:"1,keyasint"`
	Prev   int64    `cbor:"2,keyasint,omitempty"`
	Scope  int64    `cbor:"3,keyasint,omitempty"`
	Delta  Shared   `cbor:"4,keyasint,omitempty"`
	Plan   Plan     `cbor:"5,keyasint"`
	Number int      `cbor:"6,keyasint"`
	Ran    []string `cbor:"7,keyasint,omitempty"`
}

func (*Step) code() code { return codeStep }

func (op *Step) apply(t *Thread) error {
	s, err := t.frame(op.Scope)
	if err != nil {
		return err
	}
	if s == t.Root {
		t.Run.Visited = append(t.Run.Visited, op.Ran...)
	}
	t.clear(s)
	progress(s)
	s.Frame.Step = op.Number
	s.Frame.change(op.Delta)
	return t.advance(s, op.Plan, op.At)
}

func (t *Thread) frame(id int64) (*Scope, error) {
	s, err := t.scope(id)
	if err == nil && s.Frame == nil {
		return nil, damaged("call %d is not a graph", id)
	}
	return s, err
}

func (t *Thread) advance(s *Scope, p Plan, at int64) error {
	s.Frame.Joins, s.Frame.Hold = p.Joins, p.Hold
	if s == t.Root {
		t.Head, t.HeadAt = t.Seq, at
	}
	for _, tr := range p.Next {
		visit := &Scope{ID: t.nextID(), Kind: KindVisit, Name: tr.Node, Index: s.Frame.Step + 1, Cause: tr.Cause, Planned: t.Seq}
		if err := t.attach(s, visit); err != nil {
			return err
		}
	}
	return nil
}

// Enter starts the child graph of a call.
type Enter struct {
	Scope int64  `cbor:"1,keyasint"`
	Graph string `cbor:"2,keyasint"`
	Base  []byte `cbor:"3,keyasint,omitempty"`
	Plan  Plan   `cbor:"4,keyasint"`
}

func (*Enter) code() code { return codeEnter }

func (op *Enter) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	s.Frame = &Frame{Graph: op.Graph, Base: op.Base}
	return t.advance(s, op.Plan, 0)
}

// Result saves a visit whose step cannot end yet. With a Failure, the visit was
// given up and Next is its fallback. A second Result adds the route to the first.
type Result struct {
	Scope   int64    `cbor:"1,keyasint"`
	Delta   []byte   `cbor:"2,keyasint,omitempty"`
	Routed  bool     `cbor:"3,keyasint,omitempty"`
	Next    []string `cbor:"4,keyasint,omitempty"`
	Failure *Failure `cbor:"5,keyasint,omitempty"`
}

func (*Result) code() code { return codeResult }

func (op *Result) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	if op.Failure != nil {
		t.abandon(s)
	}
	if !s.Done {
		t.finish(s, op.Delta)
	}
	s.Routed, s.Next, s.Failure = op.Routed, op.Next, op.Failure
	return nil
}

// Change returns the delta of an operation that is a checkpoint, and reports whether that
// is all that it does to the state.
func Change(op Op) (delta []byte, only bool) {
	switch op := op.(type) {
	case *Begin:
		return op.Delta, true
	case *Step:
		return op.Delta, true
	case *Edit:
		return op.Delta, op.Base == nil
	}
	return nil, false
}
