package storetest

import (
	"context"
	"strconv"

	"github.com/belay-go/belay/checkpoint"
)

var inboxChecks = []check{
	{"MessagesWaitUntilAcknowledged", func(ctx context.Context, s *subject) {
		s.save("t", checkpoint.Summary{})
		bodies := []string{"a", "", "\x00\xff", string(make([]byte, checkpoint.MaxKey-checkpoint.Headroom))}
		for _, body := range bodies {
			s.NoError(s.Post(ctx, "t", []byte(body)))
		}
		l := newLease("t")
		row, err := s.Claim(ctx, l, long, false)
		s.NoError(err)
		row.Vacated = false // which only Claim says
		s.Equal(s.row("t"), row)
		s.Len(row.Inbox, len(bodies))
		var id int64
		for i, m := range row.Inbox {
			s.Greater(m.ID, id)
			s.Equal(bodies[i], string(m.Body))
			id = m.ID
		}

		w := write(2, "b")
		w.Ack = row.Inbox[1].ID
		s.append(l, w)
		s.Equal(row.Inbox[2:], s.row("t").Inbox)
		s.lists(checkpoint.Query{Mail: true}, "t")

		w.Seq, w.Ack = 3, 1<<60
		s.append(l, w)
		s.Empty(s.row("t").Inbox)
		s.lists(checkpoint.Query{Mail: true})

		s.NoError(s.Post(ctx, "t", nil))
		s.append(l, w)
		s.Len(s.row("t").Inbox, 1, "a repeat acknowledges nothing")
		s.Greater(s.row("t").Inbox[0].ID, id, "IDs are not used again")
	}},
	{"FullInboxRefusesMore", func(ctx context.Context, s *subject) {
		l := s.start("t")
		for i := range checkpoint.MaxInbox {
			s.NoError(s.Post(ctx, "t", []byte(strconv.Itoa(i))))
		}
		s.ErrorIs(s.Post(ctx, "t", []byte("m")), checkpoint.ErrInboxFull)
		inbox := s.row("t").Inbox
		s.Len(inbox, checkpoint.MaxInbox)
		for i, m := range inbox {
			s.Equal(strconv.Itoa(i), string(m.Body))
		}
		w := write(1, "a")
		w.Ack = inbox[0].ID
		s.append(l, w)
		s.NoError(s.Post(ctx, "t", []byte("m")))
	}},
}
