package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/graph"
)

func systemNames() []string { return []string{"belay", "river", "river-fast", "dbos", "dbos-fast"} }

// setup says what to open.
type setup struct {
	System, URL string
	Queues      int // or graphs; jobs go to the first
}

// A system is a queue on an open database.
type system struct {
	enqueue  func(context.Context, job) error
	work     func(context.Context) error // until its context ends
	close    func() error
	finished string // SQL that counts the jobs which are stored as done
}

type job struct {
	Sent int64 // Unix nanoseconds
}

// Kind is for River.
func (job) Kind() string { return "job" }

func queueName(i int) string { return fmt.Sprint("queue", i) }

func errorLog() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
}

// open returns the system, whose jobs call step.
func (s setup) open(ctx context.Context, step func(job)) (*system, error) {
	switch s.System {
	case "river", "river-fast":
		return s.openRiver(ctx, step)
	case "dbos", "dbos-fast":
		return s.openDBOS(ctx, step)
	}
	return s.openBelay(ctx, step)
}

func (s setup) openBelay(ctx context.Context, step func(job)) (*system, error) {
	store, err := postgres.Open(ctx, s.URL)
	if err != nil {
		return nil, err
	}
	var graphs []graph.Workable
	for i := range s.Queues {
		b := graph.New[job](queueName(i))
		b.Node("step", func(_ context.Context, j *job) error {
			step(*j)
			return nil
		})
		b.Edge(graph.Start, "step")
		b.Edge("step", graph.End)
		g, err := b.Compile(store)
		if err != nil {
			return nil, errors.Join(err, store.Close())
		}
		graphs = append(graphs, g)
	}
	first := graphs[0].(*graph.Graph[job])
	return &system{
		enqueue: func(ctx context.Context, j job) error {
			_, err := first.Enqueue(ctx, rand.Text(), func(input *job) { *input = j })
			return err
		},
		work:     func(ctx context.Context) error { return graph.Work(ctx, graphs) },
		close:    store.Close,
		finished: `SELECT count(*) FROM belay.threads WHERE status = 'done'`,
	}, nil
}

func (s setup) openRiver(ctx context.Context, step func(job)) (*system, error) {
	config := &river.Config{Logger: errorLog(), Workers: river.NewWorkers(), Queues: map[string]river.QueueConfig{}}
	url, workers := s.URL, 100 // River has no default, and this is its documentation's
	if s.System == "river-fast" {
		url, workers, config.FetchCooldown = url+"&pool_max_conns=20", 2000, 2*time.Millisecond
	}
	for i := range s.Queues {
		config.Queues[queueName(i)] = river.QueueConfig{MaxWorkers: workers}
	}
	river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, j *river.Job[job]) error {
		step(j.Args)
		return nil
	}))
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	client, err := newRiverClient(ctx, pool, config)
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &system{
		enqueue: func(ctx context.Context, j job) error {
			_, err := client.Insert(ctx, j, &river.InsertOpts{Queue: queueName(0)})
			return err
		},
		work: func(ctx context.Context) error {
			if err := client.Start(context.WithoutCancel(ctx)); err != nil {
				return err
			}
			<-ctx.Done()
			return client.Stop(context.WithoutCancel(ctx))
		},
		close: func() error {
			pool.Close()
			return nil
		},
		finished: `SELECT count(*) FROM river_job WHERE state = 'completed'`,
	}, nil
}

func newRiverClient(ctx context.Context, pool *pgxpool.Pool, config *river.Config) (*river.Client[pgx.Tx], error) {
	driver := riverpgxv5.New(pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	return river.NewClient(driver, config)
}

func (s setup) openDBOS(ctx context.Context, step func(job)) (*system, error) {
	// Workers that shared an executor id would recover each other's jobs as they launch.
	config := dbos.Config{AppName: "bench", ApplicationVersion: "1", ExecutorID: rand.Text(), DatabaseURL: s.URL, Logger: errorLog()}
	root, err := dbos.NewContext(ctx, config)
	if err != nil {
		return nil, err
	}
	shutdown := func() error { return dbos.Shutdown(root, 10*time.Second) }
	dbos.RegisterWorkflow(root, func(ctx dbos.Context, j job) (bool, error) {
		return dbos.RunAsStep(ctx, func(context.Context) (bool, error) {
			step(j)
			return true, nil
		})
	}, dbos.WithWorkflowName("job"))
	var opts []dbos.QueueOption
	if s.System == "dbos-fast" {
		opts = append(opts, dbos.WithQueueBasePollingInterval(10*time.Millisecond))
	}
	for i := range s.Queues {
		if _, err := dbos.RegisterQueue(root, queueName(i), opts...); err != nil {
			return nil, errors.Join(err, shutdown())
		}
	}
	return &system{
		enqueue: func(_ context.Context, j job) error {
			_, err := dbos.Enqueue[bool](root, queueName(0), "job", j)
			return err
		},
		work: func(ctx context.Context) error {
			if err := dbos.Launch(root); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		},
		close:    shutdown,
		finished: `SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'`,
	}, nil
}
