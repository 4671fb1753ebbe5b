package session

import (
	"encoding/binary"
	"slices"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/journal"
)

// CancelRequest returns the message that cancels the run to which record seq
// belongs. Naming a record keeps it from hitting a later run.
func CancelRequest(seq int64) []byte { return binary.AppendVarint(nil, seq) }

// Cancels reports whether a request ends t's run.
func Cancels(t *journal.Thread, request []byte) bool {
	seq, _ := binary.Varint(request)
	return seq >= t.Run.Begun && !t.Status.Finished()
}

// ReadInbox reports whether a message cancels the run. If one does, the write that
// ends the run removes them. If none does they are stale, and the next write does.
func (tx Tx) ReadInbox(inbox []checkpoint.Message) (cancelled bool) {
	if len(inbox) == 0 {
		return false
	}
	s := tx.s
	s.read = inbox[len(inbox)-1].ID
	cancelled = slices.ContainsFunc(inbox, func(m checkpoint.Message) bool { return Cancels(s.thread, m.Body) })
	if !cancelled {
		s.pending.Ack = s.read
	}
	return cancelled
}

// Summarise makes the next write update the thread's row, as the first and last do.
func (tx Tx) Summarise() { tx.s.summary = true }
