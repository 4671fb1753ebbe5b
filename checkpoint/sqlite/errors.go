package sqlite

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/belay-go/belay/checkpoint"
)

var (
	errDisk   = errors.New("the disk may be full or failing")
	errAccess = errors.New("check that this user may read and write the file and its directory")
)

// code returns SQLite's primary result code for err, or 0.
func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func isBusy(err error) bool { return code(err) == sqlite3.SQLITE_BUSY }

// scan is rows.Scan. A value of the wrong type is damage, which no retry mends.
func scan(rows *sql.Rows, into ...any) error {
	err := rows.Scan(into...)
	if err == nil {
		return nil
	}
	return cmp.Or(rows.Err(), fmt.Errorf("%w: %w", checkpoint.ErrDamaged, err))
}

// explain puts SQLite's errors in the terms of the contract.
func explain(err error) error {
	if errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, errForeign) || errors.Is(err, errDisk) || errors.Is(err, errAccess) {
		return err
	}
	switch code(err) {
	case sqlite3.SQLITE_CONSTRAINT:
		if strings.Contains(err.Error(), sealMessage) {
			return checkpoint.ErrMoved
		}
	case sqlite3.SQLITE_NOTADB:
		return fmt.Errorf("%w: %w", errForeign, err)
	case sqlite3.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %w", checkpoint.ErrDamaged, err)
	case sqlite3.SQLITE_IOERR:
		return fmt.Errorf("%w: %w", errDisk, err)
	case sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY:
		return fmt.Errorf("%w: %w", err, errAccess)
	}
	return err
}
