package testserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy relays TCP connections to a test's server, and can lose a reply.
type Proxy struct {
	Addr string

	target atomic.Pointer[string]
	marker atomic.Pointer[[]byte]
}

// NewProxy starts a proxy on loopback for the server at target.
func NewProxy(t testing.TB, target string) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Addr: listener.Addr().String()}
	p.Redirect(target)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		wg.Wait()
	})
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.relay(ctx, client, *p.target.Load()) })
		}
	})
	return p
}

// Redirect sends new connections to another of the test's servers, as a changed
// DNS record would. Those that are open stay where they are.
func (p *Proxy) Redirect(target string) { p.target.Store(&target) }

// LoseReplyTo lets the next request that contains marker through, and cuts its
// connection when the server answers.
func (p *Proxy) LoseReplyTo(marker string) { p.marker.Store(new([]byte(marker))) }

func (p *Proxy) relay(ctx context.Context, client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	ctx, cut := context.WithCancel(ctx)
	var doomed atomic.Bool
	var wg sync.WaitGroup
	pump := func(to, from net.Conn, pass func([]byte) bool) {
		defer cut()
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || !pass(buffer[:n]) {
				return
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	wg.Go(func() { pump(client, server, func([]byte) bool { return !doomed.Load() }) })
	wg.Go(func() {
		pump(server, client, func(request []byte) bool {
			if m := p.marker.Load(); m != nil && bytes.Contains(request, *m) && p.marker.CompareAndSwap(m, nil) {
				doomed.Store(true)
			}
			return true
		})
	})
	<-ctx.Done()
	_, _ = client.Close(), server.Close()
	wg.Wait()
}
