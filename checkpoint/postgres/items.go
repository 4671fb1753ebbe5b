package postgres

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

func (s *store) Put(ctx context.Context, it checkpoint.Item, ttl time.Duration) (int64, error) {
	version, err := s.write(ctx, &change{Kind: "put", Name: it.Key, Version: &it.Version, TTL: column.Lifetime(ttl), blobs: [][]byte{it.Value}})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(version, 10, 64)
}

func (s *store) Remove(ctx context.Context, key string, version int64) error {
	return s.change(ctx, change{Kind: "remove", Name: key, Version: &version})
}

func (s *store) Get(ctx context.Context, key string) (checkpoint.Item, error) {
	return column.Only(s.items(ctx, key, key+"\x01", 1))
}

func (s *store) Scan(ctx context.Context, prefix, after string, limit int) ([]checkpoint.Item, error) {
	low, high := column.KeyRange(prefix, after)
	return s.items(ctx, low, high, limit)
}

func (s *store) items(ctx context.Context, low, high string, limit int) ([]checkpoint.Item, error) {
	return query(ctx, s, `SELECT key, version, expires, value FROM belay.items
		WHERE key >= $1 AND key < $2 AND (expires IS NULL OR expires > :now) AND :primary ORDER BY key LIMIT $3`,
		[]any{[]byte(low), []byte(high), limit},
		func(row pgx.CollectableRow) (it checkpoint.Item, err error) {
			var key []byte
			var expires *int64
			err = row.Scan(&key, &it.Version, &expires, &it.Value)
			it.Key, it.Expires = string(key), column.Time(expires)
			return it, err
		})
}
