package checkpoint_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

func errorOf[T any](_ T, err error) error { return err }

func tryPut(t *testing.T, s checkpoint.Store) error {
	return errorOf(s.Put(t.Context(), checkpoint.Item{Key: "tried", Version: checkpoint.AnyVersion}, 0))
}

func remove(t *testing.T, s checkpoint.Store, thread string) {
	t.Helper()
	l := checkpoint.Lease{Thread: thread, Token: "deleter"}
	require.NoError(t, errorOf(s.Claim(t.Context(), l, time.Hour, false)))
	require.NoError(t, s.Delete(t.Context(), l))
}

// withoutNote returns a store with an encrypted thread, "secret", that has no note of
// its keys, and then some newer plain threads.
func withoutNote(t *testing.T, plain int) checkpoint.Store {
	s, other := checkpoint.NewMemory(), checkpoint.NewMemory()
	add(t, encrypt(t, other, oldKey), "secret", "a")
	add(t, checkpoint.Unguarded(s), "secret", logOf(t, other, "secret")...)
	for i := range plain {
		add(t, checkpoint.Unguarded(s), fmt.Sprint("stray ", i), "a")
	}
	return s
}

func TestEmptiedStoreStaysEncrypted(t *testing.T) {
	s := checkpoint.NewMemory()
	add(t, encrypt(t, s, newKey), "t", "a")
	remove(t, encrypt(t, s, newKey), "t")
	reopened := checkpoint.Guard(checkpoint.Unguarded(s))
	require.ErrorContains(t, tryPut(t, reopened), "opened with no key")
	require.ErrorContains(t, tryPut(t, encrypt(t, reopened, oldKey)), "another key")

	copied := checkpoint.NewMemory()
	requireCopy(t, copied, reopened, checkpoint.CopyReport{})
	require.ErrorIs(t, tryPut(t, copied), checkpoint.ErrWrongKey)
}

func TestKeyDoesNotTakeOverAPlainStore(t *testing.T) {
	s := checkpoint.NewMemory()
	add(t, s, "t", "a")
	err := tryPut(t, encrypt(t, s, newKey))
	require.ErrorIs(t, err, checkpoint.ErrWrongKey)
	require.ErrorContains(t, err, "belay move --encrypt")
	require.NoError(t, tryPut(t, s))
}

func TestEachStepOfARotationIsAccepted(t *testing.T) {
	s := checkpoint.NewMemory()
	for _, keys := range [][][]byte{{oldKey}, {oldKey, newKey}, {oldKey}, {newKey, oldKey}, {oldKey, newKey}} {
		require.NoError(t, tryPut(t, encrypt(t, s, keys...)))
	}
}

func TestRunningProgramLearnsThatItsEmptiedStoreIsEncrypted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keyless := checkpoint.NewMemory()
		add(t, keyless, "t", "a")
		remove(t, keyless, "t")
		l := checkpoint.Lease{Thread: "begun", Token: "x"}
		require.NoError(t, errorOf(keyless.Claim(t.Context(), l, time.Hour, true)))

		require.NoError(t, tryPut(t, encrypt(t, checkpoint.Guard(checkpoint.Unguarded(keyless)), newKey)))
		time.Sleep(time.Second)
		require.ErrorIs(t, tryPut(t, keyless), checkpoint.ErrWrongKey)
		require.ErrorIs(t, keyless.Append(t.Context(), l, checkpoint.Write{Seq: 1, Records: [][]byte{{1}}}), checkpoint.ErrWrongKey)
	})
}

func TestKeyIsAcceptedBehindManyPlainThreads(t *testing.T) {
	s := withoutNote(t, 100)
	require.ErrorContains(t, tryPut(t, encrypt(t, s, newKey)), "another key")
	add(t, encrypt(t, s, oldKey), "secret", "b")
	require.ErrorIs(t, tryPut(t, s), checkpoint.ErrWrongKey)
}

func TestPlainThreadsCanBeTakenOutOfAnEncryptedStore(t *testing.T) {
	ctx, mixed, whole, plain := t.Context(), withoutNote(t, 2), checkpoint.NewMemory(), checkpoint.NewMemory()
	requireCopy(t, whole, mixed, checkpoint.CopyReport{Threads: 3})

	require.NoError(t, errorOf(checkpoint.Copy(ctx, plain, mixed, checkpoint.CopyOptions{Threads: []string{"stray 0"}})))
	add(t, plain, "stray 0", "b")
	remove(t, mixed, "stray 0")
	put(t, checkpoint.Unguarded(mixed), "stray", "v", 0)
	put(t, encrypt(t, mixed, oldKey), "secret", "v", 0)
	require.NoError(t, mixed.Remove(ctx, "stray", checkpoint.AnyVersion))
	require.ErrorIs(t, mixed.Remove(ctx, "secret", checkpoint.AnyVersion), checkpoint.ErrWrongKey)

	l := checkpoint.Lease{Thread: "stray 1", Token: "x"}
	require.NoError(t, errorOf(mixed.Claim(ctx, l, time.Hour, false)))
	require.ErrorIs(t, mixed.Append(ctx, l, checkpoint.Write{Seq: 2, Records: [][]byte{{1}}}), checkpoint.ErrWrongKey)
}

func TestCopyDoesNotMixPlainAndEncryptedData(t *testing.T) {
	ctx, plain, secret := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory()
	add(t, plain, "plain", "a")
	add(t, encrypt(t, secret, newKey), "secret", "a")
	require.ErrorContains(t, errorOf(checkpoint.Copy(ctx, secret, plain, checkpoint.CopyOptions{})), "opened with no key")
	require.ErrorContains(t, errorOf(checkpoint.Copy(ctx, plain, secret, checkpoint.CopyOptions{})), "not encrypted")
	twice := encrypt(t, checkpoint.NewMemory(), newKey)
	require.ErrorContains(t, errorOf(checkpoint.Copy(ctx, twice, secret, checkpoint.CopyOptions{})), "encrypted already")
	require.NoError(t, tryPut(t, plain))
}

func TestNotesTakeNoPlaceInAScan(t *testing.T) {
	inner := checkpoint.NewMemory()
	s := encrypt(t, inner, newKey)
	for _, key := range []string{"a", "c", "d"} {
		put(t, s, key, "v", 0)
	}
	for _, s := range []checkpoint.Store{s, inner, encrypt(t, checkpoint.Unguarded(inner), newKey)} {
		items, err := s.Scan(t.Context(), "", "", 2)
		require.NoError(t, err)
		require.Len(t, items, 2)
		require.Equal(t, "c", items[1].Key)
	}
}

// countingGets counts the reads of items, which is how a Guard reads a store's notes.
type countingGets struct {
	checkpoint.Store
	gets *int
}

func (c countingGets) Get(ctx context.Context, key string) (checkpoint.Item, error) {
	*c.gets++
	return c.Store.Get(ctx, key)
}

func TestAppendReadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gets int
		counted := func() checkpoint.Store {
			return checkpoint.Guard(countingGets{checkpoint.Unguarded(checkpoint.NewMemory()), &gets})
		}
		for _, s := range []checkpoint.Store{counted(), encrypt(t, counted(), newKey)} {
			add(t, s, "first", "a")
			add(t, s, "second", "a")
			gets = 0
			l := checkpoint.Lease{Thread: "t", Token: "x"}
			require.NoError(t, errorOf(s.Claim(t.Context(), l, time.Hour, true)))
			time.Sleep(time.Minute)
			require.NoError(t, s.Append(t.Context(), l, checkpoint.Write{Seq: 1, Records: [][]byte{{1}}}))
			require.Zero(t, gets)
		}
	})
}
