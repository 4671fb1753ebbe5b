package journal

import (
	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/state"
)

// Snapshot is a whole Thread, alone in its record. Loading starts at the newest.
type Snapshot struct {
	Thread *Thread  `cbor:"1,keyasint"`
	Scopes []*Scope `cbor:"2,keyasint"` // parents first
}

func (*Snapshot) code() code { return codeSnapshot }

func (op *Snapshot) apply(t *Thread) error {
	if op.Thread == nil || len(op.Scopes) == 0 || op.Scopes[0] == nil || op.Scopes[0].Frame == nil {
		return damaged("its snapshot is empty")
	}
	seq := t.Seq
	*t = *op.Thread
	t.Seq, t.Root = seq, op.Scopes[0]
	t.Root.ID, t.Root.Kind = 0, KindCall
	t.scopes = map[int64]*Scope{0: t.Root}
	for _, s := range op.Scopes[1:] {
		if s == nil || t.scopes[s.ParentID] == nil || s.Final && s.Failure == nil {
			return damaged("its snapshot has a broken call")
		}
		if err := t.attach(t.scopes[s.ParentID], s); err != nil {
			return err
		}
	}
	for _, r := range t.Receipts {
		if r == nil {
			return damaged("its snapshot has a broken receipt")
		}
		t.indexReceipt(r)
	}
	for _, e := range t.Ledger {
		if e == nil || (e.Status != EffectPending && e.Status != EffectSucceeded) && e.Failure == nil {
			return damaged("its snapshot has a broken effect")
		}
		t.index.add(e)
	}
	return nil
}

// Measure notes the size of a snapshot that was not worth writing, so that later
// drivers need not make one to find that out.
type Measure struct {
	Size int `cbor:"1,keyasint"`
}

func (*Measure) code() code { return codeMeasure }

func (op *Measure) apply(t *Thread) error {
	t.size = op.Size
	return nil
}

// Costs of loading, in bytes. Each snapshot is at most half of what it replaces,
// and the log grows by half between two trials, so space and time stay linear.
const (
	recordCost = 128
	slack      = 32 << 10
)

// Count adds a record to the cost of loading the thread.
func (t *Thread) Count(r checkpoint.Record) {
	if r.Seq > 1 && StartsLog(r) {
		t.replay, t.size = 0, len(r.Data)
	}
	t.replay += recordCost + len(r.Data)
}

// Cost is what loading the thread takes, in bytes.
func (t *Thread) Cost() int { return t.replay }

// SnapshotDue reports whether the log has grown enough to try a snapshot.
func (t *Thread) SnapshotDue() bool { return t.replay > 3*t.size+slack }

// WorthWriting reports whether a snapshot of this size saves enough.
func (t *Thread) WorthWriting(size int) bool { return t.replay > 2*size && size <= MaxValue }

// Snapshot returns the thread as one record, to be stored at seq.
func (t *Thread) Snapshot(seq int64) ([]byte, error) {
	op := Snapshot{Thread: t}
	for s := range t.Root.All() {
		if f := s.Frame; f != nil && len(f.Deltas) > 0 {
			base, err := state.Squash(f.Base, f.Deltas)
			if err != nil {
				return nil, damaged("%v", err)
			}
			f.reset(base)
		}
		op.Scopes = append(op.Scopes, s)
	}
	var d Draft
	if err := d.Add(&op); err != nil {
		return nil, err
	}
	return d.Seal(seq), nil
}
