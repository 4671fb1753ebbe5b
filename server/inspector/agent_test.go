package inspector_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/go-rod/rod"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

// pay runs an agent whose model asks this often for a payment, which fails with a plain error.
func (s *shop) pay(thread string, times int, opts ...node.ToolOption) graph.Snapshot[node.AgentState] {
	type payment struct {
		Cents int `json:"cents"`
	}
	tool := node.NewTool("pay", "", func(context.Context, payment) (string, error) { return "", errors.New("payment failed") }, opts...)
	var replies []llmtest.Reply
	for range times {
		replies = append(replies, llmtest.Call("pay", `{"cents":5}`))
	}
	model := llmtest.NewModel(llmtest.Turns(append(replies, llmtest.Text("Sorry."))...))
	g, err := node.Agent[node.AgentState]("agent", node.AgentConfig{Model: model, Tools: []node.Tool{tool}}).Compile(s.store)
	require.NoError(s.t, err)
	snap, err := g.Run(s.t.Context(), thread, func(a *node.AgentState) { a.Messages = append(a.Messages, llm.User("pay")) })
	require.NoError(s.t, err)
	return snap
}

func TestBadEditOfAnApprovalIsRefusedAndLeavesTheQuestionOpen(t *testing.T) {
	s := newShop(t)
	question := s.pay("t", 1, node.NeedsApproval()).Questions[0].ID
	edit := func(cents string) (int, string) {
		return send(t, s.url+"api/answer?id=t", fmt.Sprintf(`{"question":%q,"value":{"approve":true,"arguments":{"cents":%q}}}`, question, cents))
	}
	status, reply := edit("five")
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Contains(t, reply, "cents")
	status, reply = edit("4")
	assert.Equal(t, http.StatusNoContent, status, reply)
}

func TestEffectInDoubtNeedsAttentionOnceItHasHeldACall(t *testing.T) {
	s := newShop(t)
	s.pay("quiet", 1)
	s.pay("held", 2)
	list := get[struct{ Attention []struct{ ID string } }](t, s.url+"api/threads")
	require.Len(t, list.Attention, 1)
	assert.Equal(t, "held", list.Attention[0].ID)
}

func resolvedInDoubt(t *testing.T, browser *rod.Browser, s *shop) {
	s.pay("held", 2)
	p := open(t, browser, s.url, at("held", "effects"))
	p.see(".card", "an equal call was not sent")
	p.press("It was applied")
	p.confirm("Record as applied")
	p.see(".effect", "resolved by an operator")

	s.pay("quiet", 1)
	p = open(t, browser, s.url, at("quiet", "effects"))
	p.see(".effect .badge", "in doubt")
	assert.Empty(t, p.texts(".card"))
	p.press("It was not applied")
	p.confirm("Record as not applied")
	p.see(".effect", "resolved by an operator")
}
