package graph_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/node/memory"
)

func ownedBy(owner string) graph.RunOption { return graph.Label(graph.OwnerLabel, owner) }

// populate stores some of everything that an owner can have.
func populate(t *testing.T, store checkpoint.Store, owner string) {
	t.Helper()
	ctx, label := t.Context(), ownedBy(owner)
	g := newDiary(t, store, func(ctx context.Context, _ *diary) error {
		_, err := graph.Cache(ctx, "price", 1, time.Hour, func(context.Context) (int, error) { return 7, nil })
		return errors.Join(err, memory.Here[string](ctx).In("likes").Put(ctx, "drink", "tea"))
	})
	must(g.Run(ctx, owner+"-done", entry("a"), label))
	require.NoError(t, g.Signal(ctx, owner+"-done", "unheard", 1))
	must(g.Start(ctx, owner+"-started", entry("a"), label))
	must(g.Enqueue(ctx, owner+"-queued", entry("a"), label))
	require.NoError(t, g.Signal(ctx, owner+"-signalled", "early", 1, label))
	require.NoError(t, g.Schedule(ctx, graph.Schedule{Name: owner, Cron: "@daily"}, entry("a"), label))
	putItems(t, store, itemkey.Thread(owner+"-done"), 2)
	putItems(t, store, itemkey.Thread(owner+"-queued"), 1)
	putItems(t, store, itemkey.Owner(owner), 1)
	putItems(t, store, "memory/"+owner+"\x01notes\x01\x01", 1) // as every version has stored them
}

func TestEraseLeavesTheStoreAsIfTheOwnerHadNeverCome(t *testing.T) {
	ctx, store := t.Context(), checkpoint.NewMemory()
	populate(t, store, "ada2")
	require.NoError(t, memory.New[string](store).In("ada").Put(ctx, "shared", "x"))
	before := contents(t, store)
	populate(t, store, "ada")

	erased, err := graph.Open(store).Erase(ctx, "ada")
	require.NoError(t, err)
	require.Equal(t, graph.Erased{Threads: 4, Schedules: 1, Items: 7}, erased)
	require.Equal(t, before, contents(t, store))

	_, err = graph.Open(store).Erase(ctx, "")
	require.ErrorIs(t, err, checkpoint.ErrInvalid)
	require.Zero(t, must(graph.Open(store).Erase(ctx, "ada2\x01likes")))
	require.Equal(t, before, contents(t, store))
}

func TestRepeatFinishesAnInterruptedErasure(t *testing.T) {
	const removals = 12
	for allowed := range int64(removals) {
		ctx, store := t.Context(), checkpoint.NewMemory()
		populate(t, store, "ada")
		_, err := cutShort(store, allowed).Erase(ctx, "ada")
		require.ErrorIs(t, err, errCutShort)
		must(graph.Open(store).Erase(ctx, "ada"))
		require.Empty(t, contents(t, store), "after %d removals", allowed)
	}
}

func TestEraseStopsARunAndBeginsNoQueuedTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), checkpoint.NewMemory()
		begun := make(chan string, 10)
		g := newDiary(t, store, func(ctx context.Context, d *diary) error {
			begun <- graph.Here(ctx).Thread
			<-ctx.Done()
			return ctx.Err()
		})
		require.NoError(t, g.Signal(ctx, "bobs", "misdirected", 1, ownedBy("ada")))
		must(g.Enqueue(ctx, "bobs", entry("a"), ownedBy("bob")))
		for range 3 {
			must(g.Enqueue(ctx, "adas", entry("a"), ownedBy("ada")))
		}
		go func() { assert.NoError(t, g.Work(ctx, graph.Drain(0))) }()
		synctest.Wait()
		require.Len(t, begun, 2)

		require.Equal(t, 1, must(graph.Open(store).Erase(ctx, "ada")).Threads)
		time.Sleep(10 * time.Second)
		require.Len(t, begun, 2)
		require.Equal(t, []string{"thread bobs"}, contents(t, store))
		require.Equal(t, graph.Running, must(g.State(ctx, "bobs")).Status)
	})
}

func TestEraseTakesOnlyTheOwnersMailFromAnothersThread(t *testing.T) {
	ctx, store := t.Context(), checkpoint.NewMemory()
	g := newDiary(t, store, leaveAlone)
	for _, owner := range []string{"ada", "bob"} {
		require.NoError(t, g.Signal(ctx, "t", "paid", 1, ownedBy(owner), graph.RequestID(owner)))
	}
	must(g.Erase(ctx, "ada"))
	require.Regexp(t, `^\[mail t signal/\w+/bob\]$`, fmt.Sprint(contents(t, store)))
}

func TestEraseReturnsTheUnknownEffectsThatItRemoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), checkpoint.NewMemory()
		pay := graph.Effect[int, int]{Name: "pay", Send: func(context.Context, string, int) (int, error) { return 0, errors.New("connection reset") }}
		g := newDiary(t, store, func(ctx context.Context, _ *diary) error {
			_, err := pay.Do(ctx, "rent", 100)
			return err
		})
		_, err := g.Run(ctx, "t", nil, ownedBy("ada"))
		require.ErrorIs(t, err, graph.ErrOutcomeUnknown)

		erased := must(g.Erase(ctx, "ada"))
		require.True(t, slices.ContainsFunc(erased.Unknown["t"], func(e graph.EffectRecord) bool { return e.Name == "pay" }))
		require.Empty(t, contents(t, store))
	})
}
