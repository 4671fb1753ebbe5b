package server_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server"
)

func (s *shop) keysOf(id string) (keys []string) {
	items, err := s.store.Scan(s.t.Context(), "", "", 1000)
	require.NoError(s.t, err)
	for _, it := range items {
		if strings.Contains(it.Key, id) || strings.HasPrefix(it.Key, itemkey.Thread(id)) {
			keys = append(keys, it.Key)
		}
	}
	return keys
}

func (s *shop) runFor(owner, id string) {
	_, err := s.graph().Run(s.t.Context(), id, func(d *desk) { d.Messages = append(d.Messages, llm.User("new")) }, graph.Label("owner", owner))
	require.NoError(s.t, err)
}

func TestThreadDeletedElsewhereLeavesNothingToItsSuccessor(t *testing.T) {
	shop := newShop(t)
	site := shop.serve()
	mei, noor := site.as("mei"), site.as("noor")
	for name, create := range map[string]func(owner, id string){
		"served": func(owner, id string) {
			site.as(owner).post("/threads", `{"thread_id":"`+id+`","metadata":{"`+owner+`":1}}`)
		},
		"in Go": shop.runFor,
	} {
		for _, text := range []string{"hi", "hibernate"} {
			id := uuid.NewString()
			thread := "/threads/" + id
			create("mei", id)
			run := mei.start(thread, say(text))
			mei.until(run, "status", map[string]string{"hi": "success", "hibernate": "pending"}[text])
			require.NoError(t, graph.Open(shop.store).Delete(t.Context(), id))

			create("noor", id)
			assert.NotContains(t, noor.get(thread).String(), "mei", name)
			assert.Equal(t, "[]", noor.get(thread+"/runs").String(), name)
			noor.with("Last-Event-ID", "-1").want(http.StatusNotFound, "GET "+run+"/stream", "")
			mei.want(http.StatusNotFound, "GET "+thread, "")
		}
	}
}

func TestSleepingThreadThatIsDeletedElsewhereDoesNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop, id := newShop(t), uuid.NewString()
		api, err := server.New(server.Config{Key: "k"}, server.Graph(shop.graph()))
		require.NoError(t, err)
		defer func() { _ = api.Close() }()
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/threads/"+id+"/runs", strings.NewReader(say("nap", `"if_not_exists":"create"`)))
		request.Header.Set("X-Api-Key", "k")
		api.ServeHTTP(httptest.NewRecorder(), request)
		synctest.Wait()
		require.NoError(t, graph.Open(shop.store).Delete(t.Context(), id))
		time.Sleep(time.Minute)
		_, err = shop.store.Thread(t.Context(), id)
		require.ErrorIs(t, err, checkpoint.ErrNotFound)
		assert.Empty(t, shop.keysOf(id))
	})
}

func TestRecordsOfAnExpiredThreadAreClearedAway(t *testing.T) {
	shop := newShop(t)
	site := shop.serve()
	mei := site.as("mei")
	var ids []string
	for range 40 {
		thread := mei.thread()
		mei.wait(thread, say("hi"))
		ids = append(ids, strings.TrimPrefix(thread, "/threads/"))
	}
	blank := mei.thread()
	require.NoError(t, site.api.Close())
	require.NotEmpty(t, shop.keysOf(ids[0]))

	synctest.Test(t, func(t *testing.T) {
		later := newShop(t)
		_, err := checkpoint.Copy(t.Context(), later.store, shop.store, checkpoint.CopyOptions{})
		require.NoError(t, err)
		api, err := server.New(server.Config{Key: "k"}, server.Graph(later.graph()))
		require.NoError(t, err)
		defer func() { _ = api.Close() }()
		time.Sleep(time.Minute)
		require.NotEmpty(t, later.keysOf(ids[0]), "a copied thread is the same thread")

		_, err = graph.Open(later.store).Expire(t.Context(), time.Second)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		for _, id := range ids {
			assert.Empty(t, later.keysOf(id))
		}
		assert.NotEmpty(t, later.keysOf(strings.TrimPrefix(blank, "/threads/")))
	})
}

// claimCounter counts the attempts to take a lease.
type claimCounter struct {
	checkpoint.Store
	claims atomic.Int64
}

func (c *claimCounter) Claim(ctx context.Context, lease checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	c.claims.Add(1)
	return c.Store.Claim(ctx, lease, ttl, create)
}

func TestHiddenThreadIsKeptUntilItIsFinishedAndSettled(t *testing.T) {
	for text, c := range map[string]struct {
		status graph.Status
		logged string
	}{
		"wire": {graph.Waiting, `^$`},
		"fail": {graph.Failed, `a run failed`},
		"ship": {graph.Blocked, `a run is blocked on an unknown effect.*ship.*belay resolve`},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := &claimCounter{Store: checkpoint.NewMemory()}
			shop := newShopOn(t, store)
			g := shop.graph()
			var log strings.Builder
			api, err := server.New(server.Config{Key: "k", Replay: time.Second, Logger: slog.New(slog.NewTextHandler(&log, nil))}, server.Graph(g))
			require.NoError(t, err)
			defer func() { _ = api.Close() }()
			later := func() []checkpoint.Thread {
				time.Sleep(time.Minute)
				rows, err := g.List(t.Context(), checkpoint.Query{})
				require.NoError(t, err)
				return rows
			}
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/runs/wait", strings.NewReader(say(text)))
			request.Header.Set("X-Api-Key", "k")
			api.ServeHTTP(httptest.NewRecorder(), request)

			rows := later()
			require.Len(t, rows, 1, text)
			assert.EqualValues(t, c.status, rows[0].Status)
			id := rows[0].ID
			require.NoError(t, g.Cancel(t.Context(), id))
			if c.status == graph.Blocked {
				claims := store.claims.Load()
				require.Len(t, later(), 1, "cancelled, with an unknown effect")
				assert.Equal(t, claims, store.claims.Load(), "the server stays out of the way of whoever resolves it")
				snap, err := g.Inspect(t.Context(), id, 0)
				require.NoError(t, err)
				require.NoError(t, g.Resolve(t.Context(), id, snap.Effects[0].Key, graph.NotApplied()))
			}
			assert.Empty(t, later(), text)
			assert.Empty(t, shop.keysOf(id), text)

			require.NoError(t, api.Close())
			assert.Regexp(t, c.logged, log.String())
			assert.NotContains(t, log.String(), "call Resolve")
		})
	}
}
