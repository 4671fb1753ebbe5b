package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const defaultLimit = 100

// Guard adds to s the parts of the contract that are the same for every store.
// It refuses invalid arguments, ended contexts and calls after Close, fills in
// default limits, closes s only once, and names the thread or item in errors.
// The stores in this module are guarded already.
//
// It also refuses to write, claim or list due threads in a store that Move has
// closed, or that is encrypted and is not called through Encrypt. To know that, it
// reads a few items and records from s, but never in the course of an Append.
func Guard(s Store) Store { return &guard{s: s, gate: newGate(s)} }

type guard struct {
	s        Store
	gate     *gate
	closed   atomic.Bool
	watchers watchers
}

// call runs f unless the store is closed, an argument is bad or ctx has ended.
func call[T any](ctx context.Context, g *guard, action, name string, bad error, f func() (T, error)) (T, error) {
	var zero T
	if g.closed.Load() {
		return zero, ErrClosed
	}
	err := cmp.Or(bad, ctx.Err())
	if err == nil {
		var v T
		if v, err = f(); err == nil {
			return v, nil
		}
		if g.closed.Load() {
			return zero, ErrClosed
		}
		if errors.Is(err, ErrMoved) {
			err = g.gate.explain(ctx, err)
		}
	}
	if name == "" {
		return zero, fmt.Errorf("%s: %w", action, err)
	}
	return zero, fmt.Errorf("%s %.*q: %w", action, MaxID, name, err)
}

func (g *guard) do(ctx context.Context, action, name string, bad error, f func() error) error {
	_, err := call(ctx, g, action, name, bad, func() (struct{}, error) { return struct{}{}, f() })
	return err
}

func (g *guard) Claim(ctx context.Context, l Lease, ttl time.Duration, create bool) (Thread, error) {
	return call(ctx, g, "claim thread", l.Thread, cmp.Or(l.check(), checkTTL(ttl, 1)), func() (Thread, error) {
		if err := g.gate.admitClaim(ctx, l.Thread); err != nil {
			return Thread{}, err
		}
		return g.s.Claim(ctx, l, ttl, create)
	})
}

func (g *guard) Renew(ctx context.Context, l Lease, ttl time.Duration) error {
	return g.do(ctx, "renew the lease on thread", l.Thread, cmp.Or(l.check(), checkTTL(ttl, 1)), func() error {
		return g.s.Renew(ctx, l, ttl)
	})
}

func (g *guard) Release(ctx context.Context, l Lease) error {
	return g.do(ctx, "release thread", l.Thread, l.check(), func() error { return g.released(l, g.s.Release(ctx, l)) })
}

func (g *guard) Append(ctx context.Context, l Lease, w Write) error {
	return g.do(ctx, "append to thread", l.Thread, cmp.Or(l.check(), w.check()), func() error {
		// What has to be read for admission was read with the claim.
		if err := g.gate.checkKey(ctx); err != nil {
			return err
		}
		if w.Release {
			return g.released(l, g.s.Append(ctx, l, w))
		}
		return g.s.Append(ctx, l, w)
	})
}

func (g *guard) Read(ctx context.Context, thread string, from, to int64) ([]Record, error) {
	bad := cmp.Or(checkThread(thread), checkAtLeast("from", from, 0), checkAtLeast("to", to, 0))
	return call(ctx, g, "read thread", thread, bad, func() ([]Record, error) {
		if from > MaxSeq {
			from, to = 2, 1 // Selects nothing, with numbers that any store can hold.
		}
		return g.s.Read(ctx, thread, from, min(to, MaxSeq))
	})
}

func (g *guard) Thread(ctx context.Context, thread string) (Thread, error) {
	return call(ctx, g, "look up thread", thread, checkThread(thread), func() (Thread, error) {
		return g.s.Thread(ctx, thread)
	})
}

func (g *guard) List(ctx context.Context, q Query) ([]Thread, error) {
	return call(ctx, g, "list threads", "", q.check(), func() ([]Thread, error) {
		q.Limit = cmp.Or(q.Limit, defaultLimit)
		if q.Due {
			// A worker that may not write is told so at once, even if nothing is due.
			if err := g.gate.admit(ctx); err != nil {
				return nil, err
			}
			q.After = Cursor{}
		}
		if at := q.After.Updated.Truncate(time.Microsecond); at.Before(q.After.Updated) {
			// Between two stored times, every row of the earlier one follows the cursor.
			q.After = Cursor{Updated: at.Add(time.Microsecond)}
		}
		return g.s.List(ctx, q)
	})
}

func (g *guard) Post(ctx context.Context, m Message) (Message, error) {
	return call(ctx, g, "post to thread", m.Thread, m.check(), func() (Message, error) {
		if err := g.gate.admit(ctx); err != nil {
			return Message{}, err
		}
		stored, err := g.s.Post(ctx, m)
		if err == nil {
			g.watchers.tell(Notice{Thread: m.Thread, Posted: true})
		}
		return stored, err
	})
}

func (g *guard) Mail(ctx context.Context, q MailQuery) ([]Message, error) {
	return call(ctx, g, "read mail", "", q.check(), func() ([]Message, error) {
		q.Limit = cmp.Or(q.Limit, defaultLimit)
		return g.s.Mail(ctx, q)
	})
}

func (g *guard) Take(ctx context.Context, q Take) (Batch, error) {
	return call(ctx, g, "take due threads", "", q.check(), func() (Batch, error) {
		if err := g.gate.admit(ctx); err != nil {
			return Batch{}, err
		}
		return g.s.Take(ctx, q)
	})
}

func (g *guard) Watch(fn func(Notice)) (stop func()) { return g.watchers.add(g.s, fn) }

// released gives notice that a lease was given up, unless err says otherwise.
func (g *guard) released(l Lease, err error) error {
	if err == nil {
		g.watchers.tell(Notice{Thread: l.Thread})
	}
	return err
}

func (g *guard) Compact(ctx context.Context, thread, incarnation string, r Record) error {
	bad := cmp.Or(checkThread(thread), checkText("the incarnation", incarnation, MaxID), checkSize("the record", len(r.Data), MaxRecord))
	return g.do(ctx, "compact thread", thread, bad, func() error {
		if err := g.gate.admit(ctx); err != nil {
			return err
		}
		return g.s.Compact(ctx, thread, incarnation, r)
	})
}

func (g *guard) Delete(ctx context.Context, l Lease) error {
	return g.do(ctx, "delete thread", l.Thread, l.check(), func() error { return g.released(l, g.s.Delete(ctx, l)) })
}

func (g *guard) Put(ctx context.Context, it Item, ttl time.Duration) (int64, error) {
	bad := cmp.Or(checkKey(it.Key), checkSize("the value", len(it.Value), MaxRecord),
		checkAtLeast("the version", it.Version, AnyVersion), checkTTL(ttl, 0))
	return call(ctx, g, "put item", it.Key, bad, func() (int64, error) {
		if err := g.gate.admitItem(ctx, it.Key); err != nil {
			return 0, err
		}
		version, err := g.s.Put(ctx, it, ttl)
		if err == nil {
			g.gate.wrote(it.Key)
		}
		return version, err
	})
}

func (g *guard) Get(ctx context.Context, key string) (Item, error) {
	return call(ctx, g, "get item", key, checkKey(key), func() (Item, error) { return g.s.Get(ctx, key) })
}

func (g *guard) Scan(ctx context.Context, prefix, after string, limit int) ([]Item, error) {
	bad := cmp.Or(checkText("the prefix", prefix, MaxKey), checkText("the key to start after", after, MaxKey),
		checkAtLeast("the limit", int64(limit), 0))
	return call(ctx, g, "scan items", prefix, bad, func() ([]Item, error) {
		return scanData(ctx, g.s, prefix, after, cmp.Or(limit, defaultLimit))
	})
}

func (g *guard) Remove(ctx context.Context, key string, version int64) error {
	bad := cmp.Or(checkKey(key), checkAtLeast("the version", version, AnyVersion))
	return g.do(ctx, "remove item", key, bad, func() error {
		if err := g.gate.admitRemove(ctx, key); err != nil {
			return err
		}
		return g.s.Remove(ctx, key, version)
	})
}

func (g *guard) SetSealed(ctx context.Context, sealed bool) error {
	return g.do(ctx, "set the seal", "", nil, func() error { return setSealed(ctx, g.s, sealed) })
}

func (g *guard) Close() error {
	if g.closed.Swap(true) {
		return nil
	}
	g.watchers.close()
	return g.s.Close()
}
