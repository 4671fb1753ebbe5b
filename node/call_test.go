package node_test

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// relay calls a tool and then repeats its result, or apologises.
func relay(name, arguments string) *llmtest.Model {
	return llmtest.NewModel(func(req llm.Request) llmtest.Reply {
		switch last := req.Messages[len(req.Messages)-1]; {
		case last.Role != llm.RoleTool:
			return llmtest.Call(name, arguments)
		case last.IsError:
			return llmtest.Text("Sorry. " + last.Content)
		default:
			return llmtest.Text(last.Content)
		}
	})
}

func TestOnlyOutagesAreRetried(t *testing.T) {
	type sum struct{ A, B, Divisor int }
	type search struct{ Keyword string }
	for _, c := range []struct {
		name, tool, arguments string
		timeouts, attempts    int
		answer                string
	}{
		{"two timeouts, then a result", "search", `{"Keyword":"returns"}`, 2, 3, "^30 days$"},
		{"a product", "calculate", `{"A":128,"B":32,"Divisor":1}`, 0, 1, "^4096$"},
		{"a division by zero", "calculate", `{"A":10,"B":1,"Divisor":0}`, 0, 1, "^Sorry. Error: cannot divide by zero$"},
		{"an empty keyword", "search", `{"Keyword":""}`, 0, 1, "^Sorry. Error: the keyword is empty$"},
		{"three timeouts", "search", `{"Keyword":"returns"}`, 3, 3, "^Sorry. Unavailable: [^0-9]*$"},
	} {
		bubble(t, c.name, func(t *testing.T) {
			attempts := 0
			r := agentRig(t, relay(c.tool, c.arguments),
				node.NewTool("search", "", func(ctx context.Context, s search) (string, error) {
					if attempts++; attempts <= c.timeouts {
						<-ctx.Done()
						return "", ctx.Err()
					} else if s.Keyword == "" {
						return "", errors.New("the keyword is empty")
					}
					return "30 days", nil
				}, node.ReadOnly()),
				node.NewTool("calculate", "", func(_ context.Context, s sum) (int, error) {
					if attempts++; s.Divisor == 0 {
						return 0, errors.New("cannot divide by zero")
					}
					return s.A * s.B / s.Divisor, nil
				}, node.ReadOnly()))
			snap := r.say("go")
			assert.Regexp(t, c.answer, snap.State.Last().Text())
			assert.Equal(t, c.attempts, attempts)
			assert.Len(t, snap.State.Messages, 4, "the model sees one result")
			require.Len(t, data[node.ToolCalled](r), 1)
			assert.Equal(t, c.attempts, data[node.ToolCalled](r)[0].Attempts)
		})
	}
}

func TestToolDefaultsAndRetryHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hooked []int
		hook := node.Retry(resilience.Retry{Before: func(_ context.Context, attempt int, _ error) { hooked = append(hooked, attempt) }})
		r := agentRig(t, relay("find", refund7), failing(errHang, errDown).tool("find", node.ReadOnly(), hook))
		r.say("go")
		assert.Equal(t, []int{2, 3}, hooked)

		var waits []time.Duration
		var timeout *graph.TimeoutError
		for _, e := range r.events {
			switch e.Kind {
			case graph.Retrying:
				waits = append(waits, e.Wait)
			case graph.TimedOut:
				require.ErrorAs(t, e.Err, &timeout)
			}
		}
		require.Len(t, waits, 2)
		assert.InDelta(t, 0.75, waits[0].Seconds(), 0.25)
		assert.InDelta(t, 1.25, waits[1].Seconds(), 0.25)
		assert.Equal(t, 30*time.Second, timeout.After)
		assert.Regexp(t, `messages="2", last_message="reply-\w+"`, timeout.Error())
	})
}

func TestWriteWithUnknownOutcomeBlocks(t *testing.T) {
	for name, fault := range map[string]error{
		"timeout": errHang, "panic": errPanic, "5xx": errDown,
		"cut reply":        fmt.Errorf("reading: %w", io.ErrUnexpectedEOF),
		"transport":        &url.Error{Op: "Post", Err: errors.New("malformed HTTP response")},
		"bad connection":   fmt.Errorf("inserting: %w", driver.ErrBadConn),
		"cancelled inside": context.Canceled,
	} {
		bubble(t, name, func(t *testing.T) {
			s, backup := failing(fault), failing()
			r := agentRig(t, relay("refund", refund7), s.tool("refund", node.Backup(backup.tool("other"))))
			snap, err := r.try("go")
			require.ErrorIs(t, err, graph.ErrOutcomeUnknown)
			assert.Equal(t, graph.Blocked, snap.Status)
			assert.Equal(t, node.ToolUnknown, data[node.ToolCalled](r)[0].Outcome)
			assert.JSONEq(t, refund7, string(snap.Effects[0].Input))

			require.NoError(t, r.graph().Resolve(t.Context(), thread, snap.Effects[0].Key, graph.Applied(Order{Status: "refunded"})))
			assert.Equal(t, []string{`{"status":"refunded"}`}, results(r.resume()))
			assert.Equal(t, 1, s.calls()+backup.calls())
		})
	}
}

func TestWriteIsSentAgainOnlyWhereSafe(t *testing.T) {
	notFound := node.Check(func(context.Context, Refund) (string, bool, error) { return "", false, nil }, time.Second)
	for name, c := range map[string]struct {
		fault error
		opt   node.ToolOption
	}{"turned away": {errBusy, node.OneRequest()}, "idempotent": {errHang, node.Idempotent()}, "checked": {errDown, notFound}} {
		bubble(t, name, func(t *testing.T) {
			s, keys := failing(c.fault), map[string]bool{}
			tool := node.NewTool("refund", "", func(ctx context.Context, r Refund) (string, error) {
				keys[graph.IdempotencyKey(ctx)] = true
				return s.serve(ctx, r)
			}, c.opt)
			assert.Equal(t, []string{"refunded 500 cents"}, results(agentRig(t, relay("refund", refund7), tool).say("go")))
			assert.Equal(t, 2, s.calls())
			assert.Len(t, keys, 1)
		})
	}
}

func TestRefusedWriteIsNeverAlreadyDone(t *testing.T) {
	_, missing := os.Open(filepath.Join(t.TempDir(), "none"))
	for _, fault := range []error{errors.New("the card has expired"), missing} {
		s, ask := failing(resilience.Refused(fault)), calls("refund", refund7)
		r := agentRig(t, scripted(calls("refund", refund7, "refund", refund7), ask, done), s.tool("refund"))
		snap := r.say("go", graph.BreakAfter(node.ToolsNode))
		assert.Equal(t, graph.EffectFailed, snap.Effects[0].Status)
		text := "Refused: " + fault.Error()
		assert.Equal(t, []string{text, text, "refunded 500 cents"}, results(r.resume(graph.BreakAfter())))
		assert.Equal(t, 2, s.calls())
	}
}

func TestEqualWriteIsNotRepeatedInATurn(t *testing.T) {
	script := []llmtest.Reply{
		calls("mirror", `{"id":2}`, "mirror", `{"id":1}`, "mirror", `{ "id": 1.0 }`), calls("mirror", `{"note":"","id":1}`), done,
		calls("mirror", `{"id":1}`), done,
	}
	r := agentRig(t, scripted(script...), mirror())
	snap := r.say("go")
	again := `Already done in this turn, and not repeated. The result was: {"id":1}`
	assert.Equal(t, []string{`{"id":2}`, `{"id":1}`, again, again}, results(snap))
	assert.Len(t, snap.Effects, 2)
	assert.Len(t, r.say("once more").Effects, 3, "a new turn may repeat it")

	assert.Len(t, agentRig(t, scripted(script...), mirror(node.Repeatable())).say("go").Effects, 4)
}

func TestForkRepeatsAWriteOnlyWithConsent(t *testing.T) {
	s := failing()
	r := agentRig(t, relay("refund", refund7), s.tool("refund"))
	before := r.say("go", graph.BreakBefore(node.ToolsNode)).Checkpoint
	r.resume()
	_, err := r.graph().Fork(t.Context(), thread, before, nil)
	require.ErrorIs(t, err, graph.ErrWouldRepeat)
	_, err = r.graph().Fork(t.Context(), thread, before, nil, graph.RepeatEffects())
	require.NoError(t, err)
	assert.Equal(t, []string{"refunded 500 cents"}, results(r.resume()))
	assert.Equal(t, 2, s.calls())
}

func TestAskingAgainCannotRepeatAnUnknownWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, visible, ask := failing(errDown), false, calls("refund", refund7)
		check := node.Check(func(context.Context, Refund) (string, bool, error) { return "found", visible, nil }, 0)
		model := sequence(ask, ask, calls("refund", `{"order":7,"cents":501}`), ask, ask, done)
		r := configRig(t, node.AgentConfig{Model: model, Tools: []node.Tool{s.tool("refund", check)}, Handoff: "person"})
		for range 3 {
			snap := r.say("refund")
			assert.Contains(t, snap.State.Last().Text(), "outcome unknown")
		}
		visible = true
		got := results(r.say("refund"))
		assert.Contains(t, got[0], "may have taken effect")
		assert.Contains(t, got[1], "may have taken effect")
		assert.Contains(t, got[2], "did not take effect")
		assert.Contains(t, got[3], "The result was: found")
		assert.Contains(t, got[4], "The result was: found")
		assert.Equal(t, 1, s.calls())
	})
}

func TestBackupTakesOverAndItsWriteCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		primary, backup, ask := failing(errBusy, errBusy, errBusy), failing(), calls("refund", refund7)
		got := results(agentRig(t, scripted(ask, ask, done), primary.tool("refund", node.OneRequest(), node.Backup(backup.tool("other")))).say("go"))
		assert.Equal(t, "refunded 500 cents", got[0])
		assert.Contains(t, got[1], "Already done", "though the primary has recovered")
		assert.Equal(t, [2]int{3, 1}, [2]int{primary.calls(), backup.calls()})

		primary, backup = failing(errors.New("no such order")), failing()
		agentRig(t, scripted(ask, done), primary.tool("refund", node.Backup(backup.tool("other")))).say("go")
		assert.Zero(t, backup.calls(), "an answer is not an outage")
	})
}

func TestToolBreakerCountsOutagesAndNotAnswers(t *testing.T) {
	for fault, want := range map[error]int{errDown: 5, errors.New("no such order"): 10} {
		synctest.Test(t, func(t *testing.T) {
			s := failing(slices.Repeat([]error{fault}, 100)...)
			g := agentRig(t, relay("find", refund7), s.tool("find", node.ReadOnly())).graph()
			for i := range 10 {
				snap, err := g.Run(t.Context(), fmt.Sprint(i), say("go"))
				require.NoError(t, err)
				assert.Contains(t, snap.State.Last().Text(), "Sorry.")
			}
			assert.Equal(t, want, s.calls())
		})
	}
}

func TestLogShowsSizesAndNoValues(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	model := scripted(calls("mirror", `{"id":1,"note":"secret"}`, "mirror", `{"id":"secret"}`), llmtest.Text("secret"))
	configRig(t, node.AgentConfig{Model: model, Tools: []node.Tool{mirror()}}, graph.Listen(graph.Log(logger))).say("secret")
	for _, want := range []string{"tool=mirror", "argument_bytes.note=8", "class=invalid_request", "attempts=1", "model=scripted", "finish=stop"} {
		assert.Contains(t, log.String(), want)
	}
	assert.NotContains(t, log.String(), "secret")
}
