package inspector

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

const threadsPage = 50

type threadRow struct {
	ID      string            `json:"id"`
	Graph   string            `json:"graph"`
	Status  string            `json:"status"`
	Labels  map[string]string `json:"labels,omitempty"`
	Updated time.Time         `json:"updated"`
}

type threadList struct {
	// Attention has the newest threads of each status or label that needs a person. It
	// comes with the first page only, and Capped names those of which there are more.
	Attention []threadRow `json:"attention"`
	Capped    []string    `json:"capped"`
	Threads   []threadRow `json:"threads"`
	Next      string      `json:"next,omitempty"` // the next page's "after"
}

func (in *Inspector) list(r *http.Request) (any, error) {
	q, err := listQuery(r)
	if err != nil {
		return nil, err
	}
	page := func(q checkpoint.Query) (rows []threadRow, more bool, err error) {
		limit := q.Limit
		q.Limit++
		found, err := in.threads.List(r.Context(), q)
		for _, t := range found[:min(len(found), limit)] {
			rows = append(rows, threadRow{t.ID, t.Graph, t.Status, t.Labels, t.Updated})
		}
		return rows, len(found) > limit, err
	}

	var list threadList
	if q.Status == "" && q.After.ID == "" {
		doubtful := map[string]string{}
		maps.Copy(doubtful, q.Labels)
		doubtful["effects"] = "unknown" // how a thread is listed that needs a person and may not be blocked
		for _, group := range []checkpoint.Query{
			{Status: string(graph.Blocked), Labels: q.Labels}, {Labels: doubtful},
			{Status: string(graph.Waiting), Labels: q.Labels}, {Status: string(graph.Failed), Labels: q.Labels},
		} {
			group.Limit = q.Limit
			rows, more, err := page(group)
			if err != nil {
				return nil, err
			}
			if list.Attention = append(list.Attention, rows...); more {
				list.Capped = append(list.Capped, cmp.Or(group.Status, "effects=unknown"))
			}
		}
	}
	rows, more, err := page(q)
	if more {
		last := rows[len(rows)-1]
		list.Next = last.Updated.Format(time.RFC3339Nano) + " " + last.ID
	}
	shown := map[string]bool{}
	list.Attention = slices.DeleteFunc(list.Attention, firstOnly(shown)) // a thread can change between the queries
	list.Threads = slices.DeleteFunc(rows, firstOnly(shown))
	return list, err
}

func firstOnly(shown map[string]bool) func(threadRow) bool {
	return func(t threadRow) bool {
		repeat := shown[t.ID]
		shown[t.ID] = true
		return repeat
	}
}

func listQuery(r *http.Request) (checkpoint.Query, error) {
	limit, err := number(r, "limit", maxPage)
	q := checkpoint.Query{Status: r.FormValue("status"), Limit: cmp.Or(int(limit), threadsPage)}
	if err != nil {
		return q, err
	}
	if label := r.FormValue("label"); label != "" {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return q, invalid("label must be key=value")
		}
		q.Labels = map[string]string{strings.TrimSpace(key): strings.TrimSpace(value)}
	}
	if after := r.FormValue("after"); after != "" {
		updated, id, _ := strings.Cut(after, " ")
		q.After.ID = id
		if q.After.Updated, err = time.Parse(time.RFC3339Nano, updated); err != nil {
			return q, invalid("after must be the next of an earlier page")
		}
	}
	return q, nil
}
