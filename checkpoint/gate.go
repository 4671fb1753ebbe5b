package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-go/belay/checkpoint/internal/intx"
)

// notesLifetime is how long a gate trusts the notes that it has read. They do not
// change under a store that holds data, except in a move, which also seals it.
const notesLifetime = time.Second

var errNoKey = fmt.Errorf("%w: the store is encrypted, and was opened with no key: wrap it with checkpoint.Encrypt", ErrWrongKey)

// A gate turns away the callers that a store's notes rule out.
type gate struct {
	store     Store
	encrypted atomic.Bool
	recent    atomic.Pointer[reading]

	turn    *semaphore.Weighted // so that callers who arrive together share one reading
	hasData bool                // guarded by turn
}

type reading struct {
	move moveState
	at   time.Time
}

func newGate(s Store) *gate { return &gate{store: s, turn: semaphore.NewWeighted(1)} }

// admit returns the reason why the caller may not write, if there is one.
func (g *gate) admit(ctx context.Context) error {
	if g.recentlyOpen(ctx) {
		return g.checkKey(ctx)
	}
	if intx.Of(ctx) == nil {
		if err := g.turn.Acquire(ctx, 1); err != nil {
			return err
		}
	} else if !g.turn.TryAcquire(1) {
		// Whoever has the turn may be waiting for this caller's connection.
		own := newGate(g.store)
		own.hasData = g.recent.Load() != nil
		own.encrypted.Store(g.encrypted.Load())
		return own.admit(ctx)
	}
	defer g.turn.Release(1)
	if !g.recentlyOpen(ctx) {
		if err := g.read(ctx); err != nil {
			return err
		}
	}
	return g.checkKey(ctx)
}

// admitClaim lets a caller with no key claim a plain thread that has strayed into an
// encrypted store. It cannot append, but no one else can read the thread to delete it.
func (g *gate) admitClaim(ctx context.Context, thread string) error {
	refusal := g.admit(ctx)
	if !errors.Is(refusal, errNoKey) {
		return refusal
	}
	found, err := surveyThreads(ctx, g.store, thread)
	if err != nil || found.plain {
		return err
	}
	return refusal
}

// admitItem lets anyone change the moveNote: a move needs no key, and must be able
// to open what it has closed.
func (g *gate) admitItem(ctx context.Context, key string) error {
	if key == moveNote {
		return nil
	}
	return g.admit(ctx)
}

// admitRemove does for a stray plain item what admitClaim does for a thread.
func (g *gate) admitRemove(ctx context.Context, key string) error {
	refusal := g.admitItem(ctx, key)
	if !errors.Is(refusal, errNoKey) || isNote(key) {
		return refusal
	}
	it, err := g.store.Get(ctx, key)
	if err == nil && !isSealed(it.Value) {
		return nil
	}
	return refusal
}

func (g *gate) recentlyOpen(ctx context.Context) bool {
	r := g.recent.Load()
	return r != nil && time.Since(r.at) < notesLifetime && r.move.refusal(ctx) == nil
}

// checkKey goes by what is known, and never calls the store.
func (g *gate) checkKey(ctx context.Context) error {
	if g.encrypted.Load() && !permitOf(ctx).keyed {
		return errNoKey
	}
	return nil
}

// read reads the notes, and returns an error if a move has closed the store.
func (g *gate) read(ctx context.Context) error {
	at := time.Now()
	if !g.hasData {
		found, err := survey(ctx, g.store, nil)
		if err != nil {
			return err
		}
		g.hasData = !found.empty()
		if len(found.keys) > 0 {
			g.encrypted.Store(true)
		}
	}
	if !g.encrypted.Load() {
		keys, _, err := readKeys(ctx, g.store)
		if err != nil {
			return err
		}
		if len(keys) > 0 {
			g.encrypted.Store(true)
		}
	}
	move, err := readMove(ctx, g.store)
	if err != nil {
		return err
	}
	// An empty store can become encrypted, or a move's destination, at any moment.
	if g.hasData {
		g.recent.Store(&reading{move, at})
	}
	return move.refusal(ctx)
}

// wrote takes account of a put through this gate's own store.
func (g *gate) wrote(key string) {
	switch key {
	case keysNote:
		g.encrypted.Store(true)
	case moveNote:
		g.recent.Store(nil)
	}
}

// explain adds to a sealed store's bare ErrMoved what its note says.
func (g *gate) explain(ctx context.Context, sealed error) error {
	move, err := readMove(ctx, g.store)
	if err != nil || move.refusal(ctx) == nil {
		return sealed
	}
	return move.refusal(ctx)
}

// checkWritable returns the error that a write to s would get from its wrappers.
func checkWritable(ctx context.Context, s Store) error {
	_, err := s.List(ctx, Query{Due: true, Limit: 1}) // Only drivers ask this, so it is admitted as a write is.
	return err
}
