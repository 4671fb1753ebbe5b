package server

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// maxUnindexed is the most threads that a search reads where the store has no index.
const maxUnindexed = 1000

type threadQuery struct {
	page
	Metadata  metadata        `json:"metadata"`
	IDs       []string        `json:"ids"`
	Status    string          `json:"status"`
	Values    metadata        `json:"values"`
	Extract   json.RawMessage `json:"extract"`
	SortBy    string          `json:"sort_by"`
	SortOrder string          `json:"sort_order"`
}

func (q *threadQuery) check() error {
	switch {
	case given(q.Extract):
		return unsupported("extract")
	case len(q.IDs) > maxPage:
		return invalid("ids may have at most %d entries", maxPage)
	}
	return cmp.Or(q.page.check(), q.Metadata.check(),
		oneOf("status", q.Status, "idle", "busy", "interrupted", "error"),
		oneOf("sort_by", q.SortBy, "updated_at", "state_updated_at", "created_at", "thread_id", "status"),
		oneOf("sort_order", q.SortOrder, "asc", "desc"))
}

// indexed reports whether the store can do all of the search, in its own order.
func (q *threadQuery) indexed() bool {
	return strings.HasSuffix(cmp.Or(q.SortBy, "updated_at"), "updated_at") && q.SortOrder != "asc" && len(q.Values) == 0
}

// wanted is how many threads each source must give: one more than can be used.
func (q *threadQuery) wanted() int {
	if q.indexed() {
		return q.end() + 1
	}
	return maxUnindexed + 1
}

// A hit is a thread that a search found, with what it is sorted by.
type hit struct {
	id     string
	at     time.Time
	status string
}

func (t *thread) hit() hit {
	if t.agent == nil {
		return hit{id: t.id, at: t.Created}
	}
	return hit{id: t.id, at: t.row.Updated}
}

func (s *Server) searchThreads(r *request) (any, error) {
	ctx, q := r.Context(), new(threadQuery)
	if err := r.decode(q); err != nil {
		return nil, err
	}
	if err := q.check(); err != nil {
		return nil, err
	}
	hits, err := s.hits(ctx, r.Caller, q)
	if err == nil {
		hits, err = s.refine(ctx, r.Caller, hits, q)
	}
	if err != nil {
		return nil, err
	}
	hits = cutPage(r, hits, q.page)
	return list{len(hits), func(i int) (any, error) {
		v, err := s.viewHit(ctx, r.Caller, hits[i])
		if v == nil {
			return nil, err
		}
		return v, err
	}}, nil
}

// viewHit returns nil for a thread that has been deleted meanwhile.
func (s *Server) viewHit(ctx context.Context, who Caller, h hit) (*threadView, error) {
	t, err := s.findThread(ctx, who, h.id)
	if isRefusal(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	v, err := s.viewThread(ctx, who, t)
	if v != nil && err != nil && ctx.Err() == nil { // one unreadable thread does not hide the rest
		s.report("a thread cannot be read", err, "thread", t.id)
		v.Status, err = "error", nil
	}
	return v, err
}

func (s *Server) hits(ctx context.Context, who Caller, q *threadQuery) (hits []hit, err error) {
	statuses := graphStatuses()[q.Status]
	if len(q.IDs) > 0 {
		for _, id := range q.IDs {
			t, err := s.findThread(ctx, who, id)
			if isRefusal(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			status := cmp.Or(graph.Status(t.row.Status), graph.Done)
			if t.metadata().has(q.Metadata) && (q.Status == "" || slices.Contains(statuses, status)) && !slices.Contains(hits, t.hit()) {
				hits = append(hits, t.hit())
			}
		}
		return hits, nil
	}
	if err := who.needIdentity("search for threads without their ids"); err != nil {
		return nil, err
	}
	if q.Status == "" {
		statuses = []graph.Status{""}
	}
	labels := q.Metadata.labels()
	if !who.Operator {
		labels[graph.OwnerLabel] = who.Owner
	}
	for _, a := range s.agents {
		if !(&thread{threadRecord: threadRecord{Metadata: q.Metadata}, agent: a}).metadata().has(q.Metadata) {
			continue // the query names another graph
		}
		for _, status := range statuses {
			found, err := listed(ctx, a, checkpoint.Query{Status: string(status), Labels: labels, Limit: q.wanted()})
			if hits = append(hits, found...); err != nil {
				return nil, err
			}
		}
	}
	if cmp.Or(q.Status, "idle") != "idle" {
		return hits, nil
	}
	blank, err := s.blankHits(ctx, who, q)
	return append(hits, blank...), err
}

// listed returns at least q.Limit threads that are not temporary, if there are so many.
func listed(ctx context.Context, a *agent, q checkpoint.Query) (hits []hit, err error) {
	want := q.Limit
	for skipped := 0; len(hits) < want && skipped < maxOffset; q.Limit = maxPage {
		rows, err := a.List(ctx, q)
		for _, row := range rows {
			if q.After = (checkpoint.Cursor{Updated: row.Updated, ID: row.ID}); row.Labels[temporaryLabel] == "" {
				hits = append(hits, hit{id: row.ID, at: row.Updated})
			} else {
				skipped++
			}
		}
		if err != nil || len(rows) < q.Limit {
			return hits, err
		}
	}
	return hits, nil
}

// blankHits searches the caller's newest threads that have had no run.
func (s *Server) blankHits(ctx context.Context, who Caller, q *threadQuery) (hits []hit, err error) {
	read := 0
	for it, err := range scan(ctx, s.store, blankPrefix(who.Owner)) {
		if read++; err != nil || read > maxUnindexed || len(hits) == q.wanted() {
			return hits, err
		}
		t, err := s.loadThread(ctx, string(it.Value))
		switch {
		case err != nil:
			return nil, err
		case t != nil && t.row.Last == 0 && t.blankKey() == it.Key:
			if t.Metadata.has(q.Metadata) {
				hits = append(hits, t.hit())
			}
		case t != nil || time.Since(indexedAt(it.Key)) > time.Minute: // or its record is still to come
			_ = discard(ctx, s.store, it.Key) // the next search tries again
		}
	}
	return hits, nil
}

// refine does the filtering and sorting that the store cannot. Values are matched
// against what the caller sees, so a search tells nothing of the rest.
func (s *Server) refine(ctx context.Context, who Caller, hits []hit, q *threadQuery) (kept []hit, _ error) {
	if !q.indexed() && len(hits) > maxUnindexed {
		return nil, invalid("over %d threads match: so many cannot be searched by values, or sorted other than by updated_at, descending", maxUnindexed)
	}
	for _, h := range hits {
		if len(q.Values) > 0 || q.SortBy == "created_at" || q.SortBy == "status" {
			v, err := s.viewHit(ctx, who, h)
			switch {
			case err != nil:
				return nil, err
			case v == nil || !holds(v.Values, q.Values):
				continue
			case q.SortBy == "created_at":
				h.at = v.Created
			case q.SortBy == "status":
				h.status = v.Status
			}
		}
		if q.SortBy == "thread_id" {
			h.at = time.Time{}
		}
		kept = append(kept, h)
	}
	slices.SortFunc(kept, func(a, b hit) int {
		return cmp.Or(strings.Compare(b.status, a.status), b.at.Compare(a.at), strings.Compare(b.id, a.id))
	})
	if q.SortOrder == "asc" {
		slices.Reverse(kept)
	}
	return kept, nil
}
