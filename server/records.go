package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/resilience"
)

// threadKey holds a thread's threadRecord.
func threadKey(thread string) string { return itemkey.Thread(thread) + "server/thread" }

// runKey holds a run that its thread's turns do not show. With no id, it is the prefix of all.
func runKey(thread, id string) string { return itemkey.Thread(thread) + "server/run/" + id }

// key joins escaped parts after a prefix. A last part of "" makes it a prefix.
func key(prefix string, parts ...string) string {
	escaped := make([]string, len(parts))
	for i, part := range parts {
		escaped[i] = url.PathEscape(part)
	}
	return prefix + strings.Join(escaped, "/")
}

// ordinal writes a number that is not negative so that keys sort by it.
func ordinal(n int64) string { return fmt.Sprintf("%016x", n) }

// storeRetry is the policy for writes that are safe to repeat.
func storeRetry() resilience.Retry {
	return resilience.Retry{Attempts: 5, Base: 20 * time.Millisecond, Max: time.Second, If: passing}
}

// passing reports whether an error may go away by itself.
func passing(err error) bool {
	return explain(err) == nil && !errors.Is(err, checkpoint.ErrClosed) &&
		!errors.Is(err, checkpoint.ErrDamaged) && !errors.Is(err, checkpoint.ErrTooNew)
}

// load returns the record under key and its version, or nil and 0 if there is none.
func load[T any](ctx context.Context, items checkpoint.Items, key string) (*T, int64, error) {
	it, err := items.Get(ctx, key)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	record, err := parse[T](it)
	return record, it.Version, err
}

func parse[T any](it checkpoint.Item) (*T, error) {
	record := new(T)
	if err := json.Unmarshal(it.Value, record); err != nil {
		return nil, fmt.Errorf("item %q: %w: %w", it.Key, checkpoint.ErrDamaged, err)
	}
	return record, nil
}

// save writes a value whatever was there.
func save(ctx context.Context, items checkpoint.Items, key string, value []byte, ttl time.Duration) error {
	return storeRetry().Do(ctx, func(ctx context.Context) error {
		_, err := items.Put(ctx, checkpoint.Item{Key: key, Value: value, Version: checkpoint.AnyVersion}, ttl)
		return err
	})
}

func discard(ctx context.Context, items checkpoint.Items, key string) error {
	return storeRetry().Do(ctx, func(ctx context.Context) error { return items.Remove(ctx, key, checkpoint.AnyVersion) })
}

// scan yields the items under a prefix in order, reading a page at a time.
func scan(ctx context.Context, items checkpoint.Items, prefix string) iter.Seq2[checkpoint.Item, error] {
	const size = 32
	return func(yield func(checkpoint.Item, error) bool) {
		for after := ""; ; {
			found, err := items.Scan(ctx, prefix, after, size)
			if err != nil {
				yield(checkpoint.Item{}, err)
				return
			}
			for _, it := range found {
				if after = it.Key; !yield(it, nil) {
					return
				}
			}
			if len(found) < size {
				return
			}
		}
	}
}

// each calls fn on several values at once, so that their writes share commits, and
// returns the first error.
func each[T any](values []T, fn func(T) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for _, v := range values {
		group.Go(func() error { return fn(v) })
	}
	return group.Wait()
}
