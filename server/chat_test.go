package server_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server"
)

const allModes = `"stream_mode":["values","updates","messages-tuple","messages","custom","tasks","checkpoints"]`

func TestStreamHasTokensOfTheFinalMessage(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	thread := mei.thread()
	f := mei.stream("POST "+thread+"/runs/stream", say("good morning", allModes))
	events := f.through("end")

	assert.Equal(t, f.run()+"/stream", f.header.Get("Location"))
	assert.Equal(t, "metadata", events[0].name)
	assert.Equal(t, thread+"/runs/"+events[0].text("run_id"), f.run())
	requireRisingIDs(t, events[:len(events)-1])
	assert.Equal(t, "success", events.named("end").text(0, "status"))
	assert.Equal(t, "You said: good morning", events.typed())
	assert.Greater(t, len(events.named("messages").list()), 1)

	final := events.named("values").at(-1, "messages", -1)
	assert.Equal(t, "ai", final.text("type"))
	assert.Equal(t, final.text("id"), events.named("messages").text(0, 0, "id"))
	assert.Equal(t, "model", events.named("messages").text(0, 1, "langgraph_node"))
	assert.Equal(t, final.text("content"), events.named("messages/partial").text(-1, 0, "content"))
	assert.Equal(t, final.String(), events.named("messages/complete").text(-1, 0))
	assert.Contains(t, events.named("updates").each(), `{"triage":{"total":1}}`)
	assert.Contains(t, events.named("updates").each("model", "messages"), "["+final.String()+"]")
	assert.Subset(t, events.named("tasks").each("name"), []string{"triage", "model"})
	assert.Equal(t, "[]", events.named("checkpoints").text(-1, "next"))
	assert.Equal(t, events.named("values").text(-1), mei.get(thread+"/state").text("values"))
}

func requireRisingIDs(t *testing.T, events events) {
	last := int64(-1)
	for _, e := range events {
		id, err := strconv.ParseInt(e.id, 10, 64)
		require.NoError(t, err)
		require.Greater(t, id, last)
		last = id
	}
}

func TestToolCallsStreamAsChunksAndResults(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	events := mei.stream("POST "+mei.thread()+"/runs/stream", say("pay", allModes)).through("end")
	var name, args string
	for _, m := range events.named("messages").list() {
		for _, chunk := range m.at(0, "tool_call_chunks").list() {
			name, args = name+strings.TrimSuffix(chunk.text("name"), "null"), args+chunk.text("args")
		}
	}
	assert.Equal(t, "pay", name)
	assert.JSONEq(t, `{"order":7}`, args)
	messages := events.named("values").at(-1, "messages")
	assert.Equal(t, []string{"human", "ai", "tool", "ai"}, messages.each("type"))
	assert.Equal(t, `{"order":7}`, messages.text(1, "tool_calls", 0, "args"))
	assert.Equal(t, messages.text(1, "tool_calls", 0, "id"), messages.text(2, "tool_call_id"))
	assert.Contains(t, events.named("messages").each(0), messages.text(2))
}

func TestFailedAttemptsTokensAreTakenBack(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	events := mei.stream("POST "+mei.thread()+"/runs/stream", say("stutter", allModes)).through("end")
	assert.Contains(t, events.named("messages").each(0, "type"), "remove")
	assert.Equal(t, "You said: stutter", events.typed())
}

func TestChildGraphStreamsOnlyWhenAsked(t *testing.T) {
	type chat struct{ Messages []llm.Message }
	inner := graph.New[chat]("inner")
	inner.Node("think", func(ctx context.Context, _ *chat) error { graph.EmitToken(ctx, "inside"); return nil })
	inner.Edge(graph.Start, "think")
	inner.Edge("think", graph.End)
	child, err := inner.Compile(nil)
	require.NoError(t, err)
	b := graph.New[chat]("desk")
	b.Node("outer", func(ctx context.Context, c *chat) error {
		_, err := graph.Call(ctx, "child", child, nil)
		graph.EmitToken(ctx, "outside")
		c.Messages = append(c.Messages, llm.Assistant("outside"))
		return err
	})
	b.Edge(graph.Start, "outer")
	b.Edge("outer", graph.End)
	g, err := b.Compile(checkpoint.NewMemory())
	require.NoError(t, err)
	mei := serve(t, server.Graph(g)).as("mei")

	plain := mei.try("POST /runs/stream", say("hi", allModes)).String()
	assert.NotContains(t, plain, "inside")
	assert.Contains(t, mei.try("POST /runs/stream", say("hi", allModes, `"stream_subgraphs":true`)).String(), "event: messages|outer:")
	assert.Equal(t, "outside", mei.stream("POST /runs/stream", say("hi", allModes)).through("end").typed())
}

func TestInputTakesTheFormsThatClientsWrite(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	for _, messages := range []string{
		`"hi"`, `["hi"]`, `[["user","hi"]]`, `{"role":"user","content":"hi"}`, `[{"type":"Human","content":[{"type":"text","text":"hi"}]}]`,
		`[{"type":"human","content":["hi"]}]`, `[{"lc":1,"type":"constructor","id":["langchain_core","messages","HumanMessage"],"kwargs":{"content":"hi"}}]`,
		`[{"id":"do-not-render-1","type":"tool","tool_call_id":"c","name":"refund","content":"Successfully handled tool call."},{"type":"human","content":"hi"}]`,
	} {
		got := mei.wait(mei.thread(), body(`"input":{"context":{"a":1},"messages":`+messages+`}`))
		assert.Equal(t, []string{"hi", "You said: hi"}, got.at("messages").each("content"), messages)
	}
	picture := `[{"text":"look","type":"text"},{"data":"aGk=","mimeType":"image/png","type":"image"}]`
	got := mei.wait(mei.thread(), body(`"input":{"messages":[{"type":"human","id":"mine","content":`+picture+`}]}`))
	assert.Equal(t, picture, got.text("messages", 0, "content"))
	assert.Equal(t, "mine", got.text("messages", 0, "id"))
}

func TestInputFieldsAreSetOrAppended(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	thread := mei.thread()
	assert.Equal(t, "[]", mei.wait(thread, say("hi")).text("tags"))
	mei.wait(thread, body(`"input":{"messages":"a","topic":"one","tags":["x"]}`))
	got := mei.wait(thread, body(`"input":{"messages":"b","topic":"two","tags":["y"]}`))
	assert.Equal(t, "two", got.text("topic"))
	assert.Equal(t, `["x","y"]`, got.text("tags"))
}

func TestApprovalPausesAndResumes(t *testing.T) {
	for answer, refunds := range map[string]int64{
		`true`: 1, `{"approve":true}`: 1, `{"decisions":[{"type":"approve"}]}`: 1,
		`false`: 0, `{"decisions":[{"type":"reject","message":"no"}]}`: 0,
	} {
		shop := newShop(t)
		mei := shop.serve().as("mei")
		thread := mei.thread()
		events := mei.stream("POST "+thread+"/runs/stream", say("refund", allModes)).through("end")
		pause := events.named("values").at(-1, "__interrupt__", 0)
		assert.Equal(t, "success", events.named("end").text(0, "status"))
		assert.Equal(t, pause.String(), events.named("updates").text(-1, "__interrupt__", 0))
		assert.Equal(t, `{"order":7}`, pause.text("value", "action_requests", 0, "args"))
		assert.Equal(t, "refund", pause.text("value", "review_configs", 0, "action_name"))
		state, about := mei.get(thread+"/state"), mei.get(thread)
		assert.Equal(t, pause.String(), state.text("tasks", 0, "interrupts", 0))
		assert.Equal(t, "interrupted", about.text("status"))
		assert.Equal(t, pause.String(), about.text("interrupts", state.text("tasks", 0, "id"), 0))

		mei.want(http.StatusBadRequest, "POST "+thread+"/runs/wait", resume(`{"approved":true}`))
		got := mei.wait(thread, resume(answer, from(state.at("checkpoint"))))
		assert.Equal(t, "That is done.", got.text("messages", -1, "content"))
		mei.want(http.StatusConflict, "POST "+thread+"/runs/wait", resume(answer))
		mei.want(http.StatusConflict, "POST "+thread+"/runs/wait", resume(answer, from(state.at("checkpoint"))))
		assert.Equal(t, refunds, shop.refunds.Load(), answer)
	}
}

func TestAnswersKeepTheirTypeAndTheirQuestion(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	thread := mei.thread()
	first := mei.wait(thread, say("ask")).text("__interrupt__", 0, "id")
	assert.Contains(t, mei.want(http.StatusBadRequest, "POST "+thread+"/runs/stream", resume(`{"a":1}`)).text("detail"), "first")
	assert.Equal(t, "second", mei.wait(thread, resume(`{"`+first+`":false}`)).text("__interrupt__", 0, "value"))
	mei.want(http.StatusConflict, "POST "+thread+"/runs", resume(`{"`+first+`":true}`))
	assert.Equal(t, `["first false","second true"]`, mei.wait(thread, resume(`true`)).text("tags"))
}

func TestPausedTurnCanBeDismissedOrTalkedOver(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	mei.wait(thread, say("refund"))
	run := mei.wait(thread, body(`"input":{}`, `"command":{"goto":"__end__"}`)).header.Get("Content-Location")
	assert.Equal(t, "success", mei.get(run).text("status"))
	assert.Equal(t, "idle", mei.get(thread).text("status"))
	assert.Equal(t, "[]", mei.get(thread+"/state").text("next"))

	mei.wait(thread, say("refund"))
	assert.Equal(t, "You said: never mind", mei.wait(thread, say("never mind")).text("messages", -1, "content"))
	mei.want(http.StatusConflict, "POST "+thread+"/runs", resume("true"))
	assert.Zero(t, shop.refunds.Load())
}

func TestBreakpointsHoldUntilARunWithoutInput(t *testing.T) {
	mei := newShop(t).serve().as("mei")
	thread := mei.thread()
	assert.Equal(t, `{"__interrupt__":[]}`, mei.wait(thread, say("hi", `"interrupt_before":["model"]`)).String())
	assert.Equal(t, `["model"]`, mei.get(thread+"/state").text("next"))
	assert.Equal(t, "You said: hi", mei.wait(thread, body(`"input":null`)).text("messages", -1, "content"))
}

func TestFailedRunIsTriedAgainWithoutInput(t *testing.T) {
	shop := newShop(t)
	mei := shop.serve().as("mei")
	thread := mei.thread()
	failed := mei.wait(thread, say("fail"))
	assert.Equal(t, "Error", failed.text("__error__", "error"))
	assert.Equal(t, "error", mei.get(failed.header.Get("Content-Location")).text("status"))
	assert.Equal(t, "error", mei.get(thread).text("status"))
	assert.Equal(t, "Error", parse(t, mei.get(thread+"/state").text("tasks", 0, "error")).text("name"))
	shop.broken.Store(false)
	assert.Equal(t, "You said: fail", mei.wait(thread, body()).text("messages", -1, "content"))
	assert.Equal(t, "GraphRecursionError", mei.wait(thread, say("hi", `"config":{"recursion_limit":1}`)).text("__error__", "error"))
}
