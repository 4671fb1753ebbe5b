package decide

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-go/belay/internal/journal"
)

func deliverTurn(t *journal.Thread, l *journal.Letter, now int64) Delivery {
	turn := l.Turn
	switch {
	case t.Seen(l.Request):
		return consume(l)
	case unfit(t, l) != nil:
		return Delivery{Refuse: unfit(t, l)}
	case turn.IdleAt != nil && *turn.IdleAt != t.Drives:
		return Delivery{Refuse: fmt.Errorf("%w: another request came first", ErrUnfinished)}
	case turn.Adopt && Rests(t.Status):
		return consume(l, Drop(t, l, nil, now)...)
	case turn.Adopt:
		return consume(l, Accept(l, false))
	case turn.Ends != "" && underWay(t.Receipt(turn.Ends)):
		return Delivery{Cancel: true}
	case turn.Ends != "" && !turn.Undo:
		return consume(l)
	}
	supersedes := turn.Supersede && turn.NotBefore <= now
	return Delivery{Cancel: supersedes && !t.Status.Finished()}
}

func underWay(r *journal.Receipt) bool { return r != nil && r.Rest == nil }

// Reserved reports whether the run has stopped where no guest may move it on.
func Reserved(t *journal.Thread) bool {
	for s := range t.Root.Current() {
		if t.Status == journal.Waiting && s.Frame != nil && s.Frame.Hold {
			return !t.GuestsOwn()
		}
	}
	return t.Status == journal.Blocked
}

// Queue returns the turns that are due, or keep their place while they are not, in the
// order in which they run.
func Queue(mail []*journal.Letter, now int64) (queue []*journal.Letter) {
	for _, l := range mail {
		if l.Turn != nil && (l.Turn.NotBefore <= now || l.Turn.KeepPlace) {
			queue = append(queue, l)
		}
	}
	joined := func(l *journal.Letter) int64 {
		if l.Turn.KeepPlace {
			return 0
		}
		return l.Turn.NotBefore
	}
	// A delayed turn goes behind those that were posted before it was due. Seq orders the
	// rest, since the store's clock may stand still or step back.
	for i := len(queue) - 2; i >= 0; i-- {
		for j := i; j+1 < len(queue) && joined(queue[j]) > cmp.Or(joined(queue[j+1]), queue[j+1].Posted); j++ {
			queue[j], queue[j+1] = queue[j+1], queue[j]
		}
	}
	return queue
}

// NextTurn returns the turn that t takes now, or nil.
func NextTurn(t *journal.Thread, mail []*journal.Letter, now int64) *journal.Letter {
	if t.Status == journal.Running {
		return nil
	}
	queue := Queue(mail, now)
	if i := slices.IndexFunc(queue, func(l *journal.Letter) bool { return l.Turn.Undo }); i >= 0 {
		return queue[i]
	}
	for _, l := range slices.Backward(queue) {
		if l.Turn.Supersede && l.Turn.NotBefore <= now {
			return l
		}
	}
	if len(queue) == 0 || queue[0].Turn.NotBefore > now {
		return nil
	}
	if mayTakeTurn(t, queue[0].Turn) {
		return queue[0]
	}
	// The first waits for a person, whose answer may be behind it.
	for _, l := range queue {
		if l.Turn.Proceed && l.Turn.NotBefore <= now && mayTakeTurn(t, l.Turn) {
			return l
		}
	}
	return nil
}

func mayTakeTurn(t *journal.Thread, turn *journal.Turn) bool {
	switch t.Status {
	case journal.Sleeping:
		return false
	case journal.Waiting:
		return turn.Proceed || turn.Preempt && !awaitsSignal(t)
	case journal.Blocked:
		return turn.Proceed || turn.Preempt
	}
	return true
}

func awaitsSignal(t *journal.Thread) bool {
	for s := range t.Root.Current() {
		if Awaiting(s) {
			return true
		}
	}
	return false
}

// Superseded returns the turns that l cancels: those before it.
func Superseded(l *journal.Letter, mail []*journal.Letter, now int64) []*journal.Letter {
	if !l.Turn.Supersede {
		return nil
	}
	queue := Queue(mail, now)
	return queue[:slices.Index(queue, l)]
}

// Steering returns the turns that join t's run before its current step.
func Steering(t *journal.Thread, mail []*journal.Letter, now int64) (steers []*journal.Letter) {
	for _, l := range Queue(mail, now) {
		if l.Turn.Steer && l.Turn.NotBefore <= now && !t.Seen(l.Request) && unfit(t, l) == nil {
			steers = append(steers, l)
		}
	}
	begun := func(v *journal.Scope) bool { return v.Done || len(v.Children) > 0 || v.Failures > 0 }
	if len(steers) == 0 || slices.ContainsFunc(t.Root.Children, begun) {
		return nil
	}
	return steers
}

func receipt(l *journal.Letter) journal.Receipt {
	return journal.Receipt{Request: l.Request, Mark: l.Mark, Posted: l.Posted, Meta: l.Turn.Meta, Guest: l.Turn.Guest}
}

// Accept returns the operation that follows those by which a run has taken l.
func Accept(l *journal.Letter, steers bool) *journal.Accept {
	op := &journal.Accept{Receipt: receipt(l), Steers: steers}
	if steers {
		op.Labels = l.Turn.Labels
	}
	return op
}

// Drop returns the operations, if any, that give up a turn. A thread that has not begun
// has no log to remember that in.
func Drop(t *journal.Thread, l *journal.Letter, why *journal.Failure, now int64) []journal.Op {
	if t.Status == "" || t.Seen(l.Request) {
		return nil
	}
	return []journal.Op{&journal.Drop{At: now, Receipt: receipt(l), Failure: why}}
}

// Rests reports whether a run with this status has ended, or needs someone.
func Rests(s journal.Status) bool { return s != journal.Running && s != journal.Sleeping }

// Ended returns how a request's run ended, if the thread has moved on since, or why it never ran.
func Ended(t *journal.Thread, request string) (Ending, bool) {
	receipt := t.Receipt(request)
	earlier, followed := t.Requests[request]
	switch {
	case receipt != nil && receipt.Run == 0:
		return Ending{Status: journal.Cancelled, Head: receipt.Head, Failure: receipt.Rest.Failure}, true
	case receipt != nil && receipt.Ended != nil:
		return Ending{Status: receipt.Ended.Status, Head: receipt.Ended.Head, Cause: receipt.Cause}, true
	case followed:
		return Ending{Status: earlier.Status, Head: earlier.Head}, true
	case t.Seen(request) && t.Status.Finished() && t.Run.End != t.Head: // the state has been edited since
		return Ending{Status: t.Status, Head: t.Run.End}, true
	}
	return Ending{}, false
}

// Stirring reports whether a thread that rests is about to move, as far as concerns a request,
// or anyone if that is empty.
func Stirring(t *journal.Thread, mail []*journal.Letter, request string, now int64) bool {
	needsSomeone := t.Status == journal.Waiting || t.Status == journal.Blocked
	next := NextTurn(t, mail, now)
	switch {
	case request != "" && !t.Seen(request) && !needsSomeone: // it has only to wait for its turn
		return true
	case next != nil && (needsSomeone || request == ""):
		return true
	case !needsSomeone:
		return false
	}
	return Due(t, now) || slices.ContainsFunc(mail, func(l *journal.Letter) bool {
		d := Deliver(t, l, mail, false, now)
		return d.Cancel || d.Ops != nil
	})
}
