package session

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
)

// mailbox is the part of a session that knows its thread's mail.
type mailbox struct {
	letters []*journal.Letter  // that wait, oldest first
	wakes   map[string]int64   // theirs by ID, as stored
	seen    map[letterKey]bool // acknowledged ones too
	newest  int64
	acks    []string // for the next write
	sorter  Sorter
}

type letterKey struct {
	id  string
	seq int64
}

func (box *mailbox) see(l *journal.Letter) {
	if box.seen == nil {
		box.seen, box.wakes = map[letterKey]bool{}, map[string]int64{}
	}
	box.seen[letterKey{l.ID, l.Seq}] = true
}

// A Sorter returns, by ID, when those of a thread's letters that wait should next make it
// due: at a time, journal.Never, or 0 for at once. It leaves out those that should stay as
// they are.
type Sorter func(t *journal.Thread, waiting []*journal.Letter) map[string]int64

// Receive adds to the session's mail the messages that it has not seen.
func (tx Tx) Receive(messages []checkpoint.Message) error {
	box := &tx.s.mailbox
	for _, m := range messages {
		if box.seen[letterKey{m.ID, m.Seq}] {
			continue
		}
		l, err := journal.ReadLetter(m)
		if err != nil {
			return err
		}
		box.see(l)
		box.wakes[m.ID], box.newest = m.Wake.UnixMicro(), max(box.newest, m.Seq)
		at, _ := slices.BinarySearchFunc(box.letters, l, func(a, b *journal.Letter) int { return cmp.Compare(a.Seq, b.Seq) })
		box.letters = slices.Insert(slices.Clip(box.letters), at, l)
	}
	return nil
}

// Mail returns the letters that wait, oldest first. Later calls do not change the slice.
func (tx Tx) Mail() []*journal.Letter { return tx.s.letters }

// Ack removes letters, in the commit that stores all that has been recorded so far.
func (tx Tx) Ack(letters ...*journal.Letter) {
	if len(letters) == 0 {
		return
	}
	box := &tx.s.mailbox
	for _, l := range letters {
		box.see(l)
		box.acks = append(box.acks, l.ID)
	}
	box.letters = slices.DeleteFunc(slices.Clone(box.letters), func(l *journal.Letter) bool { return slices.Contains(letters, l) })
}

// sortMail adds to w what has become of the mail.
func (s *Session) sortMail(w *checkpoint.Write) {
	w.Ack, s.acks = s.acks, nil
	if len(s.letters) == 0 {
		return
	}
	wakes := s.sorter(s.thread, s.letters)
	for _, l := range s.letters {
		wake, ok := wakes[l.ID]
		if wake == 0 { // which must have passed on the store's clock
			wake = max(l.Posted, s.dueFrom.UnixMicro())
		}
		if ok && wake != s.wakes[l.ID] {
			s.park(w, l.ID, wake)
		}
	}
}

func (s *Session) park(w *checkpoint.Write, id string, wake int64) {
	if w.Park == nil {
		w.Park = map[string]time.Time{}
	}
	w.Park[id], s.wakes[id] = time.UnixMicro(wake), wake
}

// Snooze makes Close put the thread off until a time, since this process cannot go on
// with it. Messages is its mailbox as it was claimed.
func (s *Session) Snooze(until time.Time, messages []checkpoint.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &checkpoint.Write{Park: map[string]time.Time{}}
	if summary := s.stored; !summary.Wake.IsZero() && summary.Wake.Before(until) {
		summary.Wake = until
		w.Summary = &summary
	}
	for _, m := range messages {
		if m.Wake.Before(until) {
			w.Park[m.ID] = until
		}
	}
	s.farewell = w
}

// Unchanged reports whether Close would leave the thread, whose newest record was last when it
// was claimed, as it found it. Only Snooze or Close may follow.
func (s *Session) Unchanged(last int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.farewell = s.parting()
	return s.farewell == nil && s.written == last
}

// parting returns what is left to write as the lease is given up with no commit, or nil.
func (s *Session) parting() *checkpoint.Write {
	if s.farewell != nil {
		return s.farewell
	}
	// What the mail should do follows from the fold, so that must be as it is stored.
	if s.thread == nil || s.fault != nil || s.writing || s.draft.Len() > 0 || len(s.pending.Records) > 0 {
		return nil
	}
	w := new(checkpoint.Write)
	s.sortMail(w)
	if len(w.Ack)+len(w.Park) == 0 {
		return nil
	}
	return w
}

// NewMail reads the messages that were posted after those that the session has seen.
func (s *Session) NewMail() ([]checkpoint.Message, error) {
	q := checkpoint.MailQuery{Threads: []string{s.ID()}, AfterThread: s.ID()}
	s.With(func(Tx) { q.AfterSeq = s.newest })
	return ReadMail(s.io, s.store, q)
}

// ReadMail returns all the messages that match q.
func ReadMail(ctx context.Context, store checkpoint.Store, q checkpoint.MailQuery) (all []checkpoint.Message, err error) {
	for q.Limit = checkpoint.MaxInbox; ; {
		var page []checkpoint.Message
		err := Retry().Do(ctx, func(ctx context.Context) (err error) {
			page, err = store.Mail(ctx, q)
			return err
		})
		all = append(all, page...)
		if err != nil || len(page) < q.Limit {
			return all, err
		}
		q.AfterThread, q.AfterSeq = page[len(page)-1].Thread, page[len(page)-1].Seq
	}
}
