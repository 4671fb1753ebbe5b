package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

// Take brings the records of a thread that has no more than this after its Base.
const (
	shortRecords = 64
	shortBytes   = 256 << 10
)

const (
	// dueInGraph merges two index walks, and has no LIMIT: the caller stops reading.
	// It takes the graph, the time, this store's ID as a holder, and the owners to skip.
	dueInGraph = `
		SELECT wake, name, '', iif(token IS NULL OR expires <= ?2, '', owner), status, labels
		FROM threads INDEXED BY by_wake
		WHERE graph = ?1 AND wake <= ?2 AND ` + ownerLabel + ` NOT IN (SELECT value FROM json_each(?4))
			AND (token IS NULL OR expires <= ?2 OR owner != ?3)
		UNION ALL
		SELECT m.wake, m.thread, m.owner, iif(t.token IS NULL OR t.expires <= ?2, '', t.owner), coalesce(t.status, ''),
			CASE WHEN t.first > 0 THEN t.labels WHEN m.owner = '' THEN '{}' ELSE json_object('owner', m.owner) END
		FROM mail m INDEXED BY mail_by_wake LEFT JOIN threads t ON t.name = m.thread
		WHERE m.graph = ?1 AND m.wake <= ?2 AND m.owner NOT IN (SELECT value FROM json_each(?4))
			AND (t.token IS NULL OR t.expires <= ?2 OR t.owner != ?3)
		ORDER BY 1, 2`

	// nextWake finds the earliest Wake after ?2 for the graphs ?1, or else ?3.
	nextWake = `SELECT min(min(
		coalesce((SELECT min(wake) FROM threads INDEXED BY by_wake WHERE graph = g.value AND wake > ?2), ?3),
		coalesce((SELECT min(wake) FROM mail INDEXED BY mail_by_wake WHERE graph = g.value AND wake > ?2), ?3), ?3
	)) FROM json_each(?1) g`

	// wakingGraphs steps through the indexes from each graph to the next.
	wakingGraphs = `WITH RECURSIVE
		a(name) AS (SELECT '' UNION ALL
			SELECT (SELECT min(graph) FROM threads INDEXED BY by_wake WHERE graph > a.name AND wake IS NOT NULL) FROM a WHERE name IS NOT NULL),
		b(name) AS (SELECT '' UNION ALL
			SELECT (SELECT min(graph) FROM mail INDEXED BY mail_by_wake WHERE graph > b.name) FROM b WHERE name IS NOT NULL)
		SELECT name FROM a WHERE name != '' UNION ALL SELECT name FROM b WHERE name != ''`
)

// An alarm is a Wake that has come, of a thread or of one of its messages.
type alarm struct {
	wake          int64
	thread, graph string
	owner         string // of the message
}

// A dueQuery selects due threads.
type dueQuery struct {
	at           int64
	graphs, skip []string
	status       string
	labels       map[string]string
	limit        int
}

func (q dueQuery) matches(status, encodedLabels string) (bool, error) {
	matches := cmp.Or(q.status, status) == status
	if !matches || len(q.labels) == 0 {
		return matches, nil
	}
	labels, err := column.DecodeLabels(encodedLabels)
	for key, want := range q.labels {
		if got, ok := labels[key]; !ok || got != want {
			return false, err
		}
	}
	return true, nil
}

// orNone adds the graph of mail that is for any worker.
func orNone(graphs []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append([]string{""}, graphs...))))
}

// due returns the first alarm of each due thread, oldest first.
func (s *store) due(ctx context.Context, on *statements, q dueQuery) ([]alarm, error) {
	var all []alarm
	alive := map[string]bool{"": false}
	for _, graph := range orNone(q.graphs) {
		seen := map[string]bool{}
		err := on.each(ctx, dueInGraph, []any{graph, q.at, s.holders.self(), array(q.skip)}, func(rows *sql.Rows) (bool, error) {
			a := alarm{graph: graph}
			var holder, status, labels string
			if err := scan(rows, &a.wake, &a.thread, &a.owner, &holder, &status, &labels); err != nil {
				return false, err
			}
			matches, err := q.matches(status, labels)
			if matches && !seen[a.thread] && !s.isAlive(holder, alive) {
				seen[a.thread], all = true, append(all, a)
			}
			return len(seen) < q.limit, err
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b alarm) int { return cmp.Or(cmp.Compare(a.wake, b.wake), cmp.Compare(a.thread, b.thread)) })
	var first []alarm
	seen := map[string]bool{}
	for _, a := range all {
		if !seen[a.thread] && len(first) < q.limit {
			seen[a.thread], first = true, append(first, a)
		}
	}
	return first, nil
}

func (s *store) listDue(ctx context.Context, q checkpoint.Query) (threads []checkpoint.Thread, err error) {
	graphs := []string{q.Graph}
	if q.Graph == "" {
		err := s.reader.each(ctx, wakingGraphs, nil, func(rows *sql.Rows) (bool, error) {
			graphs = append(graphs, "")
			return true, scan(rows, &graphs[len(graphs)-1])
		})
		if err != nil {
			return nil, err
		}
	}
	due, err := s.due(ctx, s.reader, dueQuery{at: now(), graphs: graphs, status: q.Status, labels: q.Labels, limit: q.Limit})
	if err != nil {
		return nil, err
	}
	for _, a := range due {
		t, err := s.Thread(ctx, a.thread)
		if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
			return nil, err
		}
		if t.Last == 0 {
			t = checkpoint.Thread{ID: a.thread, Summary: checkpoint.Summary{Graph: a.graph}}
			if a.owner != "" {
				t.Labels = map[string]string{checkpoint.OwnerLabel: a.owner}
			}
		}
		threads = append(threads, t)
	}
	return threads, nil
}

func (s *store) Take(ctx context.Context, q checkpoint.Take) (checkpoint.Batch, error) {
	// Looking first, as a reader, keeps an idle worker from locking the file.
	query := dueQuery{at: now(), graphs: q.Graphs, skip: q.Skip, limit: 1}
	due, err := s.due(ctx, s.reader, query)
	if err != nil {
		return checkpoint.Batch{}, err
	}
	if len(due) == 0 {
		next, err := s.reader.untilNextWake(ctx, query)
		return checkpoint.Batch{Next: next}, err
	}
	var batch checkpoint.Batch
	err = s.write(ctx, 0, change{apply: func(w *writer) (err error) {
		batch, err = s.take(w, q)
		return err
	}})
	if err != nil {
		return checkpoint.Batch{}, err
	}
	for i, t := range batch.Threads {
		if t.Last > 0 && t.Last-t.Base < shortRecords {
			// With no records, the taker calls Read and gets the error for this thread alone.
			batch.Threads[i].Records, _ = s.read(ctx, t.ID, 0, 0, shortBytes)
		}
	}
	return batch, nil
}

func (s *store) take(w *writer, q checkpoint.Take) (batch checkpoint.Batch, err error) {
	query := dueQuery{at: now(), graphs: q.Graphs, skip: q.Skip, limit: q.Limit}
	due, err := s.due(context.Background(), &w.statements, query)
	if err == nil && len(due) < q.Limit {
		batch.Next, err = w.untilNextWake(context.Background(), query)
	}
	w.err = cmp.Or(w.err, err)
	for _, a := range due {
		t, err := s.claim(w, checkpoint.Lease{Thread: a.thread, Token: q.Token}, q.TTL, true)
		if errors.Is(err, checkpoint.ErrBusy) {
			continue // Its holder seemed dead a moment ago, and is in doubt now.
		}
		if err != nil {
			return batch, err
		}
		batch.Threads = append(batch.Threads, checkpoint.Taken{Thread: t})
	}
	return batch, nil
}

func (s *statements) untilNextWake(ctx context.Context, q dueQuery) (time.Duration, error) {
	never := checkpoint.Never().UnixMicro()
	var next int64
	err := s.each(ctx, nextWake, []any{array(orNone(q.graphs)), q.at, never}, func(rows *sql.Rows) (bool, error) {
		return false, scan(rows, &next)
	})
	if err != nil || next == never {
		return 0, err
	}
	return time.UnixMicro(next).Sub(time.UnixMicro(q.at)), nil
}
