package engine

import (
	"sync"
	"sync/atomic"

	"github.com/belay-go/belay/internal/state"
)

// largeState is the stored size from which copying a state is worth a goroutine.
const largeState = 64 << 10

// A master is a frame's committed state. Nodes only ever see copies of it.
type master[S any] struct {
	codec *state.Codec[S]
	mu    sync.RWMutex // an abandoned attempt may still be reading
	state *S
	spare atomic.Pointer[S] // a copy that no one has seen
}

func (m *master[S]) copy() *S {
	if s := m.spare.Swap(nil); s != nil {
		return s
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.codec.Clone(m.state)
}

func (m *master[S]) diff(edited *S) ([]byte, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return CheckSize(m.codec.Diff(m.state, edited))
}

func (m *master[S]) apply(delta []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spare.Store(nil)
	return m.codec.Apply(m.state, delta)
}

// applyAhead applies delta and makes the next node's copy while the commit waits
// for the disk. If that commit fails, the frame is not used again.
func (m *master[S]) applyAhead(delta []byte) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		err := m.apply(delta)
		if err == nil {
			m.spare.Store(m.copy())
		}
		done <- err
	}()
	return func() error { return <-done }
}
