package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

func newTake(limit int, graphs ...string) checkpoint.Take {
	return checkpoint.Take{Token: rand.Text(), TTL: long, Graphs: graphs, Limit: limit}
}

// ago returns times that have come, and that are later as n grows.
func ago(n int) time.Time { return past.Add(time.Duration(n) * time.Microsecond) }

// takes checks that Take claims these threads, in this order.
func (s *subject) takes(q checkpoint.Take, want ...string) checkpoint.Batch {
	s.t.Helper()
	batch, err := s.Take(s.t.Context(), q)
	s.NoError(err)
	var got []string
	for _, t := range batch.Threads {
		got = append(got, t.ID)
	}
	s.Equal(want, got, "%+v", q)
	return batch
}

var takeChecks = []check{
	{"LongestDueComesFirst", func(_ context.Context, s *subject) {
		s.save("fourth", checkpoint.Summary{Graph: "g", Wake: ago(4)})
		s.save("second", checkpoint.Summary{Graph: "h", Wake: ago(2)})
		s.save("first", checkpoint.Summary{Graph: "g", Wake: ago(6)})
		s.post(message{Thread: "first", ID: "a", Wake: ago(1)})
		s.post(message{Thread: "first", ID: "b", Wake: ago(1)})
		s.post(message{Thread: "third", ID: "a", Graph: "h", Wake: ago(3)})
		s.save("fifth", checkpoint.Summary{Graph: "g", Wake: checkpoint.Never()})
		s.post(letter("fifth", "a"))
		s.save("idle", checkpoint.Summary{Graph: "g"})
		s.save("foreign", checkpoint.Summary{Graph: "other", Wake: past})
		s.post(message{Thread: "foreign", ID: "a", Wake: past})

		s.lists(checkpoint.Query{Due: true}, "foreign", "first", "second", "third", "fourth", "fifth")
		s.lists(checkpoint.Query{Due: true, Graph: "g", Limit: 2}, "first", "fourth")
		s.takes(newTake(3, "g", "h", "g"), "first", "second", "third")
		s.takes(newTake(9, "h", "g"), "fourth", "fifth")
		s.takes(newTake(9, "g", "h"))
		s.lists(checkpoint.Query{Due: true}, "foreign")
	}},
	{"ThreadComesAsClaimWouldReturnIt", func(ctx context.Context, s *subject) {
		for _, thread := range []string{"long", "short"} {
			w := summarized(write(3, "a", "b", "c"), checkpoint.Summary{Graph: "g", Status: "s", Labels: labels{"k": "v"}, Wake: past})
			w.Base = 4
			for i := 0; thread == "long" && i < 500; i++ {
				w.Records = append(w.Records, make([]byte, 4096))
			}
			s.append(s.start(thread), releasing(w))
			s.post(message{Thread: thread, ID: "parked", Wake: checkpoint.Never(), Body: []byte("body")})
			s.post(letter(thread, "due"))
		}
		q := newTake(9, "g")
		for _, t := range s.takes(q, "long", "short").Threads {
			want := s.row(t.ID)
			s.True(want.Held)
			want.Inbox, want.Vacated = s.mailbox(t.ID), t.Vacated
			s.Equal(want, t.Thread)
			if t.Records != nil {
				records, err := s.Read(ctx, t.ID, 0, 0)
				s.NoError(err)
				s.Equal(records, t.Records)
			}
			s.ErrorIs(errorOf(s.Claim(ctx, newLease(t.ID), long, false)), checkpoint.ErrBusy)
			s.append(checkpoint.Lease{Thread: t.ID, Token: q.Token}, write(t.Last+1, "next"))
		}
	}},
	{"MailMakesAMissingThreadDue", func(ctx context.Context, s *subject) {
		m := s.post(message{Thread: "t", ID: "m", Graph: "g", Owner: "ann", Opens: true, Body: []byte("input")})
		rows, err := s.List(ctx, checkpoint.Query{Due: true})
		s.NoError(err)
		s.Equal([]checkpoint.Thread{{ID: "t", Summary: checkpoint.Summary{Graph: "g", Labels: ownedBy("ann")}}}, rows)
		s.lists(checkpoint.Query{Due: true, Labels: ownedBy("ann")}, "t")
		s.lists(checkpoint.Query{Due: true, Labels: ownedBy("bo")})
		s.lists(checkpoint.Query{Due: true, Status: "s"})
		s.takes(newTake(1, "h"))

		for range 2 {
			q := newTake(1, "g")
			t := s.takes(q, "t").Threads[0]
			s.Equal(checkpoint.Thread{ID: "t", Incarnation: q.Token, Created: t.Created, Updated: t.Created, Held: true, Inbox: []message{m}}, t.Thread)
			s.Empty(t.Records)
			s.takes(newTake(1, "g"))
			s.lists(checkpoint.Query{Due: true})
			s.NoError(s.Release(ctx, checkpoint.Lease{Thread: "t", Token: q.Token}))
		}
	}},
	{"MailWithNoGraphIsForAnyWorker", func(_ context.Context, s *subject) {
		s.post(message{Thread: "any", ID: "m", Wake: ago(2)})
		s.post(message{Thread: "ours", ID: "m", Graph: "g", Wake: ago(1)})
		s.lists(checkpoint.Query{Due: true, Graph: "g"}, "ours", "any")
		s.takes(newTake(9, "h"), "any")
	}},
	{"SkippedOwnersArePassedOver", func(_ context.Context, s *subject) {
		for i, owner := range []string{"ann", "", "bo"} {
			summary := checkpoint.Summary{Graph: "g", Wake: ago(i)}
			if owner != "" {
				summary.Labels = ownedBy(owner)
			}
			s.save("row:"+owner, summary)
			s.post(message{Thread: "mail:" + owner, ID: "m", Graph: "g", Owner: owner, Wake: ago(10 + i)})
		}
		q := newTake(2, "g")
		q.Skip = []string{"", "ann"}
		s.takes(q, "row:bo", "mail:bo")
		q.Skip = []string{"ann"}
		s.takes(q, "row:", "mail:")
		s.takes(q)
		s.takes(newTake(2, "g"), "row:ann", "mail:ann")
	}},
	{"HeldThreadIsDueWhenItsLeaseEnds", func(ctx context.Context, s *subject) {
		s.save("row", checkpoint.Summary{Graph: "g", Wake: past})
		s.post(message{Thread: "mail", ID: "m", Graph: "g"})
		s.post(message{Thread: "free", ID: "m", Graph: "g"})
		leases := []checkpoint.Lease{s.start("row"), s.start("mail")}
		s.takes(newTake(1, "g"), "free")
		for _, l := range leases {
			s.lapse(l)
			s.False(s.takes(newTake(9, "g"), l.Thread).Threads[0].Vacated, "its holder may be alive")
			s.ErrorIs(s.Renew(ctx, l, long), checkpoint.ErrLeaseLost)
		}
	}},
	{"ParkingMovesTheWake", func(_ context.Context, s *subject) {
		s.save("t", checkpoint.Summary{Graph: "g"})
		s.post(letter("t", "m"))
		s.append(s.start("t"), checkpoint.Write{Park: wakes{"m": checkpoint.Never()}, Release: true})
		s.takes(newTake(1, "g"))
		s.append(s.start("t"), checkpoint.Write{Park: wakes{"m": past}, Release: true})
		q := newTake(1, "g")
		s.takes(q, "t")
		s.append(checkpoint.Lease{Thread: "t", Token: q.Token}, checkpoint.Write{Ack: []string{"m"}, Release: true})
		s.takes(newTake(1, "g"))
	}},
	{"NextIsTheEarliestWakeToCome", func(_ context.Context, s *subject) {
		const day = 24 * time.Hour
		next := func(want time.Duration, due ...string) {
			s.t.Helper()
			s.InDelta(want, s.takes(newTake(9, "g", "h"), due...).Next, float64(long))
		}
		s.post(message{Thread: "parked", ID: "m", Graph: "g", Wake: checkpoint.Never()})
		s.save("foreign", checkpoint.Summary{Graph: "other", Wake: time.Now().Add(day)})
		s.Zero(s.takes(newTake(9, "g", "h")).Next)
		s.save("distant", checkpoint.Summary{Graph: "g", Wake: checkpoint.Never().Add(-day)})
		s.Greater(s.takes(newTake(9, "g")).Next, 365*day)
		s.save("sleeper", checkpoint.Summary{Graph: "g", Wake: time.Now().Add(4 * day)})
		next(4 * day)
		s.post(message{Thread: "delayed", ID: "m", Graph: "h", Wake: time.Now().Add(3 * day)})
		next(3 * day)
		s.post(message{Thread: "any", ID: "m", Wake: time.Now().Add(2 * day)})
		s.save("due", checkpoint.Summary{Graph: "g", Wake: past})
		next(2*day, "due")
	}},
	{"TakersGetDifferentThreads", func(ctx context.Context, s *subject) {
		var want []string
		for i := range 60 {
			id := fmt.Sprintf("%02d", i)
			if i%3 != 0 {
				s.save(id, checkpoint.Summary{Graph: "g", Wake: past})
			}
			if i%3 != 1 {
				s.post(message{Thread: id, ID: "m", Graph: "g"})
			}
			want = append(want, id)
		}
		var got [7][]string
		drain := func(i int) error {
			for {
				batch, err := s.Take(ctx, newTake(4, "g"))
				if err != nil || len(batch.Threads) == 0 {
					return err
				}
				for _, t := range batch.Threads {
					got[i] = append(got[i], t.ID)
				}
			}
		}
		s.together(len(got), drain)
		s.NoError(drain(0))
		s.Equal(want, slices.Sorted(slices.Values(slices.Concat(got[:]...))))
	}},
	{"EveryMessageIsAppliedOnceAndInOrder", func(ctx context.Context, s *subject) {
		const threads, each, workers = 4, 15, 3
		work := func() error {
			q := newTake(2, "g")
			batch, err := s.Take(ctx, q)
			for _, t := range batch.Threads {
				w := checkpoint.Write{Release: true}
				for _, m := range t.Inbox {
					w.Seq, w.Summary = t.Last+1, &checkpoint.Summary{Graph: "g"}
					w.Records, w.Ack = append(w.Records, m.Body), append(w.Ack, m.ID)
				}
				err = errors.Join(err, s.Append(ctx, checkpoint.Lease{Thread: t.ID, Token: q.Token}, w))
			}
			return err
		}
		var want []string
		for n := range each {
			want = append(want, strconv.Itoa(n))
		}
		var posting atomic.Int64
		posting.Store(threads)
		s.together(threads+workers, func(i int) (err error) {
			if i >= threads {
				for err == nil && posting.Load() > 0 {
					err = work()
					tick()
				}
				return err
			}
			defer posting.Add(-1)
			for n := 0; n < each && err == nil; n++ {
				_, err = s.Post(ctx, message{Thread: strconv.Itoa(i), ID: want[n], Graph: "g", Opens: true, Body: []byte(want[n])})
			}
			return err
		})
		for range threads {
			s.NoError(work())
		}
		s.mails(allMail)
		for i := range threads {
			s.log(strconv.Itoa(i), 1, 0, 1, want...)
		}
	}},
}
