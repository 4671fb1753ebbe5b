package server_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server"
)

func TestOperatorResolvesAnEffectInDoubt(t *testing.T) {
	site := newShop(t).serve()
	mei, operator := site.as("mei"), site.operator()
	thread := mei.thread()
	mei.wait(thread, say("credit"))
	assert.Equal(t, "idle", mei.get(thread).text("status"))
	inDoubt := thread + "/effects?status=in_doubt"
	require.Len(t, operator.get(inDoubt).list(), 1)
	assert.NotContains(t, operator.get(inDoubt).String(), `"note"`)

	mei.wait(thread, say("credit"))
	effect := operator.get(inDoubt).at(0)
	assert.Contains(t, effect.text("note"), "an equal call was not sent")
	resolve := "POST " + thread + "/effects/" + effect.text("key") + "/resolve"
	mei.want(http.StatusForbidden, resolve, `{"applied":false}`)
	operator.want(http.StatusNoContent, resolve, `{"applied":false}`)
	assert.Empty(t, operator.get(inDoubt).list())
}

func TestBadEditOfAnApprovalIsRefusedAndLeavesTheQuestionOpen(t *testing.T) {
	shop := newShop(t)
	site := shop.serve()
	mei, operator := site.as("mei"), site.operator()
	thread := mei.thread()
	question := mei.wait(thread, say("wire")).text("__interrupt__", 0, "id")
	for _, route := range []string{"/runs", "/runs/wait", "/runs/stream"} {
		for _, edit := range []string{
			`{"approve":true,"arguments":{"order":"seven"}}`,
			`{"decisions":[{"type":"edit","edited_action":{"args":{}}}]}`,
		} {
			assert.Contains(t, operator.want(http.StatusBadRequest, "POST "+thread+route, resume(edit)).text("detail"), "order")
		}
	}
	assert.Equal(t, question, mei.get(thread+"/state").text("tasks", 0, "interrupts", 0, "id"))
	assert.Zero(t, shop.refunds.Load())

	got := operator.wait(thread, resume(`{"approve":true,"arguments":{"order":"8"}}`))
	assert.Contains(t, got.text("messages", -2, "content"), "refunded 8")
}

func TestOperatorsTurnLeavesAThreadItsOwner(t *testing.T) {
	shop := newShop(t)
	operator, g := shop.serve().operator(), shop.graph()
	hello := func(d *desk) { d.Messages = append(d.Messages, llm.User("hello")) }
	for id, opts := range map[string][]graph.RunOption{"of-mei": {graph.Label(graph.OwnerLabel, "mei")}, "of-no-one": nil} {
		before, err := g.Run(t.Context(), id, hello, opts...)
		require.NoError(t, err)
		assert.Equal(t, "You said: hi", operator.wait("/threads/"+id, say("hi")).text("messages", -1, "content"))
		after, err := g.State(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, before.Labels[graph.OwnerLabel], after.Labels[graph.OwnerLabel])
	}
}

// logLines is a log's output, of which a test may miss what it is too slow for.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestRunWhoseStoreIsMovedSaysSoInTheLog(t *testing.T) {
	shop, log := newShop(t), make(logLines, 1000)
	mei := shop.serve(func(cfg *server.Config) { cfg.Logger = slog.New(slog.NewTextHandler(log, nil)) }).as("mei")
	mei.start(mei.thread(), say("hold"))
	<-shop.held
	require.NoError(t, shop.store.(checkpoint.Sealer).SetSealed(t.Context(), true))
	close(shop.release)
	for line := range log {
		if strings.Contains(line, "runs have stopped") {
			assert.Contains(t, line, checkpoint.ErrMoved.Error())
			return
		}
	}
}
