package graph

import (
	"context"
	"iter"
	"slices"
	"sync"
)

// Streamed is an event of a Stream.
type Streamed[S any] struct {
	Event
	State    *S           // on a Checkpointed event of the graph itself; the reader's own copy
	Snapshot *Snapshot[S] // on a RunStopped, which the last event always is
	Cursor   string       // from Follow, for a later call of it
}

// Stream is Run with the run's events. Only the last comes with Run's error. The
// run waits for the reader, so nothing piles up, and breaking out of the loop
// stops the run as ending ctx would. Cancel does not wait for the reader, who may
// therefore call it.
func (g *Graph[S]) Stream(ctx context.Context, thread string, input func(*S), opts ...RunOption) iter.Seq2[Streamed[S], error] {
	return stream(ctx, opts, func(ctx context.Context, opts []RunOption) (Snapshot[S], error) {
		return g.Run(ctx, thread, input, opts...)
	})
}

// StreamResume is Resume with the run's events, as for Stream.
func (g *Graph[S]) StreamResume(ctx context.Context, thread string, opts ...RunOption) iter.Seq2[Streamed[S], error] {
	return stream(ctx, opts, func(ctx context.Context, opts []RunOption) (Snapshot[S], error) {
		return g.Resume(ctx, thread, opts...)
	})
}

// Watch sends one call's events to fn, one at a time, as Stream would yield them.
// It is the way to follow Drive. The run waits for fn, which must not Cancel it.
func Watch(fn func(Event)) RunOption {
	return func(c *runConfig) {
		earlier := c.hooks.Watch
		c.hooks.Watch = fn
		if earlier != nil {
			c.hooks.Watch = func(e Event) { earlier(e); fn(e) }
		}
	}
}

// maxLate is how many events of a cancelled run may await their reader before
// Token and Custom events are dropped.
const maxLate = 1024

func stream[S any](ctx context.Context, opts []RunOption, run func(context.Context, []RunOption) (Snapshot[S], error)) iter.Seq2[Streamed[S], error] {
	return func(yield func(Streamed[S], error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		events, left, done := make(chan Event), make(chan struct{}), make(chan struct{})
		defer func() {
			close(left)
			cancel()
			<-done
		}()

		// The reader may be inside Cancel, which waits for the run. So a cancelled
		// run sets its events aside, to be yielded once it has stopped.
		var late []Event
		cancelled := make(chan struct{})
		send := func(e Event) {
			if late == nil {
				select {
				case events <- e:
					return
				case <-left:
					return
				case <-cancelled:
				}
			}
			if len(late) < maxLate || e.Kind != Token && e.Kind != Custom {
				late = append(late, e)
			}
		}
		opts := append(slices.Clip(opts), Watch(send), func(c *runConfig) { c.hooks.OnCancel = sync.OnceFunc(func() { close(cancelled) }) })

		var snap Snapshot[S]
		var err error
		var panicked any
		go func() {
			defer close(done)
			defer func() { panicked = recover() }() // in the input, which is the reader's code
			snap, err = run(ctx, opts)
		}()

		last := Event{Kind: RunStopped}
		relay := func(e Event) bool {
			item := Streamed[S]{Event: e}
			if e.Kind == Checkpointed && e.Path == "" {
				item.State, _ = e.Data.(*S)
			} else if e.Kind == RunStopped {
				last = e
				return true
			}
			return yield(item, nil)
		}
		for {
			select {
			case e := <-events:
				if !relay(e) {
					return
				}
			case <-done:
				if panicked != nil {
					panic(panicked)
				}
				for _, e := range late {
					if !relay(e) {
						return
					}
				}
				last.Graph, last.Thread, last.Run, last.Status, last.Checkpoint, last.Err = snap.Graph, snap.Thread, snap.Run, snap.Status, snap.Checkpoint, err
				yield(Streamed[S]{Event: last, Snapshot: &snap}, err)
				return
			}
		}
	}
}
