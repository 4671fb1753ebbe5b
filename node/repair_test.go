package node_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

func roles(messages []llm.Message) string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.Role))
	}
	return strings.Join(all, " ")
}

func TestInterruptedCallsGetResultsBeforeTheNextMessage(t *testing.T) {
	for name, interrupt := range map[string]func(*testing.T, *rig){
		"cancel": func(t *testing.T, r *rig) {
			stopped := make(chan error)
			go func() { _, err := r.try("go"); stopped <- err }()
			synctest.Wait()
			require.NoError(t, r.graph().Cancel(t.Context(), thread))
			require.ErrorIs(t, <-stopped, graph.ErrCancelled)
		},
		"timeout": func(t *testing.T, r *rig) {
			_, err := r.try("go")
			require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
		},
		"caller gone": func(t *testing.T, r *rig) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := r.graph().Run(ctx, thread, say("go"))
			require.Error(t, err)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			read, write, slow := failing(), failing(), failing(errHang)
			model := scripted(calls("read", refund7, "write", refund7, "write", refund7, "slow", refund7), done)
			r := agentRig(t, model, read.tool("read", node.ReadOnly()), write.tool("write"), slow.tool("slow"))
			interrupt(t, r)

			snap := r.say("never mind", graph.Supersede())
			assert.Equal(t, "user assistant tool tool tool tool user assistant", roles(snap.State.Messages))
			got := results(snap)
			assert.Equal(t, "refunded 500 cents", got[0])
			assert.Equal(t, "refunded 500 cents", got[1])
			assert.Contains(t, got[2], "Already done")
			assert.Regexp(t, "^Cancelled: .* may have taken effect", got[3])
			assert.Equal(t, lines(snap.State.Messages[:7]), lines(lastRequest(model).Messages))
			assert.Equal(t, [3]int{1, 1, 1}, [3]int{read.calls(), write.calls(), slow.calls()})
		})
	}
}

func TestCallThatNeverBeganIsSaidToHaveHadNoEffect(t *testing.T) {
	for name, limit := range map[string]graph.RunOption{"awaiting approval": graph.StepLimit(10), "step limit": graph.StepLimit(1)} {
		s := failing()
		r := agentRig(t, scripted(calls("refund", refund7), done), s.tool("refund", node.NeedsApproval()))
		snap, _ := r.try("go", limit)
		require.NotEqual(t, graph.Done, snap.Status, name)
		assert.Equal(t, []string{"Cancelled: this call did not take effect."}, results(r.say("stop", graph.Supersede())), name)
		assert.Zero(t, s.calls())
	}
}

func TestResolvedWriteEntersTheHistoryThroughMiddleware(t *testing.T) {
	s := failing(errDown)
	r := configRig(t, node.AgentConfig{
		Model: sequence(calls("refund", refund7), done), Tools: []node.Tool{s.tool("refund")}, Handoff: "person",
		Middleware: []node.Middleware{node.Redact(strings.NewReplacer("4111", "****").Replace)},
	})
	snap := r.say("go")
	require.NoError(t, r.graph().Resolve(t.Context(), thread, snap.Effects[0].Key, graph.Applied("paid to 4111")))
	snap = r.say("well?")
	assert.Equal(t, "user assistant tool assistant user assistant", roles(snap.State.Messages))
	assert.Equal(t, []string{"paid to ****"}, results(snap))
	assert.Equal(t, 1, s.calls())
}

func TestRunOutOfTimeEndsWithTheFixedReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reply := calls("fast", refund7, "slow", refund7)
		reply.Delay = 20 * time.Second
		snap := configRig(t, node.AgentConfig{
			Model: scripted(reply), FixedReply: "Sorry.",
			Tools: []node.Tool{failing().tool("fast"), failing(errHang).tool("slow", node.ReadOnly())},
		}, graph.Budget(resilience.Budget{Time: 40 * time.Second})).say("go")
		assert.Equal(t, "user assistant tool tool assistant", roles(snap.State.Messages))
		assert.Equal(t, "refunded 500 cents", results(snap)[0])
		assert.Equal(t, node.Unavailable, snap.State.Stopped())
	})
}
