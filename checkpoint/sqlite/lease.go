package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

func now() int64 { return time.Now().UnixMicro() }

func (s *store) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	var t checkpoint.Thread
	err := s.write(ctx, 0, change{apply: func(w *writer) error {
		owner, err := s.holders.enter()
		if err != nil || w.err != nil {
			return err
		}
		at := now()
		expires := at + column.Lifetime(ttl)
		if create && w.exec(`INSERT INTO threads (name, token, incarnation, owner, expires, created, updated)
			VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?5) ON CONFLICT (name) DO NOTHING`, l.Thread, l.Token, owner, expires, at) {
			t = checkpoint.Thread{ID: l.Thread, Incarnation: l.Token, Created: column.Time(&at), Updated: column.Time(&at), Held: true}
			return nil
		}
		r, err := s.lookUp(context.Background(), &w.statements, l.Thread)
		if err != nil {
			if !errors.Is(err, checkpoint.ErrNotFound) {
				w.err = errors.Join(w.err, err)
			}
			return err
		}
		if r.Held && r.token != l.Token {
			return checkpoint.ErrBusy
		}
		w.exec(`UPDATE threads SET token = ?2, owner = ?3, expires = ?4 WHERE name = ?1`, l.Thread, l.Token, owner, expires)
		t, t.Held = r.Thread, true
		t.Vacated = r.token == "" || !s.holders.alive(r.owner)
		return nil
	}})
	if err != nil {
		return checkpoint.Thread{}, err
	}
	return t, nil
}

func (s *store) Renew(ctx context.Context, l checkpoint.Lease, ttl time.Duration) error {
	return s.write(ctx, 0, change{apply: func(w *writer) error {
		owner, err := s.holders.enter()
		if err == nil && !w.exec(`UPDATE threads SET owner = ?3, expires = ?4 WHERE name = ?1 AND token = ?2`,
			l.Thread, l.Token, owner, now()+column.Lifetime(ttl)) {
			return checkpoint.ErrLeaseLost
		}
		return err
	}})
}

func (s *store) Release(ctx context.Context, l checkpoint.Lease) error {
	return s.write(ctx, 0, change{apply: func(w *writer) error {
		if w.exec(`UPDATE threads AS t SET token = NULL, last = `+lastSeq+` WHERE name = ? AND token = ? AND first > 0`, l.Thread, l.Token) {
			return nil
		}
		return w.delete(l)
	}})
}

func (s *store) Delete(ctx context.Context, l checkpoint.Lease) error {
	return s.write(ctx, 0, change{apply: func(w *writer) error { return w.delete(l) }})
}

func (w *writer) delete(l checkpoint.Lease) error {
	var id int64
	if !w.get(`SELECT id FROM threads WHERE name = ? AND token = ?`, []any{l.Thread, l.Token}, &id) {
		return checkpoint.ErrLeaseLost
	}
	w.exec(unindexLabels, id)
	w.exec(`DELETE FROM records WHERE id BETWEEN ?1 << 32 AND (?1 << 32) + 0xffffffff`, id)
	w.exec(`DELETE FROM inbox WHERE thread = ?`, id)
	w.exec(`DELETE FROM threads WHERE id = ?`, id)
	return nil
}
