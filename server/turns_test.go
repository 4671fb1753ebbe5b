package server_test

import (
	"context"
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
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server"
)

// direct is a transport with no socket, for tests on a fake clock.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	d.ServeHTTP(reply, r)
	return reply.Result(), nil
}

// serveDirect is serve for tests on a fake clock.
func serveDirect(t *testing.T, g server.Assistant) *site {
	api := newAPI(t, g)
	t.Cleanup(func() { _ = api.Close() })
	return &site{t: t, api: api, url: "http://127.0.0.1", http: &http.Client{Transport: direct{api}}}
}

// A meter counts a store's commits, and the bytes of its items and records.
type meter struct {
	checkpoint.Store
	commits, tokenBatches, bytes atomic.Int64
}

func (m *meter) Put(ctx context.Context, it checkpoint.Item, ttl time.Duration) (int64, error) {
	if strings.Contains(it.Key, "/feed/") {
		m.tokenBatches.Add(1)
	} else {
		m.commits.Add(1)
	}
	m.bytes.Add(int64(len(it.Value)))
	return m.Store.Put(ctx, it, ttl)
}

func (m *meter) Remove(ctx context.Context, key string, version int64) error {
	m.commits.Add(1)
	return m.Store.Remove(ctx, key, version)
}

func (m *meter) Post(ctx context.Context, message checkpoint.Message) (checkpoint.Message, error) {
	m.commits.Add(1)
	m.bytes.Add(int64(len(message.Body)))
	return m.Store.Post(ctx, message)
}

func (m *meter) Take(ctx context.Context, q checkpoint.Take) (checkpoint.Batch, error) {
	batch, err := m.Store.Take(ctx, q)
	if len(batch.Threads) > 0 {
		m.commits.Add(1)
	}
	return batch, err
}

func (m *meter) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	m.commits.Add(1)
	return m.Store.Claim(ctx, l, ttl, create)
}

func (m *meter) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	m.commits.Add(1)
	for _, r := range w.Records {
		m.bytes.Add(int64(len(r)))
	}
	return m.Store.Append(ctx, l, w)
}

func (m *meter) Release(ctx context.Context, l checkpoint.Lease) error {
	m.commits.Add(1)
	return m.Store.Release(ctx, l)
}

func TestStreamedTurnCostsFourCommitsAndStoresOnlyWhatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &meter{Store: checkpoint.NewMemory()}
		mei := serveDirect(t, server.Graph(oneNode(t, "desk", store, func(ctx context.Context, s *tally) error {
			graph.EmitToken(ctx, "Hello.")
			s.Messages = append(s.Messages, llm.Assistant("Hello."))
			return nil
		}))).as("mei")
		thread := mei.thread()
		mei.wait(thread, say(strings.Repeat("long ", 2000)))
		synctest.Wait()
		store.commits.Store(0)
		store.tokenBatches.Store(0)
		store.bytes.Store(0)

		events := mei.stream("POST "+thread+"/runs/stream", say("hi", allModes)).through("end")
		synctest.Wait()
		assert.Equal(t, "Hello.", events.typed())
		assert.Len(t, events.named("values").at(-1, "messages").list(), 4)
		assert.LessOrEqual(t, store.commits.Load(), int64(4))
		assert.EqualValues(t, 1, store.tokenBatches.Load())
		assert.Less(t, store.bytes.Load(), int64(3000))
	})
}

func TestRequestWithTooManyMessagesOrSettingsIsRefused(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	thread := mei.thread()
	messages := func(n int) string { return body(`"input":{"messages":[` + strings.Repeat(`"a",`, n-1) + `"a"]}`) }
	assert.Contains(t, mei.want(http.StatusBadRequest, "POST "+thread+"/runs", messages(1001)).text("detail"), "at most 1000 messages")
	large := say("hi", `"context":{"a":"`+strings.Repeat("x", 64<<10)+`"}`)
	assert.Contains(t, mei.want(http.StatusBadRequest, "POST "+thread+"/runs", large).text("detail"), "context")
	assert.Len(t, mei.wait(thread, messages(1000)).at("messages").list(), 1001)
}

func TestMessageThatIsSentAgainIsAddedOnce(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	const held, next = `{"type":"human","id":"1","content":"hold"}`, `{"type":"human","id":"2","content":"next"}`
	mei.start(thread, body(`"input":{"messages":[`+held+`]}`))
	<-shop.held
	mei.start(thread, body(`"input":{"messages":[`+held+`,`+next+`]}`))
	last := mei.start(thread, body(`"input":{"messages":[`+held+`,`+next+`,"last"]}`))
	close(shop.release)
	assert.Equal(t, []string{"hold", "You said: hold", "next", "You said: next", "last", "You said: last"}, mei.get(last+"/join").at("messages").each("content"))
}

func TestSettingsLastThroughPausesWhoeverAnswers(t *testing.T) {
	g := oneNode(t, "desk", checkpoint.NewMemory(), func(ctx context.Context, d *desk) (err error) {
		for _, id := range []string{"first", "second"} {
			if _, err := graph.Ask[bool](ctx, id, id, graph.ForUser()); err != nil {
				return err
			}
		}
		d.Topic, err = server.Setting(ctx, "topic", "none")
		return err
	})
	mei := serve(t, server.Graph(g, server.Output("topic"))).as("mei")
	thread := mei.thread()
	mei.wait(thread, say("hi", `"context":{"topic":"kept"}`))
	mei.wait(thread, resume("true"))
	require.NoError(t, g.Answer(t.Context(), strings.TrimPrefix(thread, "/threads/"), "", true))

	runs := mei.get(thread + "/runs")
	require.Len(t, runs.list(), 3, "the server makes a run for what follows")
	made := thread + "/runs/" + runs.text(0, "run_id")
	assert.Equal(t, "kept", mei.get(made+"/join").text("topic"))
	assert.Equal(t, "kept", mei.with("Last-Event-ID", "-1").stream("GET "+made+"/stream", "").through("end").named("values").text(-1, "topic"))
}

func TestRollbackComesBeforeTheRunsThatAreQueued(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		held := first.start(thread, say("hold"))
		<-shop.held
		dropped, next := first.start(thread, say("dropped")), first.start(thread, say("next"))
		for _, run := range []string{dropped, held} {
			second.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1&action=rollback", "")
		}
		assert.Equal(t, []string{"next", "You said: next"}, first.get(next+"/join").at("messages").each("content"))
		assert.Len(t, first.get(thread+"/runs").list(), 1)
	})
}

// elsewhere is a dispatcher that leaves the work to another.
type elsewhere chan []graph.Workable

func (e elsewhere) Work(ctx context.Context, graphs []graph.Workable) error {
	e <- graphs
	<-ctx.Done()
	return nil
}

func TestAnotherDispatcherDrivesTheRuns(t *testing.T) {
	given := make(elsewhere, 1)
	mei := newShop(t).serve(func(c *server.Config) { c.Dispatcher = given }).as("mei")
	thread := mei.thread()
	run := mei.start(thread, say("hi", `"after_seconds":0.000001`))
	assert.Equal(t, "pending", mei.get(run).text("status"))
	require.NoError(t, (<-given)[0].Attend(t.Context(), strings.TrimPrefix(thread, "/threads/")))
	assert.Equal(t, "You said: hi", mei.get(run+"/join").text("messages", -1, "content"))
}

func TestErasureLeavesNothingOfAnOwner(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	mei.thread()
	mei.with("Idempotency-Key", "k").wait(mei.thread(), say("refund"))
	mei.start(mei.thread(), say("later", `"after_seconds":3600`))
	mei.wait("", say("hi"))
	_, err := graph.Open(shop.store).Erase(t.Context(), "mei")
	require.NoError(t, err)
	assert.Empty(t, shop.leftovers())
}

func TestThreadThatGoCodeHasQueuedIsItsOwners(t *testing.T) {
	shop, id := newShop(t), uuid.NewString()
	site, thread := shop.serve(), "/threads/"+id
	_, err := shop.graph().Enqueue(t.Context(), id, nil, graph.Label(graph.OwnerLabel, "mei"), graph.NotBefore(time.Now().Add(time.Hour)))
	require.NoError(t, err)
	site.as("noor").want(http.StatusConflict, "POST /threads", `{"thread_id":"`+id+`"}`)
	site.as("noor").want(http.StatusNotFound, "DELETE "+thread, "")

	mei := site.as("mei")
	runs := mei.get(thread + "/runs")
	assert.Equal(t, []string{"pending"}, runs.each("status"))
	mei.want(http.StatusNoContent, "POST "+thread+"/runs/"+runs.text(0, "run_id")+"/cancel?wait=1", "")
	mei.want(http.StatusNotFound, "GET "+thread, "")
	assert.Empty(t, shop.leftovers())
}

func TestRunThatWasPrunedStillEnds(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	pruned := mei.wait(thread, say("one")).header.Get("Content-Location")
	mei.wait(thread, say("two"))
	require.NoError(t, shop.graph().Prune(t.Context(), strings.TrimPrefix(thread, "/threads/"), 2))
	events := mei.with("Last-Event-ID", "-1").stream("GET "+pruned+"/stream", "").through("end")
	require.Len(t, events, 1)
	assert.Equal(t, "success", events[0].text("status"))
}
