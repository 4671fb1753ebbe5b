package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"
)

type memoryItems struct {
	mu       sync.Mutex
	byKey    btree.Map[string, Item]
	byExpiry *btree.BTreeG[Item]
	version  int64
	sealed   bool // set under both this lock and that of the threads, so either is enough to read it
}

func newMemoryItems() *memoryItems {
	return &memoryItems{byExpiry: newTree(func(a, b Item) int {
		return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.Key, b.Key))
	})}
}

// lock takes the lock and drops the expired items.
func (m *memoryItems) lock() {
	m.mu.Lock()
	for {
		it, ok := m.byExpiry.Min()
		if !ok || it.Expires.After(time.Now()) {
			return
		}
		m.byExpiry.Delete(it)
		m.byKey.Delete(it.Key)
	}
}

func (m *memoryItems) remove(key string, version int64) error {
	if m.sealed {
		return ErrMoved
	}
	old, ok := m.byKey.Get(key)
	if version != AnyVersion && version != old.Version {
		return ErrConflict
	}
	if ok {
		m.byKey.Delete(key)
		m.byExpiry.Delete(old)
	}
	return nil
}

func (m *memoryItems) Put(_ context.Context, it Item, ttl time.Duration) (int64, error) {
	m.lock()
	defer m.mu.Unlock()
	if err := m.remove(it.Key, it.Version); err != nil {
		return 0, err
	}
	m.version++
	it = Item{Key: it.Key, Value: bytes.Clone(it.Value), Version: m.version}
	if ttl > 0 {
		it.Expires = stored(time.Now().Add(ttl))
		m.byExpiry.Set(it)
	}
	m.byKey.Set(it.Key, it)
	return it.Version, nil
}

func (m *memoryItems) Get(_ context.Context, key string) (Item, error) {
	m.lock()
	defer m.mu.Unlock()
	it, ok := m.byKey.Get(key)
	if !ok {
		return Item{}, ErrNotFound
	}
	it.Value = bytes.Clone(it.Value)
	return it, nil
}

func (m *memoryItems) Scan(_ context.Context, prefix, after string, limit int) ([]Item, error) {
	m.lock()
	defer m.mu.Unlock()
	var items []Item
	m.byKey.Ascend(max(prefix, after+"\x00"), func(key string, it Item) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		it.Value = bytes.Clone(it.Value)
		items = append(items, it)
		return len(items) < limit
	})
	return items, nil
}

func (m *memoryItems) Remove(_ context.Context, key string, version int64) error {
	m.lock()
	defer m.mu.Unlock()
	return m.remove(key, version)
}
