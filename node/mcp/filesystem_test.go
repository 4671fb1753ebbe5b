package mcp_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node/mcp"
)

// filesystem returns the real @modelcontextprotocol/server-filesystem, over dir.
func filesystem(t *testing.T, dir string) mcp.Config {
	script, err := filepath.Abs("testdata/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
	require.NoError(t, err)
	if _, err := os.Stat(script); err != nil {
		const missing = `the filesystem server is not installed: run "make tools", or "npm ci" in node/mcp/testdata`
		if os.Getenv("CI") == "true" {
			t.Fatal(missing)
		}
		t.Skip(missing)
	}
	return mcp.Config{Command: []string{testserver.Program(t, "node"), script, dir}}
}

func TestAgentEditsFilesThroughTheRealFilesystemServer(t *testing.T) {
	for trust, wantLedger := range map[bool][]string{
		false: {"write_file", "read_text_file", "edit_file", "read_text_file", "move_file"},
		true:  {"write_file", "edit_file", "move_file"},
	} {
		dir, err := filepath.EvalSymlinks(t.TempDir())
		require.NoError(t, err)
		cfg, path := filesystem(t, dir), filepath.Join(dir, "笔记.txt")
		cfg.TrustHints = trust
		call := func(tool string, args map[string]any) llmtest.Reply {
			data, err := json.Marshal(args)
			require.NoError(t, err)
			return llmtest.Call(tool, string(data))
		}
		read := call("read_text_file", map[string]any{"path": path})
		results, snap, err := play(t, connect(t, cfg),
			call("write_file", map[string]any{"path": path, "content": "green <tea>"}),
			read,
			call("edit_file", map[string]any{"path": path, "edits": []any{map[string]any{"oldText": "green", "newText": "black"}}}),
			read,
			call("move_file", map[string]any{"source": filepath.Join(dir, "absent"), "destination": filepath.Join(dir, "new")}),
			call("write_file", map[string]any{"path": path}),
		)
		require.NoError(t, err)
		assert.Equal(t, "green <tea>", results[1])
		assert.Equal(t, "black <tea>", results[3])
		assert.Contains(t, results[4], "Error: ENOENT")
		assert.Contains(t, results[5], "Invalid arguments")
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, "black <tea>", string(data))

		var ledger []string
		for _, e := range snap.Effects {
			ledger = append(ledger, e.Name)
		}
		require.Equal(t, wantLedger, ledger)
		assert.Equal(t, graph.EffectInDoubt, snap.Effects[len(ledger)-1].Status)
	}
}
