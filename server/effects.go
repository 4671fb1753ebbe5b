package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// howToResolve is for an operator, who cannot call Resolve as the graph's errors advise.
func howToResolve(e graph.EffectRecord) string {
	return fmt.Sprintf("find out whether effect %q (key %s) landed, then record that with the resolve route, the inspector or belay resolve", e.Name, e.Key)
}

func (s *Server) listEffects(r *request, t *thread) (any, error) {
	status := r.URL.Query().Get("status")
	p, err := r.pageInQuery()
	if err := cmp.Or(r.needOperator("list effects"), err, oneOf("status", status, "unknown", "in_doubt", "pending", "succeeded", "failed")); err != nil {
		return nil, err
	}
	if t.agent == nil {
		return list{}, nil
	}
	if !r.URL.Query().Has("limit") {
		p.Limit = maxPage
	}
	snap, err := t.agent.stateAt(r.Context(), t.id, 0)
	effects := slices.DeleteFunc(snap.effects, func(e graph.EffectRecord) bool { return status != "" && string(e.Status) != status })
	return cutPage(r, effects, p), err
}

func (s *Server) resolveEffect(r *request, t *thread) (any, error) {
	var body struct {
		Applied *bool           `json:"applied"`
		Result  json.RawMessage `json:"result"`
	}
	if err := cmp.Or(r.needOperator("resolve an effect"), r.decode(&body)); err != nil {
		return nil, err
	}
	hasResult := body.Result != nil && string(body.Result) != "null"
	resolution := graph.NotApplied()
	switch {
	case body.Applied == nil:
		return nil, invalid("applied must be true or false")
	case !*body.Applied && hasResult:
		return nil, invalid("an effect that was not applied has no result")
	case t.agent == nil:
		return nil, graph.ErrNotFound
	case hasResult:
		resolution = graph.Applied(body.Result)
	case *body.Applied:
		resolution = graph.Applied(nil)
	}
	err := t.agent.Resolve(r.Context(), t.id, r.PathValue("key"), resolution)
	if errors.Is(err, checkpoint.ErrConflict) {
		return nil, refuse(http.StatusConflict, "the effect's outcome is known already")
	}
	return noContent{}, err
}
