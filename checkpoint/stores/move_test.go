package stores_test

import (
	"bytes"
	"crypto/rand"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/testserver"
)

// onEachKind runs a test with a function that names a new store of one kind.
func onEachKind(t *testing.T, test func(t *testing.T, newLocation func() string)) {
	t.Run("sqlite", func(t *testing.T) {
		test(t, func() string { return filepath.Join(t.TempDir(), "belay.db") })
	})
	t.Run("postgres", func(t *testing.T) {
		server := testserver.Postgres(t)
		test(t, func() string { return server.URL + "&password=hunter2&schema=" + rand.Text() })
	})
	t.Run("redis", func(t *testing.T) {
		server := testserver.Redis(t, "--requirepass", "hunter2")
		test(t, func() string { return "redis://:hunter2@" + server.Addr + "?name=" + rand.Text() })
	})
}

func errorOf[T any](_ T, err error) error { return err }

func withKey(t *testing.T, s checkpoint.Store, key byte) checkpoint.Store {
	s, err := checkpoint.Encrypt(s, bytes.Repeat([]byte{key}, 32))
	require.NoError(t, err)
	return s
}

func letter(thread, text string) checkpoint.Message {
	return checkpoint.Message{Thread: thread, ID: text, Body: []byte(text)}
}

// extend adds a record to the thread "t".
func extend(t *testing.T, s checkpoint.Store, record []byte) {
	t.Helper()
	l := checkpoint.Lease{Thread: "t", Token: rand.Text()}
	row, err := s.Claim(t.Context(), l, time.Hour, true)
	require.NoError(t, err)
	require.NoError(t, s.Append(t.Context(), l, checkpoint.Write{Seq: row.Last + 1, Records: [][]byte{record}, Summary: running, Release: true}))
}

func requireRefusesWrites(t *testing.T, s checkpoint.Store, want error, reason string) {
	t.Helper()
	ctx := t.Context()
	row, err := s.Thread(ctx, "t")
	require.NoError(t, err)
	for name, err := range map[string]error{
		"claim":           errorOf(s.Claim(ctx, checkpoint.Lease{Thread: "t", Token: "x"}, time.Hour, false)),
		"claim a new one": errorOf(s.Claim(ctx, checkpoint.Lease{Thread: "new", Token: "x"}, time.Hour, true)),
		"post":            errorOf(s.Post(ctx, letter("t", "refused"))),
		"compact":         s.Compact(ctx, "t", row.Incarnation, checkpoint.Record{Seq: 1}),
		"put":             errorOf(s.Put(ctx, checkpoint.Item{Key: "new"}, 0)),
		"remove":          s.Remove(ctx, "k", checkpoint.AnyVersion),
	} {
		require.ErrorIs(t, err, want, name)
		require.ErrorContains(t, err, reason, name)
		require.NotContains(t, err.Error(), "hunter2", name)
	}
}

func TestEncryptedStoreRefusesAProgramWithoutTheKey(t *testing.T) {
	onEachKind(t, func(t *testing.T, newLocation func() string) {
		location, due := newLocation(), checkpoint.Query{Due: true}
		polling, shared := open(t, location), open(t, location)
		require.NoError(t, errorOf(polling.List(t.Context(), due)))
		extend(t, withKey(t, shared, 1), []byte("a"))

		// Data that was encrypted by a release that kept no note of its keys.
		records, err := shared.Read(t.Context(), "t", 1, 1)
		require.NoError(t, err)
		unnoted := newLocation()
		extend(t, open(t, unnoted), records[0].Data)

		for _, keyless := range []checkpoint.Store{polling, shared, open(t, location), open(t, unnoted)} {
			requireRefusesWrites(t, keyless, checkpoint.ErrWrongKey, "checkpoint.Encrypt")
			require.ErrorIs(t, errorOf(keyless.List(t.Context(), due)), checkpoint.ErrWrongKey)
			requireRefusesWrites(t, withKey(t, keyless, 2), checkpoint.ErrWrongKey, "another key")
			extend(t, withKey(t, keyless, 1), []byte("b"))
		}
	})
}

func TestMovedStoreRefusesEveryProgramUntilTheMoveIsUndone(t *testing.T) {
	onEachKind(t, func(t *testing.T, newLocation func() string) {
		ctx, from, to := t.Context(), newLocation(), newLocation()
		worker, src, dst := open(t, from), open(t, from), open(t, to)
		extend(t, worker, []byte("a"))
		require.NoError(t, errorOf(worker.Post(ctx, letter("t", "mail"))))
		require.NoError(t, errorOf(worker.Put(ctx, checkpoint.Item{Key: "k", Value: []byte("v")}, time.Hour)))

		report, err := checkpoint.Move(ctx, dst, src, checkpoint.MoveOptions{Destination: to})
		require.NoError(t, err)
		require.Equal(t, checkpoint.CopyReport{Threads: 1, Items: 1}, report)
		for _, s := range []checkpoint.Store{worker, src, open(t, from)} {
			requireRefusesWrites(t, s, checkpoint.ErrMoved, "it was moved to ")
		}

		require.NoError(t, checkpoint.UndoMove(ctx, dst, src))
		requireRefusesWrites(t, open(t, to), checkpoint.ErrMoved, "undone")
		extend(t, worker, []byte("b"))

		again := newLocation()
		require.NoError(t, errorOf(checkpoint.Move(ctx, withKey(t, open(t, again), 1), src, checkpoint.MoveOptions{})))
		moved := withKey(t, open(t, again), 1)
		extend(t, moved, []byte("c"))
		records, err := moved.Read(ctx, "t", 0, 0)
		require.NoError(t, err)
		require.Equal(t, []checkpoint.Record{{Seq: 1, Data: []byte("a")}, {Seq: 2, Data: []byte("b")}, {Seq: 3, Data: []byte("c")}}, records)
	})
}
