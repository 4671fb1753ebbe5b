package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/address"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const (
	schemaVersion = 2
	sealSuffix    = " sealed" // as in store.lua
)

// An Option changes how a store is opened.
type Option func(*config)

type config struct {
	name           string
	mustExist      bool
	acceptDataLoss bool
}

// Name starts the store's keys with "{name}:", in place of "{belay}:".
func Name(name string) Option { return func(c *config) { c.name = name } }

// MustExist returns checkpoint.ErrNotFound rather than make a new store.
func MustExist() Option { return func(c *config) { c.mustExist = true } }

// AcceptDataLoss allows a server whose settings are not durable, or cannot be
// read. If it then forgets a write, a node or a side effect may run again.
func AcceptDataLoss() Option { return func(c *config) { c.acceptDataLoss = true } }

// Open connects to the server at a redis://, rediss:// or unix:// URL. It takes
// go-redis's options, and name=NAME and accept_data_loss=true. For a cluster or
// Sentinel, use New.
func Open(ctx context.Context, url string, options ...Option) (checkpoint.Store, error) {
	settings, fromURL, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("open the Redis store: %w", err)
	}
	client := redis.NewClient(settings)
	s, err := open(ctx, client, client.Close, append(fromURL, options...))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return s, nil
}

func parse(url string) (*redis.Options, []Option, error) {
	url, name, err := address.Cut(url, "name")
	if err != nil {
		return nil, nil, err
	}
	url, accept, err := address.Cut(url, "accept_data_loss")
	if err != nil {
		return nil, nil, err
	}
	options := []Option{Name(name)}
	if yes, err := strconv.ParseBool(cmp.Or(accept, "false")); err != nil {
		return nil, nil, fmt.Errorf("%w: accept_data_loss must be true or false", checkpoint.ErrInvalid)
	} else if yes {
		options = append(options, AcceptDataLoss())
	}
	settings, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, address.ErrMalformed
	}
	settings.ContextTimeoutEnabled = true
	settings.ReadTimeout = cmp.Or(settings.ReadTimeout, 30*time.Second)
	// Writes that arrive together share one sync, so more connections write faster.
	settings.PoolSize = cmp.Or(settings.PoolSize, 64)
	return settings, options, nil
}

// New is like Open, but uses the caller's client, which Close leaves open.
func New(ctx context.Context, client redis.UniversalClient, options ...Option) (checkpoint.Store, error) {
	if client == nil {
		return nil, fmt.Errorf("open the Redis store: %w: the client is nil", checkpoint.ErrInvalid)
	}
	return open(ctx, client, func() error { return nil }, options)
}

type store struct {
	client      redis.UniversalClient
	closeClient func() error
	prefix      string
	scriptHash  string
	id          string // tells its own notices from those of other stores
}

func open(ctx context.Context, client redis.UniversalClient, closeClient func() error, options []Option) (checkpoint.Store, error) {
	var c config
	for _, option := range options {
		option(&c)
	}
	c.name = cmp.Or(c.name, "belay")
	s := &store{client: client, closeClient: closeClient, prefix: "{" + c.name + "}:", scriptHash: redis.NewScript(script).Hash(), id: rand.Text()}
	if err := s.setUp(ctx, c); err != nil {
		return nil, fmt.Errorf("open the Redis store %q: %w", c.name, err)
	}
	return checkpoint.Guard(s), nil
}

func (s *store) setUp(ctx context.Context, c config) error {
	if strings.ContainsAny(c.name, "{}") {
		return fmt.Errorf("%w: the name must not have braces", checkpoint.ErrInvalid)
	}
	key := s.prefix + "version"
	text, err := s.client.Get(ctx, key).Result()
	missing := errors.Is(err, redis.Nil)
	switch {
	case missing && c.mustExist:
		return fmt.Errorf("%w: the server holds no such store", checkpoint.ErrNotFound)
	case err != nil && !missing:
		return err
	}
	if !c.acceptDataLoss {
		if err := checkServers(ctx, s.client); err != nil {
			return err
		}
	}
	if missing {
		return s.client.SetNX(ctx, key, schemaVersion, 0).Err()
	}
	version, err := strconv.Atoi(strings.TrimSuffix(text, sealSuffix))
	if err != nil {
		return fmt.Errorf("%w: the key %s is not a Belay store's", checkpoint.ErrInvalid, key)
	}
	if err := column.CheckVersion(version, schemaVersion); err != nil {
		return err
	}
	return s.upgrade(ctx)
}

// upgrade goes in steps, so that it does not stall the server. It runs whatever the
// version says, since another process may have begun it and died.
func (s *store) upgrade(ctx context.Context) error {
	for {
		r, err := s.call(ctx, "upgrade")
		if err != nil {
			return fmt.Errorf("upgrade its layout: %w", err)
		}
		if r.number() == 0 {
			return r.err
		}
	}
}

func (s *store) SetSealed(ctx context.Context, sealed bool) error { return s.do(ctx, "seal", sealed) }

func (s *store) Close() error { return s.closeClient() }
