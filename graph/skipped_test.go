package graph_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func approval(ctx context.Context, _ *doc) error {
	return errOf(graph.Ask[bool](ctx, "approve", 7, graph.Expires(time.Hour)))
}

func TestDeployCannotGoRoundADecision(t *testing.T) {
	for place, in := range places {
		for _, decision := range []string{"rejected", "expired"} {
			t.Run(decision+" "+place, func(t *testing.T) {
				bubble(t, func(w *world) {
					pay := doing(w.effect("refund", nil))
					old := w.compile(single(then(in(w, approval), pay)))
					w.is(graph.Waiting)(old.Run(w.ctx, "t", nil))
					if decision == "rejected" {
						require.NoError(w, old.Answer(w.ctx, "t", "", false))
					}
					pass(time.Hour)

					swallows := func(ctx context.Context, d *doc) error { _ = pay(ctx, d); return nil }
					for _, node := range []graph.NodeFunc[doc]{pay, swallows, nothing[doc]} {
						b := single(node, graph.Fallback("backup"))
						b.Node("backup", pay)
						b.Edge("backup", graph.End)
						snap := w.fails(graph.Failed, graph.ErrMismatch)(w.compile(b).Resume(w.ctx, "t"))
						assert.ErrorContains(w, snap.Failure, `question "approve"`)
					}
					assert.Zero(w, w.hits("refund"))
					assert.NotErrorIs(w, errOf(old.Resume(w.ctx, "t")), graph.ErrMismatch, "the old code goes on")
				})
			})
		}
	}
}

func TestDeployCannotGoRoundAnOpenQuestion(t *testing.T) {
	bubble(t, func(w *world) {
		w.is(graph.Waiting)(w.compile(single(approval)).Run(w.ctx, "t", nil))
		w.is(graph.Waiting)(w.compile(single(doing(w.effect("refund", nil)))).Resume(w.ctx, "t"))
		assert.Zero(w, w.hits("refund"))
	})
}

func TestIDOrNameThatChangesBetweenAttemptsIsAMismatch(t *testing.T) {
	for changed, names := range map[string][]string{"id": {`(id "1")`, `(id "2")`}, "name": {`"refund 1"`, `"refund 2"`}} {
		bubble(t, func(w *world) {
			e := w.effect("refund", nil)
			snap := w.fails(graph.Failed, graph.ErrMismatch)(w.compile(single(func(ctx context.Context, _ *doc) error {
				id := fmt.Sprint(w.hit("n"))
				if changed == "name" {
					e.Name, id = "refund "+id, ""
				}
				return errors.Join(errOf(e.Do(ctx, id, 7)), errFlaky)
			}, retry3)).Run(w.ctx, "t", nil))
			assert.Equal(w, 1, w.hits("refund"))
			for _, name := range names {
				assert.ErrorContains(w, snap.Failure, name)
			}
		})
	}
}

func TestGoroutinesOfANodeMayChangeTheirOrder(t *testing.T) {
	bubble(t, func(w *world) {
		refund := w.effect("refund", nil)
		w.is(graph.Done)(w.compile(single(func(ctx context.Context, _ *doc) error {
			if w.hit("n") == 1 {
				return errors.Join(errOf(refund.Do(ctx, "a", 7)), errFlaky)
			}
			var wg sync.WaitGroup
			var errA, errB error
			wg.Go(func() { _, errB = refund.Do(ctx, "b", 7) })
			<-time.After(10 * time.Millisecond)
			_, errA = refund.Do(ctx, "a", 7)
			wg.Wait()
			return errors.Join(errA, errB)
		}, retry3)).Run(w.ctx, "t", nil))
		assert.Equal(w, 2, w.hits("refund"))
	})
}

func TestPayloadLetsANewRuleReadAnOldDecision(t *testing.T) {
	bubble(t, func(w *world) {
		limited := func(limit int) *graph.Graph[doc] {
			return w.compile(single(func(ctx context.Context, d *doc) error {
				shown, asked := graph.Payload(ctx, "approve")
				d.A = string(shown)
				if !asked && limit > 50 {
					return nil
				}
				ok, err := graph.Ask[bool](ctx, "approve", 50)
				d.B = fmt.Sprint(ok)
				return err
			}))
		}
		w.is(graph.Waiting)(limited(10).Run(w.ctx, "t", nil))
		snap := w.is(graph.Done)(limited(100).Resume(w.ctx, "t", graph.Answer("", false)))
		assert.Equal(w, doc{A: "50", B: "false"}, snap.State)
		assert.Zero(w, w.is(graph.Done)(limited(100).Run(w.ctx, "u", nil)).State)
	})
}

func TestAnswerThatDoesNotFitItsFieldLeavesTheQuestionOpen(t *testing.T) {
	type decision struct {
		Edit json.RawMessage `json:"edit,omitempty"`
	}
	schema := json.RawMessage(`{"type":"object","properties":{"cents":{"type":"integer","maximum":5000}},"required":["cents"]}`)
	for _, good := range []string{`{"edit":{"cents":20}}`, `{"edit":{"cents":"20"}}`, `{"edit":null}`, `{}`} {
		bubble(t, func(w *world) {
			g := w.compile(single(func(ctx context.Context, _ *doc) error {
				return errOf(graph.Ask[decision](ctx, "approve", nil, graph.Field("edit", schema)))
			}))
			q := w.is(graph.Waiting)(g.Run(w.ctx, "t", nil)).Questions[0]
			assert.JSONEq(w, string(schema), string(q.Fields["edit"]))
			for _, bad := range []string{`{"edit":{"cents":"lots"}}`, `{"edit":{"cents":"9000"}}`, `{"edit":{}}`} {
				err := g.Answer(w.ctx, "t", q.ID, json.RawMessage(bad))
				require.ErrorIs(w, err, checkpoint.ErrInvalid, bad)
				assert.ErrorContains(w, err, "cents")
				w.fails(graph.Waiting, checkpoint.ErrInvalid)(g.Resume(w.ctx, "t", graph.Answer(q.ID, json.RawMessage(bad))))
			}
			w.is(graph.Done)(g.Resume(w.ctx, "t", graph.Answer(q.ID, json.RawMessage(good))))
		})
	}
}
