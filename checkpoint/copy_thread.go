package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

const copyLease = 30 * time.Second

// threadImage is a thread's row, its mailbox and all its records, from one moment.
type threadImage struct {
	Thread
	records [][]byte
}

func (t threadImage) record(seq int64) []byte { return t.records[seq-t.First] }

// readRow returns a thread's row and its mailbox from one moment, or else a message
// could be missing from both the mailbox and the log. With mail alone, it has only an ID.
func readRow(ctx context.Context, s Store, id string) (Thread, error) {
	for {
		row, missing := s.Thread(ctx, id)
		if missing != nil && !errors.Is(missing, ErrNotFound) {
			return Thread{}, missing
		}
		mail, err := readMailbox(ctx, s, id)
		if err != nil {
			return Thread{}, err
		}
		later, err := s.Thread(ctx, id)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Thread{}, err
		}
		switch {
		case later.Incarnation != row.Incarnation || later.Last != row.Last:
			continue
		case missing != nil && len(mail) == 0:
			return Thread{}, missing
		case row.Last == 0:
			return Thread{ID: id, Inbox: mail}, nil
		}
		row.Inbox = mail
		return row, nil
	}
}

func readMailbox(ctx context.Context, s Store, id string) ([]Message, error) {
	mail, err := s.Mail(ctx, MailQuery{Threads: []string{id}, Limit: math.MaxInt32})
	_, decrypts := s.(*encrypted)
	for i, m := range mail {
		if m.Wake.IsZero() { // Post would take that for the present.
			mail[i].Wake = m.Wake.Add(time.Microsecond)
		}
		if decrypts && keyID(m.Body) != "" {
			return nil, fmt.Errorf("read message %q of thread %q: %w, or it is damaged", m.ID, id, ErrWrongKey)
		}
	}
	return mail, err
}

func readImage(ctx context.Context, s Store, id string) (threadImage, error) {
	for {
		row, err := readRow(ctx, s, id)
		if err != nil || row.Last == 0 {
			return threadImage{Thread: row}, err
		}
		records, err := s.Read(ctx, id, row.First, row.Last)
		if err != nil {
			return threadImage{}, err
		}
		// Appends leave that range alone. Compaction and deletion do not.
		later, err := s.Thread(ctx, id)
		if err != nil {
			return threadImage{}, err
		}
		if later.Incarnation != row.Incarnation || later.First != row.First {
			continue
		}
		if int64(len(records)) != row.Last-row.First+1 {
			return threadImage{}, fmt.Errorf("%w: thread %q lacks some of its records", ErrDamaged, id)
		}
		image := threadImage{Thread: row}
		for _, r := range records {
			image.records = append(image.records, r.Data)
		}
		return image, nil
	}
}

// agree reports whether a and b are one history, of which either may have more.
func agree(a, b threadImage) bool {
	from, to := max(a.First, b.First), min(a.Last, b.Last)
	if a.Incarnation != b.Incarnation || from > to {
		return false
	}
	if a.First != b.First {
		from++ // One of them has a snapshot there.
	}
	for seq := from; seq <= to; seq++ {
		if !bytes.Equal(a.record(seq), b.record(seq)) {
			return false
		}
	}
	return true
}

func copyThread(ctx context.Context, dst, src Store, id string) (copied bool, err error) {
	from, err := readImage(ctx, src, id)
	if err != nil || from.Last == 0 && len(from.Inbox) == 0 {
		return false, err
	}
	to, err := readImage(ctx, dst, id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return false, err
	}
	switch {
	case to.Last != 0 && !agree(from, to):
		return false, fmt.Errorf("thread %q has another history in the destination: %w", id, ErrConflict)
	case to.Last > from.Last:
		return false, nil
	case to.Last == from.Last:
		return postMissing(ctx, dst, from.Thread, to.Inbox)
	}
	if err = extend(ctx, dst, from, to.Thread); errors.Is(err, ErrBusy) {
		err = fmt.Errorf("thread %q is in use in the destination: %w", id, ErrConflict)
	}
	return err == nil, err
}

// extend writes what the destination's thread lacks. The records go in one
// append: a part of a log would make a driver repeat what the rest had done.
func extend(ctx context.Context, dst Store, from threadImage, to Thread) (err error) {
	// A new thread's first token is its Incarnation.
	l := Lease{Thread: from.ID, Token: from.Incarnation}
	if to.Last != 0 {
		l.Token = rand.Text()
	}
	defer func() {
		if err != nil {
			limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), copyLease)
			defer cancel()
			_ = dst.Release(limited, l) // Failing that, it runs out.
		}
	}()
	row, err := dst.Claim(ctx, l, copyLease, true)
	if err == nil && row.Last == 0 && row.Incarnation != from.Incarnation {
		// An empty thread that someone abandoned goes with its lease.
		if err = dst.Release(ctx, l); err == nil {
			row, err = dst.Claim(ctx, l, copyLease, true)
		}
	}
	if err != nil {
		return err
	}
	if row.Last != to.Last || row.Incarnation != from.Incarnation {
		return ErrBusy
	}
	w := Write{Seq: max(from.First, to.Last+1), Summary: &from.Summary, Release: true}
	if from.Base >= w.Seq {
		// An earlier Base may be a record that became a snapshot in the source alone.
		w.Base = from.Base
	}
	w.Records = from.records[w.Seq-from.First:]
	if len(row.Inbox) > 0 {
		// An earlier copy's mail gives way to today's, which may use the same IDs.
		var stale Write
		for _, m := range row.Inbox {
			stale.Ack = append(stale.Ack, m.ID)
		}
		if err := dst.Append(ctx, l, stale); err != nil {
			return err
		}
	}
	if _, err := postMissing(ctx, dst, from.Thread, nil); err != nil {
		return err
	}
	return dst.Append(ctx, l, w)
}

// postMissing posts those of t's messages that are not among the present ones.
func postMissing(ctx context.Context, dst Store, t Thread, present []Message) (posted bool, err error) {
	for _, m := range t.Inbox {
		if slices.ContainsFunc(present, func(p Message) bool { return p.ID == m.ID }) {
			continue
		}
		m.Urgent = true
		_, err := dst.Post(ctx, m)
		if errors.Is(err, ErrConflict) && t.Last > 0 {
			// The thread has changed its graph or owner while mail was waiting.
			m.Graph, m.Owner = "", ""
			_, err = dst.Post(ctx, m)
		}
		if err != nil {
			return false, err
		}
		posted = true
	}
	return posted, nil
}
