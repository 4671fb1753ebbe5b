package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// RunOption configures one call of Run, Start, Resume, Drive, Fork, Stream, Enqueue, Schedule or Signal.
// A call
// refuses, with checkpoint.ErrInvalid, an option that it would have no use for.
type RunOption func(*runConfig)

type runConfig struct {
	request   string
	anyInput  bool
	supersede bool
	repeat    bool
	answers   []answer
	labels    map[string]string
	limits    journal.Limits
	setBreaks bool
	steer     bool
	notBefore time.Time
	clear     []string
	terms     Terms
	onTerms   bool

	dispatched bool          // its tokens are kept for followers
	replay     time.Duration // for so long, if set
	hooks      engine.Hooks
}

// RequestID makes Run, Start, Fork, Enqueue and Signal safe to repeat. A request with an id that the
// thread has seen goes on with that run, or returns its result, and its input is not
// applied again.
//
// To see that it is the same request, Run and Start try its input on the state that the
// first one had. If the outcome differs, they return the first's snapshot with
// ErrRequestReused. A nil input always passes, and so does one whose first was pruned.
func RequestID(id string) RunOption { return func(c *runConfig) { c.request = id } }

// AnyInput lets a RequestID come back with another input, which is ignored. It is for an
// input that holds the time or a random id.
func AnyInput() RunOption { return func(c *runConfig) { c.anyInput = true } }

// Supersede cancels an unfinished run and the turns that are queued, in place of waiting
// or returning ErrUnfinished. Only with Enqueue does it stop a run that is being driven.
// Its unknown effects stay in the ledger.
func Supersede() RunOption { return func(c *runConfig) { c.supersede = true } }

// Answer gives Resume the answer to a question. The value is a Go value or a
// json.RawMessage, and is checked against the type that was asked for. The id may
// be empty if only one question is open.
func Answer(id string, value any) RunOption {
	return func(c *runConfig) { c.answers = append(c.answers, answer{id, value}) }
}

// OwnerLabel is the label that says whose thread it is. Cache, long-term memory
// and the server keep different owners' data apart. A thread's first turn fixes it. A
// later call that gives another gets ErrWrongOwner, and nothing of the thread.
const OwnerLabel = checkpoint.OwnerLabel

// Label sets one of the thread's labels, by which List finds it.
func Label(key, value string) RunOption {
	return func(c *runConfig) {
		if c.labels == nil {
			c.labels = map[string]string{}
		}
		c.labels[key] = value
	}
}

// StepLimit sets how many steps the run, and each child graph in it, may take.
// The default is 10,000.
func StepLimit(n int) RunOption { return func(c *runConfig) { c.limits.Steps = n } }

// BreakBefore makes the run wait for Resume before each step with one of these
// nodes. A child graph's node is "graph/node". Breakpoints are stored with the
// run. Given to Resume, they replace the stored ones, and none clears them.
func BreakBefore(nodes ...string) RunOption {
	return func(c *runConfig) { c.limits.Before, c.setBreaks = append(c.limits.Before, nodes...), true }
}

// BreakAfter is BreakBefore for the moment after a node's step is committed.
func BreakAfter(nodes ...string) RunOption {
	return func(c *runConfig) { c.limits.After, c.setBreaks = append(c.limits.After, nodes...), true }
}

// RepeatEffects lets Fork go back to before effects that were, or may have been,
// applied. The fork's effects have new keys, so they are applied again. With Enqueue,
// it also keeps the turn from taking over the effects of abandoned work.
func RepeatEffects() RunOption { return func(c *runConfig) { c.repeat = true } }

// A method is one of the calls that take options.
type method string

const (
	methodRun      method = "Run"
	methodStart    method = "Start"
	methodResume   method = "Resume"
	methodDrive    method = "Drive"
	methodFork     method = "Fork"
	methodEnqueue  method = "Enqueue"
	methodSignal   method = "Signal"
	methodSchedule method = "Schedule"
	methodUpdate   method = "Update"
)

// suits refuses the options that m would ignore.
func (c *runConfig) suits(m method) error {
	var owners int
	if _, named := c.labels[OwnerLabel]; named {
		owners = 1
	}
	for _, option := range []struct {
		name    string
		given   bool
		methods []method
	}{
		{"RequestID", c.request != "", []method{methodRun, methodStart, methodFork, methodEnqueue, methodSignal}},
		{"AnyInput", c.anyInput, []method{methodRun, methodStart, methodEnqueue}},
		{"Supersede", c.supersede, []method{methodRun, methodStart, methodEnqueue, methodSchedule}},
		{"Answer", c.answers != nil, []method{methodResume, methodEnqueue}},
		{"RepeatEffects", c.repeat, []method{methodFork, methodEnqueue}},
		{"Label", len(c.labels) > owners, []method{methodRun, methodStart, methodResume, methodDrive, methodEnqueue, methodSchedule}},
		{"Label", owners > 0, []method{methodRun, methodStart, methodResume, methodDrive, methodEnqueue, methodSignal, methodSchedule}},
		{"StepLimit or a breakpoint", c.limits.Steps != 0 || c.setBreaks, []method{methodRun, methodStart, methodResume, methodDrive, methodFork, methodEnqueue, methodSchedule}},
		{"Watch", c.hooks.Watch != nil, []method{methodRun, methodResume, methodDrive}},
		{"Steer or Clear", c.steer || c.clear != nil, []method{methodEnqueue, methodSchedule}},
		{"NotBefore or OnTerms", !c.notBefore.IsZero() || c.onTerms, []method{methodEnqueue}},
	} {
		if option.given && !slices.Contains(option.methods, m) {
			return fmt.Errorf("%w: %s does not take %s, which is for %s", checkpoint.ErrInvalid, m, option.name, option.methods)
		}
	}
	return nil
}

func newRunConfig(m method, opts []RunOption) (*runConfig, error) {
	c := new(runConfig)
	for _, opt := range opts {
		opt(c)
	}
	if err := c.suits(m); err != nil {
		return nil, err
	}
	if c.limits.Steps < 0 {
		return nil, fmt.Errorf("%w: the step limit is negative", checkpoint.ErrInvalid)
	}
	if c.request != "" {
		return c, checkName("the request id", c.request)
	}
	return c, nil
}

func (g *Graph[S]) configure(m method, opts []RunOption) (*runConfig, error) {
	c, err := newRunConfig(m, opts)
	if err != nil {
		return nil, err
	}
	return c, c.checkBreakpoints(g.edges)
}

// checkBreakpoints refuses a breakpoint at no node of the graph with these edges.
func (c *runConfig) checkBreakpoints(edges []journal.Edge) error {
	if !c.setBreaks {
		return nil
	}
	nodes := map[string]bool{}
	for _, e := range edges {
		nodes[e.From] = true
	}
	for _, name := range slices.Concat(c.limits.Before, c.limits.After) {
		if inChild := strings.Contains(name, "/"); !nodes[name] && !inChild {
			return fmt.Errorf("%w: a breakpoint names unknown node %q", checkpoint.ErrInvalid, name)
		}
	}
	return nil
}

// changeLimits returns the run's limits with c's changes, or nil if it makes none.
func (c *runConfig) changeLimits(limits journal.Limits) *journal.Limits {
	if c.limits.Steps == 0 && !c.setBreaks {
		return nil
	}
	if c.limits.Steps != 0 {
		limits.Steps = c.limits.Steps
	}
	if c.setBreaks {
		limits.Before, limits.After = c.limits.Before, c.limits.After
	}
	return &limits
}

// checkOwner refuses a caller who names another owner than a thread's labels do.
func (c *runConfig) checkOwner(labels map[string]string) error {
	if owner, given := c.labels[OwnerLabel]; given && owner != labels[OwnerLabel] {
		return ErrWrongOwner
	}
	return nil
}

// newLabels returns those of c's labels that the thread does not have yet.
func (c *runConfig) newLabels(t *journal.Thread) map[string]string {
	labels := maps.Clone(c.labels)
	maps.DeleteFunc(labels, func(k, v string) bool { old, ok := t.Labels[k]; return ok && old == v })
	return labels
}
