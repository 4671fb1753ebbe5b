package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node/memory"
)

// Config configures a Server. With none of Key, OperatorKey and Identify, an
// operator's key is generated and printed once on standard error.
type Config struct {
	// Key admits chat callers, in x-api-key or as a bearer token. Without
	// Identify nothing tells them apart, so a thread's id is its password: they
	// reach only threads whose ids they have, and cannot use the store routes.
	// Each thread that they make has a memory and a cache of its own.
	Key string
	// OperatorKey admits operators, whatever Key and Identify say. None is
	// generated if either of those is set.
	OperatorKey string
	// Identify says who is calling, or refuses the request with an error. If Key
	// is set it is checked first. Otherwise Identify must authenticate the request.
	Identify func(*http.Request) (Caller, error)

	// Origins are the sites whose pages may call the server from a browser, such
	// as "https://chat.example.com".
	Origins []string

	MaxBody    int64 // bytes in a request; default 4 MiB
	MaxRuns    int   // threads that this replica drives at once; default 4,096
	MaxStreams int   // requests that follow or await a run at once; default 10,000
	// Replay is how long a run's tokens and custom events can be read again, and a
	// run without a thread is kept. The default is 1 hour.
	Replay time.Duration
	// Dispatcher drives the graphs' runs in place of graph.Work. MaxRuns is then
	// unused, tokens are kept as graph.Replay says, and it logs the runs' errors.
	Dispatcher Dispatcher

	// Embedder lets the store routes search by meaning.
	Embedder memory.Embedder
	// Logger gets the errors that callers are not shown. The default is slog.Default.
	Logger *slog.Logger
}

// Dispatcher drives the due threads of some graphs until ctx ends, as graph.Work does.
// A temporal.Dispatcher is one.
type Dispatcher interface {
	Work(ctx context.Context, graphs []graph.Workable) error
}

// Server is an http.Handler for graphs. Until it is closed it also drives their
// threads that are started, orphaned or due, as Graph.Work does.
type Server struct {
	cfg     Config
	agents  []*agent
	store   checkpoint.Store
	threads *graph.Threads
	handler http.Handler
	sites   *http.CrossOriginProtection
	started time.Time

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	streams atomic.Int64
	driving atomic.Int64 // threads
}

// New returns a server for graphs, which must share one store. Close it before
// the store.
func New(cfg Config, graphs ...Assistant) (*Server, error) {
	cfg.MaxBody = cmp.Or(cfg.MaxBody, 4<<20)
	cfg.MaxRuns = cmp.Or(cfg.MaxRuns, 4096)
	cfg.MaxStreams = cmp.Or(cfg.MaxStreams, 10_000)
	cfg.Replay = cmp.Or(cfg.Replay, time.Hour)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s := &Server{cfg: cfg, started: now()}
	if err := errors.Join(s.configure(), s.register(graphs)); err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	s.handler = s.routes()
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.threads = graph.Open(s.store)
	if err := s.migrate(s.ctx); err != nil {
		s.stop()
		return nil, fmt.Errorf("server: cannot take over what an earlier version stored: %w", err)
	}
	if cfg.Key == "" && cfg.OperatorKey == "" && cfg.Identify == nil {
		s.cfg.OperatorKey = rand.Text()
		fmt.Fprintf(os.Stderr, "No API key is configured. Until this server stops, the operator's key is %s\n", s.cfg.OperatorKey)
	}
	s.tasks.Go(s.dispatch)
	s.tasks.Go(s.tidy)
	return s, nil
}

func (s *Server) configure() error {
	if cfg := s.cfg; cfg.MaxBody < 0 || cfg.MaxRuns < 0 || cfg.MaxStreams < 0 || cfg.Replay < 0 {
		return errors.New("a limit is negative")
	}
	return errors.Join(s.configureKeys(), s.configureOrigins())
}

func (s *Server) register(graphs []Assistant) error {
	if len(graphs) == 0 {
		return errors.New("there is no graph to serve")
	}
	for _, g := range graphs {
		a := g.agent
		switch {
		case a == nil:
			return cmp.Or(g.err, errors.New("an Assistant comes from Graph"))
		case s.agent(a.name) != nil:
			return fmt.Errorf("two graphs are named %q", a.name)
		case s.store != nil && s.store != a.Store():
			return fmt.Errorf("graphs %q and %q have different stores", s.agents[0].name, a.name)
		}
		s.agents, s.store = append(s.agents, a), a.Store()
	}
	return nil
}

// agent finds a graph by its name or its assistant's id.
func (s *Server) agent(id string) *agent {
	for _, a := range s.agents {
		if a.name == id || a.id == canonical(id) {
			return a
		}
	}
	return nil
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if !s.crossOrigin(w, r) {
		s.handler.ServeHTTP(w, r)
	}
}

// Close stops driving runs and breaks off open streams, so that their clients
// rejoin. Another replica, or the next process, goes on from each run's last
// commit. Call it before http.Server.Shutdown, which would wait for the streams.
func (s *Server) Close() error {
	s.stop()
	s.tasks.Wait()
	return nil
}

// dispatch drives runs until the server is closed.
func (s *Server) dispatch() {
	var graphs []graph.Workable
	for _, a := range s.agents {
		graphs = append(graphs, a.workable)
	}
	var err error
	if s.cfg.Dispatcher != nil {
		err = s.cfg.Dispatcher.Work(s.ctx, graphs)
	} else {
		host := graph.Host{Replay: s.cfg.Replay, Busy: func(change int) { s.driving.Add(int64(change)) }, Failed: s.reportRun}
		err = graph.Work(s.ctx, graphs, graph.Workers(s.cfg.MaxRuns), graph.Drain(0), graph.ForHost(host))
	}
	s.report("the server's runs have stopped: restart it", err)
}

// reportRun logs why a run has stopped, which a chat caller is not shown.
func (s *Server) reportRun(thread string, err error) {
	what := "a run failed"
	if unknown, ok := errors.AsType[*graph.UnknownError](err); ok {
		what, err = "a run is blocked on an unknown effect", fmt.Errorf("%s: %s", unknown.Effect.Error, howToResolve(unknown.Effect))
	} else if errors.Is(err, checkpoint.ErrMoved) {
		what = "a thread's runs have stopped: restart the server on the new store"
	}
	s.report(what, err, "thread", thread)
}

// tidy deletes the temporary threads that have had their time, until the server is closed.
func (s *Server) tidy() {
	for sleep(s.ctx, min(s.cfg.Replay, time.Minute)) {
		for _, a := range s.agents {
			s.report("cannot delete temporary threads", errors.Join(s.expire(s.ctx, a, graph.Done), s.expire(s.ctx, a, graph.Cancelled)))
		}
	}
}

// whileOpen returns a context that also ends when the server is closed.
func (s *Server) whileOpen(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(s.ctx, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}

// report logs err, unless it is nil or comes of closing the server.
func (s *Server) report(what string, err error, attrs ...any) {
	if err != nil && s.ctx.Err() == nil {
		s.cfg.Logger.Error(what, append(attrs, "error", err)...)
	}
}

// detach returns a context for writes that must not be left half done.
func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
