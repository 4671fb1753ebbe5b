package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"math"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const (
	// lastRecord ends a query for the newest record of the thread t.
	lastRecord = `FROM records WHERE id BETWEEN t.id << 32 AND (t.id << 32) + 0xffffffff ORDER BY id DESC LIMIT 1`
	lastSeq    = `max(t.last, coalesce((SELECT id & 0xffffffff ` + lastRecord + `), 0))`

	// appendNext adds a record if the lease is good, the record before it exists,
	// and it does not. Otherwise it breaks a constraint, and is ignored. (With
	// INSERT ... SELECT, SQLite would go through a temporary table.)
	appendNext = `INSERT OR IGNORE INTO records VALUES (coalesce((
		SELECT r.id + 1 FROM threads t CROSS JOIN records r ON r.id = (t.id << 32) + ? WHERE t.name = ? AND t.token = ?
	), 0), ?, ?)`

	labelRows     = `SELECT l.key, l.value, t.updated, t.name FROM threads t, json_each(t.labels) l WHERE t.id = ?`
	indexLabels   = `INSERT INTO labels ` + labelRows
	unindexLabels = `DELETE FROM labels WHERE (key, value, updated, name) IN (` + labelRows + `)`
)

func (s *store) Append(ctx context.Context, l checkpoint.Lease, write checkpoint.Write) error {
	if len(write.Records) == 0 {
		return s.write(ctx, 0, change{apply: func(w *writer) error { return w.amend(l, write) }})
	}
	mark := column.Mark(l, write)
	c := change{apply: func(w *writer) error { return w.append(l, write, mark) }}
	if column.Plain(write) {
		c.quick = func(w *writer) bool {
			return w.exec(appendNext, write.Seq-1, l.Thread, l.Token, mark, column.Bytes(write.Records[0]))
		}
	}
	return s.write(ctx, column.Size(write), c)
}

func (w *writer) append(l checkpoint.Lease, write checkpoint.Write, mark int64) error {
	var id, first, base, last int64
	var token sql.NullString
	var released sql.NullInt64
	var labeled bool
	found := w.get(`SELECT id, token, released, first, base, `+lastSeq+`, labels != '{}' FROM threads t WHERE name = ?`,
		[]any{l.Thread}, &id, &token, &released, &first, &base, &last, &labeled)
	switch {
	case found && released.Valid && released.Int64 == mark:
		return nil
	case !found || token.String != l.Token:
		return checkpoint.ErrLeaseLost
	case last != 0 && write.Seq != last+1:
		var lastMark int64
		if w.get(`SELECT mark FROM records WHERE id = ?`, []any{id<<32 | last}, &lastMark) && lastMark == mark {
			return nil
		}
		return checkpoint.ErrConflict
	}
	for i, data := range write.Records {
		w.exec(`INSERT INTO records VALUES (?, ?, ?)`, id<<32|(write.Seq+int64(i)), mark, column.Bytes(data))
	}
	w.updateMail(l.Thread, write.Ack, write.Park)
	if write.Release {
		token, released = sql.NullString{}, sql.NullInt64{Int64: mark, Valid: true}
	}
	first = cmp.Or(first, write.Seq)
	base = max(cmp.Or(write.Base, base), first)

	// Naming a column in an UPDATE rewrites its indexes, even if its value stays.
	switch s := write.Summary; {
	case s != nil:
		if labeled {
			w.exec(unindexLabels, id)
		}
		w.exec(`UPDATE threads SET token = ?, released = ?, base = ?, first = ?, last = ?, updated = ?, graph = ?, status = ?, wake = ?, labels = ? WHERE id = ?`,
			token, released, base, first, write.Last(), now(), s.Graph, s.Status, column.Micros(s.Wake), column.EncodeLabels(s.Labels), id)
		if len(s.Labels) > 0 {
			w.exec(indexLabels, id)
		}
	case last == 0:
		w.exec(`UPDATE threads SET token = ?, released = ?, base = ?, first = ?, last = ? WHERE id = ?`, token, released, base, first, write.Last(), id)
	case write.Release || write.Base != 0:
		w.exec(`UPDATE threads SET token = ?, released = ?, base = ?, last = ? WHERE id = ?`, token, released, base, write.Last(), id)
	}
	return nil
}

// amend applies a write that has no records.
func (w *writer) amend(l checkpoint.Lease, write checkpoint.Write) error {
	var id, first int64
	if !w.get(`SELECT id, first FROM threads WHERE name = ? AND token = ?`, []any{l.Thread, l.Token}, &id, &first) {
		return checkpoint.ErrLeaseLost
	}
	w.updateMail(l.Thread, write.Ack, write.Park)
	if s := write.Summary; s != nil && first > 0 {
		w.exec(unindexLabels, id)
		w.exec(`UPDATE threads SET updated = ?, graph = ?, status = ?, wake = ?, labels = ? WHERE id = ?`,
			now(), s.Graph, s.Status, column.Micros(s.Wake), column.EncodeLabels(s.Labels), id)
		w.exec(indexLabels, id)
	}
	if write.Release {
		return w.release(l)
	}
	return nil
}

func (s *store) Read(ctx context.Context, thread string, from, to int64) ([]checkpoint.Record, error) {
	return s.read(ctx, thread, from, to, math.MaxInt64)
}

// read returns no records if they have more bytes than there is room for.
func (s *store) read(ctx context.Context, thread string, from, to, room int64) ([]checkpoint.Record, error) {
	var records []checkpoint.Record
	var seq, start, end int64
	var data ownedBytes
	found := false
	err := s.reader.each(ctx, `SELECT coalesce(r.id & 0xffffffff, 0), r.data, max(coalesce(nullif(?1, 0), t.base), t.first), min(?2, t.last)
		FROM threads t LEFT JOIN records r ON r.id BETWEEN (t.id << 32) + coalesce(nullif(?1, 0), t.base) AND (t.id << 32) + ?2
		WHERE t.name = ?3 ORDER BY r.id`, []any{from, cmp.Or(to, checkpoint.MaxSeq), thread},
		func(rows *sql.Rows) (bool, error) {
			found = true
			err := scan(rows, &seq, &data, &start, &end)
			if seq != 0 {
				records = append(records, checkpoint.Record{Seq: seq, Data: data})
			}
			room -= int64(len(data))
			return room >= 0, err
		})
	switch {
	case err != nil || room < 0:
		return nil, err
	case !found:
		return nil, checkpoint.ErrNotFound
	}
	return column.Complete(records, start, end)
}

// ownedBytes keeps the slice that the driver allocated for a blob, which
// database/sql would otherwise copy again.
type ownedBytes []byte

func (b *ownedBytes) Scan(src any) error {
	*b, _ = src.([]byte)
	return nil
}

func (s *store) Compact(ctx context.Context, thread, incarnation string, r checkpoint.Record) error {
	return s.write(ctx, len(r.Data), change{apply: func(w *writer) error {
		var id, first, last int64
		if !w.get(`SELECT id, first, `+lastSeq+` FROM threads t WHERE name = ? AND incarnation = ?`, []any{thread, incarnation}, &id, &first, &last) {
			return checkpoint.ErrNotFound
		}
		if r.Seq < max(first, 1) || r.Seq > last {
			return checkpoint.ErrConflict
		}
		w.exec(`DELETE FROM records WHERE id >= ? AND id < ?`, id<<32, id<<32|r.Seq)
		w.exec(`UPDATE records SET data = ? WHERE id = ?`, column.Bytes(r.Data), id<<32|r.Seq)
		w.exec(`UPDATE threads SET first = ?1, base = max(base, ?1) WHERE id = ?2`, r.Seq, id)
		return nil
	}})
}
