package node_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

func TestFollowerGetsAnAgentsTokensAsTheyWereSent(t *testing.T) {
	script := llmtest.Sequence(llmtest.Call("find", order7), llmtest.Text("It has shipped, at last."))
	r := agentRig(t, llmtest.NewModel(script), node.NewTool("find", "Finds an order.", findOrder))
	request, err := r.graph().Enqueue(t.Context(), thread, say("Where is it?"))
	require.NoError(t, err)
	_, err = r.graph().Drive(t.Context(), thread)
	require.NoError(t, err)

	var tokens []node.Token
	for e, err := range r.graph().Follow(t.Context(), thread, request) {
		require.NoError(t, err)
		if e.Kind == graph.Token {
			tokens = append(tokens, e.Data.(node.Token))
		}
	}
	require.NotEmpty(t, tokens)
	require.Equal(t, data[node.Token](r), tokens)
}
