package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/resilience"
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
	Indexed   bool      `json:"indexed,omitempty"`   // it was given a blankKey
}

// blankPrefix begins the keys by which an owner's threads that have had no run are found,
// newest first. Each holds a thread's id.
func blankPrefix(owner string) string { return itemkey.Unbegun(owner) }

func (t *threadRecord) blankKey() string {
	return blankPrefix(t.Owner) + ordinal(math.MaxInt64-t.Created.UnixMicro()) + "/" + t.ID
}

// indexedAt returns when the thread of a blankKey was made.
func indexedAt(key string) time.Time {
	age, _ := strconv.ParseInt(path.Base(path.Dir(key)), 16, 64) // blankKey wrote it
	return time.UnixMicro(math.MaxInt64 - age)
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
	id     string
	row    checkpoint.Thread
	agent  *agent // nil until its first run has begun
	stored bool   // it has a record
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
	record, _, err := load[threadRecord](ctx, s.store, threadKey(id))
	if err != nil {
		return nil, err
	}
	row, err := s.store.Thread(ctx, id)
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	t := &thread{threadRecord: *cmp.Or(record, &threadRecord{ID: id, Created: row.Created}), id: id, row: row, stored: record != nil}
	if row.Last > 0 {
		t.Owner, t.agent = row.Labels[graph.OwnerLabel], s.agent(row.Graph)
		return t, nil
	}
	first, err := s.firstQueued(ctx, id)
	if err != nil || first == nil && record == nil {
		return nil, err
	}
	if first != nil { // which has fixed the owner, even if Go code queued it
		t.Owner, t.Created = first.Owner, cmp.Or(t.Created, first.Posted.UTC())
	}
	return t, nil
}

// firstQueued returns the oldest turn in a thread's mail, or nil.
func (s *Server) firstQueued(ctx context.Context, id string) (*checkpoint.Message, error) {
	waiting, err := s.store.Mail(ctx, checkpoint.MailQuery{Threads: []string{id}, Limit: checkpoint.MaxInbox})
	if i := slices.IndexFunc(waiting, func(m checkpoint.Message) bool { return m.Opens }); i >= 0 {
		return &waiting[i], nil
	}
	return nil, err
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
	ctx, cancel := detach(ctx)
	defer cancel()
	var writes errgroup.Group // together they share a commit, and a stray index entry does no harm
	if record.Indexed {
		writes.Go(func() error { return save(ctx, s.store, record.blankKey(), []byte(record.ID), 0) })
	}
	_, err := s.store.Put(ctx, checkpoint.Item{Key: threadKey(record.ID), Value: encode(record)}, 0)
	if err = cmp.Or(err, writes.Wait()); errors.Is(err, checkpoint.ErrConflict) {
		_ = discard(ctx, s.store, record.blankKey()) // a search passes over it if it stays
		return nil, errThreadExists
	}
	return &thread{threadRecord: record, id: record.ID, stored: true}, err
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
	record := threadRecord{ID: body.ID, Owner: r.newThreadOwner(), Metadata: body.Metadata, Indexed: true}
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
	queued, err := s.firstQueued(ctx, t.id)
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
	if queued != nil {
		v.Status = "busy"
	}
	return v, nil
}

func (s *Server) deleteThread(r *request, t *thread) (any, error) {
	ctx, cancel := detach(r.Context())
	defer cancel()
	runs, err := s.turns(ctx, t.id)
	if err == nil || errors.Is(err, checkpoint.ErrDamaged) { // a damaged thread can be deleted too
		err = s.stopAll(ctx, t, unfinished(runs), stopInterrupt)
	}
	if err == nil {
		err = s.remove(ctx, t)
	}
	if unknown, ok := errors.AsType[*graph.UnknownError](err); ok {
		next := "an operator has to check"
		if r.Operator {
			next = howToResolve(unknown.Effect)
		}
		return nil, refuse(http.StatusConflict, "the thread cannot be deleted while the outcome of one of its actions is unknown: %s", next)
	}
	return noContent{}, err
}

// remove deletes a thread, once the driver of its last run has left.
func (s *Server) remove(ctx context.Context, t *thread) error {
	busy := resilience.Retry{Attempts: 20, Base: 5 * time.Millisecond, Max: time.Second, If: func(err error) bool { return errors.Is(err, graph.ErrBusy) }}
	threads := s.threads
	if t.agent != nil {
		threads = t.agent.Threads
	}
	err := busy.Do(ctx, func(ctx context.Context) error { return threads.Delete(ctx, t.id) })
	if err != nil && !errors.Is(err, graph.ErrNotFound) {
		return err
	}
	if !t.Indexed {
		return nil
	}
	return discard(ctx, s.store, t.blankKey())
}

// expire deletes the temporary threads that have been finished for as long as their events
// are kept. It leaves alone one that is listed for a person: Delete would refuse an unknown
// effect, and hold the lease meanwhile, in the way of whoever is resolving it.
func (s *Server) expire(ctx context.Context, a *agent, status graph.Status) error {
	q := checkpoint.Query{
		Status: string(status), Labels: map[string]string{temporaryLabel: "true"}, After: checkpoint.Cursor{Updated: now().Add(-s.cfg.Replay)},
	}
	var failed error
	for {
		rows, err := a.List(ctx, q)
		if err != nil || len(rows) == 0 {
			return cmp.Or(err, failed)
		}
		failed = cmp.Or(failed, each(rows, func(row checkpoint.Thread) error {
			queued, err := s.firstQueued(ctx, row.ID)
			if err == nil && queued == nil && row.Labels["effects"] != "unknown" {
				err = a.Delete(ctx, row.ID)
			}
			if explain(err) != nil { // another replica has it
				return nil
			}
			return err
		}))
		last := rows[len(rows)-1]
		q.After = checkpoint.Cursor{Updated: last.Updated, ID: last.ID}
	}
}
