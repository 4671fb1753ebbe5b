package project

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/belay-go/belay"
	root   = "../.."
)

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%q:\n%s%s", command, out, &stderr)
	return string(out)
}

// layer is the part of a package's path that the rules go by.
func layer(pkg string) string {
	parts := strings.Split(strings.TrimPrefix(pkg, module+"/"), "/")
	if parts[0] == "internal" {
		return "internal/" + parts[1]
	}
	return parts[0]
}

func TestImportsFollowTheLayers(t *testing.T) {
	core := []string{"graph", "llm", "checkpoint", "resilience"}
	front := append([]string{"node", "observe"}, core...)
	programs := append([]string{"server", "temporal"}, front...)
	belowEngine := []string{"internal/feed", "checkpoint", "resilience", "internal/decide", "internal/session", "internal/journal", "internal/plan", "internal/state"}
	leaves := []string{"internal/redact", "internal/msgid", "internal/sentinel", "internal/schema", "internal/itemkey"} // which anyone may import
	may := map[string][]string{
		"examples": programs, "cmd": programs,
		"server": front, "temporal": core, "observe": front, "node": append([]string{"internal/state"}, core...),
		"graph":              append([]string{"internal/dispatch", "internal/engine", "internal/timetable"}, belowEngine...),
		"internal/feed":      {"checkpoint"},
		"internal/itemkey":   {"internal/journal"},
		"internal/dispatch":  {"internal/feed", "checkpoint", "resilience", "internal/session"},
		"internal/engine":    belowEngine,
		"internal/decide":    {"checkpoint", "resilience", "internal/journal", "internal/state"},
		"internal/session":   {"checkpoint", "resilience", "internal/journal"},
		"llm":                {"resilience"},
		"checkpoint":         {"resilience", "internal/batch"},
		"internal/journal":   {"checkpoint", "internal/state"},
		"internal/batch":     {"checkpoint"},
		"internal/llamatest": {"internal/testserver", "llm"},
	}
	for line := range strings.Lines(run(t, root, nil, "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		fields := strings.Fields(line)
		for _, imported := range fields[1:] {
			if from, to := layer(fields[0]), layer(imported); strings.HasPrefix(imported, module) && from != to && !slices.Contains(leaves, to) {
				assert.Contains(t, may[from], to, "%s imports %s", fields[0], imported)
			}
		}
	}
}

func TestTheCoreCompilesNoSDKAndNoOtherDriver(t *testing.T) {
	deps := strings.Fields(run(t, root, nil, "go", "list", "-deps", "./graph", "./checkpoint/sqlite", "./node"))
	for _, heavy := range []string{"openai", "langchain", "pgx", "redis", "opentelemetry", "temporal", "modelcontextprotocol"} {
		assert.Equal(t, -1, slices.IndexFunc(deps, func(dep string) bool { return strings.Contains(dep, heavy) }), heavy)
	}
}
