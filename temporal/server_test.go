package temporal

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/belay-go/belay/server"
)

func drivesAServersTurn(t *testing.T, c client.Client) {
	r := newRig(t, c, func(ctx context.Context, j *job) error {
		j.Text += " on " + activity.GetInfo(ctx).TaskQueue
		return nil
	})
	cfg := server.Config{Key: "key", Dispatcher: NewDispatcher(c, r.cfg), Logger: quiet}
	s, err := server.New(cfg, server.Graph(r.g, server.Input("Text")))
	require.NoError(t, err)
	defer func() { assert.NoError(t, s.Close()) }()

	body := strings.NewReader(`{"assistant_id": "jobs", "input": {"Text": "ran"}}`)
	req := httptest.NewRequestWithContext(r.ctx, http.MethodPost, "http://127.0.0.1/runs/wait", body)
	req.Header.Set("X-Api-Key", cfg.Key)
	req.Header.Set("Content-Type", "application/json")
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, req)
	require.Equal(t, http.StatusOK, reply.Code, reply.Body)
	require.Contains(t, reply.Body.String(), "ran on "+r.cfg.Queue+"/jobs")
}
