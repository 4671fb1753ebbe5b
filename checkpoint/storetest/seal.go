package storetest

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
)

// sealer skips the check for a store that has no seal, which is optional.
func (s *subject) sealer() checkpoint.Sealer {
	sealer, ok := s.Store.(checkpoint.Sealer)
	if !ok || errors.Is(sealer.SetSealed(s.t.Context(), false), checkpoint.ErrInvalid) {
		s.t.Skip("the store is not a checkpoint.Sealer")
	}
	return sealer
}

var sealChecks = []check{
	{"RefusesEveryWriteUntilItIsLifted", func(ctx context.Context, s *subject) {
		sealer := s.sealer()
		l := s.start("t", "a", "b")
		s.save("idle", checkpoint.Summary{Graph: "g", Wake: past})
		waiting := s.post(letter("t", "m"))
		s.NoError(errorOf(s.Put(ctx, checkpoint.Item{Key: "k"}, 0)))
		before := s.row("t")

		s.NoError(sealer.SetSealed(ctx, true))
		s.NoError(sealer.SetSealed(ctx, true))
		for name, err := range map[string]error{
			"claim":             errorOf(s.Claim(ctx, newLease("idle"), long, false)),
			"claim a new one":   errorOf(s.Claim(ctx, newLease("new"), long, true)),
			"renew":             s.Renew(ctx, l, long),
			"append":            s.Append(ctx, l, write(3, "c")),
			"append, and more":  s.Append(ctx, l, releasing(write(3, "c", "d"))),
			"post":              errorOf(s.Post(ctx, letter("t", "new"))),
			"post to a new one": errorOf(s.Post(ctx, letter("new", "new"))),
			"take":              errorOf(s.Take(ctx, newTake(1, "g"))),
			"acknowledge":       s.Append(ctx, l, checkpoint.Write{Ack: []string{"m"}}),
			"park":              s.Append(ctx, l, checkpoint.Write{Park: wakes{"m": past}}),
			"compact":           s.Compact(ctx, "t", before.Incarnation, checkpoint.Record{Seq: 2, Data: []byte("ab")}),
			"release":           s.Release(ctx, l),
			"delete":            s.Delete(ctx, l),
			"put":               errorOf(s.Put(ctx, checkpoint.Item{Key: "new"}, 0)),
			"remove":            s.Remove(ctx, "k", checkpoint.AnyVersion),
		} {
			s.ErrorIs(err, checkpoint.ErrMoved, name)
		}
		s.Equal(before, s.row("t"))
		s.Equal([]message{waiting}, s.mailbox("t"))
		s.log("t", 0, 0, 1, "a", "b")
		s.NoError(errorOf(s.Get(ctx, "k")))

		s.NoError(sealer.SetSealed(ctx, false))
		s.append(l, write(3, "c"))
	}},
	{"NoWriteLandsAfterIt", func(ctx context.Context, s *subject) {
		sealer := s.sealer()
		const threads = 4
		var writers errgroup.Group
		var written, seen [threads]int64
		started := make(chan struct{}, threads)
		for i := range threads {
			l := s.start(fmt.Sprint(i), "a")
			writers.Go(func() error {
				started <- struct{}{}
				for written[i] = 1; ; written[i]++ {
					if err := s.Append(ctx, l, write(written[i]+1, "a")); err != nil {
						return err
					}
				}
			})
		}
		for range threads {
			<-started
		}
		s.NoError(sealer.SetSealed(ctx, true))
		for i := range threads {
			seen[i] = s.row(fmt.Sprint(i)).Last
		}
		s.ErrorIs(writers.Wait(), checkpoint.ErrMoved)
		s.Equal(written, seen)
	}},
}
