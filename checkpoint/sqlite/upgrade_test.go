package sqlite_test

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
)

// layout1 returns a file with what commit 770437c stored, under a key of 32 ones.
func layout1(t *testing.T) string {
	script, err := os.ReadFile("testdata/layout1.sql")
	require.NoError(t, err)
	path := newPath(t)
	db := direct(t, path)
	_, err = db.Exec(string(script))
	require.NoError(t, err)
	require.NoError(t, db.Close())
	return path
}

func TestFirstLayoutIsUpgradedOnceAndWhole(t *testing.T) {
	ctx, path := t.Context(), layout1(t)
	var openers errgroup.Group
	for range 4 {
		openers.Go(func() error {
			s, err := sqlite.Open(ctx, path)
			if err != nil {
				return err
			}
			return s.Close()
		})
	}
	require.NoError(t, openers.Wait())
	require.Equal(t, 2, number(t, direct(t, path), "PRAGMA user_version"))

	s, err := checkpoint.Encrypt(open(t, path), bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	_, err = s.Post(ctx, checkpoint.Message{Thread: "mailed", ID: "new", Body: []byte("new")})
	require.NoError(t, err)
	taken := take(t, s)
	require.Len(t, taken, 2)
	require.Equal(t, []string{"due", "mailed"}, []string{taken[0].ID, taken[1].ID})
	require.Equal(t, []checkpoint.Record{{Seq: 1, Data: []byte("a")}, {Seq: 2, Data: []byte("b")}}, taken[1].Records)
	var mail []string
	for _, m := range taken[1].Inbox {
		mail = append(mail, strings.Join([]string{m.ID, m.Graph, m.Owner, string(m.Body)}, " "))
	}
	require.Equal(t, []string{"2 g ann second", "3 g ann third", "new g ann new"}, mail)
	sleeper, err := s.Thread(ctx, "sleeper")
	require.NoError(t, err)
	require.Equal(t, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC), sleeper.Wake)
	it, err := s.Get(ctx, "k")
	require.NoError(t, err)
	require.Equal(t, "v", string(it.Value))
}

func TestFileThatAnEarlierVersionIsDrivingIsNotUpgraded(t *testing.T) {
	path := layout1(t)
	holder := flock.New(path + "-lock-" + strings.Repeat("A", 26))
	require.NoError(t, holder.Lock())
	_, err := sqlite.Open(t.Context(), path)
	require.ErrorContains(t, err, "earlier version of Belay is using the file")
	require.Equal(t, 1, number(t, direct(t, path), "PRAGMA user_version"))
	require.NoError(t, holder.Close())
	open(t, path)
}

func TestSealedFileStaysSealedWhenItIsUpgraded(t *testing.T) {
	path := layout1(t)
	db := direct(t, path)
	_, err := db.Exec("CREATE TRIGGER sealed_threads_INSERT BEFORE INSERT ON threads BEGIN SELECT RAISE(ABORT, 'sealed'); END")
	require.NoError(t, err)
	open(t, path)
	_, err = db.Exec("DELETE FROM mail")
	require.ErrorContains(t, err, "is sealed")
}
