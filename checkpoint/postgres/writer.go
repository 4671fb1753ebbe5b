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

	writeBatch = `SELECT * FROM belay.write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`

	// patience keeps a dead connection from holding up every later write.
	patience = time.Minute
)

// change is one write, in the form of the type of that name in functions.sql.
type change struct {
	Place   int              `json:"place"`
	Kind    string           `json:"kind"`
	Name    string           `json:"name"`
	Token   string           `json:"token"`
	TTL     int64            `json:"ttl,omitzero"`
	Create  bool             `json:"create"`
	Blob    int              `json:"blob,omitzero"`
	Count   int              `json:"count"`
	Seq     int64            `json:"seq,omitzero"`
	Mark    *int64           `json:"mark,omitzero"`
	Base    int64            `json:"base,omitzero"`
	Ack     []string         `json:"ack,omitempty"`
	Park    map[string]int64 `json:"park,omitempty"`
	Release bool             `json:"release"`
	Version *int64           `json:"version,omitzero"`
	Summary bool             `json:"summary"`
	Graph   string           `json:"graph"`
	Status  string           `json:"status"`
	Labels  json.RawMessage  `json:"labels,omitzero"`
	Wake    *int64           `json:"wake,omitzero"`

	blobs  [][]byte
	plain  bool                 // an append of one record and nothing else
	result string               // stays empty if the change must be sent again
	inbox  []checkpoint.Message // of a claim
	err    error
}

func (c *change) isItem() bool { return c.Version != nil }

func (s *store) write(ctx context.Context, c *change) (string, error) {
	inTx := txOf(ctx) != nil
	if inTx && !c.isItem() {
		return "", errInTx
	}
	size := 0
	for _, blob := range c.blobs {
		size += len(blob)
	}
	for ; c.result == ""; c.plain = false {
		var err error
		if inTx {
			err = s.send(ctx, []*change{c})
		} else {
			err = s.writes.Do(ctx, c, size)
		}
		if err := cmp.Or(err, c.err); err != nil {
			return "", explainSeal(err)
		}
	}
	return c.result, column.Refusal(c.result)
}

func (s *store) flush(ctx context.Context, changes []*change) error {
	err := s.attempt(ctx, func(ctx context.Context) error { return s.send(ctx, changes) })
	if !isRolledBack(err) || hasCode(err, codeReadOnly) || len(changes) == 1 {
		return err
	}
	// One of them may be to blame.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for i, c := range changes {
		c.err = s.send(ctx, changes[i:i+1])
	}
	return nil
}

// attempt sends a batch, and returns its error as a batch.Group needs it.
func (s *store) attempt(ctx context.Context, send func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := send(limited)
	switch {
	case err != nil && limited.Err() != nil:
		return cmp.Or(ctx.Err(), batch.ErrInterrupted)
	case lostRace(err):
		return batch.ErrAgain
	}
	return s.leaveStandby(ctx, err)
}

func isRolledBack(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.SeverityUnlocalized == "ERROR"
}

// lostRace reports whether err is a serialization failure or a deadlock.
func lostRace(err error) bool {
	return isRolledBack(err) && (hasCode(err, "40001") || hasCode(err, "40P01"))
}

// send makes the changes in one statement. Of several appends to one thread, it makes the first.
func (s *store) send(ctx context.Context, changes []*change) error {
	if c := changes[0]; len(changes) == 1 && c.plain {
		tag, err := s.pool.Exec(ctx, s.appendNext, s.writeMode, c.Name, c.Token, c.Seq, *c.Mark, column.Bytes(c.blobs[0]))
		if c.result = ""; err == nil && tag.RowsAffected() == 1 {
			c.result = "ok"
		}
		return err
	}
	var locked, released, names, tokens []string
	var seqs, marks []int64
	var blobs, bodies [][]byte
	var plain, appends, others []*change
	appending := map[string]bool{}
	for i, c := range changes {
		c.Place, c.result, c.inbox = i, "", nil
		if c.Kind == "append" {
			if appending[c.Name] {
				continue
			}
			appending[c.Name] = true
		}
		if !c.isItem() {
			locked = append(locked, c.Name)
		}
		if c.Release || c.Kind == "delete" {
			released = append(released, c.Name)
		}
		switch {
		case c.plain:
			plain, bodies = append(plain, c), append(bodies, column.Bytes(c.blobs[0]))
			names, tokens, seqs, marks = append(names, c.Name), append(tokens, c.Token), append(seqs, c.Seq), append(marks, *c.Mark)
			continue
		case c.Kind == "append":
			appends = append(appends, c)
		default:
			others = append(others, c)
		}
		c.Blob = len(blobs) + 1
		for _, blob := range c.blobs {
			blobs = append(blobs, column.Bytes(blob))
		}
	}
	slices.SortFunc(others, inLockOrder)
	notice := s.notice(ctx, released, false)
	rows := s.run(ctx, s.writeBatch, s.writeMode, locked, encode(appends), encode(others), blobs, notice, names, tokens, seqs, marks, bodies)
	var place int
	var result string
	var body []byte
	_, err := pgx.ForEachRow(rows, []any{&place, &result, &body}, func() error {
		switch {
		case place < 0:
			plain[-place-1].result = result
		case body == nil:
			changes[place].result = result
		default:
			return changes[place].addMessage(result, body)
		}
		return nil
	})
	return err
}

// encode returns the changes in JSON, or nil if there are none.
func encode(changes []*change) *string {
	if len(changes) == 0 {
		return nil
	}
	text, _ := json.Marshal(changes) // Every field always encodes.
	return new(string(text))
}

func (c *change) addMessage(text string, body []byte) error {
	row := mailRow{Thread: c.Name, Body: body}
	err := json.Unmarshal([]byte(text), &row)
	c.inbox = append(c.inbox, row.message())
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
