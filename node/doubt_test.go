package node_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

func TestALostReplyIsUnknownWhateverTheToolMakesOfIt(t *testing.T) {
	for _, lost := range []bool{true, false} {
		var requests atomic.Int64
		shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if requests.Add(1); lost {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusForbidden)
		}))
		defer shop.Close()
		tool := node.NewTool("refund", "", func(ctx context.Context, _ Refund) (string, error) {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, shop.URL, nil)
			if resp, err := shop.Client().Do(req); err == nil {
				_ = resp.Body.Close()
			}
			return "", errors.New("the refund did not work")
		})
		_, err := agentRig(t, scripted(calls("refund", refund7), done), tool).try("go")
		assert.Equal(t, lost, errors.Is(err, graph.ErrOutcomeUnknown), err)
		assert.EqualValues(t, 1, requests.Load())
	}
}

func TestAWriteHeldBackByAnotherIsNotReportedAsUnknown(t *testing.T) {
	s := failing(errDown)
	r := agentRig(t, sequence(calls("refund", refund7), calls("refund", `{"order":8,"cents":1}`)), s.tool("refund"))
	for range 2 {
		_, err := r.try("go", graph.Supersede())
		require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
	}
	assert.Len(t, data[node.ToolCalled](r), 1)
	assert.Equal(t, 1, s.calls())
}

func TestACredentialInAToolsErrorReachesNeitherModelNorState(t *testing.T) {
	s := failing(errors.New("no order at http://shop/orders/7?api_key=hunter2"))
	snap := agentRig(t, relay("find", refund7), s.tool("find", node.ReadOnly())).say("go")
	assert.Equal(t, []string{"Error: no order at http://shop/orders/7?api_key=[redacted]"}, results(snap))
	assert.NotContains(t, fmt.Sprint(snap), "hunter2")
}

func TestAFailureNamesItsModelOnce(t *testing.T) {
	named := node.Middleware{Model: func(context.Context, llm.Request, node.ModelFunc) (llm.Response, error) {
		return llm.Response{}, errors.New(`model "scripted": no`)
	}}
	_, err := configRig(t, node.AgentConfig{Model: always(llmtest.Text("a")), Middleware: []node.Middleware{named}}).try("go")
	assert.Equal(t, 1, strings.Count(fmt.Sprint(err), `model "scripted"`), err)
}
