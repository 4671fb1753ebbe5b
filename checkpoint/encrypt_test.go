package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/storetest"
)

var oldKey, newKey = bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)

func encrypt(t *testing.T, s checkpoint.Store, keys ...[]byte) checkpoint.Store {
	s, err := checkpoint.Encrypt(s, keys...)
	require.NoError(t, err)
	return s
}

// add appends records to a thread, making it if need be, and returns its row.
func add(t *testing.T, s checkpoint.Store, thread string, records ...string) checkpoint.Thread {
	t.Helper()
	l := checkpoint.Lease{Thread: thread, Token: rand.Text()}
	row, err := s.Claim(t.Context(), l, time.Hour, true)
	require.NoError(t, err)
	w := checkpoint.Write{Seq: row.Last + 1, Summary: &checkpoint.Summary{Status: records[len(records)-1][:1]}, Release: true}
	if w.Summary.Status >= "\x80" {
		w.Summary = nil
	}
	for _, r := range records {
		w.Records = append(w.Records, []byte(r))
	}
	require.NoError(t, s.Append(t.Context(), l, w))
	return row
}

func letter(thread, text string) checkpoint.Message {
	return checkpoint.Message{Thread: thread, ID: text, Body: []byte(text)}
}

func post(t *testing.T, s checkpoint.Store, mail ...checkpoint.Message) {
	t.Helper()
	for _, m := range mail {
		require.NoError(t, errorOf(s.Post(t.Context(), m)))
	}
}

// mailOf returns all of a store's mail, without what the store sets.
func mailOf(t *testing.T, s checkpoint.Store) []checkpoint.Message {
	t.Helper()
	mail, err := s.Mail(t.Context(), checkpoint.MailQuery{Limit: 1 << 20})
	require.NoError(t, err)
	for i := range mail {
		mail[i].Seq, mail[i].Posted = 0, time.Time{}
	}
	return mail
}

func logOf(t *testing.T, s checkpoint.Store, thread string) (log []string) {
	t.Helper()
	records, err := s.Read(t.Context(), thread, 1, 0)
	require.NoError(t, err)
	for _, r := range records {
		log = append(log, string(r.Data))
	}
	return log
}

func TestEncryptedConforms(t *testing.T) {
	storetest.Run(t, func(t *testing.T) checkpoint.Store { return encrypt(t, checkpoint.NewMemory(), newKey) })
}

func TestNoPlaintextReachesTheStore(t *testing.T) {
	ctx, inner := t.Context(), checkpoint.NewMemory()
	s := encrypt(t, inner, newKey)
	row := add(t, s, "t", "secret", "secret", "secret")
	require.NoError(t, s.Compact(ctx, "t", row.Incarnation, checkpoint.Record{Seq: 2, Data: []byte("secret")}))
	post(t, s, letter("t", "secret"), checkpoint.Message{Thread: "t", ID: "same", Body: []byte("secret")})
	_, err := s.Put(ctx, checkpoint.Item{Key: "k", Value: []byte("secret")}, 0)
	require.NoError(t, err)

	mail := mailOf(t, inner)
	it, err := inner.Get(ctx, "k")
	require.NoError(t, err)
	seen := map[string]bool{}
	for _, stored := range append(logOf(t, inner, "t"), string(mail[0].Body), string(mail[1].Body), string(it.Value)) {
		require.NotContains(t, stored, "secret")
		seen[stored] = true
	}
	require.Len(t, seen, 5, "equal values do not look equal")
}

func TestKeysRotate(t *testing.T) {
	ctx, inner := t.Context(), checkpoint.NewMemory()
	add(t, encrypt(t, inner, oldKey), "t", "old")
	both := encrypt(t, inner, newKey, oldKey)
	add(t, both, "t", "new")
	require.Equal(t, []string{"old", "new"}, logOf(t, both, "t"))
	for seq, key := range [][]byte{newKey, oldKey} {
		_, err := encrypt(t, inner, key).Read(ctx, "t", int64(seq+1), int64(seq+1))
		require.ErrorIs(t, err, checkpoint.ErrWrongKey)
	}

	fresh := encrypt(t, checkpoint.NewMemory(), newKey)
	_, err := checkpoint.Copy(ctx, fresh, both, checkpoint.CopyOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"old", "new"}, logOf(t, fresh, "t"))
}

func TestWrongKeyHarmsNothing(t *testing.T) {
	ctx, inner := t.Context(), checkpoint.Unguarded(checkpoint.NewMemory())
	right, wrong := encrypt(t, inner, newKey), encrypt(t, inner, oldKey)
	add(t, right, "t", "a")
	require.NoError(t, errorOf(right.Post(ctx, letter("t", "mail"))))
	require.ErrorIs(t, errorOf(wrong.Post(ctx, letter("t", "mail"))), checkpoint.ErrWrongKey)
	_, err := wrong.Claim(ctx, checkpoint.Lease{Thread: "t", Token: "wrong"}, time.Hour, false)
	require.ErrorIs(t, err, checkpoint.ErrWrongKey)
	require.NoError(t, errorOf(inner.Post(ctx, letter("t", "no key at all"))))
	inbox := add(t, right, "t", "b").Inbox
	require.Equal(t, [][]byte{[]byte("mail"), nil}, [][]byte{inbox[0].Body, inbox[1].Body})

	add(t, inner, "plain", "a")
	_, err = right.Read(ctx, "plain", 0, 0)
	require.ErrorContains(t, err, "not encrypted")
}

// eager returns the records of every thread that it takes.
type eager struct{ checkpoint.Store }

func (e eager) Take(ctx context.Context, q checkpoint.Take) (checkpoint.Batch, error) {
	batch, err := e.Store.Take(ctx, q)
	for i := 0; i < len(batch.Threads) && err == nil; i++ {
		batch.Threads[i].Records, err = e.Read(ctx, batch.Threads[i].ID, 0, 0)
	}
	return batch, err
}

func TestWhatCannotBeDecryptedHoldsUpNothingElse(t *testing.T) {
	ctx, inner := t.Context(), checkpoint.NewMemory()
	behind, ahead := encrypt(t, eager{inner}, oldKey), encrypt(t, inner, newKey, oldKey)
	add(t, behind, "a", "old")
	post(t, behind, letter("a", "old"))
	add(t, ahead, "b", "new")
	post(t, ahead, letter("b", "new"))
	sealed := mailOf(t, inner)[1].Body

	mail := mailOf(t, behind)
	require.Equal(t, [][]byte{[]byte("old"), sealed}, [][]byte{mail[0].Body, mail[1].Body})
	batch, err := behind.Take(ctx, checkpoint.Take{Token: "x", TTL: time.Hour, Graphs: []string{"g"}, Limit: 9})
	require.NoError(t, err)
	require.Equal(t, []checkpoint.Record{{Seq: 1, Data: []byte("old")}}, batch.Threads[0].Records)
	require.Equal(t, "old", string(batch.Threads[0].Inbox[0].Body))
	require.Nil(t, batch.Threads[1].Records)
	require.Equal(t, sealed, batch.Threads[1].Inbox[0].Body)

	post(t, ahead, letter("c", "new"))
	_, err = checkpoint.Copy(ctx, checkpoint.NewMemory(), behind, checkpoint.CopyOptions{Threads: []string{"c"}})
	require.ErrorIs(t, err, checkpoint.ErrWrongKey, "a copy would lose it for good")
}

func TestMailAloneMakesAStorePlainOrEncrypted(t *testing.T) {
	ctx, plain, inner := t.Context(), checkpoint.NewMemory(), checkpoint.NewMemory()
	post(t, plain, letter("t", "mail"))
	require.ErrorIs(t, errorOf(encrypt(t, plain, newKey).Post(ctx, letter("t", "more"))), checkpoint.ErrWrongKey)

	post(t, encrypt(t, inner, newKey), letter("t", "mail"))
	_, err := checkpoint.Copy(ctx, plain, inner, checkpoint.CopyOptions{Threads: []string{"t"}})
	require.ErrorIs(t, err, checkpoint.ErrWrongKey)
}

func TestAlteredOrMovedDataIsRefused(t *testing.T) {
	ctx, inner := t.Context(), checkpoint.Unguarded(checkpoint.NewMemory())
	s := encrypt(t, inner, newKey)
	row := add(t, s, "t", "a")
	sealed := logOf(t, inner, "t")[0]

	add(t, inner, "t", sealed)
	add(t, inner, "u", sealed)
	_, err := inner.Put(ctx, checkpoint.Item{Key: "t", Value: []byte(sealed)}, 0)
	require.NoError(t, err)
	_, laterErr := s.Read(ctx, "t", 2, 2)
	_, otherErr := s.Read(ctx, "u", 1, 1)
	_, itemErr := s.Scan(ctx, "", "", 0)
	for _, err := range []error{laterErr, otherErr, itemErr} {
		require.ErrorIs(t, err, checkpoint.ErrDamaged)
	}

	for i := range len(sealed) {
		flipped := []byte(sealed)
		flipped[i] ^= 1
		for _, data := range [][]byte{flipped, []byte(sealed[:i])} {
			require.NoError(t, inner.Compact(ctx, "t", row.Incarnation, checkpoint.Record{Seq: 1, Data: data}))
			_, err := s.Read(ctx, "t", 1, 1)
			require.Error(t, err, "byte %d", i)
		}
	}
}

func TestEncryptedFormatIsStable(t *testing.T) {
	inner := checkpoint.NewMemory()
	add(t, encrypt(t, inner, newKey), "t", "a")
	require.Equal(t, "ff4245012043e614c80bfe136722d536665f7580f0d503bdbe77292a276dc865d8b03d3c21da425bfa663c23270331b66a", hex.EncodeToString([]byte(logOf(t, inner, "t")[0])))
}

func TestBadKeysAreRefused(t *testing.T) {
	for _, keys := range [][][]byte{nil, {nil}, {[]byte("password")}, {newKey, []byte(hex.EncodeToString(oldKey))}} {
		_, err := checkpoint.Encrypt(checkpoint.NewMemory(), keys...)
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
	}
}
