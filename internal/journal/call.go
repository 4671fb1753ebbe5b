package journal

// Open begins a recorded call, which gets the thread's next scope ID.
type Open struct {
	Parent int64  `cbor:"1,keyasint"`
	Kind   Kind   `cbor:"2,keyasint"`
	Name   string `cbor:"3,keyasint"`
	Index  int    `cbor:"4,keyasint,omitempty"`
}

func (*Open) code() code { return codeOpen }

func (op *Open) apply(t *Thread) error {
	parent, err := t.scope(op.Parent)
	if err != nil {
		return err
	}
	return t.attach(parent, &Scope{ID: t.nextID(), Kind: op.Kind, Name: op.Name, Index: op.Index})
}

// Finish keeps a call's result.
type Finish struct {
	Scope int64  `cbor:"1,keyasint"`
	Value []byte `cbor:"2,keyasint,omitempty"`
}

func (*Finish) code() code { return codeFinish }

func (op *Finish) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err == nil {
		t.finish(s, op.Value)
	}
	return err
}

func (t *Thread) finish(s *Scope, value []byte) {
	t.clear(s)
	s.Done, s.Value, s.Paused, s.Final, s.Failure = true, value, false, false, nil
	progress(s)
}

// Fail counts a failed attempt, which another follows at RetryAt unless that is
// 0. With Keep it counts nothing, and makes Failure the call's lasting result.
type Fail struct {
	At       int64   `cbor:"1,keyasint,omitempty"`
	Scope    int64   `cbor:"2,keyasint"`
	Failure  Failure `cbor:"3,keyasint"`
	RetryAt  int64   `cbor:"4,keyasint,omitempty"`
	Keep     bool    `cbor:"5,keyasint,omitempty"`
	Path     string  `cbor:"6,keyasint,omitempty"` // for history
	Returned []int64 `cbor:"7,keyasint,omitempty"` // the calls whose errors Failure wraps
}

func (*Fail) code() code { return codeFail }

func (op *Fail) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	s.Failure, s.Final, s.Kept, s.RetryAt, s.Paused = &op.Failure, op.RetryAt == 0, op.Keep, op.RetryAt, false
	if !op.Keep {
		s.Failures++
	}
	for _, id := range op.Returned {
		if c := t.scopes[id]; c != nil {
			c.Returned = true
		}
	}
	if op.RetryAt != 0 {
		t.Run.Retries++
		t.retry(s)
	}
	return nil
}

// retry lets the next attempt at s make again the calls that failed below it,
// unless they had retries of their own, as layers never multiply, or were kept.
// An error that s only passed on is not kept, if no effect or answer is behind it.
func (t *Thread) retry(s *Scope) {
	for _, c := range s.Children {
		if c.Kept && (!c.Returned || c.Marked) || c.Final && c.Failure.Spent {
			continue
		}
		if e := t.Effect(c.Effect); c.Final || e != nil && e.Status == EffectFailed && !e.Failure.Spent {
			t.reset(c)
		}
		t.retry(c)
	}
}

// Pause says that a scope can do no more until Wake or, if Waiting, an answer.
type Pause struct {
	Scope   int64 `cbor:"1,keyasint"`
	Waiting bool  `cbor:"2,keyasint,omitempty"`
	Wake    int64 `cbor:"3,keyasint,omitempty"`
}

func (*Pause) code() code { return codePause }

func (op *Pause) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err == nil {
		s.Paused, s.Waiting, s.Wake = true, op.Waiting, op.Wake
		progress(s)
	}
	return err
}

// Shelve sets aside an item that its Each no longer has, or takes it Back.
type Shelve struct {
	Scope int64 `cbor:"1,keyasint"`
	Back  bool  `cbor:"2,keyasint,omitempty"`
}

func (*Shelve) code() code { return codeShelve }

func (op *Shelve) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err == nil {
		s.Shelved = !op.Back
	}
	return err
}

// Ask opens a question, in place of any that the scope asked before.
type Ask struct {
	Scope    int64    `cbor:"1,keyasint"`
	Question Question `cbor:"2,keyasint"`
	Path     string   `cbor:"3,keyasint,omitempty"` // for history
	Call     *Call    `cbor:"4,keyasint,omitempty"` // the tool call that it is about, if any
}

func (*Ask) code() code { return codeAsk }

func (op *Ask) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err == nil {
		question := op.Question
		s.Question, s.Done, s.Value = &question, false, nil
	}
	if op.Call != nil {
		t.Run.Questioned = append(t.Run.Questioned, *op.Call)
	}
	return err
}

// Answer closes a question.
type Answer struct {
	At      int64   `cbor:"1,keyasint"`
	Scope   int64   `cbor:"2,keyasint"`
	Value   []byte  `cbor:"3,keyasint,omitempty"`
	Expired bool    `cbor:"4,keyasint,omitempty"`
	Path    string  `cbor:"5,keyasint,omitempty"` // for history
	Signal  *Signal `cbor:"6,keyasint,omitempty"` // that it is, without its Value
}

// Took returns the signal that the answer is, if it is one.
func (op *Answer) Took() (Signal, bool) {
	if op.Signal == nil {
		return Signal{}, false
	}
	signal := *op.Signal
	signal.Value = op.Value
	return signal, true
}

func (*Answer) code() code { return codeAnswer }

func (op *Answer) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	if s.Question == nil {
		return damaged("call %d is not a question", op.Scope)
	}
	s.Question.Expired = op.Expired
	t.finish(s, op.Value)
	if signal, ok := op.Took(); ok {
		s.Taken = append(s.Taken, signal)
		t.unoffer(signal.ID())
	}
	unpause(s)
	mark(s)
	for c := s; c.Parent != nil && c.Decided == ""; c = c.Parent {
		c.Decided = s.Name
	}
	return nil
}

func mark(s *Scope) {
	for ; s != nil && !s.Marked; s = s.Parent {
		s.Marked = true
	}
}
