package sqlite

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const rowColumns = `t.name, t.incarnation, t.graph, t.status, t.labels, t.wake, t.created, t.updated,
	t.first, t.base, ` + lastSeq + `, coalesce(t.token, ''), t.owner, t.expires`

type row struct {
	checkpoint.Thread
	token, owner string
}

// isAlive asks about each holder only once, and keeps the verdicts in alive.
func (s *store) isAlive(holder string, alive map[string]bool) bool {
	if _, known := alive[holder]; !known {
		alive[holder] = s.holders.alive(holder)
	}
	return alive[holder]
}

// scanRow reads rowColumns.
func (s *store) scanRow(rows *sql.Rows, alive map[string]bool) (r row, err error) {
	var labels string
	var wake *int64
	var created, updated, expires int64
	if err := scan(rows, &r.ID, &r.Incarnation, &r.Graph, &r.Status, &labels, &wake, &created, &updated,
		&r.First, &r.Base, &r.Last, &r.token, &r.owner, &expires); err != nil {
		return r, err
	}
	r.Held = r.token != "" && expires > now() && s.isAlive(r.owner, alive)
	r.Wake, r.Created, r.Updated = column.Time(wake), column.Time(&created), column.Time(&updated)
	r.Labels, err = column.DecodeLabels(labels)
	return r, err
}

func (s *store) lookUp(ctx context.Context, on *statements, thread string) (r row, err error) {
	err = on.each(ctx, `SELECT `+rowColumns+` FROM threads t WHERE t.name = ?`, []any{thread}, func(rows *sql.Rows) (_ bool, err error) {
		r, err = s.scanRow(rows, map[string]bool{})
		return false, err
	})
	if err == nil && r.ID == "" {
		err = checkpoint.ErrNotFound
	}
	return r, err
}

func (s *store) Thread(ctx context.Context, thread string) (checkpoint.Thread, error) {
	r, err := s.lookUp(ctx, s.reader, thread)
	return r.Thread, err
}

func (s *store) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	if q.Due {
		return s.listDue(ctx, q)
	}
	lead, err := s.rarestLabel(ctx, q.Labels)
	if err != nil {
		return nil, err
	}
	var threads []checkpoint.Thread
	alive := map[string]bool{}
	query, args := listQuery(q, lead)
	err = s.reader.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		r, err := s.scanRow(rows, alive)
		threads = append(threads, r.Thread)
		return len(threads) < q.Limit, err
	})
	return threads, err
}

// rarestLabel returns the key of the label that the fewest threads seem to have.
func (s *store) rarestLabel(ctx context.Context, labels map[string]string) (key string, err error) {
	if len(labels) < 2 {
		return strings.Join(slices.Collect(maps.Keys(labels)), ""), nil
	}
	err = s.reader.each(ctx, `SELECT j.key FROM json_each(?) j
		ORDER BY (SELECT count(*) FROM (SELECT 1 FROM labels l WHERE l.key = j.key AND l.value = j.value LIMIT 1000))`,
		[]any{column.EncodeLabels(labels)}, func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&key) })
	return key, err
}

// listQuery names the index to walk, since the planner has no statistics. It has
// no LIMIT: the caller stops reading.
func listQuery(q checkpoint.Query, leadLabel string) (string, []any) {
	conditions, args := []string{"t.first > 0"}, []any{}
	where := func(condition string, values ...any) {
		conditions, args = append(conditions, condition), append(args, values...)
	}
	from, ordered, index := "", "t", "by"
	if q.Graph != "" {
		where("t.graph = ?", q.Graph)
		index += "_graph"
	}
	if q.Status != "" {
		where("t.status = ?", q.Status)
		index += "_status"
	}
	if len(q.Labels) > 0 {
		where(`(SELECT count(*) FROM json_each(t.labels) has JOIN json_each(?) wants USING (key, value)) = ?`,
			column.EncodeLabels(q.Labels), len(q.Labels))
	}
	switch {
	case len(q.Labels) > 0:
		from, ordered = "labels l CROSS JOIN threads t ON t.name = l.name", "l"
		where("l.key = ? AND l.value = ?", leadLabel, q.Labels[leadLabel])
	case index == "by":
		from = "threads t INDEXED BY by_update"
	default:
		from = "threads t INDEXED BY " + index
	}
	order := ordered + ".updated DESC, " + ordered + ".name DESC"
	if !q.After.Updated.IsZero() {
		where("("+ordered+".updated, "+ordered+".name) < (?, ?)", q.After.Updated.UnixMicro(), q.After.ID)
	}
	return "SELECT " + rowColumns + " FROM " + from + " WHERE " + strings.Join(conditions, " AND ") + " ORDER BY " + order, args
}
