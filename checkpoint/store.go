package checkpoint

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-go/belay/internal/sentinel"
)

// Store keeps threads. A thread is a log of opaque records numbered from 1, a
// row that describes it, and a mailbox. A Store is safe for concurrent use, and
// a write that returns nil is durable. It neither keeps nor changes a slice or
// map that it is given, and callers do not change the record bytes it returns.
//
// Methods that name a thread return ErrNotFound if it does not exist, except
// that those that take a Lease return ErrLeaseLost.
type Store interface {
	// Claim takes the thread's lease for ttl on the store's clock, or returns
	// ErrBusy while it is held. The caller makes a new token for each claim, so
	// repeating a claim whose reply was lost succeeds. With create, a missing
	// thread is made, empty. The Thread returned includes the mailbox.
	Claim(ctx context.Context, l Lease, ttl time.Duration, create bool) (Thread, error)

	// Renew extends the lease to ttl from now. A lease that ran out is still
	// good here, and in Append, until someone else claims the thread.
	Renew(ctx context.Context, l Lease, ttl time.Duration) error

	// Release gives up the lease. A thread with no records is removed, and its mail stays.
	Release(ctx context.Context, l Lease) error

	// Append applies w atomically, checking the lease in the same transaction.
	// Repeating the holder's last append succeeds and changes nothing, even if
	// it released the lease (until another append does). A repeat has the same
	// Seq, Records and Release. Any other w.Seq but Last+1 is ErrConflict.
	//
	// A write with no records has no Seq, and is not recognised when it is repeated.
	// While the thread has none either, its Summary is ignored, and its Release is as above.
	Append(ctx context.Context, l Lease, w Write) error

	// Read returns, in order and from one moment, the records that are kept
	// with from <= Seq <= to. A from of 0 means the thread's Base, and a to of
	// 0 means its Last.
	Read(ctx context.Context, thread string, from, to int64) ([]Record, error)

	// Thread returns the thread's row, without its mailbox.
	Thread(ctx context.Context, thread string) (Thread, error)

	// List returns the rows that match q, without their mailboxes. Threads with
	// no records are left out, except as Query says.
	List(ctx context.Context, q Query) ([]Thread, error)

	// Compact atomically replaces the records up to and including r.Seq with r,
	// sets First to r.Seq, and raises Base to it. It needs no lease, since r
	// says what those records said. It returns ErrNotFound unless the thread has
	// this Incarnation, and ErrConflict unless First <= r.Seq <= Last.
	Compact(ctx context.Context, thread, incarnation string, r Record) error

	// Delete removes the leased thread. It leaves the mail, some of which may be newer than the lease.
	Delete(ctx context.Context, l Lease) error

	Mailroom
	Items

	// Close releases the store's resources. Later calls of the other methods
	// return ErrClosed.
	Close() error
}

// Items is a store's key-value side, for what outlives or spans threads: cached
// results, long-term memory and a server's bookkeeping. An item whose lifetime
// has passed is absent, and its space is reclaimed in the course of later puts.
// Keys that start with "belay:store:" are reserved.
type Items interface {
	// Put stores an item, for ttl or, if ttl is 0, for good, and returns its new
	// Version. Unless it.Version is AnyVersion, it returns ErrConflict if that is
	// not the stored version; an absent item has version 0.
	Put(ctx context.Context, it Item, ttl time.Duration) (int64, error)

	// Get returns an item, or ErrNotFound.
	Get(ctx context.Context, key string) (Item, error)

	// Scan returns up to limit items whose keys have the prefix and are greater
	// than after, in byte order. A short page is the last. A limit of 0 means 100.
	Scan(ctx context.Context, prefix, after string, limit int) ([]Item, error)

	// Remove deletes an item, checking version as Put does. Removing an absent
	// item with AnyVersion succeeds.
	Remove(ctx context.Context, key string, version int64) error
}

// AnyVersion makes Put and Remove unconditional.
const AnyVersion = -1

// Item is a value stored under a key.
type Item struct {
	Key     string
	Value   []byte
	Version int64     // rises with each put, even of a key that was removed
	Expires time.Time // set by the store; zero for never
}

// Lease identifies one claim on one thread.
type Lease struct {
	Thread string
	Token  string // random, and new for every claim
}

// Record is one entry of a thread's log.
type Record struct {
	Seq  int64
	Data []byte
}

// Write is what one Append does.
type Write struct {
	// Seq numbers the first of Records. The first write to an empty thread may
	// start above 1, which is how a pruned thread is copied.
	Seq     int64
	Records [][]byte
	Base    int64                // if not 0, the thread's new Base, or First if that is greater
	Summary *Summary             // if not nil, the thread's new Summary
	Ack     []string             // removes the messages with these IDs, where they are waiting
	Park    map[string]time.Time // gives those with these IDs another Wake
	Release bool                 // also gives up the lease
}

// Last returns the sequence number of the last of w's records.
func (w Write) Last() int64 { return w.Seq + int64(len(w.Records)) - 1 }

// Summary is what a thread's driver says of it, so that it can be found.
type Summary struct {
	Graph  string
	Status string
	Labels map[string]string
	Wake   time.Time // when a worker should drive it; zero for never
}

// Thread is a thread's row. Times are in UTC, and kept to the microsecond.
type Thread struct {
	ID string
	Summary
	Incarnation string    // the token that made it: differs if the ID is used again
	First, Last int64     // the oldest and newest record kept; 0 if there is none
	Base        int64     // where loading starts: the newest full snapshot, else First
	Created     time.Time // on the store's clock
	Updated     time.Time // of the last write with a Summary, else Created
	Held        bool      // someone holds a live lease
	Inbox       []Message // from Claim and Take alone: the whole mailbox, oldest first

	// Vacated, from Claim and Take alone, says that the holder before released the lease or is
	// known to be dead. A store that cannot tell leaves it false, and a driver then
	// waits for that holder's sends to time out before it trusts a Check.
	Vacated bool
}

// Query selects threads. Every field that is set must match. The result is in
// order of Updated, newest first, then of ID, descending.
//
// With Due, it is the threads that Take would consider, in its order and then that of
// ID, and After is ignored. One that has mail and no records yet has only an ID, and
// the Graph and owner of that mail.
type Query struct {
	Graph  string
	Status string
	Labels map[string]string
	Due    bool   // as Mailroom defines it
	After  Cursor // only threads that follow this place in the order
	Limit  int    // 100 if 0
}

// Cursor is a place in a listing: a row's Updated and ID. With no ID, it selects
// the threads updated before that time.
type Cursor struct {
	Updated time.Time
	ID      string
}

// Limits that every store enforces, with ErrInvalid. IDs, keys and labels are
// valid UTF-8 without NUL, and are matched literally.
const (
	MaxRecord = 64 << 20 // bytes in a record, a message or an item's value
	MaxID     = 512      // bytes in a thread's ID, a graph's name, or a label's key or value
	MaxKey    = 2048     // bytes in an item's key
	MaxLabels = 64       // labels on a thread
	MaxInbox  = 1000     // messages in a mailbox

	MaxSeq = 1<<32 - 1 // a record's sequence number

	// Headroom is what a wrapper such as Encrypt may add to a record, a value or
	// a message. Stay this far below their limits to fit in every store.
	Headroom = 1024
)

// Errors that stores wrap. Any other error may pass, and the call may be repeated.
var (
	ErrNotFound  = sentinel.New("not_found", "not found")
	ErrBusy      = sentinel.New("busy", "another driver holds the thread")
	ErrLeaseLost = sentinel.New("lease_lost", "the lease was lost to another driver")
	ErrConflict  = sentinel.New("conflict", "the stored version differs")
	ErrInvalid   = sentinel.New("invalid", "invalid argument")
	ErrClosed    = sentinel.New("closed", "the store is closed")
	ErrDamaged   = sentinel.New("damaged", "stored data is damaged")
	ErrTooNew    = sentinel.New("too_new", "stored by a newer version of Belay")

	// ErrInboxFull is an ErrInvalid that passes once some of the mail is applied or withdrawn.
	ErrInboxFull = fmt.Errorf("%w: the mailbox already holds %d messages", ErrInvalid, MaxInbox)
)
