package decide_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
)

// TestScenarios runs the files in testdata, whose language testdata/README.md describes.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata/scenarios", func(t *testing.T, path string) {
		s := new(script)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.T = t
			switch d.Cmd {
			case "new":
				s.thread, s.log, s.now = journal.New(), nil, epoch
			case "then":
			default:
				return s.perform(d.Cmd, d.CmdArgs, s.question)
			}
			for line := range strings.Lines(d.Input) {
				verb, args, err := datadriven.ParseLine(line)
				require.NoError(t, err, d.Pos)
				s.perform(verb, args, s.fact)
			}
			return s.ledger()
		})
	})
}

// epoch is when each thread begins. It is not 0, which stands for no time.
const epoch = int64(1e15)

// A script is a thread and a clock, which facts change and questions read.
type script struct {
	*testing.T
	thread *journal.Thread
	log    [][]journal.Op
	now    int64
	args   []datadriven.CmdArg // of the current line
	used   map[string]bool
}

// perform runs one line, and refuses an argument that nothing has read.
func (s *script) perform(verb string, args []datadriven.CmdArg, do func(verb string) string) string {
	s.args, s.used = args, map[string]bool{}
	out := do(verb)
	for _, arg := range args {
		require.True(s, s.used[arg.Key], "%s does not take %s", verb, arg.Key)
	}
	return out
}

func (s *script) subject() string {
	s.used[s.args[0].Key] = true
	return s.args[0].Key
}

func (s *script) flag(key string) bool {
	s.used[key] = true
	return slices.ContainsFunc(s.args, func(arg datadriven.CmdArg) bool { return arg.Key == key })
}

func (s *script) list(key string) []string {
	s.used[key] = true
	for _, arg := range s.args {
		if arg.Key == key {
			return arg.Vals
		}
	}
	return nil
}

func (s *script) text(key, otherwise string) string {
	return cmp.Or(strings.Join(s.list(key), ""), otherwise)
}

func (s *script) number(key, otherwise string) int {
	n, err := strconv.Atoi(s.text(key, otherwise))
	require.NoError(s, err)
	return n
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(s, err)
	return d
}

func (s *script) span(key, otherwise string) time.Duration { return s.duration(s.text(key, otherwise)) }

// moment returns the time that lies the argument's duration ahead, or 0.
func (s *script) moment(key string) int64 {
	if !s.flag(key) {
		return 0
	}
	return decide.After(s.now, s.span(key, ""))
}

func (s *script) until(at int64) time.Duration { return time.Duration(at-s.now) * time.Microsecond }

// record applies ops as one record.
func (s *script) record(ops ...journal.Op) {
	s.log = append(s.log, ops)
	s.thread = s.fold(len(s.log), s.thread)
}

// fold brings t up to the record with this number.
func (s *script) fold(last int, t *journal.Thread) *journal.Thread {
	for _, ops := range s.log[t.Seq:last] {
		t.Seq++
		for _, op := range ops {
			require.NoError(s, t.Apply(op))
		}
	}
	return t
}

var kinds = map[string]journal.Kind{
	"memo": journal.KindMemo, "try": journal.KindTry, "each": journal.KindEach, "item": journal.KindItem,
	"child": journal.KindCall, "ask": journal.KindAsk,
}

// scope finds the call at a path, and opens what is missing on the way.
func (s *script) scope(path string) *journal.Scope {
	at := s.thread.Root
	for part := range strings.SplitSeq(path, "/") {
		if at.Frame != nil {
			i := slices.Index(at.Visiting(), part)
			require.NotEqual(s, -1, i, "%s is not in the current step", part)
			at = at.Children[i]
			continue
		}
		kind, name := journal.KindEffect, part
		if prefix, rest, found := strings.Cut(part, ":"); found {
			kind, name = kinds[prefix], rest
		}
		if at.Child(kind, name) == nil {
			s.record(&journal.Open{Parent: at.ID, Kind: kind, Name: name})
		}
		at = at.Child(kind, name)
		if kind == journal.KindCall && at.Frame == nil {
			s.record(&journal.Enter{Scope: at.ID, Plan: plan("n")})
		}
	}
	return at
}

func plan(nodes ...string) (p journal.Plan) {
	for _, node := range nodes {
		p.Next = append(p.Next, journal.Trigger{Node: node})
	}
	return p
}

func (s *script) effect(label string) *journal.Effect {
	n, err := strconv.Atoi(strings.TrimPrefix(label, "e"))
	require.NoError(s, err)
	return s.thread.Ledger[n-1]
}

func (s *script) labels(effects ...*journal.Effect) string {
	var labels []string
	for _, e := range effects {
		labels = append(labels, fmt.Sprint("e", 1+slices.Index(s.thread.Ledger, e)))
	}
	return cmp.Or(strings.Join(labels, " "), "none")
}

// write describes the effect at the line's path.
func (s *script) write() *decide.Write {
	scope := s.scope(s.subject())
	name, id, _ := strings.Cut(scope.Name, ".")
	w := &decide.Write{
		Intent: journal.Intent{Name: name, ID: id, Input: []byte(s.text("input", "7")), Shape: []byte("any"), Idempotent: s.flag("idempotent")},
		Scope:  scope, Formerly: s.list("formerly"), PerThread: s.flag("per-thread"), Lifetime: s.span("lifetime", "24h"),
	}
	if s.flag("node") {
		w.Shape, w.Input = nil, nil
	}
	if s.flag("undoes") {
		w.Undoes = s.effect(s.text("undoes", "")).Key
	}
	if call, found := strings.CutPrefix(scope.Parent.Name, "call"); found {
		w.Tool = !s.flag("part-of")
		w.Call = &decide.Call{
			Call:     journal.Call{ID: "call" + call, Tool: s.text("part-of", name), Digests: []string{s.text("args", string(w.Input))}},
			Formerly: w.Formerly, Repeatable: s.flag("repeatable"), Confirms: s.text("confirms", ""), Asked: scope.Visit().Planned,
		}
	}
	return w
}

func toolCall(w *decide.Write) *journal.Call {
	if w.Call == nil {
		return nil
	}
	return &w.Call.Call
}

// fact records something that has happened.
func (s *script) fact(verb string) string {
	t, failure := s.thread, journal.Failure{Message: "it failed", Attempt: 1}
	switch verb {
	case "wait":
		s.now = decide.After(s.now, s.duration(s.subject()))
	case "turn":
		s.record(&journal.Begin{At: s.now, Plan: plan(strings.Split(s.subject(), ",")...)})
	case "step":
		s.record(&journal.Step{At: s.now, Number: t.Root.Frame.Step + 1, Plan: plan(s.subject())})
	case "done":
		s.record(&journal.Step{At: s.now, Number: t.Root.Frame.Step + 1}, &journal.Stop{At: s.now, Status: journal.Done})
	case "stop":
		s.record(&journal.Stop{At: s.now, Status: journal.Status(s.subject()), Wake: s.moment("wake")})
	case "resume":
		s.record(decide.Resume(t))
	case "cancel":
		s.record(decide.Cancel(t, s.now)...)
	case "abandon":
		s.record(decide.Abandon(t, s.scope(s.subject()), s.now)...)
	case "go-on":
		s.record(decide.GoOn(t, s.scope(s.subject()), s.now)...)
	case "go-on-without":
		s.record(decide.GoOnWithout(t, s.scope(s.subject()), s.now)...)
	case "crash":
		for range s.number("times", "1") {
			s.record(&journal.Crash{At: s.now, Gone: s.flag("gone")})
		}
	case "finish":
		s.record(&journal.Finish{Scope: s.scope(s.subject()).ID})
	case "fail":
		s.record(&journal.Fail{At: s.now, Scope: s.scope(s.subject()).ID, Failure: failure, RetryAt: s.moment("retry")})
	case "pause":
		s.record(&journal.Pause{Scope: s.scope(s.subject()).ID, Waiting: s.flag("waiting"), Wake: s.moment("wake")})
	case "ask":
		s.record(&journal.Ask{Scope: s.scope(s.subject()).ID, Question: journal.Question{Expires: s.moment("expires")}})
	case "answer":
		s.record(&journal.Answer{At: s.now, Scope: s.scope(s.subject()).ID})
	case "send":
		w := s.write()
		key, _ := decide.Recorded(t, w)
		op := &journal.Send{At: s.now, Scope: w.Scope.ID, Key: key, Deadline: decide.After(s.now, 30*time.Second), Call: toolCall(w)}
		if t.Effect(key) == nil {
			op.Intent = &w.Intent
		}
		s.record(op)
		if status := journal.EffectStatus(s.text("is", "succeeded")); status != journal.EffectPending {
			s.record(&journal.Outcome{At: s.now, Key: key, Status: status, Failure: &failure, RetryAt: s.moment("retry")})
		}
	case "resolve":
		op := &journal.Outcome{At: s.now, Key: s.effect(s.subject()).Key, Status: journal.EffectStatus(s.text("is", "")), Failure: &failure, Resolved: true}
		s.record(decide.Settled(t, op)...)
	default:
		s.Fatalf("unknown fact %q", verb)
	}
	return ""
}

func (s *script) ledger() string {
	lines := []string{fmt.Sprintf("run %d is %s", s.thread.Run.Number, s.thread.Status)}
	for _, e := range s.thread.Ledger {
		line := fmt.Sprintf("%s %s: %s", s.labels(e), e.Intent.Name, e.Status)
		lines = append(lines, line+when(e.Undone, ", undone")+when(e.Unclaimed != 0, ", unclaimed"))
	}
	return strings.Join(lines, "\n")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
