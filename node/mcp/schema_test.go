package mcp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node/mcp"
)

// serveTool returns the URL of a server whose one tool, "send", always gives result.
func serveTool(t *testing.T, schema, result string, isError bool) string {
	s := sdk.NewServer(&sdk.Implementation{Name: "one"}, nil)
	s.AddTool(&sdk.Tool{Name: "send", InputSchema: json.RawMessage(schema)}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: result}}, IsError: isError}, nil
	})
	server := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s }, &sdk.StreamableHTTPOptions{Stateless: true}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestRulesThatCannotBeCheckedHereAreLeftToTheServer(t *testing.T) {
	client := connect(t, mcp.Config{URL: serveTool(t, `{"type":"object","required":["to"],"properties":{
		"to":{"type":"array","items":{"anyOf":[{"type":"string","pattern":"^(?!\\.)\\w+@\\w+$","maxLength":9007199254740991}]}},
		"cents":{"type":"integer","minimum":0,"exclusiveMinimum":true,"required":false},
		"pattern":true,
		"tag":{"$ref":"#/$defs/tag"}
	},"$defs":{"tag":{"type":"string","pattern":"^[a-z]+$"}}}`, "sent", false)})

	assert.Contains(t, string(client.Tools()[0].Spec().Schema), `"pattern":true`)
	results, _, err := play(t, client,
		llmtest.Call("send", `{"to":["a@b"],"cents":1}`), llmtest.Call("send", `{"to":[],"cents":-1}`), llmtest.Call("send", `{"to":[],"tag":"A"}`))
	require.NoError(t, err)
	assert.Equal(t, "sent", results[0])
	assert.Regexp(t, "^Invalid arguments: .*minimum", results[1])
	assert.Regexp(t, "^Invalid arguments: .*pattern", results[2])
}

func TestCredentialsInAToolsErrorAreNeitherStoredNorShown(t *testing.T) {
	const failure = "hunter2-header and hunter2-variable may not open /srv/notes/a.txt"
	results, snap, err := play(t, connect(t, mcp.Config{
		URL:    serveTool(t, `{"type":"object"}`, failure, true),
		Header: http.Header{"Authorization": {"Bearer hunter2-header"}},
		Env:    []string{"NOTES_TOKEN=hunter2-variable", "NOTES_DIR=/srv/notes"},
	}), llmtest.Call("send", `{}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"Error: [redacted] and [redacted] may not open /srv/notes/a.txt" + inDoubt}, results)
	assert.NotContains(t, snap.Effects[0].Error, "hunter2")
}
