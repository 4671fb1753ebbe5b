package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

func (s *store) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	r, err := s.call(ctx, "post", m.Thread, m.ID, m.Graph, m.Owner, m.Opens, stamp(m.Wake), m.Urgent, checkpoint.MaxInbox, m.Body)
	if err != nil {
		return checkpoint.Message{}, err
	}
	stored := r.message()
	return stored, r.err
}

func (s *store) Mail(ctx context.Context, q checkpoint.MailQuery) ([]checkpoint.Message, error) {
	const highestSeq = 1e16 - 1 // A place has 16 digits for it.
	after := fmt.Sprintf("%s\x00%016d\xff", q.AfterThread, min(max(q.AfterSeq, 0), highestSeq))
	threads := ""
	if len(q.Threads) > 0 {
		threads = array(slices.DeleteFunc(slices.Clone(q.Threads), func(id string) bool { return !strings.HasPrefix(id, q.Prefix) }))
	}
	r, err := s.call(ctx, "mail", q.Limit, q.Owner, q.Due, max(after, q.Prefix), q.Prefix+"\xff", threads)
	if err != nil {
		return nil, err
	}
	var mail []checkpoint.Message
	for r.more() {
		mail = append(mail, r.message())
	}
	return mail, r.err
}

func (s *store) Take(ctx context.Context, q checkpoint.Take) (batch checkpoint.Batch, _ error) {
	graphs := array(append([]string{""}, q.Graphs...))
	r, err := s.call(ctx, "take", q.Token, column.Lifetime(q.TTL), q.Limit, graphs, array(q.Skip), stamp(checkpoint.Never()))
	if err != nil {
		return batch, err
	}
	now, next := r.time(), r.time()
	if next.Before(checkpoint.Never()) {
		batch.Next = next.Sub(now)
	}
	for r.more() {
		t := checkpoint.Taken{Thread: r.claimed()}
		for i := range r.number() {
			t.Records = append(t.Records, checkpoint.Record{Seq: t.Base + i, Data: []byte(r.text())})
		}
		batch.Threads = append(batch.Threads, t)
	}
	return batch, r.err
}

// mailChanges returns a write's Ack and Park, each as JSON or empty.
func mailChanges(w checkpoint.Write) (ack, park string) {
	if len(w.Ack) > 0 {
		ack = array(w.Ack)
	}
	if len(w.Park) > 0 {
		stamps := map[string]string{}
		for id, wake := range w.Park {
			stamps[id] = stamp(wake)
		}
		park = column.EncodeLabels(stamps)
	}
	return ack, park
}

// array returns texts as JSON, in order and each once.
func array(texts []string) string {
	sorted := append([]string{}, texts...)
	slices.Sort(sorted)
	text, _ := json.Marshal(slices.Compact(sorted)) // Strings always encode.
	return string(text)
}

func (r *reply) message() (m checkpoint.Message) {
	m.Thread, m.ID, m.Graph, m.Owner = r.text(), r.text(), r.text(), r.text()
	m.Opens, m.Seq, m.Wake, m.Posted = r.number() == 1, r.number(), r.time(), r.time()
	m.Body = []byte(r.text())
	return m
}

// claimed reads a row and its mailbox.
func (r *reply) claimed() checkpoint.Thread {
	t := r.row()
	for range r.number() {
		t.Inbox = append(t.Inbox, r.message())
	}
	return t
}
