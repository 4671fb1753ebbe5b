package graph_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func ExampleGraph_Schedule() {
	ctx, g := context.Background(), oneNode(note("reminded"))

	weekdays := graph.Schedule{Name: "reminder-7", Cron: "30 9 * * MON-FRI", Zone: "Europe/Berlin"}
	err := g.Schedule(ctx, weekdays, func(c *Case) { c.Order = "7" }, graph.Label(graph.OwnerLabel, "ada"))

	for _, s := range must(g.Schedules(ctx)) {
		fmt.Println(s.Name, s.Owner, s.Paused, err)
	}
	// Output: reminder-7 ada false <nil>
}

// rounds is a store with a diary whose runs are noted. Its clock starts at midnight, UTC.
type rounds struct {
	*graph.Graph[diary]
	t    *testing.T
	mu   sync.Mutex
	runs []string // the time of day of each
}

func newRounds(t *testing.T, store checkpoint.Store) *rounds {
	r := &rounds{t: t}
	r.Graph = newDiary(t, store, r.note)
	return r
}

func (r *rounds) note(context.Context, *diary) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs = append(r.runs, time.Now().UTC().Format("15:04"))
	return nil
}

// work runs three workers for d, and returns the times of all runs so far.
func (r *rounds) work(d time.Duration) []string {
	ctx, cancel := context.WithTimeout(r.t.Context(), d)
	defer cancel()
	var workers sync.WaitGroup
	for range 3 {
		g := newDiary(r.t, r.Store(), r.note)
		workers.Go(func() { assert.NoError(r.t, g.Work(ctx)) })
	}
	workers.Wait()
	return r.runs
}

func (r *rounds) schedule(s graph.Schedule, opts ...graph.RunOption) {
	r.t.Helper()
	require.NoError(r.t, r.Schedule(r.t.Context(), s, entry("tick"), opts...))
}

func (r *rounds) only() graph.ScheduleStatus {
	r.t.Helper()
	list, err := r.Schedules(r.t.Context())
	require.NoError(r.t, err)
	require.Len(r.t, list, 1)
	return list[0]
}

func (r *rounds) threads(q checkpoint.Query) (ids []string) {
	for _, row := range must(r.List(r.t.Context(), q)) {
		ids = append(ids, row.ID)
	}
	slices.Sort(ids)
	return ids
}

var everyTen = graph.Schedule{Name: "ten", Cron: "*/10 * * * *"}

func withRounds(t *testing.T, test func(*testing.T, *rounds)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRounds(t, checkpoint.NewMemory())) })
}

func TestScheduleFiresOnceAmongWorkers(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		r.schedule(everyTen)
		require.Equal(t, []string{"00:10", "00:20"}, r.work(25*time.Minute))
		require.Equal(t, []string{"ten@2000-01-01T00:10:00Z", "ten@2000-01-01T00:20:00Z"}, r.threads(checkpoint.Query{}))
	})
}

func TestScheduleFiresOnceAcrossSummerTime(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		for _, day := range []time.Time{time.Date(2000, 3, 26, 0, 0, 0, 0, time.UTC), time.Date(2000, 10, 29, 0, 0, 0, 0, time.UTC)} {
			time.Sleep(time.Until(day))
			r.schedule(graph.Schedule{Name: "night", Cron: "30 2 * * *", Zone: "Europe/Berlin"})
			r.work(2 * time.Hour)
			require.NoError(t, r.RemoveSchedule(t.Context(), "night"))
		}
		require.Equal(t, []string{"01:00", "00:30"}, r.runs)
	})
}

func TestOnlyTheLatestMissedFiringRuns(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		r.schedule(everyTen)
		time.Sleep(45 * time.Minute)
		r.schedule(everyTen) // as a program does when it starts
		require.Equal(t, []string{"00:45", "00:50"}, r.work(6*time.Minute))
		require.Equal(t, []string{"ten@2000-01-01T00:40:00Z", "ten@2000-01-01T00:50:00Z"}, r.threads(checkpoint.Query{}))
	})
}

func TestPausedScheduleSkipsItsFirings(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx := t.Context()
		r.schedule(everyTen)
		require.NoError(t, r.PauseSchedule(ctx, "ten"))
		r.schedule(graph.Schedule{Name: "ten", Cron: "*/5 * * * *"})
		require.True(t, r.only().Paused)
		require.Empty(t, r.work(12*time.Minute))

		require.NoError(t, r.ResumeSchedule(ctx, "ten"))
		require.Equal(t, []string{"00:15"}, r.work(4*time.Minute))

		require.NoError(t, r.RemoveSchedule(ctx, "ten"))
		require.Len(t, r.work(10*time.Minute), 1)
		require.ErrorIs(t, r.PauseSchedule(ctx, "ten"), graph.ErrNotFound)
	})
}

// parkless fails the writes that would move a schedule on.
type parkless struct{ checkpoint.Store }

func (s parkless) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	if len(w.Records) == 0 {
		return errCutShort
	}
	return s.Store.Append(ctx, l, w)
}

func TestInterruptedFiringIsNotRepeated(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx := t.Context()
		r.schedule(graph.Schedule{Name: "ten", Cron: everyTen.Cron, Thread: "t"})
		time.Sleep(10 * time.Minute)
		due := must(r.Store().List(ctx, checkpoint.Query{Graph: "diary", Due: true}))
		_, err := newDiary(t, parkless{r.Store()}, r.note).Drive(ctx, due[0].ID)
		require.ErrorIs(t, err, errCutShort)
		must(r.Drive(ctx, "t"))

		require.Equal(t, []string{"00:10"}, r.work(time.Minute))
		require.Equal(t, []string{"tick"}, must(r.State(ctx, "t")).State.Entries)
	})
}

func TestInterruptedReplacementLeavesOneSchedule(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		r.schedule(everyTen)
		err := newDiary(t, parkless{r.Store()}, r.note).Schedule(t.Context(), graph.Schedule{Name: "ten", Cron: "15 * * * *"}, nil)
		require.ErrorIs(t, err, errCutShort)
		require.Equal(t, "15 * * * *", r.only().Cron)
		require.Equal(t, []string{"00:15"}, r.work(21*time.Minute))
	})
}

func TestDriveFiresAScheduleOnlyWhenItIsDue(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx := t.Context()
		r.schedule(everyTen)
		time.Sleep(10 * time.Minute)
		require.Empty(t, r.threads(checkpoint.Query{Due: true}))
		require.Empty(t, must(r.Undelivered(ctx)))
		due := must(r.Store().List(ctx, checkpoint.Query{Graph: "diary", Due: true}))
		require.Len(t, due, 1)
		require.ErrorIs(t, r.Signal(ctx, due[0].ID, "paid", 1), checkpoint.ErrInvalid)

		must(r.Drive(ctx, due[0].ID))
		must(r.Drive(ctx, due[0].ID))
		require.Equal(t, []string{"ten@2000-01-01T00:10:00Z"}, r.threads(checkpoint.Query{Due: true}))
		require.WithinDuration(t, time.Now().Add(10*time.Minute), r.only().Next, 0)
	})
}

func TestFiringTakesOverNoEffectOfTheLast(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		var sends atomic.Int64
		pay := graph.Effect[int, int]{Name: "pay", Send: func(context.Context, string, int) (int, error) { return int(sends.Add(1)), nil }}
		g := newDiary(t, r.Store(), func(ctx context.Context, _ *diary) error {
			if _, err := pay.Do(ctx, "rent", 100); err != nil {
				return err
			}
			return errors.New("no receipt")
		})
		r.schedule(graph.Schedule{Name: "rent", Cron: everyTen.Cron, Thread: "t"})
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Minute)
		defer cancel()
		require.NoError(t, g.Work(ctx))
		require.EqualValues(t, 2, sends.Load())
	})
}

func TestFiringThatCannotBeEnqueuedIsShownAndTriedAgain(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx, hourly := t.Context(), graph.Schedule{Name: "hourly", Cron: "1 * * * *", Thread: "t"}
		require.NoError(t, r.ScheduleJSON(ctx, "diary", hourly, json.RawMessage(`{"Entries": 7}`), nil))
		require.Empty(t, r.work(70*time.Second))
		require.Contains(t, r.only().Problem, "does not fit")

		require.NoError(t, r.ScheduleJSON(ctx, "diary", hourly, json.RawMessage(`{"Entries": ["a"]}`), nil))
		require.Len(t, r.work(time.Minute), 1)
		require.Equal(t, []string{"a"}, must(r.State(ctx, "t")).State.Entries)
		require.Empty(t, r.only().Problem)
	})
}

func TestBadScheduleIsRefusedAndChangesNothing(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx, ada, bob := t.Context(), graph.Label(graph.OwnerLabel, "ada"), graph.Label(graph.OwnerLabel, "bob")
		must(r.Run(ctx, "adas", nil, ada))
		r.schedule(graph.Schedule{Name: "s", Cron: "@daily", Thread: "adas"})
		before := r.only()
		require.Equal(t, "ada", before.Owner)

		require.ErrorIs(t, r.Schedule(ctx, graph.Schedule{Name: "s", Cron: "daily"}, nil, ada), checkpoint.ErrInvalid)
		require.ErrorIs(t, r.Schedule(ctx, graph.Schedule{Name: "s", Cron: "@daily", Zone: "Berlin"}, nil, ada), checkpoint.ErrInvalid)
		require.ErrorIs(t, r.Schedule(ctx, graph.Schedule{Cron: "@daily"}, nil), checkpoint.ErrInvalid)
		require.ErrorIs(t, r.Schedule(ctx, everyTen, nil, graph.RequestID("r")), checkpoint.ErrInvalid)
		require.ErrorIs(t, r.Schedule(ctx, graph.Schedule{Name: "s", Cron: "@hourly"}, nil, bob), checkpoint.ErrConflict)
		require.ErrorIs(t, r.Schedule(ctx, graph.Schedule{Name: "b", Cron: "@daily", Thread: "adas"}, nil, bob), graph.ErrWrongOwner)
		require.Equal(t, before, r.only())
	})
}

func TestAttendFiresAScheduleAndPassesOverOneThatIsGone(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		ctx := t.Context()
		r.schedule(everyTen)
		time.Sleep(10 * time.Minute)
		due := must(r.Store().List(ctx, checkpoint.Query{Graph: "diary", Due: true}))
		require.NoError(t, r.Attend(ctx, due[0].ID))
		require.NoError(t, r.RemoveSchedule(ctx, "ten"))
		require.NoError(t, r.Attend(ctx, due[0].ID))
		require.Equal(t, []string{"mail ten@2000-01-01T00:10:00Z turn/ten@2000-01-01T00:10:00Z"}, contents(t, r.Store()))
	})
}

func TestScheduleTakesTheOwnerOfAQueuedFirstTurn(t *testing.T) {
	withRounds(t, func(t *testing.T, r *rounds) {
		daily := graph.Schedule{Name: "s", Cron: "@daily", Thread: "t"}
		must(r.Enqueue(t.Context(), "t", nil, ownedBy("ada")))
		r.schedule(daily)
		require.Len(t, r.work(time.Minute), 1)
		r.schedule(daily) // as when the program starts again
		require.Equal(t, 1, must(r.Erase(t.Context(), "ada")).Schedules)
	})
}
