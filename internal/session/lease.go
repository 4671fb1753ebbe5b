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
	s := &Session{caller: ctx, store: store, lease: NewLease(thread), ttl: ttl}
	s.changed.L, s.flushed.L = &s.mu, &s.mu
	var row checkpoint.Thread
	err := Retry().Do(ctx, func(ctx context.Context) (err error) {
		s.expires = time.Now().Add(ttl)
		row, err = store.Claim(ctx, s.lease, ttl, create)
		return err
	})
	if Passing(err) { // the claim may have landed
		Release(ctx, store, s.lease)
	}
	if err != nil {
		return nil, row, err
	}
	s.io, s.endIO = context.WithCancel(context.WithoutCancel(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal = time.AfterFunc(time.Until(s.expires)-ttl*2/3, s.renew)
	return s, row, nil
}

// Release is a courtesy: a lease that stays behind runs out.
func Release(ctx context.Context, store checkpoint.Store, l checkpoint.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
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
