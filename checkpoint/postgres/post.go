package postgres

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const postBatch = `SELECT * FROM belay.post($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`

// post is one call of Post. Posts have batches of their own, so that no driver waits for one.
type post struct {
	message checkpoint.Message
	result  string // stays empty if it must be sent again
	stored  checkpoint.Message
}

func (s *store) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	p := &post{message: m}
	inTx := txOf(ctx) != nil
	alone := inTx
	for p.result == "" {
		var err error
		if alone {
			err = s.leaveStandby(ctx, s.sendPosts(ctx, []*post{p}, false))
		} else {
			err = s.posts.Do(ctx, p, len(m.Body))
		}
		switch {
		case err == nil:
		case !alone && isRolledBack(err) && !hasCode(err, codeReadOnly):
			// Another of the batch may be to blame, or one of them has to wait for a lock.
			alone, p.result = true, ""
		case !inTx && lostRace(err):
			p.result = ""
		default:
			return checkpoint.Message{}, explainSeal(err)
		}
	}
	if err := column.Refusal(p.result); err != nil {
		return checkpoint.Message{}, err
	}
	return p.stored, nil
}

func (s *store) flushPosts(ctx context.Context, posts []*post) error {
	return s.attempt(ctx, func(ctx context.Context) error { return s.sendPosts(ctx, posts, true) })
}

// sendPosts makes the posts in one statement. Of several to one thread, it makes the first.
func (s *store) sendPosts(ctx context.Context, posts []*post, shared bool) error {
	byThread := make(map[string]*post, len(posts))
	for _, p := range slices.Backward(posts) {
		p.result = ""
		byThread[p.message.Thread] = p
	}
	threads := slices.Sorted(maps.Keys(byThread)) // so that batches do not deadlock
	n := len(threads)
	ids, graphs, owners := make([]string, n), make([]string, n), make([]string, n)
	openers, capacities, wakes, bodies := make([]bool, n), make([]int32, n), make([]*int64, n), make([][]byte, n)
	for i, thread := range threads {
		m := &byThread[thread].message
		ids[i], graphs[i], owners[i] = m.ID, m.Graph, m.Owner
		openers[i], wakes[i], bodies[i] = m.Opens, column.Micros(m.Wake), column.Bytes(m.Body)
		capacities[i] = checkpoint.MaxInbox
		if m.Urgent {
			capacities[i] = math.MaxInt32
		}
	}
	notice := s.notice(ctx, threads, true)
	rows := s.run(ctx, s.postBatch, s.writeMode, threads, ids, graphs, owners, openers, capacities, wakes, bodies, notice, shared)
	var result string
	var row mailRow
	_, err := pgx.ForEachRow(rows, append([]any{&result}, row.fields()...), func() error {
		p := byThread[row.Thread]
		p.result, p.stored = result, row.message()
		if result == "added" {
			p.stored.Body = p.message.Body
		}
		return nil
	})
	return err
}
