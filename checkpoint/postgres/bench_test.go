package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/testserver"
)

// enqueue posts n messages, each of which opens a thread.
func enqueue(t testing.TB, s checkpoint.Store, n, callers int) {
	var next atomic.Int64
	var group errgroup.Group
	for range callers {
		group.Go(func() error {
			for i := next.Add(1); i <= int64(n); i = next.Add(1) {
				m := checkpoint.Message{Thread: fmt.Sprint("job-", i), ID: "turn", Graph: "g", Opens: true, Body: make([]byte, 64)}
				if _, err := s.Post(t.Context(), m); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
}

// runJob writes what a run of one empty step does.
func runJob(ctx context.Context, s checkpoint.Store, l checkpoint.Lease) error {
	record := [][]byte{make([]byte, 100)}
	running := &checkpoint.Summary{Graph: "g", Status: "running", Wake: time.Now()}
	if err := s.Append(ctx, l, checkpoint.Write{Seq: 1, Records: record, Ack: []string{"turn"}, Summary: running}); err != nil {
		return err
	}
	return s.Append(ctx, l, checkpoint.Write{Seq: 2, Records: record, Summary: &checkpoint.Summary{Graph: "g", Status: "done"}, Release: true})
}

// drain runs jobs, 64 at a time in each store, until none is due. It returns how many it ran.
func drain(t testing.TB, stores ...checkpoint.Store) int {
	const workers = 64
	var ran atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	for _, s := range stores {
		group.Go(func() error {
			slots := semaphore.NewWeighted(workers)
			for {
				if err := slots.Acquire(ctx, workers/2); err != nil {
					return err
				}
				q := checkpoint.Take{Token: rand.Text(), TTL: time.Hour, Graphs: []string{"g"}, Limit: workers / 2}
				for slots.TryAcquire(1) {
					q.Limit++
				}
				b, err := s.Take(ctx, q)
				for _, taken := range b.Threads {
					group.Go(func() error {
						defer slots.Release(1)
						ran.Add(1)
						return runJob(ctx, s, checkpoint.Lease{Thread: taken.ID, Token: q.Token})
					})
				}
				if len(b.Threads) < q.Limit {
					return err
				}
			}
		})
	}
	require.NoError(t, group.Wait())
	return int(ran.Load())
}

func BenchmarkPost(b *testing.B) {
	server := testserver.Postgres(b)
	for _, callers := range []int{1, 32} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			s := open(b, server.URL+"&schema="+rand.Text())
			b.ResetTimer()
			enqueue(b, s, b.N, callers)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "posts/s")
		})
	}
}

// Each store has its own pool, batches and listener, as a process would.
func BenchmarkDrain(b *testing.B) {
	server := testserver.Postgres(b)
	for _, n := range []int{1, 3} {
		b.Run(fmt.Sprint("stores=", n), func(b *testing.B) {
			url := server.URL + "&schema=" + rand.Text()
			var stores []checkpoint.Store
			for range n {
				s := open(b, url)
				s.Watch(func(checkpoint.Notice) {})
				stores = append(stores, s)
			}
			enqueue(b, stores[0], b.N, 256)
			b.ResetTimer()
			require.Equal(b, b.N, drain(b, stores...))
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
		})
	}
}
