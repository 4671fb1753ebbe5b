package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-go/belay/internal/redact"
	"github.com/belay-go/belay/resilience"
)

// call makes one attempt. Its error is marked as not applied only when the server
// said so or cannot have received the request.
func (l *link) call(ctx context.Context, name string, args json.RawMessage) (string, error) {
	ctx, done := l.bound(ctx)
	defer done()
	s, err := l.acquire(ctx)
	if err != nil {
		return "", resilience.NotApplied(err)
	}
	ctx, x := watch(ctx)
	result, err := s.CallTool(ctx, &sdk.CallToolParams{Name: name, Arguments: args})
	if err == nil {
		return l.cfg.answer(result)
	}
	accepted, last := x.outcome()
	wire, _ := errors.AsType[*jsonrpc.Error](err)
	if wire != nil && (wire.Code == jsonrpc.CodeInvalidParams || wire.Code == jsonrpc.CodeMethodNotFound || wire.Code == sdk.CodeURLElicitationRequired) {
		return "", resilience.Refused(errors.New(l.cfg.redact(wire.Message)))
	}

	failure := l.cfg.broken(ctx, "calling "+name, err, x)
	switch {
	case s.ID() != "" && forgotten(last):
		failure.Class = resilience.ClassTransient // a new session will do
		s.retire()
	case failure.Class == resilience.ClassTimeout, ctx.Err() == nil && (wire == nil || errors.Is(err, sdk.ErrConnectionClosed)):
		s.retire()
	}
	if l.cfg.URL != "" && !accepted {
		return "", resilience.NotApplied(failure)
	}
	if answered := wire != nil && last == nil; !answered {
		l.cfg.dropConnections()
	}
	return "", failure
}

// forgotten reports whether an HTTP failure may mean that the server has lost the
// session. The protocol says 404 for that, and many servers say 400.
func forgotten(err error) bool {
	e, ok := errors.AsType[*resilience.Error](err)
	return ok && (e.Status == http.StatusNotFound || e.Status == http.StatusBadRequest)
}

// broken classifies a failure to get an answer. It keeps only err's text: a failed
// attempt to reconnect within it must not pass for proof that nothing was sent.
func (c *Config) broken(ctx context.Context, doing string, err error, x *exchange) *resilience.Error {
	failure := &resilience.Error{
		Class: resilience.ClassTransient,
		Err:   fmt.Errorf("mcp: %s: %s", doing, c.redact(err.Error())),
	}
	_, last := x.outcome()
	switch {
	case ctx.Err() != nil:
		failure.Class = cmp.Or(resilience.Classify(context.Cause(ctx)), failure.Class)
		failure.Err = fmt.Errorf("mcp: %s: %w", doing, context.Cause(ctx))
	case last != nil:
		failure.Class = cmp.Or(resilience.Classify(last), failure.Class)
		failure.RetryAfter = resilience.RetryAfter(last)
	}
	return failure
}

// answer turns a result into text for a model.
func (c *Config) answer(result *sdk.CallToolResult) (string, error) {
	if result.NeedsInput() {
		return "", errors.New("the tool asked for more input, which this client cannot give")
	}
	var parts []string
	for _, content := range result.Content {
		parts = append(parts, describe(content))
	}
	if len(parts) == 0 && result.StructuredContent != nil {
		data, _ := json.Marshal(result.StructuredContent) // it came from JSON
		parts = append(parts, string(data))
	}
	text := strings.Join(parts, "\n")
	if result.IsError { // the model needs its paths and addresses
		return "", errors.New(cmp.Or(redact.Secrets(text, c.secrets(false)...), "the tool failed and gave no reason"))
	}
	return text, nil
}

func describe(content sdk.Content) string {
	omitted := func(mediaType string, data []byte) string {
		return fmt.Sprintf("[%s, %d bytes, not shown]", cmp.Or(mediaType, http.DetectContentType(data)), len(data))
	}
	switch c := content.(type) {
	case *sdk.TextContent:
		return c.Text
	case *sdk.ImageContent:
		return omitted(c.MIMEType, c.Data)
	case *sdk.AudioContent:
		return omitted(c.MIMEType, c.Data)
	case *sdk.ResourceLink:
		return fmt.Sprintf("[%s: %s]", c.Name, c.URI)
	case *sdk.EmbeddedResource:
		if r := c.Resource; r != nil && len(r.Blob) > 0 {
			return omitted(r.MIMEType, r.Blob)
		} else if r != nil {
			return r.Text
		}
	}
	return "[content that cannot be shown]"
}

// list returns the server's tools by name.
func (l *link) list(ctx context.Context) (map[string]*sdk.Tool, error) {
	ctx, done := l.bound(ctx)
	defer done()
	s, err := l.acquire(ctx)
	if err != nil {
		return nil, err
	}
	ctx, x := watch(ctx)
	tools, cursor := map[string]*sdk.Tool{}, ""
	for pages := 0; max(pages, len(tools)) <= maxTools; pages++ {
		page, err := s.ListTools(ctx, &sdk.ListToolsParams{Cursor: cursor})
		if err != nil {
			return nil, l.cfg.broken(ctx, "listing tools", err, x)
		}
		for _, t := range page.Tools {
			if t != nil {
				tools[t.Name] = t
			}
		}
		if cursor = page.NextCursor; cursor == "" && len(tools) <= maxTools {
			return tools, nil
		} else if cursor == "" {
			break
		}
	}
	return nil, fmt.Errorf("mcp: the server lists more than %d tools or pages", maxTools)
}
