package postgres_test

import (
	"os"
	osexec "os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/postgres"
	"github.com/belay-go/belay/internal/testserver"
)

// oldWrites are batches as release 1 sends them. They leave a thread with two messages, of three.
const oldWrites = `SELECT belay.write('{}', '[
	{"kind": "claim", "name": "t", "token": "old", "ttl": 1, "create": true},
	{"kind": "append", "name": "t", "token": "old", "seq": 1, "blob": 1, "count": 1, "mark": 2,
		"summary": true, "graph": "g", "status": "waiting", "labels": {"owner": "ann"}},
	{"kind": "post", "name": "t", "count": 64, "body": "c3RhbGU="},
	{"kind": "post", "name": "t", "count": 64, "body": "AP8="},
	{"kind": "post", "name": "t", "count": 64},
	{"kind": "append", "name": "t", "token": "old", "seq": 2, "blob": 2, "count": 1, "mark": 5, "ack": 1, "release": true},
	{"kind": "put", "name": "k", "version": -1, "blob": 1}
]', ARRAY['one', 'two']::bytea[], NULL, NULL, NULL, NULL, NULL)`

// makeOldStore makes a store of layout 1 that belongs to the role owner, and that the role app can use.
func makeOldStore(t *testing.T, server *testserver.Server) (admin *pgxpool.Pool) {
	layout, err := os.ReadFile("testdata/layout1.sql")
	require.NoError(t, err)
	admin = connect(t, server.URL)
	exec(t, admin, `CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO owner; SET LOCAL ROLE owner;`+
		string(layout)+`GRANT USAGE ON SCHEMA belay TO app; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA belay TO app;`+oldWrites)
	return admin
}

func TestUpgradeKeepsWhatRelease1Stored(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	admin := makeOldStore(t, server)
	_, err := postgres.Open(ctx, server.URL+"&user=app")
	require.ErrorContains(t, err, "run belay migrate")

	var upgrades errgroup.Group
	for range 4 {
		upgrades.Go(func() error {
			s, err := postgres.Open(ctx, server.URL, postgres.MustExist())
			if err != nil {
				return err
			}
			return s.Close()
		})
	}
	require.NoError(t, upgrades.Wait())

	s := open(t, server.URL+"&user=app")
	requireLog(t, s, "t", "one", "two")
	item, err := s.Get(ctx, "k")
	require.NoError(t, err)
	require.Equal(t, "one", string(item.Value))
	_, err = s.Post(ctx, checkpoint.Message{Thread: "t", ID: "new", Body: []byte("new")})
	require.NoError(t, err)
	b, err := s.Take(ctx, checkpoint.Take{Token: "new", TTL: time.Hour, Graphs: []string{"g"}, Limit: 1})
	require.NoError(t, err)
	var got [][]string
	for _, m := range b.Threads[0].Inbox {
		got = append(got, []string{m.ID, m.Graph, m.Owner, string(m.Body)})
	}
	require.Equal(t, [][]string{{"inbox-2", "g", "ann", "\x00\xff"}, {"inbox-3", "g", "ann", ""}, {"new", "g", "ann", "new"}}, got)
	require.NoError(t, open(t, server.URL+"&user=owner").(checkpoint.Sealer).SetSealed(ctx, true), "the owner owns the new table too")

	var version int
	require.NoError(t, admin.QueryRow(ctx, `SELECT min(version) FROM belay.belay_version`).Scan(&version))
	require.Greater(t, version, 1, "release 1 refuses to open it")
	_, err = admin.Exec(ctx, oldWrites)
	require.ErrorContains(t, err, "does not exist", "and cannot go on writing")
}

func TestUpgradedLayoutIsThatOfANewStore(t *testing.T) {
	server := testserver.Postgres(t)
	admin := makeOldStore(t, server)
	layout := func() []string {
		open(t, server.URL)
		dump, err := osexec.Command(testserver.Program(t, "pg_dump"), "--schema=belay", "--schema-only", "--no-owner", "--no-acl", server.URL).Output()
		require.NoError(t, err)
		return slices.DeleteFunc(strings.Split(string(dump), "\n"), func(line string) bool { return strings.HasPrefix(line, `\`) })
	}
	upgraded := layout()
	exec(t, admin, `DROP SCHEMA belay CASCADE`)
	require.Equal(t, layout(), upgraded)
}

func TestSealedStoreStaysSealedThroughAnUpgrade(t *testing.T) {
	server := testserver.Postgres(t)
	exec(t, makeOldStore(t, server), `CREATE FUNCTION belay.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			RAISE 'sealed' USING ERRCODE = 'BL001';
		END $$;
		CREATE TRIGGER sealed BEFORE INSERT OR UPDATE OR DELETE ON belay.threads EXECUTE FUNCTION belay.refuse_write()`)
	s := open(t, server.URL)
	_, err := s.Post(t.Context(), checkpoint.Message{Thread: "t", ID: "new"})
	require.ErrorIs(t, err, checkpoint.ErrMoved)
	require.Len(t, waiting(t, s), 2)
}
