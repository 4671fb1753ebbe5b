package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The limits that are not configured.
const (
	maxDepth    = 64     // of JSON in a request
	maxPage     = 1000   // results in a reply
	maxOffset   = 10_000 // results skipped
	maxMetadata = 32     // keys
	maxMetaSize = 16 << 10
	maxSettings = 64 << 10         // bytes, which are kept as long as the thread is
	maxMessages = 1000             // in one field of a request
	maxQueue    = 16               // unfinished runs of a thread
	ioTimeout   = 30 * time.Second // to send a body, or to take a part of the reply
)

// A request is an HTTP request whose caller is known and whose body has been read.
type request struct {
	*http.Request
	Caller
	w    http.ResponseWriter
	body []byte
}

func (r *request) readBody(limit int64) (err error) {
	tooLarge := func() error { return refuse(http.StatusRequestEntityTooLarge, "the body is over %d bytes", limit) }
	switch {
	case r.ContentLength > limit:
		return tooLarge()
	case r.Body == nil || r.Body == http.NoBody:
		return nil
	}
	control := http.NewResponseController(r.w)
	_ = control.SetReadDeadline(time.Now().Add(ioTimeout)) // a writer may not support deadlines
	r.body, err = io.ReadAll(http.MaxBytesReader(r.w, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return tooLarge()
	} else if err != nil {
		return invalid("the body could not be read")
	}
	_ = control.SetReadDeadline(time.Time{})
	r.body = bytes.TrimPrefix(r.body, []byte("\ufeff")) // as in a file saved on Windows
	if tooDeep(r.body) {
		return invalid("the JSON nests over %d levels deep", maxDepth)
	}
	return nil
}

func tooDeep(data []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(data) && depth <= maxDepth; i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > maxDepth
}

// decode reads the body, which may be empty, into v.
func (r *request) decode(v any) error {
	if len(bytes.TrimSpace(r.body)) == 0 {
		return nil
	}
	return malformed("the body", json.Unmarshal(r.body, v))
}

// malformed explains an error of encoding/json without Go's names.
func malformed(what string, err error) error {
	if err == nil || isRefusal(err) {
		return err
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field != "" {
			what = strconv.Quote(clip(wrong.Field)) + " in " + what
		}
		return invalid("%s cannot be a JSON %s", what, clip(wrong.Value))
	}
	return invalid("%s is not valid: %s", what, clip(strings.TrimPrefix(err.Error(), "json: ")))
}

// flag reads a yes or no from the query.
func (r *request) flag(name string) (bool, error) {
	text := r.URL.Query().Get(name)
	yes, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, invalid("%s must be 0 or 1", name)
	}
	return yes, nil
}

// oneOf refuses a value that is neither empty nor among the choices.
func oneOf(name, value string, choices ...string) error {
	for _, choice := range choices {
		if value == choice || value == "" {
			return nil
		}
	}
	return invalid("%s %q is not supported: use %s", name, clip(value), strings.Join(choices, ", "))
}

// page is the part of a list that a request asks for.
type page struct {
	Limit  int `json:"limit"`
	Offset int `json:"offset"`
}

// check also fills in the default limit.
func (p *page) check() error {
	switch {
	case p.Limit < 0 || p.Limit > maxPage:
		return invalid("limit must be from 1 to %d", maxPage)
	case p.Offset < 0 || p.Offset > maxOffset:
		return invalid("offset must be from 0 to %d", maxOffset)
	case p.Limit == 0:
		p.Limit = 10
	}
	return nil
}

func (p page) end() int { return p.Offset + p.Limit }

func cut[T any](all []T, p page) []T {
	return append([]T{}, all[min(p.Offset, len(all)):min(p.end(), len(all))]...)
}

func (r *request) pageInQuery() (p page, err error) {
	for name, n := range map[string]*int{"limit": &p.Limit, "offset": &p.Offset} {
		if text := r.URL.Query().Get(name); text != "" {
			if *n, err = strconv.Atoi(text); err != nil {
				return p, invalid("%s must be a whole number", name)
			}
		}
	}
	return p, p.check()
}

// names is a list of strings, which a request may also give as one string.
type names []string

func (n *names) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*n = names{""}
		return json.Unmarshal(data, &(*n)[0])
	}
	return json.Unmarshal(data, (*[]string)(n))
}

// given reports whether a value was sent and is neither null nor empty.
func given(raw json.RawMessage) bool {
	return string(raw) != "null" && len(bytes.Trim(raw, "{}[]\" \t\r\n")) > 0
}

func isUUID(id string) bool { return len(id) == 36 && uuid.Validate(id) == nil }

// canonical returns a UUID in lower case, and any other id as it is.
func canonical(id string) string {
	if isUUID(id) {
		return strings.ToLower(id)
	}
	return id
}

// clip shortens a caller's text for an error message.
func clip(s string) string {
	if len(s) > 200 {
		return strings.ToValidUTF8(s[:200], "") + "…"
	}
	return s
}
