package postgres

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

func (s *store) change(ctx context.Context, c change) error {
	_, err := s.write(ctx, &c)
	return err
}

func (s *store) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	c := &change{Kind: "claim", Name: l.Thread, Token: l.Token, TTL: column.Lifetime(ttl), Create: create}
	text, err := s.write(ctx, c)
	if err != nil {
		return checkpoint.Thread{}, err
	}
	row, err := decodeRow([]byte(text))
	if err != nil {
		return checkpoint.Thread{}, err
	}
	t := row.thread(true)
	t.Vacated = row.Token == nil && row.Last > 0
	t.Inbox = slices.SortedFunc(slices.Values(c.inbox), bySeq)
	return t, nil
}

func (s *store) Renew(ctx context.Context, l checkpoint.Lease, ttl time.Duration) error {
	return s.change(ctx, change{Kind: "renew", Name: l.Thread, Token: l.Token, TTL: column.Lifetime(ttl)})
}

func (s *store) Release(ctx context.Context, l checkpoint.Lease) error {
	return s.Append(ctx, l, checkpoint.Write{Release: true})
}

func (s *store) Delete(ctx context.Context, l checkpoint.Lease) error {
	return s.change(ctx, change{Kind: "delete", Name: l.Thread, Token: l.Token})
}

func (s *store) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	c := change{
		Kind: "append", Name: l.Thread, Token: l.Token, plain: column.Plain(w),
		Seq: w.Seq, blobs: w.Records, Count: len(w.Records), Base: w.Base, Ack: w.Ack, Release: w.Release,
	}
	if len(w.Records) > 0 {
		c.Mark = new(column.Mark(l, w))
	}
	if len(w.Park) > 0 {
		c.Park = map[string]int64{}
		for id, wake := range w.Park {
			c.Park[id] = wake.UnixMicro()
		}
		for _, id := range w.Ack {
			delete(c.Park, id) // One statement cannot both update a row and delete it.
		}
	}
	if s := w.Summary; s != nil {
		c.Summary, c.Graph, c.Status = true, s.Graph, s.Status
		c.Labels, c.Wake = []byte(column.EncodeLabels(s.Labels)), column.Micros(s.Wake)
	}
	return s.change(ctx, c)
}

func (s *store) Compact(ctx context.Context, thread, incarnation string, r checkpoint.Record) error {
	return s.change(ctx, change{Kind: "compact", Name: thread, Token: incarnation, Seq: r.Seq, blobs: [][]byte{r.Data}})
}

func (s *store) Read(ctx context.Context, thread string, from, to int64) ([]checkpoint.Record, error) {
	var start, end int64
	// OFFSET keeps the planner from turning the lookup into a join of two tables.
	records, err := query(ctx, s, `SELECT coalesce(r.seq, 0), r.data,
		greatest(coalesce(nullif($2::bigint, 0), t.base), t.first), least($3::bigint, t.last) FROM belay.threads t LEFT JOIN LATERAL (
			SELECT seq, data FROM belay.records WHERE thread = t.id AND seq BETWEEN coalesce(nullif($2::bigint, 0), t.base) AND $3 OFFSET 0
		) r ON true WHERE t.name = $1 AND :primary`, []any{thread, from, cmp.Or(to, checkpoint.MaxSeq)},
		func(row pgx.CollectableRow) (r checkpoint.Record, err error) {
			err = row.Scan(&r.Seq, &r.Data, &start, &end)
			return r, err
		})
	switch {
	case err != nil:
		return nil, err
	case len(records) == 0:
		return nil, checkpoint.ErrNotFound
	case records[0].Seq == 0:
		records = nil
	}
	// Sorting here spares the server a sort of the bytes, which may spill to disk.
	slices.SortFunc(records, func(a, b checkpoint.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return column.Complete(records, start, end)
}
