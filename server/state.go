package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"github.com/belay-go/belay/graph"
)

func (s *Server) getState(r *request, t *thread) (any, error) {
	var body struct {
		Checkpoint checkpointRef `json:"checkpoint"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	at, err := body.Checkpoint.number(r.PathValue("checkpoint"))
	switch {
	case err != nil:
		return nil, err
	case t.agent == nil && at == nil:
		return blankState(), nil
	case t.agent == nil:
		return nil, errNoCheckpoint
	case at != nil && *at == rootCheckpoint:
		return rootState(t), nil
	}
	var snap snapshot
	if at == nil {
		snap, err = t.agent.stateAt(r.Context(), t.id, 0)
	} else {
		snap, err = t.snapshotAt(r.Context(), *at, true)
	}
	if err != nil {
		return nil, err
	}
	found, err := t.agent.History(r.Context(), t.id, graph.Page{Limit: 1}) // with all that has happened since
	if err == nil && (len(found) == 0 || found[0].ID != snap.checkpoint) {
		found, err = t.agent.History(r.Context(), t.id, graph.Page{Before: snap.checkpoint + 1, Limit: 1})
	}
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, errNoCheckpoint)
	}
	return t.viewState(found[0], snap, r.Operator), nil
}

func (s *Server) getHistory(r *request, t *thread) (any, error) {
	var body struct {
		page
		Before     checkpointRef `json:"before"`
		Checkpoint checkpointRef `json:"checkpoint"`
		Metadata   metadata      `json:"metadata"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	before, beforeErr := body.Before.number("")
	from, fromErr := body.Checkpoint.number("")
	if err := cmp.Or(body.check(), beforeErr, fromErr); err != nil {
		return nil, err
	}
	if body.Offset > 0 {
		return nil, unsupported("history by offset")
	}
	if from != nil && (before == nil || *from < *before) {
		before = new(*from + 1)
	}
	if t.agent == nil || before != nil && *before == rootCheckpoint {
		return list{}, nil
	}
	if len(body.Metadata) == 0 {
		return t.history(r, *cmp.Or(before, new(int64)), body.Limit)
	}
	all, err := t.history(r, *cmp.Or(before, new(int64)), maxUnindexed+1)
	var matches []int
	for i := 0; i < all.length && len(matches) < body.Limit && err == nil; i++ {
		if i == maxUnindexed {
			return nil, invalid("a search by metadata reads at most %d checkpoints: narrow it with before or limit", maxUnindexed)
		}
		var entry any
		entry, err = all.entry(i)
		if state, ok := entry.(*stateView); ok && holds(state.Metadata, body.Metadata) {
			matches = append(matches, i)
		}
	}
	return list{len(matches), func(i int) (any, error) { return all.entry(matches[i]) }}, err
}

func (t *thread) history(r *request, before int64, limit int) (list, error) {
	ctx := r.Context()
	found, err := t.agent.History(ctx, t.id, graph.Page{Before: before, Limit: limit})
	length := len(found)
	if length < limit && t.row.First == firstCheckpoint {
		length++
	}
	return list{length, func(i int) (any, error) {
		if i == len(found) {
			return rootState(t), nil
		}
		snap, err := t.snapshotAt(ctx, found[i].ID, i == 0)
		if err != nil {
			return nil, err
		}
		return t.viewState(found[i], snap, r.Operator), nil
	}}, err
}

func (s *Server) updateState(r *request, t *thread) (any, error) {
	var body struct {
		Values       patch         `json:"values"`
		AsNode       string        `json:"as_node"`
		Checkpoint   checkpointRef `json:"checkpoint"`
		CheckpointID string        `json:"checkpoint_id"`
		Repeat       bool          `json:"repeat_effects"`
	}
	if err := cmp.Or(r.needOperator("edit a thread's state"), r.decode(&body)); err != nil {
		return nil, err
	}
	from, err := body.Checkpoint.number(body.CheckpointID)
	switch {
	case err != nil:
		return nil, err
	case t.agent == nil:
		return nil, refuse(http.StatusConflict, "the thread has no state before its first run")
	}
	values, err := t.agent.fields.check(body.Values, true)
	if err != nil {
		return nil, err
	}
	change, err := t.agent.fields.edit(values)
	if err != nil {
		return nil, err
	}
	ctx, cancel := detach(r.Context())
	defer cancel()
	if runs, err := s.turns(ctx, t.id); err != nil || len(unfinished(runs)) > 0 {
		return nil, cmp.Or(err, errBusy)
	}
	snap, err := t.agent.stateAt(ctx, t.id, 0)
	if err != nil {
		return nil, err
	}
	if err := t.checkAsNode(ctx, body.AsNode, *cmp.Or(from, &snap.checkpoint)); err != nil {
		return nil, err
	}
	if from == nil || *from == snap.checkpoint {
		snap, err = t.agent.update(ctx, t.id, change)
	} else if snap, err = t.agent.branch(ctx, t.id, *from, change, newRunID()+forUpdate, body.Repeat); err == nil {
		_, _ = t.agent.drive(ctx, t.id) // as far as the hold; if this fails, the dispatcher does it
	}
	if err != nil {
		return nil, consent(err, r.Operator)
	}
	ref := refTo(t.id, snap.checkpoint)
	return object{"checkpoint": ref, "configurable": ref}, nil
}

// checkAsNode admits only a node that has just run at a checkpoint, since an edit
// leaves alone what runs next.
func (t *thread) checkAsNode(ctx context.Context, name string, at int64) error {
	if name == "" {
		return nil
	}
	ran := []string{graph.Start}
	for at != rootCheckpoint {
		found, err := t.agent.History(ctx, t.id, graph.Page{Before: at + 1, Limit: 1})
		if err != nil || len(found) == 0 || found[0].ID != at {
			return cmp.Or(err, errNoCheckpoint)
		}
		if at = found[0].Parent; found[0].Source != graph.FromUpdate && found[0].Source != graph.FromFork {
			if at = rootCheckpoint; found[0].Source != graph.FromInput {
				ran = found[0].Ran
			}
		}
	}
	if !slices.Contains(ran, name) {
		return invalid("as_node %q is not supported here: an edit cannot change what runs next, so leave it out or name one of %q", clip(name), ran)
	}
	return nil
}

// branch forks a thread, also at its root, and holds the fork before any node.
func (a *agent) branch(ctx context.Context, thread string, from int64, change edit, request string, repeat bool) (snapshot, error) {
	opts := []graph.RunOption{graph.BreakBefore(a.nodes()...)}
	if repeat {
		opts = append(opts, graph.RepeatEffects())
	}
	if from == rootCheckpoint {
		then := change
		from, request, change = firstCheckpoint, request+forRestart, func(state reflect.Value) {
			a.fields.clearInputs(state)
			then(state)
		}
	}
	return a.fork(ctx, thread, from, change, append(opts, graph.RequestID(request))...)
}

// consent explains a fork that was refused because of effects.
func consent(err error, operator bool) error {
	switch {
	case !errors.Is(err, graph.ErrWouldRepeat):
		return err
	case operator:
		return refuse(http.StatusConflict, "effects were applied after that checkpoint, and would be applied again: set repeat_effects to allow it")
	}
	return Caller{}.needOperator("go back to before an action that has been taken")
}
