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
	err := s.write(ctx, 0, change{apply: func(w *writer) (err error) {
		t, err = s.claim(w, l, ttl, create)
		return err
	}})
	if err != nil {
		return checkpoint.Thread{}, err
	}
	return t, nil
}

func (s *store) claim(w *writer, l checkpoint.Lease, ttl time.Duration, create bool) (t checkpoint.Thread, err error) {
	owner, err := s.holders.enter()
	if err != nil || w.err != nil {
		return t, err
	}
	at := now()
	expires := at + column.Lifetime(ttl)
	if create && w.exec(`INSERT INTO threads (name, token, incarnation, owner, expires, created, updated)
		VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?5) ON CONFLICT (name) DO NOTHING`, l.Thread, l.Token, owner, expires, at) {
		t = checkpoint.Thread{ID: l.Thread, Incarnation: l.Token, Created: column.Time(&at), Updated: column.Time(&at)}
	} else {
		r, err := s.lookUp(context.Background(), &w.statements, l.Thread)
		if err != nil {
			if !errors.Is(err, checkpoint.ErrNotFound) {
				w.err = errors.Join(w.err, err)
			}
			return t, err
		}
		if r.Held && r.token != l.Token {
			return t, checkpoint.ErrBusy
		}
		w.exec(`UPDATE threads SET token = ?2, owner = ?3, expires = ?4 WHERE name = ?1`, l.Thread, l.Token, owner, expires)
		t = r.Thread
		t.Vacated = r.token == "" || !s.holders.alive(r.owner)
	}
	t.Held, t.Inbox = true, w.messages(`INDEXED BY mail_by_thread WHERE thread = ? ORDER BY seq`, l.Thread)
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
	return s.write(ctx, 0, change{apply: func(w *writer) error { return w.release(l) }})
}

func (w *writer) release(l checkpoint.Lease) error {
	if w.exec(`UPDATE threads AS t SET token = NULL, last = `+lastSeq+` WHERE name = ? AND token = ? AND first > 0`, l.Thread, l.Token) {
		return nil
	}
	return w.remove(l)
}

func (s *store) Delete(ctx context.Context, l checkpoint.Lease) error {
	return s.write(ctx, 0, change{apply: func(w *writer) error { return w.remove(l) }})
}

// remove deletes a thread, and leaves its mail.
func (w *writer) remove(l checkpoint.Lease) error {
	var id int64
	if !w.get(`SELECT id FROM threads WHERE name = ? AND token = ?`, []any{l.Thread, l.Token}, &id) {
		return checkpoint.ErrLeaseLost
	}
	w.exec(unindexLabels, id)
	w.exec(`DELETE FROM records WHERE id BETWEEN ?1 << 32 AND (?1 << 32) + 0xffffffff`, id)
	w.exec(`DELETE FROM threads WHERE id = ?`, id)
	return nil
}
