package mcp_test

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node/mcp"
	"github.com/belay-go/belay/resilience"
)

// site is the fixture server over HTTP. When it dies it loses its connections and
// its sessions, and is back at once.
type site struct {
	*httptest.Server
	handler atomic.Pointer[sdk.StreamableHTTPHandler]
	restart func()
	status  atomic.Int32 // if set, the answer to the next request
}

const token = "Bearer a-long-secret"

func newSite(t *testing.T, j journal, opts sdk.StreamableHTTPOptions) *site {
	s := new(site)
	server := newServer(j, func() {
		s.restart()
		s.CloseClientConnections()
	})
	s.restart = func() {
		s.handler.Store(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &opts))
	}
	s.restart()
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != token {
			w.WriteHeader(http.StatusUnauthorized)
		} else if status := s.status.Swap(0); status != 0 {
			w.WriteHeader(int(status))
			_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"no valid session"}}`)
		} else {
			s.handler.Load().ServeHTTP(w, r)
		}
	}))
	// A connection can reach the client's pool just after it has died. A write on it is
	// rightly unknown, but that would be a matter of chance here.
	s.Config.SetKeepAlivesEnabled(false)
	t.Cleanup(func() {
		for session := range server.Sessions() {
			_ = session.Close()
		}
		s.Close()
	})
	return s
}

func (s *site) config() mcp.Config {
	return mcp.Config{URL: s.URL + "/mcp?key=in-the-query", Header: http.Header{"authorization": {token}}, Transport: s.Client().Transport}
}

func TestWriteAfterHTTPServerRestartedGoesThroughOnce(t *testing.T) {
	j := journal(t.TempDir())
	s := newSite(t, j, sdk.StreamableHTTPOptions{})
	client := connect(t, s.config())
	s.restart()
	results, _, err := play(t, client, then("pay", ""))
	require.NoError(t, err)
	assert.Equal(t, []string{"ok"}, results)
	assert.Len(t, j.calls("pay"), 1)
}

// A client learns only by using a kept connection that its server's machine has restarted.
func TestWriteAfterALostOneAvoidsTheDeadServersConnections(t *testing.T) {
	j := journal(t.TempDir())
	var deaths atomic.Int64
	type bornKey struct{}
	server := newServer(j, func() { deaths.Add(1) })
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, r)
		if r.Context().Value(bornKey{}) != deaths.Load() {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}))
	web.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, bornKey{}, deaths.Load())
	}
	web.Start()
	t.Cleanup(web.Close)
	client := connect(t, mcp.Config{URL: web.URL, Transport: web.Client().Transport})

	var unread []io.ReadCloser // each holds a connection of its own
	for range 2 {
		resp, err := web.Client().Get(web.URL) //nolint:bodyclose,noctx // below
		require.NoError(t, err)
		unread = append(unread, resp.Body)
	}
	for _, body := range unread {
		_, _ = io.Copy(io.Discard, body)
		require.NoError(t, body.Close())
	}

	_, _, err := play(t, client, then("pay", "die"))
	require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
	results, _, err := play(t, client, then("a_b", ""))
	require.NoError(t, err)
	assert.Equal(t, []string{"ok"}, results)
}

func TestHTTPStatusDecidesWhetherAWriteIsSentAgain(t *testing.T) {
	for status, want := range map[int32]graph.EffectStatus{
		http.StatusTooManyRequests: graph.EffectSucceeded,
		http.StatusBadRequest:      graph.EffectSucceeded,
		http.StatusForbidden:       graph.EffectFailed,
		http.StatusBadGateway:      graph.EffectUnknown,
	} {
		s := newSite(t, journal(t.TempDir()), sdk.StreamableHTTPOptions{})
		client := connect(t, s.config())
		s.status.Store(status)
		_, snap, _ := play(t, client, then("pay", ""))
		assert.Equal(t, want, snap.Effects[0].Status, status)
	}
}

func TestUnreachableServerFailsAWriteAndKeepsItsURLOutOfTheLedger(t *testing.T) {
	s := newSite(t, journal(t.TempDir()), sdk.StreamableHTTPOptions{})
	client := connect(t, s.config())
	s.Close()
	results, snap, err := play(t, client, then("pay", ""))
	require.NoError(t, err)
	assert.Contains(t, results[0], "Unavailable")
	assert.Equal(t, graph.EffectFailed, snap.Effects[0].Status)
	assert.Contains(t, snap.Effects[0].Error, s.URL)
	assert.NotContains(t, snap.Effects[0].Error, "in-the-query")
}

func TestConnectWithoutCredentialsSaysSo(t *testing.T) {
	cfg := newSite(t, journal(t.TempDir()), sdk.StreamableHTTPOptions{}).config()
	cfg.Header = nil
	_, err := mcp.Connect(t.Context(), cfg)
	require.ErrorContains(t, err, "Unauthorized")
	assert.Equal(t, resilience.ClassAuthentication, resilience.Classify(err))
}
