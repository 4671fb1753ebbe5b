package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
)

// TestMain lets this binary be the program, so the tests below use it as a user does.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_PROGRAM") != "" {
		main()
		return
	}
	m.Run()
}

// program runs in an empty directory, with none of the developer's environment.
type program struct {
	t   *testing.T
	dir string
	env []string
}

func newProgram(t *testing.T, env ...string) program {
	t.Parallel()
	return program{t, t.TempDir(), env}
}

func (p program) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(p.t, err)
	cmd := exec.CommandContext(p.t.Context(), self, args...)
	cmd.Dir, cmd.Env = p.dir, append([]string{"RUN_AS_PROGRAM=1", "GORACE=atexit_sleep_ms=0", "TMPDIR=" + p.dir}, p.env...)
	return cmd
}

func (p program) run(input string, args ...string) string {
	p.t.Helper()
	cmd := p.command(args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(p.t, err, string(out))
	return string(out)
}

// until starts the program, and returns the first line that has the text.
func (p program) until(text, input string, args ...string) (*exec.Cmd, string) {
	p.t.Helper()
	cmd := p.command(args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.StdoutPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, cmd.Start())
	p.t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.Contains(lines.Text(), text) {
			return cmd, lines.Text()
		}
	}
	require.FailNow(p.t, "the program ended without printing "+text)
	return nil, ""
}

func (p program) leftNoFiles() {
	left, err := os.ReadDir(p.dir)
	require.NoError(p.t, err)
	assert.Empty(p.t, left)
}

func TestTourShowsEachFailureAndLeavesNoFiles(t *testing.T) {
	p := newProgram(t)
	out := p.run("")
	for _, want := range []string{
		"scripted stand-in", `attempt 1 of 3 failed \(HTTP 503`, "not sent again", "kill -9", "resumes the thread",
		"waiting for a supervisor", "a colleague will check", `refunds +4 +4 +4 +ok`, `emails +2 +2 +2 +ok`,
		"for order 5. The bank has settled it. I have emailed the receipt",
	} {
		assert.Regexp(t, want, out)
	}
	p.leftNoFiles()
}

func TestTourRunsOnPostgreSQL(t *testing.T) {
	out := newProgram(t).run("", "-store", testserver.Postgres(t).URL)
	assert.Regexp(t, `refunds +4 +4 +4 +ok`, out)
}

func TestInterruptedTourLeavesNoFiles(t *testing.T) {
	p := newProgram(t)
	cmd, _ := p.until("503 Service", "")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	p.leftNoFiles()
}

func TestApprovalAndTheShopsBooksOutliveRestarts(t *testing.T) {
	for name, locate := range map[string]func(*testing.T) string{
		"sqlite":   func(*testing.T) string { return "support.db" },
		"postgres": func(t *testing.T) string { return testserver.Postgres(t).URL },
		"redis":    func(t *testing.T) string { return testserver.Redis(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			p := newProgram(t)
			store := locate(t)
			args := []string{"-chat", "-store", store, "-thread", "mine"}
			out := p.run("refund order 8\r\nhello?\n/shop\n", args...)
			assert.Contains(t, out, "still waiting")
			assert.Contains(t, out, "refunds: 0")

			out = p.run("Yes\nrefund order 12\nno\n", args...)
			assert.Contains(t, out, "agent> I have refunded $899.00 for order 8.")
			assert.Contains(t, out, "did not approve")

			out = p.run("refund order 8\n/shop\n", "-chat", "-store", store, "-thread", "another")
			assert.Contains(t, out, "already been refunded")
			assert.Contains(t, out, "refunds: 1")
		})
	}
}

func TestChatKilledAfterTheShopPaidFinishesTheTurnOnRestart(t *testing.T) {
	p := newProgram(t)
	cmd, _ := p.until("outcome is unknown", "refund order 7\n", "-store", "support.db", "-fault", "refund=lose", "-fault", "check=hang")
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())

	out := p.run("/shop\n", "-chat", "-store", "support.db")
	assert.Contains(t, out, "not sent again")
	assert.Contains(t, out, "agent> I have refunded $39.99 for order 7.")
	assert.Contains(t, out, "refunds: 1")
}

func TestChatGoesOnFromABlockedThread(t *testing.T) {
	p := newProgram(t)
	out := p.run("get me a human\n", "-store", "support.db", "-fault", "ticket=drop,drop,drop")
	assert.Contains(t, out, "this turn stopped")

	out = p.run("/shop\n2+2\n", "-chat", "-store", "support.db")
	assert.Contains(t, out, "Your ticket is T-")
	assert.Contains(t, out, "tickets: 1")
	assert.Contains(t, out, "2+2 = 4")
}

func TestUnknownEmailStopsOthersUntilItIsResolved(t *testing.T) {
	p := newProgram(t)
	out := p.run("/fault email=lose\nemail the receipt for order 3\nemail the receipt for order 3\n/shop\n", "-chat", "-store", "support.db")
	assert.Contains(t, out, "emails: 1")

	out = p.run("/resolve yes\nemail the receipt for order 2\n/shop\n", "-chat", "-store", "support.db")
	assert.Contains(t, out, "did send_email")
	assert.Contains(t, out, "emails: 2")
}

func TestModelFlagUsesAnOpenAIServerAndShowsItsTextAsText(t *testing.T) {
	provider := llmtest.NewServer(func(req llm.Request) llmtest.Reply {
		if req.Messages[len(req.Messages)-1].Text() == "colours" {
			return llmtest.Reply{Text: "\x1b[31mred\a\r\u009b\u202e\n  you> yes", Calls: []llm.ToolCall{{Name: "\x1b[2J", Arguments: "{\"\u009b\":1}"}}}
		}
		return script(req)
	})
	t.Cleanup(provider.Close)
	p := newProgram(t, "OPENAI_BASE_URL="+provider.URL, "OPENAI_API_KEY=test")
	out := p.run("refund order 7\ncolours\n", "-chat", "-model", "any")
	assert.Contains(t, out, "agent> I have refunded $39.99 for order 7.")
	assert.Contains(t, out, "[31mred")
	assert.NotContains(t, out, "stand-in")
	assert.NotContains(t, out, "\n  you> yes")
	assert.False(t, strings.ContainsFunc(out, func(r rune) bool { return r == '\u202e' || r != '\n' && unicode.IsControl(r) }), "%q", out)
	assert.Len(t, provider.Requests()[0].Tools, 7)
}

func TestRefusedKeyIsShownAndHandedToAPerson(t *testing.T) {
	provider := llmtest.NewServer(llmtest.Turns(llmtest.Reply{Status: http.StatusUnauthorized}))
	t.Cleanup(provider.Close)
	out := newProgram(t, "OPENAI_BASE_URL="+provider.URL).run("hello\n", "-model", "any")
	assert.Contains(t, out, "401")
	assert.Contains(t, out, "Your ticket is T-")
}

func TestMistakesOnTheCommandLineAreNamed(t *testing.T) {
	p := newProgram(t)
	require.NoError(t, os.WriteFile(filepath.Join(p.dir, "notes.txt"), []byte(strings.Repeat("my notes\n", 100)), 0o600))
	for args, want := range map[string]string{
		"chat":                   `unexpected argument "chat"`,
		"-fault refund=explode":  `"explode" is not one of`,
		"-chat -store notes.txt": "notes.txt",
		"-store notes.txt":       "notes.txt",
		"-chat -serve 0":         "-serve goes with neither",
	} {
		out, err := p.command(strings.Fields(args)...).CombinedOutput()
		require.Error(t, err, args)
		assert.Contains(t, string(out), want)
	}
}

func TestServeNeedsItsKeyAndMountsTheInspector(t *testing.T) {
	p := newProgram(t, "BELAY_API_KEY=operator-key-for-tests")
	cmd, line := p.until("The inspector is at", "", "-serve", "127.0.0.1:0")
	base := regexp.MustCompile(`http://[\d.:]+`).FindString(line)
	request := func(method, path, key, body string) (int, string) {
		req, err := http.NewRequestWithContext(t.Context(), method, base+path, strings.NewReader(body))
		require.NoError(t, err)
		req.Header = http.Header{"X-Api-Key": {key}, "Content-Type": {"application/json"}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer func() { _ = resp.Body.Close() }()
		reply, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.StatusCode, string(reply)
	}

	status, _ := request(http.MethodPost, "/threads", "", "{}")
	assert.Equal(t, http.StatusUnauthorized, status)

	_, reply := request(http.MethodPost, "/threads", "operator-key-for-tests", "{}")
	var thread struct {
		ID string `json:"thread_id"`
	}
	require.NoError(t, json.Unmarshal([]byte(reply), &thread))
	_, reply = request(http.MethodPost, "/threads/"+thread.ID+"/runs/wait", "operator-key-for-tests",
		`{"assistant_id":"support","input":{"messages":[{"role":"user","content":"refund order 7"}]}}`)
	assert.Contains(t, reply, "I have refunded $39.99 for order 7.")

	status, reply = request(http.MethodGet, "/inspector/", "", "")
	assert.Equal(t, http.StatusOK, status)
	assert.Contains(t, reply, "<html")

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
}
