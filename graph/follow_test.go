package graph_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/resilience"
)

// A story is what one call of Follow yielded.
type story struct {
	lines, cursors []string
	last           graph.Streamed[doc]
	err            error
}

func follow(ctx context.Context, g *graph.Graph[doc], from string) (s story) {
	for e, err := range g.Follow(ctx, "t", from) {
		s.last, s.err = e, err
		line := fmt.Sprint(e.Kind, " ", e.Path)
		switch e.Kind {
		case "":
			continue
		case graph.Token, graph.Custom:
			line = fmt.Sprint(e.Data)
		case graph.RunStopped:
			line = string(e.Status)
		case graph.Checkpointed:
			if e.State != nil {
				line = fmt.Sprint(e.State.Log)
			}
		}
		s.lines, s.cursors = append(s.lines, strings.TrimSpace(line)), append(s.cursors, e.Cursor)
	}
	return s
}

func (s story) String() string { return strings.Join(s.lines, ", ") }

// following starts a follower, and returns a function that waits for its story.
func (w *world) following(g *graph.Graph[doc], from string) func() story {
	ctx, cancel := context.WithTimeout(w.ctx, time.Hour)
	told := make(chan story, 1)
	go func() {
		defer cancel()
		told <- follow(ctx, g, from)
	}()
	synctest.Wait()
	return func() story { return <-told }
}

// tells checks a story, and that rejoining it at any cursor gives exactly the rest.
func (w *world) tells(g *graph.Graph[doc], s story, want string) {
	w.Helper()
	require.Equal(w, want, s.String(), s.err)
	for i, cursor := range s.cursors {
		rest := w.following(g, cursor)()
		require.Equal(w, strings.Join(s.lines[i+1:], ", "), rest.String(), "after %d: %v", i, rest.err)
		require.True(w, slices.Equal(s.cursors[i+1:], rest.cursors))
		if i < len(s.cursors)-1 {
			require.Equal(w, fmt.Sprint(s.err), fmt.Sprint(rest.err))
		}
	}
}

func (w *world) queues(g *graph.Graph[doc], request string, opts ...graph.RunOption) {
	w.Helper()
	_, err := g.Enqueue(w.ctx, "t", func(d *doc) { d.Log = []string{request} }, append(opts, graph.RequestID(request))...)
	require.NoError(w, err)
}

// talk is a row of nodes that each send two tokens, a second apart.
func talk(names ...string) *graph.Builder[doc] {
	b := graph.New[doc]("g")
	for _, name := range names {
		b.Node(name, func(ctx context.Context, d *doc) error {
			graph.EmitToken(ctx, name+"1")
			<-time.After(time.Second)
			graph.EmitToken(ctx, name+"2")
			d.Log = append(d.Log, name)
			return nil
		})
	}
	line(b, names...)
	return b
}

// script writes a story with short names for the kinds of event.
var script = strings.NewReplacer(
	"START", string(graph.RunStarted), "END", string(graph.NodeFinished), "STEP", string(graph.Checkpointed),
	"VOID", string(graph.Withdrawn), "RETRY", string(graph.Retrying), "ASK", string(graph.Asked),
).Replace

var talked = script("START, [r], a1, a2, END a, [r a], b1, b2, END b, [r a b], done")

func TestFollowersTellOneStoryFromAnywhere(t *testing.T) {
	bubble(t, func(w *world) {
		g, other := w.compile(talk("a", "b")), w.compile(talk("a", "b"))
		w.queues(g, "r")
		followers := []func() story{w.following(g, "r"), w.following(g, ""), w.following(other, "r")}
		defer w.working(g)()
		pass(1500 * time.Millisecond)
		followers = append(followers, w.following(g, "r"), w.following(other, ""))
		require.Equal(w, []string{"r", "a", "b"}, w.is(graph.Done)(other.Wait(w.ctx, "t", "r")).State.Log)
		for _, told := range followers {
			w.tells(other, told(), talked)
		}

		w.queues(g, "s")
		require.Contains(w, w.following(g, "")().String(), script("START, [r a b s], a1"))
		require.Equal(w, talked, w.following(g, "r")().String())
		require.Equal(w, []string{"r", "a", "b"}, w.is(graph.Done)(g.Wait(w.ctx, "t", "r")).State.Log)
		pass(2 * time.Hour)
		require.Equal(w, script("START, [r], END a, [r a], END b, [r a b], done"), w.following(g, "r")().String())
	})
}

func TestFollowAndWaitWorkThroughAnotherHandleOfTheFile(t *testing.T) {
	path, heard := filepath.Join(t.TempDir(), "b.db"), make(chan struct{})
	b := single(func(ctx context.Context, _ *doc) error {
		graph.EmitToken(ctx, "early")
		<-heard
		graph.EmitToken(ctx, "late")
		return nil
	})
	var graphs [2]*graph.Graph[doc]
	for i := range graphs {
		store, err := sqlite.Open(t.Context(), path)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		graphs[i], err = b.Compile(store)
		require.NoError(t, err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	defer worker.Wait()
	defer stop()
	worker.Go(func() { _ = graphs[0].Work(ctx) })

	request, err := graphs[1].Enqueue(ctx, "t", nil)
	require.NoError(t, err)
	var tokens []any
	for e, err := range graphs[1].Follow(ctx, "t", request) {
		require.NoError(t, err)
		if e.Kind == graph.Token {
			tokens = append(tokens, e.Data)
		}
		if e.Data == "early" {
			close(heard)
		}
	}
	require.Equal(t, []any{"early", "late"}, tokens)
	snap, err := graphs[1].Wait(ctx, "t", request)
	require.NoError(t, err)
	require.Equal(t, graph.Done, snap.Status)
}

func TestFollowGoesThroughEveryTurnOfEvents(t *testing.T) {
	type note struct{ N int }
	for name, c := range map[string]struct {
		node func(ctx context.Context, w *world, try int) error
		want string
		err  error
	}{
		"retry": {func(_ context.Context, _ *world, try int) error {
			return []error{errFlaky, nil}[try-1]
		}, "try1, VOID n, RETRY n, try2, END n, [r], done", nil},
		"crash": {func(_ context.Context, w *world, try int) error {
			if try == 1 {
				w.store.set(func() {
					w.store.onAppend = func(func() error) error {
						w.store.set(func() { w.store.onAppend = nil })
						return checkpoint.ErrClosed
					}
				})
			}
			return nil
		}, "try1, VOID, START, try2, END n, [r], done", nil},
		"sleep": {func(ctx context.Context, _ *world, _ int) error {
			return graph.Sleep(ctx, "nap", time.Minute)
		}, "try1, VOID n, START, try2, END n, [r], done", nil},
		"failure": {func(context.Context, *world, int) error {
			return graph.ErrExpired
		}, "try1, VOID n, failed", graph.ErrExpired},
		"custom events": {func(ctx context.Context, _ *world, _ int) error {
			graph.Emit(ctx, note{1})
			graph.Emit(ctx, 7)
			return nil
		}, fmt.Sprintf("try1, {1}, %v, END n, [r], done", json.RawMessage("7")), nil},
		"child": {func(ctx context.Context, w *world, _ int) error {
			_, err := graph.Call(ctx, "c", w.compile(talk("a")), nil)
			return err
		}, "try1, a1, a2, END n/c/a, STEP n/c, END n, [r], done", nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				b := single(func(ctx context.Context, _ *doc) error {
					try := w.hit("n")
					graph.EmitToken(ctx, fmt.Sprint("try", try))
					<-time.After(time.Second)
					return c.node(ctx, w, try)
				}, graph.Retry(resilience.Retry{Attempts: 2}), graph.Emits[note]())
				g, other := w.compile(b), w.compile(b)
				w.queues(g, "r")
				near, far := w.following(g, "r"), w.following(other, "r")
				defer w.working(g)()
				for _, s := range []story{near(), far(), w.following(g, "")()} {
					w.tells(other, s, script("START, [r], "+c.want))
					require.ErrorIs(w, s.err, c.err)
				}
				_, err := other.Wait(w.ctx, "t", "r")
				require.ErrorIs(w, err, c.err)
			})
		})
	}
}

func TestFollowEndsAtAPauseAndGoesOnFromIt(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			_, err := graph.Ask[bool](ctx, "ok", nil)
			return err
		}))
		defer w.working(g)()
		w.queues(g, "r")
		paused := w.following(g, "r")()
		w.tells(g, paused, script("START, [r], ASK n/ok, waiting"))

		w.queues(g, "s")
		require.Equal(w, "s", w.is(graph.Waiting)(g.Wait(w.ctx, "t", "s")).Mail[0].Request)
		require.Equal(w, "s", w.following(g, "r")().last.Snapshot.Mail[0].Request)
		require.NoError(w, g.Withdraw(w.ctx, "t", "s"))
		require.Equal(w, "cancelled", w.following(g, "s")().String())
		w.fails(graph.Cancelled, graph.ErrCancelled)(g.Wait(w.ctx, "t", "s"))

		w.is(graph.Waiting)(g.Update(w.ctx, "t", func(d *doc) { d.Log = append(d.Log, "edit") }))
		edited := w.following(g, paused.last.Cursor)()
		w.tells(g, edited, "[r edit], waiting")

		w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer("", true)))
		w.tells(g, w.following(g, edited.last.Cursor)(), script("START, END n, [r edit], done"))
	})
}

func TestFollowOfASteeringTurnBeginsWhereItJoins(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(talk("a", "b"))
		w.queues(g, "r")
		defer w.working(g)()
		w.queues(g, "s", graph.Steer())
		w.tells(g, w.following(g, "s")(), script("[r a s], b1, b2, END b, [r a s b], done"))
	})
}

func TestFollowOfASupersededTurnEndsWithIt(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(single(func(ctx context.Context, d *doc) error {
			if len(d.Log) == 1 {
				return block(ctx)
			}
			return nil
		}))
		w.queues(g, "r")
		defer w.working(g)()
		told := w.following(g, "r")
		w.queues(g, "s", graph.Supersede())
		require.Equal(w, script("START, [r s], END n, [r s], done"), w.following(g, "s")().String())
		s := told()
		require.Equal(w, script("START, [r], cancelled"), s.String())
		require.ErrorIs(w, s.err, graph.ErrCancelled)
	})
}

func TestFollowAfterAForkAndAPrune(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(talk("a", "b"))
		w.queues(g, "r")
		defer w.working(g)()
		first := w.following(g, "r")()
		history, err := g.History(w.ctx, "t", graph.Page{})
		require.NoError(w, err)
		w.is(graph.Running)(g.Fork(w.ctx, "t", history[1].ID, nil, graph.RequestID("f")))
		w.tells(g, w.following(g, "f")(), script("START, [r a], START, b1, b2, END b, [r a b], done"))
		require.Equal(w, talked, w.following(g, "r")().String())

		require.NoError(w, g.Prune(w.ctx, "t", 1))
		require.ErrorIs(w, w.following(g, first.cursors[3])().err, graph.ErrNotFound)
		w.tells(g, w.following(g, "")(), "done")
		w.queues(g, "s")
		w.is(graph.Done)(g.Wait(w.ctx, "t", "s"))
		for _, request := range []string{"r", "f"} {
			require.Equal(w, "done", w.following(g, request)().String())
		}
	})
}

func TestFollowDoesNotCrossIntoARecreatedThread(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("a", "b", "c"))
		w.is(graph.Running)(g.Start(w.ctx, "t", nil))
		told := w.following(w.compile(w.chain("a", "b", "c")), "")
		require.NoError(w, g.Delete(w.ctx, "t"))
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		s := told()
		require.Equal(w, script("START, []"), s.String())
		require.ErrorIs(w, s.err, graph.ErrNotFound)
		require.ErrorIs(w, w.following(g, s.cursors[0])().err, graph.ErrNotFound)
	})
}

func TestFollowAndWaitRefuseWhatTheyCannotFind(t *testing.T) {
	bubble(t, func(w *world) {
		g := w.compile(w.chain("a"))
		require.ErrorIs(w, w.following(g, "")().err, graph.ErrNotFound)
		w.is(graph.Done)(g.Run(w.ctx, "t", nil))
		thread := w.following(g, "")().cursors[0][:9]
		for _, from := range []string{"nobody", "@", thread + ".99.0.0", thread + ".-1.0.0", "@00000000.1.0.0"} {
			s := w.following(g, from)()
			require.ErrorIs(w, s.err, graph.ErrNotFound, from)
			require.Empty(w, s.lines)
		}
		_, err := g.Wait(w.ctx, "t", "nobody")
		require.ErrorIs(w, err, graph.ErrNotFound)
	})
}

func TestSlowFollowerHoldsUpNoOneAndMissesNothing(t *testing.T) {
	bubble(t, func(w *world) {
		const tokens = 5000
		g := w.compile(single(func(ctx context.Context, _ *doc) error {
			for i := range tokens {
				graph.EmitToken(ctx, fmt.Sprint(i))
				<-time.After(10 * time.Millisecond)
			}
			return nil
		}))
		w.queues(g, "r")
		defer w.working(g)()
		var n int
		for e, err := range g.Follow(w.ctx, "t", "r") {
			require.NoError(w, err)
			if e.Kind != graph.Token {
				continue
			}
			require.Equal(w, fmt.Sprint(n), e.Data)
			n++
			switch n {
			case 1:
				pass(20 * time.Second)
			case 3000:
				w.is(graph.Done)(g.Wait(w.ctx, "t", "r"))
			}
		}
		require.Equal(w, tokens, n)
	})
}
