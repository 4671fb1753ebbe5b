package promisetest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

const leaseTime = 15 * time.Second

var errCrashed = fmt.Errorf("the process has crashed: %w", checkpoint.ErrClosed)

// A mortalStore is one process's connection, which writes nothing once that has crashed.
type mortalStore struct {
	checkpoint.Store
	onCrash func()

	mu    sync.Mutex
	fuse  int  // counts down to the commit at which it crashes, if it is positive
	after bool // that commit is stored
	dead  bool
	posts int
}

func (s *mortalStore) crashAt(commit int, after bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fuse, s.after = commit, after
}

func (s *mortalStore) crashed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dead
}

func (s *mortalStore) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return errCrashed
	}
	s.fuse--
	if s.fuse != 0 {
		return s.Store.Append(ctx, l, w)
	}
	s.dead = true
	s.onCrash()
	if s.after {
		_ = s.Store.Append(ctx, l, w) // no one is left to hear how it went
	}
	return errCrashed
}

// posted returns how many messages it has stored. Each stands, even if a crash follows.
func (s *mortalStore) posted() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.posts
}

func (s *mortalStore) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return checkpoint.Message{}, errCrashed
	}
	s.posts++
	return s.Store.Post(ctx, m)
}

func (s *mortalStore) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	if s.crashed() {
		return checkpoint.Thread{}, errCrashed
	}
	return s.Store.Claim(ctx, l, ttl, create)
}

func (s *mortalStore) Renew(ctx context.Context, l checkpoint.Lease, ttl time.Duration) error {
	if s.crashed() {
		return errCrashed
	}
	return s.Store.Renew(ctx, l, ttl)
}

func (s *mortalStore) Release(ctx context.Context, l checkpoint.Lease) error {
	if s.crashed() {
		return errCrashed
	}
	return s.Store.Release(ctx, l)
}
