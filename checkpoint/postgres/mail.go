package postgres

import (
	"cmp"
	"context"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

// mailRow is a row of the mail table.
type mailRow struct {
	Thread, ID, Graph, Owner string
	Opens                    bool
	Wake, Seq, Posted        int64
	Body                     []byte
}

const mailColumns = `thread, id, graph, owner, opens, wake, seq, posted, body`

func (r *mailRow) fields() []any {
	return []any{&r.Thread, &r.ID, &r.Graph, &r.Owner, &r.Opens, &r.Wake, &r.Seq, &r.Posted, &r.Body}
}

func (r *mailRow) message() checkpoint.Message {
	return checkpoint.Message{
		Thread: r.Thread, ID: r.ID, Graph: r.Graph, Owner: r.Owner, Opens: r.Opens,
		Wake: column.Time(&r.Wake), Seq: r.Seq, Posted: column.Time(&r.Posted), Body: r.Body,
	}
}

func bySeq(a, b checkpoint.Message) int { return cmp.Compare(a.Seq, b.Seq) }

func (s *store) Mail(ctx context.Context, q checkpoint.MailQuery) ([]checkpoint.Message, error) {
	var f filter
	if len(q.Threads) > 0 {
		f.where("thread = ANY (?)", q.Threads)
	}
	if q.Prefix != "" {
		// No ID is long enough to pass the upper bound.
		f.where("thread BETWEEN ? AND ?", q.Prefix, q.Prefix+strings.Repeat(string(utf8.MaxRune), checkpoint.MaxID/utf8.UTFMax))
	}
	if q.Owner != "" {
		f.where("owner = ?", q.Owner)
	}
	if q.Due {
		f.where("wake <= :now")
	}
	if q.AfterThread != "" {
		f.where("(thread, seq) > (?, ?)", q.AfterThread, q.AfterSeq)
	}
	sql, args := f.query("SELECT "+mailColumns+" FROM belay.mail", "thread, seq", q.Limit)
	return query(ctx, s, sql, args, func(row pgx.CollectableRow) (checkpoint.Message, error) {
		var r mailRow
		err := row.Scan(r.fields()...)
		return r.message(), err
	})
}
