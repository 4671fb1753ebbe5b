package server_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A client calls a site with one key.
type client struct {
	*site
	header http.Header
}

func (s *site) with(name, value string) client {
	return client{s, http.Header{}}.with(name, value)
}
func (s *site) as(owner string) client { return s.with("X-Api-Key", "key-of-"+owner) }
func (s *site) operator() client       { return s.with("X-Api-Key", operatorKey) }

func (c client) with(name, value string) client {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

// A doc is JSON that a test reads by path.
type doc struct{ value any }

func parse(t testing.TB, text string) (d doc) {
	if text != "" {
		require.NoError(t, json.Unmarshal([]byte(text), &d.value), text)
	}
	return d
}

func (d doc) at(path ...any) doc {
	for _, step := range path {
		switch step := step.(type) {
		case string:
			object, _ := d.value.(map[string]any)
			d.value = object[step]
		case int:
			list := d.list()
			if d = (doc{}); step < len(list) && -step <= len(list) {
				d = list[(step+len(list))%len(list)]
			}
		}
	}
	return d
}

func (d doc) list() (list []doc) {
	values, _ := d.value.([]any)
	for _, v := range values {
		list = append(list, doc{v})
	}
	return list
}

// String returns a string as it is, and anything else as JSON.
func (d doc) String() string {
	if s, ok := d.value.(string); ok {
		return s
	}
	data, _ := json.Marshal(d.value)
	return string(data)
}

func (d doc) text(path ...any) string { return d.at(path...).String() }

func (d doc) each(path ...any) []string {
	texts := []string{}
	for _, entry := range d.list() {
		texts = append(texts, entry.text(path...))
	}
	return texts
}

type reply struct {
	doc
	status int
	header http.Header
}

// open sends a request such as "POST /threads". The caller closes the body.
func (c client) open(route, body string) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	c.t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	require.NoError(c.t, err)
	req.Header = c.header
	resp, err := c.http.Do(req)
	require.NoError(c.t, err)
	return resp
}

func (c client) try(route, body string) reply {
	c.t.Helper()
	resp := c.open(route, body)
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	require.NoError(c.t, err)
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		return reply{doc{string(data)}, resp.StatusCode, resp.Header}
	}
	return reply{parse(c.t, string(data)), resp.StatusCode, resp.Header}
}

func (c client) want(status int, route, body string) reply {
	c.t.Helper()
	r := c.try(route, body)
	require.Equal(c.t, status, r.status, "%s %.200s: %s", route, body, r)
	return r
}

func (c client) get(path string) reply {
	c.t.Helper()
	return c.want(http.StatusOK, "GET "+path, "")
}

func (c client) post(path, body string) reply {
	c.t.Helper()
	return c.want(http.StatusOK, "POST "+path, body)
}

// thread makes a thread and returns its path.
func (c client) thread() string { return "/threads/" + c.post("/threads", "{}").text("thread_id") }

// start begins a run in the background and returns its path.
func (c client) start(thread, body string) string {
	c.t.Helper()
	return c.post(thread+"/runs", body).header.Get("Content-Location")
}

func (c client) wait(thread, body string) reply {
	c.t.Helper()
	return c.post(thread+"/runs/wait", body)
}

func (c client) conversation(thread string) []string {
	return c.get(thread+"/state").at("values", "messages").each("content")
}

// until reads path until its value at a key is as wanted.
func (c client) until(path, key, want string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); c.get(path).text(key) != want; time.Sleep(10 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "%s never had %s %q", path, key, want)
	}
}

func body(fields ...string) string {
	return `{` + strings.Join(append([]string{`"assistant_id":"desk"`}, fields...), ",") + `}`
}

func say(text string, fields ...string) string {
	return body(append(fields, fmt.Sprintf(`"input":{"messages":[{"type":"human","content":%q}]}`, text))...)
}

func resume(answer string, fields ...string) string {
	return body(append(fields, `"command":{"resume":`+answer+`}`)...)
}

func from(checkpoint doc) string { return `"checkpoint":` + checkpoint.String() }

type event struct {
	doc
	name, id string
}

// A feed is an open stream.
type feed struct {
	t      testing.TB
	header http.Header
	body   io.Closer
	lines  *bufio.Scanner
}

func (c client) stream(route, body string) *feed {
	c.t.Helper()
	resp := c.open(route, body)
	c.t.Cleanup(func() { _ = resp.Body.Close() })
	require.Equal(c.t, http.StatusOK, resp.StatusCode)
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, 16<<20)
	return &feed{c.t, resp.Header, resp.Body, lines}
}

func (f *feed) run() string { return f.header.Get("Content-Location") }

func (f *feed) events() iter.Seq[event] {
	return func(yield func(event) bool) {
		for e := (event{}); f.lines.Scan(); {
			switch name, value, _ := strings.Cut(f.lines.Text(), ": "); name {
			case "event":
				e = event{name: value}
			case "data":
				e.doc = parse(f.t, value)
			case "id":
				e.id = value
			case "":
				if e.name != "" && !yield(e) {
					return
				}
				e = event{}
			}
		}
	}
}

// through returns the events up to the first with this name.
func (f *feed) through(name string) (events events) {
	f.t.Helper()
	for e := range f.events() {
		if events = append(events, e); e.name == name {
			return events
		}
	}
	require.FailNow(f.t, "the stream ended early", "no %s event in %v: %v", name, events, f.lines.Err())
	return nil
}

type events []event

func (es events) named(name string) doc {
	values := []any{}
	for _, e := range es {
		if e.name == name {
			values = append(values, e.value)
		}
	}
	return doc{values}
}

// typed returns the text that a client shows after the events' tokens.
func (es events) typed() string {
	text := ""
	for _, m := range es.named("messages").list() {
		switch m.text(0, "type") {
		case "remove":
			text = ""
		case "ai":
			text += m.text(0, "content")
		}
	}
	return text
}
