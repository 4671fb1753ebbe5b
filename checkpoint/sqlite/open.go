package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/batch"
)

// Open opens the store in the file at path, which is a plain path and not a
// URI. A missing file is made, readable by its owner only. A file that holds
// anything else is refused with checkpoint.ErrInvalid, and left as it is. One that
// an earlier version of Belay made is upgraded, and that version then refuses it.
func Open(ctx context.Context, path string) (checkpoint.Store, error) {
	return openGuarded(ctx, path, true)
}

// OpenExisting is like Open, but never makes a store: if there is no file, it
// returns checkpoint.ErrNotFound.
func OpenExisting(ctx context.Context, path string) (checkpoint.Store, error) {
	return openGuarded(ctx, path, false)
}

func openGuarded(ctx context.Context, path string, create bool) (checkpoint.Store, error) {
	s, err := open(ctx, path, create)
	if err != nil {
		return nil, fmt.Errorf("open the SQLite store %q: %w", path, explain(err))
	}
	return checkpoint.Guard(s), nil
}

type store struct {
	db      *sql.DB
	reader  *statements
	writer  *writer
	writes  *batch.Group[*change]
	holders *holders
}

func open(ctx context.Context, path string, create bool) (*store, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	path, err := locate(path, create)
	if err != nil {
		return nil, err
	}
	db, err := connect(path)
	if err != nil {
		return nil, err
	}
	h := &holders{prefix: path + "-lock-"}
	w, err := newWriter(ctx, path, h, create)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	s := &store{db: db, reader: &statements{on: db}, writer: w, writes: batch.New(w.flush), holders: h}
	s.holders.sweep()
	return s, nil
}

// connect returns the pool that reads. Any write empties a reader's page cache,
// so a small one, whose memory is reused, is faster than a large one.
func connect(path string) (*sql.DB, error) {
	db, err := pool(path, fmt.Sprintf("busy_timeout(%d)", patience.Milliseconds()), "synchronous(FULL)", "fullfsync(ON)", "query_only(ON)", "cache_size(-256)")
	if err != nil {
		return nil, err
	}
	size := max(4, runtime.GOMAXPROCS(0))
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db, nil
}

func pool(path string, pragmas ...string) (*sql.DB, error) {
	uri := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: url.Values{"mode": {"rw"}, "_pragma": pragmas}.Encode(),
	}
	connector, err := sqlite.NewConnector(uri.String())
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func newWriter(ctx context.Context, path string, h *holders, create bool) (*writer, error) {
	db, err := pool(path)
	if err != nil {
		return nil, err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	w := &writer{statements: statements{on: conn}, db: db, conn: conn}
	for since := time.Now(); ; {
		if err = w.setUp(context.WithoutCancel(ctx), h, create); isBusy(err) {
			if err = pause(ctx, since); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, errors.Join(err, w.close())
		}
		return w, nil
	}
}

// creating keeps a store from opening a file that locate still has open, since
// closing any descriptor of a file drops all of the process's POSIX locks on it.
var creating sync.Mutex

// locate returns the file's one true path, so that all stores agree on where
// its lock files are.
func locate(path string, create bool) (string, error) {
	if strings.TrimSpace(path) == "" || path == ":memory:" {
		return "", fmt.Errorf("%w: give the path of a file, or use checkpoint.NewMemory", checkpoint.ErrInvalid)
	}
	creating.Lock()
	defer creating.Unlock()
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !create:
		return "", fmt.Errorf("%w: there is no such file", checkpoint.ErrNotFound)
	case errors.Is(err, fs.ErrNotExist):
		var f *os.File
		if f, err = os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600); err == nil {
			err = f.Close()
		}
	case err != nil:
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%w, but a directory or a device", errForeign)
	case info.Size() == 0 && create:
		_ = os.Chmod(path, 0o600) // Another user's file keeps the mode that they chose.
	case info.Size() == 1:
		err = errForeign // SQLite would take it for empty, and overwrite it.
	}
	if err != nil {
		return "", err
	}
	// filepath.Abs would misread "link/..", and keep a link in the working directory.
	if path, err = filepath.EvalSymlinks(path); err != nil || filepath.IsAbs(path) {
		return path, err
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return filepath.Join(dir, path), err
}

func (s *store) Close() error {
	s.writes.Close()
	return errors.Join(s.db.Close(), s.writer.close(), s.holders.close())
}
