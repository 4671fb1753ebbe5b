package graph_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/itemkey"
)

type diary struct {
	Entries []string `belay:"append"`
}

func entry(text string) func(*diary) {
	return func(d *diary) { d.Entries = append(d.Entries, text) }
}

func newDiary(t *testing.T, store checkpoint.Store, node func(context.Context, *diary) error) *graph.Graph[diary] {
	t.Helper()
	b := graph.New[diary]("diary")
	b.Node("write", node)
	b.Edge(graph.Start, "write")
	b.Edge("write", graph.End)
	g, err := b.Compile(store)
	require.NoError(t, err)
	return g
}

func leaveAlone(context.Context, *diary) error { return nil }

func putItems(t *testing.T, store checkpoint.Store, prefix string, n int) {
	t.Helper()
	for i := range n {
		_, err := store.Put(t.Context(), checkpoint.Item{Key: fmt.Sprint(prefix, i), Value: []byte("x")}, 0)
		require.NoError(t, err)
	}
}

// contents names all that a store holds.
func contents(t *testing.T, store checkpoint.Store) (all []string) {
	t.Helper()
	rows, err := store.List(t.Context(), checkpoint.Query{Limit: 1000})
	require.NoError(t, err)
	for _, row := range rows {
		all = append(all, "thread "+row.ID)
	}
	mail, err := store.Mail(t.Context(), checkpoint.MailQuery{Limit: 1000})
	require.NoError(t, err)
	for _, m := range mail {
		all = append(all, "mail "+m.Thread+" "+m.ID)
	}
	items, err := store.Scan(t.Context(), "", "", 1000)
	require.NoError(t, err)
	for _, it := range items {
		all = append(all, "item "+it.Key)
	}
	return all
}

// removalHook calls before ahead of each removal, which fails if that does.
type removalHook struct {
	checkpoint.Store
	before func() error
}

func (s *removalHook) Remove(ctx context.Context, key string, version int64) error {
	if err := s.before(); err != nil {
		return err
	}
	return s.Store.Remove(ctx, key, version)
}

func (s *removalHook) Delete(ctx context.Context, l checkpoint.Lease) error {
	if err := s.before(); err != nil {
		return err
	}
	return s.Store.Delete(ctx, l)
}

var errCutShort = errors.New("cut short")

// cutShort returns the threads of a store that allows only n removals.
func cutShort(store checkpoint.Store, n int64) *graph.Threads {
	var calls atomic.Int64
	return graph.Open(&removalHook{store, func() error {
		if calls.Add(1) > n {
			return errCutShort
		}
		return nil
	}})
}

func TestRepeatedDeleteOrExpireLeavesNothingOfAThread(t *testing.T) {
	const items = 120
	for name, remove := range map[string]func(context.Context, *graph.Threads) error{
		"Delete": func(ctx context.Context, ts *graph.Threads) error { return ts.Delete(ctx, "t") },
		"Expire": func(ctx context.Context, ts *graph.Threads) error {
			_, err := ts.Expire(ctx, time.Hour)
			return err
		},
	} {
		for _, allowed := range []int64{0, 50, items} {
			t.Run(fmt.Sprint(name, "/", allowed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctx, store := t.Context(), checkpoint.NewMemory()
					g := newDiary(t, store, leaveAlone)
					_, err := g.Run(ctx, "t", entry("a"))
					require.NoError(t, err)
					require.NoError(t, g.Signal(ctx, "t", "unheard", 1))
					putItems(t, store, itemkey.Thread("t"), items)
					putItems(t, store, itemkey.Thread("t2"), 1)
					time.Sleep(2 * time.Hour)

					require.ErrorIs(t, remove(ctx, cutShort(store, allowed)), errCutShort)
					require.NoError(t, remove(ctx, g.Threads))
					require.Equal(t, []string{"item " + itemkey.Thread("t2") + "0"}, contents(t, store))
				})
			})
		}
	}
}

func TestDeleteRemovesAThreadThatHasNotBegun(t *testing.T) {
	ctx, store := t.Context(), checkpoint.NewMemory()
	g := newDiary(t, store, leaveAlone)
	_, err := g.Enqueue(ctx, "queued", entry("a"))
	require.NoError(t, err)
	putItems(t, store, itemkey.Thread("named"), 1)

	require.NoError(t, g.Delete(ctx, "queued"))
	require.NoError(t, g.Delete(ctx, "named"))
	require.Empty(t, contents(t, store))
	require.ErrorIs(t, g.Delete(ctx, "queued"), graph.ErrNotFound)
}

func TestExpireKeepsAThreadWithAQueuedTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), checkpoint.NewMemory()
		g := newDiary(t, store, leaveAlone)
		for _, thread := range []string{"early", "late"} {
			_, err := g.Run(ctx, thread, entry("a"))
			require.NoError(t, err)
			putItems(t, store, itemkey.Thread(thread), 1)
		}
		_, err := g.Enqueue(ctx, "early", entry("b"), graph.NotBefore(time.Now().Add(24*time.Hour)))
		require.NoError(t, err)
		time.Sleep(2 * time.Hour)

		racing := graph.Open(&removalHook{store, func() error {
			_, err := g.Enqueue(ctx, "late", entry("b"))
			return err
		}})
		deleted, err := racing.Expire(ctx, time.Hour)
		require.NoError(t, err)
		require.Zero(t, deleted)
		require.Subset(t, contents(t, store), []string{"thread early", "thread late", "item " + itemkey.Thread("early") + "0"})
	})
}

// beforeDelete calls a function just before each Delete.
type beforeDelete struct {
	checkpoint.Store
	call func()
}

func (s *beforeDelete) Delete(ctx context.Context, l checkpoint.Lease) error {
	s.call()
	return s.Store.Delete(ctx, l)
}

func TestATurnThatComesAsItsThreadExpiresIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), &beforeDelete{Store: checkpoint.NewMemory()}
		g := newDiary(t, store, leaveAlone)
		must(g.Run(ctx, "t", entry("old")))
		store.call = func() { must(g.Enqueue(ctx, "t", entry("new"))) }
		time.Sleep(2 * time.Hour)
		require.Equal(t, 1, must(g.Expire(ctx, time.Hour)))
		require.Equal(t, []string{"new"}, must(g.Drive(ctx, "t")).State.Entries)
	})
}
