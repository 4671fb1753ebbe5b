package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-go/belay/checkpoint/internal/intx"
)

// ErrWrongKey is an ErrInvalid for data that none of Encrypt's keys encrypted, and
// for a write to an encrypted store without one of its keys.
var ErrWrongKey = fmt.Errorf("%w: none of the given keys encrypted this data", ErrInvalid)

// Encrypt wraps a store so that records, messages and the values of items are
// encrypted with AES-256-GCM, each bound to its thread and position, or its key.
// IDs, summaries, item keys, sizes and times stay readable.
//
// A key is 32 random bytes. The first encrypts, and all of them decrypt: to
// rotate, put a new key first and keep the old. Closing the result closes s.
//
// The first write makes an empty store an encrypted one, which then refuses writes
// that come with no key or with none of its keys. A store that holds only plain data
// refuses these keys. Both errors are ErrWrongKey. A wrapper between Encrypt and the
// store must pass each call's context on.
//
// A message that reached s unencrypted cannot be trusted. It is delivered
// with no body, so that it can be acknowledged and does not block the thread. One
// that these keys cannot decrypt is delivered as it was stored. Take leaves out
// Records that they cannot decrypt, and Read says why.
func Encrypt(s Store, keys ...[]byte) (Store, error) {
	if s == nil {
		return nil, invalid("there is no store to encrypt")
	}
	ring, err := newKeyring(keys)
	if err != nil {
		return nil, err
	}
	return &encrypted{Store: s, keys: ring, turn: semaphore.NewWeighted(1)}, nil
}

type encrypted struct {
	Store
	keys keyring

	accepted atomic.Bool         // the store's note lists the keys
	turn     *semaphore.Weighted // held while that is found out
	refusal  error               // guarded by turn; kept, as it can take a search of the whole store
}

// keyed returns the context for a write, once the store has accepted the keys.
func (e *encrypted) keyed(ctx context.Context) (context.Context, error) {
	if e.accepted.Load() {
		return asKeyed(ctx), nil
	}
	if intx.Of(ctx) != nil {
		// Whoever has the turn may be waiting for this caller's connection, and the note may be rolled back.
		return asKeyed(ctx), e.noteKeys(ctx)
	}
	if err := e.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.turn.Release(1)
	if e.accepted.Load() || e.refusal != nil {
		return asKeyed(ctx), e.refusal
	}
	err := e.noteKeys(ctx)
	if errors.Is(err, ErrWrongKey) {
		e.refusal = err
	}
	e.accepted.Store(err == nil)
	return asKeyed(ctx), err
}

func (e *encrypted) noteKeys(ctx context.Context) error {
	ids := e.keys.ids()
	return addKeys(ctx, e.Store, ids, func(id string) bool { return slices.Contains(ids, id) })
}

func (e *encrypted) Append(ctx context.Context, l Lease, w Write) error {
	ctx, err := e.keyed(ctx)
	if err != nil {
		return err
	}
	sealed := make([][]byte, len(w.Records))
	for i, r := range w.Records {
		if err := checkSize("a record", len(r), MaxRecord); err != nil {
			return err
		}
		sealed[i] = e.keys.seal(place{recordKind, l.Thread, w.Seq + int64(i)}, r)
	}
	w.Records = sealed
	return e.Store.Append(ctx, l, w)
}

func (e *encrypted) Compact(ctx context.Context, thread, incarnation string, r Record) error {
	ctx, err := e.keyed(ctx)
	if err != nil {
		return err
	}
	r.Data = e.keys.seal(place{recordKind, thread, r.Seq}, r.Data)
	return e.Store.Compact(ctx, thread, incarnation, r)
}

func (e *encrypted) Read(ctx context.Context, thread string, from, to int64) ([]Record, error) {
	records, err := e.Store.Read(ctx, thread, from, to)
	if err != nil {
		return nil, err
	}
	return e.openRecords(thread, records)
}

func (e *encrypted) openRecords(thread string, records []Record) (_ []Record, err error) {
	for i, r := range records {
		if records[i].Data, err = e.keys.open(place{recordKind, thread, r.Seq}, r.Data); err != nil {
			return nil, fmt.Errorf("read record %d of thread %q: %w", r.Seq, thread, err)
		}
	}
	return records, nil
}

func (e *encrypted) Post(ctx context.Context, m Message) (Message, error) {
	ctx, err := e.keyed(ctx)
	if err != nil {
		return Message{}, err
	}
	m.Body = e.keys.seal(place{messageKind, m.Thread, 0}, m.Body)
	stored, err := e.Store.Post(ctx, m)
	if err != nil {
		return Message{}, err
	}
	stored.Body = e.openBody(stored)
	return stored, nil
}

// openBody cannot fail, since a message must be delivered before it can be removed.
func (e *encrypted) openBody(m Message) []byte {
	if !isSealed(m.Body) {
		return nil
	}
	body, err := e.keys.open(place{messageKind, m.Thread, 0}, m.Body)
	if err != nil {
		return m.Body
	}
	return body
}

func (e *encrypted) openMail(mail []Message) {
	for i, m := range mail {
		mail[i].Body = e.openBody(m)
	}
}

func (e *encrypted) Mail(ctx context.Context, q MailQuery) ([]Message, error) {
	mail, err := e.Store.Mail(ctx, q)
	e.openMail(mail)
	return mail, err
}

func (e *encrypted) Claim(ctx context.Context, l Lease, ttl time.Duration, create bool) (Thread, error) {
	ctx, err := e.keyed(ctx)
	if err != nil {
		return Thread{}, err
	}
	t, err := e.Store.Claim(ctx, l, ttl, create)
	e.openMail(t.Inbox)
	return t, err
}

func (e *encrypted) Take(ctx context.Context, q Take) (Batch, error) {
	ctx, err := e.keyed(ctx)
	if err != nil {
		return Batch{}, err
	}
	batch, err := e.Store.Take(ctx, q)
	for i, t := range batch.Threads {
		e.openMail(t.Inbox)
		// With no records, the taker calls Read and gets the error for this thread alone.
		batch.Threads[i].Records, _ = e.openRecords(t.ID, t.Records)
	}
	return batch, err
}

func (e *encrypted) Put(ctx context.Context, it Item, ttl time.Duration) (int64, error) {
	switch it.Key {
	case moveNote:
		return e.Store.Put(ctx, it, ttl)
	case keysNote:
		return 0, errTwice
	}
	ctx, err := e.keyed(ctx)
	if err != nil {
		return 0, err
	}
	it.Value = e.keys.seal(place{itemKind, it.Key, 0}, it.Value)
	return e.Store.Put(ctx, it, ttl)
}

func (e *encrypted) Remove(ctx context.Context, key string, version int64) error {
	if key == moveNote {
		return e.Store.Remove(ctx, key, version)
	}
	ctx, err := e.keyed(ctx)
	if err != nil {
		return err
	}
	return e.Store.Remove(ctx, key, version)
}

func (e *encrypted) List(ctx context.Context, q Query) ([]Thread, error) {
	if !q.Due {
		return e.Store.List(ctx, q)
	}
	ctx, err := e.keyed(ctx)
	if err != nil {
		return nil, err
	}
	return e.Store.List(ctx, q)
}

func (e *encrypted) SetSealed(ctx context.Context, sealed bool) error {
	return setSealed(ctx, e.Store, sealed)
}

func (e *encrypted) openItem(it Item, err error) (Item, error) {
	if err != nil {
		return Item{}, err
	}
	if it.Value, err = e.keys.open(place{itemKind, it.Key, 0}, it.Value); err != nil {
		return Item{}, fmt.Errorf("read item %q: %w", it.Key, err)
	}
	return it, nil
}

func (e *encrypted) Get(ctx context.Context, key string) (Item, error) {
	switch key {
	case moveNote:
		return e.Store.Get(ctx, key)
	case keysNote:
		return Item{}, ErrNotFound // Seen from here, the data is plain.
	}
	return e.openItem(e.Store.Get(ctx, key))
}

func (e *encrypted) Scan(ctx context.Context, prefix, after string, limit int) ([]Item, error) {
	items, err := scanData(ctx, e.Store, prefix, after, cmp.Or(limit, defaultLimit))
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = e.openItem(items[i], nil)
	}
	if err != nil {
		return nil, err
	}
	return items, nil
}
