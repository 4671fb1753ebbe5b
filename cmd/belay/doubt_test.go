package main

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

// doubt stores a thread whose model asks this often for a refund that fails with a plain error.
func (d *desk) doubt(thread string, times int) {
	refund := node.NewTool("refund", "", func(context.Context, struct{}) (string, error) { return "", errors.New("refund failed") })
	var replies []llmtest.Reply
	for range times {
		replies = append(replies, llmtest.Call("refund", "{}"))
	}
	model := llmtest.NewModel(llmtest.Turns(append(replies, llmtest.Text("Sorry."))...))
	g, err := node.Agent[node.AgentState]("agent", node.AgentConfig{Model: model, Tools: []node.Tool{refund}}).Compile(d.store)
	require.NoError(d.t, err)
	_, err = g.Run(d.t.Context(), thread, func(s *node.AgentState) { s.Messages = append(s.Messages, llm.User("refund")) })
	require.NoError(d.t, err)
}

func TestEffectInDoubtAsksForAPersonOnceItHasHeldACall(t *testing.T) {
	d := newDesk(t)
	d.doubt("quiet", 1)
	d.doubt("held", 2)
	assert.Contains(t, d.ok("effects", "quiet"), "in_doubt")
	assert.NotContains(t, d.ok("show", "quiet"), "belay resolve")
	assert.Contains(t, d.ok("show", "held"), "Effect in doubt refund")
	assert.Equal(t, []string{"held"}, d.threads("--label", "effects=unknown"))
	rows := decoded[[]effectRow](d, "effects", "--unknown")
	require.Len(t, rows, 1)
	assert.Equal(t, "held", rows[0].Thread)

	d.ok("resolve", "held", "--applied", "--result", `"re_1"`)
	assert.Empty(t, d.threads("--label", "effects=unknown"))
	assert.Equal(t, graph.EffectSucceeded, decoded[[]effectRow](d, "effects", "held")[0].Status)

	d.refused(exitConflict, "no unknown effect", "resolve", "quiet", "--not-applied")
	d.ok("resolve", "quiet", "refund", "--not-applied")
	assert.Equal(t, graph.EffectFailed, decoded[[]effectRow](d, "effects", "quiet")[0].Status)
}
