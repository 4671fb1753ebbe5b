package inspector

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/observe"
)

// Config configures an Inspector. The zero value is safe.
type Config struct {
	// Key is what the page asks for. If it is empty, one is generated and
	// written once to KeyOutput, which defaults to standard error.
	Key       string
	KeyOutput io.Writer

	// Graphs are the program's compiled graphs, whose breakers are shown. An action
	// leaves its run for the program's workers, unless the graph is wrapped in [Drive].
	Graphs []Graph
	// Latencies, if it listens to Graphs, gives their latencies and timeout advice.
	Latencies *observe.Latencies

	// Logger receives a line for each action, and the errors of runs that the
	// inspector drives. The default is slog.Default.
	Logger *slog.Logger
}

// Inspector is the handler of the page and its data. Mount it on any path that
// ends in a slash, with or without http.StripPrefix.
type Inspector struct {
	threads *graph.Threads
	cfg     Config
	key     [sha256.Size]byte
	origins *http.CrossOriginProtection
	assets  map[string]asset
	routes  map[string]route
	stop    context.CancelFunc
	working sync.WaitGroup
}

// New returns an inspector of the threads in store.
func New(store checkpoint.Store, cfg Config) (*Inspector, error) {
	if store == nil {
		return nil, errors.New("inspector: the store is nil")
	}
	if cfg.Latencies != nil && len(cfg.Graphs) == 0 {
		return nil, errors.New("inspector: Latencies needs the Graphs that it listens to")
	}
	key, err := chooseKey(cfg)
	if err != nil {
		return nil, fmt.Errorf("inspector: %w", err)
	}
	assets, err := loadAssets()
	if err != nil {
		return nil, fmt.Errorf("inspector: %w", err)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	in := &Inspector{
		threads: graph.Open(store), cfg: cfg, key: sha256.Sum256([]byte(key)),
		origins: http.NewCrossOriginProtection(), assets: assets,
	}
	in.routes = map[string]route{
		"threads": {http.MethodGet, in.list},
		"thread":  {http.MethodGet, in.thread},
		"history": {http.MethodGet, in.history},
		"state":   {http.MethodGet, in.state},
		"health":  {http.MethodGet, in.health},
		"answer":  action(in, "answer", in.answer),
		"resolve": action(in, "resolve", in.resolve),
		"resume":  action(in, "resume", in.resume),
		"fork":    action(in, "fork", in.fork),
		"cancel":  action(in, "cancel", in.cancel),
	}
	ctx, stop := context.WithCancel(context.Background())
	in.stop = stop
	in.working.Go(func() { in.work(ctx) })
	return in, nil
}

func chooseKey(cfg Config) (string, error) {
	if cfg.Key == "" {
		out := cfg.KeyOutput
		if out == nil {
			out = os.Stderr
		}
		key := rand.Text()
		_, err := fmt.Fprintf(out, "The inspector's key is %s\n", key)
		return key, err
	}
	key := strings.TrimSpace(cfg.Key) // as it comes from a file
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("the key must be printable ASCII, since it is sent in a header")
	}
	return key, nil
}

// Close stops the runs that the inspector is driving, leaves them for a worker,
// and waits for them. It does not close the store.
func (in *Inspector) Close() error {
	in.stop()
	in.working.Wait()
	return nil
}

// policy allows the page its own files and data, and no way to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// ServeHTTP routes by the path's last element alone, so the prefix does not matter.
func (in *Inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")

	name := r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]
	if a, ok := in.assets[name]; ok {
		a.ServeHTTP(w, r)
		return
	}
	reply, err := in.call(w, r, name)
	respond(w, reply, err)
}

func (in *Inspector) call(w http.ResponseWriter, r *http.Request, name string) (any, error) {
	route, ok := in.routes[name]
	switch {
	case !ok:
		return nil, refusal{http.StatusNotFound, "no such page: the inspector's address ends in a slash"}
	case !in.authorized(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		return nil, refusal{http.StatusUnauthorized, "the key is missing or wrong"}
	case r.Method != route.method:
		w.Header().Set("Allow", route.method)
		return nil, refusal{http.StatusMethodNotAllowed, "use " + route.method}
	case in.origins.Check(r) != nil:
		return nil, refusal{http.StatusForbidden, "requests from other sites are refused"}
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	return route.serve(r)
}

// authorized looks only at headers that a browser never adds by itself. Another
// site, or another name rebound to this address, therefore has no key to borrow.
func (in *Inspector) authorized(r *http.Request) bool {
	key := r.Header.Get("X-Api-Key")
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
		key = strings.TrimSpace(token)
	}
	sum := sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(sum[:], in.key[:]) == 1
}
