package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// Flush returns once all that was recorded is durable.
func (s *Session) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	want := s.next - 1
	if s.draft.Len() > 0 {
		want++
	}
	for s.written < want && s.fault == nil {
		if s.writing {
			s.flushed.Wait()
		} else {
			s.write()
		}
	}
	if s.written < want {
		return s.fault
	}
	return nil
}

// Abort fails the write under way, and all later ones.
func (s *Session) Abort() { s.endIO() }

func (s *Session) seal() {
	if s.draft.Len() > 0 {
		s.queue(s.draft.Seal(s.next))
	}
}

func (s *Session) queue(record []byte) {
	s.thread.Count(checkpoint.Record{Seq: s.next, Data: record})
	s.pending.Records = append(s.pending.Records, record)
	s.next++
}

// write stores all that is waiting. It gives up mu while the store works.
func (s *Session) write() {
	s.seal()
	if s.thread.SnapshotDue() {
		s.snapshot()
	}
	if s.fault != nil {
		return
	}
	w := s.pending
	w.Seq, w.Release = s.written+1, s.ended
	s.sortMail(&w)
	if s.summary || s.ended {
		w.Summary = s.summarise()
		s.stored = *w.Summary
	}
	s.pending, s.summary, s.writing = checkpoint.Write{}, false, true

	observer := s.observer
	s.mu.Unlock()
	if observer != nil {
		observer.Flush()
	}
	err := s.append(w)
	if observer != nil && err == nil {
		observer.Wrote(w.Last())
	}
	s.mu.Lock()

	s.writing = false
	s.flushed.Broadcast()
	if err != nil {
		s.breakOff(err)
		return
	}
	s.written += int64(len(w.Records))
	if w.Release {
		s.released, s.last = true, w.Records[len(w.Records)-1]
	}
}

func (s *Session) snapshot() {
	record, err := s.thread.Snapshot(s.next)
	switch {
	case err != nil:
		s.breakOff(err)
	case s.thread.WorthWriting(len(record)):
		s.pending.Base = s.next
		s.queue(record)
	default:
		s.record(&journal.Measure{Size: len(record)})
		s.seal()
	}
}

func (s *Session) summarise() *checkpoint.Summary {
	t := s.thread
	sum := &checkpoint.Summary{Graph: t.Graph, Status: string(t.Status), Labels: t.Labels, Wake: journal.Time(t.Wake)}
	if t.Status == journal.Running {
		sum.Wake = s.dueFrom
	}
	needsPerson := func(e *journal.Effect) bool { return e.TurnedAway || e.Unsettled() && t.Status.Finished() }
	if len(t.Labels) < checkpoint.MaxLabels && slices.ContainsFunc(t.Ledger, needsPerson) {
		sum.Labels = map[string]string{"effects": "unknown"} // or nothing would lead a person to it
		maps.Copy(sum.Labels, t.Labels)
	}
	return sum
}

// maxOutage is how long a session waits for its store, for an effect's sake.
const maxOutage = 15 * time.Minute

// Sending says that an effect is under way, until done is called. Anything else that
// is not stored can be done again, but its outcome is known only here. So meanwhile
// the session waits out an outage of the store, unless its caller leaves.
func (s *Session) Sending() (done func()) {
	s.With(func(Tx) { s.sending++ })
	return func() { s.With(func(Tx) { s.sending-- }) }
}

func (s *Session) patient(since time.Time) bool {
	return s.sending > 0 && s.caller.Err() == nil && time.Since(since) < maxOutage
}

// append repeats a failed write, never the work behind it, for as long as a lease.
func (s *Session) append(w checkpoint.Write) error {
	err := s.store.Append(s.io, s.lease, w)
	if err == nil {
		return nil
	}
	began := time.Now()
	for n := 1; Passing(err) && s.io.Err() == nil; n++ {
		wait := Retry().Wait(n, err)
		var patient bool
		s.With(func(Tx) { patient = s.patient(began) })
		if time.Since(began)+wait > s.ttl && !patient {
			break
		}
		time.Sleep(wait)
		err = s.store.Append(s.io, s.lease, w)
	}
	if err != nil && s.io.Err() != nil { // the call hung until the lease had run out, or was aborted
		err = cmp.Or(s.Lost(), err)
	}
	if err != nil {
		return fmt.Errorf("cannot save record %d: %w", w.Seq, err)
	}
	return nil
}

func (s *Session) breakOff(err error) {
	if s.fault == nil {
		s.fault = err
		s.lose(err)
	}
}

// Retry is the policy for calls to a store.
func Retry() resilience.Retry {
	return resilience.Retry{Attempts: 4, Base: 10 * time.Millisecond, Max: 500 * time.Millisecond, If: Passing}
}

// Passing reports whether err is a store's error that may go away.
func Passing(err error) bool {
	final := []error{
		checkpoint.ErrNotFound, checkpoint.ErrBusy, checkpoint.ErrLeaseLost, checkpoint.ErrConflict,
		checkpoint.ErrInvalid, checkpoint.ErrClosed, checkpoint.ErrDamaged, checkpoint.ErrTooNew,
	}
	return err != nil && !slices.ContainsFunc(final, func(target error) bool { return errors.Is(err, target) })
}
