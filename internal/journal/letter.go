package journal

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

// Letter is a message of a thread's mailbox. One of its pointers is set, or none if it
// cannot be read.
type Letter struct {
	Request string `cbor:"1,keyasint,omitempty"` // by which its sender knows it
	Mark    string `cbor:"2,keyasint,omitempty"` // tells it from another with the same ID

	Turn     *Turn    `cbor:"3,keyasint,omitempty"`
	Signal   *Signal  `cbor:"4,keyasint,omitempty"` // whose Value is JSON
	Reply    *Reply   `cbor:"5,keyasint,omitempty"`
	Finding  *Finding `cbor:"6,keyasint,omitempty"`
	Cancel   *int64   `cbor:"7,keyasint,omitempty"` // a record of the run to end
	Withdraw *string  `cbor:"8,keyasint,omitempty"` // the Request of another letter

	Schedule *Schedule `cbor:"20,keyasint,omitempty"` // only in a mailbox of its own

	// From its envelope.
	ID     string `cbor:"-"`
	Seq    int64  `cbor:"-"`
	Posted int64  `cbor:"-"`
	Graph  string `cbor:"-"`
	Owner  string `cbor:"-"`
}

// Unreadable reports whether the letter is damaged.
func (l *Letter) Unreadable() bool {
	return l.Turn == nil && l.Signal == nil && l.Reply == nil && l.Finding == nil && l.Cancel == nil && l.Withdraw == nil
}

// Replies returns the answers that the letter brings.
func (l *Letter) Replies() []Reply {
	switch {
	case l.Reply != nil:
		return []Reply{*l.Reply}
	case l.Turn != nil:
		return l.Turn.Replies
	}
	return nil
}

// Turn asks for a run, or for more of the current one.
type Turn struct {
	Input     []byte            `cbor:"1,keyasint,omitempty"` // a state, to lay over the thread's
	Clear     []string          `cbor:"2,keyasint,omitempty"` // the fields to set to zero first
	Labels    map[string]string `cbor:"3,keyasint,omitempty"`
	Limits    Limits            `cbor:"4,keyasint,omitempty"`
	NotBefore int64             `cbor:"5,keyasint,omitempty"`
	Steer     bool              `cbor:"6,keyasint,omitempty"`
	Supersede bool              `cbor:"7,keyasint,omitempty"`
	Repeats   bool              `cbor:"8,keyasint,omitempty"` // it takes over no effect, and its fork may repeat any

	// As in graph.Terms.
	Meta      []byte  `cbor:"9,keyasint,omitempty"`
	KeepPlace bool    `cbor:"10,keyasint,omitempty"`
	Preempt   bool    `cbor:"11,keyasint,omitempty"`
	From      int64   `cbor:"12,keyasint,omitempty"`
	Proceed   bool    `cbor:"13,keyasint,omitempty"`
	Replies   []Reply `cbor:"14,keyasint,omitempty"`
	IdleAt    *int    `cbor:"15,keyasint,omitempty"` // the thread's Drives when it was seen to be idle

	Append  []string `cbor:"20,keyasint,omitempty"`
	Guest   bool     `cbor:"21,keyasint,omitempty"`
	Dismiss bool     `cbor:"22,keyasint,omitempty"`
	Adopt   bool     `cbor:"23,keyasint,omitempty"`
	Ends    string   `cbor:"24,keyasint,omitempty"`
	Undo    bool     `cbor:"25,keyasint,omitempty"`
}

// Schedule is a turn to enqueue again and again, as in graph.ScheduleStatus.
type Schedule struct {
	Cron    string `cbor:"1,keyasint"`
	Zone    string `cbor:"2,keyasint,omitempty"`
	Thread  string `cbor:"3,keyasint,omitempty"`
	Turn    Turn   `cbor:"4,keyasint"`
	JSON    []byte `cbor:"5,keyasint,omitempty"` // the turn's input, from someone without the state's type
	Problem string `cbor:"6,keyasint,omitempty"`
}

// Signal is something that a node can await.
type Signal struct {
	Request string `cbor:"1,keyasint,omitempty"`
	Name    string `cbor:"2,keyasint"`
	Value   []byte `cbor:"3,keyasint,omitempty"`
	Posted  int64  `cbor:"4,keyasint,omitempty"`
}

// Reply is the answer to a question.
type Reply struct {
	Question string `cbor:"1,keyasint"`
	Value    []byte `cbor:"2,keyasint,omitempty"`
}

// Finding is the outcome of a send, from someone who did not hold the thread.
type Finding struct {
	Outcome Outcome `cbor:"1,keyasint"`
	Sends   int     `cbor:"2,keyasint"` // the effect's, counting that one
	Head    int64   `cbor:"3,keyasint"` // the checkpoint that it was made from
}

// A letter's body is a zero byte, a version and CBOR. In format 1 the only letter was a
// cancellation, whose body was a varint that is never zero.
const letterHeader = 2

// Encode returns the letter's body.
func (l *Letter) Encode() ([]byte, error) {
	body, err := encoding.Marshal(l)
	return append([]byte{0, Version}, body...), err
}

// ReadLetter decodes a message. A damaged one comes back empty, so that it can be seen and
// removed. It is an error only if another program could read it.
func ReadLetter(m checkpoint.Message) (*Letter, error) {
	l, body := new(Letter), m.Body
	seq, size := binary.Varint(body)
	switch {
	case len(body) == 0:
	case seq > 0 && size == len(body):
		l.Cancel = &seq
	case body[0] == encrypted:
		return nil, fmt.Errorf("message %q: %w", m.ID, checkpoint.ErrWrongKey)
	case len(body) <= letterHeader || body[0] != 0:
	case body[1] > Version:
		return nil, fmt.Errorf("message %q: %w", m.ID, checkpoint.ErrTooNew)
	case decoding.Unmarshal(body[letterHeader:], l) != nil:
		l = new(Letter)
	}
	l.ID, l.Seq, l.Posted, l.Graph, l.Owner = m.ID, m.Seq, m.Posted.UnixMicro(), m.Graph, m.Owner
	if l.Request == "" {
		l.Request = m.ID
	}
	return l, nil
}

// Never is the stored time of a Wake that does not come.
func Never() int64 { return checkpoint.Never().UnixMicro() }

// Stored converts a time, in which the zero value stands for none.
func Stored(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}
