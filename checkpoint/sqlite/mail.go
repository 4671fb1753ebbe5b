package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const (
	selectMail = `SELECT seq, thread, id, graph, owner, opens, wake, posted, body FROM mail `

	// identity finds a thread's graph and owner: its row's, or else its first opener's.
	identity = `SELECT graph, ` + ownerLabel + `, 0 AS seq FROM threads WHERE name = ?1 AND first > 0
		UNION ALL SELECT graph, owner, seq FROM mail INDEXED BY mail_by_thread
		WHERE NOT EXISTS (SELECT 1 FROM threads WHERE name = ?1 AND first > 0) AND thread = ?1 AND opens
		ORDER BY seq LIMIT 1`
)

func (s *statements) mail(ctx context.Context, query string, args ...any) (mail []checkpoint.Message, err error) {
	err = s.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		var m checkpoint.Message
		var wake, posted int64
		err := scan(rows, &m.Seq, &m.Thread, &m.ID, &m.Graph, &m.Owner, &m.Opens, &wake, &posted, (*ownedBytes)(&m.Body))
		m.Wake, m.Posted = column.Time(&wake), column.Time(&posted)
		mail = append(mail, m)
		return true, err
	})
	return mail, err
}

// messages returns the mail that a clause selects, within the transaction.
func (w *writer) messages(clause string, args ...any) (mail []checkpoint.Message) {
	if w.err == nil {
		mail, w.err = w.mail(context.Background(), selectMail+clause, args...)
	}
	return mail
}

func (s *store) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	var stored checkpoint.Message
	err := s.write(ctx, len(m.Body), change{apply: func(w *writer) (err error) {
		stored, err = w.post(m)
		return err
	}})
	if err != nil {
		return checkpoint.Message{}, err
	}
	return stored, nil
}

func (w *writer) post(m checkpoint.Message) (checkpoint.Message, error) {
	var graph, owner string
	if w.get(identity, []any{m.Thread}, &graph, &owner, new(int64)) {
		if cmp.Or(m.Graph, graph) != graph || cmp.Or(m.Owner, owner) != owner {
			return m, checkpoint.ErrConflict
		}
		m.Graph, m.Owner = graph, owner
	}
	if same := w.messages(`WHERE thread = ? AND id = ?`, m.Thread, m.ID); len(same) > 0 {
		return same[0], nil
	}
	var waiting int
	w.get(`SELECT count(*) FROM mail WHERE thread = ?`, []any{m.Thread}, &waiting)
	if waiting >= checkpoint.MaxInbox && !m.Urgent {
		return m, checkpoint.ErrInboxFull
	}
	posted := now()
	wake := cmp.Or(column.Micros(m.Wake), &posted)
	w.exec(`INSERT INTO mail (thread, id, graph, owner, opens, wake, posted, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		m.Thread, m.ID, m.Graph, m.Owner, m.Opens, *wake, posted, column.Bytes(m.Body))
	w.get(`SELECT last_insert_rowid()`, nil, &m.Seq)
	m.Wake, m.Posted, m.Urgent = column.Time(wake), column.Time(&posted), false
	return m, nil
}

// updateMail applies what a write says of its thread's mailbox.
func (w *writer) updateMail(thread string, ack []string, park map[string]time.Time) {
	for _, id := range ack {
		w.exec(`DELETE FROM mail WHERE thread = ? AND id = ?`, thread, id)
	}
	for id, wake := range park {
		w.exec(`UPDATE mail SET wake = ? WHERE thread = ? AND id = ?`, wake.UnixMicro(), thread, id)
	}
}

func (s *store) Mail(ctx context.Context, q checkpoint.MailQuery) ([]checkpoint.Message, error) {
	query, args := mailQuery(q)
	return s.reader.mail(ctx, query, args...)
}

func mailQuery(q checkpoint.MailQuery) (string, []any) {
	index, conditions, args := "mail_by_thread", []string{}, []any{}
	where := func(condition string, values ...any) {
		conditions, args = append(conditions, condition), append(args, values...)
	}
	// A unary plus keeps the planner from walking a range when it can look up each thread.
	thread := "thread"
	if len(q.Threads) > 0 {
		where("thread IN (SELECT value FROM json_each(?))", array(q.Threads))
		thread = "+thread"
	}
	where(thread+" >= ? AND "+thread+" < ?", max(q.Prefix, q.AfterThread), q.Prefix+"\xff")
	where("(+thread != ? OR seq > ?)", q.AfterThread, q.AfterSeq)
	if q.Owner != "" {
		where("owner = ? AND owner != ''", q.Owner)
		index = "mail_by_owner"
	}
	if q.Due {
		where("wake <= ?", now())
	}
	query := selectMail + "INDEXED BY " + index + " WHERE " + strings.Join(conditions, " AND ") + " ORDER BY thread, seq LIMIT ?"
	return query, append(args, q.Limit)
}

// array returns texts as JSON, for json_each.
func array(texts []string) string {
	text, _ := json.Marshal(append([]string{}, texts...)) // Strings always encode.
	return string(text)
}
