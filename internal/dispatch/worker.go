package dispatch

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/session"
	"github.com/belay-go/belay/resilience"
)

// pollEvery is how often a worker looks for due threads.
const pollEvery = 250 * time.Millisecond

// Worker drives the due threads of one graph.
type Worker struct {
	Store checkpoint.Store
	Graph string
	Bell  *Bell
	// Drive reports whether it moved the thread on. It starts no node once drain is closed.
	Drive func(ctx context.Context, thread string, drain <-chan struct{}) bool
	Limit int           // threads at once
	Drain time.Duration // from the end of Run's context to the end of Drive's

	mu      sync.Mutex
	running map[string]bool
	skipped map[string]skip // threads that this worker could not drive
}

type skip struct {
	failures int
	until    time.Time
}

// Run works until ctx ends or the store is unusable.
func (w *Worker) Run(ctx context.Context) error {
	w.running, w.skipped = map[string]bool{}, map[string]skip{}
	wake := make(chan struct{}, 1)
	defer w.Bell.subscribe(wake)()
	runs, stopRuns := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRuns()
	var wg sync.WaitGroup
	defer func() {
		defer time.AfterFunc(w.Drain, stopRuns).Stop()
		wg.Wait()
	}()

	tick := time.NewTicker(pollEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		threads, err := w.take(ctx)
		if err != nil && !session.Passing(err) {
			return err
		}
		for _, thread := range threads {
			wg.Go(func() {
				w.done(thread, w.Drive(runs, thread, ctx.Done()))
				signal(wake)
			})
		}
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-wake:
		}
	}
	return nil
}

// take returns as many due threads as there is room for, and marks them running.
func (w *Worker) take(ctx context.Context) ([]string, error) {
	w.mu.Lock()
	room := w.Limit - len(w.running)
	maps.DeleteFunc(w.skipped, func(_ string, s skip) bool { return time.Since(s.until) > time.Minute })
	limit := w.Limit + len(w.skipped)
	w.mu.Unlock()
	if room == 0 {
		return nil, nil
	}
	rows, err := w.Store.List(ctx, checkpoint.Query{Graph: w.Graph, Due: true, Limit: limit})
	w.mu.Lock()
	defer w.mu.Unlock()
	var threads []string
	for _, row := range rows {
		if len(threads) < room && !w.running[row.ID] && !time.Now().Before(w.skipped[row.ID].until) {
			w.running[row.ID] = true
			threads = append(threads, row.ID)
		}
	}
	return threads, err
}

func (w *Worker) done(thread string, moved bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.running, thread)
	if moved {
		delete(w.skipped, thread)
		return
	}
	n := w.skipped[thread].failures + 1
	w.skipped[thread] = skip{n, time.Now().Add(resilience.Retry{Base: pollEvery}.Wait(n, nil))}
}
