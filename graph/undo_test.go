package graph_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
)

func inMemo(fn graph.NodeFunc[doc]) graph.NodeFunc[doc] {
	return func(ctx context.Context, d *doc) (err error) {
		d.Total, err = graph.Memo(ctx, "memo", func(ctx context.Context) (int, error) {
			var own doc
			err := fn(ctx, &own)
			return own.Total, err
		})
		return err
	}
}

func inEach(fn graph.NodeFunc[doc]) graph.NodeFunc[doc] {
	return func(ctx context.Context, _ *doc) error {
		return errOf(graph.Each(ctx, "each", []int{1}, func(ctx context.Context, _ int) (int, error) { return 0, fn(ctx, new(doc)) }))
	}
}

// places are where in a node a call can be made.
var places = map[string]func(*world, graph.NodeFunc[doc]) graph.NodeFunc[doc]{
	"in the node": func(_ *world, fn graph.NodeFunc[doc]) graph.NodeFunc[doc] { return fn },
	"in a Memo":   func(_ *world, fn graph.NodeFunc[doc]) graph.NodeFunc[doc] { return inMemo(fn) },
	"in an Each":  func(_ *world, fn graph.NodeFunc[doc]) graph.NodeFunc[doc] { return inEach(fn) },
	"in a child":  func(w *world, fn graph.NodeFunc[doc]) graph.NodeFunc[doc] { return w.child("child", fn) },
}

func (w *world) reservation() (reserve, release graph.NodeFunc[doc]) {
	e := w.effect("reserve", nil)
	e.Undo = func(context.Context, string, int, int) error { w.hit("release"); return nil }
	return doing(e), func(ctx context.Context, _ *doc) error { return graph.Undo(ctx, e) }
}

func (w *world) reservations() string {
	return fmt.Sprintf("%d reserved, %d released", w.hits("reserve"), w.hits("release"))
}

func TestUndoneEffectIsMadeAfreshAfterAFailure(t *testing.T) {
	for place, in := range places {
		for name, failure := range map[string]error{"retried": errFlaky, "resumed": errBoom} {
			for _, undo := range []string{"beside it", "in the node"} {
				t.Run(fmt.Sprintf("%s, undone %s and %s", place, undo, name), func(t *testing.T) {
					bubble(t, func(w *world) {
						reserve, release := w.reservation()
						giveUp := w.once(then(release, func(context.Context, *doc) error { return failure }))
						node := then(in(w, reserve), giveUp)
						if undo == "beside it" {
							node = in(w, then(reserve, giveUp))
						}
						g := w.compile(single(node, retry3))
						_, _ = g.Run(w.ctx, "t", nil)
						snap := w.is(graph.Done)(g.Resume(w.ctx, "t"))
						assert.Equal(w, "2 reserved, 1 released", w.reservations())
						assert.NotEqual(w, snap.Effects[0].Key, snap.Effects[len(snap.Effects)-1].Key)
					})
				})
			}
		}
	}
}

func TestEffectAndItsUndoBothReplayAfterAPauseOrACrash(t *testing.T) {
	for place, in := range places {
		for _, crashes := range []bool{false, true} {
			for _, undo := range []string{"beside it", "in the node"} {
				t.Run(fmt.Sprintf("%s, undone %s, crash %v", place, undo, crashes), func(t *testing.T) {
					bubble(t, func(w *world) {
						reserve, release := w.reservation()
						stop, opts := graph.NodeFunc[doc](asks), []graph.RunOption{graph.Answer("", "yes")}
						if crashes {
							stop, opts = w.once(func(context.Context, *doc) error { w.store.crash(); return nil }), nil
						}
						node := then(in(w, reserve), release, stop)
						if undo == "beside it" {
							node = in(w, then(reserve, release, stop))
						}
						g := w.compile(single(node))
						snap, _ := g.Run(w.ctx, "t", nil)
						assert.NotEqual(w, graph.Done, snap.Status)
						w.is(graph.Done)(g.Resume(w.ctx, "t", opts...))
						assert.Equal(w, "1 reserved, 1 released", w.reservations())
					})
				})
			}
		}
	}
}

func TestUndoneEffectDoesNotReplayAsHeldWhenItsUndoNoLongerFollows(t *testing.T) {
	for place, in := range places {
		t.Run(place, func(t *testing.T) {
			bubble(t, func(w *world) {
				reserve, release := w.reservation()
				g := w.compile(single(then(in(w, reserve), w.once(func(ctx context.Context, d *doc) error {
					err := release(ctx, d)
					w.store.crash()
					return cmp.Or(err, errBoom)
				}))))
				assert.Error(w, errOf(g.Run(w.ctx, "t", nil)))
				w.is(graph.Done)(g.Resume(w.ctx, "t"))
				assert.Equal(w, "2 reserved, 1 released", w.reservations())
			})
		})
	}
}

func TestEffectIsNotTakenOverWhileItsUndoIsUnknown(t *testing.T) {
	for _, perThread := range []bool{false, true} {
		bubble(t, func(w *world) {
			e := w.effect("reserve", nil)
			e.OncePerThread = perThread
			e.Undo = func(context.Context, string, int, int) error { return errBoom }
			g := w.compile(single(then(doing(e), w.once(func(ctx context.Context, _ *doc) error { return graph.Undo(ctx, e) }))))
			_, _ = g.Run(w.ctx, "t", nil)
			snap, _ := g.Run(w.ctx, "t", nil, graph.Supersede())
			require.Equal(w, graph.Blocked, snap.Status)

			require.NoError(w, g.Resolve(w.ctx, "t", snap.Effects[1].Key, graph.Applied(nil)))
			w.is(graph.Done)(g.Resume(w.ctx, "t"))
			assert.Equal(w, 2, w.hits("reserve"))
		})
	}
}
