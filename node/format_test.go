package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/sqlite"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

var writeFormat = flag.Bool("write-format", false, "store the threads in testdata, with the code of commit 770437c")

const (
	storedThreads  = "testdata/format1.sqlite"
	storedReceipts = "testdata/format1.json" // the writes that they had made
)

// A storedCase is a thread that release 1 leaves, and this one goes on with. The
// user's messages are scripts for the model: see obedient.
type storedCase struct {
	name    string
	handoff bool
	leave   func(*archive)
	finish  func(*archive)
	// want is every write that the receiver gets from both, each with the number of its key.
	want []string
}

var storedCases = []storedCase{{
	name:  "unknown and applied",
	leave: func(a *archive) { a.ends(graph.Blocked, "refund lost, refund lost") },
	finish: func(a *archive) {
		snap := a.state()
		assert.ErrorIs(a, snap.Failure, graph.ErrOutcomeUnknown)
		_, err := a.g.Resume(a.Context(), a.id)
		assert.ErrorIs(a, err, graph.ErrOutcomeUnknown)
		a.resolve(graph.Applied("found"))
		assert.Equal(a, "Already done in this turn, and not repeated. The result was: found", a.resume())
	},
	want: []string{"refund lost #1"},
}, {
	name:   "unknown and not applied",
	leave:  func(a *archive) { a.ends(graph.Blocked, "refund lost") },
	finish: func(a *archive) { a.resolve(graph.NotApplied()); assert.Equal(a, "ok", a.resume()) },
	want:   []string{"refund lost #1", "refund lost #1"},
}, {
	name:  "waiting for approval",
	leave: func(a *archive) { a.ends(graph.Waiting, "wire a") },
	finish: func(a *archive) {
		assert.Equal(a, graph.Waiting, must(a.g.Resume(a.Context(), a.id)).Status)
		a.answer(approve)
		assert.Equal(a, "ok", a.resume())
	},
	want: []string{"wire a #1"},
}, {
	name:   "rejected",
	leave:  func(a *archive) { a.ends(graph.Waiting, "wire a"); a.answer(node.Decision{}) },
	finish: func(a *archive) { assert.Contains(a, a.resume(), "Rejected") },
}, {
	name: "edited",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "wire a")
		a.answer(node.Decision{Approve: true, Arguments: json.RawMessage(`{"input":"b"}`)})
	},
	finish: func(a *archive) { assert.Contains(a, a.resume(), `changed the arguments to {"input":"b"}`) },
	want:   []string{"wire b #1"},
}, {
	name: "edited and unknown",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "wire a")
		a.answer(node.Decision{Approve: true, Arguments: json.RawMessage(`{"input":"lost"}`)})
		_, err := a.g.Resume(a.Context(), a.id)
		require.ErrorIs(a, err, graph.ErrOutcomeUnknown)
	},
	finish: func(a *archive) { a.resolve(graph.NotApplied()); a.resume() },
	want:   []string{"wire lost #1", "wire lost #1"},
}, {
	name:  "rejected in a tool that no longer asks",
	leave: func(a *archive) { a.ends(graph.Waiting, "close a"); a.answer(false) },
	finish: func(a *archive) {
		_, err := a.g.Resume(a.Context(), a.id)
		assert.ErrorIs(a, err, graph.ErrMismatch)
	},
}, {
	name:   "crashed after a success",
	leave:  func(a *archive) { a.crash(1, "refund a") },
	finish: func(a *archive) { assert.Equal(a, "ok", a.resume()) },
	want:   []string{"refund a #1"},
}, {
	name:   "crashed in an idempotent write",
	leave:  func(a *archive) { a.crash(0, "notify a") },
	finish: func(a *archive) { assert.Equal(a, "ok", a.resume()) },
	want:   []string{"notify a #1", "notify a #1"},
}, {
	name:   "paused before a repeat",
	leave:  func(a *archive) { a.ends(graph.Waiting, "refund <é&>, refund <é&>", graph.BreakAfter("tools")) },
	finish: func(a *archive) { assert.Contains(a, a.resume(graph.BreakAfter()), "Already done in this turn") },
	want:   []string{"refund <é&> #1"},
}, {
	name:   "done",
	leave:  func(a *archive) { a.ends(graph.Done, "refund a") },
	finish: func(a *archive) { assert.Equal(a, "ok", a.ends(graph.Done, "refund a")) },
	want:   []string{"refund a #1", "refund a #2"},
}, {
	name:   "cancelled",
	leave:  func(a *archive) { a.ends(graph.Waiting, "refund a, wire a"); a.cancel() },
	finish: func(a *archive) { assert.Contains(a, a.ends(graph.Done, "refund a"), "Already done") },
	want:   []string{"refund a #1"},
}, {
	name: "superseded",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "refund a, wire a")
		a.ends(graph.Waiting, "refund a", graph.Supersede(), graph.BreakBefore("tools"))
	},
	finish: func(a *archive) { assert.Contains(a, a.resume(), "Already done") },
	want:   []string{"refund a #1"},
}, {
	name:   "failed child",
	leave:  func(a *archive) { a.ends(graph.Done, "worker refund a+fail") },
	finish: func(a *archive) { assert.Contains(a, a.ends(graph.Done, "worker refund a"), "Already done") },
	want:   []string{"refund a #1"},
}, {
	name:  "waiting child",
	leave: func(a *archive) { a.ends(graph.Waiting, "worker refund a+wire a+refund a") },
	finish: func(a *archive) {
		a.answer(node.Decision{})
		assert.Contains(a, a.resume(), "Already done")
	},
	want: []string{"refund a #1"},
}, {
	name: "handed off and reworded", handoff: true,
	leave: func(a *archive) { a.ends(graph.Done, "refund lost") },
	finish: func(a *archive) {
		assert.Contains(a, a.ends(graph.Done, "refund reworded"), "Handoff")
		assert.ErrorIs(a, a.g.Delete(a.Context(), a.id), graph.ErrOutcomeUnknown)
	},
	want: []string{"refund lost #1"},
}, {
	name: "handed off and applied", handoff: true,
	leave: func(a *archive) { a.ends(graph.Done, "refund lost") },
	finish: func(a *archive) {
		a.resolve(graph.Applied("found"))
		assert.Contains(a, a.ends(graph.Done, "refund lost"), "Already done")
	},
	want: []string{"refund lost #1"},
}, {
	name: "handed off and adopted", handoff: true,
	leave: func(a *archive) { a.ends(graph.Done, "refund lost"); a.ends(graph.Done, "refund lost") },
	finish: func(a *archive) {
		a.resolve(graph.NotApplied())
		assert.Equal(a, "ok", a.ends(graph.Done, "refund lost"))
	},
	want: []string{"refund lost #1", "refund lost #2"},
}, {
	name: "handed off and settled before the upgrade", handoff: true,
	leave:  func(a *archive) { a.ends(graph.Done, "refund lost"); a.resolve(graph.Applied("found")) },
	finish: func(a *archive) { assert.Contains(a, a.ends(graph.Done, "refund lost"), "Already done") },
	want:   []string{"refund lost #1"},
}, {
	name:   "adopted and not applied",
	leave:  adopt,
	finish: func(a *archive) { a.resolve(graph.NotApplied()); assert.Equal(a, "ok", a.resume()) },
	want:   []string{"refund lost #1", "refund lost #1"},
}, {
	name:   "adopted and applied",
	leave:  adopt,
	finish: func(a *archive) { a.resolve(graph.Applied("found")); assert.Contains(a, a.resume(), "found") },
	want:   []string{"refund lost #1"},
}, {
	name:  "adopted and superseded",
	leave: adopt,
	finish: func(a *archive) {
		a.ends(graph.Done, ",", graph.Supersede())
		told := results(a.state())
		assert.Contains(a, told[len(told)-1], "may have taken effect")
	},
	want: []string{"refund lost #1"},
}, {
	name: "forked",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "refund a, refund a", graph.BreakAfter("tools"))
		must(a.g.Fork(a.Context(), a.id, a.state().Checkpoint, nil, graph.BreakAfter()))
	},
	finish: func(a *archive) { assert.Contains(a, a.resume(), "Already done in this turn") },
	want:   []string{"refund a #1"},
}, {
	name: "forked to repeat",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "refund a", graph.BreakAfter("tools"))
		must(a.g.Fork(a.Context(), a.id, 1, nil, graph.RepeatEffects(), graph.BreakAfter()))
	},
	finish: func(a *archive) { assert.Equal(a, "ok", a.resume()) },
	want:   []string{"refund a #1", "refund a #2"},
}, {
	name:   "backup before a repeat",
	leave:  func(a *archive) { a.ends(graph.Waiting, "pay a, pay a", graph.BreakAfter("tools")) },
	finish: func(a *archive) { assert.Contains(a, a.resume(graph.BreakAfter()), "Already done") },
	want:   []string{"pay_by_post a #1"},
}, {
	name:   "unknown backup",
	leave:  func(a *archive) { a.ends(graph.Blocked, "pay lost") },
	finish: func(a *archive) { a.resolve(graph.Applied("found")); assert.Equal(a, "found", a.resume()) },
	want:   []string{"pay_by_post lost #1"},
}, {
	name:   "own effects",
	leave:  func(a *archive) { a.ends(graph.Waiting, "move a") },
	finish: func(a *archive) { a.answer(true); assert.Equal(a, "ok", a.resume()) },
	want:   []string{"debit a #1", "credit a #2"},
}, {
	name:  "own effects cancelled",
	leave: func(a *archive) { a.ends(graph.Waiting, "move a"); a.cancel() },
	finish: func(a *archive) {
		a.ends(graph.Waiting, "move a")
		a.answer(true)
		a.resume()
	},
	want: []string{"debit a #1", "credit a #2"},
}, {
	name: "own effects made again after a cancel",
	leave: func(a *archive) {
		a.ends(graph.Waiting, "move a")
		a.cancel()
		a.ends(graph.Waiting, "move a")
		a.answer(true)
		a.resume()
	},
	finish: func(a *archive) { a.ends(graph.Waiting, "move a") },
	want:   []string{"debit a #1", "debit a #2", "credit a #3", "debit a #4"},
}, {
	name:   "undone saga",
	leave:  func(a *archive) { a.ends(graph.Failed, "saga") },
	finish: func(a *archive) { a.resume() },
	want:   []string{"reserve seat #1", "release seat #2", "reserve seat #3", "charge seat #4"},
}, {
	name:  "request id",
	leave: func(a *archive) { a.ends(graph.Done, "refund a", graph.RequestID("r")) },
	finish: func(a *archive) {
		_, err := a.g.Run(a.Context(), a.id, say("refund b"), graph.RequestID("r"))
		assert.NoError(a, err)
	},
	want: []string{"refund a #1"},
}}

// adopt leaves a turn blocked on the unknown write of the turn before it.
func adopt(a *archive) {
	a.ends(graph.Blocked, "refund lost")
	a.ends(graph.Blocked, "refund lost", graph.Supersede())
}

// storedForms are the ways in which a thread's past can be kept.
var storedForms = map[string]func(*archive){
	"log":    func(*archive) {},
	"pruned": func(a *archive) { require.NoError(a, a.g.Prune(a.Context(), a.id, 1)) },
	"snapshot": func(a *archive) { // as a long log gets, even in the middle of a step
		ctx, lease, folded := a.Context(), checkpoint.Lease{Thread: a.id, Token: "snapshot"}, journal.New()
		next := must(a.store.Claim(ctx, lease, time.Minute, false)).Last + 1
		for _, record := range must(a.store.Read(ctx, a.id, 1, next-1)) {
			require.NoError(a, folded.Fold(record))
		}
		w := checkpoint.Write{Seq: next, Base: next, Records: [][]byte{must(folded.Snapshot(next))}, Release: true}
		require.NoError(a, a.store.Append(ctx, lease, w))
	},
}

func TestAgentThreadsOfFormat1GoOnWithNoWriteRepeatedOrLost(t *testing.T) {
	if *writeFormat {
		synctest.Test(t, writeStoredCases)
	}
	var sent map[string][]receipt
	require.NoError(t, json.Unmarshal(must(os.ReadFile(storedReceipts)), &sent))
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, must(os.ReadFile(storedThreads)), 0o600))
	for _, c := range storedCases {
		for form := range storedForms {
			id := c.name + "/" + form
			bubble(t, id, func(t *testing.T) {
				time.Sleep(time.Hour) // on the fake clock that the threads were stored by
				store := must(sqlite.Open(t.Context(), path))
				defer func() { assert.NoError(t, store.Close()) }()
				a := &archive{T: t, id: id, store: store, sent: sent[id]}
				a.compile(c)
				require.NoError(t, a.g.Verify(t.Context(), id))
				c.finish(a)
				assert.Equal(t, c.want, a.writes())
				assert.NoError(t, a.g.Verify(t.Context(), id))
			})
		}
	}
}

func writeStoredCases(t *testing.T) {
	require.Equal(t, 1, journal.Version, "only the release that wrote format 1 can make these")
	require.NoFileExists(t, storedThreads, "a stored format is never written again")
	store, sent := must(sqlite.Open(t.Context(), storedThreads)), map[string][]receipt{}
	for _, c := range storedCases {
		for form, keep := range storedForms {
			a := &archive{T: t, id: c.name + "/" + form, store: store, leaving: true}
			a.compile(c)
			c.leave(a)
			keep(a)
			sent[a.id] = a.sent
		}
	}
	require.NoError(t, store.Close())
	require.NoError(t, os.WriteFile(storedReceipts, must(json.Marshal(sent)), 0o600))
}

// A receipt is a write as its receiver saw it.
type receipt struct{ What, Key string }

// An archive is a stored thread, with its program and the receiver of its writes.
type archive struct {
	*testing.T
	id      string
	store   checkpoint.Store
	g       *graph.Graph[Case]
	leaving bool // the thread is being stored: services fail, and approvals are needed

	onWrite func()
	mu      sync.Mutex
	sent    []receipt
}

func (a *archive) receive(name, key, input string) (string, error) {
	if a.leaving && (name == "pay" || name == "charge") {
		return "", resilience.NotApplied(errDown)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent = append(a.sent, receipt{name + " " + input, key})
	if a.onWrite != nil {
		a.onWrite()
	}
	if a.leaving && input == "lost" {
		return "", context.DeadlineExceeded
	}
	return "ok", nil
}

// writes returns what the receiver has had, with the keys numbered as they first came.
func (a *archive) writes() (all []string) {
	var keys []string
	for _, r := range a.sent {
		if !slices.Contains(keys, r.Key) {
			keys = append(keys, r.Key)
		}
		all = append(all, fmt.Sprintf("%s #%d", r.What, slices.Index(keys, r.Key)+1))
	}
	return all
}

// obedient makes the calls that the user lists, as in "refund a, wire b", one in each
// reply, and then says the last result. A child's task has plus signs for the commas.
func obedient(req llm.Request) llmtest.Reply {
	var script []string
	for _, m := range req.Messages {
		if m.Role == llm.RoleUser {
			script = strings.FieldsFunc(m.Text(), func(r rune) bool { return r == ',' })
		} else if m.Role == llm.RoleAssistant && len(script) > 0 {
			script = script[1:]
		}
	}
	if len(script) == 0 {
		return llmtest.Text(req.Messages[len(req.Messages)-1].Text())
	}
	name, input, _ := strings.Cut(strings.TrimSpace(script[0]), " ")
	if name == "fail" {
		return llmtest.Reply{Status: 400}
	}
	return llmtest.Call(name, `{"input":"`+strings.ReplaceAll(input, "+", ",")+`"}`)
}

func (a *archive) tool(name string, opts ...node.ToolOption) node.Tool {
	return node.NewTool(name, "", func(ctx context.Context, in node.TextInput) (string, error) {
		return a.receive(name, graph.IdempotencyKey(ctx), in.Input)
	}, opts...)
}

func (a *archive) effect(name string) graph.Effect[string, string] {
	return graph.Effect[string, string]{
		Name: name,
		Send: func(_ context.Context, key, in string) (string, error) { return a.receive(name, key, in) },
		Undo: func(_ context.Context, key, in, _ string) error {
			_, err := a.receive("release", key, in)
			return err
		},
	}
}

func (a *archive) tools() []node.Tool {
	wire := a.tool("wire")
	if a.leaving {
		wire = wire.With(node.NeedsApproval())
	}
	move := node.NewTool("move", "", func(ctx context.Context, in node.TextInput) (string, error) {
		if _, err := a.effect("debit").Do(ctx, "", in.Input); err != nil {
			return "", err
		}
		if _, err := graph.Ask[bool](ctx, "sure", nil); err != nil {
			return "", err
		}
		return a.effect("credit").Do(ctx, "", in.Input)
	}, node.OwnEffects())
	closing := node.NewTool("close", "", func(ctx context.Context, in node.TextInput) (string, error) {
		if a.leaving {
			if sure, err := graph.Ask[bool](ctx, "sure", nil); !sure {
				return "kept", err
			}
		}
		return a.effect("close").Do(ctx, "", in.Input)
	}, node.OwnEffects())
	pay := a.tool("pay", node.Backup(a.tool("pay_by_post")))
	return []node.Tool{a.tool("refund"), a.tool("notify", node.Idempotent()), wire, pay, move, closing}
}

func (a *archive) saga(ctx context.Context, c *Case) error {
	reserve := a.effect("reserve")
	if _, err := reserve.Do(ctx, "", "seat"); err != nil {
		return err
	}
	_, err := a.effect("charge").Do(ctx, "", "seat")
	if err != nil {
		return errors.Join(err, graph.Undo(ctx, reserve))
	}
	c.Messages = append(c.Messages, llm.Assistant("booked"))
	return nil
}

func (a *archive) compile(c storedCase) {
	cfg := node.AgentConfig{Model: llmtest.NewModel(obedient), Tools: a.tools()}
	cfg.Tools = append(a.tools(), node.AgentTool("worker", "", child(a.T, cfg)))
	if c.handoff {
		cfg.Handoff = "person"
	}
	b := withHandoff(cfg)
	if strings.Contains(c.name, "saga") {
		b = graph.New[Case]("saga")
		b.Node("book", a.saga)
		b.Edge(graph.Start, "book")
		b.Edge("book", graph.End)
	}
	a.g = must(b.Compile(a.store))
}

func (a *archive) state() graph.Snapshot[Case] { return must(a.g.State(a.Context(), a.id)) }

// ends runs a turn, which must end with this status, and returns its last message.
func (a *archive) ends(want graph.Status, script string, opts ...graph.RunOption) string {
	a.Helper()
	snap, err := a.g.Run(a.Context(), a.id, say(script), opts...)
	require.Equal(a, want, snap.Status, "%s: %v", a.id, err)
	return snap.State.Last().Text()
}

// resume finishes the turn, and returns its last message.
func (a *archive) resume(opts ...graph.RunOption) string {
	a.Helper()
	snap, err := a.g.Resume(a.Context(), a.id, opts...)
	require.Equal(a, graph.Done, snap.Status, "%s: %v", a.id, err)
	return snap.State.Last().Text()
}

func (a *archive) answer(value any) {
	require.NoError(a, a.g.Answer(a.Context(), a.id, a.state().Questions[0].ID, value))
}

func (a *archive) cancel() { require.NoError(a, a.g.Cancel(a.Context(), a.id)) }

// resolve settles the last write that the receiver has had.
func (a *archive) resolve(r graph.Resolution) {
	time.Sleep(time.Second) // on the fake clock
	require.NoError(a, a.g.Resolve(a.Context(), a.id, a.sent[len(a.sent)-1].Key, r))
}

// crash runs a turn whose driver makes only so many more appends once its write has arrived.
func (a *archive) crash(appends int64, script string) {
	dying := &dyingStore{Store: a.store}
	dying.left.Store(1 << 20)
	a.onWrite, a.store = func() { dying.left.Store(appends) }, dying
	a.compile(storedCase{})
	_, err := a.g.Run(a.Context(), a.id, say(script))
	require.ErrorIs(a, err, checkpoint.ErrClosed)
	time.Sleep(time.Minute) // for its lease to run out
	a.store = dying.Store
}

// A dyingStore takes a number of appends, and no more.
type dyingStore struct {
	checkpoint.Store
	left atomic.Int64
}

func (s *dyingStore) Append(ctx context.Context, l checkpoint.Lease, w checkpoint.Write) error {
	if s.left.Add(-1) < 0 {
		return checkpoint.ErrClosed
	}
	return s.Store.Append(ctx, l, w)
}
