package storetest

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

type (
	message = checkpoint.Message
	wakes   = map[string]time.Time
)

func letter(thread, id string) message { return message{Thread: thread, ID: id, Body: []byte(id)} }

func ownedBy(owner string) labels { return labels{checkpoint.OwnerLabel: owner} }

// normalized makes empty bodies nil, as a store may return either.
func normalized(mail ...message) []message {
	for i, m := range mail {
		if len(m.Body) == 0 {
			mail[i].Body = nil
		}
	}
	return mail
}

func (s *subject) post(m message) message {
	s.t.Helper()
	stored, err := s.Post(s.t.Context(), m)
	s.NoError(err)
	return normalized(stored)[0]
}

func (s *subject) mailbox(thread string) []message {
	s.t.Helper()
	mail, err := s.Mail(s.t.Context(), checkpoint.MailQuery{Threads: []string{thread}, Limit: 2 * checkpoint.MaxInbox})
	s.NoError(err)
	return normalized(mail...)
}

// mails checks that Mail returns the messages with these IDs, in this order.
func (s *subject) mails(q checkpoint.MailQuery, want ...string) {
	s.t.Helper()
	mail, err := s.Mail(s.t.Context(), q)
	s.NoError(err)
	var got []string
	for _, m := range mail {
		got = append(got, m.ID)
	}
	s.Equal(want, got, "%+v", q)
}

// fills checks the graph and owner that a message is stored with.
func (s *subject) fills(m message, graph, owner string) {
	s.t.Helper()
	stored := s.post(m)
	s.Equal([]string{graph, owner}, []string{stored.Graph, stored.Owner})
	s.Contains(s.mailbox(m.Thread), stored)
}

var allMail checkpoint.MailQuery

var mailChecks = []check{
	{"MessageIsReturnedAsStored", func(ctx context.Context, s *subject) {
		wake := time.Date(2100, 1, 2, 3, 4, 5, 6789, time.FixedZone("east", 3600))
		want := message{Thread: "t", ID: "m", Graph: "g", Owner: "ann", Opens: true, Urgent: true, Wake: wake, Body: []byte("\x00\xff")}
		got := s.post(want)
		s.Positive(got.Seq)
		s.WithinDuration(time.Now(), got.Posted, long)
		want.Urgent, want.Wake = false, wake.Truncate(time.Microsecond).UTC()
		want.Seq, want.Posted = got.Seq, got.Posted.Truncate(time.Microsecond).UTC()
		s.Equal(want, got)
		s.Equal([]message{want}, s.mailbox("t"))

		prompt := s.post(letter("t", "prompt"))
		s.Equal(prompt.Posted, prompt.Wake)
		s.ErrorIs(errorOf(s.Thread(ctx, "t")), checkpoint.ErrNotFound, "mail makes no thread")
		s.ErrorIs(errorOf(s.Claim(ctx, newLease("t"), long, false)), checkpoint.ErrNotFound)
		s.lists(checkpoint.Query{})
	}},
	{"ClaimAloneBringsTheMailbox", func(ctx context.Context, s *subject) {
		s.save("old", checkpoint.Summary{})
		bodies := []string{"a", "", "\x00\xff", noise(1, 1<<20)}
		for _, thread := range []string{"old", "new"} {
			for i, body := range bodies {
				s.post(message{Thread: thread, ID: strconv.Itoa(9 - i), Wake: checkpoint.Never().Add(-time.Duration(i) * long), Body: []byte(body)})
			}
			row, err := s.Claim(ctx, newLease(thread), long, true)
			s.NoError(err)
			s.Equal(s.mailbox(thread), normalized(row.Inbox...))
			s.Len(row.Inbox, len(bodies))
			var seq int64
			for i, m := range row.Inbox {
				s.Greater(m.Seq, seq)
				s.Equal(bodies[i], string(m.Body))
				seq = m.Seq
			}
			s.Empty(s.row(thread).Inbox)
		}
	}},
	{"RepeatedPostReturnsTheFirst", func(_ context.Context, s *subject) {
		first := s.post(letter("t", "m"))
		s.Equal(first, s.post(message{Thread: "t", ID: "m", Opens: true, Wake: past, Body: []byte("other")}))
		s.Equal([]message{first}, s.mailbox("t"))
		s.Equal("u", s.post(letter("u", "m")).Thread, "each mailbox has its own IDs")

		s.post(letter("t", "later"))
		s.append(s.start("t"), checkpoint.Write{Ack: []string{"m"}})
		s.post(letter("t", "m"))
		s.mails(checkpoint.MailQuery{Prefix: "t"}, "later", "m")
	}},
	{"RowGivesTheGraphAndOwner", func(ctx context.Context, s *subject) {
		s.save("t", checkpoint.Summary{Graph: "g", Labels: ownedBy("ann")})
		s.fills(letter("t", "bare"), "g", "ann")
		s.fills(message{Thread: "t", ID: "same", Graph: "g", Owner: "ann", Opens: true}, "g", "ann")
		s.save("unowned", checkpoint.Summary{Graph: "g"})
		for _, m := range []message{
			{Thread: "t", ID: "m", Graph: "h"}, {Thread: "t", ID: "m", Owner: "bo"},
			{Thread: "t", ID: "bare", Owner: "bo"}, {Thread: "unowned", ID: "m", Owner: "bo"},
		} {
			s.ErrorIs(errorOf(s.Post(ctx, m)), checkpoint.ErrConflict, "%+v", m)
		}
		s.mails(allMail, "bare", "same")
	}},
	{"FirstOpenerGivesThemUntilThereAreRecords", func(ctx context.Context, s *subject) {
		s.fills(message{Thread: "t", ID: "early", Graph: "x", Owner: "cy"}, "x", "cy")
		s.fills(letter("t", "bare"), "", "")
		s.fills(message{Thread: "t", ID: "opener", Graph: "g", Owner: "ann", Opens: true}, "g", "ann")
		l := s.start("t")
		s.fills(letter("t", "follower"), "g", "ann")
		rival := message{Thread: "t", ID: "rival", Graph: "h", Owner: "bo", Opens: true}
		s.ErrorIs(errorOf(s.Post(ctx, rival)), checkpoint.ErrConflict)

		s.append(l, checkpoint.Write{Ack: []string{"opener"}})
		s.fills(rival, "h", "bo")
		s.append(l, summarized(write(1, "a"), checkpoint.Summary{Graph: "i"}))
		s.fills(letter("t", "last"), "i", "")
	}},
	{"OneOfRacingOpenersWins", func(ctx context.Context, s *subject) {
		var winners atomic.Int64
		s.together(32, func(i int) error {
			name := strconv.Itoa(i)
			if _, err := s.Post(ctx, message{Thread: strconv.Itoa(i % 4), ID: name, Graph: "g", Owner: name, Opens: true}); err != nil {
				return expect(err, checkpoint.ErrConflict)
			}
			winners.Add(1)
			return nil
		})
		s.EqualValues(4, winners.Load())
	}},
	{"RacingRepeatsPostOnce", func(ctx context.Context, s *subject) {
		var got [16]message
		s.together(len(got), func(i int) (err error) {
			got[i], err = s.Post(ctx, message{Thread: "t", ID: "m", Body: []byte(strconv.Itoa(i))})
			return err
		})
		for _, m := range got {
			s.Equal([]message{m}, s.mailbox("t"))
		}
	}},
	{"FullMailboxTakesOnlyWhatIsUrgent", func(ctx context.Context, s *subject) {
		const posters = 8
		s.together(posters, func(i int) (err error) {
			for ; i < checkpoint.MaxInbox && err == nil; i += posters {
				_, err = s.Post(ctx, letter("t", strconv.Itoa(i)))
			}
			return err
		})
		s.ErrorIs(errorOf(s.Post(ctx, letter("t", "more"))), checkpoint.ErrInboxFull)
		s.post(letter("t", "0"))
		s.post(letter("u", "more"))
		s.post(message{Thread: "t", ID: "urgent", Urgent: true})
		s.Len(s.mailbox("t"), checkpoint.MaxInbox+1)

		s.append(s.start("t"), checkpoint.Write{Ack: []string{"0", "1"}})
		s.post(letter("t", "more"))
		s.ErrorIs(errorOf(s.Post(ctx, letter("t", "too many"))), checkpoint.ErrInboxFull)
	}},
	{"WriteAcknowledgesAndParksByID", func(_ context.Context, s *subject) {
		l := s.start("t", "a")
		kept, parked := s.post(letter("t", "kept")), s.post(letter("t", "parked"))
		s.post(letter("t", "done"))
		s.post(letter("t", "both"))
		other := s.post(letter("u", "done"))

		w := write(2, "b")
		w.Ack = []string{"done", "unknown", "both", "done"}
		w.Park = wakes{"parked": checkpoint.Never(), "both": past, "absent": past}
		s.append(l, w)
		parked.Wake = checkpoint.Never()
		s.Equal([]message{kept, parked}, s.mailbox("t"))
		s.Equal([]message{other}, s.mailbox("u"))

		s.post(letter("t", "done"))
		s.append(l, w)
		s.mails(checkpoint.MailQuery{Prefix: "t"}, "kept", "parked", "done") // A repeat acknowledges nothing.
	}},
	{"WriteWithNoRecordsLeavesTheLogAlone", func(ctx context.Context, s *subject) {
		l, last := s.start("t"), summarized(write(1, "a", "b"), checkpoint.Summary{Status: "old", Labels: labels{"k": "old"}})
		s.append(l, last)
		s.post(letter("t", "done"))
		s.post(letter("t", "parked"))
		s.append(l, checkpoint.Write{})
		s.append(l, checkpoint.Write{Ack: []string{"done"}, Park: wakes{"parked": checkpoint.Never()}})
		s.append(l, last)
		s.mails(allMail, "parked")
		s.mails(checkpoint.MailQuery{Due: true})

		before := s.row("t")
		tick()
		summary := checkpoint.Summary{Graph: "g", Status: "new", Labels: labels{"k": "new"}, Wake: past}
		w := checkpoint.Write{Summary: &summary, Release: true}
		s.append(l, w)
		s.Equal(summary, s.row("t").Summary)
		s.True(s.row("t").Updated.After(before.Updated))
		s.Equal([]int64{1, 1, 2}, s.bounds("t"))
		s.log("t", 0, 0, 1, "a", "b")
		s.lists(checkpoint.Query{Labels: labels{"k": "old"}})
		s.lists(checkpoint.Query{Labels: labels{"k": "new"}}, "t")
		s.lists(checkpoint.Query{Due: true}, "t")

		s.ErrorIs(s.Append(ctx, l, w), checkpoint.ErrLeaseLost)
		s.ErrorIs(s.Append(ctx, l, checkpoint.Write{Ack: []string{"parked"}}), checkpoint.ErrLeaseLost)
		s.mails(allMail, "parked")
	}},
	{"WriteWithNoRecordsMakesNoThread", func(ctx context.Context, s *subject) {
		s.post(letter("t", "done"))
		s.post(letter("t", "parked"))
		l := s.start("t")
		s.append(l, checkpoint.Write{Summary: &checkpoint.Summary{Graph: "g", Wake: past}, Ack: []string{"done"}})
		s.Zero(s.row("t").Summary)
		s.lists(checkpoint.Query{})
		s.append(l, checkpoint.Write{Park: wakes{"parked": checkpoint.Never()}, Release: true})
		s.ErrorIs(errorOf(s.Thread(ctx, "t")), checkpoint.ErrNotFound)
		s.mails(allMail, "parked")
		s.lists(checkpoint.Query{Due: true})
	}},
	{"DeleteLeavesTheMail", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		s.post(letter("t", "late"))
		s.NoError(s.Delete(ctx, l))
		s.mails(allMail, "late")
		s.lists(checkpoint.Query{Due: true}, "t")
	}},
	{"EveryFieldOfAQueryMustMatch", func(_ context.Context, s *subject) {
		s.start("a/1")
		for _, m := range []message{
			{Thread: "b", ID: "b", Owner: "ann"}, {Thread: "a/2", ID: "a2", Owner: "bo"},
			{Thread: "a/1", ID: "parked", Owner: "ann", Wake: checkpoint.Never()}, {Thread: "a/1", ID: "a1", Wake: past},
			{Thread: "a", ID: "a"}, {Thread: "B", ID: "B"}, {Thread: "é", ID: "é"},
		} {
			s.post(m)
		}
		s.mails(allMail, "B", "a", "parked", "a1", "a2", "b", "é")
		s.mails(checkpoint.MailQuery{Limit: 3}, "B", "a", "parked")
		s.mails(checkpoint.MailQuery{Threads: []string{"b", "none", "a/1", "b"}}, "parked", "a1", "b")
		s.mails(checkpoint.MailQuery{Threads: []string{"b", "a/1"}, Limit: 1}, "parked")
		s.mails(checkpoint.MailQuery{Prefix: "a/"}, "parked", "a1", "a2")
		s.mails(checkpoint.MailQuery{Owner: "ann"}, "parked", "b")
		s.mails(checkpoint.MailQuery{Prefix: "a", Due: true}, "a", "a1", "a2")
		s.mails(checkpoint.MailQuery{Owner: "ann", Due: true, Limit: 1}, "b")
		s.mails(checkpoint.MailQuery{Owner: "ann", Prefix: "b"}, "b")
		s.mails(checkpoint.MailQuery{Threads: []string{"B", "a/2", "b"}, Prefix: "a"}, "a2")
		s.mails(checkpoint.MailQuery{Threads: []string{"a/1", "a/2"}, Owner: "bo"}, "a2")
		s.mails(checkpoint.MailQuery{Prefix: "a/", AfterThread: "B", AfterSeq: 1 << 62}, "parked", "a1", "a2")
		s.mails(checkpoint.MailQuery{Prefix: "a/", AfterThread: "a/1", AfterSeq: 1<<63 - 1}, "a2")
		s.mails(checkpoint.MailQuery{Prefix: "a/", AfterThread: "b"})
		s.mails(checkpoint.MailQuery{AfterThread: "b"}, "b", "é")
	}},
	{"PagesCoverEveryMessageOnce", func(ctx context.Context, s *subject) {
		const each = 26
		threads := []string{"pB", "p_", "pa", "pa!", "pé"}
		s.together(len(threads), func(i int) (err error) {
			for n := 0; n < each && err == nil; n++ {
				_, err = s.Post(ctx, message{Thread: threads[i], ID: fmt.Sprint(threads[i], " ", n), Owner: "ann"})
			}
			return err
		})
		var want []string
		for i := range each * len(threads) {
			want = append(want, fmt.Sprint(threads[i/each], " ", i%each))
		}
		s.mails(allMail, want[:100]...)
		for _, q := range []checkpoint.MailQuery{{}, {Threads: threads}, {Prefix: "p"}, {Owner: "ann"}, {Due: true}} {
			q.Limit = 10
			for i := 0; i < len(want); i += q.Limit {
				s.mails(q, want[i:i+q.Limit]...)
				end := i + q.Limit - 1
				q.AfterThread, _, _ = strings.Cut(want[end], " ")
				q.AfterSeq = s.mailbox(q.AfterThread)[end%each].Seq
			}
			s.mails(q)
		}
	}},
	{"WatchTellsOfPostsAndReleases", func(ctx context.Context, s *subject) {
		notices := make(chan checkpoint.Notice, 1000)
		stop := s.Watch(func(n checkpoint.Notice) { notices <- n })
		defer stop()
		told := func(want checkpoint.Notice) {
			s.t.Helper()
			var got []checkpoint.Notice
			for len(notices) > 0 {
				got = append(got, <-notices)
			}
			s.Contains(got, want)
		}
		var stopped atomic.Int64
		s.Watch(func(n checkpoint.Notice) {
			if n.Thread != "" {
				stopped.Add(1)
			}
		})()

		s.post(letter("posted", "m"))
		told(checkpoint.Notice{Thread: "posted", Posted: true})
		s.NoError(s.Release(ctx, s.start("released", "a")))
		told(checkpoint.Notice{Thread: "released"})
		s.save("saved", checkpoint.Summary{})
		told(checkpoint.Notice{Thread: "saved"})
		s.NoError(s.Delete(ctx, s.start("deleted")))
		told(checkpoint.Notice{Thread: "deleted"})
		s.Zero(stopped.Load())
	}},
}
