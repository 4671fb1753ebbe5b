package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openUnguarded(t *testing.T, path string) *store {
	s, err := open(t.Context(), path, true)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestEveryConnectionIsDurable(t *testing.T) {
	s := openUnguarded(t, filepath.Join(t.TempDir(), "belay.db"))
	conns := []*sql.Conn{s.writer.conn}
	for range 3 {
		conn, err := s.db.Conn(t.Context())
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		var settings string
		require.NoError(t, conn.QueryRowContext(t.Context(), `SELECT journal_mode || ' ' || synchronous || ' ' || page_size
			FROM pragma_journal_mode, pragma_synchronous, pragma_page_size`).Scan(&settings))
		require.Equal(t, "wal 2 8192", settings)
	}
}

func TestWaitForALockIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "belay.db")
	synctest.Test(t, func(t *testing.T) {
		s, other := openUnguarded(t, path), openUnguarded(t, path)
		other.writer.exec("BEGIN IMMEDIATE")
		start := time.Now()
		_, err := s.Put(t.Context(), checkpoint.Item{Key: "k"}, 0)
		require.ErrorContains(t, err, "kept the file locked for 30s")
		require.InDelta(t, 30, time.Since(start).Seconds(), 0.1)
	})
}

func TestFullDiskRefusesOnlyWhatDoesNotFit(t *testing.T) {
	ctx, s := t.Context(), openUnguarded(t, filepath.Join(t.TempDir(), "belay.db"))
	limitPages := func(n int) {
		_, err := s.writer.conn.ExecContext(ctx, fmt.Sprint("PRAGMA max_page_count = ", n))
		require.NoError(t, err)
	}
	limitPages(40)
	large := make([]byte, 1<<20)
	writeAll := func(wantFull bool) {
		var group errgroup.Group
		for i := range 32 {
			group.Go(func() error {
				l, w := checkpoint.Lease{Thread: fmt.Sprint(i), Token: "a"}, checkpoint.Write{Seq: 1, Records: [][]byte{{1}}}
				if i%8 == 0 {
					w.Records = append(w.Records, large)
				}
				_, err := s.Claim(ctx, l, time.Hour, true)
				err = errors.Join(err, s.Append(ctx, l, w))
				if wantFull && i%8 == 0 {
					if row, _ := s.Thread(ctx, l.Thread); row.Last != 0 || err == nil || !strings.Contains(err.Error(), "disk is full") {
						return fmt.Errorf("thread %d has %d records after: %w", i, row.Last, err)
					}
					return nil
				}
				return err
			})
		}
		require.NoError(t, group.Wait())
	}
	writeAll(true)
	limitPages(100_000)
	writeAll(false)
}

func TestListingsWalkAnIndexInOrder(t *testing.T) {
	s := openUnguarded(t, filepath.Join(t.TempDir(), "belay.db"))
	after, labels := checkpoint.Cursor{Updated: time.Now()}, map[string]string{"k": "v"}
	for want, q := range map[string]checkpoint.Query{
		"by_update ((updated,name)<":             {After: after},
		"by_graph (graph=? AND (updated,name)<":  {Graph: "g", After: after},
		"by_status (status=?":                    {Status: "s"},
		"by_graph_status (graph=? AND status=?":  {Graph: "g", Status: "s"},
		"(key=? AND value=? AND (updated,name)<": {Labels: labels, Status: "s", After: after},
	} {
		query, args := listQuery(q, "k")
		requireWalk(t, s, query, args, want)
	}
	for want, q := range map[string]checkpoint.MailQuery{
		"mail_by_thread (thread=?)":                        {Threads: []string{"a", "b"}, Due: true},
		"mail_by_thread (thread>? AND thread<?)":           {Prefix: "p"},
		"mail_by_owner (owner=? AND thread>? AND thread<?": {Owner: "ann"},
	} {
		query, args := mailQuery(q)
		requireWalk(t, s, query, args, want)
	}
	for _, index := range []string{" by_wake", " mail_by_wake"} {
		requireWalk(t, s, dueInGraph, []any{"g", 0, "", "[]"}, index+" (graph=? AND wake<?)")
		requireWalk(t, s, nextWake, []any{"[]", 0, 0}, index+" (graph=? AND wake>?)")
		requireWalk(t, s, wakingGraphs, nil, index+" (graph>?)")
	}
}

func requireWalk(t *testing.T, s *store, query string, args []any, want string) {
	t.Helper()
	var plan string
	require.NoError(t, s.reader.each(t.Context(), "EXPLAIN QUERY PLAN "+query, args, func(rows *sql.Rows) (bool, error) {
		var id int
		var line string
		err := rows.Scan(&id, &id, &id, &line)
		plan += line + "\n"
		return true, err
	}))
	require.Contains(t, plan, want)
	require.NotContains(t, plan, "ORDER BY")
}

func TestIdleTakeNeedsNoLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "belay.db")
	s, other := openUnguarded(t, path), openUnguarded(t, path)
	_, err := s.Post(t.Context(), checkpoint.Message{Thread: "t", ID: "m", Graph: "other"})
	require.NoError(t, err)
	other.writer.exec("BEGIN IMMEDIATE")
	batch, err := s.Take(t.Context(), checkpoint.Take{Token: "a", TTL: time.Hour, Graphs: []string{"g"}, Limit: 1})
	require.NoError(t, err)
	require.Zero(t, batch)
}

func TestWatchTellsOfOtherStoresOnly(t *testing.T) {
	path := filepath.Join(t.TempDir(), "belay.db")
	synctest.Test(t, func(t *testing.T) {
		s, other := openUnguarded(t, path), openUnguarded(t, path)
		notices := make(chan checkpoint.Notice, 9)
		stop := s.Watch(func(n checkpoint.Notice) { notices <- n })
		noticed := func(poster *store, id string) bool {
			_, err := poster.Post(t.Context(), checkpoint.Message{Thread: "t", ID: id})
			require.NoError(t, err)
			select {
			case <-notices:
				return true
			case <-time.After(250 * time.Millisecond):
				return false
			}
		}
		require.True(t, noticed(other, "a"))
		require.False(t, noticed(s, "b"))
		require.True(t, noticed(other, "c"))
		stop()
		require.False(t, noticed(other, "d"))
	})
}
