package engine

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Undoer returns the write that reverses an applied effect.
type Undoer func(applied *journal.Effect) (*Write, error)

// Undo reverses, newest first, what the run or the child graph around ctx has
// applied of the effects that have an undoer.
func Undo(ctx context.Context, undoers map[string]Undoer) error {
	a := current(ctx)
	if a == nil {
		return errOutsideNode
	}
	var applied []journal.Effect
	var doubt *decide.Halt
	a.d.session.With(func(tx session.Tx) {
		a.undoing = true
		for _, e := range decide.Undoable(tx.Thread, a.scope) {
			switch {
			case undoers[e.Intent.Name] == nil:
			case e.Status == journal.EffectPending: // in a parallel branch
				doubt = doubt.And(&decide.Halt{Again: After(timeoutGrace)})
			case e.Unsettled():
				doubt = doubt.And(unknownHalt(e, nil))
			case e.Applied():
				applied = append(applied, *e)
			}
		}
		a.halt = a.halt.And(doubt)
	})
	if doubt != nil {
		return doubt
	}
	for _, e := range applied {
		w, err := undoers[e.Intent.Name](&e)
		if err == nil {
			_, err = w.Do(ctx)
		}
		if err != nil {
			return fmt.Errorf("undoing %q (key %s): %w", e.Intent.Name, e.Key, err)
		}
	}
	return nil
}
