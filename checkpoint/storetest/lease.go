package storetest

import (
	"context"
	"math"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

var leaseChecks = []check{
	{"MissingThreadIsNotFound", func(ctx context.Context, s *subject) {
		s.ErrorIs(errorOf(s.Claim(ctx, newLease("t"), long, false)), checkpoint.ErrNotFound)
		s.ErrorIs(errorOf(s.Thread(ctx, "t")), checkpoint.ErrNotFound)
		s.ErrorIs(errorOf(s.Read(ctx, "t", 0, 0)), checkpoint.ErrNotFound)
		s.ErrorIs(s.Compact(ctx, "t", "i", checkpoint.Record{Seq: 1}), checkpoint.ErrNotFound)
		s.lost(newLease("t"), 1)
	}},
	{"ClaimMakesAnEmptyThread", func(ctx context.Context, s *subject) {
		l := newLease("t")
		row, err := s.Claim(ctx, l, long, true)
		s.NoError(err)
		s.WithinDuration(time.Now(), row.Created, long)
		s.Equal(row.Created.Truncate(time.Microsecond).UTC(), row.Created)
		row.Vacated = false // there was no holder, so a store may say either
		s.Equal(checkpoint.Thread{ID: "t", Incarnation: l.Token, Created: row.Created, Updated: row.Created, Held: true}, row)
		s.Equal(row, s.row("t"))
		s.log("t", 0, 0, 0)
	}},
	{"HeldThreadIsBusy", func(ctx context.Context, s *subject) {
		l, other := s.start("t", "a"), newLease("t")
		s.NoError(s.Renew(ctx, l, math.MaxInt64))
		s.ErrorIs(errorOf(s.Claim(ctx, other, long, true)), checkpoint.ErrBusy)
		s.ErrorIs(errorOf(s.Claim(ctx, other, long, false)), checkpoint.ErrBusy)
		s.lost(other, 2)
		s.append(l, write(2, "b"))
	}},
	{"RepeatedClaimSucceeds", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		row, err := s.Claim(ctx, l, long, true)
		s.NoError(err)
		s.Equal(s.row("t"), row)
		s.EqualValues(1, row.Last)
	}},
	{"ClaimRunsOut", func(ctx context.Context, s *subject) {
		s.NoError(errorOf(s.Claim(ctx, newLease("t"), time.Nanosecond, true)))
		s.await(func() bool { return !s.row("t").Held })
		s.NoError(errorOf(s.Claim(ctx, newLease("t"), long, false)))
	}},
	{"LapsedLeaseIsGoodUntilAnotherClaim", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		s.lapse(l)
		s.append(l, write(2, "b"))
		s.NoError(s.Renew(ctx, l, long))
		s.True(s.row("t").Held)
		s.ErrorIs(errorOf(s.Claim(ctx, newLease("t"), long, false)), checkpoint.ErrBusy)
	}},
	{"ReplacedHolderIsFencedOut", func(ctx context.Context, s *subject) {
		old := s.start("t", "a")
		s.lapse(old)
		heir := s.start("t")
		s.lost(old, 2)
		s.True(s.row("t").Held)
		s.append(heir, releasing(write(2, "b")))
		s.ErrorIs(s.Append(ctx, old, releasing(write(2, "b"))), checkpoint.ErrLeaseLost, "the same bytes are no repeat")
		s.lost(old, 3)
		s.log("t", 0, 0, 1, "a", "b")
		s.Equal(old.Token, s.row("t").Incarnation)
	}},
	{"ReleaseFreesTheThread", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		s.NoError(s.Release(ctx, l))
		s.False(s.row("t").Held)
		s.lost(l, 2)
		s.append(s.start("t"), write(2, "b"))
	}},
	{"ThreadIsNotVacatedWhileItsHolderMayBeAlive", func(ctx context.Context, s *subject) {
		s.save("t", checkpoint.Summary{})
		s.lapse(s.start("t"))
		heir := newLease("t")
		for range 2 { // the reply to the first may be lost
			row, err := s.Claim(ctx, heir, long, false)
			s.NoError(err)
			s.False(row.Vacated, "the holder before is this process, and has not let go")
		}
	}},
	{"OnlyClaimSaysVacated", func(ctx context.Context, s *subject) {
		s.save("t", checkpoint.Summary{})
		s.False(s.row("t").Vacated)
		s.start("t")
		s.False(s.row("t").Vacated)
		rows, err := s.List(ctx, checkpoint.Query{})
		s.NoError(err)
		s.False(rows[0].Vacated)
	}},
	{"ReleaseRemovesAnEmptyThreadAndKeepsItsMail", func(ctx context.Context, s *subject) {
		l := s.start("t")
		s.post(letter("t", "m"))
		s.NoError(s.Release(ctx, l))
		s.ErrorIs(errorOf(s.Thread(ctx, "t")), checkpoint.ErrNotFound)
		s.start("t", "a")
		s.mails(allMail, "m")
	}},
	{"DeleteLeavesNothingBehind", func(ctx context.Context, s *subject) {
		s.start("before", "x")
		labels := map[string]string{"k": "v"}
		old := s.start("t")
		s.append(old, summarized(write(1, "a", "b"), checkpoint.Summary{Graph: "g", Status: "s", Labels: labels, Wake: past}))
		s.NoError(s.Delete(ctx, old))
		s.ErrorIs(errorOf(s.Thread(ctx, "t")), checkpoint.ErrNotFound)
		s.lost(old, 3)
		s.lists(checkpoint.Query{}, "before")

		l := s.start("t")
		s.append(l, releasing(write(1, "new")))
		s.lost(old, 2)
		s.log("t", 1, 9, 1, "new")
		s.log("before", 0, 0, 1, "x")
		row := s.row("t")
		s.Equal(l.Token, row.Incarnation)
		s.Zero(row.Summary)
		s.mails(allMail)
		for _, q := range []checkpoint.Query{{Graph: "g"}, {Status: "s"}, {Labels: labels}, {Due: true}} {
			s.lists(q)
		}
	}},
}
