package journal

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

// story has every operation but Snapshot, in an order that makes sense.
func story() []Op {
	failure := Failure{Message: "not \xff text"}
	return []Op{
		&Begin{At: 1, Nonce: "n", Graph: "g", Request: "r", Labels: map[string]string{"k": "v"}, Plan: Plan{Next: []Trigger{{Node: "a"}}}},
		&Open{Parent: 1, Kind: KindEffect, Name: EffectName("refund", "7")},
		&Send{At: 2, Scope: 2, Key: "k", Intent: &Intent{Name: "refund"}},
		&Crash{At: 3},
		&Drive{Grant: true},
		&Result{Scope: 1, Routed: true, Next: []string{"b"}, Failure: &failure},
		&Step{At: 4, Number: 1, Ran: []string{"a"}, Plan: Plan{Next: []Trigger{{Node: "b", Cause: &failure}}}},
		&Open{Parent: 3, Kind: KindCall, Name: "child"},
		&Enter{Scope: 4, Graph: "c", Plan: Plan{Next: []Trigger{{Node: "x"}}}},
		&Open{Parent: 5, Kind: KindAsk, Name: "q"},
		&Ask{Scope: 6, Question: Question{ID: "id"}},
		&Pause{Scope: 5, Waiting: true},
		&Answer{Scope: 6, Value: []byte{0xf5}},
		&Open{Parent: 5, Kind: KindMemo, Name: "m"},
		&Fail{Scope: 7, Failure: failure, RetryAt: 9},
		&Finish{Scope: 7, Value: []byte{1}},
		&Link{Scope: 7, Key: "k"},
		&Shelve{Scope: 7},
		&Spend{Name: "tokens", Amount: 5},
		&Clock{Active: 7},
		&Edit{At: 5},
		&Stop{At: 6, Status: Blocked, Failure: &failure},
		&Outcome{Key: "k", Status: EffectSucceeded, Resolved: true},
		&Measure{Size: 1},
		&Fork{At: 7, Prev: 1, Plan: Plan{Next: []Trigger{{Node: "a"}}}},
	}
}

func record(t testing.TB, seq int64, ops ...Op) checkpoint.Record {
	var d Draft
	for _, op := range ops {
		require.NoError(t, d.Add(op))
	}
	return checkpoint.Record{Seq: seq, Data: d.Seal(seq)}
}

func snapshotOf(t testing.TB, thread *Thread) checkpoint.Record {
	data, err := thread.Snapshot(thread.Seq)
	require.NoError(t, err)
	return checkpoint.Record{Seq: thread.Seq, Data: data}
}

func TestOperationsComeBackExactly(t *testing.T) {
	ops, err := Decode(record(t, 1, story()...))
	require.NoError(t, err)
	assert.Equal(t, story(), ops)
}

func TestDeltasOfEveryLengthComeBack(t *testing.T) {
	for _, n := range []int{1, 23, 24, 255, 256, 65535, 65536} {
		want := []Op{&Step{Delta: slices.Repeat([]byte{7}, n)}, &Clock{}}
		got, err := Decode(record(t, 1, want...))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestSnapshotAtAnyPointStandsForWhatCameBefore(t *testing.T) {
	for cut := range story() {
		whole, resumed := New(), New()
		for i, op := range story() {
			r := record(t, int64(i+1), op)
			require.NoError(t, whole.Fold(r))
			if i == cut {
				r = snapshotOf(t, whole)
			}
			if i >= cut {
				require.NoError(t, resumed.Fold(r))
				require.Equal(t, snapshotOf(t, whole), snapshotOf(t, resumed))
				require.Len(t, resumed.Inherited(), len(whole.Inherited()))
			}
		}
	}
}

func TestEveryFlippedBitAndMisplacedRecordIsNoticed(t *testing.T) {
	good := record(t, 1, story()...)
	for bit := range len(good.Data) * 8 {
		bad := checkpoint.Record{Seq: 1, Data: slices.Clone(good.Data)}
		bad.Data[bit/8] ^= 1 << (bit % 8)
		err := New().Fold(bad)
		require.True(t, errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, checkpoint.ErrTooNew), "bit %d: %v", bit, err)
	}
	thread := New()
	assert.ErrorIs(t, thread.Fold(record(t, 2, &Clock{})), checkpoint.ErrDamaged)
	require.NoError(t, thread.Fold(good))
	assert.ErrorIs(t, thread.Fold(record(t, 3, &Clock{})), checkpoint.ErrDamaged)
	assert.ErrorIs(t, thread.Fold(checkpoint.Record{Seq: 2, Data: good.Data}), checkpoint.ErrDamaged)
}

func FuzzFold(f *testing.F) {
	for n := range story() {
		r, thread := record(f, 1, story()[:n+1]...), New()
		require.NoError(f, thread.Fold(r))
		f.Add(r.Data[headerSize:])
		f.Add(snapshotOf(f, thread).Data[headerSize:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		data := append([]byte{Version, 0, 0, 0, 0}, body...)
		binary.BigEndian.PutUint32(data[1:], checksum(1, data)) // so that the fuzzer gets past it
		thread := New()
		if err := thread.Fold(checkpoint.Record{Seq: 1, Data: data}); err != nil {
			require.ErrorIs(t, err, checkpoint.ErrDamaged)
			return
		}
		for s := range thread.Root.All() {
			require.Len(t, thread.ScopeKey(s), 32, s.Path())
		}
	})
}
