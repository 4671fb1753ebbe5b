package node_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
)

func (r *rig) steer(text string) {
	_, err := r.graph().Enqueue(r.t.Context(), thread, say(text), graph.Steer())
	assert.NoError(r.t, err)
	synctest.Wait()
}

// outline returns the text of each user message, and the role of any other.
func outline(messages []llm.Message) (out []string) {
	for _, m := range messages {
		if m.Role == llm.RoleUser {
			out = append(out, m.Content)
		} else {
			out = append(out, string(m.Role))
		}
	}
	return out
}

func TestSteeringNeverComesBetweenACallAndItsResult(t *testing.T) {
	for _, during := range []string{"model", "tool", "approval"} {
		bubble(t, during, func(t *testing.T) {
			var r *rig
			model := llmtest.NewModel(func(req llm.Request) llmtest.Reply {
				if len(req.Messages) > 1 {
					return done
				}
				if during == "model" {
					r.steer("also")
				}
				return calls("look", "{}")
			})
			r = agentRig(t, model, node.NewTool("look", "", func(ctx context.Context, _ struct{}) (string, error) {
				switch during {
				case "tool":
					r.steer("also")
				case "approval":
					return graph.Ask[string](ctx, "may I", nil)
				}
				return "seen", nil
			}, node.OwnEffects()))
			if r.say("go").Status == graph.Waiting {
				r.steer("also")
				require.Len(t, r.resume().Questions, 1, "steering answers nothing")
				r.resume(graph.Answer("", "yes"))
			}
			assert.Equal(t, []string{"go", "assistant", "tool", "also"}, outline(lastRequest(model).Messages))
		})
	}
}

func TestSteeringPassesTheInputGuards(t *testing.T) {
	for name, before := range map[string]string{"in the model node": "", "in a node of their own": "before"} {
		bubble(t, name, func(t *testing.T) {
			var r *rig
			model := sequence(calls("look", "{}"), done)
			look := node.NewTool("look", "", func(context.Context, struct{}) (string, error) {
				r.steer("casino")
				r.steer("also")
				return "seen", nil
			}, node.OwnEffects())
			r = configRig(t, node.AgentConfig{Model: model, Tools: []node.Tool{look}, Before: before, InputGuards: []node.Guard{node.BlockWords("casino")}})
			if before != "" {
				r.b.Node(before, func(context.Context, *Case) error { return nil })
				r.b.Edge(before, node.ModelNode)
			}
			snap := r.say("go")
			assert.Equal(t, []string{"go", "assistant", "tool", "also"}, outline(lastRequest(model).Messages))
			assert.NotContains(t, outline(snap.State.Messages), "casino")
		})
	}
}

func TestSteeringDuringTheLastReplyBeginsTheNextTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = agentRig(t, llmtest.NewModel(func(req llm.Request) llmtest.Reply {
			if len(req.Messages) == 1 {
				r.steer("also")
			}
			return done
		}))
		assert.Equal(t, []string{"go", "assistant"}, outline(r.say("go").State.Messages))
		snap, err := r.graph().Drive(t.Context(), thread)
		require.NoError(t, err)
		assert.Equal(t, []string{"go", "assistant", "also", "assistant"}, outline(snap.State.Messages))
	})
}

func TestWriteRepeatedAfterSteeringIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		var sent int
		refund := node.NewTool("refund", "", func(ctx context.Context, in Refund) (string, error) {
			sent++
			r.steer("and again")
			return refundOrder(ctx, in)
		})
		r = agentRig(t, sequence(calls("refund", refund7), calls("refund", refund7), done), refund)
		assert.Contains(t, results(r.say("go"))[1], node.ConfirmTool)
		assert.Equal(t, 1, sent)
	})
}

func TestToolAwaitsASignalThatACancelledTurnHadTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settle := node.NewTool("settle", "", func(ctx context.Context, _ struct{}) (string, error) {
			first, err := graph.Await[string](ctx, "paid")
			if err != nil {
				return "", err
			}
			second, err := graph.Await[string](ctx, "paid")
			return first + second, err
		}, node.OwnEffects())
		r := agentRig(t, sequence(calls("settle", "{}"), calls("settle", "{}"), done), settle)
		g := r.graph()
		require.NoError(t, g.Signal(t.Context(), thread, "paid", "a"))
		assert.Equal(t, []string{"paid"}, r.say("go").Awaiting)
		require.NoError(t, g.Cancel(t.Context(), thread))
		assert.Equal(t, []string{"paid"}, r.say("again").Awaiting)
		require.NoError(t, g.Signal(t.Context(), thread, "paid", "b"))
		assert.Equal(t, "ab", results(r.resume())[1])
		mail, err := g.Mail(t.Context(), thread)
		require.NoError(t, err)
		assert.Empty(t, mail)
	})
}

func TestRefusedSteeringReachesNoModelAfterAnOutageOrAFork(t *testing.T) {
	for _, then := range []string{"outage", "fork"} {
		bubble(t, then, func(t *testing.T) {
			var r *rig
			down := then == "outage"
			model := llmtest.NewModel(func(req llm.Request) llmtest.Reply {
				assert.NotContains(t, outline(req.Messages), "casino")
				if down {
					return llmtest.Reply{Err: errDown}
				}
				return done
			})
			r = configRig(t, node.AgentConfig{Model: model, Before: "before", FixedReply: "Sorry.", InputGuards: []node.Guard{node.BlockWords("casino")}})
			r.b.Node("before", func(_ context.Context, c *Case) error {
				if len(c.Messages) == 1 {
					r.steer("casino")
					r.steer("also")
				}
				return nil
			})
			r.b.Edge("before", node.ModelNode)
			r.say("go")
			down = false
			if then == "fork" {
				history, err := r.graph().History(t.Context(), thread, graph.Page{Limit: 2})
				require.NoError(t, err)
				_, err = r.graph().Fork(t.Context(), thread, history[1].ID, nil)
				require.NoError(t, err)
				r.resume()
			}
			assert.NotContains(t, outline(r.say("next").State.Messages), "casino")
		})
	}
}
