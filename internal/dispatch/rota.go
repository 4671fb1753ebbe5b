package dispatch

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/belay-go/belay/resilience"
)

// A rota takes owners in turn. While there is a backlog, those who have had threads taken
// in this round are passed over, until no one else has any.
type rota struct {
	owners map[string]bool
	rested time.Time // until when no one is passed over
}

const (
	maxRound = 256 // owners
	// Looking past a long backlog is slow, so when that finds no one, it is not done again
	// for this many times as long as it took.
	restFactor = 10
)

// served returns the owners to pass over, or nil.
func (r *rota) served() []string {
	if len(r.owners) == 0 || time.Now().Before(r.rested) {
		return nil
	}
	return slices.Collect(maps.Keys(r.owners))
}

// note takes in the owners of a batch, which was full or not, and for which some were
// passed over or none.
func (r *rota) note(owners []string, passedOver, full bool, took time.Duration) {
	if passedOver && len(owners) == 0 {
		r.rested = time.Now().Add(restFactor * took)
	}
	if !full || len(r.owners) >= maxRound || r.owners == nil {
		r.owners = map[string]bool{}
	}
	if full {
		for _, owner := range owners {
			r.owners[owner] = true
		}
	}
}

// setbacks counts the times in a row that a worker could not go on with a thread.
type setbacks struct {
	mu     sync.Mutex
	counts map[string]setback
	swept  time.Time
}

type setback struct {
	count int
	until time.Time
}

// maxSetback is the longest wait before a thread is tried again.
const maxSetback = time.Minute

// next returns how long to put a thread off.
func (s *setbacks) next(thread string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts = map[string]setback{}
	}
	if time.Since(s.swept) > maxSetback {
		s.swept = time.Now()
		maps.DeleteFunc(s.counts, func(_ string, b setback) bool { return time.Since(b.until) > maxSetback })
	}
	n := s.counts[thread].count + 1
	wait := min(resilience.Retry{Max: maxSetback}.Wait(n, nil), maxSetback)
	s.counts[thread] = setback{n, time.Now().Add(wait)}
	return wait
}
