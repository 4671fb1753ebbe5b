package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/server"
)

func openSQLite(t testing.TB) checkpoint.Store {
	store, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "belay.db"))
	require.NoError(t, err)
	return store
}

func TestDoubleApprovalGivesOneRefund(t *testing.T) {
	shop := newShopOn(t, openSQLite(t))
	replicas := []client{shop.serve().as("mei"), shop.serve().as("mei")}
	for round, how := range []string{"enqueue", "interrupt", "rollback", "enqueue"} {
		thread := replicas[0].thread()
		replicas[1].wait(thread, say("refund"))
		approval := resume("true", strategy(how), from(replicas[0].get(thread+"/state").at("checkpoint")))
		statuses := make([]int, 6)
		var wg sync.WaitGroup
		for i := range statuses {
			wg.Go(func() { statuses[i] = replicas[i%2].try("POST "+thread+"/runs/wait", approval).status })
		}
		wg.Wait()
		assert.ElementsMatch(t, []int{200, 409, 409, 409, 409, 409}, statuses)
		assert.EqualValues(t, round+1, shop.refunds.Load())
	}
}

func TestConcurrentMessagesEachRunOnce(t *testing.T) {
	shop := newShopOn(t, openSQLite(t))
	replicas := []client{shop.serve().as("mei"), shop.serve().as("mei")}
	thread := replicas[0].thread()
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			got := replicas[i%2].wait(thread, say(strconv.Itoa(i)))
			assert.Equal(t, fmt.Sprint("You said: ", i), got.text("messages", -1, "content"))
		})
	}
	wg.Wait()
	assert.Len(t, replicas[0].conversation(thread), 24)
}

func TestAnotherReplicaFinishesTheRunsOfOneThatCloses(t *testing.T) {
	for name, location := range map[string]func(*testing.T) string{
		"SQLite":     func(t *testing.T) string { return filepath.Join(t.TempDir(), "belay.db") },
		"PostgreSQL": func(t *testing.T) string { return testserver.Postgres(t).URL },
		"Redis":      func(t *testing.T) string { return testserver.Redis(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, err := stores.Open(t.Context(), location(t))
			require.NoError(t, err)
			handOver(t, newShopOn(t, store))
		})
	}
}

func TestServerOfOtherGraphsLeavesRunsAlone(t *testing.T) {
	shop := newShop(t)
	b := graph.New[desk]("other")
	b.Node("a", shop.triage)
	b.Edge(graph.Start, "a")
	b.Edge("a", graph.End)
	other, err := b.Compile(shop.store)
	require.NoError(t, err)
	first := shop.serve().as("mei")
	run := first.start(first.thread(), say("hold"))
	<-shop.held
	require.NoError(t, first.api.Close())

	neighbour := serve(t, server.Graph(other)).as("mei")
	neighbour.want(http.StatusNotFound, "GET "+run, "")
	neighbour.wait("", `{"assistant_id":"other","input":{"messages":"nap"}}`) // so it has polled
	close(shop.release)
	assert.Equal(t, "You said: hold", shop.serve().as("mei").get(run+"/join").text("messages", -1, "content"))
}

func TestQuietRunsKeepTheirConnectionsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, err := server.New(server.Config{Key: "k"}, server.Graph(repeating(t, checkpoint.NewMemory(), 1, func(context.Context) error {
			time.Sleep(16 * time.Second)
			return nil
		})))
		require.NoError(t, err)
		defer func() { _ = api.Close() }()
		call := func(path string) string {
			req, reply := httptest.NewRequest(http.MethodPost, path, strings.NewReader(say("hi"))), httptest.NewRecorder()
			req.Header.Set("X-Api-Key", "k")
			api.ServeHTTP(reply, req)
			return reply.Body.String()
		}
		assert.Equal(t, 3, strings.Count(call("/runs/stream"), "\n: heartbeat\n"))
		assert.Regexp(t, `^\n{3}\{"messages"`, call("/runs/wait"))
	})
}

func handOver(t *testing.T, shop *shop) {
	leaving := shop.serve().as("mei")
	thread := leaving.thread()
	live := leaving.stream("POST "+thread+"/runs/stream", say("hold", allModes, `"on_disconnect":"cancel"`))
	seen := live.through("custom")
	queued := leaving.start(thread, say("next"))
	<-shop.held
	staying := shop.serve().as("mei") // only now, or it might have taken the run

	require.NoError(t, leaving.api.Close())
	assert.Empty(t, slices.Collect(live.events()))
	require.Error(t, live.lines.Err(), "a clean end would look like the end of the run")
	leaving.want(http.StatusServiceUnavailable, "POST "+thread+"/runs", say("late"))

	<-shop.held
	close(shop.release)
	rest := staying.with("Last-Event-ID", seen[len(seen)-1].id).stream("GET "+live.header.Get("Location"), "").through("end")
	assert.Equal(t, "2", rest[0].text("attempt"))
	assert.Equal(t, "You said: hold", rest.typed())
	requireRisingIDs(t, slices.Concat(seen, rest[:len(rest)-1]))
	assert.Equal(t, []string{"hold", "You said: hold", "next", "You said: next"}, staying.get(queued+"/join").at("messages").each("content"))
}

// A faulty store lets a hook fail each write, before or after it is made.
type faulty struct {
	checkpoint.Store
	writes atomic.Int64
	fault  func(n int64) (before, after error)
}

func (f *faulty) write(do func() error) error {
	before, after := f.fault(f.writes.Add(1))
	if before != nil {
		return before
	}
	return errors.Join(do(), after)
}

func (f *faulty) Put(ctx context.Context, it checkpoint.Item, ttl time.Duration) (version int64, err error) {
	return version, f.write(func() (err error) { version, err = f.Store.Put(ctx, it, ttl); return err })
}

func (f *faulty) Remove(ctx context.Context, key string, version int64) error {
	return f.write(func() error { return f.Store.Remove(ctx, key, version) })
}

func (f *faulty) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	return f.write(func() error { return f.Store.Append(ctx, l, w) })
}

func (f *faulty) Post(ctx context.Context, m checkpoint.Message) (stored checkpoint.Message, err error) {
	err = f.write(func() (err error) { stored, err = f.Store.Post(ctx, m); return err })
	return stored, err
}

func (f *faulty) Close() error { return nil }

// A story is each kind of run in turn. Every request has a key, so it can be repeated.
type story struct {
	thread string
	next   int
}

func (s *story) steps() []func(c client) string {
	return []func(c client) string{
		func(client) string { return say("first") },
		func(c client) string { return say("one", from(c.before(s.thread, "first"))) },
		func(client) string { return say("second") },
		func(c client) string { return say("two", from(c.before(s.thread, "second"))) },
		func(c client) string { return body(from(c.before(s.thread, "You said: two"))) },
		func(client) string { return say("refund", `"interrupt_before":"model"`) },
		func(client) string { return body() },
		func(client) string { return resume("true") },
	}
}

// tell goes on from the last request, and stops at one that gets no result.
func (s *story) tell(c client) {
	for ; s.next < len(s.steps()); s.next++ {
		got := c.with("Idempotency-Key", strconv.Itoa(s.next)).try("POST "+s.thread+"/runs/wait", s.steps()[s.next](c))
		if got.status != http.StatusOK || got.at("__error__").value != nil {
			return
		}
	}
}

func (s *story) check(t *testing.T, shop *shop, c client) {
	assert.Equal(t, []string{"one", "You said: one", "two", "You said: two", "refund", "", "refunded 7", "That is done."}, c.conversation(s.thread))
	assert.Equal(t, slices.Repeat([]string{"success"}, 8), c.get(s.thread+"/runs").each("status"))
	assert.EqualValues(t, 1, shop.refunds.Load())
}

// atEveryWrite runs a test for each write that the story makes.
func atEveryWrite(t *testing.T, test func(t *testing.T, shop *shop, store *faulty, s *story, at int64)) {
	prepare := func(t *testing.T) (*shop, *faulty, *story) {
		store := &faulty{Store: checkpoint.NewMemory(), fault: func(int64) (_, _ error) { return nil, nil }}
		shop := newShopOn(t, store)
		site := shop.serve()
		s := &story{thread: site.as("mei").thread()}
		require.NoError(t, site.api.Close())
		store.writes.Store(0)
		return shop, store, s
	}
	shop, store, s := prepare(t)
	s.tell(shop.serve().as("mei"))
	var wg sync.WaitGroup // not t.Parallel, as these mostly wait
	for at := int64(2); at <= store.writes.Load(); at++ {
		wg.Go(func() {
			t.Run(fmt.Sprint("write ", at), func(t *testing.T) {
				shop, store, s := prepare(t)
				test(t, shop, store, s, at)
			})
		})
	}
	wg.Wait()
}

func TestLostReplyOfTheStoreRepeatsNothing(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, shop *shop, store *faulty, s *story, at int64) {
		store.fault = func(n int64) (_, after error) {
			if n == at {
				return nil, errors.New("connection reset")
			}
			return nil, nil
		}
		mei := shop.serve().as("mei")
		s.tell(mei)
		s.check(t, shop, mei)
	})
}

func TestRunsSurviveTheDeathOfTheirReplicaAtAnyWrite(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, shop *shop, store *faulty, s *story, at int64) {
		dead := make(chan struct{})
		die := sync.OnceFunc(func() { close(dead) })
		store.fault = func(n int64) (before, _ error) {
			if n > at {
				die()
				return checkpoint.ErrClosed, nil
			}
			return nil, nil
		}
		dying := shop.serve().as("mei")
		var wg sync.WaitGroup
		wg.Go(func() { <-dead; _ = dying.api.Close() })
		s.tell(dying)
		die()
		wg.Wait()

		shop.store = store.Store
		site := shop.serve()
		mei := site.as("mei")
		s.tell(mei)
		if unknown := site.operator().get(s.thread + "/effects?status=unknown").list(); len(unknown) > 0 {
			assert.EqualValues(t, 1, shop.refunds.Load(), "it died between the refund and its record")
			return
		}
		s.check(t, shop, mei)
	})
}
