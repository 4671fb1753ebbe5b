package dispatch

import (
	"context"
	"slices"
	"sync"
)

// maxYielded bounds the runs that a worker holds without a slot, each of which costs
// memory and the renewal of its lease. Past it, it takes no more threads.
const maxYielded = 10_000

// slots are a worker's places for runs.
type slots struct {
	limit, perOwner int
	freed           func()

	mu      sync.Mutex
	used    int
	byOwner map[string]int
	yielded int
	queue   []*Slot // of runs that want theirs back, which come before new ones
}

// Slot is one run's place.
type Slot struct {
	slots   *slots
	owner   string
	held    bool
	over    bool
	granted chan struct{} // set while it is in the queue
}

func (s *slots) init(limit, perOwner int, freed func()) {
	s.limit, s.perOwner, s.freed, s.byOwner = limit, perOwner, freed, map[string]int{}
}

// room returns how many threads may be taken, whoever's they turn out to be, and the
// owners that have all that they may. Threads with no owner have no limit.
func (s *slots) room() (room int, capped []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room = max(s.limit-s.used, 0)
	if s.yielded >= maxYielded {
		return 0, nil
	}
	if s.perOwner == 0 {
		return room, nil
	}
	room = min(room, s.perOwner)
	for owner, n := range s.byOwner {
		switch {
		case owner == "":
		case n >= s.perOwner:
			capped = append(capped, owner)
		default:
			room = min(room, s.perOwner-n)
		}
	}
	return room, capped
}

// take returns a slot for a new run. Runs that came back meanwhile may have used the room,
// so it may have to wait for its place.
func (s *slots) take(owner string) *Slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := &Slot{slots: s, owner: owner}
	s.yielded++
	if s.fits(slot) {
		s.give(slot)
	}
	return slot
}

func (s *slots) fits(slot *Slot) bool {
	return s.used < s.limit && (s.perOwner == 0 || slot.owner == "" || s.byOwner[slot.owner] < s.perOwner)
}

func (s *slots) give(slot *Slot) {
	slot.held = true
	s.used, s.yielded = s.used+1, s.yielded-1
	s.byOwner[slot.owner]++
}

// Yield gives the place up, while the run only waits.
func (slot *Slot) Yield() {
	s := slot.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.yield()
}

func (slot *Slot) yield() {
	s := slot.slots
	if !slot.held {
		return
	}
	slot.held = false
	s.used, s.yielded = s.used-1, s.yielded+1
	s.byOwner[slot.owner]--
	if s.byOwner[slot.owner] == 0 {
		delete(s.byOwner, slot.owner)
	}
	if i := slices.IndexFunc(s.queue, s.fits); i >= 0 {
		next := s.queue[i]
		s.give(next)
		next.leaveQueue()
	}
	s.freed()
}

func (slot *Slot) leaveQueue() {
	if slot.granted != nil {
		slot.slots.queue = slices.DeleteFunc(slot.slots.queue, func(other *Slot) bool { return other == slot })
		close(slot.granted)
		slot.granted = nil
	}
}

// Reclaim waits for a place, unless the run has one or ctx ends first.
func (slot *Slot) Reclaim(ctx context.Context) {
	if granted := slot.ask(); granted != nil {
		select {
		case <-granted:
		case <-ctx.Done():
		}
	}
}

// ask returns nil if the run may go on.
func (slot *Slot) ask() <-chan struct{} {
	s := slot.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slot.held || slot.over || slot.granted != nil:
	case s.fits(slot):
		s.give(slot)
	default:
		slot.granted, s.queue = make(chan struct{}), append(s.queue, slot)
	}
	return slot.granted
}

func (slot *Slot) free() {
	s := slot.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.leaveQueue()
	slot.yield()
	slot.over = true
	s.yielded--
	s.freed()
}
