package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// job is a state whose Plan says where its run stops.
type job struct {
	Messages []llm.Message `json:"messages"`
	Plan     string        `json:"plan"`
	Note     string        `json:"note"`
	Decision decision      `json:"decision"`
	Receipt  string        `json:"receipt"`
}

type decision struct {
	Approve bool   `json:"approve"`
	Cents   int64  `json:"cents"`
	Reason  string `json:"reason"`
}

// desk is a store with a program's graph on it, and an operator's environment.
type desk struct {
	t        *testing.T
	location string
	env      map[string]string
	stdin    string
	store    checkpoint.Store
	graph    *graph.Graph[job]
	sends    atomic.Int64
	mended   atomic.Bool
}

func newDesk(t *testing.T, keys ...[]byte) *desk {
	return deskAt(t, filepath.Join(t.TempDir(), "belay.db"), keys...)
}

func deskAt(t *testing.T, location string, keys ...[]byte) *desk {
	d := &desk{t: t, location: location, env: map[string]string{storeVariable: location}}
	store, err := stores.Open(t.Context(), location)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	d.store, err = withKeys(store, keys)
	require.NoError(t, err)

	b := graph.New[job]("jobs")
	b.Node("greet", func(_ context.Context, j *job) error {
		j.Messages = append(j.Messages, llm.User("Hello "+j.Note), llm.Assistant("", llm.ToolCall{Name: "find", Arguments: `{"id":7}`}))
		return nil
	})
	b.Node("work", d.work)
	b.Edge(graph.Start, "greet")
	b.Edge("greet", "work")
	b.Edge("work", graph.End)
	d.graph, err = b.Compile(d.store)
	require.NoError(t, err)
	return d
}

func (d *desk) work(ctx context.Context, j *job) (err error) {
	switch j.Plan {
	case "ask":
		j.Decision, err = graph.Ask[decision](ctx, "refund", map[string]string{"note": j.Note})
	case "await":
		j.Receipt, err = graph.Await[string](ctx, "paid")
	case "fail":
		if !d.mended.Load() {
			err = errors.New("out of paper " + j.Note)
		}
	case "pay":
		j.Receipt, err = graph.Effect[string, string]{Name: "pay", Send: func(context.Context, string, string) (string, error) {
			if d.sends.Add(1); !d.mended.Load() {
				return "", errors.New("connection reset " + j.Note)
			}
			return "sent again", nil
		}}.Do(ctx, "once", j.Note)
	}
	return err
}

// start runs a thread until it stops, whatever stops it.
func (d *desk) start(thread, plan, note string, opts ...graph.RunOption) {
	snap, err := d.graph.Run(d.t.Context(), thread, func(j *job) { j.Plan, j.Note = plan, note }, opts...)
	require.NotEmpty(d.t, snap.Status, "%v", err)
}

// finish drives a thread as a worker would.
func (d *desk) finish(thread string) job {
	d.t.Helper()
	snap, err := d.graph.Drive(d.t.Context(), thread)
	require.NoError(d.t, err)
	require.Equal(d.t, graph.Done, snap.Status)
	return snap.State
}

func (d *desk) belay(args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	c := &cli{stdin: strings.NewReader(d.stdin), stdout: &out, stderr: &errs, getenv: func(name string) string { return d.env[name] }}
	code = c.run(d.t.Context(), args)
	return code, out.String(), errs.String()
}

func (d *desk) ok(args ...string) string {
	d.t.Helper()
	code, stdout, stderr := d.belay(args...)
	require.Equal(d.t, exitOK, code, "%q: %s", args, stderr)
	return stdout
}

func (d *desk) refused(want int, reason string, args ...string) {
	d.t.Helper()
	code, _, stderr := d.belay(args...)
	require.Equal(d.t, want, code, "%q: %s", args, stderr)
	require.Contains(d.t, stderr, reason, "%q", args)
}

func decoded[T any](d *desk, args ...string) (result T) {
	d.t.Helper()
	require.NoError(d.t, json.Unmarshal([]byte(d.ok(append(args, "--json")...)), &result))
	return result
}

func (d *desk) threads(args ...string) (ids []string) {
	d.t.Helper()
	for _, row := range decoded[[]threadRow](d, append([]string{"threads"}, args...)...) {
		ids = append(ids, row.Thread)
	}
	return ids
}
