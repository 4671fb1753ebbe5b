package server_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node/memory"
	"github.com/belay-go/belay/server"
)

const chatKey = "chat-key"

func keyAlone(c *server.Config) { c.Key, c.Identify = chatKey, nil }

// oneOwner makes all who have the key the owner "chat".
func oneOwner(c *server.Config) {
	c.Key = chatKey
	c.Identify = func(*http.Request) (server.Caller, error) { return server.Caller{Owner: "chat"}, nil }
}

func (s *site) customer() client { return s.with("X-Api-Key", chatKey) }

func idOf(thread string) string { return strings.TrimPrefix(thread, "/threads/") }

func namedUUID(name string) string { return uuid.NewSHA1(uuid.NameSpaceURL, []byte(name)).String() }

// recalling replies with the first message that its memory, and then its cache, has seen.
func recalling(t *testing.T, store checkpoint.Store) server.Assistant {
	b := graph.New[desk]("desk")
	b.Node("recall", func(ctx context.Context, d *desk) error {
		said, facts := d.Last().Text(), memory.Here[string](ctx)
		first, err := facts.Get(ctx, "first")
		if err != nil {
			first.Value = said
		}
		cached, err := graph.Cache(ctx, "first", "key", time.Hour, func(context.Context) (string, error) { return said, nil })
		if err != nil {
			return err
		}
		d.Messages = append(d.Messages, llm.Assistant(first.Value+" "+cached))
		return facts.Put(ctx, "first", first.Value)
	})
	b.Edge(graph.Start, "recall")
	b.Edge("recall", graph.End)
	g, err := b.Compile(store)
	require.NoError(t, err)
	return server.Graph(g)
}

func (c client) answerTo(thread, text string, fields ...string) string {
	c.t.Helper()
	return c.wait(thread, say(text, fields...)).text("messages", -1, "content")
}

// A new route fails this until it names a thread, is refused, or is listed as harmless.
func TestKeyAloneIsRefusedEveryRouteThatSpansThreads(t *testing.T) {
	customer := newShop(t).serve(keyAlone).customer()
	makesThread := []string{"POST /threads", "POST /runs", "POST /runs/wait", "POST /runs/stream"}
	refused := 0
	for _, route := range customer.api.Patterns() {
		if strings.Contains(route, "{thread}") || strings.Contains(route, " /assistants/") || slices.Contains(makesThread, route) {
			continue
		}
		assert.Contains(t, customer.want(http.StatusForbidden, route, "{}").text("detail"), "Config.Identify")
		refused++
	}
	assert.Equal(t, 6, refused)
}

func TestKeyAloneSearchesOnlyByID(t *testing.T) {
	site := newShop(t).serve(keyAlone)
	customer := site.customer()
	mine, other, operators := customer.thread(), customer.thread(), site.operator().thread()
	customer.wait(other, say("hi"))
	for _, query := range []string{`{"ids":[]}`, `{"status":"idle"}`, `{"metadata":{"graph_id":"desk"}}`, `{"values":{"total":1}}`} {
		customer.want(http.StatusForbidden, "POST /threads/search", query)
	}
	found := customer.post("/threads/search", `{"ids":["`+idOf(mine)+`","`+idOf(operators)+`"]}`)
	assert.Equal(t, []string{idOf(mine)}, found.each("thread_id"))
	assert.Contains(t, site.operator().post("/threads/search", "{}").each("thread_id"), idOf(other))
}

func TestKeyAloneChatsAndApproves(t *testing.T) {
	shop := newShop(t)
	customer := shop.serve(keyAlone).customer()
	thread := customer.thread()
	customer.wait(thread, say("refund"))
	customer.wait(thread, resume("true"))
	assert.EqualValues(t, 1, shop.refunds.Load())
	customer.want(http.StatusNoContent, "DELETE "+thread, "")
}

func TestKeyAloneReachesNoIdentifiedUsersThread(t *testing.T) {
	shop := newShop(t)
	thread := shop.serve().as("chatty").thread()
	shop.serve(keyAlone).customer().want(http.StatusNotFound, "GET "+thread, "")
}

func TestKeyAloneSharesNoMemoryOrCacheBetweenThreads(t *testing.T) {
	site := serve(t, recalling(t, checkpoint.NewMemory()), keyAlone)
	customer := site.customer()
	thread := customer.thread()
	customer.wait(thread, say("mei"))
	assert.Equal(t, "mei mei", customer.answerTo(thread, "again"))
	assert.Equal(t, "mei mei", site.operator().answerTo(thread, "an operator"))

	const create = `"if_not_exists":"create"`
	for _, name := range []string{"noor", "omar"} {
		own := name + " " + name
		assert.Equal(t, own, customer.answerTo(customer.thread(), name))
		assert.Equal(t, own, customer.answerTo("/threads/"+uuid.NewString(), name, create))
		assert.Equal(t, own, customer.answerTo("", name), "without a thread")
		customer.want(http.StatusNoContent, "DELETE "+thread, "")
		assert.Equal(t, own, customer.answerTo(thread, name, create), "under an id that is used again")
	}
}

func TestKeyAloneNeedsIDsThatCannotBeGuessed(t *testing.T) {
	shop := newShop(t)
	site := shop.serve(keyAlone)
	customer := site.customer()
	for _, id := range []string{"mei", uuid.Nil.String(), namedUUID("mei@example.com"), "c232ab00-9414-11ec-b3c8-9f6bdeced846"} {
		for _, refused := range []reply{
			customer.want(http.StatusBadRequest, "POST /threads", `{"thread_id":"`+id+`"}`),
			customer.want(http.StatusBadRequest, "POST /threads/"+id+"/runs", say("hi", `"if_not_exists":"create"`)),
			customer.with("Idempotency-Key", id).want(http.StatusBadRequest, "POST /runs/wait", say("hi")),
		} {
			assert.Regexp(t, `random UUID.*Config\.Identify`, refused.text("detail"))
		}
	}
	for _, id := range []string{strings.ToUpper(uuid.NewString()), uuid.Must(uuid.NewV7()).String()} {
		customer.post("/threads", `{"thread_id":"`+id+`"}`)
	}
	site.operator().post("/threads", `{"thread_id":"`+namedUUID("report")+`"}`)

	shop.runFor("chat", "ticket-7")
	customer.want(http.StatusBadRequest, "GET /threads/ticket-7", "")
	site.operator().get("/threads/ticket-7")
}

func TestKeyAloneCanRepeatARequest(t *testing.T) {
	shop := newShop(t)
	customer := shop.serve(keyAlone).customer()
	thread, random := customer.thread(), uuid.NewString()
	for range 2 {
		customer.with("Idempotency-Key", "1").wait(thread, say("pay"))
		customer.with("Idempotency-Key", random).wait("", say("pay"))
	}
	assert.EqualValues(t, 2, shop.refunds.Load())
}

func TestThreadsOfTheOwnerChatGoOnWithKeyAlone(t *testing.T) {
	store := checkpoint.NewMemory()
	before := serve(t, recalling(t, store), oneOwner).customer()
	named := `{"thread_id":"` + namedUUID("mei") + `","if_exists":"do_nothing"}`
	begun, blank := "/threads/"+before.post("/threads", named).text("thread_id"), before.thread()
	before.wait(begun, say("mei"))
	assert.Len(t, before.post("/threads/search", "{}").list(), 2)
	require.NoError(t, before.api.Close())

	site := serve(t, recalling(t, store), keyAlone)
	customer := site.customer()
	customer.post("/threads", named)
	assert.Equal(t, "mei mei", customer.answerTo(begun, "again"))
	customer.wait(blank, say("hi"))
	assert.Len(t, customer.conversation(blank), 2)
	row, err := store.Thread(t.Context(), idOf(begun))
	require.NoError(t, err)
	assert.Equal(t, "chat", row.Labels[graph.OwnerLabel])

	assert.Equal(t, "noor noor", customer.answerTo(customer.thread(), "noor"))
	assert.Equal(t, "mei", site.operator().with("X-Memory-Owner", "chat").get("/store/items?key=first").text("value"))
	customer.with("X-Memory-Owner", "chat").want(http.StatusForbidden, "GET /store/items?key=first", "")
}

func TestOnlyAnOperatorNamesAnotherOwnersMemory(t *testing.T) {
	site := newShop(t).serve()
	const item = "/store/items?key=drink"
	site.as("mei").want(http.StatusNoContent, "PUT /store/items", `{"key":"drink","value":{"what":"tea"}}`)
	site.as("noor").with("X-Memory-Owner", "mei").want(http.StatusForbidden, "GET "+item, "")
	assert.Equal(t, "null", site.operator().get(item).String())
	assert.Equal(t, "tea", site.operator().with("X-Memory-Owner", "mei").get(item).text("value", "what"))
}
