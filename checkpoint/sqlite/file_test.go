package sqlite_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
)

func write(seq int64, data []byte) checkpoint.Write {
	return checkpoint.Write{Seq: seq, Records: [][]byte{data}}
}

// start claims a thread that is due, and gives it one record.
func start(t *testing.T, s checkpoint.Store, thread string) checkpoint.Lease {
	t.Helper()
	l, w := checkpoint.Lease{Thread: thread, Token: "first"}, write(1, []byte("start"))
	w.Summary = &checkpoint.Summary{Wake: time.Unix(1, 0), Labels: map[string]string{"k": "v"}}
	_, err := s.Claim(t.Context(), l, time.Hour, true)
	require.NoError(t, err)
	require.NoError(t, s.Append(t.Context(), l, w))
	return l
}

func direct(t *testing.T, path string) *sql.DB {
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func number(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

func filesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func needUnix(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix file names, modes and links")
	}
}

func TestFilesArePrivateAndNamedLiterally(t *testing.T) {
	needUnix(t)
	for _, name := range []string{"a b.db", "a?mode=memory", "a#b", "100%", "a%20b", "file:a", "é[*].db"} {
		t.Chdir(t.TempDir())
		s := open(t, name)
		start(t, s, "t")
		require.Len(t, filesIn(t, "."), 4, "the database, its log, their index and a lock")
		for _, file := range filesIn(t, ".") {
			info, err := os.Stat(file)
			require.NoError(t, err)
			require.Equal(t, os.FileMode(0o600), info.Mode(), file)
		}
		require.NoError(t, s.Close())
		require.Equal(t, []string{name}, filesIn(t, "."))
	}
}

func TestEveryPathToAFileSeesItsHolders(t *testing.T) {
	needUnix(t)
	dir := t.TempDir()
	t.Chdir(dir)
	require.NoError(t, os.MkdirAll("real/sub", 0o700))
	require.NoError(t, os.Symlink("real/belay.db", "link.db"))
	require.NoError(t, os.Symlink("real/sub", "shortcut"))
	start(t, open(t, "link.db"), "t")
	others := []checkpoint.Store{open(t, filepath.Join(dir, "real", "belay.db")), open(t, "shortcut/../belay.db")}
	t.Chdir(t.TempDir())
	for _, s := range others {
		_, err := s.Claim(t.Context(), checkpoint.Lease{Thread: "t", Token: "second"}, time.Hour, true)
		require.ErrorIs(t, err, checkpoint.ErrBusy)
	}
}

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	text := func(content []byte) func(string) {
		return func(path string) { require.NoError(t, os.WriteFile(path, content, 0o644)) }
	}
	statement := func(path, statement string) {
		db := direct(t, path)
		_, err := db.Exec(statement)
		require.NoError(t, err)
		require.NoError(t, db.Close())
	}
	for name, c := range map[string]struct {
		make func(path string)
		want error
	}{
		"one byte":   {text([]byte("\n")), checkpoint.ErrInvalid},
		"short text": {text([]byte("notes")), checkpoint.ErrInvalid},
		"long text":  {text(bytes.Repeat([]byte("notes\n"), 9999)), checkpoint.ErrInvalid},
		"another app": {func(path string) {
			statement(path, "CREATE TABLE threads (id)")
		}, checkpoint.ErrInvalid},
		"newer": {func(path string) {
			require.NoError(t, open(t, path).Close())
			statement(path, "PRAGMA user_version = 3")
		}, checkpoint.ErrTooNew},
		"cut short": {func(path string) {
			require.NoError(t, open(t, path).Close())
			require.NoError(t, os.Truncate(path, 20_000))
		}, checkpoint.ErrDamaged},
	} {
		path := newPath(t)
		c.make(path)
		before, err := os.ReadFile(path)
		require.NoError(t, err)
		_, err = sqlite.Open(t.Context(), path)
		require.ErrorIs(t, err, c.want, name)
		require.ErrorContains(t, err, "belay.db")
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, bytes.Equal(before, after), name)
		require.Len(t, filesIn(t, filepath.Dir(path)), 1, name)
	}
	for _, path := range []string{"", ":memory:", t.TempDir()} {
		_, err := sqlite.Open(t.Context(), path)
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
	}
	_, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "missing", "belay.db"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestAFileThatCannotBeOpenedSaysWhatToCheck(t *testing.T) {
	path := filepath.Join(t.TempDir(), "belay.db")
	require.NoError(t, open(t, path).Close())
	require.NoError(t, os.Mkdir(path+"-wal", 0o700)) // Unlike a file's mode, this stops root too.
	_, err := sqlite.Open(t.Context(), path)
	require.ErrorContains(t, err, "may read and write the file and its directory")
}

func TestSpaceFollowsTheDataAndIsReused(t *testing.T) {
	const records, size = 2000, 1100
	ctx, path := t.Context(), newPath(t)
	s, db, data := open(t, path), direct(t, path), make([]byte, size)
	for round := range 3 {
		l := start(t, s, fmt.Sprint(round))
		for seq := int64(2); seq < records+2; seq += 4 {
			require.NoError(t, s.Append(ctx, l, checkpoint.Write{Seq: seq, Records: [][]byte{data, data, data, data}}))
		}
		require.Less(t, number(t, db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"), records*size*5/4)
		if round == 0 {
			require.NoError(t, s.Compact(ctx, l.Thread, l.Token, checkpoint.Record{Seq: records}))
		} else {
			require.NoError(t, s.Delete(ctx, l))
		}
	}
}

func TestDeletionAndExpiryLeaveNoRows(t *testing.T) {
	ctx, path := t.Context(), newPath(t)
	s, db := open(t, path), direct(t, path)
	l := start(t, s, "t")
	require.NoError(t, s.Append(ctx, l, checkpoint.Write{Seq: 2, Records: [][]byte{{}}, Summary: &checkpoint.Summary{Labels: map[string]string{"k": "w"}}}))
	_, err := s.Post(ctx, checkpoint.Message{Thread: "t", ID: "m"})
	require.NoError(t, err)
	require.NoError(t, s.Append(ctx, l, checkpoint.Write{Ack: []string{"m"}}))
	require.NoError(t, s.Delete(ctx, l))
	for _, table := range []string{"threads", "records", "labels", "mail"} {
		require.Zero(t, number(t, db, "SELECT count(*) FROM "+table), table)
	}
	for i := range 20 {
		_, err := s.Put(ctx, checkpoint.Item{Key: fmt.Sprint(i)}, time.Nanosecond)
		require.NoError(t, err)
	}
	require.Less(t, number(t, db, "SELECT count(*) FROM items"), 20)
}

func TestBackupOfALiveStoreOpens(t *testing.T) {
	path, backup := newPath(t), newPath(t)
	start(t, open(t, path), "t")
	_, err := direct(t, path).Exec("VACUUM INTO ?", backup)
	require.NoError(t, err)
	restored := open(t, backup)
	requireHeld(t, restored, false)
	require.NoError(t, restored.Append(t.Context(), checkpoint.Lease{Thread: "t", Token: "heir"}, write(2, nil)))
}
