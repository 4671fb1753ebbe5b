package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

func startShop(t *testing.T) *shop.Shop {
	s, err := shop.Start(checkpoint.NewMemory())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func recorded(t *testing.T, s *shop.Shop, route shop.Route) int {
	n, err := s.Recorded(t.Context(), route)
	require.NoError(t, err)
	return n
}

// customer talks to the agent, and notes its tool calls.
type customer struct {
	conversation
	t     *testing.T
	shop  *shop.Shop
	calls []node.ToolCalled
	snap  graph.Snapshot[Case]
}

func newCustomer(t *testing.T) *customer {
	c := &customer{t: t, shop: startShop(t)}
	store := checkpoint.NewMemory()
	t.Cleanup(subscribe(c.shop, store))
	g, err := compile(store, llmtest.NewModel(script), c.shop.URL, graph.Listen(func(_ context.Context, e graph.Event) {
		if call, ok := e.Data.(node.ToolCalled); ok {
			c.calls = append(c.calls, call)
		}
	}))
	require.NoError(t, err)
	c.conversation = conversation{g, "t", &terminal{out: io.Discard}}
	return c
}

func (c *customer) ask(text string) string {
	c.t.Helper()
	var err error
	c.snap, err = c.say(c.t.Context(), text)
	require.NoError(c.t, err)
	return c.reply()
}

func (c *customer) reply() string {
	c.t.Helper()
	var err error
	c.snap, err = c.finish(c.t.Context(), c.snap)
	require.NoError(c.t, err)
	return c.snap.State.Last().Text()
}

// madeOneCall checks that the model saw one result, however many attempts it took.
func (c *customer) madeOneCall(outcome node.ToolOutcome, attempts int) {
	c.t.Helper()
	require.Len(c.t, c.calls, 1)
	assert.Equal(c.t, outcome, c.calls[0].Outcome)
	assert.Equal(c.t, attempts, c.calls[0].Attempts)
	assert.Len(c.t, c.snap.State.Messages, 4)
}

func TestSearchThatTimesOutTwiceThenWorks(t *testing.T) {
	t.Parallel()
	c := newCustomer(t)
	c.shop.Fail(shop.Search, shop.Hang, shop.Hang)
	assert.Contains(t, c.ask("search for warranty"), "2 years")
	c.madeOneCall(node.ToolSucceeded, 3)
	assert.Equal(t, 3, c.shop.Requests(shop.Search))
}

func TestSumIsAnsweredWithNoRetry(t *testing.T) {
	c := newCustomer(t)
	assert.Equal(t, "128 × 32 = 4096", c.ask("What is 128 × 32?"))
	c.madeOneCall(node.ToolSucceeded, 1)
}

func TestDivisionByZeroIsExplainedAndNotRetried(t *testing.T) {
	c := newCustomer(t)
	assert.Contains(t, c.ask("10 ÷ 0"), "cannot divide by zero")
	c.madeOneCall(node.ToolErred, 1)
}

func TestEmptyKeywordNeverReachesTheShop(t *testing.T) {
	c := newCustomer(t)
	assert.Equal(t, whichKeyword.english, c.ask(`search for ""`))
	c.madeOneCall(node.ToolInvalid, 0)
	assert.Zero(t, c.shop.Requests(shop.Search))
}

func TestThreeTimeoutsEndInAnApologyWithTheConversationIntact(t *testing.T) {
	t.Parallel()
	c := newCustomer(t)
	c.shop.Fail(shop.Search, shop.Hang, shop.Hang, shop.Hang)
	assert.Equal(t, outage.english, c.ask("search for warranty"))
	c.madeOneCall(node.ToolUnavailable, 3)

	before := c.snap.State.Messages
	assert.Contains(t, c.ask("search for warranty"), "2 years")
	assert.Equal(t, before, c.snap.State.Messages[:4])
	assert.NoError(t, llmtest.CheckHistory(c.snap.State.Messages))
}

func TestOrderAndShipmentAreLookedUpInOneStep(t *testing.T) {
	c := newCustomer(t)
	assert.Contains(t, c.ask("where is #A1002?"), "in transit")
	history, err := c.graph.History(t.Context(), "t", graph.Page{})
	require.NoError(t, err)
	assert.Equal(t, []string{"model"}, history[0].Ran)
	assert.Equal(t, []string{"order", "shipment"}, history[1].Ran)
	assert.Empty(t, c.calls)
}

func TestEachKindOfWriteLandsOnceWhenARequestGoesWrong(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		say      string
		route    shop.Route
		fault    shop.Fault
		requests int
		reply    string
	}{
		{"refund order 7", shop.Refunds, shop.LoseReply, 1, "I have refunded"},
		{"refund order 7", shop.Refunds, shop.Drop, 2, "I have refunded"},
		{"refund order 7", shop.Refunds, shop.Unavailable, 2, "I have refunded"},
		{"my lamp is broken", shop.Tickets, shop.LoseReply, 2, "opened ticket T-"},
		{"email the receipt for order 7", shop.Emails, shop.LoseReply, 1, "a colleague will check"},
	} {
		c := newCustomer(t)
		c.shop.Fail(tc.route, tc.fault)
		assert.Contains(t, c.ask(tc.say), tc.reply, tc)
		assert.Equal(t, tc.requests, c.shop.Requests(tc.route), tc)
		assert.Equal(t, 1, recorded(t, c.shop, tc.route), tc)
	}
}

func TestEmailIsSentAgainAfterA429(t *testing.T) {
	t.Parallel()
	s := startShop(t)
	target, err := url.Parse(s.URL)
	require.NoError(t, err)
	var limited atomic.Bool
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/"+string(shop.Emails) && !limited.Swap(true) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer gateway.Close()
	g, err := compile(checkpoint.NewMemory(), llmtest.NewModel(script), gateway.URL)
	require.NoError(t, err)

	c := &customer{t: t, conversation: conversation{g, "t", &terminal{out: io.Discard}}}
	assert.Contains(t, c.ask("email the receipt for order 7"), "I have emailed")
	assert.True(t, limited.Load())
	assert.Equal(t, 1, recorded(t, s, shop.Emails))
}

func TestStandInCopesWithWhatPeopleType(t *testing.T) {
	// Messages are separated by |, and the last one's reply is checked.
	for said, want := range map[string]string{
		"refund order 7":      "refunded $39.99 for order 7.",
		"  REFUND ORDER ＃７！ ": "refunded $39.99 for order 7.",
		"refund 7":            "refunded $39.99 for order 7.",
		"Can I get a refund for order no. 007, thanks": "refunded $39.99 for order 7.",
		"I don't like it, so refund order 7":           "refunded $39.99 for order 7.",
		"refund order 7 it doesn't work":               "refunded $39.99 for order 7.",
		"refund 20 dollars of order 7":                 "refunded $20.00 for order 7.",
		"refund order 7 and email me the receipt":      "for order 7. The bank has settled it. I have emailed",
		"I want my money back|#7":                      "refunded $39.99 for order 7.",
		"where's order 7|ok refund it":                 "refunded $39.99 for order 7.",
		"refund orders 1 and 2|2":                      "refunded $79.00 for order 2.",
		"refund order 7|refund order 7":                "already been refunded",
		"给7号订单退款":                                      "已退款 $39.99（订单 7）",
		"我要退款|7":                                       "已退款 $39.99（订单 7）",

		"don't refund order 7":                    "is delivered",
		"was order 7 refunded?":                   "is delivered",
		"how do I get a refund for order 7?":      "is delivered",
		"thanks for the refund of order 7":        "is delivered",
		"订单7不要退款":                                 "已送达",
		"email me the refund receipt for order 7": "I have emailed",
		"I want to return 2 items":                "Which order",
		"refund 20 dollars":                       "Which order",
		"refund $50 of order 7":                   "from $0.01 to $39.99",
		"refund order 500":                        `no order "500"`,
		"what is your refund policy?":             "within 30 days",
		"where is my order?|a1002":                "in transit",
		"订单Ａ1002到哪了？":                             "运输中",
		"运费多少":                                    "免运费",
		"search|unicorns":                         "found nothing",
		"128乘以32等于多少":                             "= 4096",
		"what's 12 times 12":                      "= 144",
		"12x12":                                   "= 144",
		"15% of $1,200":                           "= 180",
		"(1 + 2) * -3 =":                          "= -9",
		"1e5*2":                                   "I can't do that",
		"let me talk to a human":                  "ticket is T-",
		"转人工":                                     "工单号是 T-",
		"I don't want to talk to a human":         "I can track",
		"asdf;; %s \x1b \xff":                     "I can track",
		strings.Repeat("a", 2001):                 "2000",
	} {
		c := newCustomer(t)
		var reply string
		for text := range strings.SplitSeq(said, "|") {
			reply = c.ask(text)
		}
		assert.Contains(t, reply, want, said)
		paid := slices.ContainsFunc([]string{"refunded", "已退款", "for order 7."}, func(s string) bool { return strings.Contains(want, s) })
		assert.Equal(t, paid, recorded(t, c.shop, shop.Refunds) == 1, said)
	}
}

func TestCalculatorIsExact(t *testing.T) {
	for sum, want := range map[string]string{
		"0.1 + 0.2":                             "0.3",
		"7/2":                                   "3.5",
		"010 + 1":                               "11",
		"１２８ × ３２":                              "4096",
		"1,000,000 - .5":                        "999999.5",
		"99999999999 * 99999999999":             "9999999999800000000001",
		"10000000000000001 - 10000000000000000": "1",
		"-2^2":                                  "-4",
		"2**-2":                                 "0.25",
		"1/3":                                   "about 0.333333333333",
	} {
		got, err := calculate(sum)
		require.NoError(t, err, sum)
		assert.Equal(t, want, got, sum)
	}
	for _, sum := range []string{"", "1/(1/0)", "0^-1", "10//2", "1,5+1", "1,2345+1", "1..9", "1.2.3", "2 3", "(1", "9^9^9", "(9^999)^999", "4^0.5", "len('a')"} {
		_, err := calculate(sum)
		assert.Error(t, err, sum)
	}
}

func TestSurvivesACrashAtEveryCommit(t *testing.T) {
	t.Parallel()
	for said, want := range map[string][3]int{
		"refund order 8 and email me the receipt": {1, 1, 0},
		"my lamp is broken":                       {0, 0, 1},
		"I need a human":                          {0, 0, 1},
	} {
		graphtest.Crashes(t, func() graphtest.Case[Case] {
			s := startShop(t)
			return graphtest.Case[Case]{
				Builder: support(llmtest.NewModel(script), desk{shop.Client{URL: s.URL}, 20 * time.Millisecond}),
				Input:   func(c *Case) { c.Messages = append(c.Messages, llm.User(said)) },
				Answer:  func(graph.Question) any { return node.Decision{Approve: true} },
				Check: func(snap graph.Snapshot[Case]) error {
					got := [3]int{s.Requests(shop.Refunds), s.Requests(shop.Emails), recorded(t, s, shop.Tickets)}
					// An email that was about to be sent cannot be told from one that was.
					inDoubt := want[1] == 1 && got[0] == 1 && got[1] <= 1 && got[2] == 1 && slices.Contains(snap.Visited, "handoff")
					if got != want && !inDoubt {
						return fmt.Errorf("%q: refunds, emails and tickets are %v, not %v", said, got, want)
					}
					return nil
				},
			}
		})
	}
}

func TestTourFailsOnAWrongCount(t *testing.T) {
	var out strings.Builder
	err := tour{term: &terminal{out: &out}, shop: startShop(t)}.audit(t.Context())
	require.ErrorContains(t, err, "count of refunds is wrong")
	assert.NotContains(t, out.String(), "Nothing was lost")
}
