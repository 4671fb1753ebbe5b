package engine

import (
	"context"
	"sync"
	"time"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// A flight is what one driver knows of an effect beyond the ledger. Only the call
// that holds the turn uses it.
type flight struct {
	turn         chan struct{}
	returned     time.Time // when its last Send here returned
	stray        *stray
	strayFound   time.Time // when this driver learnt of it
	failedChecks int
	checkAt      int64
}

// A stray is a Send that was abandoned, and may still reach its receiver.
type stray struct {
	returned chan struct{}
	at       time.Time // set before returned is closed
}

// strays holds them by key. It is process-wide because they are: a stray outlives
// its driver, and the next one may belong to another Graph.
var strays sync.Map

// sightings describes the flight, for a driver that took over at this time and a
// call whose latest empty check began at that one.
func (f *flight) sightings(takeover, missing time.Time) decide.Sightings {
	if f.stray != nil {
		select {
		case <-f.stray.returned:
			f.returned, f.stray = latest(f.returned, f.stray.at), nil
		default:
		}
	}
	now := time.Now()
	return decide.Sightings{
		Quiet: now.Sub(latest(takeover, f.returned)),
		Stray: f.stray != nil, StrayAge: now.Sub(f.strayFound),
		Missing: !missing.IsZero(), MissingAge: now.Sub(missing),
		FailedChecks: f.failedChecks, CheckAt: f.checkAt,
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// strayReturns is closed when the stray returns. It is nil if there is none.
func (f *flight) strayReturns() <-chan struct{} {
	if f.stray == nil {
		return nil
	}
	return f.stray.returned
}

func (d *Driver) flightOf(key string) *flight {
	if f := d.flights[key]; f != nil {
		return f
	}
	f := &flight{turn: make(chan struct{}, 1)}
	if s, ok := strays.Load(key); ok {
		f.stray, f.strayFound = s.(*stray), time.Now()
	}
	if d.flights == nil {
		d.flights = map[string]*flight{}
	}
	d.flights[key] = f
	return f
}

// acquire finds the effect's key and takes its turn. Until release, neither the
// attempts around the call nor the driver can end.
func (w *Write) acquire(ctx context.Context) error {
	if err := w.serving.takeTurn(ctx, w.attempt); err != nil {
		return err
	}
	w.awaitEarlierCalls(ctx)
	err := w.edit(func(tx session.Tx) error {
		if err := w.admit(ctx); err != nil {
			return err
		}
		if err := w.identify(tx); err != nil {
			return err
		}
		w.flight = w.d.flightOf(w.key)
		w.addBusy(1)
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case w.flight.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		w.d.session.With(func(session.Tx) { w.addBusy(-1) })
		return w.interrupted(ctx)
	}
}

func (w *Write) release() {
	<-w.flight.turn
	w.d.session.With(func(tx session.Tx) {
		w.addBusy(-1)
		if e := tx.Effect(w.key); e != nil && e.Status == journal.EffectSucceeded {
			delete(w.d.flights, w.key)
		}
	})
}

func (a *attempt) addBusy(n int) {
	for ; a != nil; a = a.parent {
		a.busy += n
	}
}
