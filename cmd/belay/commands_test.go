package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
	"github.com/belay-go/belay/server"
)

// instant is an age that any thread has reached.
const instant = "0.000002s"

func TestAnOperatorsDayOnEveryStore(t *testing.T) {
	for name, location := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "my store.db") },
		"postgres": func(t *testing.T) string { return testserver.Postgres(t).URL },
		"redis":    func(t *testing.T) string { return testserver.Redis(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			d := deskAt(t, location(t))
			d.start("asks", "ask", "", graph.Label("owner", "acme"))
			d.start("pays", "pay", "")
			d.start("fails", "fail", "")
			d.start("unwanted", "ask", "")

			assert.Equal(t, []string{"unwanted", "fails", "pays", "asks"}, d.threads("--limit", "0"))
			assert.Equal(t, []string{"fails", "pays"}, d.threads("--status", "Blocked, failed"))
			assert.Equal(t, []string{"asks"}, d.threads("--label", "owner=acme", "--graph", "jobs"))
			assert.Regexp(t, `asks +jobs +waiting +20.* owner=acme\n`, d.ok("threads"))
			assert.Contains(t, d.ok("show", "asks"), "approve=<yes or no> cents=<a whole number> reason=<text>")
			assert.Contains(t, d.ok("show", "fails"), "work: out of paper")
			assert.Regexp(t, `failed +work, attempt 1, out of paper`, d.ok("history", "fails"))
			assert.Regexp(t, `pays +pay +\w+ +unknown +1 .*connection reset`, d.ok("effects", "--unknown"))

			assert.Contains(t, d.ok("answer", "asks", "--yes", "yes", "cents=9007199254740993"), `worker of graph "jobs"`)
			d.refused(exitConflict, "no open question", "answer", "asks", "no")
			assert.Equal(t, decision{Approve: true, Cents: 9007199254740993}, d.finish("asks").Decision)
			assert.Contains(t, d.ok("show", "asks", "--json"), "9007199254740993")

			d.ok("resolve", "pays", "--applied", "--result", "12345")
			assert.Equal(t, "12345", d.finish("pays").Receipt)
			assert.EqualValues(t, 1, d.sends.Load())
			assert.Equal(t, "[]\n", d.ok("effects", "--unknown", "--json"))

			d.mended.Store(true)
			d.ok("resume", "fails")
			d.finish("fails")
			d.refused(exitConflict, "the run is done", "resume", "fails")
			assert.Equal(t, "cancelled", decoded[outcome](d, "cancel", "unwanted").Status)

			backup := filepath.Join(t.TempDir(), "backup.db")
			assert.Equal(t, copyResult{Threads: 4}, decoded[copyResult](d, "copy", backup, "--create"))
			d.ok("prune", "--keep", "1", "--all", "--yes")
			assert.Len(t, decoded[[]graph.Checkpoint](d, "history", "asks"), 1)
			assert.Equal(t, "Sound: 4 of 4 threads.\n", d.ok("verify"))
			assert.Equal(t, "Deleted 4 threads.\n", d.ok("prune", "--older-than", instant, "--yes"))
			assert.Empty(t, d.threads())

			assert.Equal(t, copyResult{Threads: 4}, decoded[copyResult](d, "copy", backup, d.location))
			assert.Len(t, decoded[[]graph.Checkpoint](d, "history", "asks"), 3)
		})
	}
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	d := newDesk(t)
	d.start("asks", "ask", "")
	d.start("pays", "pay", "")
	before := d.ok("threads", "--json")
	mistyped := filepath.Join(t.TempDir(), "belay.bd")
	for _, c := range []struct {
		code         int
		reason, line string
	}{
		{exitUsage, "Did you mean", "thraeds"},
		{exitUsage, "belay show THREAD", "show"},
		{exitUsage, "unknown flag", "threads --stat done"},
		{exitUsage, "not a status", "threads --status stuck"},
		{exitUsage, "key=value", "threads --label acme"},
		{exitUsage, "invalid argument", "history asks --limit -1"},
		{exitNotFound, "belay.bd", "threads --store " + mistyped},
		{exitNotFound, "belay.bd", "ui --store " + mistyped},
		{exitNotFound, "--create", "copy " + mistyped},
		{exitNotFound, `"nobody"`, "show nobody"},
		{exitNotFound, `"nobody"`, "verify nobody"},
		{exitNotFound, `"nobody"`, "delete asks nobody --yes"},
		{exitNotFound, "checkpoint 99", "show asks --at 99"},
		{exitUsage, "approve=<yes or no>", "answer asks maybe"},
		{exitUsage, "cents", "answer asks -y yes cents=1.5"},
		{exitUsage, "given twice", "answer asks yes approve=no"},
		{exitUsage, "aprove", `answer asks -y {"aprove":true}`},
		{exitUsage, "not valid JSON", `answer asks {"approve":true`},
		{exitUsage, "is empty", "answer asks -"},
		{exitUsage, "belay.bd", "answer asks @" + mistyped},
		{exitNotFound, "refund", "answer asks yes --question other"},
		{exitUsage, "either --applied or --not-applied", "resolve pays"},
		{exitUsage, "either --applied or --not-applied", "resolve pays --applied=false"},
		{exitUsage, "result", "resolve pays --not-applied --result x"},
		{exitNotFound, "pay", "resolve pays other --applied"},
		{exitConflict, "no unknown effect", "resolve asks --applied"},
		{exitUsage, "keep", "prune"},
		{exitUsage, "--all", "prune --keep 1"},
		{exitUsage, "at least 1", "prune asks --keep 0 --yes"},
		{exitUsage, "whole store", "prune asks --older-than 1d --yes"},
		{exitUsage, "minutes or months", "prune --older-than 6m --yes"},
		{exitUnconfirmed, "--yes", "prune asks --keep 1"},
		{exitUnconfirmed, "--yes", "delete asks"},
		{exitUsage, "every finished thread", "prune --older-than 0d --yes"},
		{exitUsage, "every finished thread", "prune --older-than 0.0000001s --dry-run"},
		{exitConflict, `unknown effect "pay": find out whether that landed, then use belay resolve`, "delete pays --yes"},
		{exitUnconfirmed, "--question", "answer asks yes"},
		{exitUnconfirmed, "--question", "answer asks yes --question refund"},
	} {
		d.refused(c.code, c.reason, strings.Fields(c.line)...)
	}
	assert.Equal(t, before, d.ok("threads", "--json"))
	assert.Len(t, decoded[[]graph.Checkpoint](d, "history", "asks"), 2)
	assert.NoFileExists(t, mistyped)

	clear(d.env)
	d.refused(exitUsage, storeVariable, "threads")
}

func TestAnEmptyStoreFlagDoesNotFallBackToTheEnvironment(t *testing.T) {
	d := newDesk(t)
	d.start("t", "", "")
	d.refused(exitUsage, "--store is empty", "delete", "t", "--yes", "--store", "")
	d.refused(exitUsage, "--store is empty", "--store=", "copy", newDesk(t).location)
	assert.Equal(t, []string{"t"}, d.threads())
}

func TestNumbersWithLeadingZerosAreDecimal(t *testing.T) {
	d := newDesk(t)
	for range 4 {
		d.start("t", "", "")
	}
	assert.Len(t, decoded[[]graph.Checkpoint](d, "history", "t", "--limit", "09"), 9)
	d.ok("prune", "t", "--keep", "010", "--yes")
	assert.Len(t, decoded[[]graph.Checkpoint](d, "history", "t"), 10)
}

func TestALabelWithTwoValuesIsRefused(t *testing.T) {
	newDesk(t).refused(exitUsage, "two values", "threads", "--label", "shop=north", "--label", "shop=south")
}

func TestCopyRefusesADestinationThatEndsWithTheProcess(t *testing.T) {
	newDesk(t).refused(exitNotFound, "only inside the process", "copy", "memory", "--create")
}

func TestAHeldThreadTakesAnAnswerButCannotBeDeleted(t *testing.T) {
	d := newDesk(t)
	d.start("t", "ask", "")
	_, err := d.store.Claim(t.Context(), checkpoint.Lease{Thread: "t", Token: "a worker"}, time.Hour, false)
	require.NoError(t, err)
	d.ok("answer", "t", "yes", "--yes")
	d.refused(exitConflict, "question", "answer", "t", "no", "--yes")
	d.refused(exitConflict, "another driver", "delete", "t", "--yes")
}

func TestAnEffectResolvedAsNotAppliedIsSentAgain(t *testing.T) {
	d := newDesk(t)
	d.start("t", "pay", "")
	d.mended.Store(true)
	d.ok("resolve", "t", decoded[[]effectRow](d, "effects", "t")[0].Key[:6], "--not-applied")
	assert.Equal(t, "sent again", d.finish("t").Receipt)
}

func TestExpiryKeepsUnfinishedThreadsAndUnknownEffects(t *testing.T) {
	d := newDesk(t)
	d.start("done", "", "")
	d.start("waits", "ask", "")
	d.start("unknown", "pay", "")
	d.ok("cancel", "unknown")

	assert.Equal(t, "Deleted 0 threads.\n", d.ok("prune", "--older-than", "30d"))
	assert.Equal(t, "done\n", d.ok("prune", "--older-than", instant, "--dry-run", "--yes"))
	d.stdin = "yes\n" // a pipe is not a person
	d.refused(exitUnconfirmed, `delete thread "done"`, "prune", "--older-than", instant)
	assert.Len(t, d.threads(), 3)
	assert.JSONEq(t, `{"threads":1}`, d.ok("prune", "--older-than", instant, "-y", "--json"))
	assert.Equal(t, []string{"unknown", "waits"}, d.threads())
}

func TestVerifyNamesDamagedThreadsAndDeleteRemovesThem(t *testing.T) {
	d := newDesk(t)
	d.start("sound", "", "")
	d.start("torn", "", "")
	lease := checkpoint.Lease{Thread: "torn", Token: "x"}
	row, err := d.store.Claim(t.Context(), lease, time.Minute, false)
	require.NoError(t, err)
	require.NoError(t, d.store.Append(t.Context(), lease, checkpoint.Write{Seq: row.Last + 1, Records: [][]byte{{1, 2}}, Release: true}))

	code, stdout, _ := d.belay("verify", "--json")
	assert.Equal(t, exitDamaged, code)
	var v verdict
	require.NoError(t, json.Unmarshal([]byte(stdout), &v))
	assert.Equal(t, 1, v.Sound)
	require.Len(t, v.Damaged, 1)
	assert.Equal(t, "torn", v.Damaged[0].Thread)
	d.refused(exitDamaged, "torn", "show", "torn")
	d.ok("delete", "torn", "--yes")
	d.ok("verify")
}

func TestDeletingAServedThreadRemovesWhatTheServerKept(t *testing.T) {
	const id = "0b0e7f0e-6f5c-4d0a-9c53-0d6a4f1b2c3d"
	for _, command := range [][]string{{"delete", id, "--yes"}, {"prune", "--older-than", instant, "--yes"}} {
		d := newDesk(t)
		api, err := server.New(server.Config{Key: "k"}, server.Graph(d.graph))
		require.NoError(t, err)
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/threads/"+id+"/runs/stream",
			strings.NewReader(`{"assistant_id":"jobs","input":{"messages":"hi"},"if_not_exists":"create"}`))
		request.Header.Set("X-Api-Key", "k")
		api.ServeHTTP(httptest.NewRecorder(), request)
		require.NoError(t, api.Close())
		kept := func() []checkpoint.Item {
			items, err := d.store.Scan(t.Context(), "", "", 0)
			require.NoError(t, err)
			return items
		}
		require.NotEmpty(t, kept())
		d.ok(command...)
		assert.Empty(t, kept())
	}
}

func TestCopyLeavesWhatDiffersAlone(t *testing.T) {
	src, dst := newDesk(t), newDesk(t)
	src.start("both", "", "source")
	src.start("new", "", "")
	dst.start("both", "", "destination")
	src.refused(exitConflict, "both", "copy", dst.location)
	assert.Contains(t, dst.ok("show", "both"), "Hello destination")
	assert.Equal(t, copyResult{Unchanged: 1}, decoded[copyResult](src, "copy", dst.location, "--thread", "new"))
}

func TestCopyCatchesUpUnlessPruningLeftNothingInCommon(t *testing.T) {
	src, dst := newDesk(t), newDesk(t)
	src.start("overlaps", "", "first")
	src.start("gap", "", "first")
	src.ok("copy", dst.location)
	src.start("overlaps", "", "second")
	src.start("gap", "", "second")
	src.ok("prune", "overlaps", "--keep", "5", "--yes")
	src.ok("prune", "gap", "--keep", "1", "--yes")

	src.refused(exitConflict, "gap", "copy", dst.location)
	assert.Equal(t, "second", dst.finish("overlaps").Note)
	dst.ok("delete", "gap", "--yes")
	src.ok("copy", dst.location)
	assert.Equal(t, "second", dst.finish("gap").Note)
}

func TestAnEncryptedStoreNeedsItsKey(t *testing.T) {
	key, other := bytes.Repeat([]byte{0xfb}, keySize), bytes.Repeat([]byte{1}, keySize)
	d := newDesk(t, key)
	d.start("t", "ask", "secret")
	d.refused(exitUsage, keyVariable, "show", "t")
	d.refused(exitUsage, keyVariable, "verify")
	backup := filepath.Join(t.TempDir(), "backup.db")
	d.ok("copy", backup, "--create")

	d.env[keyVariable] = hex.EncodeToString(other)
	d.refused(exitUsage, "none of the given keys", "verify")
	d.env[keyVariable] = "hunter2"
	_, _, stderr := d.belay("show", "t")
	assert.Equal(t, "belay: BELAY_STORE_KEY: key 1 is not 32 bytes in hex or base64\n", stderr)
	for _, text := range []string{
		hex.EncodeToString(key) + "\r\n", base64.StdEncoding.EncodeToString(key),
		hex.EncodeToString(other) + ", " + base64.RawURLEncoding.EncodeToString(key),
	} {
		d.env[keyVariable] = text
		assert.Contains(t, d.ok("show", "t", "--store", backup), "Hello secret")
	}
	d.env[keyVariable] = hex.EncodeToString(key)
	d.ok("answer", "t", "yes", "--yes")
	assert.True(t, d.finish("t").Decision.Approve)
	d.refused(exitUsage, "encrypted already", "copy", backup, "--encrypt")
}

func TestCopyEncryptsAPlainStore(t *testing.T) {
	key := bytes.Repeat([]byte{7}, keySize)
	plain, sealed := newDesk(t), newDesk(t, key)
	plain.start("t", "", "secret")
	plain.refused(exitUsage, keyVariable, "copy", sealed.location, "--encrypt")
	plain.env[keyVariable] = hex.EncodeToString(key)
	plain.ok("copy", sealed.location, "--encrypt")
	assert.Equal(t, "secret", sealed.finish("t").Note)
}

func TestStoredTextCannotActOnTheTerminal(t *testing.T) {
	const text = "\x1b[2J\u009b\a\r\x7f\u202e\u2066\u200f\u2028\U000e0041\nFORGED"
	d := newDesk(t)
	for _, plan := range []string{"ask", "pay", "fail"} {
		d.start(plan+text, plan, text+"\x9b", graph.Label("k", text))
	}
	for _, args := range [][]string{
		{"threads"}, {"show", "ask" + text}, {"show", "pay" + text}, {"show", "fail" + text}, {"show", text},
		{"history", "fail" + text, "--changes"}, {"effects"}, {"answer", "ask" + text, text},
		{"prune", "--keep", "1", "--all", "--dry-run"}, {"delete", "ask" + text}, {"__complete", "show", ""},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			_, stdout, stderr := d.belay(append([]string{args[0], format}, args[1:]...)...)
			out := stdout + stderr
			require.NotEmpty(t, out)
			assert.NotContains(t, out, "\nFORGED", "%q", args)
			assert.Equal(t, -1, strings.IndexFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q: %q", args, out)
			assert.Equal(t, strings.ToValidUTF8(out, ""), out)
		}
	}
	assert.Contains(t, d.threads(), "ask"+text, "JSON keeps the text exactly")
}

func TestTablesLineUpWideCharacters(t *testing.T) {
	var out bytes.Buffer
	(&cli{stdout: &out}).table([][]string{{"工单", "a"}, {"t", "b"}})
	assert.Equal(t, "工单  a\nt     b\n", out.String())
}

func TestListsSayWhenThereIsMore(t *testing.T) {
	d := newDesk(t)
	d.start("a", "", "")
	d.start("b", "", "")
	_, stdout, stderr := d.belay("threads", "-n", "1")
	assert.Equal(t, 2, strings.Count(stdout, "\n"))
	assert.Contains(t, stderr, "--limit 0")

	all := decoded[[]graph.Checkpoint](d, "history", "a", "-n", "0")
	_, _, stderr = d.belay("history", "a", "-n", "2")
	assert.Contains(t, stderr, fmt.Sprint("--before ", all[1].ID))
	assert.Equal(t, all[:1], decoded[[]graph.Checkpoint](d, "history", "a", "--before", fmt.Sprint(all[1].ID)))
}

func TestCompletionOffersTheThreadsThatFit(t *testing.T) {
	d := newDesk(t)
	d.start("ticket-1", "ask", "")
	d.start("ticket-2", "", "")
	d.start("other", "ask", "")
	assert.Equal(t, "ticket-2\tjobs, done\nticket-1\tjobs, waiting\n:4\n", d.ok("__complete", "show", "tic"))
	assert.Equal(t, "ticket-1\tjobs, waiting\n:4\n", d.ok("__complete", "answer", "tic"))
	assert.Equal(t, ":4\n", d.ok("__complete", "answer", "ticket-1", ""))
	assert.Equal(t, ":4\n", d.ok("__complete", "--store", d.location+"x", "show", ""))
	assert.NoFileExists(t, d.location+"x")
	assert.Contains(t, d.ok("completion", "bash"), "__start_belay")
}
