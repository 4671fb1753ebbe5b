package killtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
)

const (
	mailThreads = 3
	mailWorkers = 2
	// patience bounds what must happen, generously enough for a loaded machine.
	patience = 3 * time.Minute
)

// TestKilledWorkersApplyMailOnceAndInOrder keeps sending mail until the last worker has been killed.
func TestKilledWorkersApplyMailOnceAndInOrder(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *office{
		"sqlite":   func(t *testing.T) *office { return &office{location: sqliteFile(t), kills: 10} },
		"postgres": func(t *testing.T) *office { return &office{location: testserver.Postgres(t).URL, kills: 10} },
		"redis":    func(t *testing.T) *office { return &office{location: testserver.Redis(t).URL, kills: 10} },
		"pgbouncer": func(t *testing.T) *office {
			return &office{location: testserver.PgBouncer(t, testserver.Postgres(t)).URL, kills: 10}
		},
		"temporal": func(t *testing.T) *office {
			return &office{location: sqliteFile(t), cluster: testserver.Temporal(t).Addr, kills: 4}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start(t).run(t)
		})
	}
}

// An office is a store, the processes that work on it, and the clients that send them mail.
type office struct {
	location, cluster string
	kills             int32

	t             *testing.T
	g             *graph.Graph[inbox]
	spawned, dead atomic.Int32
}

func (o *office) run(t *testing.T) {
	g, err := mailGraph(openStore(t, o.location))
	require.NoError(t, err)
	o.t, o.g = t, g
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	for range mailWorkers {
		workers.Go(func() {
			defer stop()
			o.keepWorking(ctx)
		})
	}
	each(mailThreads, mailThreads, func(i int) { o.converse(ctx, fmt.Sprint("t", i)) })
}

// keepWorking replaces each worker that dies, until ctx ends or one stops by itself.
func (o *office) keepWorking(ctx context.Context) {
	for ctx.Err() == nil {
		var point int
		if n := o.spawned.Add(1); n <= o.kills {
			point = 15 + rand.New(rand.NewPCG(uint64(n), 0)).IntN(30) // late enough that no run meets its limit on crashes
		}
		// Once the last has been started, a survivor could take all the work from it.
		if point == 0 && !until(ctx, func() bool { return o.dead.Load() >= o.kills }) {
			return
		}
		cmd := exec.CommandContext(ctx, os.Args[0], "mail", o.location, o.cluster, strconv.Itoa(point))
		if _, err := cmd.StdinPipe(); !assert.NoError(o.t, err) { // closed when this process ends, however it does
			return
		}
		out, err := cmd.CombinedOutput()
		assert.NotContains(o.t, string(out), "DATA RACE")
		if ctx.Err() != nil || !assert.True(o.t, cmd.ProcessState != nil && !cmd.ProcessState.Exited(), "%v: %s", err, out) {
			return
		}
		o.dead.Add(1)
	}
}

// until polls, and reports false if ctx ends first.
func until(ctx context.Context, done func() bool) bool {
	for tick := time.Tick(50 * time.Millisecond); !done(); {
		select {
		case <-tick:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// converse sends a thread rounds of mail, follows each, and then checks what the thread applied.
func (o *office) converse(ctx context.Context, thread string) {
	const round = 3
	var sent, fired []int
	followed := map[string][]graph.Streamed[inbox]{}
	for o.dead.Load() < o.kills && !o.t.Failed() && ctx.Err() == nil {
		first := len(sent)
		for i := range round {
			sent = append(sent, first+i)
		}
		fired = append(fired, first)
		var senders sync.WaitGroup
		senders.Go(func() { assert.NoError(o.t, o.schedule(ctx, thread, first)) })
		senders.Go(func() {
			o.send(sent[first:], func(n int) error {
				return o.g.Signal(ctx, thread, "next", n, graph.RequestID(fmt.Sprint("signal", n)))
			})
		})
		senders.Go(func() {
			o.send(sent[first:], func(n int) error {
				_, err := o.g.Enqueue(ctx, thread, func(in *inbox) { in.Steers = []int{n} }, graph.Steer(), graph.RequestID(fmt.Sprint("steer", n)))
				return err
			})
		})
		o.send(sent[first:], func(n int) error {
			_, err := o.g.Enqueue(ctx, thread, func(in *inbox) { in.Turns = []int{n} }, graph.RequestID(fmt.Sprint("turn", n)))
			return err
		})
		for _, n := range sent[first:] {
			request := fmt.Sprint("turn", n)
			followed[request] = o.follow(ctx, thread, request, 1+n%5)
		}
		senders.Wait()
	}

	until(ctx, func() bool { return o.t.Failed() || o.settled(ctx, thread) })
	if o.t.Failed() {
		return
	}
	snap, err := o.g.State(ctx, thread)
	assert.NoError(o.t, err)
	slices.Sort(snap.State.Firings) // of different schedules
	assert.Equal(o.t, inbox{Turns: sent, Steers: sent, Signals: sent, Firings: fired}, snap.State, thread)
	assert.NoError(o.t, o.g.Verify(ctx, thread))
	for request, live := range followed {
		o.checkEvents(thread+" "+request, live, o.follow(ctx, thread, request, 0))
	}
}

// settled reports whether a thread has nothing left to do. It looks in the order in which a
// firing travels, so that none can slip past.
func (o *office) settled(ctx context.Context, thread string) bool {
	schedules, err := o.g.Schedules(ctx)
	if err != nil || slices.ContainsFunc(schedules, func(s graph.ScheduleStatus) bool { return s.Next.Before(time.Now()) }) {
		return false
	}
	mail, err := o.g.Mail(ctx, thread)
	if err != nil || len(mail) > 0 {
		return false
	}
	snap, err := o.g.State(ctx, thread)
	return err == nil && snap.Status == graph.Done
}

// schedule stores a schedule, and goes behind the graph's back to make it due, since the
// soonest that one comes due by itself is a minute away.
func (o *office) schedule(ctx context.Context, thread string, n int) error {
	s := graph.Schedule{Name: fmt.Sprint(thread, "-", n), Cron: "@yearly", Thread: thread}
	if err := o.g.Schedule(ctx, s, func(in *inbox) { in.Firings = []int{n} }); err != nil {
		return err
	}
	l := checkpoint.Lease{Thread: "belay:schedule:" + s.Name, Token: "test"}
	var box checkpoint.Thread
	var err error
	until(ctx, func() bool {
		box, err = o.g.Store().Claim(ctx, l, patience, true)
		return !errors.Is(err, checkpoint.ErrBusy)
	})
	if err != nil {
		return err
	}
	lastYear := time.Now().AddDate(-1, 0, 0)
	return o.g.Store().Append(ctx, l, checkpoint.Write{Park: map[string]time.Time{box.Inbox[0].ID: lastYear}, Release: true})
}

// send posts each message twice, as a client that missed the reply would.
func (o *office) send(numbers []int, post func(int) error) {
	for _, n := range numbers {
		assert.NoError(o.t, post(n))
		assert.NoError(o.t, post(n))
	}
}

// follow returns the events of a request's run to its end. It leaves and rejoins after every
// so many, unless that is 0, and whenever the run waits.
func (o *office) follow(ctx context.Context, thread, from string, every int) (events []graph.Streamed[inbox]) {
	var over bool
	rejoin := func() (news bool) {
		before := len(events)
		for e, err := range o.g.Follow(ctx, thread, from) {
			events, from = append(events, e), e.Cursor
			over = !assert.NoError(o.t, err) || e.Kind == graph.RunStopped && e.Status == graph.Done
			if over || len(events) == before+every {
				break
			}
		}
		return len(events) > before
	}
	for !over {
		if !until(ctx, rejoin) {
			break
		}
	}
	return events
}

// checkEvents holds what a follower saw as it happened to what one sees afterwards.
func (o *office) checkEvents(name string, live, later []graph.Streamed[inbox]) {
	cursors := map[string]bool{}
	var said []string
	var speeches int
	for _, e := range live {
		assert.False(o.t, cursors[e.Cursor], "%s: %s came twice", name, e.Cursor)
		cursors[e.Cursor] = true
		switch {
		case e.Kind == graph.Token:
			said = append(said, fmt.Sprint(e.Data))
		case e.Kind == graph.Withdrawn:
			said = nil
		case e.Kind == graph.NodeFinished && e.Node == "speak":
			assert.Equal(o.t, words, said, name)
			said = nil
			speeches++
		}
	}
	assert.Positive(o.t, speeches, name)
	assert.Equal(o.t, logged(later), logged(live), name)
}

// logged leaves out the tokens, since a driver that has lost its lease may store some late.
func logged(events []graph.Streamed[inbox]) (list []string) {
	for _, e := range events {
		if e.Kind != graph.Token {
			list = append(list, fmt.Sprint(e.Kind, " ", e.Node, " ", e.Step, " ", e.Checkpoint, " ", e.Status))
		}
	}
	return list
}
