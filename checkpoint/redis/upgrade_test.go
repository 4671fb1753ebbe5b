package redis_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/testserver"
)

// layout1 returns a server with what commit 770437c stored, under a key of 32 ones.
func layout1(t *testing.T) *testserver.Server {
	commands, err := os.ReadFile("testdata/layout1.txt")
	require.NoError(t, err)
	server := testserver.Redis(t)
	cli := exec.Command(testserver.Program(t, "redis-cli"), "-u", server.URL)
	cli.Stdin = bytes.NewReader(commands)
	out, err := cli.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return server
}

func TestFirstLayoutIsUpgradedOnceAndWhole(t *testing.T) {
	ctx, server := t.Context(), layout1(t)
	open(t, server.URL)
	admin := connect(t, server.Addr)
	require.Equal(t, "2", admin.Get(ctx, "{belay}:version").Val())
	require.Zero(t, admin.Exists(ctx, "{belay}:wake", "{belay}:index:mail", "{belay}:inbox:mailed").Val())

	s, err := checkpoint.Encrypt(open(t, server.URL), bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	_, err = s.Post(ctx, checkpoint.Message{Thread: "mailed", ID: "new", Body: []byte("new")})
	require.NoError(t, err)
	batch, err := s.Take(ctx, checkpoint.Take{Token: "taker", TTL: time.Hour, Graphs: []string{"g"}, Limit: 9})
	require.NoError(t, err)
	taken := batch.Threads
	require.Len(t, taken, 2)
	require.Equal(t, []string{"due", "mailed"}, []string{taken[0].ID, taken[1].ID})
	require.Equal(t, []checkpoint.Record{{Seq: 1, Data: []byte("a")}, {Seq: 2, Data: []byte("b")}}, taken[1].Records)
	var mail []string
	for _, m := range taken[1].Inbox {
		mail = append(mail, strings.Join([]string{m.ID, m.Graph, m.Owner, string(m.Body)}, " "))
	}
	require.Equal(t, []string{"2 g ann second", "3 g ann third", "new g ann new"}, mail)
	require.WithinDuration(t, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC), time.Now().Add(batch.Next), time.Hour)
	it, err := s.Get(ctx, "k")
	require.NoError(t, err)
	require.Equal(t, "v", string(it.Value))
}

func TestUpgradeThatWasInterruptedIsFinished(t *testing.T) {
	const copies = 600
	ctx, server := t.Context(), layout1(t)
	_, err := connect(t, server.Addr).Pipelined(ctx, func(p goredis.Pipeliner) error {
		for i := range copies {
			p.Copy(ctx, "{belay}:thread:mailed", fmt.Sprint("{belay}:thread:", i), 0, false)
			p.Copy(ctx, "{belay}:inbox:mailed", fmt.Sprint("{belay}:inbox:", i), 0, false)
			p.ZAdd(ctx, "{belay}:index:mail", goredis.Z{Member: fmt.Sprintf("%018d%d", 1, i)})
		}
		return p.Set(ctx, "{belay}:version", 2, 0).Err()
	})
	require.NoError(t, err)
	require.Len(t, mailOf(t, open(t, server.URL)), 2*(copies+1))
}

func TestSealedStoreStaysSealedWhenItIsUpgraded(t *testing.T) {
	ctx, server := t.Context(), layout1(t)
	admin := connect(t, server.Addr)
	require.NoError(t, admin.Set(ctx, "{belay}:version", "1 sealed", 0).Err())
	require.Len(t, mailOf(t, open(t, server.URL)), 2)
	require.Equal(t, "2 sealed", admin.Get(ctx, "{belay}:version").Val())
}
