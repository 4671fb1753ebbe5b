package mcp

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-go/belay/internal/redact"
	"github.com/belay-go/belay/resilience"
)

// inherited names the variables that a program needs in order to run, on Unix and
// on Windows. None holds a secret.
const inherited = `HOME LANG LC_ALL LOGNAME PATH SHELL TERM TMPDIR TZ USER
	APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE`

// transport returns a new way to the server. Ending ctx kills a server's process.
func (c *Config) transport(ctx context.Context, stderr *tail) sdk.Transport {
	if c.URL != "" {
		return &sdk.StreamableClientTransport{
			Endpoint:             c.URL,
			HTTPClient:           &http.Client{Transport: roundTripper{next: cmp.Or(c.Transport, http.DefaultTransport), header: c.Header}},
			DisableStandaloneSSE: true,
			MaxEventSize:         maxMessage,
		}
	}
	cmd := exec.CommandContext(ctx, c.Command[0], c.Command[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = c.Dir, stderr, time.Second
	if c.Stderr != nil {
		cmd.Stderr = io.MultiWriter(stderr, c.Stderr)
	}
	cmd.Env = []string{} // nil would inherit everything
	for name := range strings.FieldsSeq(inherited) {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, c.Env...)
	return &sdk.CommandTransport{Command: cmd, TerminateDuration: patience, MaxLineLength: maxMessage}
}

// dropConnections closes the kept connections, after a sign that the server has died.
// Nothing shows that one has died with it until it is used, and a write that used it
// would be unknown.
func (c *Config) dropConnections() {
	if c.URL != "" {
		(&http.Client{Transport: c.Transport}).CloseIdleConnections()
	}
}

var webAddress = regexp.MustCompile(`(?i)(https?://)(?:[^/\s"]*@)?([^/?#\s"]*)[^\s"]*`)

// redact removes from an error's text what may be a credential, since errors are
// stored and logged: all of a URL but its host, and long values of Env and Header.
func (c *Config) redact(text string) string {
	// Hosted servers often have a key as a part of their path.
	return redact.Text(webAddress.ReplaceAllString(redact.Secrets(text, c.secrets(true)...), "$1$2"))
}

var credentialName = regexp.MustCompile(`(?i)auth|key|token|secret|pass|pwd|credential|_pat$`)

// secrets returns the long values of Header, and of all of Env or else of the
// variables that are named like credentials.
func (c *Config) secrets(allEnv bool) (secrets []string) {
	for _, pair := range c.Env {
		if name, value, _ := strings.Cut(pair, "="); allEnv || credentialName.MatchString(name) {
			secrets = append(secrets, value)
		}
	}
	for _, values := range c.Header {
		secrets = append(secrets, strings.Fields(strings.Join(values, " "))...)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < 8 })
}

// tail keeps the end of what a server writes to its standard error.
type tail struct {
	mu   sync.Mutex
	last []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = append(t.last, p...)
	t.last = t.last[max(0, len(t.last)-2048):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.TrimSpace(t.last))
}

// exchange is what became of the HTTP requests made under one context. The SDK's
// errors keep neither the status nor whether an earlier request was accepted.
type exchange struct {
	mu       sync.Mutex
	accepted bool  // a request may have been acted on
	last     error // why the last request failed, if it did
}

type exchangeKey struct{}

func watch(ctx context.Context) (context.Context, *exchange) {
	x := new(exchange)
	return context.WithValue(ctx, exchangeKey{}, x), x
}

func (x *exchange) outcome() (accepted bool, last error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.accepted, x.last
}

// roundTripper adds headers, limits replies and fills in the context's exchange.
// The SDK follows no redirect to another origin, so the headers go nowhere else.
type roundTripper struct {
	next   http.RoundTripper
	header http.Header
}

func (t roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	for name, values := range t.header {
		req.Header[http.CanonicalHeaderKey(name)] = values
	}
	resp, err := t.next.RoundTrip(req)
	failure := err
	if err == nil {
		if !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
			resp.Body = http.MaxBytesReader(nil, resp.Body, maxMessage)
		}
		if resp.StatusCode >= http.StatusBadRequest {
			head := *resp
			head.Body = http.NoBody // the SDK reads the real one
			failure = resilience.HTTPError(&head)
		}
	}
	if x, ok := req.Context().Value(exchangeKey{}).(*exchange); ok {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.accepted, x.last = x.accepted || !resilience.IsNotApplied(failure), failure
	}
	return resp, err
}
