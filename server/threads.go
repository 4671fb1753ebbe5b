package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// temporaryLabel marks the thread of a run that was started without one.
const temporaryLabel = "temporary"

// A threadRecord is what the server knows of a thread before any graph does.
type threadRecord struct {
	ID        string    `json:"id"`
	Owner     string    `json:"owner,omitempty"`
	Metadata  metadata  `json:"metadata,omitempty"`
	Created   time.Time `json:"created"`
	Temporary string    `json:"temporary,omitempty"` // the graph whose one run it was made for

	// Incarnation ties the record to the graph's thread once there is one, since
	// that can be deleted, and its id used again, without the server.
	Incarnation string `json:"incarnation,omitempty"`
}

func blankPrefix(owner string) string { return key(blankKeys, digest([]byte(owner)), "") }

func (t *threadRecord) blankKey() string {
	return blankPrefix(t.Owner) + ordinal(math.MaxInt64-t.Created.UnixMicro()) + "/" + t.ID
}

func (t *threadRecord) labels() map[string]string {
	labels := t.Metadata.labels()
	if t.Owner != "" {
		labels[graph.OwnerLabel] = t.Owner
	}
	if t.Temporary != "" {
		labels[temporaryLabel] = "true"
	}
	return labels
}

// A thread is a threadRecord, a graph's thread, or both.
type thread struct {
	threadRecord
	id    string
	row   checkpoint.Thread
	agent *agent // nil until its first run has begun
}

func (t *thread) visibleTo(who Caller) bool {
	if who.anonymous {
		return t.openToAnonymous()
	}
	return who.Operator || t.Owner == who.Owner
}

func noThread(id string) error {
	if !isUUID(id) {
		return invalid("a thread's id must be a UUID")
	}
	return refuse(http.StatusNotFound, "there is no thread %s", id)
}

// loadThread returns nil if there is no such thread. One that belongs to a graph
// that is not served has a row and no agent.
func (s *Server) loadThread(ctx context.Context, id string) (*thread, error) {
	record, version, err := load[threadRecord](ctx, s.store, key(threadKeys, id))
	if err != nil {
		return nil, err
	}
	row, err := s.store.Thread(ctx, id)
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	if record != nil && record.Incarnation != "" && record.Incarnation != row.Incarnation {
		if err := forget(ctx, s.store, record, version); err != nil {
			return nil, err
		}
		record = nil
	}
	if record == nil && row.Last == 0 {
		return nil, nil
	}
	t := &thread{threadRecord: *cmp.Or(record, &threadRecord{ID: id, Created: row.Created}), id: id, row: row}
	if row.Last > 0 {
		t.Owner, t.agent = row.Labels[graph.OwnerLabel], s.agent(row.Graph)
	}
	return t, nil
}

// findThread makes no difference between a missing thread and another owner's.
func (s *Server) findThread(ctx context.Context, who Caller, id string) (*thread, error) {
	if id = canonical(id); !isName(id, checkpoint.MaxID) {
		return nil, noThread(id)
	}
	t, err := s.loadThread(ctx, id)
	if err == nil && (t == nil || !t.visibleTo(who) || t.row.Last > 0 && t.agent == nil) {
		return nil, noThread(id)
	}
	return t, err
}

var errThreadExists = refuse(http.StatusConflict, "a thread with this id exists")

// makeThread stores a new thread, and gives it an id if it has none.
func (s *Server) makeThread(ctx context.Context, record threadRecord) (*thread, error) {
	chosen := record.ID != ""
	if record.ID = canonical(cmp.Or(record.ID, uuid.NewString())); !isUUID(record.ID) {
		return nil, noThread(record.ID)
	}
	if chosen {
		if t, err := s.loadThread(ctx, record.ID); err != nil || t != nil {
			return nil, cmp.Or(err, errThreadExists)
		}
	}
	record.Created = now()
	value := encode(record)
	ctx, cancel := detach(ctx)
	defer cancel()
	var writes errgroup.Group // together they share a commit, and a stray index entry does no harm
	if record.Temporary != "" {
		writes.Go(func() error {
			return s.setAlarm(ctx, alarm{Graph: record.Temporary, Thread: record.ID, At: now().Add(s.cfg.Replay), Delete: true})
		})
	} else {
		writes.Go(func() error { return save(ctx, s.store, record.blankKey(), value, 0) })
	}
	_, err := s.store.Put(ctx, checkpoint.Item{Key: key(threadKeys, record.ID), Value: value}, 0)
	if err = cmp.Or(err, writes.Wait()); errors.Is(err, checkpoint.ErrConflict) {
		_ = discard(ctx, s.store, record.blankKey()) // a search passes over it if it stays
		return nil, errThreadExists
	}
	return &thread{threadRecord: record, id: record.ID}, err
}

// ensureThread is makeThread, but returns the thread if the caller has it already.
func (s *Server) ensureThread(ctx context.Context, who Caller, record threadRecord) (*thread, error) {
	t, err := s.makeThread(ctx, record)
	if !errors.Is(err, errThreadExists) {
		return t, err
	}
	if t, err = s.findThread(ctx, who, record.ID); isRefusal(err) {
		return nil, errThreadExists
	}
	return t, err
}

func (s *Server) createThread(r *request) (any, error) {
	var body struct {
		ID         string   `json:"thread_id"`
		Metadata   metadata `json:"metadata"`
		IfExists   string   `json:"if_exists"`
		Supersteps []any    `json:"supersteps"`
		TTL        any      `json:"ttl"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	if err := cmp.Or(body.Metadata.check(), oneOf("if_exists", body.IfExists, "raise", "do_nothing")); err != nil {
		return nil, err
	}
	if len(body.Supersteps) > 0 || body.TTL != nil {
		return nil, unsupported("a thread with supersteps or a ttl")
	}
	if err := s.checkChosenID(r.Context(), r.Caller, body.ID); err != nil {
		return nil, err
	}
	record := threadRecord{ID: body.ID, Owner: r.newThreadOwner(), Metadata: body.Metadata}
	var t *thread
	var err error
	if body.IfExists == "do_nothing" {
		t, err = s.ensureThread(r.Context(), r.Caller, record)
	} else {
		t, err = s.makeThread(r.Context(), record)
	}
	if err != nil {
		return nil, err
	}
	return s.getThread(r, t)
}

type threadView struct {
	ID         string                 `json:"thread_id"`
	Created    time.Time              `json:"created_at"`
	Updated    time.Time              `json:"updated_at"`
	Metadata   metadata               `json:"metadata"`
	Config     struct{}               `json:"config"`
	Status     string                 `json:"status"`
	Values     object                 `json:"values"`
	Interrupts map[string][]interrupt `json:"interrupts"`
}

// graphStatuses returns the statuses of a graph's thread that a protocol's status stands for.
func graphStatuses() map[string][]graph.Status {
	return map[string][]graph.Status{
		"idle": {graph.Done, graph.Cancelled}, "busy": {graph.Running, graph.Sleeping},
		"interrupted": {graph.Waiting}, "error": {graph.Failed, graph.Blocked},
	}
}

// metadata returns the thread's own, with the names of its graph.
func (t *thread) metadata() metadata {
	m := metadata{}
	if maps.Copy(m, t.Metadata); t.agent != nil {
		m["graph_id"], m["assistant_id"] = encode(t.agent.name), encode(t.agent.id)
	}
	return m
}

func (s *Server) getThread(r *request, t *thread) (any, error) {
	return s.viewThread(r.Context(), r.Caller, t)
}

func (s *Server) viewThread(ctx context.Context, who Caller, t *thread) (*threadView, error) {
	v := &threadView{
		ID: t.id, Created: t.Created, Updated: t.Created, Metadata: t.metadata(),
		Status: "idle", Values: object{}, Interrupts: map[string][]interrupt{},
	}
	q, err := s.unfinished(ctx, t.id)
	if err != nil {
		return nil, err
	}
	if t.agent != nil {
		snap, err := t.agent.stateAt(ctx, t.id, 0)
		if err != nil {
			return v, err
		}
		v.Updated, v.Values = t.row.Updated, t.agent.fields.view(snap.state, who.Operator)
		for status, stored := range graphStatuses() {
			if slices.Contains(stored, snap.status) {
				v.Status = status
			}
		}
		for _, task := range viewTasks(snap, who.Operator) {
			if len(task.Interrupts) > 0 {
				v.Interrupts[task.ID] = task.Interrupts
			}
		}
	}
	if len(q.Runs) > 0 {
		v.Status = "busy"
	}
	return v, nil
}

func (s *Server) deleteThread(r *request, t *thread) (any, error) {
	ctx := r.Context()
	q, err := s.stopRuns(ctx, t.id, "", stopInterrupt)
	if err != nil {
		return nil, err
	}
	for _, stopped := range q.Runs {
		if _, err := s.await(ctx, t.id, stopped.ID); err != nil {
			return nil, err
		}
	}
	if t, err = s.findThread(ctx, r.Caller, t.id); err != nil { // a first run may have begun meanwhile
		return nil, err
	}
	err = s.remove(ctx, t)
	if unknown, ok := errors.AsType[*graph.UnknownError](err); ok {
		next := "an operator has to check"
		if r.Operator {
			next = howToResolve(unknown.Effect)
		}
		return nil, refuse(http.StatusConflict, "the thread cannot be deleted while the outcome of one of its actions is unknown: %s", next)
	}
	return noContent{}, err
}

// remove deletes a thread that has no run.
func (s *Server) remove(ctx context.Context, t *thread) error {
	ctx, cancel := detach(ctx)
	defer cancel()
	if t.agent != nil {
		if err := t.agent.Delete(ctx, t.id); err != nil && !errors.Is(err, graph.ErrNotFound) {
			return err
		}
	}
	return Forget(ctx, s.store, t.id)
}
