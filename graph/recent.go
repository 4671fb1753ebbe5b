package graph

import (
	"bytes"
	"container/list"
	"context"
	"sync"

	"github.com/belay-go/belay/internal/journal"
)

// Bounds on the threads kept between turns, in stored bytes. A small thread loads
// about as fast as it could be checked.
const (
	minRecent = 32 << 10
	maxRecent = 32 << 20
)

// recent keeps long threads whose run has just finished here, so that their next
// turn need not load them. The store stays the truth: an entry is used only under
// a new lease, and only if the thread still ends with the very same record.
type recent struct {
	mu      sync.Mutex
	entries map[string]*list.Element
	order   list.List // of *loaded, oldest first
	cost    int
}

// loaded is a thread as of its last record.
type loaded struct {
	id, incarnation string
	last            []byte
	thread          *journal.Thread
	state           any            // the graph's *S
	shown           []EffectRecord // its ledger, as the last snapshot had it
}

func worthKeeping(t *journal.Thread) bool {
	return t.Status == journal.Done && t.Cost() >= minRecent && t.Cost() <= maxRecent
}

func (r *recent) keep(l *loaded) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.remove(l.id); r.entries == nil {
		r.entries = map[string]*list.Element{}
	}
	r.entries[l.id] = r.order.PushBack(l)
	for r.cost += l.thread.Cost(); r.cost > maxRecent; {
		r.remove(r.order.Front().Value.(*loaded).id)
	}
}

// take removes and returns a thread, or nil.
func (r *recent) take(id string) *loaded {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.remove(id)
}

func (r *recent) remove(id string) *loaded {
	e := r.entries[id]
	if e == nil {
		return nil
	}
	delete(r.entries, id)
	l := r.order.Remove(e).(*loaded)
	r.cost -= l.thread.Cost()
	return l
}

// load returns the claimed thread.
func (c *claim) load(ctx context.Context) (*loaded, error) {
	ts, row := c.ts, c.row
	if l := ts.recent.take(row.ID); l != nil && l.incarnation == row.Incarnation && l.thread.Seq == row.Last {
		if last, err := ts.read(ctx, row.ID, row.Last, row.Last); err == nil && len(last) == 1 && bytes.Equal(last[0].Data, l.last) {
			return l, nil
		}
	}
	if c.records != nil {
		t, err := ts.fold(row.ID, c.records)
		return &loaded{thread: t}, err
	}
	t, err := ts.load(ctx, row.ID)
	return &loaded{thread: t}, err
}
