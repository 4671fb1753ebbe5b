package session

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
)

// Session is one claim on a thread. It is safe for concurrent use.
type Session struct {
	store  checkpoint.Store
	lease  checkpoint.Lease
	ttl    time.Duration
	caller context.Context
	io     context.Context // for the store: outlives the caller's, but not the lease for long
	endIO  context.CancelFunc
	thread *journal.Thread

	mu      sync.Mutex
	changed sync.Cond // a function given to With has run
	flushed sync.Cond // a write has ended
	keeper
	mailbox
	draft    journal.Draft
	pending  checkpoint.Write // the sealed records that follow written
	next     int64            // the draft's number
	written  int64
	last     []byte // that record, if it is the one that released the lease
	writing  bool
	dueFrom  time.Time          // a moment that has passed on the store's clock
	stored   checkpoint.Summary // of the row
	farewell *checkpoint.Write  // what Close writes, once that is settled
	observer Observer
	summary  bool  // the next write updates the thread's row
	ended    bool  // nothing more may be recorded
	fault    error // why nothing more can be written
	released bool
	sending  int // effects whose outcomes are not yet durable
}

// Open gives a claimed session its thread, which is the fold of all of its records.
func (s *Session) Open(t *journal.Thread, sorter Sorter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.thread, s.sorter = t, sorter
}

// An Observer is told of a session's writes, and may not use the session.
type Observer interface {
	Flush()          // before one
	Wrote(seq int64) // after one that succeeded
}

// Observe sets the session's observer.
func (s *Session) Observe(o Observer) { s.With(func(Tx) { s.observer = o }) }

// ID returns the thread's id.
func (s *Session) ID() string { return s.lease.Thread }

// Store returns the store that holds the thread.
func (s *Session) Store() checkpoint.Store { return s.store }

// Thread returns the fold. While anyone else may be recording, read only what never
// changes in a run, and use With for the rest.
func (s *Session) Thread() *journal.Thread { return s.thread }

// With calls fn, which has the session to itself and must not block. That also
// guards whatever the caller touches only within With and Await.
func (s *Session) With(fn func(Tx)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn(Tx{s.thread, s})
	s.changed.Broadcast()
}

// Await returns once done, which is called as With would call it, reports true.
func (s *Session) Await(done func(Tx) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !done(Tx{s.thread, s}) {
		s.changed.Wait()
	}
}

// Tx is a session's thread, for the length of one call of With or Await.
type Tx struct {
	*journal.Thread
	s *Session
}

// maxDraft is the size past which operations go into a further record.
const maxDraft = 8 << 20

// Record applies ops to the fold, and queues them for the next flush.
func (tx Tx) Record(ops ...journal.Op) { tx.s.record(ops...) }

func (s *Session) record(ops ...journal.Op) {
	for _, op := range ops {
		if s.draft.Len() > maxDraft {
			s.seal()
		}
		s.thread.Seq = s.next
		if err := cmp.Or(s.thread.Apply(op), s.draft.Add(op)); err != nil {
			s.breakOff(err)
		}
	}
}

// Seal ends the current record, so that what is recorded next has a new number.
func (tx Tx) Seal() { tx.s.seal() }

// End makes the next flush the session's last, which gives up the lease.
func (tx Tx) End() { tx.s.ended = true }

// Ended reports whether nothing more may be recorded.
func (tx Tx) Ended() bool { return tx.s.ended }

// Lost returns why the session may start nothing more, or nil.
func (tx Tx) Lost() error { return tx.s.lost }

// Written returns the number of the newest record that is durable.
func (tx Tx) Written() int64 { return tx.s.written }

// Sealed returns the number of the newest record that is complete, durable or not.
func (tx Tx) Sealed() int64 { return tx.s.next - 1 }

// Summarise makes the next write update the thread's row, as the first and last do.
func (tx Tx) Summarise() { tx.s.summary = true }

// LastRecord returns the record that gave up the lease, or nil if none did.
func (tx Tx) LastRecord() []byte { return tx.s.last }

// Commit records the session's last operations, and gives up the lease with them.
func (s *Session) Commit(ops ...journal.Op) error {
	s.With(func(tx Tx) {
		tx.Record(ops...)
		tx.End()
	})
	return s.Flush()
}

// Amend stores a write that has no records, in a session that has not been opened.
func (s *Session) Amend(ctx context.Context, w checkpoint.Write) error {
	return Retry().Do(ctx, func(ctx context.Context) error { return s.store.Append(ctx, s.lease, w) })
}

// Delete removes the thread, the lease and these messages. Any that came later stay.
func (s *Session) Delete(ctx context.Context, mail []checkpoint.Message) error {
	var w checkpoint.Write
	for _, m := range mail {
		w.Ack = append(w.Ack, m.ID)
	}
	if len(mail) > 0 {
		if err := s.Amend(ctx, w); err != nil {
			return err
		}
	}
	if err := s.store.Delete(ctx, s.lease); err != nil {
		return err
	}
	s.With(func(Tx) { s.released = true })
	return nil
}

// Close gives up the lease, if it is still held. What was not flushed is dropped.
func (s *Session) Close() {
	var held bool
	var parting *checkpoint.Write
	s.With(func(Tx) {
		// After a failed write, nothing more can be stored. So a snooze lets the lease run out.
		held = !s.released && (s.fault == nil || s.farewell == nil)
		if held {
			parting = s.parting()
		}
		s.ended, s.released = true, true
		s.stopRenewing()
	})
	s.endIO()
	if !held {
		return
	}
	if parting != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.io), releaseTimeout)
		defer cancel()
		parting.Release = true
		if s.store.Append(ctx, s.lease, *parting) == nil {
			return
		}
	}
	Release(s.io, s.store, s.lease)
}
