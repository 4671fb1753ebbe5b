package graph

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// Status is where a thread's run stands. It is stored, never inferred.
type Status = engine.Status

// The statuses of a run.
const (
	Running   = Status(journal.Running)   // being driven, or ready to be
	Waiting   = Status(journal.Waiting)   // for an answer or a signal, or at a breakpoint
	Sleeping  = Status(journal.Sleeping)  // until Wake
	Blocked   = Status(journal.Blocked)   // on an effect whose outcome is unknown
	Failed    = Status(journal.Failed)    // Resume grants fresh attempts
	Cancelled = Status(journal.Cancelled) // by Cancel
	Done      = Status(journal.Done)
)

// Snapshot is a thread at one moment. It belongs to the caller, except that the snapshots of a
// thread with hundreds of Effects share them: change only a copy of those.
type Snapshot[S any] struct {
	Thread     string            `json:"thread"`
	Graph      string            `json:"graph"`
	Labels     map[string]string `json:"labels,omitempty"`
	Status     Status            `json:"status"`
	State      S                 `json:"state"` // as of Checkpoint
	Checkpoint int64             `json:"checkpoint"`
	Time       time.Time         `json:"time"` // of Checkpoint
	Run        int               `json:"run"`  // the thread's turns count from 1
	RequestID  string            `json:"request_id,omitempty"`
	Step       int               `json:"step"`              // how many the run has finished
	Visited    []string          `json:"visited,omitempty"` // the nodes of those steps
	Next       []string          `json:"next,omitempty"`    // the current step's nodes that have no saved result
	Questions  []Question        `json:"questions,omitempty"`
	Awaiting   []string          `json:"awaiting,omitempty"`   // the names of the signals that it waits for
	Mail       []Mail            `json:"mail,omitempty"`       // that waits, if the run needs someone
	Breakpoint bool              `json:"breakpoint,omitempty"` // one is holding the run
	Wake       time.Time         `json:"wake,omitzero"`        // when it can go on by itself
	Effects    []EffectRecord    `json:"effects,omitempty"`    // the whole thread's ledger
	Spent      map[string]int64  `json:"spent,omitempty"`      // the run's counters
	Failure    *Failure          `json:"failure,omitempty"`    // why it is Failed or Blocked
}

// Result returns the state, with an error unless the run is Done.
func (s Snapshot[S]) Result() (S, error) {
	if err := s.err(); err != nil || s.Status == Done {
		return s.State, err
	}
	return s.State, s.unfinished()
}

// err is the error that goes with the status.
func (s Snapshot[S]) err() error {
	switch {
	case s.Status == Cancelled:
		return &Error{Thread: s.Thread, Err: ErrCancelled}
	case s.Failure != nil:
		return &Error{Thread: s.Thread, Node: s.Failure.Node, Attempt: s.Failure.Attempt, Err: s.Failure}
	}
	return nil
}

func (s Snapshot[S]) unfinished() error {
	if s.Status == "" {
		return &Error{Thread: s.Thread, Err: fmt.Errorf("%w: it has not begun", ErrUnfinished)}
	}
	return &Error{Thread: s.Thread, Err: fmt.Errorf("%w (%s at %q): call Resume, or Cancel or Supersede it", ErrUnfinished, s.Status, s.Next)}
}

// view returns all of a snapshot but its state and effects.
func view[S any](thread string, t *journal.Thread, letters []*journal.Letter) Snapshot[S] {
	s := Snapshot[S]{
		Thread: thread, Graph: t.Graph, Labels: maps.Clone(t.Labels), Status: Status(t.Status),
		Checkpoint: t.Head, Time: journal.Time(t.HeadAt), Run: t.Run.Number, RequestID: t.Run.Request,
		Step: t.Root.Frame.Step, Visited: slices.Clone(t.Run.Visited), Questions: engine.OpenQuestions(t),
		Wake: journal.Time(t.Wake), Spent: maps.Clone(t.Run.Spent), Failure: engine.ViewFailure(t.Failure),
	}
	for _, v := range t.Root.Children {
		if !v.Routed {
			s.Next = append(s.Next, v.Name)
		}
	}
	for c := range t.Root.Current() {
		s.Breakpoint = s.Breakpoint || c.Frame != nil && c.Frame.Hold
		if decide.Awaiting(c) {
			s.Awaiting = append(s.Awaiting, c.Question.Signal)
		}
	}
	if needsSomeone(t) {
		s.Mail = viewMail(thread, t, letters)
	}
	return s
}

// snapshot returns t with this state, or with the stored one if that is nil.
func (g *Graph[S]) snapshot(thread string, t *journal.Thread, state *S, letters []*journal.Letter) (Snapshot[S], error) {
	snap, err := g.outline(thread, t, state, letters)
	snap.Effects = slices.Clip(engine.ViewLedger(t.Ledger, nil))
	return snap, err
}

// outline is snapshot without the effects.
func (g *Graph[S]) outline(thread string, t *journal.Thread, state *S, letters []*journal.Letter) (snap Snapshot[S], err error) {
	snap = view[S](thread, t, letters)
	for i, name := range snap.Next {
		if n := g.core.ByName[name]; n != nil {
			snap.Next[i] = n.Name
		}
	}
	if state == nil {
		if state, _, err = g.core.DecodeState(t.Root.Frame.Base, t.Root.Frame.Deltas); err != nil {
			return snap, engine.InThread(thread, err)
		}
	}
	snap.State = *state
	return snap, nil
}

// State returns a thread as it was last committed. It takes no lease.
func (g *Graph[S]) State(ctx context.Context, thread string) (Snapshot[S], error) {
	return g.StateAt(ctx, thread, 0)
}

// StateAt returns a thread as it was at one of its checkpoints, or at the newest
// if that is 0.
func (g *Graph[S]) StateAt(ctx context.Context, thread string, checkpoint int64) (Snapshot[S], error) {
	t, err := g.loadAt(ctx, thread, checkpoint)
	if err != nil {
		return Snapshot[S]{Thread: thread}, engine.InThread(thread, err)
	}
	letters, err := g.mailOf(ctx, thread, t, checkpoint)
	if err != nil {
		return Snapshot[S]{Thread: thread}, engine.InThread(thread, err)
	}
	return g.snapshot(thread, t, nil, letters)
}

func needsSomeone(t *journal.Thread) bool {
	return t.Status == journal.Waiting || t.Status == journal.Blocked
}

// mailOf returns the letters that the snapshot of t at a checkpoint shows.
func (ts *Threads) mailOf(ctx context.Context, thread string, t *journal.Thread, checkpoint int64) ([]*journal.Letter, error) {
	if checkpoint != 0 || !needsSomeone(t) {
		return nil, nil
	}
	return ts.letters(ctx, thread)
}
