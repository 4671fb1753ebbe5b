package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

func (s *store) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	r, err := s.call(ctx, "claim", l.Thread, l.Token, column.Lifetime(ttl), create)
	if err != nil {
		return checkpoint.Thread{}, err
	}
	t := r.claimed()
	return t, r.err
}

func (s *store) Renew(ctx context.Context, l checkpoint.Lease, ttl time.Duration) error {
	return s.do(ctx, "renew", l.Thread, l.Token, column.Lifetime(ttl))
}

func (s *store) Release(ctx context.Context, l checkpoint.Lease) error {
	return s.do(ctx, "release", l.Thread, l.Token)
}

func (s *store) Delete(ctx context.Context, l checkpoint.Lease) error {
	return s.do(ctx, "delete", l.Thread, l.Token)
}

func (s *store) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	ack, park := mailChanges(w)
	args := []any{l.Thread, l.Token, ack, park, w.Release}
	if s := w.Summary; s != nil {
		args = append(args, indexes(s.Graph, s.Status, s.Labels), s.Graph, s.Status, column.EncodeLabels(s.Labels), stamp(s.Wake))
	} else {
		args = append(args, "", "", "", "", "")
	}
	if len(w.Records) == 0 {
		return s.do(ctx, "amend", args...)
	}
	args = append(args, column.Mark(l, w), w.Seq, w.Base)
	for _, r := range w.Records {
		args = append(args, r)
	}
	return s.do(ctx, "append", args...)
}

// indexes returns, as a JSON array, the indexes that hold a thread like this.
// Lengths keep the two parts of a name from running into each other.
func indexes(graph, status string, labels map[string]string) []byte {
	names := []string{"all"}
	if graph != "" {
		names = append(names, "graph:"+graph)
	}
	if status != "" {
		names = append(names, "status:"+status)
	}
	if graph != "" && status != "" {
		names = append(names, fmt.Sprintf("both:%d:%s:%s", len(graph), graph, status))
	}
	for k, v := range labels {
		names = append(names, fmt.Sprintf("label:%d:%s:%s", len(k), k, v))
	}
	text, _ := json.Marshal(names) // Strings always encode.
	return text
}

func (s *store) Read(ctx context.Context, thread string, from, to int64) ([]checkpoint.Record, error) {
	r, err := s.call(ctx, "read", thread, from, to)
	if err != nil {
		return nil, err
	}
	var records []checkpoint.Record
	start, end := r.number(), r.number()
	for seq := start; r.more(); seq++ {
		records = append(records, checkpoint.Record{Seq: seq, Data: []byte(r.text())})
	}
	if r.err != nil {
		return nil, r.err
	}
	return column.Complete(records, start, end)
}

func (s *store) Compact(ctx context.Context, thread, incarnation string, r checkpoint.Record) error {
	return s.do(ctx, "compact", thread, incarnation, r.Seq, r.Data)
}

func (s *store) Thread(ctx context.Context, thread string) (checkpoint.Thread, error) {
	r, err := s.call(ctx, "thread", thread)
	if err != nil {
		return checkpoint.Thread{}, err
	}
	t := r.row()
	return t, r.err
}

func (s *store) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	after := "+"
	if !q.After.Updated.IsZero() {
		after = "(" + stamp(q.After.Updated) + q.After.ID
	}
	function, args := "list", []any{q.Limit, after, indexes(q.Graph, q.Status, q.Labels)}
	if q.Due {
		function, args = "due", []any{q.Limit, q.Graph, q.Status, column.EncodeLabels(q.Labels)}
	}
	r, err := s.call(ctx, function, args...)
	if err != nil {
		return nil, err
	}
	var threads []checkpoint.Thread
	for r.more() {
		threads = append(threads, r.row())
	}
	return threads, r.err
}

func (r *reply) row() (t checkpoint.Thread) {
	t.ID, t.Incarnation, t.Graph, t.Status = r.text(), r.text(), r.text(), r.text()
	labels, err := column.DecodeLabels(r.text())
	r.fail(err)
	t.Labels, t.Wake, t.Created, t.Updated = labels, r.time(), r.time(), r.time()
	t.First, t.Base, t.Last, t.Held = r.number(), r.number(), r.number(), r.number() == 1
	return t
}
