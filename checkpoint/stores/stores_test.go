package stores_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/internal/testserver"
)

func open(t testing.TB, location string) checkpoint.Store {
	t.Helper()
	s, err := stores.Open(t.Context(), location)
	require.NoError(t, err, location)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestEverySpellingOfAPathOpensTheSameFile(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("USERPROFILE", dir)
	path := filepath.Join(dir, "my belay.db")
	_, err := open(t, path).Put(t.Context(), checkpoint.Item{Key: "k"}, 0)
	require.NoError(t, err)
	escaped := "/" + strings.TrimPrefix(strings.ReplaceAll(filepath.ToSlash(path), " ", "%20"), "/")
	for _, location := range []string{
		"my belay.db", " ./my belay.db\n", "~/my belay.db", "sqlite:my belay.db", "SQLite://my%20belay.db", "sqlite://" + escaped, "file:" + escaped,
	} {
		_, err := open(t, location).Get(t.Context(), "k")
		require.NoError(t, err, location)
	}
}

func TestMemoryAndBadLocationsMakeNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, location := range []string{"memory", "memory:", "memory://", ":memory:"} {
		open(t, location)
	}
	for _, location := range []string{
		"", " ", "mysql://u:hunter2@127.0.0.1/db", "postgres:/u:hunter2@127.0.0.1", "postgres//127.0.0.1", "u:hunter2@127.0.0.1",
		"127.0.0.1:6379", "host=127.0.0.1 password=hunter2", "sqlite:a.db?mode=ro", "sqlite:", "sqlite://u:hunter2@127.0.0.1/a.db",
		`"a.db"`, "'sqlite:a.db'\n", `"memory:"`, "a.db?_journal=WAL", "a.db?_pragma=key(hunter2)",
	} {
		_, err := stores.Open(t.Context(), location)
		require.ErrorIs(t, err, checkpoint.ErrInvalid, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
	files, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, files)
}

func TestPasswordsStayOutOfErrors(t *testing.T) {
	for scheme, server := range map[string]*testserver.Server{"postgres": testserver.Postgres(t), "redis": testserver.Redis(t)} {
		for _, rest := range []string{
			"nobody:hunter2@ADDR/0", "nobody:hunter2@ADDR:x/0", "nobody:hunter2%zz@ADDR/0", "nobody:hun ter2@ADDR/0",
			"nobody:a@hunter2@ADDR/0", "nobody:hunter2/x@ADDR/0", "127.0.0.1:1/hunter2@ADDR/0", "127.0.0.1:1?hunter2@ADDR/0",
			"127.0.0.1:1?a=hunter2@ADDR/0", "127.0.0.1:1#hunter2@ADDR/0", "nobody@ADDR/0?password=hunter2&sslmode=wrong",
		} {
			_, err := stores.Open(t.Context(), scheme+"://"+strings.Replace(rest, "ADDR", server.Addr, 1))
			require.Error(t, err, rest)
			require.NotContains(t, err.Error(), "ter2", rest)
		}
	}
}

func TestThreadsMoveThroughEveryKindOfStore(t *testing.T) {
	ctx, dir, src := t.Context(), t.TempDir(), open(t, "memory:")
	l := checkpoint.Lease{Thread: "t", Token: "first"}
	_, err := src.Claim(ctx, l, time.Hour, true)
	require.NoError(t, err)
	require.NoError(t, src.Append(ctx, l, checkpoint.Write{Seq: 7, Records: [][]byte{{7}, {8}}, Base: 8, Summary: running, Release: true}))
	require.NoError(t, errorOf(src.Post(ctx, letter("t", "mail"))))
	want, err := src.Thread(ctx, "t")
	require.NoError(t, err)

	for _, location := range []string{filepath.Join(dir, "belay.db"), testserver.Postgres(t).URL, testserver.Redis(t).URL} {
		for range 2 {
			_, err := stores.OpenExisting(ctx, location)
			require.ErrorIs(t, err, checkpoint.ErrNotFound, "nothing is made, however often it is asked for")
		}
		_, err = checkpoint.Copy(ctx, open(t, location), src, checkpoint.CopyOptions{})
		require.NoError(t, err)

		dst, err := stores.OpenExisting(ctx, location)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, dst.Close()) })
		got, err := dst.Thread(ctx, "t")
		require.NoError(t, err)
		want.Created, want.Updated = got.Created, got.Updated
		require.Equal(t, want, got)
		mail, err := dst.Mail(ctx, checkpoint.MailQuery{})
		require.NoError(t, err)
		require.Len(t, mail, 1)
		records, err := dst.Read(ctx, "t", 1, 0)
		require.NoError(t, err)
		require.Equal(t, []checkpoint.Record{{Seq: 7, Data: []byte{7}}, {Seq: 8, Data: []byte{8}}}, records)
		src = dst
	}
}
