package dispatch

import "sync"

// Bell lets this process's writes wake its workers before their next poll. The zero
// value is ready.
type Bell struct {
	mu      sync.Mutex
	workers map[chan<- struct{}]bool
}

// Wake tells the workers that a thread may be due.
func (b *Bell) Wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for wake := range b.workers {
		signal(wake)
	}
}

func (b *Bell) subscribe(wake chan<- struct{}) (unsubscribe func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.workers == nil {
		b.workers = map[chan<- struct{}]bool{}
	}
	b.workers[wake] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.workers, wake)
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
