package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
	"github.com/belay-go/belay/internal/batch"
)

const (
	// A lone plain append affects one row, or none if it was not simply the next.
	// The statement is quicker where it can be prepared, and the function where not.
	appendStatement = `WITH t AS (
		UPDATE belay.threads SET last = $3, appended = $4 WHERE name = $1 AND token = $2 AND last = $3::bigint - 1 AND last > 0
		RETURNING id, CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
	) INSERT INTO belay.records SELECT id, $3, $5 FROM t`
	appendFunction = `SELECT WHERE belay.append_next($1, $2, $3, $4, $5)`

	writeBatch = `SELECT * FROM belay.write($1, $2, $3, $4, $5, $6, $7, $8)`

	// patience keeps a dead connection from holding up every later write.
	patience = time.Minute
)

// change is one write, in the form of the type of that name in functions.sql.
type change struct {
	Place   int             `json:"place"`
	Kind    string          `json:"kind"`
	Name    string          `json:"name"`
	Token   string          `json:"token"`
	TTL     int64           `json:"ttl,omitzero"`
	Create  bool            `json:"create"`
	Blob    int             `json:"blob,omitzero"`
	Count   int             `json:"count,omitzero"`
	Seq     int64           `json:"seq,omitzero"`
	Mark    *int64          `json:"mark,omitzero"`
	Base    int64           `json:"base,omitzero"`
	Ack     int64           `json:"ack,omitzero"`
	Release bool            `json:"release,omitzero"`
	Body    []byte          `json:"body,omitzero"`
	Version *int64          `json:"version,omitzero"`
	Summary bool            `json:"summary,omitzero"`
	Graph   string          `json:"graph"`
	Status  string          `json:"status"`
	Labels  json.RawMessage `json:"labels,omitzero"`
	Wake    *int64          `json:"wake,omitzero"`

	blobs  [][]byte
	plain  bool   // an append of one record and nothing else
	result string // stays empty if a plain append was not simply the next
	err    error
}

func (c *change) isItem() bool { return c.Version != nil }

func (s *store) write(ctx context.Context, c *change) (string, error) {
	size := 0
	for _, blob := range c.blobs {
		size += len(blob)
	}
	for ; c.result == ""; c.plain = false {
		err := s.writes.Do(ctx, c, size)
		err = cmp.Or(err, c.err)
		if hasCode(err, codeSealed) {
			return "", checkpoint.ErrMoved
		}
		if err != nil {
			return "", err
		}
	}
	return c.result, column.Refusal(c.result)
}

func (s *store) flush(ctx context.Context, changes []*change) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := s.send(limited, changes)
	failure, rolledBack := errors.AsType[*pgconn.PgError](err)
	switch {
	case err != nil && limited.Err() != nil:
		return cmp.Or(ctx.Err(), batch.ErrInterrupted)
	case hasCode(err, codeReadOnly):
		return s.leaveStandby(ctx, err)
	case !rolledBack || failure.SeverityUnlocalized != "ERROR":
		return err
	case failure.Code == "40001" || failure.Code == "40P01": // It lost a race, or a deadlock.
		return batch.ErrAgain
	case len(changes) == 1:
		return err
	}
	// One of them may be to blame.
	for i, c := range changes {
		c.err = s.send(limited, changes[i:i+1])
	}
	return nil
}

// send makes the changes in one statement.
func (s *store) send(ctx context.Context, changes []*change) error {
	if c := changes[0]; len(changes) == 1 && c.plain {
		tag, err := s.pool.Exec(ctx, s.appendNext, s.writeMode, c.Name, c.Token, c.Seq, *c.Mark, column.Bytes(c.blobs[0]))
		if c.result = ""; err == nil && tag.RowsAffected() == 1 {
			c.result = "ok"
		}
		return err
	}
	var locked, names, tokens []string
	var seqs, marks []int64
	var blobs, bodies [][]byte
	plain, others := []*change{}, []*change{}
	for _, c := range changes {
		if c.result = ""; !c.isItem() {
			locked = append(locked, c.Name)
		}
		if c.plain {
			plain, bodies = append(plain, c), append(bodies, column.Bytes(c.blobs[0]))
			names, tokens, seqs, marks = append(names, c.Name), append(tokens, c.Token), append(seqs, c.Seq), append(marks, *c.Mark)
			continue
		}
		others, c.Blob = append(others, c), len(blobs)+1
		for _, blob := range c.blobs {
			blobs = append(blobs, column.Bytes(blob))
		}
	}
	slices.SortFunc(others, inLockOrder)
	for i, c := range others {
		c.Place = i
	}
	text, err := json.Marshal(others)
	if err != nil {
		return err
	}
	var place int
	var result string
	rows, _ := s.pool.Query(ctx, s.writeBatch, s.writeMode, locked, string(text), blobs, names, tokens, seqs, marks, bodies)
	_, err = pgx.ForEachRow(rows, []any{&place, &result}, func() error {
		if place < 0 {
			plain[-place-1].result = result
		} else {
			others[place].result = result
		}
		return nil
	})
	return err
}

func inLockOrder(a, b *change) int {
	switch {
	case a.isItem() == b.isItem():
		return cmp.Compare(a.Name, b.Name)
	case a.isItem():
		return 1
	}
	return -1
}
