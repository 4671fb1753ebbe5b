package server

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// A server that had a queue of its own kept its items under these prefixes.
const (
	formerKeys    = "server/"
	formerThreads = "server/thread/"
	formerQueues  = "server/queue/"
	formerData    = "server/data/" // thread, then "run", "key", "frames" or "breakpoint"
)

type formerRecord struct {
	threadRecord
	Incarnation string `json:"incarnation"`
}

type formerRun struct {
	run
	Attempt int    `json:"attempt"`
	Stop    string `json:"stop"`
	Task    struct {
		task
		Head      int64    `json:"head"`
		Settings  settings `json:"settings"`
		Operator  bool     `json:"operator"`
		Subgraphs bool     `json:"subgraphs"`
	} `json:"task"`
}

type formerQueue struct{ Runs []*formerRun }

// migrate moves those items to their threads. Each step is safe to repeat, also by
// several replicas at once.
func (s *Server) migrate(ctx context.Context) error {
	const pageSize = 256
	for _, prefix := range []string{formerQueues, formerThreads, formerKeys} {
		for after := ""; ; {
			page, err := s.store.Scan(ctx, prefix, after, pageSize)
			if err == nil {
				err = each(page, func(it checkpoint.Item) error { return s.migrateItem(ctx, prefix, it.Key) })
			}
			if err != nil {
				return err
			}
			if len(page) < pageSize {
				break
			}
			after = page[pageSize-1].Key
		}
	}
	return nil
}

func (s *Server) migrateItem(ctx context.Context, prefix, name string) error {
	if prefix == formerKeys {
		kind, _, _ := strings.Cut(strings.TrimPrefix(name, prefix), "/")
		if slices.Contains([]string{"alarm", "blank", "mail", "replica"}, kind) {
			return discard(ctx, s.store, name)
		}
		return nil
	}
	thread, _ := url.PathUnescape(strings.TrimPrefix(name, prefix)) // key escaped it
	err := s.migrateThread(ctx, thread)
	if errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, graph.ErrMismatch) { // it must not keep the rest from being served
		s.report("a thread's stored runs cannot be taken over", err, "thread", thread)
		return nil
	}
	return err
}

func (s *Server) migrateThread(ctx context.Context, id string) error {
	record, _, recordErr := load[formerRecord](ctx, s.store, key(formerThreads, id))
	q, _, queueErr := load[formerQueue](ctx, s.store, key(formerQueues, id))
	row, err := s.store.Thread(ctx, id)
	if errors.Is(err, checkpoint.ErrNotFound) {
		err = nil
	}
	if err := cmp.Or(recordErr, queueErr, err); err != nil {
		return err
	}
	if record != nil && record.Incarnation != "" && record.Incarnation != row.Incarnation { // it was deleted
		return Forget(ctx, s.store, id)
	}
	if record != nil {
		if err := s.migrateRecord(ctx, record.threadRecord, row.Last > 0, q != nil); err != nil {
			return err
		}
	}
	for it, err := range scan(ctx, s.store, key(formerData, id, "run", "")) {
		if err != nil {
			return err
		}
		r, err := parse[run](it)
		if err == nil {
			err = save(ctx, s.store, runKey(id, r.ID), encode(r), 0)
		}
		if err != nil {
			return err
		}
	}
	for _, r := range cmp.Or(q, new(formerQueue)).Runs {
		a := s.agent(r.Graph)
		if a == nil { // it is for the server that has the graph
			return nil
		}
		if err := s.migrateRun(ctx, id, a, r); err != nil {
			return err
		}
	}
	return Forget(ctx, s.store, id)
}

func (s *Server) migrateRecord(ctx context.Context, record threadRecord, begun, queued bool) error {
	var lifetime time.Duration
	if record.Temporary != "" && !begun && !queued {
		lifetime = s.cfg.Replay
	}
	record.Indexed = record.Temporary == "" && !begun
	if record.Indexed {
		if err := save(ctx, s.store, record.blankKey(), []byte(record.ID), 0); err != nil {
			return err
		}
	}
	return save(ctx, s.store, threadKey(record.ID), encode(record), lifetime)
}

// migrateRun makes a turn of an unfinished run, or stores how it has ended.
func (s *Server) migrateRun(ctx context.Context, id string, a *agent, former *formerRun) error {
	r, task := &former.run, &former.Task
	r.Kind, r.Settings, r.Operator, r.Subgraphs = task.Kind, task.Settings, task.Operator, task.Subgraphs
	r.Key = cmp.Or(r.Key, r.ID) // so that a second post of it is known
	r.Strategy = strings.Replace(r.Strategy, "reject", "enqueue", 1)
	if _, err := s.findRun(ctx, id, r.ID); !errors.Is(err, errNoRun) {
		return err
	}
	t, err := s.loadThread(ctx, id)
	if t == nil {
		return err
	}
	var snap snapshot
	if t.agent != nil {
		snap, err = a.stateAt(ctx, id, 0)
		if err != nil {
			return err
		}
	}
	taken := former.takenAt(snap)
	switch {
	case taken && underway(snap.status) && former.Stop == "":
		r.Kind = taskAttend
		return a.enqueue(ctx, id, nil, graph.RequestID(r.ID+"/adopted"), graph.OnTerms(graph.Terms{Meta: encode(r), Adopt: true}))
	case taken && underway(snap.status):
		err, r.Outcome = a.Cancel(ctx, id), &outcome{Status: statusInterrupted}
	case taken:
		r.turn.Run = 1
		r.Outcome = r.outcomeOf(snap)
	case former.Stop != "":
		r.Outcome = &outcome{Status: statusInterrupted}
	default:
		err = a.post(ctx, t, r, &task.task, nil)
		known := explain(err)
		if known == nil {
			return err
		}
		err, r.Outcome = nil, &outcome{Status: statusError, Fault: &fault{Name: "RefusedError", Message: known.message}}
	}
	if err != nil {
		return err
	}
	r.Settings, r.Outcome.At = nil, now()
	return save(ctx, s.store, runKey(id, r.ID), encode(r), 0)
}

// takenAt reports whether the thread shows that the graph has had the run's task.
func (r *formerRun) takenAt(snap snapshot) bool {
	task := &r.Task
	switch {
	case task.Kind == taskAttend, snap.request == r.ID, snap.request == r.ID+forRestart:
		return true
	case r.Attempt == 0 || task.Kind == taskInput || task.From != nil:
		return false
	case task.Kind == taskAnswer:
		return !slices.ContainsFunc(snap.questions, func(q graph.Question) bool { return task.Answers[q.ID] != nil })
	case task.Kind == taskDismiss:
		return snap.status == graph.Cancelled
	}
	return underway(snap.status) || snap.checkpoint != task.Head && task.Update == nil
}

// Forget removes what a server of an earlier version kept of a thread, if [New] has not yet
// taken that over. All else goes with Threads.Delete.
func Forget(ctx context.Context, store checkpoint.Store, thread string) error {
	var keys []string
	for it, err := range scan(ctx, store, key(formerData, thread, "")) {
		if err != nil {
			return err
		}
		keys = append(keys, it.Key)
	}
	// The record goes last, since it leads to the rest.
	for _, batch := range [][]string{keys, {key(formerQueues, thread)}, {key(formerThreads, thread)}} {
		if err := each(batch, func(name string) error { return discard(ctx, store, name) }); err != nil {
			return err
		}
	}
	return nil
}
