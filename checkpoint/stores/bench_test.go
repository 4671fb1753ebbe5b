package stores_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/testserver"
)

var (
	step    = [][]byte{make([]byte, 60)}
	running = &checkpoint.Summary{Graph: "g", Status: "running", Wake: time.Unix(1, 0)}
	done    = &checkpoint.Summary{Graph: "g", Status: "done"}
)

func forEachStore(b *testing.B, f func(b *testing.B, s checkpoint.Store, bare *sql.DB)) {
	b.Run("memory", func(b *testing.B) { f(b, open(b, "memory:"), nil) })
	b.Run("encrypted", func(b *testing.B) {
		s, err := checkpoint.Encrypt(open(b, "memory:"), make([]byte, 32))
		require.NoError(b, err)
		f(b, s, nil)
	})
	b.Run("sqlite", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "belay.db")
		f(b, open(b, path), connect(b, "sqlite", path+"?_pragma=synchronous(FULL)&_pragma=wal_autocheckpoint(100)"))
	})
	b.Run("postgres", func(b *testing.B) {
		url := testserver.Postgres(b).URL
		f(b, open(b, url), connect(b, "pgx", url+"&search_path=belay"))
	})
	b.Run("redis", func(b *testing.B) {
		server := testserver.Redis(b)
		client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
		b.Cleanup(func() { require.NoError(b, client.Close()) })
		f(b, inRedis{open(b, server.URL), client}, nil)
	})
}

// inRedis is a store with a way into its server.
type inRedis struct {
	checkpoint.Store
	client *redis.Client
}

func connect(b *testing.B, driver, source string) *sql.DB {
	db, err := sql.Open(driver, source)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, db.Close()) })
	return db
}

func begin(b *testing.B, s checkpoint.Store, records [][]byte) (checkpoint.Lease, error) {
	l := checkpoint.Lease{Thread: rand.Text(), Token: rand.Text()}
	if _, err := s.Claim(b.Context(), l, time.Hour, true); err != nil {
		return l, err
	}
	return l, s.Append(b.Context(), l, checkpoint.Write{Seq: 1, Records: records, Summary: running})
}

// BenchmarkAppend times runs of 100 lone appends, in turn with as many bare
// synced inserts, so that both meet the same noise.
func BenchmarkAppend(b *testing.B) {
	forEachStore(b, func(b *testing.B, s checkpoint.Store, bare *sql.DB) {
		l, err := begin(b, s, step)
		require.NoError(b, err)
		var insert *sql.Stmt
		if bare != nil {
			_, err = bare.Exec(`CREATE TABLE bare (id INTEGER PRIMARY KEY, data bytea)`)
			require.NoError(b, err)
			insert, err = bare.Prepare(`INSERT INTO bare VALUES ($1, $2)`)
			require.NoError(b, err)
		}
		var ours, theirs time.Duration
		for seq := int64(2); b.Loop(); seq += 100 {
			start := time.Now()
			for i := int64(0); i < 100 && err == nil; i++ {
				err = s.Append(b.Context(), l, checkpoint.Write{Seq: seq + i, Records: step})
			}
			middle := time.Now()
			for i := int64(0); i < 100 && err == nil && bare != nil; i++ {
				_, err = insert.Exec(seq+i, step[0])
			}
			ours, theirs = ours+middle.Sub(start), theirs+time.Since(middle)
		}
		require.NoError(b, err)
		b.ReportMetric(ours.Seconds()*1e4/float64(b.N), "µs/append")
		if bare != nil {
			b.ReportMetric(ours.Seconds()/theirs.Seconds(), "x-bare")
		}
	})
}

// BenchmarkManyRuns times 256 runs at once, each a claim and 21 appends.
func BenchmarkManyRuns(b *testing.B) {
	const runs, appends = 256, 21
	forEachStore(b, func(b *testing.B, s checkpoint.Store, _ *sql.DB) {
		for b.Loop() {
			var group errgroup.Group
			for range runs {
				group.Go(func() error {
					l, err := begin(b, s, step)
					for seq := int64(2); seq < appends && err == nil; seq++ {
						err = s.Append(b.Context(), l, checkpoint.Write{Seq: seq, Records: step})
					}
					if err != nil {
						return err
					}
					return s.Append(b.Context(), l, checkpoint.Write{Seq: appends, Records: step, Summary: done, Release: true})
				})
			}
			require.NoError(b, group.Wait())
		}
		b.ReportMetric(float64(b.N*runs*appends)/b.Elapsed().Seconds(), "appends/s")
	})
}

// BenchmarkRead loads 2,000 records of 1.1 KB.
func BenchmarkRead(b *testing.B) {
	forEachStore(b, func(b *testing.B, s checkpoint.Store, _ *sql.DB) {
		records := make([][]byte, 2000)
		for i := range records {
			records[i] = make([]byte, 1100)
			_, _ = rand.Read(records[i])
		}
		l, err := begin(b, s, records)
		require.NoError(b, err)
		for b.Loop() {
			got, err := s.Read(b.Context(), l.Thread, 0, 0)
			require.NoError(b, err)
			require.Len(b, got, len(records))
		}
	})
}

// BenchmarkList searches for the 20 oldest of many threads. The durable stores are
// filled directly, which is quick enough for a million.
func BenchmarkList(b *testing.B) {
	forEachStore(b, func(b *testing.B, s checkpoint.Store, bare *sql.DB) {
		rare := &checkpoint.Summary{Graph: "rare", Status: "done", Labels: map[string]string{"all": "v", "user": "ann"}, Wake: time.Unix(1, 0)}
		fill(b, s, 20, rare, true)
		fill(b, s, 20, &checkpoint.Summary{Graph: "g", Status: "failed"}, false)
		sizes, stored := []int{10_000, 100_000}, 0
		keys, isRedis := s.(inRedis)
		if bare != nil || isRedis {
			sizes = []int{100_000, 1_000_000}
		}
		if testing.Short() {
			sizes = []int{1000}
		}
		for _, size := range sizes {
			common := &checkpoint.Summary{Graph: "g", Status: "done", Labels: map[string]string{"all": "v"}}
			switch {
			case isRedis:
				fillKeys(b, keys.client, stored, size)
			case bare != nil:
				fillTables(b, bare, stored, size)
			default:
				fill(b, s, size-stored, common, false)
			}
			stored = size
			for _, c := range []struct {
				name string
				q    checkpoint.Query
			}{
				{"newest", checkpoint.Query{Limit: 20}},
				{"due", checkpoint.Query{Due: true, Graph: "rare"}},
				{"status", checkpoint.Query{Status: "failed"}},
				{"graph", checkpoint.Query{Graph: "rare"}},
				{"both", checkpoint.Query{Graph: "rare", Status: "done"}},
				{"labels", checkpoint.Query{Labels: rare.Labels}},
				{"page", checkpoint.Query{Labels: common.Labels, Limit: 20, After: checkpoint.Cursor{Updated: time.Now()}}},
			} {
				b.Run(fmt.Sprint(c.name, "/", size), func(b *testing.B) {
					for b.Loop() {
						rows, err := s.List(b.Context(), c.q)
						require.NoError(b, err)
						require.Len(b, rows, 20)
					}
				})
			}
		}
	})
}

func fill(b *testing.B, s checkpoint.Store, n int, summary *checkpoint.Summary, mail bool) {
	var group errgroup.Group
	group.SetLimit(64)
	for range n {
		group.Go(func() error {
			l := checkpoint.Lease{Thread: rand.Text(), Token: "t"}
			_, err := s.Claim(b.Context(), l, time.Hour, true)
			if err == nil && mail {
				_, err = s.Post(b.Context(), checkpoint.Message{Thread: l.Thread, ID: "m", Wake: checkpoint.Never()})
			}
			if err != nil {
				return err
			}
			return s.Append(b.Context(), l, checkpoint.Write{Seq: 1, Records: step, Summary: summary, Release: true})
		})
	}
	require.NoError(b, group.Wait())
}

func fillTables(b *testing.B, db *sql.DB, from, to int) {
	own, ownValue, analyze := "owner", "''", ""
	if _, err := db.Exec(`SELECT owner FROM threads LIMIT 0`); err != nil {
		own, ownValue, analyze = "last", "1", "ANALYZE"
	}
	numbers := fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d)`, from+1, to)
	_, err := db.Exec(fmt.Sprintf(`
		%[1]s INSERT INTO threads (name, incarnation, expires, first, base, created, updated, graph, status, labels, %[3]s)
		SELECT 't' || i, 't', 0, 1, 1, 0, %[2]d + i, 'g', 'done', '{"all":"v"}', %[4]s FROM n;
		%[1]s INSERT INTO labels SELECT 'all', 'v', %[2]d + i, 't' || i FROM n; %[5]s`,
		numbers, time.Now().UnixMicro(), own, ownValue, analyze))
	require.NoError(b, err)
}

func fillKeys(b *testing.B, client *redis.Client, from, to int) {
	const perCall = 1000
	script := redis.NewScript(`for i = ARGV[1], ARGV[2] do
		local id, at = 't' .. i, ARGV[3] .. string.format('%06d', i % 1e6)
		redis.call('HSET', '{belay}:thread:' .. id, 'incarnation', 't', 'token', '', 'created', at, 'updated', at, 'wake', 0,
			'first', 1, 'base', 1, 'last', 1, 'graph', 'g', 'status', 'done', 'labels', '{"all":"v"}')
		for _, index in ipairs { 'all', 'graph:g', 'status:done', 'both:1:g:done', 'label:3:all:v' } do
			redis.call('ZADD', '{belay}:index:' .. index, 0, at .. id)
		end
	end return 0`)
	second := fmt.Sprintf("%012d", time.Now().Unix()-time.Time{}.Unix()+1)
	for ; from < to; from += perCall {
		require.NoError(b, script.Run(b.Context(), client, nil, from+1, min(from+perCall, to), second).Err())
	}
}
