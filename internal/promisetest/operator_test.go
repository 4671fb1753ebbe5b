package promisetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
)

const (
	thread       = "t"
	maxMoves     = 200
	maxWildMoves = 16
)

type snapshot = graph.Snapshot[node.AgentState]

// A ruling is what a person made of a call. Letting its question expire rejects it.
type ruling struct {
	at     int
	amount int // that may be paid; 0 if the call is rejected
	voided int // when a fork went back past it, or 0
}

// An operator is everyone around the agent: its user, its reviewer and those who run it.
// It reads the ledger only to learn which keys want resolving.
type operator struct {
	*world
	dice
	release
	disk    checkpoint.Store
	store   *mortalStore
	g       *graph.Graph[node.AgentState]
	process int
	turns   int
}

// play disturbs a thread for a while, then lets it finish, and returns its conversation.
func play(ctx context.Context, w *world, wildMoves int) ([]llm.Message, error) {
	o := &operator{world: w, dice: w.dice("operator"), disk: checkpoint.NewMemory()}
	defer time.Sleep(2 * settleTime) // for what is still on its way to the bank
	if err := o.restart(); err != nil {
		return nil, err
	}
	wildMoves = min(wildMoves, 3+o.IntN(maxWildMoves-2))
	for move := range maxMoves {
		snap, err := o.g.State(ctx, thread)
		if err != nil && !errors.Is(err, graph.ErrNotFound) {
			return nil, err
		}
		switch {
		case move < wildMoves:
			err = o.disturb(ctx, snap)
		case snap.Status == graph.Done:
			return snap.State.Messages, o.g.Verify(ctx, thread)
		default:
			w.locked(func() { w.calm = true })
			o.store.crashAt(0, false)
			err = o.advance(ctx, snap)
		}
		if err != nil && !o.store.crashed() {
			o.say("  which returns %.200q", err)
		}
		if o.store.crashed() || errors.Is(err, graph.ErrBusy) {
			time.Sleep(leaseTime + time.Second)
			if err := o.restart(); err != nil {
				return nil, err
			}
		}
	}
	return nil, errors.New("the thread never finishes, though nothing fails any more")
}

func (o *operator) say(format string, args ...any) (at int) {
	o.locked(func() { at = o.log(format, args...) })
	return at
}

func (o *operator) restart() (err error) {
	o.process++
	o.store = &mortalStore{Store: o.disk, onCrash: func() { o.say("CRASH") }}
	o.g, err = (&program{o.world, o.release, o.process}).compile(o.store)
	return err
}

// disturb makes one move, which need not be the one that the thread waits for.
func (o *operator) disturb(ctx context.Context, snap snapshot) error {
	if o.chance(25) {
		if err := o.deploy(); err != nil {
			return err
		}
	}
	if o.chance(30) {
		o.store.crashAt(1+o.IntN(pick(o.dice, 3, 12)), o.chance(50))
	}
	switch n := o.IntN(100); {
	case snap.Status == "":
	case o.hasty && snap.Status == graph.Blocked && o.chance(70):
		o.store.crashAt(1+o.IntN(6), o.chance(50))
		return o.newTurn(ctx, snap)
	case o.hasty && snap.Status == graph.Running && o.chance(70):
		return o.resolve(ctx, snap, graph.EffectUnknown)
	case n < 14:
		return o.newTurn(ctx, snap)
	case n < 19:
		o.say("cancel")
		return o.g.Cancel(ctx, thread)
	case n < 31:
		return o.fork(ctx)
	case n < 35:
		o.say("prune")
		return o.g.Prune(ctx, thread, 1+o.IntN(4))
	case n < 45:
		return o.resolve(ctx, snap, graph.EffectUnknown, graph.EffectInDoubt)
	case n < 52:
		return o.resume(ctx)
	}
	return o.advance(ctx, snap)
}

// advance does what the thread waits for.
func (o *operator) advance(ctx context.Context, snap snapshot) error {
	switch {
	case snap.Status == "" || snap.Status == graph.Done || snap.Status == graph.Cancelled:
		return o.newTurn(ctx, snap)
	case snap.Status == graph.Failed && (errors.Is(snap.Failure, graph.ErrMismatch) || o.chance(30)):
		return o.newTurn(ctx, snap)
	case len(snap.Questions) > 0 && snap.Status != graph.Running && o.chance(80):
		return o.review(ctx, snap.Questions)
	case snap.Status == graph.Blocked && o.chance(90):
		return o.resolve(ctx, snap, graph.EffectUnknown)
	case snap.Status == graph.Sleeping:
		time.Sleep(time.Until(snap.Wake))
	}
	return o.resume(ctx)
}

func (o *operator) deploy() error {
	switch o.IntN(4) {
	case 0:
		o.renamed = true
	case 1:
		o.arguments = o.IntN(len(toolMakers))
	default:
		o.limit = pick(o.dice, 0, smallAmount, 1000, -1)
	}
	o.say("deploy %+v", o.release)
	return o.restart()
}

func (o *operator) newTurn(ctx context.Context, snap snapshot) error {
	o.turns++
	o.say("turn %d begins, on a thread that is %q", o.turns, snap.Status)
	text, _ := json.Marshal(userMessage{Turn: o.turns, Thanks: snap.Status == graph.Done, Stopped: snap.State.Stopped() != ""})
	input := func(s *node.AgentState) { s.Messages = append(s.Messages, llm.User(string(text))) }
	return o.drive(ctx, func(ctx context.Context) (snapshot, error) { return o.g.Run(ctx, thread, input, graph.Supersede()) })
}

func (o *operator) resume(ctx context.Context) error {
	o.say("resume")
	return o.drive(ctx, func(ctx context.Context) (snapshot, error) { return o.g.Resume(ctx, thread) })
}

// drive runs the thread, and may cancel it or end its context meanwhile.
func (o *operator) drive(ctx context.Context, run func(context.Context) (snapshot, error)) error {
	running, stop := context.WithCancel(ctx)
	var meddler sync.WaitGroup
	defer meddler.Wait()
	defer stop()
	delay, cancels := time.Duration(o.IntN(pick(o.dice, 3000, 20_000)))*time.Millisecond, o.chance(60)
	if o.chance(25) && !o.calm {
		meddler.Go(func() {
			select {
			case <-running.Done():
				return
			case <-time.After(delay):
			}
			if cancels {
				o.say("cancel, while it runs")
				_ = o.g.Cancel(ctx, thread) // it fails only after a crash
			} else {
				o.say("the caller leaves")
				stop()
			}
		})
	}
	snap, err := run(running)
	if err == nil {
		o.say("  the run is %s", snap.Status)
	}
	return err
}

// review approves, edits or rejects a call, or lets all the questions expire.
func (o *operator) review(ctx context.Context, questions []graph.Question) error {
	q := pick(o.dice, questions...)
	if o.chance(10) {
		time.Sleep(approvalTime)
	}
	expired := filter(questions, func(q graph.Question) bool { return !q.Expires.IsZero() && !time.Now().Before(q.Expires) })
	for _, q := range expired {
		o.rule(q, 0, "lets expire")
	}
	if len(expired) > 0 {
		return o.resume(ctx)
	}
	c := o.asked(q)
	decision, amount, verb := node.Decision{Approve: true}, c.Amount, "approves"
	switch n := o.IntN(100); {
	case n < 35:
		decision.Approve, amount, verb = false, 0, "rejects"
	case n < 50:
		edit := c.order
		edit.Amount /= 4
		decision.Arguments, _ = json.Marshal(edit)
		amount, verb = edit.Amount, "edits down"
	}
	before := o.store.posted()
	err := o.g.Answer(ctx, thread, q.ID, decision)
	stored := o.store.crashed() && o.store.posted() > before
	if err == nil || stored {
		o.rule(q, amount, verb)
	}
	return err
}

func (o *operator) asked(q graph.Question) (c *call) {
	request, _ := node.ApprovalOf(q)
	o.locked(func() { c = o.calls[request.CallID] })
	return c
}

func (o *operator) rule(q graph.Question, amount int, verb string) {
	c := o.asked(q)
	at := o.say("a person %s %s", verb, c.id)
	o.locked(func() { c.ruling = &ruling{at: at, amount: amount} })
}

// resolve tells the truth about an effect, once nothing is on its way to the bank. It
// first completes by hand a tool's work that is half done.
func (o *operator) resolve(ctx context.Context, snap snapshot, statuses ...graph.EffectStatus) error {
	open := filter(snap.Effects, func(e graph.EffectRecord) bool { return slices.Contains(statuses, e.Status) })
	if len(open) == 0 {
		return o.resume(ctx)
	}
	key := pick(o.dice, open...).Key
	time.Sleep(settleTime)
	truth := graph.NotApplied()
	o.locked(func() {
		payments := o.statement(key)
		if len(payments) == 0 {
			o.log("resolve one as not applied")
			return
		}
		first := *payments[0]
		if first.effect == "" && len(payments) < o.invoices[first.Invoice].tool.writes {
			first.leg, first.byHand = 1, true
			o.book(&first)
		}
		receipts := receiptsOf(o.statement(key))
		truth = graph.Applied(receipts)
		o.log("resolve as applied: %s", receipts)
	})
	return o.g.Resolve(ctx, thread, key, truth)
}

// fork goes back to a recent checkpoint, if Belay lets it.
func (o *operator) fork(ctx context.Context) error {
	history, err := o.g.History(ctx, thread, graph.Page{Limit: 6})
	if err != nil {
		return err
	}
	back := o.IntN(len(history))
	o.say("fork, %d checkpoints back, before %v", back, history[back].Next)
	_, err = o.g.Fork(ctx, thread, history[back].ID, nil)
	if errors.Is(err, graph.ErrWouldRepeat) {
		return graph.ErrWouldRepeat
	}
	if stored := o.store.crashed() && o.store.after; err == nil || stored {
		return o.rewind(ctx)
	}
	return err
}

// rewind notes which calls a fork has gone back past. Their decisions are dropped, as
// whoever forks means them to be.
func (o *operator) rewind(ctx context.Context) error {
	snap, err := o.g.State(ctx, thread)
	if err != nil {
		return fmt.Errorf("after the fork: %w", err)
	}
	o.locked(func() {
		o.forks = append(o.forks, len(o.story))
		for _, c := range o.calls {
			answered := slices.ContainsFunc(snap.State.Messages, func(m llm.Message) bool { return m.CallID == c.root().id })
			if answered {
				continue
			}
			c.began = 0
			if c.ruling != nil && c.ruling.voided == 0 {
				c.ruling.voided = len(o.story)
			}
		}
	})
	return nil
}
