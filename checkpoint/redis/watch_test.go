package redis_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/testserver"
)

func TestWatchTellsOfOtherStoresAndOfEachReconnection(t *testing.T) {
	ctx, server := t.Context(), testserver.Redis(t)
	s, other, admin := open(t, server.URL), open(t, server.URL), connect(t, server.Addr)
	notices := make(chan checkpoint.Notice, 99)
	defer s.Watch(func(n checkpoint.Notice) { notices <- n })()

	for _, id := range []string{"before", "after a break"} {
		require.Zero(t, <-notices)
		for _, poster := range []checkpoint.Store{s, other} {
			_, err := poster.Post(ctx, checkpoint.Message{Thread: id, ID: rand.Text()})
			require.NoError(t, err)
			require.Equal(t, checkpoint.Notice{Thread: id, Posted: true}, <-notices)
		}
		require.NoError(t, other.Delete(ctx, start(t, other)))
		require.Equal(t, checkpoint.Notice{Thread: "t"}, <-notices, "its own post was told only once")
		require.NoError(t, other.Append(ctx, start(t, other), checkpoint.Write{Seq: 2, Records: [][]byte{{2}}, Release: true}))
		require.Equal(t, checkpoint.Notice{Thread: "t"}, <-notices)
		l := checkpoint.Lease{Thread: "t", Token: "b"}
		_, err := other.Claim(ctx, l, time.Hour, false)
		require.NoError(t, err)
		require.NoError(t, other.Delete(ctx, l))
		require.Equal(t, checkpoint.Notice{Thread: "t"}, <-notices)
		require.NoError(t, admin.ClientKillByFilter(ctx, "TYPE", "pubsub").Err())
	}
}

func TestUserWithNoChannelsCanStillWrite(t *testing.T) {
	ctx, server := t.Context(), testserver.Redis(t)
	require.NoError(t, connect(t, server.Addr).Do(ctx, "acl", "setuser", "default", "resetchannels").Err())
	s := open(t, server.URL)
	defer s.Watch(func(checkpoint.Notice) {})()
	_, err := s.Post(ctx, checkpoint.Message{Thread: "t", ID: "m"})
	require.NoError(t, err)
	require.NoError(t, s.Release(ctx, start(t, s)))
}
