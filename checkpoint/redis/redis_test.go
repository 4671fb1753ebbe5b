package redis_test

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/redis"
	"github.com/belay-go/belay/checkpoint/storetest"
	"github.com/belay-go/belay/internal/testserver"
)

func open(t testing.TB, url string, options ...redis.Option) checkpoint.Store {
	t.Helper()
	s, err := redis.Open(t.Context(), url, options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func connect(t testing.TB, addr string) *goredis.Client {
	client := goredis.NewClient(&goredis.Options{Addr: addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func TestConforms(t *testing.T) {
	server := testserver.Redis(t)
	storetest.Run(t, func(t *testing.T) checkpoint.Store { return open(t, server.URL+"?name="+rand.Text()) })
}

func TestConformsInACluster(t *testing.T) {
	ctx := t.Context()
	var nodes []*goredis.Client
	for i := range 2 {
		node := connect(t, testserver.Redis(t, "--cluster-enabled", "yes").Addr)
		require.NoError(t, node.ClusterAddSlotsRange(ctx, i*8192, i*8192+8191).Err())
		nodes = append(nodes, node)
	}
	host, port, _ := strings.Cut(nodes[1].Options().Addr, ":")
	require.NoError(t, nodes[0].Do(ctx, "cluster", "meet", host, port, nodes[1].ConfigGet(ctx, "cluster-port").Val()["cluster-port"]).Err())
	for _, node := range nodes {
		require.Eventually(t, func() bool { return strings.Contains(node.ClusterInfo(ctx).Val(), "cluster_state:ok") }, time.Minute, 20*time.Millisecond)
	}
	cluster := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{nodes[0].Options().Addr}, ReadTimeout: time.Minute})
	defer func() { require.NoError(t, cluster.Close()) }()

	opened := 0
	storetest.Run(t, func(t *testing.T) checkpoint.Store {
		opened++
		s, err := redis.New(t.Context(), cluster, redis.Name(fmt.Sprint("store", opened)))
		require.NoError(t, err)
		return s
	})
	for _, node := range nodes {
		require.Positive(t, node.DBSize(ctx).Val(), "both shards were used")
	}

	require.NoError(t, nodes[1].ConfigSet(ctx, "appendfsync", "no").Err())
	_, err := redis.New(ctx, cluster)
	require.ErrorContains(t, err, "appendfsync")
}

func TestServerThatCanLoseWritesIsRefused(t *testing.T) {
	for setting, value := range map[string]string{
		"maxmemory-policy": "allkeys-lru", "appendonly": "no", "appendfsync": "everysec", "no-appendfsync-on-rewrite": "yes",
	} {
		server := testserver.Redis(t, "--"+setting, value)
		_, err := redis.Open(t.Context(), server.URL)
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
		require.ErrorContains(t, err, fmt.Sprintf("%s from %q", setting, value))
		require.Zero(t, connect(t, server.Addr).DBSize(t.Context()).Val())
		open(t, server.URL, redis.AcceptDataLoss())
		open(t, server.URL+"?accept_data_loss=true")
	}
}

func TestServerThatHidesItsSettingsIsRefused(t *testing.T) {
	server := testserver.Redis(t, "--rename-command", "CONFIG", "")
	_, err := redis.Open(t.Context(), server.URL)
	require.ErrorContains(t, err, "allow CONFIG GET")
	open(t, server.URL, redis.AcceptDataLoss())
}

func TestNewerLayoutIsRefused(t *testing.T) {
	server := testserver.Redis(t)
	require.NoError(t, connect(t, server.Addr).Set(t.Context(), "{belay}:version", 3, 0).Err())
	_, err := redis.Open(t.Context(), server.URL)
	require.ErrorIs(t, err, checkpoint.ErrTooNew)
}

func start(t *testing.T, s checkpoint.Store) checkpoint.Lease {
	l := checkpoint.Lease{Thread: "t", Token: "a"}
	_, err := s.Claim(t.Context(), l, time.Hour, true)
	require.NoError(t, err)
	summary := &checkpoint.Summary{Graph: "g", Status: "s", Labels: map[string]string{"k": "v"}, Wake: time.Now()}
	require.NoError(t, s.Append(t.Context(), l, checkpoint.Write{Seq: 1, Records: [][]byte{{1}}, Summary: summary}))
	return l
}

func mailOf(t *testing.T, s checkpoint.Store) []checkpoint.Message {
	t.Helper()
	mail, err := s.Mail(t.Context(), checkpoint.MailQuery{Limit: 1 << 20})
	require.NoError(t, err)
	return mail
}

func TestWritesSurviveAKilledServer(t *testing.T) {
	server := testserver.Redis(t)
	s := open(t, server.URL)
	l := start(t, s)
	server.Restart()
	require.Eventually(t, func() bool {
		return s.Append(t.Context(), l, checkpoint.Write{Seq: 2, Records: [][]byte{{2}}}) == nil
	}, time.Minute, 10*time.Millisecond)
	records, err := s.Read(t.Context(), "t", 0, 0)
	require.NoError(t, err)
	require.Equal(t, []checkpoint.Record{{Seq: 1, Data: []byte{1}}, {Seq: 2, Data: []byte{2}}}, records)
}

func TestFullServerRefusesAWriteWholeAndCanBeEmptied(t *testing.T) {
	ctx, server := t.Context(), testserver.Redis(t)
	s, admin := open(t, server.URL), connect(t, server.Addr)
	l := start(t, s)
	for _, thread := range []string{"t", "unborn"} {
		_, err := s.Post(ctx, checkpoint.Message{Thread: thread, ID: "m", Opens: true})
		require.NoError(t, err)
	}
	before, err := s.Thread(ctx, "t")
	require.NoError(t, err)

	require.NoError(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())
	err = s.Append(ctx, l, checkpoint.Write{Seq: 2, Records: [][]byte{{2}}, Summary: &checkpoint.Summary{}, Ack: []string{"m"}})
	require.ErrorContains(t, err, "maxmemory")
	_, err = s.Post(ctx, checkpoint.Message{Thread: "t", ID: "more"})
	require.ErrorContains(t, err, "maxmemory")
	require.Len(t, mailOf(t, s), 2)
	after, err := s.Thread(ctx, "t")
	require.NoError(t, err)
	require.Equal(t, before, after)

	for _, l.Thread = range []string{"t", "unborn"} {
		row, err := s.Claim(ctx, l, time.Hour, true)
		require.NoError(t, err)
		require.NoError(t, s.Append(ctx, l, checkpoint.Write{Ack: []string{row.Inbox[0].ID}}))
		require.NoError(t, s.Delete(ctx, l))
	}
	require.ElementsMatch(t, []string{"{belay}:version", "{belay}:posts"}, admin.Keys(ctx, "*").Val())
}

func TestLostReplyIsNotSentAgain(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr)
	s := open(t, "redis://"+proxy.Addr)
	start(t, s)
	proxy.LoseReplyTo("only once")
	_, err := s.Post(t.Context(), checkpoint.Message{Thread: "t", ID: "only once"})
	require.Error(t, err)
	require.Len(t, mailOf(t, s), 1)
}

func TestBackupOfALiveStoreIsRestored(t *testing.T) {
	ctx, dir, server := t.Context(), t.TempDir(), testserver.Redis(t, "--repl-diskless-sync-delay", "0")
	l := start(t, open(t, server.URL))
	out, err := exec.Command(testserver.Program(t, "redis-cli"), "-u", server.URL, "--rdb", filepath.Join(dir, "dump.rdb")).CombinedOutput()
	require.NoError(t, err, "%s", out)

	restored := testserver.Redis(t, "--dir", dir, "--appendonly", "no")
	require.NoError(t, connect(t, restored.Addr).ConfigSet(ctx, "appendonly", "yes").Err())
	require.NoError(t, open(t, restored.URL).Append(ctx, l, checkpoint.Write{Seq: 2, Records: [][]byte{{2}}}))
	require.Eventually(t, func() bool {
		return strings.Contains(connect(t, restored.Addr).Info(ctx, "persistence").Val(), "aof_rewrite_in_progress:0")
	}, time.Minute, 50*time.Millisecond, "the server's child has left the directory")
}
