package checkpoint

import "sync"

// watchers are those who have called a guarded store's Watch.
type watchers struct {
	mu  sync.RWMutex
	all map[*func(Notice)]bool

	remote     sync.Once // the store beneath is watched from the first call until it is closed
	stopRemote func()
}

func (w *watchers) add(s Store, fn func(Notice)) (stop func()) {
	w.remote.Do(func() { w.stopRemote = s.Watch(w.tell) })
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.all == nil {
		w.all = map[*func(Notice)]bool{}
	}
	w.all[&fn] = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.all, &fn)
	}
}

func (w *watchers) tell(n Notice) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for fn := range w.all {
		(*fn)(n)
	}
}

func (w *watchers) close() {
	w.remote.Do(func() {})
	if w.stopRemote != nil {
		w.stopRemote()
	}
}
