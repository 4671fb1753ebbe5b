package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/belay-go/belay/checkpoint"
)

const (
	maxPayload = 7999 // the server's limit

	// A connection that has been quiet for this long is tested, as it may have gone silent.
	listenQuiet   = 30 * time.Second
	listenTimeout = 10 * time.Second

	firstReconnect = 50 * time.Millisecond
	lastReconnect  = 5 * time.Second
)

// channelOf makes a name that fits the server's limit, whatever the schema's length.
func channelOf(schema string) string { return fmt.Sprintf("belay_%016x", xxhash.Sum64String(schema)) }

// payload is the one notification of a batch.
type payload struct {
	Origin  string   `json:"origin,omitzero"`
	Posted  bool     `json:"posted,omitzero"`
	Threads []string `json:"threads,omitzero"` // none if they do not fit
}

// notice returns the payload that tells of these threads, or "" if there are none.
func (s *store) notice(ctx context.Context, threads []string, posted bool) string {
	if len(threads) == 0 {
		return ""
	}
	p := payload{Origin: s.origin, Posted: posted, Threads: threads}
	if txOf(ctx) != nil {
		p.Origin = "" // Guard's notice comes before the commit, so this process needs one too.
	}
	text, _ := json.Marshal(p) // Strings always encode.
	if len(text) > maxPayload {
		text, _ = json.Marshal(payload{Origin: p.Origin})
	}
	return string(text)
}

func (s *store) deliver(text string, fn func(checkpoint.Notice)) {
	var p payload
	err := json.Unmarshal([]byte(text), &p)
	switch {
	case p.Origin == s.origin:
	case err != nil || len(p.Threads) == 0:
		fn(checkpoint.Notice{})
	default:
		for _, thread := range p.Threads {
			fn(checkpoint.Notice{Thread: thread, Posted: p.Posted})
		}
	}
}

func (s *store) Watch(fn func(checkpoint.Notice)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var listener sync.WaitGroup
	listener.Go(func() {
		for pause := firstReconnect; ; pause = min(2*pause, lastReconnect) {
			began := time.Now()
			if s.listen(ctx, fn) == nil {
				return
			}
			if time.Since(began) > lastReconnect {
				pause = firstReconnect
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
	})
	return func() {
		cancel()
		listener.Wait()
	}
}

// listen passes notices to fn until its connection fails. Behind a pooler it returns
// nil at once: LISTEN would stay with a session that other clients are then given.
func (s *store) listen(ctx context.Context, fn func(checkpoint.Notice)) error {
	setUp, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	pool := s.pool.Config()
	if pool.BeforeConnect != nil {
		if err := pool.BeforeConnect(setUp, pool.ConnConfig); err != nil {
			return err
		}
	}
	config := &pool.ConnConfig.Config
	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) { s.deliver(n.Payload, fn) }
	conn, err := pgconn.ConnectConfig(setUp, config)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		_ = conn.Close(closing) // Nothing is lost with it.
	}()
	direct, err := isDirect(setUp, conn)
	if err != nil || !direct {
		return err
	}
	if err := conn.Exec(setUp, "LISTEN "+s.channel).Close(); err != nil {
		return err
	}
	fn(checkpoint.Notice{}) // for what happened while no one listened
	for {
		if err := awaitNotification(ctx, conn); err != nil {
			return err
		}
	}
}

// awaitNotification returns nil after a notification, or after a quiet spell if the primary still answers.
func awaitNotification(ctx context.Context, conn *pgconn.PgConn) error {
	quiet, cancel := context.WithTimeout(ctx, listenQuiet)
	defer cancel()
	err := conn.WaitForNotification(quiet)
	if !pgconn.Timeout(err) || ctx.Err() != nil {
		return err
	}
	test, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	return conn.Exec(test, "SELECT "+onPrimary).Close()
}
