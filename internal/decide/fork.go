package decide

import (
	"fmt"

	"github.com/belay-go/belay/internal/journal"
)

// Fork returns the operations that take t back to from, which is t at a checkpoint. The
// fork lacks its state, its request and its limits. Unless repeat is set, it
// continues that checkpoint's turn, and cannot go back past an effect.
func Fork(t, from *journal.Thread, repeat bool, now int64) (before []journal.Op, fork *journal.Fork, err error) {
	if !repeat {
		if e := wouldRepeat(t, from); e != nil {
			return nil, nil, fmt.Errorf("%w: %q (key %s, %s) comes after checkpoint %d; pass RepeatEffects to fork all the same",
				ErrWouldRepeat, e.Intent.Name, e.Key, e.Status, from.Head)
		}
	}
	if !t.Status.Finished() {
		before = Abandon(t, t.Root, now)
	}
	frame := from.Root.Frame
	fork = &journal.Fork{
		At: now, Prev: from.Head, Step: frame.Step, Visited: from.Run.Visited, Plan: journal.Plan{Joins: frame.Joins},
		Holds: from.Root.Holds, Repeats: repeat || from.Run.Repeats,
	}
	for _, v := range from.Root.Children {
		fork.Plan.Next = append(fork.Plan.Next, journal.Trigger{Node: v.Name, Cause: v.Cause})
		fork.Planned = v.Planned
	}
	if repeat {
		return before, fork, nil
	}
	// Whatever took an effect over since the checkpoint is on the branch that is left.
	fork.Turn, fork.Questioned = from.Run.Turn, from.Run.Questioned
	held := map[string]bool{}
	for _, key := range fork.Holds {
		held[key] = true
	}
	left := map[string]bool{}
	if !t.Status.Finished() {
		for _, e := range t.Held(t.Root) {
			left[e.Key] = true
		}
	}
	for _, e := range from.Ledger {
		claimed := held[e.Key] || t.Effect(e.Key).Unclaimed == 0 && !left[e.Key]
		switch {
		case e.Unclaimed != 0 && claimed:
			fork.Releases = append(fork.Releases, e.Key)
		case e.Unclaimed == 0 && !claimed: // another branch has reopened its turn, and was abandoned
			fork.Closes = append(fork.Closes, e.Key)
		}
	}
	return before, fork, nil
}

// wouldRepeat returns an effect that may stand, and that a fork to from would make again.
func wouldRepeat(t, from *journal.Thread) *journal.Effect {
	// An Update's checkpoint can lie in the middle of a step, which a fork runs whole.
	later := func(e *journal.Effect) bool {
		return e != nil && (e.Seq > from.Head || e.Run == from.Run.Number && e.Step > from.Root.Frame.Step)
	}
	for _, e := range t.Ledger {
		cancelsOut := later(t.Effect(e.Intent.Undoes))
		if later(e) && e.MayStand() && !cancelsOut {
			return e
		}
	}
	return nil
}

// AfterFork returns how a fork is left.
func AfterFork(op *journal.Fork) *journal.Stop {
	if len(op.Plan.Next) == 0 {
		return &journal.Stop{At: op.At, Status: journal.Done}
	}
	return &journal.Stop{At: op.At, Status: journal.Running}
}
