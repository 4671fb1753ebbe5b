// Package feed keeps what a run says and its log does not hold, such as tokens, so that
// a follower in any process can read it.
//
// Each driver numbers its frames from 1, and notes the record that each follows. They are
// stored in batches, and always before the next record is. So whoever has read a record
// can find all the frames that came before it.
package feed

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/belay-go/belay/checkpoint"
)

const (
	flushAfter = 200 * time.Millisecond
	maxBatch   = 256 << 10 // bytes at which the run waits for the store
	maxTail    = 256       // frames that stay in memory once they are stored
	putTimeout = 5 * time.Second
)

// Frame is one event. It is never changed.
type Frame struct {
	_       struct{} `cbor:",toarray"`
	N       int64
	After   int64 // the record
	At      int64
	Kind    string
	Path    string
	Node    string
	Step    int
	Attempt int
	Type    string // of Data, in Go
	Data    []byte // JSON
}

// Feed names the frames of one driver.
type Feed struct {
	Items  checkpoint.Items
	Prefix string // of the thread's items
	Drive  int    // which of the thread's drivers it is
}

func (f Feed) key(last int64) string { return fmt.Sprintf("%s%010d/%012d", f.Prefix, f.Drive, last) }

// Read returns some of the stored frames that follow the n-th, or none if there are none.
func (f Feed) Read(ctx context.Context, n int64) (frames []*Frame, err error) {
	const batches = 16
	items, err := f.Items.Scan(ctx, fmt.Sprintf("%s%010d/", f.Prefix, f.Drive), f.key(n), batches)
	for _, it := range items {
		var batch []*Frame
		if cbor.Unmarshal(it.Value, &batch) != nil || slices.Contains(batch, nil) {
			return nil, fmt.Errorf("item %q: %w", it.Key, checkpoint.ErrDamaged)
		}
		frames = append(frames, slices.DeleteFunc(batch, func(f *Frame) bool { return f.N <= n })...)
	}
	return frames, err
}

// Writer adds to a feed.
type Writer struct {
	Feed
	Lifetime time.Duration
	Changed  func() // called after a frame is added, or a record stored

	flushing chan struct{} // held while a batch is stored, so that they land in order

	mu      sync.Mutex
	frames  []*Frame // the newest
	pending int      // how many of those are not stored
	size    int      // of these
	count   int64
	written int64
	timer   *time.Timer
}

// NewWriter returns the writer of a driver that has stored the records up to written.
func NewWriter(f Feed, written int64, lifetime time.Duration, changed func()) *Writer {
	return &Writer{Feed: f, Lifetime: lifetime, Changed: changed, written: written, flushing: make(chan struct{}, 1)}
}

// Add gives f its number. It does not block, and reports whether the caller should Flush.
func (w *Writer) Add(f *Frame) (full bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
	f.N = w.count
	w.frames, w.pending, w.size = append(w.frames, f), w.pending+1, w.size+len(f.Data)+len(f.Path)
	if w.timer == nil {
		w.timer = time.AfterFunc(flushAfter, w.Flush)
	}
	return w.size >= maxBatch
}

// Flush stores the pending frames. If it cannot, later followers miss them, and the run goes on.
func (w *Writer) Flush() {
	w.flushing <- struct{}{}
	defer func() { <-w.flushing }()
	w.mu.Lock()
	batch := slices.Clone(w.frames[len(w.frames)-w.pending:])
	if w.timer != nil {
		w.timer.Stop()
	}
	w.pending, w.size, w.timer = 0, 0, nil
	w.mu.Unlock()
	if len(batch) == 0 {
		return
	}

	ctx, cancel := context.WithTimeout(context.Background(), putTimeout)
	defer cancel()
	value, err := cbor.Marshal(batch)
	if err == nil {
		_, err = w.Items.Put(ctx, checkpoint.Item{Key: w.key(batch[len(batch)-1].N), Value: value, Version: checkpoint.AnyVersion}, w.Lifetime)
	}
	if err != nil {
		slog.WarnContext(ctx, "cannot store a run's tokens", "error", err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if extra := len(w.frames) - w.pending - maxTail; extra > 0 {
		w.frames = slices.Clone(w.frames[extra:])
	}
}

// Wrote notes that the records up to seq are stored.
func (w *Writer) Wrote(seq int64) {
	w.mu.Lock()
	w.written = seq
	w.mu.Unlock()
	w.Changed()
}

// Written returns the newest record that the driver has stored.
func (w *Writer) Written() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written
}

// Since returns all the frames that follow the n-th, and reports false if some of them are
// only in the store.
func (w *Writer) Since(n int64) ([]*Frame, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	missing := int(max(w.count-n, 0))
	if missing > len(w.frames) {
		return nil, false
	}
	return slices.Clone(w.frames[len(w.frames)-missing:]), true
}
