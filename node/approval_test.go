package node_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
)

var approve = node.Decision{Approve: true}

// questionFor returns the id of the open approval whose arguments hold text.
func questionFor(t *testing.T, snap graph.Snapshot[Case], text string) string {
	for _, q := range snap.Questions {
		if request, ok := node.ApprovalOf(q); ok && strings.Contains(string(request.Arguments), text) {
			return q.ID
		}
	}
	require.FailNow(t, "no question for "+text)
	return ""
}

func TestFinishedToolDoesNotRunAgainAfterItsSiblingPaused(t *testing.T) {
	s := failing()
	ask := node.NewTool("ask", "", func(ctx context.Context, _ struct{}) (int64, error) {
		return graph.Ask[int64](ctx, "number", "Which?")
	}, node.OwnEffects())
	r := agentRig(t, scripted(calls("ask", "{}", "send", refund7), done), s.tool("send", node.Repeatable()), ask)
	snap := r.say("go")
	_, isApproval := node.ApprovalOf(snap.Questions[0])
	assert.False(t, isApproval)
	assert.Equal(t, []string{"9007199254740993", "refunded 500 cents"}, results(r.resume(graph.Answer("", 9007199254740993))))
	assert.Equal(t, 1, s.calls())
}

func TestParallelApprovalsEachGetTheirOwnAnswer(t *testing.T) {
	s := failing()
	reply := calls("refund", `{"order":1,"cents":11}`, "refund", `{"order":2,"cents":22}`, "refund", `{"order":3,"cents":33}`)
	for i := range reply.Calls {
		reply.Calls[i].ID = "same"
	}
	r := agentRig(t, scripted(reply, done), s.tool("refund", node.NeedsApproval()))
	first := r.say("go")
	require.Len(t, first.Questions, 3)
	assert.False(t, first.Questions[0].ForUser)
	assert.Empty(t, first.Effects, "approval comes before intent")
	_, err := r.graph().Resume(t.Context(), thread, graph.Answer("", approve))
	require.ErrorIs(t, err, graph.ErrNoQuestion)

	assert.Equal(t, graph.Waiting, r.resume(graph.Answer(questionFor(t, first, "33"), approve)).Status)
	snap := r.resume(
		graph.Answer(questionFor(t, first, "11"), node.Decision{Reason: "Too old."}),
		graph.Answer(questionFor(t, first, "22"), json.RawMessage(`{"approve":true,"arguments":{"order":9007199254740993,"cents":2}}`)))
	assert.Equal(t, []string{
		"Rejected: a reviewer declined this call, so it was not run. Too old.",
		"refunded 2 cents\n(A reviewer changed the arguments to {\"cents\":2,\"order\":9007199254740993}.)",
		"refunded 33 cents",
	}, results(snap))
	assert.Equal(t, 2, s.calls())
}

func TestToolsNodeEnforcesApprovalHoweverItIsReached(t *testing.T) {
	x, y, z := failing(), failing(), failing()
	large := node.NeedsApprovalIf(func(r Refund) bool { return r.Cents > 100 })
	b := graph.New[Case]("custom")
	node.AddTools(b, "act", node.AgentConfig{Tools: []node.Tool{x.tool("x", large, node.ReadOnly()), y.tool("y", large), z.tool("z", large)}})
	b.Edge(graph.Start, "act")
	b.Edge("act", graph.End)
	r := newRig(t, b)
	snap, err := r.graph().Run(t.Context(), thread, func(c *Case) {
		c.Messages = []llm.Message{llm.Assistant("", calls("x", `{"order":1,"cents":111}`, "y", `{"order":1,"cents":222}`, "z", `{"order":1,"cents":3}`).Calls...)}
	})
	require.NoError(t, err)
	snap = r.resume(graph.Answer(questionFor(t, snap, "111"), node.Decision{}), graph.Answer(questionFor(t, snap, "222"), approve))
	assert.Equal(t, [3]int{0, 1, 1}, [3]int{x.calls(), y.calls(), z.calls()})
	assert.Contains(t, results(snap)[0], "Rejected")
}

func TestUnusableDecisionRunsNothing(t *testing.T) {
	s := failing()
	r := agentRig(t, relay("refund", refund7), s.tool("refund", node.NeedsApproval()))
	r.say("go")
	_, err := r.graph().Resume(t.Context(), thread, graph.Answer("", json.RawMessage(`{"approve":true,"argumets":{}}`)))
	require.ErrorContains(t, err, "argumets")

	snap, err := r.graph().Resume(t.Context(), thread, graph.Answer("", node.Decision{Approve: true, Arguments: []byte(`{"order":7,"cents":"less"}`)}))
	require.ErrorIs(t, err, checkpoint.ErrInvalid)
	assert.ErrorContains(t, err, "cents")
	assert.Len(t, snap.Questions, 1)
	assert.Zero(t, s.calls())
	assert.Equal(t, []string{"refunded 500 cents"}, results(r.resume(graph.Answer("", approve))))
}

func TestExpiredApprovalRejects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := failing()
		r := agentRig(t, relay("refund", refund7), s.tool("refund", node.NeedsApproval(graph.Expires(time.Hour), graph.ForUser())))
		assert.True(t, r.say("go").Questions[0].ForUser)
		time.Sleep(time.Hour)
		assert.Contains(t, results(r.resume())[0], "no one approved this call in time")
		assert.Zero(t, s.calls())
	})
}

func TestApprovalCoversOnlyTheArgumentsShown(t *testing.T) {
	s := failing()
	r := agentRig(t, relay("refund", refund7), s.tool("refund", node.NeedsApproval()))
	question := r.say("go").Questions[0]
	_, err := r.graph().Update(t.Context(), thread, func(c *Case) { c.Messages[1].ToolCalls[0].Arguments = `{"order":7,"cents":99999}` })
	require.NoError(t, err)
	snap, _ := r.graph().Resume(t.Context(), thread, graph.Answer(question.ID, approve))
	assert.NotEqual(t, graph.Done, snap.Status)
	assert.Zero(t, s.calls())
}

func TestWriteThatIsDoneIsNotPutUpForApprovalAgain(t *testing.T) {
	s, ask := failing(), calls("refund", refund7)
	r := agentRig(t, scripted(ask, ask, done), s.tool("refund", node.NeedsApproval()))
	r.say("go")
	assert.Equal(t, graph.Done, r.resume(graph.Answer("", approve)).Status)
	assert.Equal(t, 1, s.calls())
}
