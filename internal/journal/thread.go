package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

// Thread is all that a log says. Callers read it and change it only by Apply.
type Thread struct {
	Nonce    string             `cbor:"1,keyasint"` // makes keys differ from any other thread's
	Graph    string             `cbor:"2,keyasint"`
	Edges    []Edge             `cbor:"3,keyasint,omitempty"`
	Labels   map[string]string  `cbor:"4,keyasint,omitempty"`
	Status   Status             `cbor:"5,keyasint"`
	Driving  bool               `cbor:"6,keyasint,omitempty"` // a driver began and has not said that it stopped
	Wake     int64              `cbor:"7,keyasint,omitempty"`
	Failure  *Failure           `cbor:"8,keyasint,omitempty"`
	Run      Run                `cbor:"9,keyasint"`
	Head     int64              `cbor:"10,keyasint"` // the record of the newest checkpoint
	HeadAt   int64              `cbor:"11,keyasint"`
	LastID   int64              `cbor:"12,keyasint"` // of scopes; never reused
	Ledger   []*Effect          `cbor:"13,keyasint,omitempty"`
	Requests map[string]Request `cbor:"14,keyasint,omitempty"` // of the runs before this one
	Salvage  []Salvage          `cbor:"15,keyasint,omitempty"`
	Inputs   map[string]int64   `cbor:"16,keyasint,omitempty"` // by request id, the record that has its input
	Writes   int                `cbor:"17,keyasint,omitempty"` // how many effects have succeeded
	Heard    int                `cbor:"18,keyasint,omitempty"` // above Writes as it was when a turn was last steered
	Drives   int                `cbor:"19,keyasint,omitempty"` // how often a run has begun or been taken up
	Receipts []*Receipt         `cbor:"20,keyasint,omitempty"`
	Noted    map[string]string  `cbor:"21,keyasint,omitempty"` // the marks of other letters that were delivered, by ID
	Offered  []Signal           `cbor:"22,keyasint,omitempty"` // that abandoned work had taken, oldest first

	// Root holds the top graph's frame. Its children are the current visits.
	Root *Scope `cbor:"-"`
	// Seq is the record whose operations are being applied, or the last one.
	Seq int64 `cbor:"-"`

	scopes   map[int64]*Scope
	receipts map[string]*Receipt
	index    index
	replay   int // the cost of loading the thread, in bytes
	size     int // of a snapshot, when last measured
}

// Status is where a thread's run stands.
type Status string

// The statuses.
const (
	Running   Status = "running"
	Waiting   Status = "waiting"
	Sleeping  Status = "sleeping"
	Blocked   Status = "blocked"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
	Done      Status = "done"
)

// Finished reports whether a new run may follow.
func (s Status) Finished() bool { return s == Done || s == Cancelled || s == "" }

// Run is one turn of a thread.
type Run struct {
	Number     int              `cbor:"1,keyasint"`
	Begun      int64            `cbor:"2,keyasint"` // the record that began it
	Request    string           `cbor:"3,keyasint,omitempty"`
	Limits     Limits           `cbor:"4,keyasint"`
	Visited    []string         `cbor:"5,keyasint,omitempty"`
	Retries    int              `cbor:"6,keyasint,omitempty"`
	Active     int64            `cbor:"7,keyasint,omitempty"` // time driven; kept only under a time budget
	Overtime   bool             `cbor:"8,keyasint,omitempty"` // the budget was restarted for a fallback
	Spent      map[string]int64 `cbor:"9,keyasint,omitempty"`
	End        int64            `cbor:"10,keyasint,omitempty"` // its last checkpoint, once it has finished
	Turn       int              `cbor:"14,keyasint,omitempty"` // its number, or that of the run which a fork continues
	Repeats    bool             `cbor:"15,keyasint,omitempty"` // it takes over no effect of another turn
	Questioned []Call           `cbor:"24,keyasint,omitempty"` // the tool calls that its turn has put to a person
	Meta       []byte           `cbor:"16,keyasint,omitempty"` // of the latest turn that it took
	run1
}

// Limits say where a run's caller wants it to stop.
type Limits struct {
	Steps  int      `cbor:"1,keyasint,omitempty"`
	Before []string `cbor:"2,keyasint,omitempty"`
	After  []string `cbor:"3,keyasint,omitempty"`
}

// Request is how an earlier run that had a request id ended.
type Request struct {
	_      struct{} `cbor:",toarray"`
	Head   int64
	Status Status
}

// Edge is one edge of the graph, kept so that a tool without the program can draw it.
type Edge struct {
	_        struct{} `cbor:",toarray"`
	From, To string
	Kind     string
}

// Failure is an error, as stored.
type Failure struct {
	Node       string   `cbor:"1,keyasint,omitempty"`
	Attempt    int      `cbor:"2,keyasint,omitempty"`
	Message    string   `cbor:"3,keyasint"`
	Class      string   `cbor:"4,keyasint,omitempty"`
	Causes     []string `cbor:"5,keyasint,omitempty"` // the messages of the errors it wraps
	Spent      bool     `cbor:"6,keyasint,omitempty"`
	NotApplied bool     `cbor:"7,keyasint,omitempty"`
	Codes      []string `cbor:"8,keyasint,omitempty"` // of Belay's own errors that it wraps
	Coded      bool     `cbor:"9,keyasint,omitempty"` // else it is of format 1, where Causes has those too
}

// New returns the thread of an empty log.
func New() *Thread {
	root := &Scope{Kind: KindCall, Frame: &Frame{}}
	return &Thread{Root: root, scopes: map[int64]*Scope{0: root}}
}

// Successor returns a Done thread as of record seq, for a next run to change.
// That leaves t's own run and frame as they are, but not its ledger.
func (t *Thread) Successor(seq int64) *Thread {
	next, fresh := *t, New()
	*fresh.Root.Frame = *t.Root.Frame
	next.Root, next.scopes, next.Seq = fresh.Root, fresh.scopes, seq
	return &next
}

// Apply changes the thread as op says, as part of record t.Seq.
func (t *Thread) Apply(op Op) error { return op.apply(t) }

// Fold applies the log's next record, which for a new Thread must start a log.
func (t *Thread) Fold(r checkpoint.Record) error { return t.FoldWith(r, nil) }

// FoldWith is Fold, but leaves it to around, unless that is nil, to apply each operation.
func (t *Thread) FoldWith(r checkpoint.Record, around func(op Op, apply func() error) error) error {
	if t.Seq == 0 && !StartsLog(r) || t.Seq != 0 && r.Seq != t.Seq+1 {
		if _, err := Decode(r); err != nil {
			return err
		}
		return damaged("the record before it is missing")
	}
	ops, err := Decode(r)
	if err != nil {
		return err
	}
	t.Seq = r.Seq
	apply := t.Apply
	if Format(r) == 1 {
		apply = t.apply1
	}
	for _, op := range ops {
		if around == nil {
			err = apply(op)
		} else {
			err = around(op, func() error { return apply(op) })
		}
		if err != nil {
			return err
		}
	}
	t.Count(r)
	return nil
}

// Key returns 32 hex digits that stand for parts in this thread alone.
func (t *Thread) Key(parts ...string) string {
	text := []byte(t.Nonce)
	for _, p := range parts {
		text = fmt.Appendf(text, "/%d:%s", len(p), p)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// Time converts a stored time, in which 0 stands for none.
func Time(at int64) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return time.UnixMicro(at)
}
