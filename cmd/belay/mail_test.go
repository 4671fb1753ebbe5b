package main

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/node/memory"
)

func TestOperatorSeesWhatAThreadAwaitsAndSignalsIt(t *testing.T) {
	d := newDesk(t)
	d.start("t", "await", "")
	require.Contains(t, d.ok("show", "t"), "belay signal t paid <value>")

	d.ok("signal", "t", "paid", "7", "--request", "misfit")
	mail := decoded[[]graph.Mail](d, "mail", "t")
	require.Len(t, mail, 1)
	require.NotEmpty(t, mail[0].Problem)
	require.Contains(t, d.ok("show", "t"), "misfit")
	d.ok("withdraw", "t", "misfit")
	d.refused(exitNotFound, "misfit", "withdraw", "t", "misfit")
	require.Empty(t, decoded[[]graph.Mail](d, "mail", "t"))

	d.ok("signal", "t", "paid", "R-7")
	require.Equal(t, "R-7", d.finish("t").Receipt)
}

func TestSignalForAMissingThreadNeedsEarlyAndIsListed(t *testing.T) {
	d := newDesk(t)
	d.refused(exitNotFound, "--early", "signal", "t", "paid", "R-7")
	d.refused(exitNotFound, "no thread", "mail", "t")
	d.refused(exitUsage, "--undelivered", "mail")
	d.refused(exitUsage, "not valid JSON", "signal", "t", "paid", "{", "--early")

	d.ok("signal", "t", "paid", "R-7", "--early")
	require.Contains(t, d.ok("mail", "--undelivered"), `"R-7"`)
	d.refused(exitNotFound, "belay mail", "show", "t")
	d.ok("delete", "t", "--yes")
	require.Empty(t, decoded[[]graph.Mail](d, "mail", "--undelivered"))
}

func TestScheduleRefusesBadInput(t *testing.T) {
	d := newDesk(t)
	d.refused(exitUsage, "graph", "schedule", "set", "s", "@daily")
	d.refused(exitUsage, "5 fields", "schedule", "set", "s", "9 * *", "--graph", "jobs")
	d.refused(exitUsage, "Berlin", "schedule", "set", "s", "@daily", "--graph", "jobs", "--zone", "Berlin")
	d.refused(exitUsage, "not JSON", "schedule", "set", "s", "@daily", "--graph", "jobs", "--input", "{")
	d.refused(exitUsage, "unknown command", "schedule", "stop", "s")
	d.refused(exitNotFound, `schedule "s"`, "schedule", "pause", "s")
	require.Empty(t, decoded[[]graph.ScheduleStatus](d, "schedule", "list"))
}

// onEachStore runs a test on each kind of store, and on one that is encrypted.
func onEachStore(t *testing.T, test func(*testing.T, *desk)) {
	t.Run("sqlite", func(t *testing.T) { test(t, newDesk(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, deskAt(t, testserver.Postgres(t).URL)) })
	t.Run("redis", func(t *testing.T) { test(t, deskAt(t, testserver.Redis(t).URL)) })
	t.Run("encrypted", func(t *testing.T) {
		key := bytes.Repeat([]byte{7}, keySize)
		d := newDesk(t, key)
		d.env[keyVariable] = hex.EncodeToString(key)
		test(t, d)
	})
}

// comeDue moves the only schedule's next firing into the past, and returns its mailbox.
func (d *desk) comeDue() string {
	ctx := d.t.Context()
	mail, err := d.store.Mail(ctx, checkpoint.MailQuery{})
	require.NoError(d.t, err)
	require.Len(d.t, mail, 1)
	lease := checkpoint.Lease{Thread: mail[0].Thread, Token: "clock"}
	_, err = d.store.Claim(ctx, lease, time.Minute, true)
	require.NoError(d.t, err)
	require.NoError(d.t, d.store.Append(ctx, lease, checkpoint.Write{Park: map[string]time.Time{mail[0].ID: mail[0].Posted}, Release: true}))
	return lease.Thread
}

func TestOperatorsScheduleFiresOnEachStore(t *testing.T) {
	onEachStore(t, func(t *testing.T, d *desk) {
		set := []string{"schedule", "set", "digest", "30 9 1 1 *", "--graph", "jobs", "--zone", "Asia/Tokyo", "--thread", "t", "--input"}
		d.ok(append(set, `{"note": "old"}`)...)
		require.True(t, decoded[graph.ScheduleStatus](d, "schedule", "pause", "digest").Paused)
		require.Contains(t, d.ok(append(set, `{"note": "news"}`)...), "paused")
		next := decoded[graph.ScheduleStatus](d, "schedule", "resume", "digest").Next
		require.Equal(t, "01-01 00:30", next.UTC().Format("01-02 15:04"))
		require.Contains(t, d.ok("schedule"), "Asia/Tokyo")

		mailbox := d.comeDue()
		require.Empty(t, d.threads())
		require.Empty(t, decoded[[]graph.Mail](d, "mail", "--undelivered"))
		_, err := d.graph.Drive(t.Context(), mailbox)
		require.NoError(t, err)
		require.Equal(t, "news", d.finish("t").Note)
		require.Equal(t, next, decoded[[]graph.ScheduleStatus](d, "schedule")[0].Next)

		d.ok("schedule", "remove", "digest")
		require.Equal(t, []string{"thread t"}, d.contents())
	})
}

// contents names all that the store holds.
func (d *desk) contents() (all []string) {
	for _, id := range d.threads() {
		all = append(all, "thread "+id)
	}
	mail, err := d.store.Mail(d.t.Context(), checkpoint.MailQuery{})
	require.NoError(d.t, err)
	for _, m := range mail {
		all = append(all, "mail "+m.Thread)
	}
	items, err := d.store.Scan(d.t.Context(), "", "", 0)
	require.NoError(d.t, err)
	for _, it := range items {
		all = append(all, "item "+it.Key)
	}
	return all
}

func TestEraseLeavesOnlyOtherOwnersOnEachStore(t *testing.T) {
	onEachStore(t, func(t *testing.T, d *desk) {
		populate := func(owner string) {
			label := graph.Label(graph.OwnerLabel, owner)
			d.start(owner+"-blocked", "pay", "", label)
			_, err := d.graph.Enqueue(t.Context(), owner+"-queued", nil, label)
			require.NoError(t, err)
			d.ok("signal", owner+"-blocked", "paid", "R-7")
			d.ok("schedule", "set", owner, "@daily", "--graph", "jobs", "--owner", owner)
			require.NoError(t, memory.New[string](d.store).For(owner).Put(t.Context(), "drink", "tea"))
		}
		populate("ada2")
		before := d.contents()
		populate("ada")

		d.refused(exitUnconfirmed, "--yes", "erase", "ada")
		d.refused(exitUsage, "empty", "erase", "", "--yes")
		out := d.ok("erase", "ada", "--yes")
		require.Contains(t, out, "Erased 2 threads, 1 schedule and 1 item.")
		require.Contains(t, out, `Effect "pay" of thread "ada-blocked"`)
		require.Equal(t, before, d.contents())
	})
}

func TestEraseWithoutTheKeyChangesNothing(t *testing.T) {
	d := newDesk(t, bytes.Repeat([]byte{7}, keySize))
	label := graph.Label(graph.OwnerLabel, "ada")
	d.start("t", "", "", label)
	d.refused(exitUsage, keyVariable, "erase", "ada", "--yes")
	require.Equal(t, []string{"t"}, d.threads())
}
