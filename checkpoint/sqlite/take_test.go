package sqlite_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
)

func take(t *testing.T, s checkpoint.Store) []checkpoint.Taken {
	t.Helper()
	batch, err := s.Take(t.Context(), checkpoint.Take{Token: "taker", TTL: time.Hour, Graphs: []string{"g"}, Limit: 9})
	require.NoError(t, err)
	return batch.Threads
}

func TestThreadsOfAClosedStoreAreTakenAtOnce(t *testing.T) {
	path := newPath(t)
	holder, worker := open(t, path), open(t, path)
	start(t, holder, "t")
	require.Empty(t, take(t, worker))
	require.NoError(t, holder.Close())
	taken := take(t, worker)
	require.Len(t, taken, 1)
	require.True(t, taken[0].Vacated)
}

func TestTakeBringsOnlyRecordsThatAreShortAndWhole(t *testing.T) {
	ctx, path := t.Context(), newPath(t)
	s := open(t, path)
	for thread, records := range map[string][][]byte{
		"damaged": {[]byte("lost")}, "large": {make([]byte, 1<<20)}, "long": make([][]byte, 100), "short": {[]byte("b")},
	} {
		require.NoError(t, s.Append(ctx, start(t, s, thread), checkpoint.Write{Seq: 2, Records: records, Release: true}))
	}
	_, err := direct(t, path).Exec("DELETE FROM records WHERE data = CAST('lost' AS BLOB)")
	require.NoError(t, err)

	got := map[string]int{}
	for _, taken := range take(t, s) {
		got[taken.ID] = len(taken.Records)
	}
	require.Equal(t, map[string]int{"damaged": 0, "large": 0, "long": 0, "short": 2}, got)
}
