package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// How long work is given to end by itself.
const (
	timeoutGrace = 100 * time.Millisecond // a node or Send, after its deadline
	stopGrace    = time.Second            // a node, after the run is stopped
	cancelGrace  = 5 * time.Second        // a Send, after Cancel
	storeGrace   = 5 * time.Second        // the last commit, after the run is stopped
)

// Shared is what all the runs of a compiled graph share, child graphs included.
type Shared struct {
	Budget    resilience.Budget
	Breakers  *resilience.Breakers
	Listeners Listeners
	Tracers   []func(context.Context, Event) context.Context
}

// Hooks belong to the one call that drives a run.
type Hooks struct {
	Watch    func(Event)
	OnCancel func()          // called, perhaps again, when a Cancel arrives; must not block
	Drain    <-chan struct{} // when it is closed, no node or item starts
	// Keep stores an outcome that was learnt once the thread was no longer this driver's.
	Keep    func(journal.Finding)
	Suspect *Suspect     // set if the run is one
	Slot    Slot         // set if it has one
	Feed    *feed.Writer // set if its tokens are kept
}

// Driver runs one thread from a claim until it finishes, pauses or is stopped.
type Driver struct {
	session *session.Session
	shared  *Shared
	hooks   Hooks
	root    *attempt
	began   time.Time
	strayed atomic.Bool // some function was abandoned
	events
	activity activity

	notices, noticed atomic.Int64  // of new mail: how many came, and how many have been read after
	reading          chan struct{} // held while mail is read

	stop     context.CancelCauseFunc // ends the nodes' contexts
	sends    context.Context         // when it ends, sends in flight are cut
	cutSends context.CancelFunc

	// Guarded.
	clock     time.Time // when the run would have begun, had it never paused
	cancelled bool
	flights   map[string]*flight
	servings  []*serving // the tool calls that have begun to make effects
	unsaved   []journal.Finding

	over    chan struct{} // closed once outcome is set
	outcome error
}

// NewDriver takes over a session.
func NewDriver(ctx context.Context, s *session.Session, shared *Shared, hooks Hooks) *Driver {
	t := s.Thread()
	d := &Driver{session: s, shared: shared, hooks: hooks, began: time.Now(), over: make(chan struct{}), reading: make(chan struct{}, 1)}
	d.activity.slot = hooks.Slot
	if hooks.Feed != nil {
		s.Observe(hooks.Feed)
	}
	d.clock = d.began.Add(-time.Duration(t.Run.Active) * time.Microsecond)
	d.listen()
	started := Event{Kind: RunStarted, Status: Status(journal.Running)}
	d.root = &attempt{d: d, scope: t.Root}
	// The caller's deadline stops the driver like any end of its context, and so must
	// not cut a Send or use up an attempt.
	d.root.Context, d.stop = context.WithCancelCause(noDeadline{d.trace(ctx, nil, started)})
	d.sends, d.cutSends = context.WithCancel(context.Background())
	s.OnLoss(func(err error) {
		d.stop(err)
		d.cutSends() // the next driver's Settle counts on it
	})
	return d
}

// Announce tells the listeners that the run has started.
func (d *Driver) Announce() {
	d.emit(d.root, nil, Event{Kind: RunStarted, Status: Status(journal.Running)})
}

// Run drives d's thread, whose state is given, and returns the run's error. Begun
// is the operation that began the run, if that is news. Run returns the state too,
// or nil if abandoned work may still be reading it.
func (g *Graph[S]) Run(d *Driver, state *S, begun *journal.Begin) (*S, error) {
	f := &frame[S]{g: g, a: d.root, master: master[S]{codec: g.Codec, state: state}}
	t := d.session.Thread()
	head, crashed := t.Head, decide.Poisonous(t)
	err := d.drive(func() error {
		if begun != nil && d.listening {
			f.checkpointed(0, head, begun.Delta, journal.Nodes(begun.Plan.Next))
		}
		if crashed != nil {
			return f.blame(crashed, 0, fmt.Errorf("%w: its driver died %d times here", decide.ErrCrashLimit, decide.MaxCrashes))
		}
		outcome := f.run()
		for d.relieved(outcome) {
			outcome = f.run()
		}
		return outcome
	})
	if d.strayed.Load() {
		return nil, err
	}
	return state, err
}

// Feed returns where the run's tokens go, or nil.
func (d *Driver) Feed() *feed.Writer { return d.hooks.Feed }

// drive calls run in a goroutine that it can walk away from.
func (d *Driver) drive(run func() error) error {
	defer d.stop(nil)
	defer d.cutSends()
	if w := d.hooks.Feed; w != nil {
		defer w.Flush()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		outcome := errGoexit
		defer func() { d.conclude(outcome) }()
		outcome = run()
	}()
	select {
	case <-done:
	case <-d.root.Done():
		d.awaitStop(done)
	}
	<-d.over
	var unsaved []journal.Finding
	d.session.With(func(session.Tx) { unsaved = d.unsaved })
	for _, f := range unsaved {
		d.hooks.Keep(f)
	}
	return d.report()
}

// awaitStop waits for a stopped run to end, and concludes it if it does not.
func (d *Driver) awaitStop(done <-chan struct{}) {
	if errors.Is(context.Cause(d.root), decide.ErrCancelled) {
		defer time.AfterFunc(cancelGrace, d.cutSends).Stop()
	}
	d.root.awaitEffects()
	defer time.AfterFunc(stopGrace+storeGrace, d.session.Abort).Stop()
	if !waitUnless(context.Background(), done, stopGrace) {
		return
	}
	d.strayed.Store(true)
	var stuck []*attempt
	d.session.With(func(tx session.Tx) {
		for _, v := range tx.Root.Children {
			if a := d.underWay[v]; a != nil {
				stuck = append(stuck, a)
			}
		}
	})
	d.conclude(d.stopped())
	for _, a := range stuck {
		a.tell(Abandoned, nil)
	}
	<-d.over
}

func (d *Driver) stopped() *decide.Halt { return &decide.Halt{Stop: Ended(d.root)} }

// conclude ends the run with outcome, unless it has been ended already.
func (d *Driver) conclude(outcome error) {
	var first bool
	d.session.With(func(session.Tx) {
		first = !d.root.closed
		d.root.closed = true
	})
	if first {
		d.finish(outcome)
	}
}

// finish stores how the run stands, and gives up the lease. It is for the one
// caller that has closed the root.
func (d *Driver) finish(outcome error) {
	defer close(d.over)
	d.root.awaitEffects()
	var end decide.Ending
	d.session.With(func(tx session.Tx) {
		d.outcome = tx.Lost()
		if d.outcome != nil {
			return
		}
		end = decide.End(outcome, d.cancelled)
		stop := &journal.Stop{At: Now(), Status: end.Status, Wake: end.Wake}
		if end.Status == journal.Failed || end.Status == journal.Blocked {
			stop.Failure = runFailure(end.Err)
		}
		if end.Status == journal.Cancelled {
			tx.Record(decide.GiveUp(tx.Thread, stop.At)...)
		}
		d.tick(tx)
		tx.Record(stop)
		Sort(tx, true)
		tx.End()
	})
	if d.outcome == nil {
		d.outcome = cmp.Or(d.session.Flush(), end.Err)
	}
}

// runFailure stores a run's error without the thread's name, which is added again
// when it is returned.
func runFailure(err error) *journal.Failure {
	if e, ok := err.(*Error); ok { //nolint:errorlint // only the outermost place is dropped
		return storeFailure(e.Err, e.Node, e.Attempt)
	}
	return storeFailure(err, "", 0)
}

// report sends the last events, and returns the run's error.
func (d *Driver) report() error {
	err := InThread(d.session.ID(), d.outcome)
	if !d.listening {
		return err
	}
	stopped := Event{Kind: RunStopped, Status: Status(journal.Running), Err: err, Duration: time.Since(d.began)}
	var questions []Question
	d.session.With(func(tx session.Tx) {
		stopped.Checkpoint = tx.Head
		if tx.LastRecord() != nil {
			stopped.Status, questions = Status(tx.Status), OpenQuestions(tx.Thread)
		}
	})
	for _, q := range questions {
		d.emit(d.root, nil, Event{Kind: Asked, Node: q.Node, Path: q.Path, Name: q.Name, Question: &q})
	}
	d.emit(d.root, nil, stopped)
	return err
}

// tick records the time that the run has used, if it has a limit.
func (d *Driver) tick(tx session.Tx) {
	if d.shared.Budget.Time > 0 {
		tx.Record(&journal.Clock{Active: time.Since(d.clock).Microseconds(), Overtime: tx.Run.Overtime})
	}
}

// flush returns once all that was recorded is durable, or else with a halt.
func (d *Driver) flush() error {
	if err := d.session.Flush(); err != nil {
		return &decide.Halt{Stop: err}
	}
	if s := d.hooks.Suspect; s != nil {
		d.session.With(func(tx session.Tx) {
			if decide.Suspect(tx.Thread) == nil {
				s.Clear()
			}
		})
	}
	return nil
}
