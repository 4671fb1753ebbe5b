package graph

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// Source is what made a checkpoint.
type Source string

// The sources of checkpoints.
const (
	FromInput  Source = "input"
	FromStep   Source = "step"
	FromUpdate Source = "update" // Update, or a migration
	FromFork   Source = "fork"
	FromPrune  Source = "prune" // the oldest that Prune kept; its changes are gone
)

// Checkpoint is an entry of a thread's history. StateAt returns its state.
type Checkpoint struct {
	ID      int64     `json:"id"`               // rises through the thread, with gaps
	Parent  int64     `json:"parent,omitempty"` // the one before, or where a fork branched off
	Time    time.Time `json:"time"`
	Source  Source    `json:"source"`
	Step    int       `json:"step"`
	Ran     []string  `json:"ran,omitempty"`
	Next    []string  `json:"next,omitempty"`
	Changes []Change  `json:"changes,omitempty"` // not for a fork
	Then    []Moment  `json:"then,omitempty"`    // what happened before the next checkpoint
}

// Moment is something stored between two checkpoints.
type Moment struct {
	Time time.Time `json:"time"`
	// Kind is "failed", "timeout", "crash", "asked", "answered", "expired", "step"
	// (of a child graph), "sent", an EffectStatus after "effect ", or the Status
	// with which a driver left.
	Kind    string    `json:"kind"`
	Path    string    `json:"path,omitempty"`
	Key     string    `json:"key,omitempty"` // of the effect
	Attempt int       `json:"attempt,omitempty"`
	Error   string    `json:"error,omitempty"`
	Until   time.Time `json:"until,omitzero"` // the end of the wait that follows
}

// Page selects part of a history.
type Page struct {
	Before int64 // only checkpoints with a lower ID; 0 for the newest
	Limit  int   // 100 if 0
}

// History returns a thread's checkpoints, newest first, of all its runs and forks.
// For the next page, pass the last ID as Before. A short page is the last.
func (ts *Threads) History(ctx context.Context, thread string, page Page) ([]Checkpoint, error) {
	row, err := ts.row(ctx, thread)
	if err == nil && (page.Limit < 0 || page.Before < 0) {
		err = fmt.Errorf("%w: a page's Before or Limit is negative", checkpoint.ErrInvalid)
	}
	if err != nil {
		return nil, engine.InThread(thread, err)
	}
	limit := cmp.Or(page.Limit, 100)
	var list []Checkpoint
	var then []Moment // newest first
	err = ts.backward(ctx, thread, min(cmp.Or(page.Before, row.Last), row.Last), min(limit, 1000)+8, func(r checkpoint.Record) (bool, error) {
		ops, err := journal.Decode(r)
		for _, op := range slices.Backward(ops) {
			if c, ok := asCheckpoint(op, r.Seq); ok && r.Seq == page.Before {
				then = nil // but what came before it in its record belongs here
			} else if ok {
				slices.Reverse(then)
				c.ID, c.Then, then = r.Seq, then, nil
				list = append(list, c)
			} else if m, ok := asMoment(op); ok {
				then = append(then, m)
			}
		}
		return len(list) < limit, err
	})
	return list, engine.InThread(thread, err)
}

// backward passes fn the records up to last, newest first, while it returns true.
func (ts *Threads) backward(ctx context.Context, thread string, last int64, chunk int, fn func(checkpoint.Record) (bool, error)) error {
	for ; last > 0; chunk = min(chunk*2, 4096) {
		from := max(last-int64(chunk)+1, 1)
		records, err := ts.read(ctx, thread, from, last)
		if err != nil || len(records) == 0 {
			return err
		}
		for _, r := range slices.Backward(records) {
			if more, err := fn(r); err != nil || !more {
				return engine.Locate(err, Error{Thread: thread, Checkpoint: r.Seq})
			}
		}
		last = from - 1
	}
	return nil
}

// loadAt folds a thread up to a checkpoint, or all of it if that is 0.
func (ts *Threads) loadAt(ctx context.Context, thread string, id int64) (*journal.Thread, error) {
	if id == 0 {
		return ts.load(ctx, thread)
	}
	t, err := ts.loadUpTo(ctx, thread, id)
	if err == nil && t.Head != id {
		return nil, errNoCheckpoint(id)
	}
	return t, err
}

func errNoCheckpoint(id int64) error { return fmt.Errorf("checkpoint %d: %w", id, ErrNotFound) }

// loadUpTo folds a thread up to a record.
func (ts *Threads) loadUpTo(ctx context.Context, thread string, id int64) (*journal.Thread, error) {
	var records []checkpoint.Record
	err := ts.backward(ctx, thread, id, 256, func(r checkpoint.Record) (bool, error) {
		records = append(records, r)
		return !journal.StartsLog(r), nil
	})
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, errNoCheckpoint(id)
	}
	slices.Reverse(records)
	return ts.fold(thread, records)
}

func asCheckpoint(op journal.Op, seq int64) (Checkpoint, bool) {
	switch op := op.(type) {
	case *journal.Begin:
		return Checkpoint{Source: FromInput, Parent: op.Prev, Time: journal.Time(op.At), Next: journal.Nodes(op.Plan.Next), Changes: engine.Changes(op.Delta)}, true
	case *journal.Step:
		if op.Scope == 0 {
			return Checkpoint{
				Source: FromStep, Parent: op.Prev, Time: journal.Time(op.At), Step: op.Number,
				Ran: op.Ran, Next: journal.Nodes(op.Plan.Next), Changes: engine.Changes(op.Delta),
			}, true
		}
	case *journal.Edit:
		return Checkpoint{Source: FromUpdate, Parent: op.Prev, Time: journal.Time(op.At), Step: op.Step, Next: op.Next, Changes: engine.Changes(op.Delta)}, op.Scope == 0
	case *journal.Fork:
		return Checkpoint{Source: FromFork, Parent: op.Prev, Time: journal.Time(op.At), Step: op.Step, Next: journal.Nodes(op.Plan.Next)}, true
	case *journal.Snapshot:
		if t := journal.New(); t.Apply(op) == nil && t.Head == seq {
			return Checkpoint{Source: FromPrune, Time: journal.Time(t.HeadAt), Step: t.Root.Frame.Step, Next: t.Root.Visiting()}, true
		}
	}
	return Checkpoint{}, false
}

func asMoment(op journal.Op) (m Moment, ok bool) {
	var failure *journal.Failure
	switch op := op.(type) {
	case *journal.Fail:
		m, failure = Moment{Time: journal.Time(op.At), Kind: "failed", Path: op.Path, Until: journal.Time(op.RetryAt)}, &op.Failure
		if failure.Class == string(resilience.ClassTimeout) {
			m.Kind = "timeout"
		}
	case *journal.Crash:
		m = Moment{Time: journal.Time(op.At), Kind: "crash"}
	case *journal.Ask:
		m = Moment{Time: journal.Time(op.Question.At), Kind: "asked", Path: op.Path, Until: journal.Time(op.Question.Expires)}
	case *journal.Answer:
		if m = (Moment{Time: journal.Time(op.At), Kind: "answered", Path: op.Path}); op.Expired {
			m.Kind = "expired"
		}
	case *journal.Step:
		m = Moment{Time: journal.Time(op.At), Kind: "step", Path: strings.Join(op.Ran, ", ")}
	case *journal.Send:
		if m = (Moment{Time: journal.Time(op.At), Kind: "sent", Key: op.Key}); op.Intent != nil {
			m.Path = op.Intent.Path
		}
	case *journal.Outcome:
		m, failure = Moment{Time: journal.Time(op.At), Kind: "effect " + string(op.Status), Key: op.Key, Until: journal.Time(op.RetryAt)}, op.Failure
	case *journal.Stop:
		m, failure = Moment{Time: journal.Time(op.At), Kind: string(op.Status), Until: journal.Time(op.Wake)}, op.Failure
	}
	if failure != nil {
		m.Attempt, m.Error = failure.Attempt, failure.Message
	}
	return m, !m.Time.IsZero()
}
