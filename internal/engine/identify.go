package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// reachGrace is how long a new effect waits for an earlier call that seems to have been
// skipped. A node's goroutines do not keep their order from one attempt to the next.
const reachGrace = time.Second

func (w *Write) describe() *decide.Write {
	d := &decide.Write{Intent: w.Intent, Scope: w.s, Formerly: w.Formerly, PerThread: w.PerThread, Lifetime: w.Lifetime}
	if w.serving != nil {
		d.Call = &w.serving.Call
	}
	return d
}

func (w *Write) toolCall() *journal.Call {
	if w.serving == nil {
		return nil
	}
	return &w.serving.Call.Call
}

// identify finds the effect's key, and makes the call stand for what is stored there.
func (w *Write) identify(tx session.Tx) error {
	d := w.describe()
	key, replays := decide.Recorded(tx.Thread, d)
	if !replays {
		if err := w.mayStart(tx, d); err != nil {
			return err
		}
		id := decide.Identify(tx.Thread, d, key, Now())
		if e := id.Obstacle; e != nil {
			return unknownHalt(e, fmt.Errorf("%w; until it is settled, no new %q starts on this thread", doubtOf(e), w.Name))
		}
		if id.Repeat.Kind != "" {
			w.serving.repeat = id.Repeat
			return errRepeat
		}
		key = id.Key
	}
	w.key = key
	if e := tx.Effect(key); e != nil && e.MayStand() && (key != w.s.Effect || e.Unclaimed != 0) {
		tx.Record(&journal.Link{Scope: w.s.ID, Key: key, Call: w.toolCall()})
	}
	return nil
}

// mayStart returns an error if a new effect would come after calls that were skipped.
func (w *Write) mayStart(tx session.Tx, d *decide.Write) error {
	if w.serving != nil && w.serving.repeat.Kind != "" {
		return errRepeat
	}
	var skipped []*journal.Scope
	at := w.s
	for a := w.attempt; a != nil; a, at = a.parent, a.scope {
		if at.Kind == journal.KindItem {
			at = at.Parent
		}
		if a.number != 0 { // a frame's children are visits, which run side by side
			skipped = append(skipped, a.progress(at).Skipped()...)
		}
	}
	obstacle, err := decide.MayStart(tx.Thread, d, skipped, Now())
	if obstacle != nil {
		return unknownHalt(obstacle, nil)
	}
	return err
}

func (a *attempt) progress(at *journal.Scope) decide.Progress {
	return decide.Progress{Scope: a.scope, Reached: a.reached, At: at}
}

// awaitEarlierCalls gives the calls that would keep a new effect from starting a
// moment to be reached.
func (w *Write) awaitEarlierCalls(ctx context.Context) {
	d := w.describe()
	mayGoOn := func(tx session.Tx) bool {
		if err := w.mayStart(tx, d); err == nil || err == errRepeat { //nolint:errorlint // it is not wrapped
			return true
		}
		_, replays := decide.Recorded(tx.Thread, d)
		return replays
	}
	var ok bool
	w.d.session.With(func(tx session.Tx) { ok = mayGoOn(tx) })
	if !ok {
		ctx, cancel := context.WithTimeout(ctx, reachGrace)
		defer cancel()
		w.d.await(ctx, mayGoOn)
	}
}
