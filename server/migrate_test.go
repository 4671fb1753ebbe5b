package server_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/server"
)

// formerStore returns what a server at commit 770437c stored for mei's use of the shop, and when.
func formerStore(t *testing.T) (checkpoint.Store, time.Time) {
	packed, err := os.Open("testdata/770437c.db.gz")
	require.NoError(t, err)
	defer func() { _ = packed.Close() }()
	unpacked, err := gzip.NewReader(packed)
	require.NoError(t, err)
	data, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "belay.db")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	file, err := sqlite.Open(t.Context(), path)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	store := newShop(t).store
	_, err = checkpoint.Copy(t.Context(), store, file, checkpoint.CopyOptions{})
	require.NoError(t, err)
	rows, err := file.List(t.Context(), checkpoint.Query{Limit: 1})
	require.NoError(t, err)
	return store, rows[0].Updated
}

func TestRunsOfTheFormerServerAreListedAndCarriedOn(t *testing.T) {
	const prefix = "/threads/00000000-0000-4000-8000-00000000000"
	const finished, queued, delayed, paused, blank, asleep, deleted = prefix + "1", prefix + "2", prefix + "3", prefix + "4", prefix + "5", prefix + "6", prefix + "7"
	former, written := formerStore(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(written) + time.Minute)
		shop := newShop(t)
		_, err := checkpoint.Copy(t.Context(), shop.store, former, checkpoint.CopyOptions{})
		require.NoError(t, err)
		mei := serveDirect(t, server.Graph(shop.graph())).as("mei")
		statuses := func(thread string) []string { return mei.get(thread + "/runs").each("status") }

		left, err := shop.store.Scan(t.Context(), "server/", "", 100)
		require.NoError(t, err)
		assert.Empty(t, left)
		assert.ElementsMatch(t, []string{"finished", "queued", "delayed", "paused", "blank", "asleep"}, mei.post("/threads/search", "{}").each("metadata", "name"))
		mei.want(http.StatusNotFound, "GET "+deleted, "")

		assert.Equal(t, []string{"error", "success"}, statuses(finished))
		assert.Equal(t, []string{"one", "You said: one"}, mei.with("Idempotency-Key", "k").wait(finished, say("one")).at("messages").each("content"))

		<-shop.held
		assert.Equal(t, []string{"pending", "pending", "running"}, statuses(queued))
		close(shop.release)
		synctest.Wait()
		assert.Equal(t, []string{"success", "success", "success"}, statuses(queued))
		assert.Equal(t, []string{"hold", "You said: hold", "next", "You said: next", "last", "You said: last"}, mei.conversation(queued))

		assert.Equal(t, "approve", mei.get(paused+"/runs/"+mei.get(paused+"/runs").text(0, "run_id")+"/join").text("__interrupt__", 0, "value", "review_configs", 0, "allowed_decisions", 0))
		assert.Equal(t, "That is done.", mei.wait(paused, resume("true")).text("messages", -1, "content"))
		assert.Equal(t, []string{"success", "success"}, statuses(paused))

		assert.Equal(t, []string{"pending"}, statuses(delayed))
		assert.Equal(t, []string{"pending"}, statuses(asleep))
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"later", "You said: later"}, mei.conversation(delayed))
		assert.Equal(t, []string{"success"}, statuses(delayed))
		assert.Equal(t, []string{"success"}, statuses(asleep))

		mei.wait(blank, say("hi"))
		synctest.Wait()
		for _, thread := range []string{finished, queued, delayed, paused, blank, asleep} {
			mei.post("/threads/search", "{}")
			require.NoError(t, graph.Open(shop.store).Delete(t.Context(), strings.TrimPrefix(thread, "/threads/")))
		}
		assert.Empty(t, shop.leftovers())
	})
}
