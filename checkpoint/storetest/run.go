package storetest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

// Run runs the suite. It calls open for a new, empty store in each subtest, and
// closes the store afterwards.
func Run(t *testing.T, open func(t *testing.T) checkpoint.Store) {
	for _, group := range []struct {
		name   string
		checks []check
	}{
		{"Lease", leaseChecks},
		{"Log", logChecks},
		{"Mail", mailChecks},
		{"Take", takeChecks},
		{"List", listChecks},
		{"Items", itemChecks},
		{"Arguments", argumentChecks},
		{"Concurrency", concurrencyChecks},
		{"Seal", sealChecks},
	} {
		t.Run(group.name, func(t *testing.T) {
			for _, c := range group.checks {
				t.Run(c.name, func(t *testing.T) {
					store := open(t)
					t.Cleanup(func() { require.NoError(t, store.Close()) })
					c.run(t.Context(), &subject{Store: store, Assertions: require.New(t), t: t})
				})
			}
		})
	}
}

type check struct {
	name string
	run  func(context.Context, *subject)
}

// A lease or an item either outlives the test or is waited out, so that no
// check depends on how fast the machine is.
const (
	long  = time.Hour
	brief = time.Millisecond
)

// subject is the store under test, with shorthands that fail the test on error.
type subject struct {
	checkpoint.Store
	*require.Assertions
	t *testing.T
}

func newLease(thread string) checkpoint.Lease {
	return checkpoint.Lease{Thread: thread, Token: rand.Text()}
}

func write(seq int64, records ...string) checkpoint.Write {
	w := checkpoint.Write{Seq: seq}
	for _, r := range records {
		w.Records = append(w.Records, []byte(r))
	}
	return w
}

func releasing(w checkpoint.Write) checkpoint.Write {
	w.Release = true
	return w
}

func summarized(w checkpoint.Write, s checkpoint.Summary) checkpoint.Write {
	w.Summary = &s
	return w
}

// start claims a thread, and writes its first records, if any are given.
func (s *subject) start(thread string, records ...string) checkpoint.Lease {
	s.t.Helper()
	l := newLease(thread)
	_, err := s.Claim(s.t.Context(), l, long, true)
	s.NoError(err)
	if len(records) > 0 {
		s.append(l, write(1, records...))
	}
	return l
}

func (s *subject) append(l checkpoint.Lease, w checkpoint.Write) {
	s.t.Helper()
	s.NoError(s.Append(s.t.Context(), l, w))
}

// save adds a record and a summary to a thread, and leaves it released.
func (s *subject) save(thread string, summary checkpoint.Summary) {
	s.t.Helper()
	l := s.start(thread)
	s.append(l, releasing(summarized(write(s.row(thread).Last+1, "r"), summary)))
}

// lapse lets a lease run out.
func (s *subject) lapse(l checkpoint.Lease) {
	s.t.Helper()
	s.NoError(s.Renew(s.t.Context(), l, brief))
	s.await(func() bool { return !s.row(l.Thread).Held })
}

func (s *subject) await(done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(brief) {
		s.True(time.Now().Before(deadline), "a lifetime of %v has not ended after a minute", brief)
	}
}

// tick lets the store's clock move on, so that the next write has a later time.
func tick() { time.Sleep(2 * time.Millisecond) }

func (s *subject) row(thread string) checkpoint.Thread {
	s.t.Helper()
	row, err := s.Thread(s.t.Context(), thread)
	s.NoError(err)
	return row
}

// bounds returns a thread's First, Base and Last.
func (s *subject) bounds(thread string) []int64 {
	s.t.Helper()
	row := s.row(thread)
	return []int64{row.First, row.Base, row.Last}
}

// log checks that Read returns want, numbered from first.
func (s *subject) log(thread string, from, to, first int64, want ...string) {
	s.t.Helper()
	records, err := s.Read(s.t.Context(), thread, from, to)
	s.NoError(err)
	var got []string
	for i, r := range records {
		s.Equal(first+int64(i), r.Seq)
		got = append(got, string(r.Data))
	}
	s.Equal(want, got)
}

// lists checks that List returns these threads, in this order.
func (s *subject) lists(q checkpoint.Query, want ...string) {
	s.t.Helper()
	rows, err := s.List(s.t.Context(), q)
	s.NoError(err)
	var got []string
	for _, row := range rows {
		got = append(got, row.ID)
	}
	s.Equal(want, got, "%+v", q)
}

func errorOf[T any](_ T, err error) error { return err }

// lost checks that nothing can be done with a lease.
func (s *subject) lost(l checkpoint.Lease, next int64) {
	s.t.Helper()
	ctx := s.t.Context()
	s.ErrorIs(s.Append(ctx, l, write(next, "late")), checkpoint.ErrLeaseLost)
	s.ErrorIs(s.Append(ctx, l, releasing(summarized(write(next, "late", "r"), checkpoint.Summary{}))), checkpoint.ErrLeaseLost)
	s.ErrorIs(s.Append(ctx, l, checkpoint.Write{}), checkpoint.ErrLeaseLost)
	s.ErrorIs(s.Renew(ctx, l, long), checkpoint.ErrLeaseLost)
	s.ErrorIs(s.Release(ctx, l), checkpoint.ErrLeaseLost)
	s.ErrorIs(s.Delete(ctx, l), checkpoint.ErrLeaseLost)
}
