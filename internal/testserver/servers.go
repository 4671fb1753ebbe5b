package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres starts PostgreSQL with an empty database, and durable settings.
// Further arguments go to the server, such as "-c", "max_connections=20".
func Postgres(t testing.TB, args ...string) *Server {
	t.Helper()
	initdb := []string{"initdb", "--username", "postgres", "--auth", "trust", "--encoding", "UTF8", "--no-locale"}
	return startPostgres(t, initdb, "ready to accept connections", args)
}

// PostgresStandby starts a hot standby that streams from primary.
func PostgresStandby(t testing.TB, primary *Server) *Server {
	t.Helper()
	backup := []string{"pg_basebackup", "--dbname", primary.URL, "--write-recovery-conf", "--checkpoint", "fast"}
	return startPostgres(t, backup, "ready to accept read-only connections", nil)
}

// startPostgres starts a server on the data directory that the command setUp makes.
func startPostgres(t testing.TB, setUp []string, ready string, args []string) *Server {
	t.Helper()
	s := newServer(t)
	postgres, err := filepath.EvalSymlinks(Program(t, "postgres"))
	require.NoError(t, err)
	data := filepath.Join(s.dir, "data")
	program := filepath.Join(filepath.Dir(postgres), setUp[0])
	out, err := s.unprivileged(program, append(setUp[1:], "--pgdata", data, "--no-sync")...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	s.command = func(port string) *exec.Cmd {
		return s.unprivileged(postgres, append([]string{"-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""}, args...)...)
	}
	s.ready, s.signal = s.logs(ready), syscall.SIGQUIT
	s.start()
	s.URL = postgresURL(s.Addr)
	return s
}

func postgresURL(addr string) string {
	return "postgres://postgres@" + addr + "/postgres?sslmode=disable"
}

// PgBouncer starts a pooler in transaction mode in front of postgres.
func PgBouncer(t testing.TB, postgres *Server) *Server {
	t.Helper()
	s := newServer(t)
	pgbouncer := Program(t, "pgbouncer")
	_, upstream, _ := strings.Cut(postgres.Addr, ":")
	s.command = func(port string) *exec.Cmd {
		config := filepath.Join(s.dir, "pgbouncer.ini")
		require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
`, upstream, port), 0o644))
		require.NoError(t, os.Chmod(config, 0o644))
		return s.unprivileged(pgbouncer, config)
	}
	s.ready = s.logs("process up")
	s.start()
	s.URL = postgresURL(s.Addr)
	return s
}

// Redis starts Redis with durable settings. Further arguments go to the server
// and override those, such as "--appendfsync", "everysec".
func Redis(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	redis := Program(t, "redis-server")
	s.command = func(port string) *exec.Cmd {
		return exec.Command(redis, append([]string{"--bind", "127.0.0.1", "--port", port, "--cluster-port", freePort(t),
			"--save", "", "--appendonly", "yes", "--appendfsync", "always"}, args...)...)
	}
	s.ready = s.logs("Ready to accept connections")
	s.start()
	s.URL = "redis://" + s.Addr
	return s
}

// Temporal starts a development cluster with the namespace "default". Clients
// dial its Addr. Further arguments go to "temporal server start-dev".
func Temporal(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	temporal := Program(t, "temporal")
	s.command = func(port string) *exec.Cmd {
		return exec.Command(temporal, append([]string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
			"--db-filename", "temporal.db"}, args...)...)
	}
	// It prints its address once it has served a first request.
	s.ready = s.logs("Server:")
	s.start()
	s.URL = "grpc://" + s.Addr
	return s
}

// Start runs any other server that speaks HTTP. args returns its arguments for a
// port of 127.0.0.1, and it is ready once it has logged the text ready.
func Start(t testing.TB, program, ready string, args func(port string) []string) *Server {
	t.Helper()
	s := newServer(t)
	path := Program(t, program)
	s.command = func(port string) *exec.Cmd { return exec.Command(path, args(port)...) }
	s.ready = s.logs(ready)
	s.start()
	s.URL = "http://" + s.Addr
	return s
}
