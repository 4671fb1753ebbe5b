package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server"
)

// onReplicas runs a test with both clients on one replica, and then on two.
func onReplicas(t *testing.T, test func(t *testing.T, shop *shop, first, second client)) {
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			shop := newShop(t)
			first := shop.serve().as("mei")
			second := first
			if replicas == 2 {
				second = shop.serve().as("mei")
			}
			test(t, shop, first, second)
		})
	}
}

func strategy(name string) string { return `"multitask_strategy":"` + name + `"` }

func TestBackgroundRunIsListedAndJoined(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		created := first.post(thread+"/runs", say("hold", `"metadata":{"n":1}`))
		run := created.header.Get("Content-Location")
		assert.Equal(t, "pending", created.text("status"))
		<-shop.held
		assert.Equal(t, "running", second.get(run).text("status"))
		assert.Equal(t, "busy", second.get(thread).text("status"))
		close(shop.release)
		assert.Equal(t, "You said: hold", second.get(run+"/join").text("messages", -1, "content"))
		second.wait(thread, say("fail"))
		assert.Equal(t, "You said: hold", second.get(run+"/join").text("messages", -1, "content"))
		assert.Equal(t, []string{"error", "success"}, first.get(thread+"/runs").each("status"))
		assert.Equal(t, []string{`{"n":1}`}, first.get(thread+"/runs?limit=1&offset=1").each("metadata"))
		assert.Equal(t, []string{created.text("run_id")}, first.get(thread+"/runs?status=success").each("run_id"))
	})
}

func TestEnqueueRunsInOrderAndRejectRefuses(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		first.start(thread, say("hold"))
		<-shop.held
		second.want(http.StatusUnprocessableEntity, "POST "+thread+"/runs", say("no", strategy("reject")))
		dropped := second.start(thread, say("dropped"))
		last := second.stream("POST "+thread+"/runs/stream", say("next", allModes))
		assert.Equal(t, "pending", first.get(last.run()).text("status"))
		second.want(http.StatusNoContent, "POST "+dropped+"/cancel?wait=1", "")
		assert.Equal(t, "interrupted", first.get(dropped).text("status"))
		close(shop.release)
		assert.Equal(t, "You said: next", last.through("end").typed())
		assert.Equal(t, []string{"hold", "You said: hold", "next", "You said: next"}, first.conversation(thread))
		second.wait(thread, say("free", strategy("reject")))
	})
}

func TestInterruptKeepsTheFirstInput(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		held := first.stream("POST "+thread+"/runs/stream", say("hold"))
		<-shop.held
		assert.Equal(t, []string{"hold", "next", "You said: next"}, second.wait(thread, say("next", strategy("interrupt"))).at("messages").each("content"))
		assert.Equal(t, "interrupted", held.through("end").named("end").text(0, "status"))
		assert.Equal(t, "interrupted", second.get(held.run()).text("status"))
	})
}

func TestRollbackErasesTheFirstRun(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		var want []string
		for _, text := range []string{"one", "two"} {
			run := first.start(thread, say("hold"))
			<-shop.held
			want = append(want, text, "You said: "+text)
			assert.Equal(t, want, second.wait(thread, say(text, strategy("rollback"))).at("messages").each("content"))
			second.want(http.StatusNotFound, "GET "+run, "")
		}
		run := first.start(thread, say("hold"))
		second.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1&action=rollback", "")
		assert.Equal(t, want, second.conversation(thread))
		assert.Equal(t, "idle", second.get(thread).text("status"))
	})
}

func TestRollbackOfAForkReturnsToTheBranchThatItLeft(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	mei.wait(thread, say("one"))
	first := mei.start(thread, say("hold"))
	<-shop.held
	shop.release <- struct{}{}
	mei.get(first + "/join")
	mei.wait(thread, say("three"))
	want := mei.get(thread + "/state").at("values")

	history := mei.post(thread+"/history", `{"limit":100}`).list()
	input := slices.IndexFunc(history, func(state doc) bool {
		return state.text("next") == `["triage"]` && state.text("values", "messages", -1, "content") == "hold"
	})
	for name, request := range map[string]string{
		"an edit of the first message": say("hold", from(mei.before(thread, "one"))),
		"an edit of a later message":   say("hold", from(mei.before(thread, "three"))),
		"a regenerated reply":          body(from(history[input].at("checkpoint"))),
	} {
		run := mei.start(thread, request)
		<-shop.held
		mei.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1&action=rollback", "")
		mei.want(http.StatusNotFound, "GET "+run, "")
		assert.Equal(t, want.String(), mei.get(thread+"/state").text("values"), name)
	}
}

func TestRollbackKeepsARunThatHadAnEffect(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	run := mei.start(thread, say("pay and hold"))
	<-shop.held
	assert.Contains(t, mei.wait(thread, say("next", strategy("rollback"))).at("messages").each("content"), "refunded 7")
	assert.Equal(t, "interrupted", mei.get(run).text("status"))
}

func TestRollbackKeepsAForkThatHadAnEffect(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	mei.wait(thread, say("one"))
	run := mei.start(thread, say("pay and hold", from(mei.before(thread, "one"))))
	<-shop.held
	mei.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1&action=rollback", "")
	assert.Contains(t, mei.conversation(thread), "refunded 7")
	assert.Equal(t, "interrupted", mei.get(run).text("status"))
}

func TestCancelledRunShowsWhereItWouldGoOn(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		run := first.start(thread, say("hold"))
		<-shop.held
		second.want(http.StatusAccepted, "POST "+run+"/cancel", "")
		second.until(run, "status", "interrupted")
		assert.Equal(t, "idle", second.get(thread).text("status"))
		assert.Equal(t, `["triage"]`, second.get(thread+"/state").text("next"))
		close(shop.release)
		assert.Equal(t, "You said: hold", second.wait(thread, body()).text("messages", -1, "content"))
		second.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1", "")
	})
}

func TestDisconnectCancelsOnlyIfAsked(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	kept := mei.stream("POST "+mei.thread()+"/runs/stream", say("hold"))
	cut := mei.stream("POST "+mei.thread()+"/runs/stream", say("hold", `"on_disconnect":"cancel"`))
	require.NoError(t, kept.body.Close())
	require.NoError(t, cut.body.Close())
	mei.until(cut.run(), "status", "interrupted")
	close(shop.release)
	mei.until(kept.run(), "status", "success")
}

func TestStreamIsRejoinedAfterAnyEvent(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		live := first.stream("POST "+first.thread()+"/runs/stream", say("hold", allModes))
		all := live.through("custom")
		join := "GET " + live.run() + "/stream"
		meanwhile := second.with("Last-Event-ID", all[1].id).stream(join, "")
		early := meanwhile.through("custom")
		close(shop.release)
		all = append(all, live.through("end")...)
		assert.Equal(t, all[2:], append(early, meanwhile.through("end")...))

		last := "-1"
		for i, e := range all {
			assert.Equal(t, all[i:], second.with("Last-Event-ID", last).stream(join, "").through("end"))
			last = e.id
		}
		assert.Equal(t, all[len(all)-1:], second.stream(join, "").through("end"))
		only := second.with("Last-Event-ID", "-1").stream(join+`?stream_mode=["custom"]`, "").through("end")
		assert.Len(t, only, 3)
		assert.Equal(t, `[{"stage":"holding"}]`, only.named("custom").String())
	})
}

func TestIdempotencyKeyStartsOneRun(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		first, second = first.with("Idempotency-Key", "k"), second.with("Idempotency-Key", "k")
		thread := first.thread()
		run := first.start(thread, say("hold"))
		assert.Equal(t, run, second.start(thread, say("hold", strategy("reject"))))
		close(shop.release)
		first.get(run + "/join")
		assert.Equal(t, []string{"hold", "You said: hold"}, second.wait(thread, say("hold")).at("messages").each("content"))
		assert.Len(t, first.get(thread+"/runs").list(), 1)

		first.wait("", say("pay"))
		second.wait("", say("pay"))
		assert.EqualValues(t, 1, shop.refunds.Load())
	})
}

func TestSleepingAndDelayedRunsGoOnByThemselves(t *testing.T) {
	onReplicas(t, func(t *testing.T, _ *shop, first, second client) {
		thread := first.thread()
		assert.Equal(t, "You said: nap", first.stream("POST "+thread+"/runs/stream", say("nap", allModes)).through("end").typed())

		began := time.Now()
		assert.Equal(t, "You said: later", second.get(first.start(thread, say("later", `"after_seconds":0.3`))+"/join").text("messages", -1, "content"))
		assert.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)

		for _, waiting := range []string{say("never", `"after_seconds":3600`), say("hibernate")} {
			run := first.start(thread, waiting)
			second.until(run, "status", "pending")
			assert.Equal(t, "busy", second.get(thread).text("status"))
			second.want(http.StatusNoContent, "POST "+run+"/cancel?wait=1", "")
			assert.Equal(t, "idle", second.get(thread).text("status"))
		}
		assert.NotContains(t, first.conversation(thread), "never")

		first.wait(thread, say("ask briefly"))
		second.until(thread, "status", "idle")
		assert.Contains(t, first.conversation(thread), "You said: ask briefly")
	})
}

func TestWorkDoneOutsideTheServerIsPickedUp(t *testing.T) {
	shop := newShop(t)
	site, g := shop.serve(), shop.graph()
	mei := site.as("mei")
	_, err := g.Start(t.Context(), "ticket-1", func(d *desk) { d.Messages = append(d.Messages, llm.User("wire")) }, graph.Label(graph.OwnerLabel, "mei"))
	require.NoError(t, err)
	const thread = "/threads/ticket-1"
	mei.until(thread, "status", "interrupted")
	site.as("noor").want(http.StatusBadRequest, "GET "+thread, "")

	require.NoError(t, g.Answer(t.Context(), "ticket-1", "", map[string]any{"approve": true}))
	mei.wait(thread, say("thanks"))
	assert.EqualValues(t, 1, shop.refunds.Load(), "a new message waits for the approved turn")

	run := mei.start(thread, say("hibernate"))
	mei.until(run, "status", "pending")
	require.NoError(t, g.Cancel(t.Context(), "ticket-1"))
	mei.until(run, "status", "interrupted")
}

func TestRunWithoutAThreadLeavesNothingBehind(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	assert.Equal(t, "You said: hi", mei.wait("", say("hi")).text("messages", -1, "content"))
	assert.Equal(t, "[]", mei.post("/threads/search", "{}").String())
	mei.wait("", say("hi", `"on_completion":"keep"`))
	assert.Len(t, mei.post("/threads/search", "{}").list(), 1)

	brief := newShop(t)
	brief.serve(func(c *server.Config) { c.Replay = 500 * time.Millisecond }).as("mei").start("", say("hi"))
	assert.Eventually(t, func() bool { return len(brief.leftovers()) == 0 }, patience, 20*time.Millisecond)
}

// leftovers lists what the store holds.
func (s *shop) leftovers() (names []string) {
	items, err := s.store.Scan(s.t.Context(), "", "", 1000)
	require.NoError(s.t, err)
	for _, it := range items {
		names = append(names, it.Key)
	}
	rows, err := s.store.List(s.t.Context(), checkpoint.Query{})
	require.NoError(s.t, err)
	for _, row := range rows {
		names = append(names, row.ID)
	}
	return names
}

func TestDeleteStopsRunsAndRemovesEverything(t *testing.T) {
	onReplicas(t, func(t *testing.T, shop *shop, first, second client) {
		thread := first.thread()
		first.with("Idempotency-Key", "k").wait(thread, say("one"))
		first.start(thread, say("hold"))
		first.start(thread, say("queued"))
		second.want(http.StatusNoContent, "DELETE "+thread, "")
		second.want(http.StatusNoContent, "DELETE "+first.thread(), "")
		first.want(http.StatusNotFound, "GET "+thread, "")
		assert.Empty(t, shop.leftovers())
	})
}
