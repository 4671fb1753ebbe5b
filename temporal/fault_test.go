//go:build unix

package temporal

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
)

// TestFaultsLoseNoRunAndRepeatNoEffect runs a round of conversations for each fault.
// The fault strikes while the bank holds back its replies to payments, and all along,
// the database's replies to commits are lost. With -short, the rounds are small.
func TestFaultsLoseNoRunAndRepeatNoEffect(t *testing.T) {
	if config := os.Getenv(workerEnv); config != "" {
		runWorker(t, config)
		return
	}
	perRound := 200
	if testing.Short() {
		perRound = 30
	}
	d := newDrill(t)
	faults := []string{"kill", "freeze", "restart the database", "kill", "freeze"}
	for i, fault := range faults {
		d.round(fault, i*perRound, perRound)
	}

	d.bank.mu.Lock()
	defer d.bank.mu.Unlock()
	for order := range len(faults) * perRound {
		assert.Equal(t, 1, d.bank.payments[order], "payments of order %d", order)
	}
	lost := len(slices.DeleteFunc(d.heard(), func(n note) bool { return n.Kind != replyLost }))
	assert.Positive(t, lost, "commits whose reply was lost")
	t.Logf("%d refunds, %d commits whose reply was lost, %d blocked runs resolved", len(d.bank.payments), lost, d.resolved.Load())
}

// A drill is a fleet of three worker processes, and the means to hurt it.
type drill struct {
	*Fleet[refundCase]
	t        *testing.T
	database *testserver.Server
	bank     bank
	program  string
	config   workerConfig
	workers  map[int]*exec.Cmd
	resolved atomic.Int32

	trap atomic.Pointer[trap]

	mu    sync.Mutex
	notes []note
	lags  []lag
}

// A trap lets some replies to payments pass, and then holds all of them back.
type trap struct {
	passing atomic.Int32
	held    chan transfer
	set     context.Context
}

func (t *trap) hold(req transfer) {
	if t.passing.Add(-1) < 0 {
		select {
		case t.held <- req:
		case <-t.set.Done():
		}
		<-t.set.Done()
	}
}

// A lag is time by which the machine was late with a trivial job.
type lag struct {
	at time.Time
	by time.Duration
}

func newDrill(t *testing.T) *drill {
	program, cluster := buildWorker(t), testserver.Temporal(t)
	d := &drill{
		t: t, program: program, database: testserver.Postgres(t), workers: map[int]*exec.Cmd{},
		bank: bank{payments: map[int]int{}, paid: map[string]bool{}, voided: map[string]int{}},
	}
	proxy := testserver.NewProxy(t, d.database.Addr)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var req transfer
		if json.NewDecoder(r.Body).Decode(&req) != nil {
			return
		}
		if r.URL.Path == "/check" {
			_ = json.NewEncoder(w).Encode(d.bank.check(req))
			return
		}
		paid := d.bank.pay(req)
		if req.Order%10 == 7 {
			proxy.LoseReplyTo(receipt(req.Order))
		}
		d.trap.Load().hold(req)
		_ = json.NewEncoder(w).Encode(paid)
	}))
	t.Cleanup(server.Close)

	store, err := postgres.Open(t.Context(), d.database.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	d.Fleet = New(dial(t, cluster.Addr), refundGraph(t, store, server.URL), Config{Logger: quiet})
	d.config = workerConfig{cluster.Addr, strings.Replace(d.database.URL, d.database.Addr, proxy.Addr, 1), server.URL}
	for range 3 {
		d.spawn()
	}
	var probe sync.WaitGroup
	probe.Go(func() { d.measureLag(t.Context()) })
	t.Cleanup(probe.Wait)
	return d
}

func (d *drill) spawn() {
	config, _ := json.Marshal(d.config)
	cmd := exec.Command(d.program, "-test.run=^"+d.t.Name()+"$", "-test.timeout=0")
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+string(config)), os.Stderr
	_, err := cmd.StdinPipe() // closed when this process ends, however it does
	require.NoError(d.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(d.t, err)
	require.NoError(d.t, cmd.Start())
	d.workers[cmd.Process.Pid] = cmd
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var n note
			assert.NoError(d.t, json.Unmarshal(lines.Bytes(), &n), "a worker said: %s", lines.Text())
			d.mu.Lock()
			d.notes = append(d.notes, n)
			d.mu.Unlock()
		}
		_ = cmd.Wait()
	})
	d.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		reader.Wait()
	})
	d.hear(func(n note) bool { return n.Kind == workerReady && n.Worker == cmd.Process.Pid })
}

func (d *drill) heard() []note {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.notes)
}

func (d *drill) hear(match func(note) bool) {
	require.Eventually(d.t, func() bool { return slices.ContainsFunc(d.heard(), match) }, patience, 50*time.Millisecond)
}

// measureLag times a write to the database and a call to Temporal, over and over.
// No worker is involved, so a slow takeover cannot excuse itself.
func (d *drill) measureLag(ctx context.Context) {
	const every, normal = 50 * time.Millisecond, 25 * time.Millisecond
	for ctx.Err() == nil {
		began := time.Now()
		time.Sleep(every)
		_, _ = d.g.Store().Put(ctx, checkpoint.Item{Key: "probe", Version: checkpoint.AnyVersion}, 0)
		_, _ = d.describe(ctx, d.workflowID("probe"))
		d.mu.Lock()
		d.lags = append(d.lags, lag{began, max(0, time.Since(began)-every-normal)})
		d.mu.Unlock()
	}
}

// lagged returns how much of the time from one moment to another went to lags.
func (d *drill) lagged(from, to time.Time) (total time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.lags {
		if l.at.Add(l.by).After(from) && l.at.Before(to) {
			total += l.by
		}
	}
	return total
}

func (d *drill) round(fault string, first, size int) {
	ctx, cancel := context.WithTimeout(d.t.Context(), 2*patience)
	defer cancel()
	set, release := context.WithCancel(ctx)
	defer release()
	trap := &trap{held: make(chan transfer), set: set}
	trap.passing.Store(int32(size / 3))
	d.trap.Store(trap)
	done := make(chan error, 1)
	go func() {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(30)
		for order := first; order < first+size; order++ {
			group.Go(func() error { return d.converse(ctx, order) })
		}
		done <- group.Wait()
	}()
	var hit transfer
	for held := map[int]int{}; held[hit.Worker] < 6; held[hit.Worker]++ {
		select {
		case hit = <-trap.held:
		case err := <-done:
			d.t.Fatalf("the round ended before its fault: %v", err)
		}
	}

	victim, at := d.workers[hit.Worker].Process, time.Now()
	switch fault {
	case "kill":
		require.NoError(d.t, victim.Kill())
		d.spawn()
	case "freeze":
		require.NoError(d.t, victim.Signal(syscall.SIGSTOP))
		d.hear(func(n note) bool {
			return n.Kind == graph.RunStarted && n.Thread == strconv.Itoa(hit.Order) && n.Time.After(at) && n.Worker != hit.Worker
		})
		require.NoError(d.t, victim.Signal(syscall.SIGCONT)) // it wakes up believing that it still drives
	default:
		d.database.Restart()
	}
	release()
	require.NoError(d.t, <-done)
	if fault == "kill" || fault == "freeze" {
		d.checkOrphans(fault, hit.Worker, at)
	}
}

// checkOrphans holds each run that the worker was driving to its lease plus 5 s, not
// counting the time that the machine lagged.
func (d *drill) checkOrphans(fault string, worker int, at time.Time) {
	notes := d.heard()
	slices.SortStableFunc(notes, func(a, b note) int { return a.Time.Compare(b.Time) })
	driving := map[string]bool{}
	var orphans int
	var slowest, lag time.Duration
	for _, n := range notes {
		switch {
		case n.Kind == replyLost:
		case n.Time.Before(at):
			if n.Worker == worker {
				driving[n.Thread] = n.Kind == graph.RunStarted
			}
		case driving[n.Thread] && n.Kind == graph.RunStarted:
			took, lagged := n.Time.Sub(at), d.lagged(at, n.Time)
			assert.LessOrEqual(d.t, took-lagged, faultLease+5*time.Second, "after a %s, thread %s waited %v", fault, n.Thread, took)
			orphans, driving[n.Thread], slowest, lag = orphans+1, false, took, lagged
		}
	}
	assert.Positive(d.t, orphans)
	d.t.Logf("%s: %d orphans, the last went on after %v (lease %v, machine's lag %v)",
		fault, orphans, slowest.Round(time.Millisecond), faultLease, lag.Round(time.Millisecond))
}

// converse plays the customer and the operator of one order. Like any client, it
// repeats what fails.
func (d *drill) converse(ctx context.Context, order int) error {
	thread := strconv.Itoa(order)
	for n := 1; ; n++ {
		_, err := d.Start(ctx, thread, func(c *refundCase) { c.Order = order }, graph.RequestID("first"))
		if err == nil {
			break
		}
		if !pause(ctx, n) {
			return err
		}
	}
	for n := 1; ; n++ {
		snap, err := d.Wait(ctx, thread)
		switch snap.Status {
		case graph.Waiting:
			err = d.Answer(ctx, thread, snap.Questions[0].ID, true)
		case graph.Blocked:
			e, found := snap.Effects[0], graph.NotApplied()
			if d.bank.check(transfer{Key: e.Key, Attempt: e.Attempts}) {
				found = graph.Applied(receipt(order))
			}
			if err = d.Resolve(ctx, thread, e.Key, found); err == nil {
				d.resolved.Add(1)
			}
		case graph.Done:
			assert.Equal(d.t, refundCase{order, []string{"look up", "approve", "refund", "reply"}, receipt(order)}, snap.State)
			return nil
		default:
			return fmt.Errorf("order %d is %s: %w", order, snap.Status, err)
		}
		if err != nil && !pause(ctx, n) {
			return err
		}
	}
}
