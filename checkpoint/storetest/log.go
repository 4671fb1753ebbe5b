package storetest

import (
	"bytes"
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

var logChecks = []check{
	{"ReadSelectsARange", func(ctx context.Context, s *subject) {
		l := s.start("t", "a", "b")
		s.start("u", "other")
		s.append(l, write(3, "c"))
		s.append(l, write(4, "d"))
		s.Equal([]int64{1, 1, 4}, s.bounds("t"))
		s.log("t", 0, 0, 1, "a", "b", "c", "d")
		s.log("t", 2, 3, 2, "b", "c")
		s.log("t", 0, 1, 1, "a")
		s.log("t", 4, 1<<62, 4, "d")
		s.log("t", 5, 0, 0)
		s.log("t", 3, 2, 0)
		s.log("t", 1<<32+1, 0, 0)
	}},
	{"RecordsAreOpaque", func(ctx context.Context, s *subject) {
		records := []string{"", "\x00", "\xff\xfe'\"\\", "null", "12", string(bytes.Repeat([]byte{0, 1, 200}, 100_000))}
		l := s.start("t", records...)
		s.append(l, checkpoint.Write{Seq: 7, Records: [][]byte{nil}})
		s.log("t", 0, 0, 1, append(records, "")...)
	}},
	{"LongWriteKeepsItsOrder", func(ctx context.Context, s *subject) {
		var records []string
		for i := range 10_000 {
			records = append(records, strconv.Itoa(i))
		}
		l := s.start("t", records...)
		s.log("t", 0, 0, 1, records...)
		s.NoError(s.Compact(ctx, "t", l.Token, checkpoint.Record{Seq: 9_999, Data: []byte("all")}))
		s.log("t", 1, 0, 9_999, "all", "9999")
	}},
	{"LargestRecordFits", func(ctx context.Context, s *subject) {
		if testing.Short() {
			s.t.Skip("writes 64 MB")
		}
		data := bytes.Repeat([]byte("0123456789abcdef"), (checkpoint.MaxRecord-checkpoint.Headroom)/16)
		s.append(s.start("t"), checkpoint.Write{Seq: 1, Records: [][]byte{data}})
		records, err := s.Read(ctx, "t", 0, 0)
		s.NoError(err)
		s.True(len(records) == 1 && bytes.Equal(data, records[0].Data))
	}},
	{"OnlyTheNextSeqIsAccepted", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		s.append(l, write(2, "b"))
		s.post(letter("t", "m"))
		before := s.row("t")
		for _, w := range []checkpoint.Write{
			write(4, "gap"), write(1, "a"), write(2, "other"), write(2, "b", "c"), releasing(write(2, "b")),
			{Seq: 9, Records: [][]byte{{1}}, Base: 2, Summary: &checkpoint.Summary{Status: "s"}, Ack: []string{"m"}, Release: true},
		} {
			s.ErrorIs(s.Append(ctx, l, w), checkpoint.ErrConflict, "%+v", w)
		}
		s.Equal(before, s.row("t"))
		s.log("t", 0, 0, 1, "a", "b")
		s.mails(allMail, "m")
	}},
	{"RepeatedAppendChangesNothing", func(_ context.Context, s *subject) {
		l := s.start("t")
		for _, w := range []checkpoint.Write{
			summarized(write(1, "a", "b"), checkpoint.Summary{Status: "running"}),
			write(3, "c"),
			releasing(summarized(write(4, "d"), checkpoint.Summary{Status: "done"})),
		} {
			s.append(l, w)
			s.post(letter("t", "m"))
			before := s.row("t")
			tick()
			s.append(l, w)
			s.Equal(before, s.row("t"))
		}
		s.log("t", 0, 0, 1, "a", "b", "c", "d")
		s.lost(l, 5)
	}},
	{"RepeatedReleaseSparesTheNextHolder", func(ctx context.Context, s *subject) {
		l, w := s.start("t"), releasing(write(1, "a"))
		s.append(l, w)
		heir := s.start("t")
		s.ErrorIs(s.Append(ctx, heir, w), checkpoint.ErrConflict, "another holder's append is no repeat")
		s.append(heir, write(2, "b"))
		s.append(l, w)
		s.True(s.row("t").Held)
		s.log("t", 0, 0, 1, "a", "b")
	}},
	{"RepeatSurvivesCompaction", func(ctx context.Context, s *subject) {
		l := s.start("t", "a", "b")
		s.NoError(s.Compact(ctx, "t", l.Token, checkpoint.Record{Seq: 2, Data: []byte("ab")}))
		s.append(l, write(1, "a", "b"))
		s.log("t", 1, 0, 2, "ab")
	}},
	{"FirstWriteMayStartLater", func(ctx context.Context, s *subject) {
		l := s.start("t")
		s.append(l, write(checkpoint.MaxSeq-1, "a"))
		s.append(l, write(checkpoint.MaxSeq, "b"))
		s.Equal([]int64{checkpoint.MaxSeq - 1, checkpoint.MaxSeq - 1, checkpoint.MaxSeq}, s.bounds("t"))
		s.log("t", 1, 0, checkpoint.MaxSeq-1, "a", "b")
		s.start("u", "c")
		s.log("u", 0, 0, 1, "c")
	}},
	{"LoadingStartsAtBase", func(ctx context.Context, s *subject) {
		l, w := s.start("t", "a"), write(2, "b", "c")
		w.Base = 2
		s.append(l, w)
		s.append(l, write(4, "d"))
		s.Equal([]int64{1, 2, 4}, s.bounds("t"))
		s.log("t", 0, 0, 2, "b", "c", "d")
		s.log("t", 1, 2, 1, "a", "b")
		s.log("t", 0, 1, 0)
	}},
	{"SummaryIsReplacedWhole", func(ctx context.Context, s *subject) {
		wake := time.Date(2300, 1, 2, 3, 4, 5, 678_901_999, time.FixedZone("", 3600))
		summary := checkpoint.Summary{Graph: "g", Status: "s", Labels: map[string]string{"a": "1", "b": ""}, Wake: wake}
		l := s.start("t")
		tick()
		s.append(l, summarized(write(1, "a"), summary))
		first := s.row("t")
		summary.Wake = wake.Truncate(time.Microsecond).UTC()
		s.Equal(summary, first.Summary)
		s.True(first.Updated.After(first.Created))

		tick()
		s.append(l, write(2, "b"))
		s.NoError(s.Renew(ctx, l, long))
		first.Last = 2
		s.Equal(first, s.row("t"))

		s.append(l, summarized(write(3, "c"), checkpoint.Summary{Status: "done", Labels: map[string]string{}}))
		last := s.row("t")
		s.Equal(checkpoint.Summary{Status: "done"}, last.Summary)
		s.True(last.Updated.After(first.Updated))
		s.Equal(first.Created, last.Created)
	}},
	{"CompactReplacesThePrefix", func(ctx context.Context, s *subject) {
		l := s.start("t", "a", "b", "c", "d")
		compact := func(incarnation string, seq int64, data string) error {
			return s.Compact(ctx, "t", incarnation, checkpoint.Record{Seq: seq, Data: []byte(data)})
		}
		s.ErrorIs(compact("another", 2, "x"), checkpoint.ErrNotFound)
		s.ErrorIs(compact(l.Token, 5, "x"), checkpoint.ErrConflict)
		s.NoError(compact(l.Token, 2, "ab"))
		s.NoError(compact(l.Token, 2, "AB"))
		s.ErrorIs(compact(l.Token, 1, "x"), checkpoint.ErrConflict)
		s.Equal([]int64{2, 2, 4}, s.bounds("t"))
		s.log("t", 1, 0, 2, "AB", "c", "d")

		w := write(5, "e")
		w.Base = 5
		s.append(l, w)
		s.NoError(compact(l.Token, 3, "abc"))
		s.Equal([]int64{3, 5, 5}, s.bounds("t"), "Base is never lowered")
		s.NoError(compact(l.Token, 5, "abcde"))

		w = write(6, "f")
		w.Base = 4
		s.append(l, w)
		s.Equal([]int64{5, 5, 6}, s.bounds("t"), "Base is never below First")
		s.log("t", 1, 0, 5, "abcde", "f")
	}},
	{"EmptyThreadCannotBeCompacted", func(ctx context.Context, s *subject) {
		l := s.start("t")
		s.ErrorIs(s.Compact(ctx, "t", l.Token, checkpoint.Record{}), checkpoint.ErrConflict)
		s.ErrorIs(s.Compact(ctx, "t", l.Token, checkpoint.Record{Seq: 1}), checkpoint.ErrConflict)
	}},
}
