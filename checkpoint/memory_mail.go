package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// An alarm is a Wake of a thread, or of one of its messages.
type alarm struct {
	graph  string
	wake   time.Time
	thread string
	seq    int64 // of the message, or 0
	owner  string
}

func compareAlarms(a, b alarm) int {
	return cmp.Or(cmp.Compare(a.graph, b.graph), a.wake.Compare(b.wake), cmp.Compare(a.thread, b.thread), cmp.Compare(a.seq, b.seq))
}

func (t *memoryThread) alarm() alarm { return alarm{t.Graph, t.Wake, t.ID, 0, t.Labels[OwnerLabel]} }

func (m *Message) alarm() alarm { return alarm{m.Graph, m.Wake, m.Thread, m.Seq, m.Owner} }

func mailOrder(a, b *Message) int {
	return cmp.Or(cmp.Compare(a.Thread, b.Thread), cmp.Compare(a.Seq, b.Seq))
}

func (m *Message) clone() Message {
	c := *m
	c.Body = bytes.Clone(m.Body)
	return c
}

// mailbox returns a thread's messages, oldest first.
func (m *memory) mailbox(thread string) (box []*Message) {
	if m.mail.Len() == 0 {
		return nil
	}
	m.mail.Ascend(&Message{Thread: thread}, func(msg *Message) bool {
		if msg.Thread == thread {
			box = append(box, msg)
		}
		return msg.Thread == thread
	})
	return box
}

// identity returns a thread's graph and owner, if it has them yet.
func (m *memory) identity(thread string) (graph, owner string, known bool) {
	if t := m.threads[thread]; t != nil && t.Last > 0 {
		return t.Graph, t.Labels[OwnerLabel], true
	}
	for _, msg := range m.mailbox(thread) {
		if msg.Opens {
			return msg.Graph, msg.Owner, true
		}
	}
	return "", "", false
}

func (m *memory) Post(_ context.Context, msg Message) (Message, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sealed {
		return Message{}, ErrMoved
	}
	if graph, owner, known := m.identity(msg.Thread); known {
		if cmp.Or(msg.Graph, graph) != graph || cmp.Or(msg.Owner, owner) != owner {
			return Message{}, ErrConflict
		}
		msg.Graph, msg.Owner = graph, owner
	}
	box := m.mailbox(msg.Thread)
	if i := slices.IndexFunc(box, func(waiting *Message) bool { return waiting.ID == msg.ID }); i >= 0 {
		return box[i].clone(), nil
	}
	if len(box) >= MaxInbox && !msg.Urgent {
		return Message{}, ErrInboxFull
	}
	m.posted++
	msg.Seq, msg.Posted, msg.Urgent = m.posted, stored(time.Now()), false
	msg.Wake = stored(cmp.Or(msg.Wake, msg.Posted))
	m.mail.Set(new(msg.clone()))
	m.alarms.Set(msg.alarm())
	return msg, nil
}

// sortMail applies what a write says of its thread's mailbox.
func (m *memory) sortMail(thread string, w Write) {
	if len(w.Ack)+len(w.Park) == 0 {
		return
	}
	for _, msg := range m.mailbox(thread) {
		wake, parked := w.Park[msg.ID]
		switch {
		case slices.Contains(w.Ack, msg.ID):
			m.discard(msg)
		case parked:
			m.alarms.Delete(msg.alarm())
			msg.Wake = stored(wake)
			m.alarms.Set(msg.alarm())
		}
	}
}

func (m *memory) discard(msg *Message) {
	m.mail.Delete(msg)
	m.alarms.Delete(msg.alarm())
}

func (m *memory) Mail(_ context.Context, q MailQuery) (found []Message, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, after := time.Now(), &Message{Thread: q.AfterThread, Seq: q.AfterSeq}
	visit := func(msg *Message) bool {
		if !strings.HasPrefix(msg.Thread, q.Prefix) {
			return msg.Thread < q.Prefix
		}
		matches := mailOrder(after, msg) < 0 && cmp.Or(q.Owner, msg.Owner) == msg.Owner && (!q.Due || !msg.Wake.After(now))
		if matches && len(found) < q.Limit {
			found = append(found, msg.clone())
		}
		return len(found) < q.Limit
	}
	if len(q.Threads) == 0 {
		m.mail.Ascend(&Message{Thread: max(q.AfterThread, q.Prefix)}, visit)
	}
	for _, thread := range slices.Compact(slices.Sorted(slices.Values(q.Threads))) {
		for _, msg := range m.mailbox(thread) {
			visit(msg)
		}
	}
	return found, nil
}

// due returns the first alarms of up to limit due threads that keep accepts, oldest first,
// and the earliest Wake that is yet to come. With no graphs, it looks at all.
func (m *memory) due(graphs []string, limit int, keep func(alarm) bool) (due []alarm, next time.Time) {
	now := time.Now()
	scan := func(graph string) {
		seen := map[string]bool{}
		m.alarms.Ascend(alarm{graph: graph}, func(a alarm) bool {
			if a.graph != graph {
				return false
			}
			if a.wake.After(now) {
				if a.wake.Before(cmp.Or(next, Never())) {
					next = a.wake
				}
				return false
			}
			if t := m.threads[a.thread]; !seen[a.thread] && (t == nil || !t.held(now)) && keep(a) {
				seen[a.thread], due = true, append(due, a)
			}
			return len(seen) < limit
		})
	}
	if len(graphs) == 0 {
		graphs = m.alarmedGraphs()
	}
	for _, graph := range slices.Compact(slices.Sorted(slices.Values(append([]string{""}, graphs...)))) {
		scan(graph)
	}
	slices.SortFunc(due, func(a, b alarm) int { return cmp.Or(a.wake.Compare(b.wake), cmp.Compare(a.thread, b.thread)) })
	seen := map[string]bool{}
	due = slices.DeleteFunc(due, func(a alarm) bool {
		again := seen[a.thread]
		seen[a.thread] = true
		return again
	})
	return due[:min(len(due), limit)], next
}

func (m *memory) alarmedGraphs() (graphs []string) {
	it := m.alarms.Iter()
	defer it.Release()
	for ok := it.First(); ok; ok = it.Seek(alarm{graph: it.Item().graph + "\x00"}) {
		graphs = append(graphs, it.Item().graph)
	}
	return graphs
}

// listDue is List for a query with Due.
func (m *memory) listDue(q Query) (rows []Thread) {
	now := time.Now()
	rowOf := func(a alarm) Thread {
		if t := m.threads[a.thread]; t != nil && t.Last > 0 {
			return t.row(now)
		}
		row := Thread{ID: a.thread, Summary: Summary{Graph: a.graph}}
		if a.owner != "" {
			row.Labels = map[string]string{OwnerLabel: a.owner}
		}
		return row
	}
	var graphs []string
	if q.Graph != "" {
		graphs = []string{q.Graph}
	}
	due, _ := m.due(graphs, q.Limit, func(a alarm) bool { return rowOf(a).has(q.Status, q.Labels) })
	for _, a := range due {
		rows = append(rows, rowOf(a))
	}
	return rows
}

func (m *memory) Take(_ context.Context, q Take) (b Batch, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sealed {
		return b, ErrMoved
	}
	due, next := m.due(q.Graphs, q.Limit, func(a alarm) bool { return !slices.Contains(q.Skip, a.owner) })
	for _, a := range due {
		row, err := m.claim(Lease{a.thread, q.Token}, q.TTL, true)
		if err != nil {
			return Batch{}, err
		}
		b.Threads = append(b.Threads, Taken{Thread: row})
	}
	if !next.IsZero() {
		b.Next = time.Until(next)
	}
	return b, nil
}

// Watch has nothing to add to Guard's notices: no other process has this store.
func (m *memory) Watch(func(Notice)) (stop func()) { return func() {} }
