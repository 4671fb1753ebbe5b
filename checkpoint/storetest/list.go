package storetest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-go/belay/checkpoint"
)

var past = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

type labels = map[string]string

var listChecks = []check{
	{"EveryFieldMustMatch", func(ctx context.Context, s *subject) {
		for i, summary := range []checkpoint.Summary{
			{Graph: "g", Status: "done", Labels: labels{"user": "ann", "tier": "gold"}},
			{Graph: "g", Status: "failed", Labels: labels{"user": "ann"}},
			{Graph: "h", Status: "done", Labels: labels{"user": "bo", "tier": "gold", "note": ""}},
		} {
			s.save(fmt.Sprint(i), summary)
			tick()
		}
		s.start("empty")
		s.post(letter("empty", "m"))
		s.post(letter("2", "m"))
		s.lists(checkpoint.Query{}, "2", "1", "0")
		s.lists(checkpoint.Query{Limit: 2}, "2", "1")
		s.lists(checkpoint.Query{Graph: "g"}, "1", "0")
		s.lists(checkpoint.Query{Status: "done"}, "2", "0")
		s.lists(checkpoint.Query{Graph: "g", Status: "done", Limit: 1}, "0")
		s.lists(checkpoint.Query{Graph: "G"})
		s.lists(checkpoint.Query{Labels: labels{"user": "ann"}}, "1", "0")
		s.lists(checkpoint.Query{Labels: labels{"user": "ann", "tier": "gold"}, Limit: 1}, "0")
		s.lists(checkpoint.Query{Labels: labels{"user": "ann"}, Status: "done", Limit: 1}, "0")
		s.lists(checkpoint.Query{Labels: labels{"user": "gold"}})
		s.lists(checkpoint.Query{Labels: labels{"note": ""}}, "2")

		rows, err := s.List(ctx, checkpoint.Query{Limit: 1})
		s.NoError(err)
		s.Equal([]checkpoint.Thread{s.row("2")}, rows)
	}},
	{"NewSummaryMovesTheThread", func(_ context.Context, s *subject) {
		s.save("a", checkpoint.Summary{Graph: "g", Status: "running", Labels: labels{"k": "old", "same": "v"}, Wake: past})
		s.save("b", checkpoint.Summary{Labels: labels{"same": "v"}})
		tick()
		s.save("a", checkpoint.Summary{Graph: "h", Status: "done", Labels: labels{"k": "new", "same": "v"}})
		for _, q := range []checkpoint.Query{{}, {Labels: labels{"same": "v"}}} {
			s.lists(q, "a", "b")
		}
		for _, q := range []checkpoint.Query{{Graph: "g"}, {Status: "running"}, {Labels: labels{"k": "old"}}, {Due: true}} {
			s.lists(q)
		}
		s.lists(checkpoint.Query{Graph: "h", Status: "done", Labels: labels{"k": "new"}}, "a")
	}},
	{"DueIsAwakeAndUnheld", func(_ context.Context, s *subject) {
		s.save("late", checkpoint.Summary{Graph: "g", Wake: past.Add(time.Microsecond), Labels: labels{"k": "v"}})
		s.save("b", checkpoint.Summary{Graph: "h", Wake: past})
		s.save("a", checkpoint.Summary{Graph: "h", Wake: past})
		s.save("epoch", checkpoint.Summary{Graph: "h", Wake: time.Unix(0, 0)})
		s.save("ancient", checkpoint.Summary{Graph: "h", Wake: time.Unix(-1e9, 0)})
		s.save("future", checkpoint.Summary{Graph: "h", Wake: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)})
		s.save("never", checkpoint.Summary{})
		s.lists(checkpoint.Query{Due: true, After: checkpoint.Cursor{Updated: past}}, "ancient", "epoch", "a", "b", "late")
		s.lists(checkpoint.Query{Due: true, Graph: "g", Limit: 1}, "late")
		s.lists(checkpoint.Query{Due: true, Labels: labels{"k": "v"}}, "late")
		s.lists(checkpoint.Query{Due: true, Status: "s"})
		l := s.start("ancient")
		s.lists(checkpoint.Query{Due: true, Limit: 1}, "epoch")
		s.lapse(l)
		s.lists(checkpoint.Query{Due: true, Limit: 1}, "ancient")
	}},
	{"PagesCoverEveryThreadOnce", func(ctx context.Context, s *subject) {
		const n = 130
		var wg sync.WaitGroup // Writes that share a transaction may share a time.
		for i := range n {
			wg.Go(func() {
				l := newLease(fmt.Sprint([]string{"a", "B", "é", "_"}[i%4], i))
				assert.NoError(s.t, errorOf(s.Claim(ctx, l, long, true)))
				assert.NoError(s.t, s.Append(ctx, l, summarized(write(1, "r"), checkpoint.Summary{Graph: "g", Status: "s", Labels: labels{"k": "v"}})))
			})
		}
		wg.Wait()
		all, err := s.List(ctx, checkpoint.Query{Limit: 1 << 30})
		s.NoError(err)
		s.Len(all, n)
		s.True(slices.IsSortedFunc(all, func(a, b checkpoint.Thread) int {
			return cmp.Or(b.Updated.Compare(a.Updated), cmp.Compare(b.ID, a.ID))
		}))
		var ids []string
		for _, row := range all {
			ids = append(ids, row.ID)
		}
		s.lists(checkpoint.Query{}, ids[:100]...)
		for _, q := range []checkpoint.Query{{}, {Graph: "g"}, {Status: "s"}, {Labels: labels{"k": "v"}}} {
			q.Limit = 13
			for i := 0; i < n; i += q.Limit {
				s.lists(q, ids[i:i+q.Limit]...)
				q.After = checkpoint.Cursor{Updated: all[i+q.Limit-1].Updated, ID: ids[i+q.Limit-1]}
			}
			s.lists(q)
		}
	}},
	{"CursorWithoutIDMeansBefore", func(ctx context.Context, s *subject) {
		s.save("old", checkpoint.Summary{})
		tick()
		s.save("new", checkpoint.Summary{})
		at := s.row("new").Updated
		s.lists(checkpoint.Query{After: checkpoint.Cursor{Updated: at}}, "old")
		s.lists(checkpoint.Query{After: checkpoint.Cursor{Updated: at, ID: "newer"}}, "new", "old")
		s.lists(checkpoint.Query{After: checkpoint.Cursor{Updated: at.Add(time.Nanosecond)}}, "new", "old")
		s.lists(checkpoint.Query{After: checkpoint.Cursor{Updated: past}})
	}},
}
