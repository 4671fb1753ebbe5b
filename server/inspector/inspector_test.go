package inspector_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/observe"
	"github.com/belay-go/belay/server/inspector"
)

// send makes a request with the key, then the headers given as names and values. One with a body is a POST.
func send(t testing.TB, address, body string, headers ...string) (status int, reply string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), either(body == "", http.MethodGet, http.MethodPost), address, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("X-Api-Key", key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode, string(data)
}

func get[T any](t testing.TB, address string) (reply T) {
	t.Helper()
	status, body := send(t, address, "")
	require.Equal(t, http.StatusOK, status, body)
	require.NoError(t, json.Unmarshal([]byte(body), &reply))
	return reply
}

func TestEveryDataRouteNeedsTheKey(t *testing.T) {
	s := newShop(t)
	before := s.run("t", 7, "")
	answer := fmt.Sprintf(`{"question":%q,"value":{"approve":true}}`, before.Questions[0].ID)
	for route, body := range map[string]string{
		"threads": "", "thread": "", "history": "", "state": "", "health": "",
		"answer": answer, "resolve": `{"key":"k","applied":true}`, "resume": `{"run":1}`, "cancel": `{"run":1}`, "fork": `{"checkpoint":1}`,
	} {
		address := s.url + "api/" + route + "?id=t&key=" + key
		for _, wrong := range []string{"", "other", key + "x"} {
			status, reply := send(t, address, body, "X-Api-Key", wrong, "Cookie", "key="+key)
			assert.Equal(t, http.StatusUnauthorized, status, route)
			assert.JSONEq(t, `{"error":"the key is missing or wrong"}`, reply)
		}
		if body == "" {
			status, _ := send(t, address, "", "X-Api-Key", "", "Authorization", "bearer "+key)
			assert.Equal(t, http.StatusOK, status, route)
			continue
		}
		status, _ := send(t, address, body, "Sec-Fetch-Site", "cross-site")
		assert.Equal(t, http.StatusForbidden, status, route)
		status, _ = send(t, address, body, "Origin", "http://other.test")
		assert.Equal(t, http.StatusForbidden, status, route)
		status, _ = send(t, address, "")
		assert.Equal(t, http.StatusMethodNotAllowed, status, route)
	}
	assert.Equal(t, before, s.await("t", graph.Waiting))
}

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	s := newShop(t)
	before := s.run("t", 7, "")
	question := fmt.Sprintf(`{"question":%q,"value":`, before.Questions[0].ID)
	for _, c := range []struct {
		route, body string
		status      int
		reason      string
	}{
		{"threads?limit=1001", "", 400, "from 0 to 1000"},
		{"threads?after=yesterday", "", 400, "after"},
		{"threads?label=owner", "", 400, "key=value"},
		{"thread", "", 400, ""},
		{"thread?id=%00", "", 400, ""},
		{"thread?id=missing", "", 404, "missing"},
		{"thread?id=t&messages=-1", "", 400, "messages"},
		{"history?id=t&before=x", "", 400, "before"},
		{"history?id=missing", "", 404, "missing"},
		{"state?id=t&checkpoint=999", "", 404, "checkpoint 999"},
		{"answer?id=t", `{`, 400, "JSON"},
		{"answer?id=t", `{"value":true}`, 400, "needs a question"},
		{"answer?id=t", question + `{}} {}`, 400, "more follows"},
		{"answer?id=t", question + `{"approve":"maybe"}}`, 400, "approve"},
		{"answer?id=t", question + `"` + strings.Repeat("x", 1<<20) + `"}`, 413, "1 MiB"},
		{"answer?id=t", question + strings.Repeat("[", 100_000), 400, "JSON"},
		{"answer?id=t", `{"question":"old","value":{}}`, 409, "no such open question"},
		{"resolve?id=t", `{"key":"k"}`, 400, "whether it was applied"},
		{"resolve?id=t", `{"key":"k","applied":false,"result":1}`, 400, "no result"},
		{"resolve?id=t", `{"key":"k","applied":true}`, 404, "effect"},
		{"resume?id=t", `{}`, 400, "run's number"},
		{"cancel?id=t", `{"run":2}`, 409, "look again"},
		{"cancel?id=t", `{"run":1,"force":true}`, 400, "force"},
		{"cancel", `{"run":1}`, 400, ""},
		{"fork?id=t", `{}`, 400, "needs a checkpoint"},
		{"fork?id=t", `{"checkpoint":999}`, 404, "checkpoint 999"},
	} {
		status, reply := send(t, s.url+"api/"+c.route, c.body)
		assert.Equal(t, c.status, status, "%s: %s", c.route, reply)
		assert.Contains(t, reply, c.reason, c.route)
	}
	assert.Equal(t, before, s.await("t", graph.Waiting))
}

func TestAKeyIsGeneratedAndPrintedOnce(t *testing.T) {
	var out bytes.Buffer
	in, err := inspector.New(checkpoint.NewMemory(), inspector.Config{KeyOutput: &out})
	require.NoError(t, err)
	printed := out.String()
	words := strings.Fields(printed)
	for key, status := range map[string]int{"": 401, words[len(words)-1]: 200} {
		req, w := httptest.NewRequest(http.MethodGet, "/api/threads", nil), httptest.NewRecorder()
		req.Header.Set("X-Api-Key", key)
		in.ServeHTTP(w, req)
		assert.Equal(t, status, w.Code)
	}
	assert.Equal(t, printed, out.String())
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	_, err := inspector.New(nil, inspector.Config{Key: key})
	require.ErrorContains(t, err, "store")
	_, err = inspector.New(checkpoint.NewMemory(), inspector.Config{Key: " \n"})
	require.ErrorContains(t, err, "printable")
	_, err = inspector.New(checkpoint.NewMemory(), inspector.Config{Key: key, Latencies: &observe.Latencies{}})
	require.ErrorContains(t, err, "Graphs")
}

func TestItServesUnderAnyPrefix(t *testing.T) {
	in, err := inspector.New(checkpoint.NewMemory(), inspector.Config{Key: key})
	require.NoError(t, err)
	for name, handler := range map[string]http.Handler{
		"whole": in, "stripped": http.StripPrefix("/a/api", in), "stripped with its slash": http.StripPrefix("/a/api/", in),
	} {
		for path, kind := range map[string]string{"": "text/html", "lib/dagre.js": "text/javascript", "api/threads": "application/json"} {
			req, w := httptest.NewRequest(http.MethodGet, "/a/api/"+path, nil), httptest.NewRecorder()
			req.Header.Set("X-Api-Key", key)
			handler.ServeHTTP(w, req)
			assert.Equal(t, http.StatusOK, w.Code, name)
			assert.Contains(t, w.Header().Get("Content-Type"), kind, name)
			assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		}
	}
	w := httptest.NewRecorder()
	http.StripPrefix("/a/b", in).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/a/b", nil))
	assert.Equal(t, "./b/", w.Header().Get("Location"))
}

type listing struct {
	Attention, Threads []struct{ ID string }
	Capped             []string
	Next               string
}

func TestThreadsThatNeedAPersonComeFirstHoweverOld(t *testing.T) {
	s := newShop(t)
	s.run("failed", 7, "outage")
	s.run("waiting", 7, "", graph.Label("owner", "acme"))
	s.run("blocked", 7, "lost reply")
	for i := range 5 {
		s.run(fmt.Sprint("done ", i), 0, "")
	}
	page := get[listing](t, s.url+"api/threads?limit=2")
	assert.Equal(t, "[{blocked} {waiting} {failed}] [{done 4} {done 3}]", fmt.Sprint(page.Attention, page.Threads))
	page = get[listing](t, s.url+"api/threads?limit=2&after="+url.QueryEscape(page.Next))
	assert.Equal(t, "[] [{done 2} {done 1}]", fmt.Sprint(page.Attention, page.Threads))
	page = get[listing](t, s.url+"api/threads?label=owner=acme")
	assert.Equal(t, "[{waiting}] []", fmt.Sprint(page.Attention, page.Threads))

	s.run("waiting too", 7, "")
	assert.Equal(t, []string{"waiting"}, get[listing](t, s.url+"api/threads?limit=1").Capped)
}

func TestAFinishedThreadNeedsAPersonWhileItsEffectIsUnknown(t *testing.T) {
	s := newShop(t)
	effect := s.run("t", 7, "lost reply").Effects[0]
	require.NoError(t, s.graph.Cancel(t.Context(), "t"))
	s.run("newer", 0, "")
	assert.Equal(t, "[{t}]", fmt.Sprint(get[listing](t, s.url+"api/threads?limit=1").Attention))
	assert.Empty(t, get[listing](t, s.url+"api/threads?label=owner=acme").Attention)
	require.NoError(t, s.graph.Resolve(t.Context(), "t", effect.Key, graph.NotApplied()))
	assert.Empty(t, get[listing](t, s.url+"api/threads").Attention)
}

func TestARefusedForkNamesTheEffectsInThePagesOwnWords(t *testing.T) {
	s := newShop(t)
	s.run("t", 7, "lost reply")
	status, reply := send(t, s.url+"api/fork?id=t", `{"checkpoint":1}`)
	assert.Equal(t, http.StatusPreconditionRequired, status)
	assert.Contains(t, reply, "refund")
	assert.NotContains(t, reply, "RepeatEffects")
}

type threadReply struct {
	Version  string
	Earlier  int
	Messages []json.RawMessage
	History  struct {
		Checkpoints []graph.Checkpoint
		Next        int64
	}
}

func TestAThreadIsSentAgainOnlyWhenItHasChanged(t *testing.T) {
	s := newShop(t)
	s.run("a/../b?c", 7, "")
	address := s.url + "api/thread?id=" + url.QueryEscape("a/../b?c")
	address += "&version=" + url.QueryEscape(get[threadReply](t, address).Version)
	status, _ := send(t, address, "")
	assert.Equal(t, http.StatusNoContent, status)
	require.NoError(t, s.graph.Cancel(t.Context(), "a/../b?c"))
	assert.Len(t, get[threadReply](t, address).Messages, 4)
}

func TestALongThreadComesAPageAtATime(t *testing.T) {
	store := newStore(t)
	longThread(t, store, 300)
	address := serve(t, store, inspector.Config{})
	reply := get[threadReply](t, address+"api/thread?id=long")
	assert.Equal(t, 200, reply.Earlier)
	assert.JSONEq(t, `{"role":"assistant","content":"Message 300"}`, string(reply.Messages[99]))
	require.Len(t, reply.History.Checkpoints, 50)
	older := get[struct{ Checkpoints []graph.Checkpoint }](t, fmt.Sprint(address, "api/history?id=long&before=", reply.History.Next))
	assert.Equal(t, 250, older.Checkpoints[0].Step)
}

func TestALargeChangeIsClippedAndANestedConversationFound(t *testing.T) {
	type state struct {
		Chat     struct{ Messages []string }
		Document string
	}
	store := checkpoint.NewMemory()
	b := graph.New[state]("g")
	b.Node("write", func(_ context.Context, s *state) error {
		s.Chat.Messages, s.Document = []string{"hello"}, strings.Repeat("é", 1<<20)
		return nil
	})
	b.Edge(graph.Start, "write")
	b.Edge("write", graph.End)
	g, err := b.Compile(store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "t", nil)
	require.NoError(t, err)

	_, reply := send(t, serve(t, store, inspector.Config{})+"api/thread?id=t", "")
	assert.Less(t, len(reply), 10_000)
	assert.Contains(t, reply, "2097154 bytes in all")
	assert.Contains(t, reply, `"messages":["hello"]`)
}

func TestCloseLeavesADrivenRunForAWorker(t *testing.T) {
	store, entered := checkpoint.NewMemory(), make(chan struct{})
	b := graph.New[ticket]("g")
	b.Node("wait", func(ctx context.Context, _ *ticket) error {
		close(entered)
		<-ctx.Done()
		return ctx.Err()
	})
	b.Edge(graph.Start, "wait")
	b.Edge("wait", graph.End)
	g, err := b.Compile(store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "t", nil, graph.BreakBefore("wait"))
	require.NoError(t, err)
	in, err := inspector.New(store, inspector.Config{Key: key, Graphs: []inspector.Graph{inspector.Drive(g)}})
	require.NoError(t, err)
	server := httptest.NewServer(in)
	defer server.Close()

	status, _ := send(t, server.URL+"/api/resume?id=t", `{"run":1}`)
	require.Equal(t, http.StatusNoContent, status)
	<-entered
	require.NoError(t, in.Close())
	rows, err := store.List(t.Context(), checkpoint.Query{Due: true})
	require.NoError(t, err)
	assert.Len(t, rows, 1)
}
