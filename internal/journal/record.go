package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/belay-go/belay/checkpoint"
)

// A record is a version byte, a CRC-32C, and a sequence of pairs: a byte for an
// operation's code, then its fields in CBOR. The checksum is seeded with the record's
// number, so a record is valid only in its own place.
const (
	Version    = 2
	encrypted  = 0xff // in the version's place, starts what checkpoint.Encrypt has sealed
	headerSize = 5
)

// MaxValue bounds one stored value or change, leaving room in its record.
const MaxValue = 48 << 20

// An Op is one change to a Thread.
type Op interface {
	code() code
	apply(t *Thread) error
}

// code names an operation in stored records. Codes are never reused.
type code byte

const (
	codeSnapshot code = iota + 1
	codeMeasure
	codeBegin
	codeDrive
	codeStop
	codeCrash
	codeEdit
	codeFork
	codeSpend
	codeClock
	codeStep
	codeResult
	codeOpen
	codeEnter
	codeFinish
	codeFail
	codePause
	codeAsk
	codeAnswer
	codeLink
	codeSend
	codeOutcome
	codeShelve
	codeRelease
	codeTell
	codeReopen
	codeAccept
	codeDrop
	codeNote
	codeOffer
)

func (c code) new() Op {
	switch c {
	case codeSnapshot:
		return new(Snapshot)
	case codeMeasure:
		return new(Measure)
	case codeBegin:
		return new(Begin)
	case codeDrive:
		return new(Drive)
	case codeStop:
		return new(Stop)
	case codeCrash:
		return new(Crash)
	case codeEdit:
		return new(Edit)
	case codeFork:
		return new(Fork)
	case codeSpend:
		return new(Spend)
	case codeClock:
		return new(Clock)
	case codeStep:
		return new(Step)
	case codeResult:
		return new(Result)
	case codeOpen:
		return new(Open)
	case codeEnter:
		return new(Enter)
	case codeFinish:
		return new(Finish)
	case codeFail:
		return new(Fail)
	case codePause:
		return new(Pause)
	case codeAsk:
		return new(Ask)
	case codeAnswer:
		return new(Answer)
	case codeLink:
		return new(Link)
	case codeSend:
		return new(Send)
	case codeOutcome:
		return new(Outcome)
	case codeShelve:
		return new(Shelve)
	case codeRelease:
		return new(Release)
	case codeTell:
		return new(Tell)
	case codeReopen:
		return new(Reopen)
	case codeAccept:
		return new(Accept)
	case codeDrop:
		return new(Drop)
	case codeNote:
		return new(Note)
	case codeOffer:
		return new(Offer)
	}
	return nil
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	encoding   = must(cbor.EncOptions{}.UserBufferEncMode())
	decoding   = must(cbor.DecOptions{
		MaxArrayElements:  1<<31 - 1,
		MaxMapPairs:       1<<31 - 1,
		UTF8:              cbor.UTF8DecodeInvalid,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}.DecMode())
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Shared is bytes that are decoded without a copy. That is safe because no one
// changes a record, and it matters for deltas, which are most of a log.
type Shared []byte

// UnmarshalCBOR keeps the content of a byte string.
func (s *Shared) UnmarshalCBOR(item []byte) error {
	const byteString, inHead, longest = 0x40, 24, 27 // from RFC 8949
	switch size := item[0] - byteString; {
	case size < inHead:
		*s = slices.Clip(item[1:])
	case size <= longest:
		*s = slices.Clip(item[1+1<<(size-inHead):])
	default:
		return errors.New("not a byte string")
	}
	return nil
}

// A Draft is a record that operations are still being added to.
type Draft struct{ buf bytes.Buffer }

// Add appends op to the record.
func (d *Draft) Add(op Op) error {
	if d.buf.Len() == 0 {
		d.buf.Write(make([]byte, headerSize))
	}
	d.buf.WriteByte(byte(op.code()))
	return encoding.MarshalToBuffer(op, &d.buf)
}

// Len is the record's size so far.
func (d *Draft) Len() int { return d.buf.Len() }

// Seal returns the finished record, to be stored at seq, and empties the draft.
func (d *Draft) Seal(seq int64) []byte {
	data := d.buf.Bytes()
	if len(data) > 4096 { // give a large buffer away rather than keep it
		d.buf = bytes.Buffer{}
	} else {
		data = bytes.Clone(data)
		d.buf.Reset()
	}
	data[0] = Version
	binary.BigEndian.PutUint32(data[1:], checksum(seq, data))
	return data
}

// checksum covers the version too, so that a record cannot pass for one of an
// earlier format.
func checksum(seq int64, data []byte) uint32 {
	seed := uint32(seq) + uint32(data[0]-1)<<24
	return crc32.Update(seed, castagnoli, data[headerSize:])
}

// Decode checks a record and returns its operations.
func Decode(r checkpoint.Record) ([]Op, error) {
	switch data := r.Data; {
	case len(data) > 0 && data[0] == encrypted:
		return nil, fmt.Errorf("%w: it is encrypted, and the store was opened with no key", checkpoint.ErrWrongKey)
	case len(data) > 0 && data[0] > Version:
		return nil, fmt.Errorf("%w: its format is %d, and this program reads up to %d", checkpoint.ErrTooNew, data[0], Version)
	case len(data) <= headerSize:
		return nil, damaged("it is cut short")
	case data[0] == 0 || binary.BigEndian.Uint32(data[1:]) != checksum(r.Seq, data):
		return nil, damaged("its checksum is wrong")
	}
	var ops []Op
	for rest := r.Data[headerSize:]; len(rest) > 0; {
		op := code(rest[0]).new()
		if op == nil {
			return nil, damaged("it has an unknown operation %d", rest[0])
		}
		var err error
		if rest, err = decoding.UnmarshalFirst(rest[1:], op); err != nil {
			return nil, damaged("%v", err)
		}
		ops = append(ops, op)
	}
	return ops, nil
}

// Format returns the version of a record that Decode has accepted.
func Format(r checkpoint.Record) int { return int(r.Data[0]) }

// StartsLog reports whether a fold can start at r.
func StartsLog(r checkpoint.Record) bool {
	return r.Seq == 1 || len(r.Data) > headerSize && code(r.Data[headerSize]) == codeSnapshot
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", checkpoint.ErrDamaged, fmt.Sprintf(format, args...))
}
