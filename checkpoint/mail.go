package checkpoint

import (
	"context"
	"time"
)

// Mailroom is the side of a store that says what is to be done.
//
// Every thread id has a mailbox, whether or not the thread exists. A message waits
// there until a Write acknowledges it. A thread is due when no one holds its lease,
// and its own Wake or that of one of its messages has come, on the store's clock.
type Mailroom interface {
	// Post adds m to its thread's mailbox, and returns it as stored. It needs no
	// lease, and waits for nothing that the holder writes. If a message with m's ID
	// is waiting there, Post changes nothing and returns that one.
	//
	// A thread's graph and owner are those of its row or, while it has no records,
	// of its first message that Opens it. If it has them, Post fills them in, and
	// returns ErrConflict if m names others. It returns ErrInboxFull if MaxInbox
	// messages are waiting, unless m is Urgent.
	Post(ctx context.Context, m Message) (Message, error)

	// Mail returns the waiting messages that match q, in order of Thread, bytewise,
	// and then of Seq. A short page is the last.
	Mail(ctx context.Context, q MailQuery) ([]Message, error)

	// Take claims threads that are due, those that have been so for longest first,
	// as Claim would with create. Callers that take at once get different threads.
	Take(ctx context.Context, q Take) (Batch, error)

	// Watch calls fn after a message is posted or a lease is given up, until stop is
	// called. Fn must not block. Notices may be lost or repeated, so callers also
	// poll. Guard gives notice of this process's own calls, before they return, so a
	// store under it need only tell of other processes'.
	Watch(fn func(Notice)) (stop func())
}

// OwnerLabel is the label that says whose thread it is.
const OwnerLabel = "owner"

// Message is an entry of a thread's mailbox.
type Message struct {
	Thread string
	ID     string // chosen by whoever posts it; at most MaxKey bytes
	Graph  string // whose workers it is for; if empty, any
	Owner  string
	Opens  bool      // it can begin the thread
	Urgent bool      // a full mailbox takes it too; not stored
	Wake   time.Time // from when it makes the thread due; posted as zero, that is at once
	Body   []byte    // at most MaxRecord bytes

	Seq    int64     // set by the store: positive, and above that of every earlier post that waits here
	Posted time.Time // set by the store
}

// Never returns a Wake that does not come.
func Never() time.Time { return time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC) }

// MailQuery selects messages. Every field that is set must match.
type MailQuery struct {
	Threads []string // any of these
	Prefix  string   // of the thread's ID
	Owner   string
	Due     bool // its Wake has come, whoever holds the thread

	// Only messages that follow this place in the order.
	AfterThread string
	AfterSeq    int64
	Limit       int // 100 if 0
}

// Take says which due threads to claim.
type Take struct {
	Token  string // of every lease that it takes
	TTL    time.Duration
	Graphs []string // any of these; at least one
	Skip   []string // owners to pass over, where "" is no owner
	Limit  int      // at least 1
}

// Batch is the threads that one Take has claimed.
type Batch struct {
	Threads []Taken
	// Next, in a batch below its limit, is the time until the earliest Wake that is yet
	// to come for these graphs, or 0 if there is none.
	Next time.Duration
}

// Taken is a thread that Take has claimed, as Claim would return it.
type Taken struct {
	Thread
	// Records is what Read would return from Base. A store leaves it nil for a thread
	// that is too long to be worth the saved call.
	Records []Record
}

// Notice says that a thread has changed.
type Notice struct {
	Thread string // if empty, any thread may have changed in either way
	Posted bool   // it has mail; otherwise its lease was given up
}
