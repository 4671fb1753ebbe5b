package checkpoint

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// expiryMargin covers the time by which an item's end can differ between two stores.
const expiryMargin = time.Minute

// A digest stands for one thread or item, without what a copy does not keep.
type digest struct {
	sum     [sha256.Size]byte
	expires time.Time
}

func (d digest) mayHaveExpired() bool {
	return !d.expires.IsZero() && time.Until(d.expires) < expiryMargin
}

// compare reads both stores whole, and returns ErrConflict if they differ.
func compare(ctx context.Context, dst, src Store) error {
	want, err := digests(ctx, src)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	got, err := digests(ctx, dst)
	if err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		copied, present := got[name]
		if !present && !want[name].mayHaveExpired() {
			return fmt.Errorf("%s is only in the source: %w", name, ErrConflict)
		}
		if present && copied.sum != want[name].sum {
			return fmt.Errorf("%s is not the same in both stores: %w", name, ErrConflict)
		}
		delete(got, name)
	}
	for _, name := range slices.Sorted(maps.Keys(got)) {
		if !got[name].mayHaveExpired() {
			return fmt.Errorf("%s is only in the destination: %w", name, ErrConflict)
		}
	}
	return nil
}

// digests returns a digest of each thread and item, under a name that suits an error.
func digests(ctx context.Context, s Store) (map[string]digest, error) {
	ids, err := allThreads(ctx, s)
	if err != nil {
		return nil, err
	}
	all := map[string]digest{}
	var mu sync.Mutex
	err = inParallel(ctx, ids, func(ctx context.Context, id string) error {
		image, err := readImage(ctx, s, id)
		if err != nil {
			return err
		}
		sum := image.sum()
		mu.Lock()
		defer mu.Unlock()
		all[fmt.Sprintf("thread %q", id)] = digest{sum: sum}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for after := ""; ; {
		items, err := scanData(ctx, s, "", after, itemPage)
		if err != nil || len(items) == 0 {
			return all, err
		}
		for _, it := range items {
			all[fmt.Sprintf("item %q", it.Key)] = digest{sha256.Sum256(it.Value), it.Expires}
			after = it.Key
		}
	}
}

func (t threadImage) sum() [sha256.Size]byte {
	text := fmt.Appendf(nil, "%q %q %q %q %d %d %d %d", t.Incarnation, t.Graph, t.Status, t.Labels, t.Wake.UnixMicro(), t.First, t.Base, t.Last)
	for _, record := range t.records {
		text = fmt.Appendf(text, " %x", sha256.Sum256(record))
	}
	for _, m := range t.Inbox {
		text = fmt.Appendf(text, " %q %t %d %x", m.ID, m.Opens, m.Wake.UnixMicro(), sha256.Sum256(m.Body))
		if t.Last == 0 { // Otherwise the row says whose it is, and Post may have filled that in.
			text = fmt.Appendf(text, " %q %q", m.Graph, m.Owner)
		}
	}
	return sha256.Sum256(text)
}
