package dispatch

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/session"
)

// pollEvery is how often the store is asked, in case a notice was lost or a lease has run out.
const pollEvery = time.Second

// Worker drives the due threads of some graphs of one store.
type Worker struct {
	Store  checkpoint.Store
	Graphs []string
	TTL    time.Duration // of the leases that it takes
	// Drive must give up the job's lease.
	Drive    func(ctx context.Context, job *Job)
	Limit    int           // runs at once
	PerOwner int           // of those, for one owner; 0 for no limit
	Drain    time.Duration // from the end of Run's context to the end of Drive's
	Host     Host

	slots    slots
	rota     rota
	setbacks setbacks
	wake     chan struct{}
	jobs     sync.WaitGroup
	driving  sync.Map // by thread, a channel that is closed when its job ends
}

// Host is graph.Host.
type Host struct {
	Replay time.Duration
	Busy   func(change int)
	Failed func(thread string, err error)
}

// Host returns that of the job's worker.
func (j *Job) Host() Host { return j.w.Host }

// Job is a thread that a worker has claimed.
type Job struct {
	checkpoint.Taken
	Lease   checkpoint.Lease
	Expires time.Time       // of the lease, on this process's clock
	Drain   <-chan struct{} // once it is closed, no node starts
	Slot    *Slot

	w *Worker
}

// Setback says that this process cannot go on with the thread, and returns when to try
// again. Whoever else can may take it up then.
func (j *Job) Setback() time.Time {
	due := j.Wake
	for _, m := range j.Inbox {
		if due.IsZero() || m.Wake.Before(due) {
			due = m.Wake
		}
	}
	// The store's clock has reached that, though this process's may not have.
	return time.Now().Add(max(time.Until(due), 0) + j.w.setbacks.next(j.ID))
}

// Run works until ctx ends or the store is unusable.
func (w *Worker) Run(ctx context.Context) error {
	w.wake = make(chan struct{}, 1)
	w.slots.init(w.Limit, w.PerOwner, w.ring)
	defer w.Store.Watch(func(checkpoint.Notice) { w.ring() })()
	runs, stopRuns := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRuns()
	defer func() {
		defer time.AfterFunc(w.Drain, stopRuns).Stop()
		w.jobs.Wait()
	}()

	timer := time.NewTimer(pollEvery)
	defer timer.Stop()
	var outage bool
	for ctx.Err() == nil {
		wait, err := w.fill(runs, ctx.Done())
		if err != nil && !session.Passing(err) {
			return err
		}
		if err != nil && !outage {
			slog.WarnContext(ctx, "cannot ask the store for work, and will keep trying", "graphs", w.Graphs, "error", err)
		}
		outage = err != nil
		if wait == 0 {
			continue
		}
		wake := w.wake
		if err != nil {
			wake = nil
		}
		timer.Reset(wait)
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-wake:
		}
	}
	return nil
}

func (w *Worker) ring() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// fill starts one batch of threads, and returns how long to wait before the next.
func (w *Worker) fill(ctx context.Context, drain <-chan struct{}) (time.Duration, error) {
	room, capped := w.slots.room()
	if room == 0 {
		return pollEvery, nil
	}
	served := w.rota.served()
	q := checkpoint.Take{Token: rand.Text(), TTL: w.TTL, Graphs: w.Graphs, Skip: append(capped, served...), Limit: room}
	began := time.Now()
	// Not the worker's own context, whose end would leave the leases to run out.
	taking, cancel := context.WithTimeout(ctx, w.TTL)
	defer cancel()
	batch, err := w.Store.Take(taking, q)
	if err != nil {
		return pollEvery, err
	}
	owners := make([]string, len(batch.Threads))
	for i, taken := range batch.Threads {
		owners[i] = ownerOf(taken.Thread)
		w.start(ctx, &Job{
			Taken: taken, Lease: checkpoint.Lease{Thread: taken.ID, Token: q.Token}, Expires: began.Add(w.TTL),
			Drain: drain, Slot: w.slots.take(owners[i]), w: w,
		})
	}
	full := len(owners) == room
	w.rota.note(owners, served != nil, full, time.Since(began))
	switch {
	case full || served != nil:
		return 0, nil
	case batch.Next > 0:
		return min(batch.Next, pollEvery), nil
	}
	return pollEvery, nil
}

func ownerOf(row checkpoint.Thread) string {
	if row.Last == 0 && len(row.Inbox) > 0 {
		return row.Inbox[0].Owner
	}
	return row.Labels[checkpoint.OwnerLabel]
}

func (w *Worker) start(ctx context.Context, job *Job) {
	done := make(chan struct{})
	earlier, overlaps := w.driving.Swap(job.ID, done)
	w.jobs.Go(func() {
		defer job.Slot.free()
		defer close(done)
		defer w.driving.CompareAndDelete(job.ID, done)
		// A driver here whose lease ran out may know how a send has ended, and posts that as it leaves.
		if overlaps {
			<-earlier.(chan struct{})
		}
		if lapsed := overlaps && !job.Vacated && job.Status == "running"; lapsed && w.reload(ctx, job) != nil {
			session.Release(ctx, w.Store, job.Lease)
			return
		}
		if w.Host.Busy != nil {
			w.Host.Busy(1)
			defer w.Host.Busy(-1)
		}
		w.Drive(ctx, job)
	})
}

// reload reads a job's mailbox again.
func (w *Worker) reload(ctx context.Context, job *Job) (err error) {
	job.Inbox, err = session.ReadMail(ctx, w.Store, checkpoint.MailQuery{Threads: []string{job.ID}})
	return err
}
