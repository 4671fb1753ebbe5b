package checkpoint_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

// watched runs a function before each write, which fails if the function does.
type watched struct {
	checkpoint.Store
	before func(method string) error
}

func (w watched) do(method string, write func() error) error {
	if err := w.before(method); err != nil {
		return err
	}
	return write()
}

func (w watched) Claim(ctx context.Context, l checkpoint.Lease, ttl time.Duration, create bool) (checkpoint.Thread, error) {
	if err := w.before("Claim"); err != nil {
		return checkpoint.Thread{}, err
	}
	return w.Store.Claim(ctx, l, ttl, create)
}

func (w watched) Put(ctx context.Context, it checkpoint.Item, ttl time.Duration) (int64, error) {
	if err := w.before("Put"); err != nil {
		return 0, err
	}
	return w.Store.Put(ctx, it, ttl)
}

func (w watched) Append(ctx context.Context, l checkpoint.Lease, write checkpoint.Write) error {
	return w.do("Append", func() error { return w.Store.Append(ctx, l, write) })
}

func (w watched) Release(ctx context.Context, l checkpoint.Lease) error {
	return w.do("Release", func() error { return w.Store.Release(ctx, l) })
}

func (w watched) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	if err := w.before("Post"); err != nil {
		return checkpoint.Message{}, err
	}
	return w.Store.Post(ctx, m)
}

func (w watched) Remove(ctx context.Context, key string, version int64) error {
	return w.do("Remove", func() error { return w.Store.Remove(ctx, key, version) })
}

func (w watched) SetSealed(ctx context.Context, sealed bool) error {
	return w.do("SetSealed", func() error { return w.Store.(checkpoint.Sealer).SetSealed(ctx, sealed) })
}

var errKilled = errors.New("killed")

// killedAfter lets so many writes through, and no more.
func killedAfter(writes int) func(string) error {
	var made atomic.Int64
	return func(string) error {
		if made.Add(1) > int64(writes) {
			return errKilled
		}
		return nil
	}
}

// beforeSealing runs f once, in the last moment in which s is not sealed.
func beforeSealing(s checkpoint.Store, f func()) checkpoint.Store {
	once := sync.OnceFunc(f)
	return watched{s, func(method string) error {
		if method == "SetSealed" {
			once()
		}
		return nil
	}}
}

func filled(t *testing.T, s checkpoint.Store) checkpoint.Store {
	add(t, s, "t", "a", "b")
	add(t, s, "u", "c")
	require.NoError(t, errorOf(s.Post(t.Context(), letter("t", "mail"))))
	post(t, s, letter("unborn", "mail"))
	put(t, s, "k", "v", 0)
	put(t, s, "brief", "v", time.Hour)
	return s
}

func requireFilledAndOpen(t *testing.T, s checkpoint.Store) {
	t.Helper()
	require.Equal(t, []string{"a", "b"}, logOf(t, s, "t"))
	require.Equal(t, []string{"c"}, logOf(t, s, "u"))
	items, err := s.Scan(t.Context(), "", "", 0)
	require.NoError(t, err)
	require.Len(t, items, 2)
	require.Len(t, mailOf(t, s), 2)
	require.Len(t, add(t, s, "t", "next").Inbox, 1)
}

func isOpen(t *testing.T, s checkpoint.Store) bool {
	t.Helper()
	_, err := s.List(t.Context(), checkpoint.Query{Due: true})
	if err != nil {
		require.ErrorIs(t, err, checkpoint.ErrMoved)
	}
	return err == nil
}

func move(t *testing.T, dst, src checkpoint.Store) error {
	return errorOf(checkpoint.Move(t.Context(), dst, src, checkpoint.MoveOptions{}))
}

func TestMoveThatIsKilledAtAnyWriteCanBeFinishedOrUndone(t *testing.T) {
	for _, undo := range []bool{false, true} {
		for writes := 0; ; writes++ {
			src, dst, kill := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory(), killedAfter(writes)
			err := move(t, watched{dst, kill}, watched{src, kill})
			if err == nil {
				require.Greater(t, writes, 10)
				break
			}
			require.ErrorIs(t, err, errKilled)
			require.Equal(t, writes == 0, isOpen(t, dst), "after %d writes", writes)

			live, dead := dst, src
			if undo && !isOpen(t, src) {
				require.NoError(t, checkpoint.UndoMove(t.Context(), dst, src))
				live, dead = src, dst
			} else {
				require.NoError(t, move(t, dst, src))
			}
			requireFilledAndOpen(t, live)
			require.False(t, isOpen(t, dead))
		}
	}
}

func TestUndoThatIsKilledAtAnyWriteCanBeFinished(t *testing.T) {
	for writes, err := 0, errKilled; err != nil; writes++ {
		src, dst, kill := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory(), killedAfter(writes)
		require.NoError(t, move(t, dst, src))
		err = checkpoint.UndoMove(t.Context(), watched{dst, kill}, watched{src, kill})
		require.False(t, isOpen(t, src) && isOpen(t, dst))

		require.NoError(t, checkpoint.UndoMove(t.Context(), dst, src))
		require.ErrorContains(t, tryPut(t, dst), "undone")
		require.ErrorIs(t, move(t, dst, src), checkpoint.ErrMoved)
		requireFilledAndOpen(t, src)
	}
}

func TestFinishedMoveCanBeRepeatedButNotSentElsewhere(t *testing.T) {
	src, dst, other := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory(), checkpoint.NewMemory()
	require.NoError(t, move(t, dst, src))
	remove(t, dst, "u")
	require.NoError(t, move(t, dst, src))
	require.ErrorIs(t, errorOf(dst.Thread(t.Context(), "u")), checkpoint.ErrNotFound, "nothing was copied again")

	require.ErrorIs(t, move(t, other, src), checkpoint.ErrMoved)
	require.ErrorIs(t, errorOf(checkpoint.Copy(t.Context(), other, src, checkpoint.CopyOptions{})), checkpoint.ErrMoved)
	require.ErrorIs(t, checkpoint.UndoMove(t.Context(), other, src), checkpoint.ErrConflict)
	require.NoError(t, move(t, other, dst), "a destination can move on")
	require.ErrorIs(t, checkpoint.UndoMove(t.Context(), dst, src), checkpoint.ErrConflict)
	require.False(t, isOpen(t, src))
}

func TestMoveThatCannotBeginClosesNothing(t *testing.T) {
	src, empty, secret := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory(), checkpoint.NewMemory()
	require.NoError(t, encrypt(t, secret, newKey).Remove(t.Context(), "k", checkpoint.AnyVersion))

	require.ErrorContains(t, move(t, filled(t, checkpoint.NewMemory()), src), "not empty")
	require.ErrorContains(t, move(t, src, src), "not empty")
	require.ErrorContains(t, move(t, empty, empty), "the same")
	require.ErrorContains(t, move(t, empty, checkpoint.Guard(hooked{Store: src})), "cannot be sealed")
	require.ErrorIs(t, move(t, secret, src), checkpoint.ErrWrongKey)
	require.ErrorIs(t, move(t, empty, encrypt(t, src, newKey)), checkpoint.ErrWrongKey)
	require.NoError(t, errorOf(src.Claim(t.Context(), checkpoint.Lease{Thread: "u", Token: "x"}, time.Hour, false)))
	err := move(t, empty, src)
	require.ErrorIs(t, err, checkpoint.ErrBusy)
	require.ErrorContains(t, err, `"u"`)

	requireFilledAndOpen(t, src)
	require.True(t, isOpen(t, empty))
	require.True(t, isOpen(t, encrypt(t, secret, newKey)))
}

func TestMoveTakesALateDriversLastWriteAndWaitsOutItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, src, dst := t.Context(), filled(t, checkpoint.NewMemory()), checkpoint.NewMemory()
		l := checkpoint.Lease{Thread: "u", Token: "late"}
		late := beforeSealing(src, func() {
			require.NoError(t, errorOf(checkpoint.Unguarded(src).Claim(ctx, l, time.Minute, false)))
			require.NoError(t, src.Append(ctx, l, checkpoint.Write{Seq: 2, Records: [][]byte{[]byte("intent")}}))
		})
		began := time.Now()
		require.NoError(t, move(t, dst, late))
		require.GreaterOrEqual(t, time.Since(began), time.Minute)
		require.Equal(t, []string{"c", "intent"}, logOf(t, dst, "u"))
		require.ErrorIs(t, src.Append(ctx, l, checkpoint.Write{Seq: 3, Records: [][]byte{{1}}}), checkpoint.ErrMoved)
	})
}

// faulty acknowledges writes that it does not make as they were given.
type faulty struct {
	checkpoint.Store
	fault string
}

func (f faulty) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	switch f.fault {
	case "record":
		w.Records = append([][]byte{[]byte("altered")}, w.Records[1:]...)
	case "summary":
		w.Summary = nil
	case "thread":
		return f.Release(ctx, l)
	}
	return f.Store.Append(ctx, l, w)
}

func (f faulty) Post(ctx context.Context, m checkpoint.Message) (checkpoint.Message, error) {
	switch {
	case f.fault == "mail" && m.Thread == "t", f.fault == "early mail" && m.Thread == "unborn":
		return m, nil
	case f.fault == "wake":
		m.Wake = checkpoint.Never()
	}
	return f.Store.Post(ctx, m)
}

func (f faulty) Put(ctx context.Context, it checkpoint.Item, ttl time.Duration) (int64, error) {
	if f.fault == "item" && it.Key == "brief" {
		return 1, nil
	}
	return f.Store.Put(ctx, it, ttl)
}

func TestCopyThatFailsVerificationIsNeverOpened(t *testing.T) {
	for _, fault := range []string{"record", "summary", "thread", "mail", "early mail", "wake", "item"} {
		src, dst := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory()
		err := move(t, faulty{dst, fault}, src)
		require.ErrorIs(t, err, checkpoint.ErrConflict, fault)
		require.ErrorContains(t, err, "verify")
		require.ErrorContains(t, tryPut(t, dst), "has not finished")

		require.NoError(t, checkpoint.UndoMove(t.Context(), dst, src))
		requireFilledAndOpen(t, src)
		require.False(t, isOpen(t, dst))
	}
}

func TestItemThatExpiresDuringAMoveIsNoDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory()
		time.Sleep(time.Hour - time.Second)
		require.NoError(t, move(t, faulty{dst, "item"}, src))
	})
}

func TestUndoRefusesADestinationThatWasUsed(t *testing.T) {
	for name, use := range map[string]func(checkpoint.Store){
		"driven":  func(s checkpoint.Store) { add(t, s, "t", "paid") },
		"begun":   func(s checkpoint.Store) { add(t, s, "new", "a") },
		"deleted": func(s checkpoint.Store) { remove(t, s, "t") },
		"put":     func(s checkpoint.Store) { put(t, s, "new", "v", time.Hour) },
	} {
		for _, atTheLastMoment := range []bool{false, true} {
			src, dst := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory()
			require.NoError(t, move(t, dst, src))
			if atTheLastMoment {
				unguarded := checkpoint.Unguarded(dst)
				dst = beforeSealing(dst, func() { use(unguarded) })
			} else {
				use(dst)
			}
			require.ErrorContains(t, checkpoint.UndoMove(t.Context(), dst, src), "has been used", name)
			require.NoError(t, tryPut(t, dst))
			require.False(t, isOpen(t, src))
		}
	}
}

func TestMoveStopsWhenItIsUndoneMeanwhile(t *testing.T) {
	src, dst := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory()
	undo := sync.OnceValue(func() error { return checkpoint.UndoMove(t.Context(), dst, src) })
	_, err := checkpoint.Move(t.Context(), dst, src, checkpoint.MoveOptions{Progress: func(checkpoint.CopyReport) { _ = undo() }})
	require.Error(t, err)
	require.NoError(t, undo())
	requireFilledAndOpen(t, src)
	require.False(t, isOpen(t, dst))
}

func TestMoveEncryptsKeepsAndRetiresKeys(t *testing.T) {
	plain, first, asItIs, rekeyed := filled(t, checkpoint.NewMemory()), checkpoint.NewMemory(), checkpoint.NewMemory(), checkpoint.NewMemory()
	require.NoError(t, move(t, encrypt(t, first, oldKey), plain))
	require.NoError(t, move(t, asItIs, first))
	require.ErrorIs(t, tryPut(t, encrypt(t, first, oldKey)), checkpoint.ErrMoved)
	require.ErrorIs(t, tryPut(t, asItIs), checkpoint.ErrWrongKey)

	require.NoError(t, move(t, encrypt(t, rekeyed, newKey), encrypt(t, asItIs, newKey, oldKey)))
	require.ErrorIs(t, tryPut(t, encrypt(t, rekeyed, oldKey)), checkpoint.ErrWrongKey)
	requireFilledAndOpen(t, encrypt(t, rekeyed, newKey))

	require.NoError(t, checkpoint.Unseal(t.Context(), asItIs))
	require.ErrorIs(t, tryPut(t, asItIs), checkpoint.ErrWrongKey)
	requireFilledAndOpen(t, encrypt(t, asItIs, oldKey))
}

func TestMovedStoreNamesItsDestinationWithoutCredentials(t *testing.T) {
	for location, want := range map[string]string{
		"/var/belay.db": "/var/belay.db",
		"postgres://me:hunter2@a:1,b:2/db?schema=s&password=hunter2": "postgres://a:1,b:2/db?schema=s",
		"redis://:hunter2@a/0?name=n":                                "redis://a/0?name=n",
		"redis://me:1/hunter2@a/0":                                   "another store",
		"host=a password=hunter2":                                    "another store",
		"me:hunter2@a":                                               "another store",
		"":                                                           "another store",
	} {
		src := checkpoint.NewMemory()
		require.NoError(t, errorOf(checkpoint.Move(t.Context(), checkpoint.NewMemory(), src, checkpoint.MoveOptions{Destination: location})))
		require.ErrorContains(t, tryPut(t, src), "moved to "+want+": use")
	}
}
