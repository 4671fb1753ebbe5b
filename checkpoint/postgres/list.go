package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const (
	held       = `(t.token IS NOT NULL AND t.expires > :now)`
	rowColumns = `row_to_json(t), ` + held
)

// threadRow is a row of the threads table.
type threadRow struct {
	Name, Incarnation, Graph, Status string
	Token                            *string
	Labels                           map[string]string
	Wake, Created, Updated           *int64
	First, Base, Last                int64
}

func decodeRow(text []byte) (r threadRow, err error) {
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("%w: %w", checkpoint.ErrDamaged, err)
	}
	return r, nil
}

func (r threadRow) thread(held bool) checkpoint.Thread {
	if len(r.Labels) == 0 {
		r.Labels = nil
	}
	return checkpoint.Thread{
		ID: r.Name, Incarnation: r.Incarnation, Held: held, First: r.First, Base: r.Base, Last: r.Last,
		Summary: checkpoint.Summary{Graph: r.Graph, Status: r.Status, Labels: r.Labels, Wake: column.Time(r.Wake)},
		Created: column.Time(r.Created), Updated: column.Time(r.Updated),
	}
}

func scanRow(row pgx.CollectableRow) (checkpoint.Thread, error) {
	var text []byte
	var held bool
	if err := row.Scan(&text, &held); err != nil {
		return checkpoint.Thread{}, err
	}
	r, err := decodeRow(text)
	return r.thread(held), err
}

func (s *store) Thread(ctx context.Context, thread string) (checkpoint.Thread, error) {
	return column.Only(query(ctx, s, `SELECT `+rowColumns+` FROM belay.threads t WHERE name = $1 AND :primary`, []any{thread}, scanRow))
}

func (s *store) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	if q.Due {
		return s.listDue(ctx, q)
	}
	var f filter
	f.where("t.first > 0")
	if q.Graph != "" {
		f.where("t.graph = ?", q.Graph)
	}
	if q.Status != "" {
		f.where("t.status = ?", q.Status)
	}
	if len(q.Labels) > 0 {
		f.where("t.labels @> ?::jsonb", column.EncodeLabels(q.Labels))
	}
	from, key := "belay.threads t", "t"
	if len(q.Labels) > 0 {
		lead, err := s.rarestLabel(ctx, q.Labels)
		if err != nil {
			return nil, err
		}
		from, key = "belay.labels l, LATERAL (SELECT * FROM belay.threads WHERE name = l.name OFFSET 0) t", "l"
		f.where("l.key = ? AND l.value = ?", lead, q.Labels[lead])
	}
	order := key + ".updated DESC, " + key + ".name DESC"
	if !q.After.Updated.IsZero() {
		f.where("("+key+".updated, "+key+".name) < (?, ?)", q.After.Updated.UnixMicro(), q.After.ID)
	}
	sql, args := f.query("SELECT "+rowColumns+" FROM "+from, order, q.Limit)
	return query(ctx, s, sql, args, scanRow)
}

// rarestLabel returns the key of the label that the fewest threads seem to have.
func (s *store) rarestLabel(ctx context.Context, labels map[string]string) (string, error) {
	if len(labels) == 1 {
		return slices.Collect(maps.Keys(labels))[0], nil
	}
	return column.Only(query(ctx, s, `SELECT j.key FROM jsonb_each_text($1::jsonb) j ORDER BY (
		SELECT count(*) FROM (SELECT FROM belay.labels l WHERE l.key = j.key AND l.value = j.value ORDER BY updated LIMIT 1000) some_of
	) LIMIT 1`, []any{column.EncodeLabels(labels)}, pgx.RowTo[string]))
}
