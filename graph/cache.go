package graph

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/itemkey"
)

// Cache is a Memo whose result is also shared, for ttl, with the graph's other
// threads that have the same OwnerLabel and ask with the same id and key. The key
// must hold all that fn depends on. If the cache cannot be read or written, fn runs.
func Cache[K, T any](ctx context.Context, id string, key K, ttl time.Duration, fn func(context.Context) (T, error), opts ...NodeOption) (T, error) {
	var zero T
	if ttl <= 0 {
		return zero, fmt.Errorf("cache %q: its lifetime must be positive", id)
	}
	codec, err := engine.CodecFor[T](id)
	if err != nil {
		return zero, err
	}
	_, names, err := engine.Identify(id, []K{key})
	if err != nil {
		return zero, err
	}
	return Memo(ctx, id+"#"+names[0], func(ctx context.Context) (T, error) {
		here := Here(ctx)
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s %x", here.Graph, here.Labels[OwnerLabel], id, names[0], codec.Shape()))
		where := fmt.Sprintf("cache/%x", sum)
		if owner := here.Labels[OwnerLabel]; owner != "" {
			where = itemkey.Owner(owner) + where
		}
		if item, err := here.Items.Get(ctx, where); err == nil {
			if value, err := codec.Decode(item.Value); err == nil {
				return *value, nil
			}
		}
		value, err := fn(ctx)
		if err != nil {
			return zero, err
		}
		data, err := engine.CheckSize(codec.Encode(&value))
		if err == nil {
			_, _ = here.Items.Put(ctx, checkpoint.Item{Key: where, Value: data, Version: checkpoint.AnyVersion}, ttl)
		}
		return value, err
	}, opts...)
}
