package temporal

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

const (
	sweepEvery = 250 * time.Millisecond // with no notice, since time alone makes threads due
	sweepPage  = 200                    // how far down the due threads a first sweep looks
	sweepDepth = 100_000                // and how far any does
	sweepCalls = 16                     // requests to Temporal at once

	// term is how long the sweep stays with a worker that has gone silent.
	term       = 3 * time.Second
	renewEvery = term / 3
)

// A sweeper tells Temporal of the threads that the store says are due. Of a queue's workers, the
// one that holds an item in the store sweeps. So an idle fleet asks nothing of Temporal, which
// bills for timers and heartbeats. Two that sweep at once only repeat each other.
type sweeper struct {
	queue
	g graph.Workable

	version int64 // of the item, or 0 if this worker does not hold it
	renewed time.Time
	seen    map[string]*sighting
}

// A sighting is a thread that was due at the last sweep.
type sighting struct {
	last  int64     // its newest record
	first time.Time // when Temporal was first called about it
	next  time.Time
}

func newSweeper(q queue, g graph.Workable) *sweeper { return &sweeper{queue: q, g: g} }

func (s *sweeper) key() string { return "belay:temporal:" + s.cfg.Queue }

// run sweeps whenever it is this worker's turn, until ctx ends.
func (s *sweeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		wait := renewEvery
		err := s.lead(ctx)
		if err != nil && ctx.Err() == nil {
			s.cfg.Logger.WarnContext(ctx, "cannot hand due threads to Temporal; another worker may", "error", err)
			wait = 2 * renewEvery // so that the others try first
		}
		sleep(ctx, wait, nil)
	}
}

// lead sweeps until that fails or ctx ends, unless another worker holds the item.
func (s *sweeper) lead(ctx context.Context) error {
	if held, err := s.hold(ctx); !held {
		return err
	}
	defer s.resign(ctx)
	changed := make(chan struct{}, 1)
	defer s.g.Store().Watch(func(checkpoint.Notice) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	for ctx.Err() == nil {
		began := time.Now()
		rows, err := s.due(ctx)
		if err != nil {
			return err
		}
		listing := time.Since(began)
		if err := s.handOut(ctx, rows); err != nil {
			return err
		}
		sleep(ctx, min(4*listing, renewEvery), nil) // a long backlog must not keep the store busy
		sleep(ctx, sweepEvery, changed)
		if held, err := s.hold(ctx); !held {
			return err
		}
	}
	return nil
}

// hold takes or keeps the item, and reports whether this worker has it.
func (s *sweeper) hold(ctx context.Context) (bool, error) {
	if s.version != 0 && time.Since(s.renewed) < renewEvery {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	version, err := s.g.Store().Put(ctx, checkpoint.Item{Key: s.key(), Version: s.version}, term)
	if errors.Is(err, checkpoint.ErrConflict) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	s.version, s.renewed = version, time.Now()
	return true, nil
}

func (s *sweeper) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewEvery)
	defer cancel()
	_ = s.g.Store().Remove(ctx, s.key(), s.version) // or else it expires
	s.version = 0
}

// due looks further down each time, so that neither a backlog nor threads that cannot be
// driven hide those behind them.
func (s *sweeper) due(ctx context.Context) ([]checkpoint.Thread, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	limit := min(2*len(s.seen)+sweepPage, sweepDepth)
	return s.g.Store().List(ctx, checkpoint.Query{Graph: s.g.Name(), Due: true, Limit: limit})
}

// handOut wakes the threads that have come due, and asks ever less often about those that stay
// so. It leaves for the next sweep what would outlast the term, and fails only if Temporal is out of reach.
func (s *sweeper) handOut(ctx context.Context, rows []checkpoint.Thread) error {
	now, earlier := time.Now(), s.seen
	s.seen = make(map[string]*sighting, len(rows))
	var fresh, stale []checkpoint.Thread
	for _, row := range rows {
		sight := earlier[row.ID]
		if sight == nil || sight.last != row.Last {
			sight = &sighting{last: row.Last}
		}
		s.seen[row.ID] = sight
		if sight.first.IsZero() {
			fresh = append(fresh, row)
		} else if !now.Before(sight.next) {
			stale = append(stale, row)
		}
	}

	var calls errgroup.Group
	var reached atomic.Bool
	calls.SetLimit(sweepCalls)
	for _, row := range append(fresh, stale...) {
		if time.Since(now) > renewEvery {
			break
		}
		sight, call := s.seen[row.ID], s.rescue
		if sight.first.IsZero() {
			sight.first, call = now, s.wake
		}
		sight.next = now.Add(min(max(now.Sub(sight.first), time.Second), 2*time.Minute))
		calls.Go(func() error {
			err := call(ctx, row.ID, row.Labels[graph.OwnerLabel])
			if err == nil {
				reached.Store(true)
			} else {
				sight.next = now.Add(min(sight.next.Sub(now), term))
			}
			return err
		})
	}
	err := calls.Wait()
	_, unavailable := errors.AsType[*serviceerror.Unavailable](err)
	cutOff := !reached.Load() && (unavailable || time.Since(now) >= callTimeout)
	if err == nil || cutOff || ctx.Err() != nil {
		return err
	}
	s.cfg.Logger.WarnContext(ctx, "cannot tell Temporal of a due thread", "error", err)
	return nil
}

// sleep returns after d, or when ctx ends or early has a value.
func sleep(ctx context.Context, d time.Duration, early <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-early:
	case <-ctx.Done():
	}
}
