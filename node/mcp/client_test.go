package mcp_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/node/mcp"
)

// inDoubt follows the error of a write that may have been applied.
const inDoubt = "\nThe call may have taken effect all the same. If this error leaves that open, find out before you try it in another way."

// overEachTransport runs test with a fresh server of each kind.
func overEachTransport(t *testing.T, test func(*testing.T, journal, mcp.Config)) {
	t.Run("stdio", func(t *testing.T) {
		j := journal(t.TempDir())
		test(t, j, j.command(t))
	})
	for name, opts := range map[string]sdk.StreamableHTTPOptions{
		"http sessions": {}, "http stateless": {Stateless: true, PropagateRequestCancellation: true}, "http json": {JSONResponse: true},
	} {
		t.Run(name, func(t *testing.T) {
			j := journal(t.TempDir())
			test(t, j, newSite(t, j, opts).config())
		})
	}
}

func TestServerDyingInMidCallLeavesAWriteUnknown(t *testing.T) {
	for _, tool := range []string{"pay", "read", "set"} { // hints count for nothing by default
		overEachTransport(t, func(t *testing.T, j journal, cfg mcp.Config) {
			client := connect(t, cfg)
			_, snap, err := play(t, client, then(tool, "die"))
			require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
			assert.Equal(t, graph.Blocked, snap.Status)
			assert.Len(t, j.calls(tool), 1)

			results, _, err := play(t, client, then("a_b", ""))
			require.NoError(t, err)
			assert.Equal(t, []string{"ok"}, results, "another thread finds a new server")
		})
	}
}

func TestTrustedToolIsRetriedOnAFreshConnection(t *testing.T) {
	for tool, effects := range map[string]int{"read": 0, "set": 1} {
		overEachTransport(t, func(t *testing.T, j journal, cfg mcp.Config) {
			cfg.TrustHints = true
			results, snap, err := play(t, connect(t, cfg), then(tool, "die"))
			require.NoError(t, err)
			assert.Equal(t, []string{"ok"}, results)
			assert.Len(t, snap.Effects, effects)
			calls := j.calls(tool)
			require.Len(t, calls, 2)
			assert.Equal(t, cfg.URL == "", calls[0] != calls[1], "a command runs as a new process")
		})
	}
}

func TestStuckServerIsReplacedAfterATimeout(t *testing.T) {
	j := journal(t.TempDir())
	cfg := j.command(t)
	cfg.TrustHints, cfg.Options = true, map[string][]node.ToolOption{"read": {node.Timeout(2 * time.Second)}}
	results, _, err := play(t, connect(t, cfg), then("read", "hang"))
	require.NoError(t, err)
	assert.Equal(t, []string{"ok"}, results)
	assert.NotEqual(t, j.calls("read")[0], j.calls("read")[1])
}

func TestServersAnswerDecidesTheOutcome(t *testing.T) {
	for fault, want := range map[string]struct {
		status  graph.EffectStatus
		results []string
	}{
		"refuse":     {graph.EffectInDoubt, []string{"Error: the card has expired" + inDoubt}},
		"invalid":    {graph.EffectFailed, []string{"Refused: no such account"}},
		"internal":   {graph.EffectUnknown, nil},
		"huge":       {graph.EffectUnknown, nil},
		"image":      {graph.EffectSucceeded, []string{"see\n[image/png, 3 bytes, not shown]"}},
		"structured": {graph.EffectSucceeded, []string{`{"id":9007199254740993}`}},
	} {
		t.Run(fault, func(t *testing.T) {
			overEachTransport(t, func(t *testing.T, j journal, cfg mcp.Config) {
				results, snap, _ := play(t, connect(t, cfg), then("pay", fault))
				assert.Equal(t, want.results, results)
				assert.Equal(t, want.status, snap.Effects[0].Status)
				assert.Len(t, j.calls("pay"), 1)
			})
		})
	}
}

func TestArgumentsKeepEveryDigit(t *testing.T) {
	const args = `{"id":9007199254740993,"then":"echo"}`
	results, _, err := play(t, connect(t, journal(t.TempDir()).command(t)), llmtest.Call("pay", args))
	require.NoError(t, err)
	assert.Equal(t, []string{args}, results)
}

func TestCommandDoesNotInheritSecrets(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "secret")
	t.Setenv("TZ", "UTC")
	cfg := journal(t.TempDir()).command(t)
	cfg.Env = append(cfg.Env, "GIVEN=yes")
	env := func(name string) llmtest.Reply { return llmtest.Call("read", fmt.Sprintf(`{"env":%q}`, name)) }
	results, _, err := play(t, connect(t, cfg), env("OPENAI_API_KEY"), env("TZ"), env("GIVEN"))
	require.NoError(t, err)
	assert.Equal(t, []string{"ok", "okUTC", "okyes"}, results)
}

func TestNamesAreSelectedPrefixedAndKeptApart(t *testing.T) {
	j := journal(t.TempDir())
	cfg := j.command(t)
	cfg.Prefix, cfg.Only = "x_", []string{"a.b", "a_b"}
	client := connect(t, cfg)
	tools := client.Tools()
	require.Len(t, tools, 2)
	assert.Regexp(t, `^x_a_b_[0-9a-f]{8}$`, tools[0].Spec().Name)
	assert.Equal(t, "x_a_b", tools[1].Spec().Name)
	_, _, err := play(t, client, then(tools[0].Spec().Name, ""))
	require.NoError(t, err)
	assert.Len(t, j.calls("a.b"), 1)
}

func TestApprovalComesBeforeTheCall(t *testing.T) {
	j := journal(t.TempDir())
	cfg := j.command(t)
	cfg.Options = map[string][]node.ToolOption{"pay": {node.NeedsApproval()}}
	_, snap, err := play(t, connect(t, cfg), then("pay", ""))
	require.NoError(t, err)
	assert.Equal(t, graph.Waiting, snap.Status)
	assert.Empty(t, j.calls("pay"))
}

func TestConnectNamesWhatIsWrong(t *testing.T) {
	good := journal(t.TempDir()).command(t)
	for want, cfg := range map[string]mcp.Config{
		"set one of":                       {},
		"http://":                          {URL: "127.0.0.1:1"},
		"Env is not":                       {Command: good.Command, Env: []string{"TOKEN"}},
		"no such file":                     {Command: []string{t.TempDir() + "/absent"}},
		`no tool "pya"`:                    {Command: good.Command, Env: good.Env, Options: map[string][]node.ToolOption{"pya": {node.NeedsApproval()}}},
		"the token [redacted] has expired": {Command: good.Command, Env: []string{"FIXTURE_TOKEN=a-long-secret"}},
	} {
		_, err := mcp.Connect(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestConnectionOutlivesItsContextAndIsSharedByThreads(t *testing.T) {
	j := journal(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	client, err := mcp.Connect(ctx, j.command(t))
	require.NoError(t, err)
	cancel()
	var threads sync.WaitGroup
	for range 20 {
		threads.Go(func() {
			results, _, _ := play(t, client, then("pay", ""))
			assert.Equal(t, []string{"ok"}, results)
		})
	}
	threads.Wait()
	calls := j.calls("pay")
	assert.Equal(t, slices.Repeat(calls[:1], 20), calls)

	require.NoError(t, client.Close())
	_, snap, err := play(t, client, then("pay", ""))
	require.NoError(t, err)
	assert.Equal(t, graph.EffectFailed, snap.Effects[0].Status)
	assert.Len(t, j.calls("pay"), 20)
}

func TestCloseEndsACallInFlightAsUnknown(t *testing.T) {
	j := journal(t.TempDir())
	client, ended := connect(t, j.command(t)), make(chan error)
	go func() {
		_, _, err := play(t, client, then("pay", "hang"))
		ended <- err
	}()
	require.Eventually(t, func() bool { return len(j.calls("pay")) == 1 }, time.Minute, 5*time.Millisecond)
	require.NoError(t, client.Close())
	require.ErrorIs(t, <-ended, graph.ErrOutcomeUnknown)
}

func TestCrashesNeverRepeatAWrite(t *testing.T) {
	j := journal(t.TempDir())
	cfg := j.command(t)
	cfg.TrustHints = true
	client := connect(t, cfg)
	graphtest.Crashes(t, func() graphtest.Case[node.AgentState] {
		before := len(j.calls("pay"))
		return graphtest.Case[node.AgentState]{
			Builder: agent(client, then("read", ""), then("pay", ""), then("set", "")),
			Input:   ask,
			Check: func(graph.Snapshot[node.AgentState]) error {
				if n := len(j.calls("pay")) - before; n != 1 {
					return fmt.Errorf("paid %d times", n)
				}
				return nil
			},
		}
	})
}
