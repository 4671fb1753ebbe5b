package dispatch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/session"
)

// Driver is a run that is being driven in this process.
type Driver interface {
	// Notify says that its thread has new mail, and must not block.
	Notify()
	// Deliver hands it its thread's due mail, or none.
	Deliver([]checkpoint.Message)
	// Feed returns where its tokens go, or nil.
	Feed() *feed.Writer
}

// Hub passes a store's notices on to the drivers of its threads, and to those who wait for
// one to change. It watches the store only while there are any. Set Store before any call.
type Hub struct {
	Store checkpoint.Store

	watching sync.Mutex // held while the watch is begun or ended, when a notice may need mu
	users    int
	unwatch  func()

	mu      sync.Mutex
	drivers map[string]Driver
	waiters map[string]map[chan struct{}]bool
	poll    *time.Timer // runs while there are drivers
	polling bool
	again   bool
}

func (h *Hub) use(n int) {
	h.watching.Lock()
	defer h.watching.Unlock()
	if h.users == 0 {
		h.unwatch = h.Store.Watch(h.notice)
	}
	h.users += n
	if h.users == 0 {
		h.unwatch()
	}
}

// Attach lets mail reach a thread's driver, until detach is called.
func (h *Hub) Attach(thread string, d Driver) (detach func()) {
	h.use(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drivers == nil {
		h.drivers = map[string]Driver{}
	}
	h.drivers[thread] = d
	if h.poll == nil {
		h.poll = time.AfterFunc(pollEvery, h.collect)
	}
	h.wake(thread)
	return func() {
		defer h.use(-1)
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.drivers[thread] == d {
			delete(h.drivers, thread)
		}
		if len(h.drivers) == 0 && h.poll != nil {
			h.poll.Stop()
			h.poll = nil
		}
		h.wake(thread)
	}
}

// Feed returns that of the thread's driver in this process, or nil.
func (h *Hub) Feed(thread string) *feed.Writer {
	h.mu.Lock()
	defer h.mu.Unlock()
	if d := h.drivers[thread]; d != nil {
		return d.Feed()
	}
	return nil
}

// Changes returns a channel that gets a value when the thread may have changed, until stop
// is called. Notices can be lost, so its reader must poll as well.
func (h *Hub) Changes(thread string) (changed <-chan struct{}, stop func()) {
	h.use(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters == nil {
		h.waiters = map[string]map[chan struct{}]bool{}
	}
	if h.waiters[thread] == nil {
		h.waiters[thread] = map[chan struct{}]bool{}
	}
	c := make(chan struct{}, 1)
	h.waiters[thread][c] = true
	return c, func() {
		defer h.use(-1)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.waiters[thread], c)
		if len(h.waiters[thread]) == 0 {
			delete(h.waiters, thread)
		}
	}
}

// Changed tells those who wait for a thread of a change that the store gives no notice of.
func (h *Hub) Changed(thread string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wake(thread)
}

func (h *Hub) wake(thread string) {
	for c := range h.waiters[thread] {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}

// notice takes a store's notice. One that names no thread is left to the waiters' own
// polls, since there may be thousands of them.
func (h *Hub) notice(n checkpoint.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wake(n.Thread)
	if d := h.drivers[n.Thread]; d != nil && n.Posted {
		d.Notify()
	} else if n.Thread == "" && h.poll != nil {
		h.again = true
		h.poll.Reset(0)
	}
}

// collect asks the store once for the due mail of all the threads that are being driven.
func (h *Hub) collect() {
	h.mu.Lock()
	if h.polling {
		h.mu.Unlock()
		return
	}
	drivers := maps.Clone(h.drivers)
	h.polling, h.again = true, false
	h.mu.Unlock()

	if len(drivers) > 0 {
		h.deliver(drivers)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.polling = false
	if h.poll != nil && h.again {
		h.poll.Reset(0)
	} else if h.poll != nil {
		h.poll.Reset(pollEvery)
	}
}

func (h *Hub) deliver(drivers map[string]Driver) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*pollEvery)
	defer cancel()
	messages, _ := session.ReadMail(ctx, h.Store, checkpoint.MailQuery{Threads: slices.Collect(maps.Keys(drivers)), Due: true}) // on an error, next time
	byThread := map[string][]checkpoint.Message{}
	for _, m := range messages {
		byThread[m.Thread] = append(byThread[m.Thread], m)
	}
	var deliveries sync.WaitGroup
	for thread, d := range drivers { // also with no news, as a delayed turn may have come due
		if mail := byThread[thread]; mail != nil {
			deliveries.Go(func() { d.Deliver(mail) })
		} else {
			d.Deliver(nil)
		}
	}
	deliveries.Wait()
}
