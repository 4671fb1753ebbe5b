package session

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

// keeper is the part of a session that keeps its lease. It holds timers, not a
// goroutine.
type keeper struct {
	expires        time.Time // on this process's clock, and no later than the store thinks
	renewal, lapse *time.Timer
	lost           error // why the session may start nothing more
	onLoss         func(error)
}

// NewLease returns a lease that no one has used.
func NewLease(thread string) checkpoint.Lease {
	return checkpoint.Lease{Thread: thread, Token: rand.Text()}
}

// Claim takes a thread's lease, and keeps it until Close. Call Open next.
func Claim(ctx context.Context, store checkpoint.Store, thread string, ttl time.Duration, create bool) (*Session, checkpoint.Thread, error) {
	lease := NewLease(thread)
	var row checkpoint.Thread
	var expires time.Time
	err := Retry().Do(ctx, func(ctx context.Context) (err error) {
		expires = time.Now().Add(ttl)
		row, err = store.Claim(ctx, lease, ttl, create)
		return err
	})
	if Passing(err) { // the claim may have landed
		Release(ctx, store, lease)
	}
	if err != nil {
		return nil, row, err
	}
	return Adopt(ctx, store, lease, ttl, expires, row), row, nil
}

// Adopt is Claim for a lease that has been taken already, and holds until expires.
func Adopt(ctx context.Context, store checkpoint.Store, lease checkpoint.Lease, ttl time.Duration, expires time.Time, row checkpoint.Thread) *Session {
	s := &Session{caller: ctx, store: store, lease: lease, ttl: ttl, written: row.Last, next: row.Last + 1, summary: true, stored: row.Summary}
	s.changed.L, s.flushed.L, s.expires = &s.mu, &s.mu, expires
	s.dueFrom = row.Created
	if row.Updated.After(s.dueFrom) {
		s.dueFrom = row.Updated
	}
	s.io, s.endIO = context.WithCancel(context.WithoutCancel(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal = time.AfterFunc(time.Until(expires)-ttl*2/3, s.renew)
	return s
}

const releaseTimeout = 2 * time.Second

// Release is a courtesy: a lease that stays behind runs out.
func Release(ctx context.Context, store checkpoint.Store, l checkpoint.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_ = store.Release(ctx, l)
}

func (s *Session) renew() {
	began := time.Now()
	s.mu.Lock()
	if s.released {
		s.mu.Unlock()
		return
	}
	if s.lapse == nil {
		s.lapse = time.AfterFunc(time.Until(s.expires), s.expire)
	}
	s.mu.Unlock()

	err := s.store.Renew(s.io, s.lease, s.ttl)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.released || s.lost != nil:
	case err == nil:
		s.expires = began.Add(s.ttl)
		s.lapse.Reset(time.Until(s.expires))
		s.renewal.Reset(s.ttl / 3)
	case Passing(err):
		s.renewal.Reset(s.ttl / 12)
	case !s.ended: // else our own last write may have released it
		s.breakOff(err)
	}
}

// expire stops new work when the lease has run out unrenewed. What is recorded may
// still be written, for one more lease or as Sending says, if no one has taken over.
func (s *Session) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.released && s.checkLease() != nil {
		s.lapse = time.AfterFunc(s.ttl, s.giveUp)
	}
}

// giveUp ends a call to the store that hangs.
func (s *Session) giveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.released && s.patient(s.expires) {
		s.lapse.Reset(s.ttl)
	} else {
		s.endIO()
	}
}

// CheckLease returns an error unless the lease is surely still ours.
func (s *Session) CheckLease() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkLease()
}

func (s *Session) checkLease() error {
	if s.lost == nil && !time.Now().Before(s.expires) {
		s.lose(fmt.Errorf("%w: it was not renewed within %v", checkpoint.ErrLeaseLost, s.ttl))
	}
	return s.lost
}

// Lost returns why the session may start nothing more, or nil.
func (s *Session) Lost() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lost
}

// OnLoss has fn called when the session is lost, at once if it is already. Fn must
// neither block nor use the session.
func (s *Session) OnLoss(fn func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onLoss = fn
	if s.lost != nil {
		fn(s.lost)
	}
}

func (s *Session) lose(err error) {
	if s.lost == nil {
		s.lost = err
	}
	if s.onLoss != nil {
		s.onLoss(err)
	}
}

func (s *Session) stopRenewing() {
	s.renewal.Stop()
	if s.lapse != nil {
		s.lapse.Stop()
	}
}
