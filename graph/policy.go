package graph

import (
	"errors"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/resilience"
)

// NodeOption sets the policy of a node. Timeout, IdleTimeout, Retry and Breaker
// also apply to Memo, Try and the items of Each.
type NodeOption func(*policy)

type policy struct {
	engine.Policy
	engine.Spread
	inner []innerTimeout
	emits []emitted
}

type innerTimeout struct {
	what    string
	timeout time.Duration
}

func newPolicy(opts []NodeOption) policy {
	p := policy{Policy: engine.Policy{Retry: resilience.Retry{Attempts: 1}}}
	p.set(opts)
	return p
}

func (p *policy) set(opts []NodeOption) {
	for _, opt := range opts {
		if opt != nil {
			opt(p)
		}
	}
}

// Timeout bounds each attempt. There is none by default.
func Timeout(d time.Duration) NodeOption { return func(p *policy) { p.Timeout = d } }

// IdleTimeout ends an attempt that goes for d without a Heartbeat, an emitted
// event or a finished recorded call.
func IdleTimeout(d time.Duration) NodeOption { return func(p *policy) { p.Idle = d } }

// Retry tries again after a transient error. By default there is one attempt.
func Retry(r resilience.Retry) NodeOption { return func(p *policy) { p.Retry = r } }

// Breaker fails attempts at once while the circuit named b.Name is open. All runs
// of a compiled graph share its circuits. The name defaults to the node's or call's.
func Breaker(b resilience.Breaker) NodeOption { return func(p *policy) { p.Breaker = &b } }

// Concurrency bounds how many items of an Each run at once. The default is 64.
func Concurrency(n int) NodeOption { return func(p *policy) { p.Concurrency = n } }

// InOrder makes the items of an Each for whose index it is true run one at a time, in
// their order, beside the others. One that waits for a person steps aside. One that
// fails or pauses in any other way holds up those after it.
func InOrder(which func(index int) bool) NodeOption { return func(p *policy) { p.InOrder = which } }

// Fallback goes to the named node, in place of this node's edges, when its
// attempts are spent. That node reads the error with Cause.
func Fallback(node string) NodeOption { return func(p *policy) { p.Fallback = node } }

// OnUnknown goes to the named node when an effect's outcome cannot be known, in
// place of blocking the run. The effect stays unknown until it is resolved.
func OnUnknown(node string) NodeOption { return func(p *policy) { p.OnUnknown = node } }

// AtMostOnce makes the whole node an Effect that is neither idempotent nor
// checked. Its timeout is 30 s unless set, and it cannot pause.
func AtMostOnce() NodeOption { return func(p *policy) { p.AtMostOnce = true } }

// TakesSteering marks a node before which a turn that steers may join the run. In a graph that
// marks none, one may join before any.
func TakesSteering() NodeOption { return func(p *policy) { p.TakesSteering = true } }

// Formerly gives a node's earlier names, so that threads stored there go on.
func Formerly(names ...string) NodeOption {
	return func(p *policy) { p.Formerly = append(p.Formerly, names...) }
}

// Encloses says that the node makes a call, described by what, with its own
// timeout. Compile refuses a node or run timeout that is shorter.
func Encloses(what string, timeout time.Duration) NodeOption {
	return func(p *policy) { p.inner = append(p.inner, innerTimeout{what, timeout}) }
}

func (p *policy) spreads() bool { return p.Concurrency != 0 || p.InOrder != nil }

// check returns the mistakes that are mistakes wherever the policy is used.
func (p *policy) check() []error {
	var errs []error
	if p.Timeout < 0 || p.Idle < 0 || p.Concurrency < 0 {
		errs = append(errs, errors.New("a timeout or concurrency is negative"))
	}
	if p.Timeout > 0 && p.Idle > p.Timeout {
		errs = append(errs, fmt.Errorf("its idle timeout of %v is longer than its timeout of %v", p.Idle, p.Timeout))
	}
	if err := p.Retry.Validate(); err != nil {
		errs = append(errs, err)
	}
	return errs
}

// itemPolicy is the policy of the items of an Each.
func itemPolicy(id string, opts []NodeOption) (*policy, error) {
	p := newPolicy(opts)
	errs := p.check()
	if p.Fallback != "" || p.OnUnknown != "" || p.AtMostOnce || p.Formerly != nil || p.inner != nil || p.emits != nil || p.TakesSteering {
		errs = append(errs, errors.New("only a node takes Fallback, OnUnknown, AtMostOnce, Formerly, Encloses, Emits or TakesSteering"))
	}
	if errs != nil {
		return nil, fmt.Errorf("call %q: %w", id, errors.Join(errs...))
	}
	return &p, nil
}

// callPolicy is the policy of any other recorded call.
func callPolicy(id string, opts []NodeOption) (*policy, error) {
	p, err := itemPolicy(id, opts)
	if err == nil && p.spreads() {
		return nil, fmt.Errorf("call %q: only Each takes Concurrency or InOrder", id)
	}
	return p, err
}
