package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

const settledReply = "I have refunded $39.99 for order 7. The bank has settled it."

// awaitRefund leaves the customer's run waiting for the webhook of order 7.
func (c *customer) awaitRefund() {
	c.shop.Fail(shop.Webhook, shop.Drop)
	var err error
	c.snap, err = c.say(c.t.Context(), "refund order 7")
	require.NoError(c.t, err)
	require.Equal(c.t, []string{"settled:7"}, c.snap.Awaiting)
}

func TestEarlyWebhookIsTakenOnceHoweverOftenItComes(t *testing.T) {
	c := newCustomer(t)
	c.shop.Fail(shop.Webhook, shop.Twice)
	assert.Equal(t, settledReply, c.ask("refund order 7"))
	c.madeOneCall(node.ToolSucceeded, 1)

	require.NoError(t, c.shop.SendWebhook(t.Context(), "7"))
	mail, err := c.graph.Mail(t.Context(), "t")
	require.NoError(t, err)
	assert.Empty(t, mail)
}

func TestLateWebhookEndsTheWait(t *testing.T) {
	c := newCustomer(t)
	c.awaitRefund()
	require.NoError(t, c.shop.SendWebhook(t.Context(), "7"))
	assert.Equal(t, settledReply, c.reply())
	assert.Equal(t, 1, c.shop.Requests(shop.Refunds))
}

func TestCustomerIsToldWhenTheWebhookNeverComes(t *testing.T) {
	s := startShop(t)
	g, err := support(llmtest.NewModel(script), desk{shop.Client{URL: s.URL}, time.Millisecond}).Compile(checkpoint.NewMemory())
	require.NoError(t, err)
	c := &customer{t: t, conversation: conversation{g, "t", &terminal{out: io.Discard}}}
	assert.Equal(t, "I have refunded $39.99 for order 7. The bank has not confirmed it yet.", c.ask("refund order 7"))
	assert.Equal(t, 1, s.Requests(shop.Refunds))
}

func TestAdditionIsAnsweredInTheSameTurn(t *testing.T) {
	for addition, want := range map[string]string{
		"email me the receipt": "I have emailed the receipt to the address on order 7.",
		"refund order 2":       "I have refunded $79.00 for order 2. The bank has settled it.",
		"2+2":                  "2+2 = 4",
	} {
		c := newCustomer(t)
		c.awaitRefund()
		require.NoError(t, c.add(t.Context(), addition))
		require.NoError(t, c.shop.SendWebhook(t.Context(), "7"))
		assert.Equal(t, settledReply+" "+want, c.reply())
		assert.Equal(t, 1, c.snap.Run)
		assert.NoError(t, llmtest.CheckHistory(c.snap.State.Messages))
	}
}

func TestAdditionCanCallOffARefund(t *testing.T) {
	s := startShop(t)
	c := &customer{t: t}
	var once sync.Once
	g, err := compile(checkpoint.NewMemory(), llmtest.NewModel(script), s.URL, graph.Listen(func(_ context.Context, e graph.Event) {
		if e.Kind == graph.NodeFinished {
			once.Do(func() { assert.NoError(t, c.add(t.Context(), "wait, don't refund it")) })
		}
	}))
	require.NoError(t, err)
	c.conversation = conversation{g, "t", &terminal{out: io.Discard}}
	assert.NotContains(t, c.ask("refund order 7"), "I have refunded")
	assert.Zero(t, s.Requests(shop.Refunds))
}

func TestLineTypedDuringTheLastReplyIsAnsweredNext(t *testing.T) {
	keyboard, typed := io.Pipe()
	var once sync.Once
	model := llmtest.NewModel(func(req llm.Request) llmtest.Reply {
		once.Do(func() {
			_, _ = fmt.Fprintln(typed, "2+2")
			_, _ = fmt.Fprintln(typed, "/quit") // is read only once the line before has been taken
		})
		return script(req)
	})
	g, err := compile(checkpoint.NewMemory(), model, startShop(t).URL)
	require.NoError(t, err)

	var out strings.Builder
	c := chat{conversation: conversation{g, "t", &terminal{out: &out}}}
	require.NoError(t, c.run(t.Context(), io.MultiReader(strings.NewReader("thanks\n"), keyboard)))
	assert.Regexp(t, `(?s)You're welcome.*2\+2 = 4`, out.String())
	assert.Equal(t, postscript+"2+2", c.snap.State.Messages[2].Text())
}
