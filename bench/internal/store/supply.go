package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/belay-go/belay/internal/testserver"
)

// Supply hands out databases, starting servers as they are needed.
type Supply struct {
	Dir          string   // for SQLite's files
	PostgresArgs []string // for its server

	postgres *testserver.Server
	host     host
}

// With calls use on an empty database, and then removes it. Only SQLite and memory
// may be asked for concurrently.
func (s *Supply) With(ctx context.Context, kind string, use func(Place) error) error {
	switch kind {
	case SQLite:
		dir, err := os.MkdirTemp(s.Dir, "sqlite-")
		if err != nil {
			return err
		}
		p := Place{kind, filepath.Join(dir, "bench.db")}
		if err = p.format(ctx); err == nil {
			err = use(p)
		}
		return errors.Join(err, os.RemoveAll(dir), s.settle())
	case Postgres:
		if err := s.admin(ctx, `CREATE DATABASE bench`); err != nil {
			return err
		}
		err := use(Place{kind, strings.Replace(s.postgres.URL, "/postgres?", "/bench?", 1)})
		return errors.Join(err, s.admin(context.WithoutCancel(ctx), `DROP DATABASE bench WITH (FORCE)`))
	case Redis:
		var h host
		defer h.close()
		server, err := h.start(testserver.Redis)
		if err != nil {
			return err
		}
		return use(Place{kind, server.URL})
	}
	return use(Place{Kind: kind})
}

// settle commits a removal now, so that the next measurement's syncs do not pay for it.
func (s *Supply) settle() error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Supply) admin(ctx context.Context, statement string) (err error) {
	if s.postgres == nil {
		if s.postgres, err = s.host.start(testserver.Postgres, s.PostgresArgs...); err != nil {
			return err
		}
	}
	conn, err := pgx.Connect(ctx, s.postgres.URL)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

// Close stops the servers.
func (s *Supply) Close() { s.host.close() }

// host stands in for a test, so that the command can start the tests' servers.
type host struct {
	testing.TB
	cleanups []func()
	err      error
}

func (h *host) start(server func(testing.TB, ...string) *testserver.Server, args ...string) (_ *testserver.Server, err error) {
	h.err = nil
	defer func() {
		if err = h.err; err != nil {
			_ = recover()
		}
	}()
	return server(h, args...), nil
}

func (h *host) close() {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
}

func (h *host) Helper()                           {}
func (h *host) Name() string                      { return "bench" }
func (h *host) Cleanup(f func())                  { h.cleanups = append(h.cleanups, f) }
func (h *host) Errorf(format string, args ...any) { h.err = fmt.Errorf(format, args...) }
func (h *host) FailNow()                          { panic(h.err) }
func (h *host) Skipf(format string, args ...any)  { h.Fatalf(format, args...) }

func (h *host) Fatalf(format string, args ...any) {
	h.Errorf(format, args...)
	h.FailNow()
}
