package node_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

const refund8 = `{"order":8,"cents":500}`

var (
	confirm = llmtest.Text("confirm") // in a script, stands for the newest code's confirmation
	code    = regexp.MustCompile(`\{"code":"\w+"\}`)
)

// confirming is a model that gives these replies, one after another.
func confirming(replies ...llmtest.Reply) *llmtest.Model {
	next := llmtest.Sequence(replies...)
	return llmtest.NewModel(func(req llm.Request) llmtest.Reply {
		reply := next(req)
		for _, m := range slices.Backward(req.Messages) {
			if found := code.FindString(m.Content); found != "" && reply.Text == confirm.Text {
				return calls(node.ConfirmTool, found)
			}
		}
		return reply
	})
}

// outcomes returns how each call ended, with "ok" for a plain success.
func outcomes(snap graph.Snapshot[Case]) string {
	var kinds []string
	for _, m := range snap.State.Messages {
		if m.Outcome != nil {
			kinds = append(kinds, m.Outcome.Kind)
		} else if m.Role == llm.RoleTool {
			kinds = append(kinds, "ok")
		}
	}
	return strings.Join(kinds, " ")
}

// deploy replaces the rig's agent, on the same store.
func (r *rig) deploy(model llm.Model, tools ...node.Tool) {
	r.b = withHandoff(node.AgentConfig{Model: model, Tools: tools})
}

func (r *rig) needsPerson() bool {
	return len(must(r.graph().List(r.t.Context(), checkpoint.Query{Labels: map[string]string{"effects": "unknown"}}))) > 0
}

func TestAToolsOwnErrorLeavesItInDoubtWhateverItSays(t *testing.T) {
	for _, fault := range []error{
		errors.New("refund failed: 504"), errors.New("main.go:9: unexpected EOF"), errors.New("no such order"), errBusy,
		&resilience.Error{Class: resilience.ClassCircuitOpen, Err: errors.New("the mailer's circuit is open")},
	} {
		bubble(t, fault.Error(), func(t *testing.T) {
			s, backup, ask := failing(fault), failing(), calls("refund", refund7)
			r := agentRig(t, sequence(ask, done, ask, done, ask, done), s.tool("refund", node.Backup(backup.tool("other"))))
			snap := r.say("go")
			assert.Contains(t, results(snap)[0], fault.Error())
			assert.Contains(t, results(snap)[0], "may have taken effect")
			assert.False(t, r.needsPerson())

			snap = r.say("again")
			assert.Equal(t, "in_doubt held", outcomes(snap))
			assert.Contains(t, snap.Effects[0].Note, "resilience.Refused")
			assert.True(t, r.needsPerson())
			assert.Equal(t, 1, s.calls()+backup.calls())

			require.NoError(t, r.graph().Resolve(t.Context(), thread, snap.Effects[0].Key, graph.NotApplied()))
			assert.False(t, r.needsPerson())
			assert.Equal(t, "in_doubt held ok", outcomes(r.say("again")))
		})
	}
}

func TestDoubtEndsWithTheKeysLifetimeAndStopsNoDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ask := failing(errors.New("oops")), calls("refund", refund7)
		r := agentRig(t, sequence(ask, done, ask, done), s.tool("refund"))
		r.say("go")
		time.Sleep(24 * time.Hour)
		assert.Equal(t, "in_doubt ok", outcomes(r.say("again")))
		assert.NoError(t, r.graph().Delete(t.Context(), thread))
	})
}

func TestRemediesSettleAWriteInDoubt(t *testing.T) {
	check := func(found bool, settle time.Duration) node.ToolOption {
		return node.Check(func(context.Context, Refund) (string, bool, error) { return "found", found, nil }, settle)
	}
	typo := errors.New("no such order")
	for name, c := range map[string]struct {
		fault   error
		opt     node.ToolOption
		outcome string
		sends   int
	}{
		"found":                   {typo, check(true, 0), "ok", 1},
		"not found":               {typo, check(false, time.Second), "error", 1},
		"not found, and no proof": {typo, check(false, 0), "in_doubt", 1},
		"not found, transient":    {errBusy, check(false, time.Second), "ok", 2},
		"idempotent":              {typo, node.Idempotent(), "in_doubt", 1},
		"idempotent, transient":   {errBusy, node.Idempotent(), "ok", 2},
		"one request":             {typo, node.OneRequest(), "in_doubt", 1},
	} {
		bubble(t, name, func(t *testing.T) {
			s := failing(c.fault)
			assert.Equal(t, c.outcome, outcomes(agentRig(t, relay("refund", refund7), s.tool("refund", c.opt)).say("go")))
			assert.Equal(t, c.sends, s.calls())
		})
	}
}

// ownEffects is a tool that makes s's write through an effect, whose id is never the same.
func ownEffects(s *service, then *service) node.Tool {
	pay := graph.Effect[Refund, string]{Name: "pay", Send: func(ctx context.Context, _ string, r Refund) (string, error) { return s.serve(ctx, r) }}
	return node.NewTool("refund", "", func(ctx context.Context, r Refund) (string, error) {
		if _, err := pay.Do(ctx, fmt.Sprint(then.calls()), r); err != nil {
			return "", err
		}
		return then.serve(ctx, r)
	}, node.OwnEffects())
}

func TestOnlyAConfirmationRepeatsAStaleWrite(t *testing.T) {
	on, off := calls("refund", refund7), calls("refund", refund8)
	for name, tool := range map[string]func(*service) node.Tool{
		"plain":       func(s *service) node.Tool { return s.tool("refund") },
		"own effects": func(s *service) node.Tool { return ownEffects(s, failing()) },
	} {
		t.Run(name, func(t *testing.T) {
			s := failing()
			model := confirming(on, on, off, on, on, calls(node.ConfirmTool, `{"code":"guess"}`), confirm, confirm, off, confirm, done)
			snap := agentRig(t, model, tool(s)).say("go")
			assert.Equal(t, "ok already_done ok stale stale invalid ok already_done stale ok", outcomes(snap))
			assert.Equal(t, 4, s.calls())
			assert.Contains(t, results(snap)[1], "refunded 500 cents")
			assert.Len(t, model.Requests()[3].Tools, 1)
			assert.Len(t, model.Requests()[4].Tools, 2, "offered once a result needs it")
		})
	}
}

func TestAWriteInDoubtCanBeConfirmedOnceAnotherHasSucceeded(t *testing.T) {
	s, ask := failing(errors.New("add a card first")), calls("refund", refund7)
	model := confirming(ask, ask, calls("refund", refund8), ask, confirm, done)
	assert.Equal(t, "in_doubt held ok stale ok", outcomes(agentRig(t, model, s.tool("refund")).say("go")))
}

func TestAHalfDoneCallGoesOnWithoutRepeatingItsEffects(t *testing.T) {
	s, ask := failing(), calls("refund", refund7)
	snap := agentRig(t, sequence(ask, ask, done), ownEffects(s, failing(errors.New("no address")))).say("go")
	assert.Equal(t, "Error: no address\nThis part of it took effect: pay", results(snap)[0])
	assert.Equal(t, "error already_done", outcomes(snap))
	assert.Equal(t, 1, s.calls())
}

func TestARewordedCallIsDroppedIfTheUnknownOneWasApplied(t *testing.T) {
	for outcome, resolution := range map[string]graph.Resolution{"held": graph.Applied("paid"), "ok": graph.NotApplied()} {
		s := failing(errDown)
		r := agentRig(t, sequence(calls("refund", refund7), calls("refund", refund8), done), s.tool("refund"))
		_, _ = r.try("go")
		snap, _ := r.try("well?", graph.Supersede())
		require.NoError(t, r.graph().Resolve(t.Context(), thread, snap.Effects[0].Key, resolution))
		snap = r.resume()
		assert.Equal(t, outcome, strings.Fields(outcomes(snap))[1])
		assert.Contains(t, results(snap)[0], "Since then it has been settled")
		assert.Equal(t, outcome == "ok", s.calls() == 2)
	}
}

func TestTheWritesOfOneReplyRunInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []int64
		write := node.NewTool("write", "", func(_ context.Context, r Refund) (string, error) {
			time.Sleep(time.Duration(r.Cents) * time.Millisecond)
			order = append(order, r.Order)
			return "ok", nil
		}, node.NeedsApprovalIf(func(r Refund) bool { return r.Order == 2 }))
		reply := calls("write", `{"order":1,"cents":900}`, "write", `{"order":2,"cents":1}`, "write", `{"order":3,"cents":5}`, "write", `{"order":1,"cents":900}`)
		r := agentRig(t, scripted(reply, done), write)
		r.say("go")
		assert.Equal(t, "ok ok ok stale", outcomes(r.resume(graph.Answer("", approve))))
		assert.Equal(t, []int64{1, 3, 2}, order, "the one that waited stepped aside")
	})
}

func TestParallelAgentsMakeAnEqualWriteOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := failing()
		slow := node.NewTool("refund", "", func(ctx context.Context, r Refund) (string, error) { time.Sleep(time.Second); return s.serve(ctx, r) })
		worker := node.AgentTool("worker", "", child(t, node.AgentConfig{Model: relay("refund", refund7), Tools: []node.Tool{slow}}))
		agentRig(t, scripted(calls("worker", task, "worker", task), done), worker).say("go")
		assert.Equal(t, 1, s.calls())
	})
}

func TestADeployDoesNotRepeatAWrite(t *testing.T) {
	type reordered struct {
		Cents int   `json:"cents"`
		Order int64 `json:"order"`
	}
	type stricter struct {
		reordered
		Reason string `json:"reason"`
	}
	for name, tool := range map[string]node.Tool{
		"reordered": unreachable[reordered](t, "refund"),
		"stricter":  unreachable[stricter](t, "refund"),
		"renamed":   unreachable[Refund](t, "pay_back", node.Formerly("refund")),
	} {
		r := agentRig(t, scripted(calls("refund", refund7)), failing(errDown).tool("refund"))
		snap, _ := r.try("go")
		r.deploy(sequence(calls(tool.Spec().Name, refund7), done), tool)
		require.NoError(t, r.graph().Resolve(t.Context(), thread, snap.Effects[0].Key, graph.Applied("paid")))
		assert.Equal(t, "paid", results(r.resume())[0], name)
	}
}

func unreachable[In any](t *testing.T, name string, opts ...node.ToolOption) node.Tool {
	return node.NewTool(name, "", func(context.Context, In) (string, error) {
		t.Error("the write was sent again")
		return "", nil
	}, opts...)
}

func TestADecisionBindsWhateverIsDeployed(t *testing.T) {
	raised := node.NeedsApprovalIf(func(r Refund) bool { return r.Cents > 1000 })
	for deploy, opt := range map[string]node.ToolOption{"raised": raised, "removed": nil} {
		for result, decision := range map[string]*node.Decision{
			"Rejected: a reviewer": {},
			"Rejected: no one":     nil,
			"refunded 20 cents":    {Approve: true, Arguments: []byte(`{"order":7,"cents":"20"}`)},
		} {
			bubble(t, deploy+" "+result, func(t *testing.T) {
				s, ask := failing(), calls("refund", refund7)
				r := agentRig(t, scripted(ask), s.tool("refund", node.NeedsApproval(graph.Expires(time.Hour))))
				r.say("go")
				r.deploy(sequence(ask), s.tool("refund", opt))
				require.Equal(t, graph.Waiting, r.resume().Status)
				if decision != nil {
					require.NoError(t, graph.Open(r.store).Answer(t.Context(), thread, "", *decision))
				}
				time.Sleep(time.Hour)
				snap := r.resume()
				assert.True(t, strings.HasPrefix(results(snap)[0], result), results(snap)[0])
				assert.Equal(t, graph.Waiting, snap.Status, "asking again does not get round the person")
				assert.Len(t, snap.Effects, s.calls())
			})
		}
	}
}

type vetted struct {
	Cents int  `json:"cents"`
	Rush  bool `json:"rush,omitempty"`
}

func (v vetted) Validate() error {
	if v.Cents == 13 {
		return errors.New("unlucky")
	}
	return nil
}

func TestAnEditIsReadAsTypedAndAskedAgainIfTheTypeRefusesIt(t *testing.T) {
	tool := node.NewTool("refund", "", func(_ context.Context, v vetted) (vetted, error) { return v, nil },
		node.NeedsApprovalWhen(func(ctx context.Context, _ vetted) (bool, error) {
			c, _ := node.StateOf[Case](ctx)
			return c.Messages[0].Content == "careful", nil
		}))
	assert.Equal(t, graph.Done, agentRig(t, relay("refund", `{"cents":5}`), tool).say("go").Status)

	r := agentRig(t, relay("refund", `{"cents":5}`), tool)
	r.say("careful")
	edit := func(text string) graph.RunOption {
		return graph.Answer("", node.Decision{Approve: true, Arguments: []byte(text)})
	}
	for _, bad := range []string{`45000`, `"$450"`, `{"cents":"$450"}`, `{"cents":null}`, `{"cents":1,"extra":1}`} {
		_, err := r.graph().Resume(t.Context(), thread, edit(bad))
		assert.ErrorIs(t, err, checkpoint.ErrInvalid, bad)
	}
	request, _ := node.ApprovalOf(r.resume(edit(`{"cents":13}`)).Questions[0])
	assert.Equal(t, "unlucky", request.Problem)
	assert.Contains(t, results(r.resume(edit(`{"cents":" 2000 ","rush":null}`)))[0], `{"cents":2000}`)
}

func TestOneUsersCredentialsDoNotOpenTheBreaker(t *testing.T) {
	s := failing(slices.Repeat([]error{resilience.HTTPError(&http.Response{StatusCode: http.StatusUnauthorized})}, 10)...)
	g := agentRig(t, relay("find", refund7), s.tool("find", node.ReadOnly())).graph()
	for i := range 10 {
		must(g.Run(t.Context(), fmt.Sprint(i), say("go")))
	}
	assert.Equal(t, []string{"refunded 500 cents"}, results(must(g.Run(t.Context(), "other", say("go")))))
}

func TestChangingWhatStateOfReturnsChangesNothing(t *testing.T) {
	tool := node.NewTool("find", "", func(ctx context.Context, _ Refund) (string, error) {
		c, _ := node.StateOf[Case](ctx)
		c.Messages[0].Content = "changed"
		return "ok", nil
	}, node.ReadOnly())
	assert.Equal(t, "go", agentRig(t, relay("find", refund7), tool).say("go").State.Messages[0].Content)
}

func TestARetryAfterATurnWithNoWholeAnswerRepeatsNoWrite(t *testing.T) {
	ask, down, empty := calls("refund", refund7), llmtest.Reply{Err: errors.New("down")}, llmtest.Text("")
	for name, c := range map[string]struct {
		cfg node.AgentConfig
		end []llmtest.Reply
	}{
		"apology":     {end: []llmtest.Reply{empty, empty, empty}},
		"cut off":     {end: []llmtest.Reply{{Text: "I ha", Finish: llm.FinishLength}}},
		"fixed reply": {node.AgentConfig{FixedReply: "Try again."}, []llmtest.Reply{down}},
		"handoff":     {node.AgentConfig{Handoff: "human"}, []llmtest.Reply{down}},
	} {
		t.Run(name, func(t *testing.T) {
			s := failing()
			c.cfg.Tools = []node.Tool{s.tool("refund")}
			c.cfg.Model = confirming(slices.Concat([]llmtest.Reply{ask}, c.end, []llmtest.Reply{ask, done})...)
			r := agentRig(t, c.cfg.Model)
			r.b = withHandoff(c.cfg)
			r.say("refund me")
			assert.Equal(t, "ok stale", outcomes(r.say("refund me")))
			assert.Equal(t, 1, s.calls())
		})
	}
}
