package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
	"github.com/belay-go/belay/internal/batch"
)

const takeBatch = `SELECT * FROM belay.take($1, $2, $3, $4, $5, $6)`

// withAny adds the graph of the mail that is for any worker, and drops repeats.
func withAny(graphs ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append([]string{""}, graphs...))))
}

func (s *store) Take(ctx context.Context, q checkpoint.Take) (checkpoint.Batch, error) {
	if txOf(ctx) != nil {
		return checkpoint.Batch{}, errInTx
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		b, err := readBatch(s.run(limited, s.takeBatch, s.writeMode, q.Token, column.Lifetime(q.TTL),
			withAny(q.Graphs...), append([]string{}, q.Skip...), q.Limit, checkpoint.Never().UnixMicro()))
		if err != nil && limited.Err() != nil {
			return checkpoint.Batch{}, cmp.Or(ctx.Err(), batch.ErrInterrupted)
		}
		if !lostRace(err) {
			return b, explainSeal(s.leaveStandby(ctx, err))
		}
	}
}

// readBatch reads the result of the function take.
func readBatch(rows pgx.Rows) (checkpoint.Batch, error) {
	var b checkpoint.Batch
	var name, incarnation, graph, status, labels, id, mailGraph, owner pgtype.Text
	var first, base, last, mailWake, seq, posted, created, updated pgtype.Int8
	var vacated, opens pgtype.Bool
	var wake *int64
	var body []byte
	fields := []any{
		&name, &incarnation, &graph, &status, &labels, &wake, &created, &updated, &first, &base, &last, &vacated,
		&id, &mailGraph, &owner, &opens, &mailWake, &seq, &posted, &body,
	}
	_, err := pgx.ForEachRow(rows, fields, func() error {
		if !name.Valid {
			if wake != nil {
				b.Next = time.Duration(min(*wake, math.MaxInt64/int64(time.Microsecond))) * time.Microsecond
			}
			return nil
		}
		if n := len(b.Threads); n == 0 || b.Threads[n-1].ID != name.String {
			decoded, err := column.DecodeLabels(labels.String)
			if err != nil {
				return err
			}
			row := threadRow{
				Name: name.String, Incarnation: incarnation.String, Graph: graph.String, Status: status.String, Labels: decoded,
				Wake: wake, Created: &created.Int64, Updated: &updated.Int64, First: first.Int64, Base: base.Int64, Last: last.Int64,
			}
			t := row.thread(true)
			t.Vacated = vacated.Bool
			b.Threads = append(b.Threads, checkpoint.Taken{Thread: t})
		}
		t := &b.Threads[len(b.Threads)-1]
		switch {
		case id.Valid:
			row := mailRow{
				Thread: t.ID, ID: id.String, Graph: mailGraph.String, Owner: owner.String, Opens: opens.Bool,
				Wake: mailWake.Int64, Seq: seq.Int64, Posted: posted.Int64, Body: body,
			}
			t.Inbox = append(t.Inbox, row.message())
		case seq.Valid:
			t.Records = append(t.Records, checkpoint.Record{Seq: seq.Int64, Data: body})
		}
		return nil
	})
	if err != nil {
		return checkpoint.Batch{}, err
	}
	for i := range b.Threads {
		t := &b.Threads[i]
		slices.SortFunc(t.Inbox, bySeq)
		slices.SortFunc(t.Records, func(a, b checkpoint.Record) int { return cmp.Compare(a.Seq, b.Seq) })
		if int64(len(t.Records)) != t.Last-t.Base+1 {
			t.Records = nil // Read will report what is missing.
		}
	}
	return b, nil
}

// listDue is List for a query with Due.
func (s *store) listDue(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	var graphs []string
	if q.Graph != "" {
		graphs = withAny(q.Graph)
	}
	page := q.Limit
	if q.Status != "" || len(q.Labels) > 0 {
		page = max(page, 1000)
	}
	var found []checkpoint.Thread
	seen := map[string]bool{}
	afterWake, afterName := int64(math.MinInt64), ""
	for {
		due, err := query(ctx, s, `SELECT d.wake, d.name, d.graph, d.owner,
			(SELECT row_to_json(t) FROM belay.threads t WHERE t.name = d.name AND t.last > 0)
			FROM (SELECT WHERE :primary) p, belay.due(coalesce($1::text[], belay.waking_graphs()), '{}', :now, $2, $3, $4) d`,
			[]any{graphs, afterWake, afterName, page},
			func(row pgx.CollectableRow) (checkpoint.Thread, error) {
				var graph, owner string
				var text []byte
				if err := row.Scan(&afterWake, &afterName, &graph, &owner, &text); err != nil {
					return checkpoint.Thread{}, err
				}
				if text != nil {
					r, err := decodeRow(text)
					return r.thread(false), err
				}
				t := checkpoint.Thread{ID: afterName, Summary: checkpoint.Summary{Graph: graph}}
				if owner != "" {
					t.Labels = map[string]string{checkpoint.OwnerLabel: owner}
				}
				return t, nil
			})
		if err != nil {
			return nil, err
		}
		for _, t := range due {
			if !seen[t.ID] && matches(t, q) && len(found) < q.Limit {
				seen[t.ID] = true
				found = append(found, t)
			}
		}
		if len(due) < page || len(found) == q.Limit {
			return found, nil
		}
		page = max(page, 100)
	}
}

func matches(t checkpoint.Thread, q checkpoint.Query) bool {
	for key, want := range q.Labels {
		got, ok := t.Labels[key]
		if !ok || got != want {
			return false
		}
	}
	return q.Status == "" || q.Status == t.Status
}
