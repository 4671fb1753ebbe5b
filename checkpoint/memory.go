package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"
)

// NewMemory returns a store that lasts as long as the process. It starts no
// goroutine, and reads the clock only through time.Now, so it works inside
// testing/synctest.
func NewMemory() Store {
	return Guard(&memory{
		threads:     map[string]*memoryThread{},
		mail:        newTree(mailOrder),
		byUpdate:    newTree(newestFirst),
		alarms:      newTree(compareAlarms),
		memoryItems: newMemoryItems(),
	})
}

func newTree[T any](compare func(a, b T) int) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(func(a, b T) bool { return compare(a, b) < 0 }, btree.Options{NoLocks: true})
}

func newestFirst(a, b *memoryThread) int {
	return cmp.Or(b.Updated.Compare(a.Updated), cmp.Compare(b.ID, a.ID))
}

func stored(t time.Time) time.Time { return t.Truncate(time.Microsecond).UTC() }

type memory struct {
	mu       sync.Mutex
	threads  map[string]*memoryThread
	mail     *btree.BTreeG[*Message]
	posted   int64
	byUpdate *btree.BTreeG[*memoryThread]
	alarms   *btree.BTreeG[alarm]
	*memoryItems
}

type memoryThread struct {
	Thread
	records [][]byte // from First to Last
	token   string   // empty once released
	expires time.Time

	// Enough to recognise a repeat: the holder's last append, and the last one that released.
	appended, released memoryAppend
}

type memoryAppend struct {
	token   string
	seq     int64
	records [][]byte
}

func (a *memoryAppend) is(l Lease, w Write) bool {
	return a.token == l.Token && a.seq == w.Seq && slices.EqualFunc(a.records, w.Records, bytes.Equal)
}

func (t *memoryThread) held(now time.Time) bool { return t.token != "" && now.Before(t.expires) }

func (t *memoryThread) row(now time.Time) Thread {
	row := t.Thread
	row.Labels, row.Held = maps.Clone(t.Labels), t.held(now)
	return row
}

func (m *memory) Claim(_ context.Context, l Lease, ttl time.Duration, create bool) (Thread, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.claim(l, ttl, create)
}

func (m *memory) claim(l Lease, ttl time.Duration, create bool) (Thread, error) {
	now, t := time.Now(), m.threads[l.Thread]
	switch {
	case m.sealed:
		return Thread{}, ErrMoved
	case t == nil && !create:
		return Thread{}, ErrNotFound
	case t == nil:
		t = &memoryThread{Thread: Thread{ID: l.Thread, Incarnation: l.Token, Created: stored(now), Updated: stored(now)}}
		m.threads[t.ID] = t
	case t.token != l.Token && t.held(now):
		return Thread{}, ErrBusy
	}
	vacated := t.token == "" && t.Last > 0
	t.token, t.expires = l.Token, now.Add(ttl)
	row := t.row(now)
	row.Vacated = vacated
	for _, msg := range m.mailbox(t.ID) {
		row.Inbox = append(row.Inbox, msg.clone())
	}
	return row, nil
}

// leased runs f on the thread if l is its lease.
func (m *memory) leased(l Lease, f func(*memoryThread)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sealed {
		return ErrMoved
	}
	t := m.threads[l.Thread]
	if t == nil || t.token != l.Token {
		return ErrLeaseLost
	}
	f(t)
	return nil
}

func (m *memory) Renew(_ context.Context, l Lease, ttl time.Duration) error {
	return m.leased(l, func(t *memoryThread) { t.expires = time.Now().Add(ttl) })
}

func (m *memory) Release(_ context.Context, l Lease) error { return m.leased(l, m.release) }

func (m *memory) release(t *memoryThread) {
	t.token = ""
	if t.Last == 0 {
		m.remove(t)
	}
}

func (m *memory) Delete(_ context.Context, l Lease) error {
	return m.leased(l, m.remove)
}

func (m *memory) remove(t *memoryThread) {
	delete(m.threads, t.ID)
	m.byUpdate.Delete(t)
	m.alarms.Delete(t.alarm())
}

func (m *memory) Append(_ context.Context, l Lease, w Write) error {
	if len(w.Records) == 0 {
		return m.leased(l, func(t *memoryThread) { m.amend(t, w) })
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.threads[l.Thread]
	switch {
	case m.sealed:
		return ErrMoved
	case t == nil:
		return ErrLeaseLost
	case w.Release && t.released.is(l, w):
		return nil
	case t.token != l.Token:
		return ErrLeaseLost
	case !w.Release && t.appended.is(l, w):
		return nil
	case t.Last == 0:
		t.First, t.Base = w.Seq, w.Seq
		m.byUpdate.Set(t)
	case w.Seq != t.Last+1:
		return ErrConflict
	}
	for _, r := range w.Records {
		t.records = append(t.records, bytes.Clone(r))
	}
	t.Last = w.Last()
	t.appended = memoryAppend{l.Token, w.Seq, t.records[w.Seq-t.First:]}
	if w.Base != 0 {
		t.Base = max(w.Base, t.First)
	}
	if w.Summary != nil {
		m.summarize(t, *w.Summary)
	}
	m.sortMail(t.ID, w)
	if w.Release {
		t.token, t.released, t.appended = "", t.appended, memoryAppend{}
	}
	return nil
}

// amend applies a write that has no records.
func (m *memory) amend(t *memoryThread, w Write) {
	if w.Summary != nil && t.Last > 0 {
		m.summarize(t, *w.Summary)
	}
	m.sortMail(t.ID, w)
	if w.Release {
		m.release(t)
	}
}

func (m *memory) summarize(t *memoryThread, s Summary) {
	m.byUpdate.Delete(t)
	m.alarms.Delete(t.alarm())
	t.Summary = Summary{Graph: s.Graph, Status: s.Status, Wake: stored(s.Wake)}
	if len(s.Labels) > 0 {
		t.Labels = maps.Clone(s.Labels)
	}
	t.Updated = stored(time.Now())
	m.byUpdate.Set(t)
	if !t.Wake.IsZero() {
		m.alarms.Set(t.alarm())
	}
}

// existing runs f on the thread if there is one.
func (m *memory) existing(id string, f func(*memoryThread) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.threads[id]; t != nil {
		return f(t)
	}
	return ErrNotFound
}

func (m *memory) Read(_ context.Context, thread string, from, to int64) (records []Record, err error) {
	err = m.existing(thread, func(t *memoryThread) error {
		from, to = max(cmp.Or(from, t.Base), t.First, 1), min(cmp.Or(to, t.Last), t.Last)
		records = slices.Grow(records, int(max(to-from+1, 0)))
		for seq := from; seq <= to; seq++ {
			records = append(records, Record{Seq: seq, Data: t.records[seq-t.First]})
		}
		return nil
	})
	return records, err
}

func (m *memory) Thread(_ context.Context, thread string) (row Thread, err error) {
	err = m.existing(thread, func(t *memoryThread) error {
		row = t.row(time.Now())
		return nil
	})
	return row, err
}

func (m *memory) Compact(_ context.Context, thread, incarnation string, r Record) error {
	return m.existing(thread, func(t *memoryThread) error {
		if m.sealed {
			return ErrMoved
		}
		if t.Incarnation != incarnation {
			return ErrNotFound
		}
		if r.Seq < max(t.First, 1) || r.Seq > t.Last {
			return ErrConflict
		}
		t.records = append([][]byte{bytes.Clone(r.Data)}, t.records[r.Seq-t.First+1:]...)
		t.First, t.Base = r.Seq, max(t.Base, r.Seq)
		// These are windows on the old array, and would keep all of it alive.
		t.appended.records, t.released.records = slices.Clone(t.appended.records), slices.Clone(t.released.records)
		return nil
	})
}

func (m *memory) List(_ context.Context, q Query) ([]Thread, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if q.Due {
		return m.listDue(q), nil
	}
	now := time.Now()
	after := &memoryThread{Thread: Thread{ID: q.After.ID, Updated: q.After.Updated}}
	paged := !after.Updated.IsZero()
	var rows []Thread
	visit := func(t *memoryThread) bool {
		matches := cmp.Or(q.Graph, t.Graph) == t.Graph && t.has(q.Status, q.Labels)
		if matches && (!paged || newestFirst(after, t) < 0) {
			rows = append(rows, t.row(now))
		}
		return len(rows) < q.Limit
	}
	if paged {
		m.byUpdate.Ascend(after, visit)
	} else {
		m.byUpdate.Scan(visit)
	}
	return rows, nil
}

// has reports whether s has these labels, and this status unless that is empty.
func (s Summary) has(status string, labels map[string]string) bool {
	for k, want := range labels {
		if got, ok := s.Labels[k]; !ok || got != want {
			return false
		}
	}
	return status == "" || status == s.Status
}

func (m *memory) SetSealed(_ context.Context, sealed bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.memoryItems.mu.Lock()
	defer m.memoryItems.mu.Unlock()
	m.sealed = sealed
	return nil
}

func (m *memory) Close() error { return nil }
