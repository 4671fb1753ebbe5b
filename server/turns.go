package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// derivedID returns the id of a run that every replica must give the same one.
func derivedID(thread, name string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(key("", thread, name))).String()
}

// runOf returns the run that a turn stands for. The server makes one for a turn that Go code
// queued, and for work that went on with no turn.
func runOf(thread, name string, turn graph.Turn) *run {
	r := &run{turn: turn}
	if json.Unmarshal(turn.Meta, r) != nil || r.ID == "" || turn.Sequel {
		r = &run{
			ID: derivedID(thread, turn.Request), Graph: name, Created: turn.Posted.UTC(), Strategy: "enqueue",
			Modes: []string{modeValues, modeTuples}, Settings: r.Settings, turn: turn,
		}
	}
	if turn.Status != "" {
		r.Outcome = r.outcomeOf(snapshot{status: turn.Status, checkpoint: turn.Checkpoint, failure: turn.Failure})
	}
	return r
}

// turns returns the runs that a thread's log and mail show, newest first.
func (s *Server) turns(ctx context.Context, thread string) ([]*run, error) {
	turns, waiting, err := s.threads.Turns(ctx, thread)
	if err != nil || len(turns)+len(waiting) == 0 {
		return nil, err
	}
	row, err := s.store.Thread(ctx, thread)
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	if row.Last == 0 {
		first, err := s.firstQueued(ctx, thread)
		if err != nil {
			return nil, err
		}
		row.Graph = cmp.Or(first, new(checkpoint.Message)).Graph
	}
	var runs []*run
	for _, turn := range turns {
		r := runOf(thread, row.Graph, turn)
		r.active = graph.Status(row.Status) != graph.Sleeping
		runs = append(runs, r)
	}
	for _, m := range waiting {
		if m.Kind == graph.MailTurn || m.Kind == graph.MailSteer {
			r := runOf(thread, row.Graph, graph.Turn{Request: m.Request, Meta: m.Meta, Posted: m.Posted})
			r.queued, r.input = true, m.Value
			runs = append(runs, r)
		}
	}
	slices.Reverse(runs)
	return applyStops(runs), nil
}

// applyStops takes the requests to cancel out of a list, and notes each rollback on its run.
func applyStops(runs []*run) (kept []*run) {
	undos := map[string]*run{}
	for _, r := range runs {
		if r.Kind == taskStop && strings.Contains(r.turn.Request, forRollback) {
			undos[r.ID] = r
		}
	}
	for _, r := range runs {
		switch undo := undos[r.ID]; {
		case r.Kind == taskStop:
			continue
		case undo == nil:
		case undo.queued:
			r.Outcome, r.undo = nil, undo.turn.Request
		default:
			r.Erased = undo.turn.Run != 0
		}
		kept = append(kept, r)
	}
	return kept
}

// runs returns all of a thread's runs, newest first, even those that are Erased.
func (s *Server) runs(ctx context.Context, thread string) ([]*run, error) {
	runs, err := s.turns(ctx, thread)
	if err != nil {
		return nil, err
	}
	stored := map[string]bool{}
	var items []*run
	for it, err := range scan(ctx, s.store, runKey(thread, "")) {
		if err != nil {
			return nil, err
		}
		r, err := parse[run](it)
		if err != nil {
			return nil, err
		}
		items, stored[r.ID] = append(items, r), true
	}
	runs = append(slices.DeleteFunc(runs, func(r *run) bool { return stored[r.ID] }), items...)
	slices.SortStableFunc(runs, func(a, b *run) int { return b.Created.Compare(a.Created) })
	return runs, nil
}

func unfinished(runs []*run) []*run {
	return slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.Outcome != nil })
}

var errNoRun = refuse(http.StatusNotFound, "the thread has no such run")

func (s *Server) findRun(ctx context.Context, thread, id string) (*run, error) {
	if !isUUID(id) {
		return nil, invalid("a run's id must be a UUID")
	}
	r, _, err := load[run](ctx, s.store, runKey(thread, id))
	if r != nil || err != nil {
		return r, err
	}
	runs, err := s.turns(ctx, thread)
	if i := slices.IndexFunc(runs, func(r *run) bool { return r.ID == id }); i >= 0 {
		return runs[i], nil
	}
	return nil, cmp.Or(err, errNoRun)
}

// stopRun asks for a run to be cancelled, unless it has ended.
func (s *Server) stopRun(ctx context.Context, t *thread, r *run, how string) error {
	if r.Outcome != nil {
		return nil
	}
	ctx, cancel := detach(ctx)
	defer cancel()
	if r.queued {
		err := s.threads.Withdraw(ctx, t.id, r.turn.Request)
		if err == nil {
			return s.withdrawn(ctx, t, r, how)
		}
		if taken := errors.Is(err, checkpoint.ErrConflict) || errors.Is(err, graph.ErrNotFound); !taken {
			return err
		}
	}
	a := s.agent(r.Graph)
	if a == nil {
		return errNoRun
	}
	request := r.ID + forStop
	switch {
	case how == stopRollback && (t.agent == nil || r.turn.Run == 1): // it leads back to the root
		request = r.ID + forRollback + forRestart
	case how == stopRollback:
		request = r.ID + forRollback
	}
	terms := graph.Terms{Meta: encode(run{ID: r.ID, Kind: taskStop}), Ends: r.turn.Request, Undo: how == stopRollback}
	return a.enqueue(ctx, t.id, nil, graph.RequestID(request), graph.OnTerms(terms))
}

// withdrawn stores what the log cannot show of a run that never began: that it was rolled
// back, or anything at all while the thread has no log.
func (s *Server) withdrawn(ctx context.Context, t *thread, r *run, how string) error {
	if t.agent != nil && how != stopRollback || t.agent == nil && !t.stored {
		return nil
	}
	var lifetime time.Duration
	if t.agent == nil && t.Temporary != "" { // no listing will lead to it
		lifetime = s.cfg.Replay
		if err := save(ctx, s.store, threadKey(t.id), encode(t.threadRecord), lifetime); err != nil {
			return err
		}
	}
	ended := *r
	ended.Settings, ended.Erased, ended.Outcome = nil, how == stopRollback, &outcome{Status: statusInterrupted, At: now()}
	return save(ctx, s.store, runKey(t.id, r.ID), encode(ended), lifetime)
}

// stopAll cancels runs, which are newest first so that none begins meanwhile, and whatever
// else the thread has under way. It returns once they have ended.
func (s *Server) stopAll(ctx context.Context, t *thread, runs []*run, how string) error {
	for _, r := range runs {
		if err := s.stopRun(ctx, t, r, how); err != nil {
			return err
		}
	}
	for _, r := range runs {
		if _, err := s.await(ctx, t.id, r, nil); err != nil {
			return err
		}
	}
	if t.agent == nil {
		return nil
	}
	row, err := s.store.Thread(ctx, t.id)
	if err != nil || !underway(graph.Status(row.Status)) {
		return err
	}
	return t.agent.Cancel(ctx, t.id)
}

// interrupt cancels the run with this id.
func (s *Server) interrupt(ctx context.Context, thread, id string) error {
	ctx, cancel := detach(ctx)
	defer cancel()
	t, err := s.loadThread(ctx, thread)
	if t == nil {
		return err
	}
	r, err := s.findRun(ctx, thread, id)
	if err != nil {
		return err
	}
	return s.stopRun(ctx, t, r, stopInterrupt)
}
