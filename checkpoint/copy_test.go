package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

// hooked runs a function before each call of some methods.
type hooked struct {
	checkpoint.Store
	list, read, mail func()
	append           func() error
}

func (h hooked) List(ctx context.Context, q checkpoint.Query) ([]checkpoint.Thread, error) {
	if h.list != nil && q.After.ID != "" {
		h.list()
	}
	return h.Store.List(ctx, q)
}

func (h hooked) Read(ctx context.Context, thread string, from, to int64) ([]checkpoint.Record, error) {
	if h.read != nil {
		h.read()
	}
	return h.Store.Read(ctx, thread, from, to)
}

func (h hooked) Mail(ctx context.Context, q checkpoint.MailQuery) ([]checkpoint.Message, error) {
	if h.mail != nil && len(q.Threads) > 0 {
		h.mail()
	}
	return h.Store.Mail(ctx, q)
}

func (h hooked) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	return h.append()
}

func requireCopy(t *testing.T, dst, src checkpoint.Store, want checkpoint.CopyReport) {
	t.Helper()
	var last checkpoint.CopyReport
	report, err := checkpoint.Copy(t.Context(), dst, src, checkpoint.CopyOptions{Progress: func(r checkpoint.CopyReport) { last = r }})
	if want.Conflicts > 0 {
		require.ErrorIs(t, err, checkpoint.ErrConflict)
	} else {
		require.NoError(t, err)
	}
	require.Equal(t, want, report)
	require.Equal(t, want, last)
}

func put(t *testing.T, s checkpoint.Store, key, value string, ttl time.Duration) {
	_, err := s.Put(t.Context(), checkpoint.Item{Key: key, Value: []byte(value)}, ttl)
	require.NoError(t, err)
}

func TestCopyCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, src, dst := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory()
		for i := range 100 {
			put(t, src, fmt.Sprint(i), "v", time.Hour)
		}
		time.Sleep(time.Minute)
		row := add(t, src, "t", "a", "b")
		requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1, Items: 100})
		requireCopy(t, dst, src, checkpoint.CopyReport{Unchanged: 101})
		requireCopy(t, src, src, checkpoint.CopyReport{Unchanged: 101})
		it, err := dst.Get(ctx, "7")
		require.NoError(t, err)
		require.Equal(t, 59*time.Minute, time.Until(it.Expires))

		require.NoError(t, errorOf(src.Post(ctx, letter("t", "mail"))))
		requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1, Unchanged: 100})
		add(t, src, "t", "c")
		require.NoError(t, src.Compact(ctx, "t", row.Incarnation, checkpoint.Record{Seq: 2, Data: []byte("ab")}))
		requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1, Unchanged: 100})

		copied := add(t, dst, "t", "d")
		require.Equal(t, []string{"a", "b", "c", "d"}, logOf(t, dst, "t"))
		require.EqualValues(t, 1, copied.Base, "record 2 is a snapshot in the source alone")
		require.Equal(t, row.Incarnation, copied.Incarnation)
		require.Equal(t, "c", copied.Status)
		require.Len(t, copied.Inbox, 1)
		requireCopy(t, dst, src, checkpoint.CopyReport{Unchanged: 101})
	})
}

func TestCopyOverwritesNothing(t *testing.T) {
	src, dst := checkpoint.NewMemory(), checkpoint.NewMemory()
	add(t, src, "forked", "a")
	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1})
	add(t, src, "forked", "ours", "same", "more")
	add(t, dst, "forked", "theirs", "same")
	add(t, src, "namesake", "a", "b")
	add(t, dst, "namesake", "a")
	put(t, src, "k", "ours", 0)
	put(t, dst, "k", "theirs", 0)
	add(t, src, "fine", "a")

	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1, Conflicts: 3})
	require.Equal(t, []string{"a", "theirs", "same"}, logOf(t, dst, "forked"))
	require.Equal(t, []string{"a"}, logOf(t, dst, "namesake"))
}

func TestCopyNamesAThreadThatTheSourceHasSinceDeleted(t *testing.T) {
	for name, share := range map[string]func(checkpoint.Store){
		"beside a thread": func(s checkpoint.Store) { add(t, s, "kept", "a") },
		"beside an item":  func(s checkpoint.Store) { put(t, s, "kept", "v", 0) },
	} {
		ctx, src, dst := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory()
		share(src)
		add(t, src, "gone", "a")
		_, err := checkpoint.Copy(ctx, dst, src, checkpoint.CopyOptions{})
		require.NoError(t, err)
		l := checkpoint.Lease{Thread: "gone", Token: "deleter"}
		_, err = src.Claim(ctx, l, time.Hour, false)
		require.NoError(t, err)
		require.NoError(t, src.Delete(ctx, l))

		_, err = checkpoint.Copy(ctx, dst, src, checkpoint.CopyOptions{})
		require.ErrorContains(t, err, `thread "gone" is only in the destination`, name)
		requireCopy(t, dst, src, checkpoint.CopyReport{Unchanged: 1, Conflicts: 1})
		require.Equal(t, []string{"a"}, logOf(t, dst, "gone"))
	}
}

func TestCopyMergesStoresThatHaveNothingInCommon(t *testing.T) {
	src, dst := checkpoint.NewMemory(), checkpoint.NewMemory()
	add(t, src, "ours", "a")
	add(t, dst, "theirs", "a")
	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1})
}

func TestCopyStartsAgainAfterAFailure(t *testing.T) {
	ctx, src, dst, failure := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory(), errors.New("failure")
	add(t, src, "t", "a")
	require.NoError(t, errorOf(src.Post(ctx, letter("t", "mail"))))
	_, err := checkpoint.Copy(ctx, hooked{Store: dst, append: func() error { return failure }}, src, checkpoint.CopyOptions{})
	require.ErrorIs(t, err, failure)
	_, err = dst.Claim(ctx, checkpoint.Lease{Thread: "t", Token: "abandoned"}, time.Nanosecond, true)
	require.NoError(t, err)

	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1})
	require.Len(t, add(t, dst, "t", "b").Inbox, 1)
}

func TestCopyOfADrivenThreadIsFromOneMoment(t *testing.T) {
	src, dst := checkpoint.NewMemory(), checkpoint.NewMemory()
	row, reads := add(t, src, "t", "a", "b"), 0
	requireCopy(t, dst, hooked{Store: src, read: func() {
		reads++
		add(t, src, "t", fmt.Sprint(reads))
		if reads == 1 {
			require.NoError(t, src.Compact(t.Context(), "t", row.Incarnation, checkpoint.Record{Seq: 2, Data: []byte("ab")}))
		}
	}}, checkpoint.CopyReport{Threads: 1})
	require.Equal(t, []string{"ab", "1"}, logOf(t, dst, "t"))
	require.Equal(t, "1", add(t, dst, "t", "next").Status)
}

func TestCopyMissesNoThreadThatMovesInTheListing(t *testing.T) {
	src := checkpoint.NewMemory()
	for i := range 600 {
		add(t, src, fmt.Sprint(i), "a")
	}
	moving := hooked{Store: src, list: sync.OnceFunc(func() { add(t, src, "0", "b") })}
	requireCopy(t, checkpoint.NewMemory(), moving, checkpoint.CopyReport{Threads: 600})
}

func TestCopyOfChosenThreads(t *testing.T) {
	src, dst := checkpoint.NewMemory(), checkpoint.NewMemory()
	add(t, src, "t", "a")
	add(t, src, "u", "a")
	put(t, src, "k", "v", 0)
	report, err := checkpoint.Copy(t.Context(), dst, src, checkpoint.CopyOptions{Threads: []string{"t", "t"}})
	require.NoError(t, err)
	require.Equal(t, checkpoint.CopyReport{Threads: 1}, report)
	_, err = checkpoint.Copy(t.Context(), dst, src, checkpoint.CopyOptions{Threads: []string{"typo"}})
	require.ErrorIs(t, err, checkpoint.ErrNotFound)
}

func TestCopyCarriesEveryMailboxInOrder(t *testing.T) {
	src, dst := checkpoint.NewMemory(), checkpoint.NewMemory()
	post(t, src, checkpoint.Message{Thread: "t", ID: "early", Wake: checkpoint.Never()})
	add(t, src, "t", "a")
	for i := range checkpoint.MaxInbox + 1 {
		post(t, src, checkpoint.Message{Thread: "t", ID: fmt.Sprint(i), Urgent: true})
	}
	for i := range 100 {
		id := fmt.Sprint("unborn", i)
		post(t, src, letter(id, "z"), checkpoint.Message{Thread: id, ID: "a", Graph: "g", Owner: "ann", Opens: true})
	}
	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 101})
	require.Equal(t, mailOf(t, src), mailOf(t, dst))
	requireCopy(t, dst, src, checkpoint.CopyReport{Unchanged: 101})
}

func TestCopyHasAMessageInTheMailboxOrTheLogButNotBoth(t *testing.T) {
	ctx, src, dst := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory()
	post(t, src, letter("t", "applied"), letter("t", "waiting"))
	requireCopy(t, dst, src, checkpoint.CopyReport{Threads: 1})
	l := checkpoint.Lease{Thread: "t", Token: "driver"}
	require.NoError(t, errorOf(src.Claim(ctx, l, time.Hour, true)))
	apply := sync.OnceFunc(func() {
		require.NoError(t, src.Append(ctx, l, checkpoint.Write{Seq: 1, Records: [][]byte{[]byte("applied")}, Ack: []string{"applied"}}))
	})
	_, err := checkpoint.Copy(ctx, dst, hooked{Store: src, mail: apply}, checkpoint.CopyOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"applied"}, logOf(t, dst, "t"))
	require.Equal(t, mailOf(t, src), mailOf(t, dst))
}
