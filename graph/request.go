package graph

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// A request is one call that may write a thread and drive it.
type request[S any] struct {
	*claim // nil until the thread is claimed
	ctx    context.Context
	g      *Graph[S]
	id     string
	cfg    *runConfig
	state  *S // the fold's state, or nil if it is not at hand
	err    error

	driver  *engine.Driver // set if the thread is to be driven
	detach  func()         // from the hub
	begun   *journal.Begin // set if that is a new run
	stale   bool           // the fold holds operations that were not committed
	earlier *Snapshot[S]   // the answer, if the request was for an earlier run
}

// execute claims a thread, lets act write to it, and drives it if act launched it.
func (g *Graph[S]) execute(ctx context.Context, thread string, m method, opts []RunOption, act func(*request[S]) error) *request[S] {
	r := &request[S]{ctx: ctx, g: g, id: thread}
	defer r.close()
	r.run(func() error {
		if err := r.lease(m, opts); err != nil {
			return err
		}
		return act(r)
	})
	return r
}

// run calls prepare, and then drives the thread if that launched it.
func (r *request[S]) run(prepare func() error) {
	aside(func() { r.err = prepare() })
	if r.driver != nil {
		r.state, r.err = r.g.core.Run(r.driver, r.state, r.begun)
	}
}

func (r *request[S]) close() {
	if r.detach != nil {
		r.detach()
	}
	if r.claim != nil {
		r.cfg.hooks.Suspect.Clear()
		r.Close()
	}
}

// lease claims the thread for a caller.
func (r *request[S]) lease(m method, opts []RunOption) (err error) {
	r.cfg, err = r.g.configure(m, opts)
	if err != nil {
		return err
	}
	r.cfg.dispatched = m == methodDrive
	r.claim, err = r.g.claimThread(r.ctx, r.id, m == methodRun || m == methodStart || m == methodDrive)
	if err != nil {
		return err
	}
	if r.thread.Nonce != "" {
		return r.cfg.checkOwner(r.thread.Labels)
	}
	// The first turn fixes a thread's graph and owner, even while it is queued.
	if i := slices.IndexFunc(r.row.Inbox, func(m checkpoint.Message) bool { return m.Opens }); i >= 0 {
		first := r.row.Inbox[i]
		if first.Owner != "" && r.cfg.labels[OwnerLabel] == "" && m != methodDrive {
			Label(OwnerLabel, first.Owner)(r.cfg)
		}
		return cmp.Or(r.g.owns(first.Graph), r.cfg.checkOwner(map[string]string{OwnerLabel: first.Owner}))
	}
	return nil
}

// aside calls fn on another goroutine, as if on this one. Loading and committing
// grow a stack, which the caller would then hold for as long as the run lasts.
func aside(fn func()) {
	done := make(chan func(), 1)
	go func() {
		then := runtime.Goexit
		defer func() {
			if p := recover(); p != nil {
				then = func() { panic(p) }
			}
			done <- then
		}()
		fn()
		then = func() {}
	}()
	(<-done)()
}

// lookTimeout bounds the read of a thread that a request could not go on with.
const lookTimeout = time.Second

// result returns the thread as the request left it, with the request's error.
func (r *request[S]) result() (snap Snapshot[S], err error) {
	g := r.g
	err = engine.InThread(r.id, r.err)
	switch {
	case r.earlier != nil:
		return *r.earlier, err
	case r.driver == nil && errors.Is(err, ErrWrongOwner):
		return Snapshot[S]{Thread: r.id}, err
	case r.claim == nil && !errors.Is(err, ErrBusy):
		return Snapshot[S]{Thread: r.id}, err
	case r.claim == nil || r.stale || r.Lost() != nil:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), lookTimeout)
		defer cancel()
		snap, _ = g.State(ctx, r.id)
		if wrong := r.cfg.checkOwner(snap.Labels); wrong != nil && snap.Status != "" {
			return Snapshot[S]{Thread: r.id}, engine.InThread(r.id, wrong)
		}
		return snap, err
	}
	var kept *loaded
	var stateErr error
	r.With(func(tx session.Tx) {
		effects := engine.ViewLedger(tx.Ledger, r.shown)
		if r.state != nil && tx.LastRecord() != nil && worthKeeping(tx.Thread) {
			kept = &loaded{r.id, r.row.Incarnation, tx.LastRecord(), tx.Successor(tx.Written()), r.state, effects}
			r.state = g.core.Codec.Clone(r.state)
		}
		snap, stateErr = g.outline(r.id, tx.Thread, r.state, tx.Mail())
		snap.Effects = slices.Clip(effects)
	})
	if kept != nil { // only now that the ledger has been read
		g.recent.keep(kept)
	}
	return snap, cmp.Or(err, stateErr)
}

// load checks the thread against the graph, and decodes its state.
func (r *request[S]) load(restore func(*journal.Scope) (*S, *journal.Edit, error)) error {
	if state, ok := r.decoded.(*S); ok {
		r.state = state
		return nil
	}
	state, migrated, err := restore(r.thread.Root)
	if err != nil {
		return err
	}
	r.state = state
	if migrated != nil {
		migrated.Prev = r.thread.Head
		r.recordApart(migrated)
	}
	return nil
}

// edit applies fn to the state, and returns the change.
func (r *request[S]) edit(fn func(*S)) ([]byte, error) {
	if fn == nil {
		return nil, nil
	}
	edited := r.g.core.Codec.Clone(r.state)
	fn(edited)
	return engine.CheckSize(r.g.core.Codec.Diff(r.state, edited))
}

// launch commits ops, after which the thread is to be driven.
func (r *request[S]) launch(ops ...journal.Op) (err error) {
	r.With(func(tx session.Tx) { tx.Record(ops...) })
	// Until the flush, a crash does not count against this run. A worker has others to drive.
	hooks := &r.cfg.hooks
	hooks.Suspect, err = engine.Isolate(r.ctx, r.thread, r.row.Created, hooks.Drain == nil)
	if err != nil {
		r.stale = true
		return err
	}
	if err := r.Flush(); err != nil {
		return err
	}
	hooks.Keep = func(f journal.Finding) { r.g.keep(r.ctx, r.id, f) }
	if r.cfg.dispatched {
		hooks.Feed = feed.NewWriter(r.g.feed(r.id, r.thread), r.thread.Seq, cmp.Or(r.cfg.replay, r.g.settings.replay), func() { r.g.hub.Changed(r.id) })
	}
	r.driver = engine.NewDriver(r.ctx, r.Session, &r.g.settings.Shared, *hooks)
	r.detach = r.g.hub.Attach(r.id, r.driver)
	r.driver.Announce()
	return nil
}
