package sqlite

import (
	"context"
	"fmt"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

const (
	applicationID = 0x42454c59 // "BELY"
	schemaVersion = len(layouts)
)

// layouts[n] takes a file from version n to the next. A new file goes through them all.
var layouts = [...]string{threadsLayout, mailLayout}

// A record's id is its thread's id << 32 | its sequence number, so a thread's
// log is one run of the table, and a plain append writes nothing else. Other
// writes note the newest record in the thread's row, so that its loss is noticed.
// Times are microseconds since 1970.
const threadsLayout = `
CREATE TABLE threads (
	id          INTEGER PRIMARY KEY CHECK (id < 1 << 31),
	name        TEXT NOT NULL UNIQUE,
	token       TEXT,                       -- NULL once released
	owner       TEXT NOT NULL,              -- names the holder's lock file
	expires     INTEGER NOT NULL,
	released    INTEGER,                    -- the mark of the last append that released
	incarnation TEXT NOT NULL,
	first       INTEGER NOT NULL DEFAULT 0,
	base        INTEGER NOT NULL DEFAULT 0,
	last        INTEGER NOT NULL DEFAULT 0, -- the log reaches at least this far
	posted      INTEGER NOT NULL DEFAULT 0, -- the last message's id
	created     INTEGER NOT NULL,
	updated     INTEGER NOT NULL,
	wake        INTEGER,
	graph       TEXT NOT NULL DEFAULT '',
	status      TEXT NOT NULL DEFAULT '',
	labels      TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX by_update ON threads (updated, name) WHERE first > 0;
CREATE INDEX by_graph ON threads (graph, updated, name) WHERE first > 0;
CREATE INDEX by_status ON threads (status, updated, name) WHERE first > 0;
CREATE INDEX by_graph_status ON threads (graph, status, updated, name) WHERE first > 0;
CREATE INDEX by_wake ON threads (wake, name) WHERE wake IS NOT NULL;

CREATE TABLE records (
	id   INTEGER PRIMARY KEY CHECK (id > 0),
	mark INTEGER NOT NULL,
	data BLOB NOT NULL
);

CREATE TABLE labels (
	key     TEXT,
	value   TEXT,
	updated INTEGER,
	name    TEXT,
	PRIMARY KEY (key, value, updated, name)
) WITHOUT ROWID;

CREATE TABLE inbox (
	thread INTEGER,
	id     INTEGER,
	body   BLOB NOT NULL,
	PRIMARY KEY (thread, id)
) WITHOUT ROWID;

CREATE TABLE items (
	version INTEGER PRIMARY KEY AUTOINCREMENT,
	key     TEXT NOT NULL UNIQUE,
	expires INTEGER,
	value   BLOB NOT NULL
);
CREATE INDEX by_expiry ON items (expires) WHERE expires IS NOT NULL;
`

// ownerLabel is the owner of a row of threads. Damaged labels have none, so that they
// cannot keep an index from being built.
const ownerLabel = `coalesce(CASE WHEN json_valid(labels) THEN json_extract(labels, '$.owner') END, '')`

// Mail is kept by the thread's name, since it needs no thread. The indexes by wake
// end in the owner, so that Take passes over one without reading its rows.
const mailLayout = `
CREATE TABLE mail (
	seq    INTEGER PRIMARY KEY AUTOINCREMENT,
	thread TEXT NOT NULL,
	id     TEXT NOT NULL,
	graph  TEXT NOT NULL,
	owner  TEXT NOT NULL,
	opens  INTEGER NOT NULL,
	wake   INTEGER NOT NULL,
	posted INTEGER NOT NULL,
	body   BLOB NOT NULL,
	UNIQUE (thread, id)
);
CREATE INDEX mail_by_thread ON mail (thread);
CREATE INDEX mail_by_owner ON mail (owner, thread) WHERE owner != '';
CREATE INDEX mail_by_wake ON mail (graph, wake, thread, owner);

INSERT INTO mail (thread, id, graph, owner, opens, wake, posted, body)
SELECT t.name, CAST(i.id AS TEXT), t.graph, ` + ownerLabel + `, 0, unixepoch() * 1000000, unixepoch() * 1000000, i.body
FROM inbox i JOIN threads t ON t.id = i.thread ORDER BY i.thread, i.id;
DROP TABLE inbox;
ALTER TABLE threads DROP COLUMN posted;

DROP INDEX by_wake;
CREATE INDEX by_wake ON threads (graph, wake, name, ` + ownerLabel + `) WHERE wake IS NOT NULL;
`

var errInUse = fmt.Errorf("%w: a program with an earlier version of Belay is using the file: stop it, so that the file can be upgraded", checkpoint.ErrInvalid)

var errForeign = fmt.Errorf("%w: the file is not a Belay store", checkpoint.ErrInvalid)

// identify only reads. It returns the version of a store that this code can use, or 0
// for a database with nothing in it.
func (w *writer) identify(ctx context.Context) (version int, err error) {
	var app, tables int
	err = w.conn.QueryRowContext(ctx, `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&app, &version, &tables)
	switch {
	case err != nil:
		return 0, err
	case app == applicationID && version > 0:
		return version, column.CheckVersion(version, schemaVersion)
	case app != 0 || version != 0 || tables != 0:
		return 0, fmt.Errorf("%w, but another program's SQLite database", errForeign)
	}
	return 0, nil
}

// setUp readies the file. It may be repeated, and may race with other processes.
func (w *writer) setUp(ctx context.Context, h *holders, create bool) error {
	version, err := w.identify(ctx)
	if err != nil {
		return err
	}
	if version == 0 && !create {
		return fmt.Errorf("%w: it is empty", errForeign)
	}
	// The page size holds for a new file only. Short logs are checkpointed while
	// their pages are still cached, and are then overwritten in place, which
	// syncs faster than a file that grows.
	var mode string
	if err := w.conn.QueryRowContext(ctx, `PRAGMA page_size = 8192; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
		PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -16384;
		PRAGMA temp_store = MEMORY; PRAGMA journal_mode = WAL`).Scan(&mode); err != nil {
		return err
	}
	if mode != "wal" {
		return fmt.Errorf("the file system does not support a write-ahead log (the journal mode is %s)", mode)
	}
	if version == schemaVersion {
		return nil
	}
	return w.transact(func() error { return w.upgrade(ctx, h) })
}

func (w *writer) upgrade(ctx context.Context, h *holders) error {
	version, err := w.identify(ctx)
	if err != nil || version == schemaVersion {
		return err
	}
	// This code takes no lease in an older file, so a live holder is an older program.
	if version > 0 && h.sweep() {
		return errInUse
	}
	script := strings.Join(layouts[version:], "")
	if w.get(`SELECT 1 FROM sqlite_schema WHERE name = 'sealed_threads_INSERT'`, nil, new(int)) {
		script += sealScript(true)
	}
	if w.err != nil {
		return w.err
	}
	_, err = w.conn.ExecContext(ctx, fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d", script, applicationID, schemaVersion))
	return err
}
