package journal

import (
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Kind is the sort of work that a Scope records.
type Kind uint8

// The kinds of scope.
const (
	KindVisit Kind = iota + 1
	KindCall
	KindMemo
	KindTry
	KindEach
	KindItem
	KindAsk
	KindSleep
	KindEffect
)

// MaxDepth bounds how deeply scopes nest.
const MaxDepth = 4096

// Scope is a visit to a node or a recorded call. Scopes form a tree, which holds
// only what the current step can still ask for.
type Scope struct {
	ID       int64  `cbor:"1,keyasint,omitempty"`
	ParentID int64  `cbor:"2,keyasint,omitempty"`
	Kind     Kind   `cbor:"3,keyasint"`
	Name     string `cbor:"4,keyasint,omitempty"`
	Index    int    `cbor:"5,keyasint,omitempty"` // an item's position, or a visit's step

	Done     bool `cbor:"6,keyasint,omitempty"`
	Routed   bool `cbor:"22,keyasint,omitempty"`
	Final    bool `cbor:"11,keyasint,omitempty"` // no attempt follows Failure
	Kept     bool `cbor:"12,keyasint,omitempty"` // a later call has built on Failure
	Returned bool `cbor:"24,keyasint,omitempty"` // its caller then failed with Failure all the same
	Paused   bool `cbor:"14,keyasint,omitempty"` // running it before Wake would only pause again
	Waiting  bool `cbor:"15,keyasint,omitempty"` // the pause is for a person
	Shelved  bool `cbor:"25,keyasint,omitempty"` // its Each no longer has this item, so its pauses hold nothing up
	Marked   bool `cbor:"17,keyasint,omitempty"` // it has had an effect or an answer
	Steered  bool `cbor:"30,keyasint,omitempty"` // a turn joined the run just before this visit

	Value    []byte   `cbor:"7,keyasint,omitempty"` // a call's result, or a visit's change to the state
	Failures int      `cbor:"8,keyasint,omitempty"`
	Crashes  int      `cbor:"9,keyasint,omitempty"`
	Failure  *Failure `cbor:"10,keyasint,omitempty"` // the last one
	RetryAt  int64    `cbor:"13,keyasint,omitempty"`
	Wake     int64    `cbor:"16,keyasint,omitempty"`

	Effect   string    `cbor:"18,keyasint,omitempty"` // its key in the ledger
	Holds    []string  `cbor:"26,keyasint,omitempty"` // the keys of other effects that it holds
	Taken    []Signal  `cbor:"29,keyasint,omitempty"` // the signals that it holds
	Decided  string    `cbor:"27,keyasint,omitempty"` // the id of a question, at or below it, that was answered or has expired
	Question *Question `cbor:"19,keyasint,omitempty"`
	Frame    *Frame    `cbor:"20,keyasint,omitempty"`

	Cause   *Failure `cbor:"21,keyasint,omitempty"` // what led to a visit of a fallback node
	Planned int64    `cbor:"28,keyasint,omitempty"` // the record that decided on a visit
	Next    []string `cbor:"23,keyasint,omitempty"`

	Parent   *Scope   `cbor:"-"`
	Children []*Scope `cbor:"-"` // in the order they began
	Depth    int      `cbor:"-"`

	named map[identity]*Scope
}

type identity struct {
	kind Kind
	name string
}

// Frame is the progress of the top graph or of a child.
type Frame struct {
	Graph  string    `cbor:"1,keyasint,omitempty"`
	Base   []byte    `cbor:"2,keyasint,omitempty"` // the state is Base with Deltas applied
	Deltas [][]byte  `cbor:"3,keyasint,omitempty"`
	Step   int       `cbor:"4,keyasint,omitempty"` // steps done in this run
	Joins  []Trigger `cbor:"5,keyasint,omitempty"` // triggered, and waiting for other branches
	Hold   bool      `cbor:"6,keyasint,omitempty"` // at a breakpoint

	changed int // bytes in Deltas
}

// Size is how many bytes hold the state.
func (f *Frame) Size() int { return len(f.Base) + f.changed }

func (f *Frame) reset(base []byte) { f.Base, f.Deltas, f.changed = base, nil, 0 }

func (f *Frame) change(delta []byte) {
	if len(delta) > 0 {
		f.Deltas, f.changed = append(f.Deltas, delta), f.changed+len(delta)
	}
}

// Trigger is a node that is to run.
type Trigger struct {
	_     struct{} `cbor:",toarray"`
	Node  string
	Cause *Failure
}

// Question is what an Ask scope asked.
type Question struct {
	ID      string                     `cbor:"1,keyasint"`
	Payload []byte                     `cbor:"2,keyasint,omitempty"` // JSON
	Shape   []byte                     `cbor:"3,keyasint,omitempty"` // of the answer
	At      int64                      `cbor:"4,keyasint"`
	Expires int64                      `cbor:"5,keyasint,omitempty"`
	Expired bool                       `cbor:"6,keyasint,omitempty"`
	ForUser bool                       `cbor:"7,keyasint,omitempty"`
	Fields  map[string]json.RawMessage `cbor:"8,keyasint,omitempty"` // JSON Schemas that fields of the answer must fit
	Signal  string                     `cbor:"9,keyasint,omitempty"` // if set, only a signal of this name answers it
}

// Overdue reports whether the time for an answer has passed.
func (q *Question) Overdue(now int64) bool { return q.Expires != 0 && now >= q.Expires }

// Asking reports whether s is a question that has not been closed.
func (s *Scope) Asking() bool { return s.Question != nil && !s.Done }

// Node returns the name of the nearest visit at or above s, if there is one.
func (s *Scope) Node() string {
	if v := s.Visit(); v != nil {
		return v.Name
	}
	return ""
}

// Visiting returns the nodes of a frame's current step.
func (s *Scope) Visiting() []string {
	var names []string
	for _, v := range s.Children {
		names = append(names, v.Name)
	}
	return names
}

// Child returns the call with this identity, or nil.
func (s *Scope) Child(kind Kind, name string) *Scope { return s.named[identity{kind, name}] }

// All yields s and all below it, parents first.
func (s *Scope) All() iter.Seq[*Scope] {
	return func(yield func(*Scope) bool) { s.walk(true, yield) }
}

// Current is All without shelved items and what is below them.
func (s *Scope) Current() iter.Seq[*Scope] {
	return func(yield func(*Scope) bool) { s.walk(false, yield) }
}

func (s *Scope) walk(shelved bool, yield func(*Scope) bool) bool {
	if !yield(s) {
		return false
	}
	for _, c := range s.Children {
		if (shelved || !c.Shelved) && !c.walk(shelved, yield) {
			return false
		}
	}
	return true
}

// Asleep reports whether s is paused until after now.
func (s *Scope) Asleep(now int64) bool { return s.Paused && (s.Wake == 0 || now < s.Wake) }

// Visit returns the nearest visit at or above s, or nil.
func (s *Scope) Visit() *Scope {
	for s != nil && s.Kind != KindVisit {
		s = s.Parent
	}
	return s
}

// EffectName is the name of the scope of an effect's call with this id.
func EffectName(effect, id string) string { return effect + "\x00" + id }

// Label names s for people.
func (s *Scope) Label() string {
	switch s.Kind {
	case KindItem:
		return s.Parent.Name
	case KindEffect:
		name, _, _ := strings.Cut(s.Name, "\x00")
		return name
	}
	return s.Name
}

// Path locates s for people, as in "research/sum[3]/fetch".
func (s *Scope) Path() string {
	var parts []string
	for ; s.Parent != nil; s = s.Parent {
		if s.Kind == KindItem {
			parts = append(parts, s.Label()+"["+strconv.Itoa(s.Index)+"]")
			s = s.Parent
		} else {
			parts = append(parts, s.Label())
		}
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/")
}

// ScopeKey is the stable key of s. No ID goes into it, since an ID may be lost in
// a crash and handed out again.
func (t *Thread) ScopeKey(s *Scope) string {
	var parts []string
	for ; s.Parent != nil; s = s.Parent {
		parts = append(parts, strconv.Itoa(int(s.Kind)), s.Name)
		if s.Kind == KindVisit {
			parts = append(parts, strconv.Itoa(s.Index))
		}
	}
	return t.Key(append(parts, strconv.Itoa(t.Run.Number))...)
}

// Scope returns the scope with this ID, or nil.
func (t *Thread) Scope(id int64) *Scope { return t.scopes[id] }

func (t *Thread) scope(id int64) (*Scope, error) {
	if s := t.scopes[id]; s != nil {
		return s, nil
	}
	return nil, damaged("it refers to an unknown call %d", id)
}

func (t *Thread) attach(parent, s *Scope) error {
	if parent.Depth >= MaxDepth {
		return damaged("its calls nest too deeply")
	}
	s.Parent, s.ParentID, s.Depth = parent, parent.ID, parent.Depth+1
	parent.Children = append(parent.Children, s)
	t.scopes[s.ID] = s
	if s.Kind != KindVisit {
		if parent.named == nil {
			parent.named = map[identity]*Scope{}
		}
		parent.named[identity{s.Kind, s.Name}] = s
	}
	return nil
}

func (t *Thread) nextID() int64 {
	t.LastID++
	return t.LastID
}

// clear forgets what is below s, which takes over what that held.
func (t *Thread) clear(s *Scope) {
	for _, c := range s.Children {
		t.clear(c)
		t.passUp(c)
		s.Taken = append(s.Taken, c.Taken...)
		delete(t.scopes, c.ID)
	}
	s.Children, s.named = nil, nil
}

// Salvage is the result of an item whose visit was given up.
type Salvage struct {
	_          struct{} `cbor:",toarray"`
	Each, Item string
	Value      []byte
}

// MaxSalvage is how many such results a thread keeps.
const MaxSalvage = 1000

// abandon is clear for work that is given up unfinished.
func (t *Thread) abandon(s *Scope) {
	for c := range s.All() {
		switch {
		case c.Kind != KindItem:
		case c.Done:
			t.Salvage = append(t.Salvage, Salvage{Each: c.Parent.Name, Item: c.Name, Value: c.Value})
		case c.Marked: // it has run again, as after a fork, and may have done what an older result denies
			t.Salvage = slices.DeleteFunc(slices.Clone(t.Salvage), func(old Salvage) bool { return old.Each == c.Parent.Name && old.Item == c.Name })
		}
	}
	if extra := len(t.Salvage) - MaxSalvage; extra > 0 {
		t.Salvage = slices.Clone(t.Salvage[extra:])
	}
	t.clear(s)
}

// progress notes that work under s was saved, so a crash that follows is not the
// same crash again.
func progress(s *Scope) {
	for ; s != nil; s = s.Parent {
		s.Crashes = 0
	}
}
