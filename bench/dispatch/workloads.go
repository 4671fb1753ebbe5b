package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/bench/internal/rounds"
)

// The metrics.
const (
	jobRate       = "jobs/s"
	jobCPU        = "workers' CPU, µs a job"
	jobStatements = "statements a job"
	median        = "p50, ms"
	tail          = "p99, ms"
	statementRate = "statements/s"
)

const (
	pollEvery = 20 * time.Millisecond
	patience  = 30 * time.Second // for a job that must come
	callers   = 32
)

type workload struct {
	name            string
	queues, workers int
	metrics         []string
	measure         func(*trial, context.Context) (rounds.Values, error)
}

func workloads() []workload {
	drained := []string{jobRate, jobCPU, jobStatements}
	return []workload{
		{"Backlog, 1 worker process", 1, 1, drained, (*trial).drain},
		{"Backlog, 3 worker processes", 1, 3, drained, (*trial).drain},
		{"Enqueue, 1 caller", 1, 0, []string{jobRate}, enqueueRate(1)},
		{"Enqueue, 32 callers", 1, 0, []string{jobRate}, enqueueRate(callers)},
		{"To the step in another process", 1, 1, []string{median, tail}, (*trial).latency},
		{"Idle, 20 graphs or queues", 20, 1, []string{statementRate}, (*trial).idle},
	}
}

// A trial is one system on an empty database.
type trial struct {
	sizes
	crew
	system *system
	db     *pgx.Conn
}

func (w workload) run(ctx context.Context, s setup, size sizes) (_ rounds.Values, err error) {
	t := &trial{sizes: size}
	t.db, err = pgx.Connect(ctx, s.URL)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.db.Close(ctx)) }()
	if _, err := t.db.Exec(ctx, `CREATE EXTENSION pg_stat_statements`); err != nil {
		return nil, err
	}
	t.system, err = s.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.system.close()) }()
	defer t.dismiss()
	for range w.workers {
		if err := t.hire(ctx, s); err != nil {
			return nil, err
		}
	}
	return w.measure(t, ctx)
}

// statements returns how many the system has sent to this database, a transaction's BEGIN and COMMIT included.
func (t *trial) statements(ctx context.Context) (n float64, err error) {
	err = t.db.QueryRow(ctx, `SELECT coalesce(sum(calls), 0)::float8 FROM pg_stat_statements
		WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND query NOT LIKE '%pg_stat_statements%' AND query NOT LIKE '%AS harness'`).Scan(&n)
	return n, err
}

// enqueue adds jobs from several callers for as long as there are more.
func (t *trial) enqueue(ctx context.Context, callers int, more func() bool) error {
	group, ctx := errgroup.WithContext(ctx)
	for range callers {
		group.Go(func() error {
			for more() {
				if err := t.system.enqueue(ctx, job{time.Now().UnixNano()}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func upTo(n int) func() bool {
	var count atomic.Int64
	return func() bool { return count.Add(1) <= int64(n) }
}

func enqueueRate(callers int) func(*trial, context.Context) (rounds.Values, error) {
	return func(t *trial, ctx context.Context) (rounds.Values, error) {
		if err := t.enqueue(ctx, callers, upTo(4*callers)); err != nil { // opens the connections
			return nil, err
		}
		var count atomic.Int64
		began := time.Now()
		err := t.enqueue(ctx, callers, func() bool {
			more := time.Since(began) < t.time/3
			if more {
				count.Add(1)
			}
			return more
		})
		return rounds.Values{jobRate: float64(count.Load()) / time.Since(began).Seconds()}, err
	}
}

// drain times a backlog from the workers' start until all of it is stored as done.
func (t *trial) drain(ctx context.Context) (rounds.Values, error) {
	if err := t.enqueue(ctx, callers, upTo(t.jobs)); err != nil {
		return nil, err
	}
	// Or the plans would depend on whether autovacuum had come by.
	if _, err := t.db.Exec(ctx, `ANALYZE`); err != nil {
		return nil, err
	}
	before, err := t.statements(ctx)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := t.await(t.jobs, began.Add(rounds.Limit)); err != nil {
		return nil, err
	}
	err = t.awaitStored(ctx)
	took := time.Since(began)
	after, countErr := t.statements(ctx)
	if err := errors.Join(err, countErr, t.poll()); err != nil {
		return nil, err
	}
	if len(t.delays) != t.jobs {
		return nil, fmt.Errorf("%d jobs ran %d times", t.jobs, len(t.delays))
	}
	n := float64(t.jobs)
	return rounds.Values{jobRate: n / took.Seconds(), jobCPU: float64(t.cpu.Microseconds()) / n, jobStatements: (after - before) / n}, nil
}

// awaitStored returns once every job is stored as done.
func (t *trial) awaitStored(ctx context.Context) error {
	for {
		var done int
		err := t.db.QueryRow(ctx, `SELECT * FROM (`+t.system.finished+`) AS harness`).Scan(&done)
		if err != nil || done == t.jobs {
			return err
		}
		time.Sleep(pollEvery)
	}
}

// warm returns once the workers have run a first job, which it forgets.
func (t *trial) warm(ctx context.Context) error {
	if err := t.enqueue(ctx, 1, upTo(1)); err != nil {
		return err
	}
	_, err := t.collect(1)
	return err
}

// collect waits for n jobs, and returns their delays, shortest first.
func (t *trial) collect(n int) ([]time.Duration, error) {
	if err := t.await(n, time.Now().Add(patience)); err != nil {
		return nil, err
	}
	delays := t.delays
	t.delays = nil
	if len(delays) != n {
		return nil, fmt.Errorf("of %d jobs, %d ran", n, len(delays))
	}
	slices.Sort(delays)
	return delays, nil
}

// latency sends jobs at uneven intervals, so that they keep in step with no poll.
func (t *trial) latency(ctx context.Context) (rounds.Values, error) {
	if err := t.warm(ctx); err != nil {
		return nil, err
	}
	const gap = 20 * time.Millisecond
	n := max(int(t.time/gap), 1)
	more := upTo(n)
	err := t.enqueue(ctx, 1, func() bool {
		time.Sleep(gap/2 + rand.N(gap))
		return more()
	})
	if err != nil {
		return nil, err
	}
	delays, err := t.collect(n)
	if err != nil {
		return nil, err
	}
	return rounds.Values{median: delays[n/2].Seconds() * 1000, tail: delays[n*99/100].Seconds() * 1000}, nil
}

func (t *trial) idle(ctx context.Context) (rounds.Values, error) {
	if err := t.warm(ctx); err != nil {
		return nil, err
	}
	time.Sleep(t.time / 3) // for the last of the start and of that job
	before, err := t.statements(ctx)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	time.Sleep(t.time)
	after, err := t.statements(ctx)
	return rounds.Values{statementRate: (after - before) / time.Since(began).Seconds()}, errors.Join(err, t.poll())
}
