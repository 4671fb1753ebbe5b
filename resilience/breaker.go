package resilience

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/belay-go/belay/internal/sentinel"
)

// ErrCircuitOpen is wrapped by the error of a call that a breaker stopped.
var ErrCircuitOpen = sentinel.New("circuit_open", "circuit open")

// Breaker configures a circuit breaker. Calls that give the same Name to the
// same [Breakers] share one circuit.
type Breaker struct {
	Name      string
	Failures  int           // failures in a row that open the circuit; default 5
	Cooldown  time.Duration // how long it stays open before probing; default 30 s
	Probes    int           // calls let through at once while half open; default 3
	Successes int           // successful probes that close it; default 2
}

func (b Breaker) withDefaults() Breaker {
	b.Failures = cmp.Or(max(b.Failures, 0), 5)
	b.Cooldown = cmp.Or(max(b.Cooldown, 0), 30*time.Second)
	b.Probes = cmp.Or(max(b.Probes, 0), 3)
	b.Successes = cmp.Or(max(b.Successes, 0), 2)
	return b
}

// BreakerState is the position of a circuit.
type BreakerState string

// The states of a circuit.
const (
	Closed   BreakerState = "closed"    // calls pass
	Open     BreakerState = "open"      // calls are stopped
	HalfOpen BreakerState = "half_open" // a few calls pass, as probes
)

// BreakerStatus describes one circuit.
type BreakerStatus struct {
	Name     string
	State    BreakerState
	Failures int       // in a row
	Since    time.Time // when it entered State
}

// Breakers holds live circuits by name. The zero value is ready, and it is safe
// for concurrent use.
type Breakers struct {
	mu       sync.Mutex
	circuits map[string]*circuit
}

// Allow asks to make one call. It returns either an error of
// [ClassCircuitOpen] that wraps [ErrCircuitOpen], or done, which must be called
// with the call's result; only the first call of done counts.
//
// Errors that say nothing of the dependency's health are ignored:
// cancellations, refusals, rate limits, one caller's credentials or payment,
// invalid, oversized or filtered requests, and stops by another breaker or a budget. So is the result of a call that began
// before the circuit last changed state.
//
// If Allow or done moves the circuit, it calls changed (which may be nil)
// with no lock held.
func (s *Breakers) Allow(b Breaker, changed func(BreakerStatus)) (done func(err error), err error) {
	b = b.withDefaults()
	s.mu.Lock()
	c := s.circuit(b.Name)
	s.mu.Unlock()

	var admitted uint64
	c.update(changed, func() {
		err = c.admit(b)
		admitted = c.generation
	})
	if err != nil {
		return nil, err
	}
	finished := false
	return func(err error) {
		result := judge(err)
		c.update(changed, func() {
			if !finished && c.generation == admitted {
				c.record(b, result)
			}
			finished = true
		})
	}, nil
}

// Status describes every circuit that has been used, in order of name. An open
// circuit becomes half open only when a call arrives after its cooldown.
func (s *Breakers) Status() []BreakerStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]BreakerStatus, 0, len(s.circuits))
	for _, c := range s.circuits {
		c.mu.Lock()
		all = append(all, c.BreakerStatus)
		c.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b BreakerStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (s *Breakers) circuit(name string) *circuit {
	c := s.circuits[name]
	if c == nil {
		if s.circuits == nil {
			s.circuits = map[string]*circuit{}
		}
		c = &circuit{BreakerStatus: BreakerStatus{Name: name, State: Closed, Since: time.Now()}}
		s.circuits[name] = c
	}
	return c
}

type outcome int

const (
	success outcome = iota
	failure
	ignored
)

func judge(err error) outcome {
	if err == nil {
		return success
	}
	switch Classify(err) {
	case ClassRefused, ClassAnswer, ClassRateLimited, ClassAuthentication, ClassInvalidRequest,
		ClassContextOverflow, ClassContentFilter, ClassCircuitOpen, ClassBudget:
		return ignored
	case ClassQuota:
		if e, ok := errors.AsType[*Error](err); ok && e.Status == http.StatusPaymentRequired { // as for one declined card
			return ignored
		}
	case "":
		if errors.Is(err, context.Canceled) {
			return ignored
		}
	}
	return failure
}

type circuit struct {
	mu sync.Mutex
	BreakerStatus
	generation uint64 // counts changes of state, to tell late results apart
	probing    int
	successes  int
}

// update runs edit under the lock, and reports a change of state outside it.
func (c *circuit) update(changed func(BreakerStatus), edit func()) {
	c.mu.Lock()
	before := c.generation
	edit()
	moved, status := c.generation != before, c.BreakerStatus
	c.mu.Unlock()
	if moved && changed != nil {
		changed(status)
	}
}

func (c *circuit) admit(b Breaker) error {
	if c.State == Open {
		if left := b.Cooldown - time.Since(c.Since); left > 0 {
			return &Error{Class: ClassCircuitOpen, RetryAfter: left, Err: fmt.Errorf(
				"%w: %q failed %d times in a row; next probe in %v", ErrCircuitOpen, c.Name, c.Failures, left.Round(time.Millisecond))}
		}
		c.move(HalfOpen)
	}
	if c.State == HalfOpen {
		if c.probing >= b.Probes || c.probing+c.successes >= max(b.Probes, b.Successes) {
			return withClass(fmt.Errorf("%w: %q is waiting for its probes", ErrCircuitOpen, c.Name), ClassCircuitOpen)
		}
		c.probing++
	}
	return nil
}

func (c *circuit) record(b Breaker, result outcome) {
	probe := c.State == HalfOpen
	if probe {
		c.probing--
	}
	switch result {
	case success:
		c.Failures = 0
		if c.successes++; probe && c.successes >= b.Successes {
			c.move(Closed)
		}
	case failure:
		if c.Failures++; probe || c.Failures >= b.Failures {
			c.move(Open)
		}
	case ignored:
	}
}

func (c *circuit) move(to BreakerState) {
	c.State, c.Since = to, time.Now()
	c.generation++
	c.probing, c.successes = 0, 0
}
