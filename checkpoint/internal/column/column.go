package column

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/belay-go/belay/checkpoint"
)

// Mark identifies an append, so that a store can tell a repeat of it from any
// other write at the same place. Marks are stored: the formula must not change.
func Mark(l checkpoint.Lease, w checkpoint.Write) int64 {
	var h xxhash.Digest
	h.ResetWithSeed(uint64(w.Seq))
	var size [8]byte
	for _, r := range w.Records {
		binary.LittleEndian.PutUint64(size[:], uint64(len(r)))
		_, _ = h.Write(size[:])
		_, _ = h.Write(r)
	}
	_, _ = h.WriteString(l.Token)
	mark := int64(h.Sum64()) &^ 1
	if w.Release {
		mark |= 1
	}
	return mark
}

// Size is the number of bytes in w's records.
func Size(w checkpoint.Write) (n int) {
	for _, r := range w.Records {
		n += len(r)
	}
	return n
}

// Bytes returns b, but never nil, which SQL drivers send as NULL.
func Bytes(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

// Lifetime is d in microseconds, rounded up.
func Lifetime(d time.Duration) int64 {
	if d%time.Microsecond > 0 {
		return d.Microseconds() + 1
	}
	return d.Microseconds()
}

// Micros is t in microseconds since 1970, or nil for the zero time.
func Micros(t time.Time) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.UnixMicro())
}

// Time is the inverse of Micros.
func Time(micros *int64) time.Time {
	if micros == nil {
		return time.Time{}
	}
	return time.UnixMicro(*micros).UTC()
}

// NoLabels is what EncodeLabels makes of an empty map.
const NoLabels = "{}"

// EncodeLabels returns labels as a JSON object.
func EncodeLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return NoLabels
	}
	text, _ := json.Marshal(labels) // A map of strings always encodes.
	return string(text)
}

// DecodeLabels is the inverse of EncodeLabels. No labels come back as nil.
func DecodeLabels(text string) (labels map[string]string, err error) {
	if text == NoLabels {
		return nil, nil
	}
	if err := json.Unmarshal([]byte(text), &labels); err != nil {
		return nil, fmt.Errorf("%w: labels: %w", checkpoint.ErrDamaged, err)
	}
	return labels, nil
}

// KeyRange returns the bounds of a Scan: low <= key < high, in byte order.
// Keys are UTF-8 without NUL, so they hold neither the byte 0 nor 0xFF.
func KeyRange(prefix, after string) (low, high string) {
	return max(prefix, after+"\x01"), prefix + "\xff"
}

// CheckVersion refuses a store whose layout is newer than this code's.
func CheckVersion(stored, known int) error {
	if stored > known {
		return fmt.Errorf("%w: the store's layout is version %d, and this program reads up to %d: upgrade it", checkpoint.ErrTooNew, stored, known)
	}
	return nil
}

// Plain reports whether w adds one record and does nothing else, as most do.
func Plain(w checkpoint.Write) bool {
	return len(w.Records) == 1 && w.Base == 0 && w.Summary == nil && len(w.Ack)+len(w.Park) == 0 && !w.Release
}

// Only returns the one result of a search, or ErrNotFound.
func Only[T any](found []T, err error) (T, error) {
	if err != nil || len(found) == 0 {
		var zero T
		return zero, cmp.Or(err, checkpoint.ErrNotFound)
	}
	return found[0], nil
}

// Refusal returns the error that a reply from a server-side function names, if any.
func Refusal(reply string) error {
	switch reply {
	case "missing":
		return checkpoint.ErrNotFound
	case "busy":
		return checkpoint.ErrBusy
	case "lost":
		return checkpoint.ErrLeaseLost
	case "conflict":
		return checkpoint.ErrConflict
	case "sealed":
		return checkpoint.ErrMoved
	case "full":
		return checkpoint.ErrInboxFull
	}
	return nil
}

// Complete returns records, which are in order, unless they stop short of end. A
// log that lost its tail would otherwise pass for the thread at an earlier time.
func Complete(records []checkpoint.Record, start, end int64) ([]checkpoint.Record, error) {
	if n := len(records); max(start, 1) <= end && (n == 0 || records[n-1].Seq < end) {
		return nil, fmt.Errorf("%w: record %d is missing", checkpoint.ErrDamaged, end)
	}
	return records, nil
}
