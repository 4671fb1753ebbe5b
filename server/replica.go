package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

const (
	pollEvery    = 250 * time.Millisecond
	replicaLease = 15 * time.Second
	pollBatch    = 256 // threads taken up in one poll, of each kind
)

// A replica shows that it is alive by the lease on a thread without records, which
// no listing includes. The store's clock times it, and SQLite ends it with the process.
type replica struct {
	store checkpoint.Store
	id    string
}

func replicaThread(id string) string { return "belay-server-" + id }

func (r *replica) lease() checkpoint.Lease {
	return checkpoint.Lease{Thread: replicaThread(r.id), Token: r.id}
}

func (r *replica) enter(ctx context.Context) error {
	if _, err := r.store.Claim(ctx, r.lease(), replicaLease, true); err != nil {
		return err
	}
	if err := save(ctx, r.store, key(replicaKeys, r.id), encode(r.id), 0); err != nil {
		return errors.Join(err, r.leave(ctx))
	}
	return nil
}

// renew enters again if the replica was taken for dead. Its workers find out by
// themselves which queues they have lost.
func (r *replica) renew(ctx context.Context) error {
	if err := r.store.Renew(ctx, r.lease(), replicaLease); !errors.Is(err, checkpoint.ErrLeaseLost) {
		return err
	}
	return r.enter(ctx)
}

// leave keeps the replica's item, by which another knows to look for its queues.
func (r *replica) leave(ctx context.Context) error {
	if err := r.store.Release(ctx, r.lease()); !errors.Is(err, checkpoint.ErrLeaseLost) {
		return err
	}
	return nil
}

func (r *replica) alive(ctx context.Context, id string) (bool, error) {
	if id == "" || id == r.id {
		return id != "", nil
	}
	row, err := r.store.Thread(ctx, replicaThread(id))
	if errors.Is(err, checkpoint.ErrNotFound) {
		return false, nil
	}
	return row.Held, err
}

// recoverOrphans sets an alarm for each queue of a replica that has gone. Only then
// are the queues read through.
func (s *Server) recoverOrphans(ctx context.Context) error {
	for it, err := range scan(ctx, s.store, replicaKeys) {
		if err != nil {
			return err
		}
		id := strings.TrimPrefix(it.Key, replicaKeys)
		if alive, err := s.replica.alive(ctx, id); err != nil {
			return err
		} else if !alive {
			if err := s.bury(ctx, id, it); err != nil && !errors.Is(err, checkpoint.ErrBusy) {
				return err
			}
		}
	}
	return nil
}

// bury holds a gone replica's lease while it works, so that only one does so.
func (s *Server) bury(ctx context.Context, id string, entry checkpoint.Item) error {
	lease := checkpoint.Lease{Thread: replicaThread(id), Token: rand.Text()}
	if _, err := s.store.Claim(ctx, lease, replicaLease, true); err != nil {
		return err
	}
	var orphans []alarm
	var err error
	for it, scanErr := range scan(ctx, s.store, queueKeys) {
		if q, parseErr := parse[queue](it); scanErr != nil {
			err = scanErr
		} else if parseErr == nil && q.Holder == id && len(q.Runs) > 0 {
			orphans = append(orphans, alarm{Graph: q.Runs[0].Graph, Thread: threadOf(it.Key), At: now()})
		}
	}
	release, cancel := detach(ctx)
	defer cancel()
	if err = cmp.Or(err, s.store.Release(release, lease)); err != nil { // first, or the queues would seem held
		return err
	}
	err = each(orphans, func(a alarm) error { return s.setAlarm(ctx, a) })
	if err == nil {
		err = s.store.Remove(ctx, entry.Key, entry.Version)
	}
	if errors.Is(err, checkpoint.ErrConflict) { // it has come back
		return nil
	}
	return err
}

// An alarm asks a replica that serves a graph to take up a thread's queue, or to
// delete the thread.
type alarm struct {
	Graph  string    `json:"graph"`
	Thread string    `json:"thread"`
	At     time.Time `json:"at"`
	Delete bool      `json:"delete,omitempty"`
}

func (s *Server) setAlarm(ctx context.Context, a alarm) error {
	return save(ctx, s.store, key(alarmKeys, assistantID(a.Graph), ordinal(a.At.UnixMicro()), digest([]byte(a.Thread))), encode(a), 0)
}

// poll reads only what is due: this replica's mail, alarms, and the graphs' threads.
func (s *Server) poll(ctx context.Context) error {
	errs := []error{s.readMail(ctx)}
	for _, a := range s.agents {
		errs = append(errs, s.ringAlarms(ctx, key(alarmKeys, a.id, "")), s.attendDue(ctx, a))
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errOverloaded) })...)
}

func (s *Server) readMail(ctx context.Context) error {
	mail, err := s.store.Scan(ctx, key(mailKeys, s.replica.id, ""), "", pollBatch)
	return cmp.Or(err, each(mail, func(it checkpoint.Item) error {
		defer s.engage(threadOf(it.Key), false, true) // after the removal, so that later mail is not lost
		return discard(ctx, s.store, it.Key)
	}))
}

func (s *Server) ringAlarms(ctx context.Context, prefix string) error {
	var due []checkpoint.Item
	for it, err := range scan(ctx, s.store, prefix) {
		if err != nil {
			return err
		}
		if len(due) == pollBatch || it.Key > prefix+ordinal(now().UnixMicro()+1) {
			break
		}
		due = append(due, it)
	}
	return each(due, func(it checkpoint.Item) error {
		a, err := parse[alarm](it)
		if err == nil && a.Delete {
			err = s.expire(ctx, *a)
		} else if err == nil {
			err = s.adopt(ctx, a.Thread)
		}
		if errors.Is(err, errOverloaded) {
			return err
		} else if err != nil && a != nil { // later, so that it does not stand in the way of others
			a.At = now().Add(time.Minute)
			if err := s.setAlarm(ctx, *a); err != nil {
				return err
			}
		}
		return cmp.Or(discard(ctx, s.store, it.Key), err)
	})
}

// expire deletes a temporary thread once it has been finished for as long as its
// events are kept. It leaves alone one that is listed for a person: Delete would refuse an
// unknown effect, and hold the lease meanwhile, in the way of whoever is resolving it.
func (s *Server) expire(ctx context.Context, a alarm) error {
	t, err := s.loadThread(ctx, a.Thread)
	if t == nil || t.Temporary == "" {
		return err
	}
	q, _, err := s.loadQueue(ctx, t.id)
	finished := t.row.Last == 0 || t.row.Status == string(graph.Done) || t.row.Status == string(graph.Cancelled)
	settled := t.row.Labels["effects"] != "unknown"
	if err == nil && finished && settled && len(q.Runs) == 0 && time.Since(t.row.Updated) >= s.cfg.Replay {
		if err = s.remove(ctx, t); err == nil {
			return nil
		}
	}
	a.At = now().Add(s.cfg.Replay)
	return s.setAlarm(ctx, a)
}

func (s *Server) attendDue(ctx context.Context, a *agent) error {
	s.mu.Lock()
	maps.DeleteFunc(s.shunned, func(_ string, until time.Time) bool { return time.Now().After(until) })
	limit := pollBatch + len(s.shunned)
	s.mu.Unlock()
	rows, err := a.List(ctx, checkpoint.Query{Due: true, Limit: limit})
	return cmp.Or(err, each(rows, func(row checkpoint.Thread) error {
		s.mu.Lock()
		_, skip := s.shunned[row.ID]
		skip = skip || s.workers[row.ID] != nil
		s.mu.Unlock()
		if skip {
			return nil
		}
		return s.attend(ctx, row.ID)
	}))
}

// shun keeps polls away, for a while, from a thread that cannot be driven.
func (s *Server) shun(thread string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shunned[thread] = time.Now().Add(time.Minute)
}
