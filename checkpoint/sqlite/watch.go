package sqlite

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

const watchEvery = 200 * time.Millisecond

// Watch says that anything may have changed, whenever another connection has written.
// It keeps no goroutine, and lets its last timer run out rather than stop it, so that
// a store can be watched inside testing/synctest and closed outside.
func (s *store) Watch(fn func(checkpoint.Notice)) (stop func()) {
	var mu sync.Mutex
	var poll func()
	stopped, seen := false, s.writer.dataVersion()
	poll = func() {
		mu.Lock()
		defer mu.Unlock()
		if stopped {
			return
		}
		time.AfterFunc(watchEvery, poll)
		if version := s.writer.dataVersion(); version != seen {
			seen = version
			fn(checkpoint.Notice{})
		}
	}
	time.AfterFunc(watchEvery, poll)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
	}
}

// dataVersion returns a number that changes with every commit but this connection's own.
// A failure gives 0, which costs a needless notice and loses none.
func (w *writer) dataVersion() (version int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.each(context.Background(), "PRAGMA data_version", nil, func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&version) })
	return version
}
