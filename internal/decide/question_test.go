package decide_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/resilience"
)

// question asks a rule, and returns its answer in words.
func (s *script) question(verb string) string {
	t := s.thread
	switch verb {
	case "retry":
		return s.retry()
	case "next-attempt":
		return s.action(decide.NextAttempt(s.scope(s.subject()), s.place()))
	case "outcome":
		return s.outcomes(s.failure(s.subject()))
	case "combine":
		return string(decide.Combine(journal.EffectStatus(s.text("before", "")), journal.EffectStatus(s.text("now", ""))))
	case "resend":
		yes := decide.WorthResending(journal.EffectStatus(s.subject()), s.flag("transient"), s.remedies())
		return when(!yes, "not ") + "worth another send"
	case "next-send":
		return s.action(decide.NextSend(s.effect(s.subject()), s.remedies(), s.sightings(), s.place()))
	case "gather":
		h, failed, _ := decide.Gather(s.endings())
		return fmt.Sprintf("%s; %d failed", s.halt(h), failed)
	case "steps-aside":
		return "the next in line is " + when(decide.StepsAside(s.endings()[0]), "not ") + "held up"
	case "outstanding":
		pause, unknown := decide.Outstanding(t, s.scope(s.subject()), s.now)
		if unknown != nil {
			return s.labels(unknown) + " is unsettled"
		}
		return s.halt(pause)
	case "end":
		return s.end()
	case "due":
		op := decide.Resume(t)
		return when(!decide.Due(t, s.now), "not ") + "due" + when(op.Grant, "; Resume grants attempts") + when(op.Pass, "; Resume passes a breakpoint")
	case "blame":
		return "driven" + when(decide.Suspect(t) != nil, " alone") + when(decide.Poisonous(t) != nil, " no more")
	case "write":
		return s.identify(s.write())
	case "may-finish":
		scope := s.scope(s.subject())
		if err := decide.MayFinish(scope, s.skipped(scope, nil), s.now); err != nil {
			return s.refusal(err)
		}
		return "finishes"
	case "undoable":
		return s.labels(decide.Undoable(t, s.scope(s.subject()))...)
	case "afresh":
		return s.afresh(s.scope(s.subject()))
	case "fork":
		return s.fork()
	}
	s.Fatalf("unknown question %q", verb)
	return ""
}

func (s *script) place() decide.Place {
	return decide.Place{Now: s.now, Timed: s.flag("timed"), Sending: s.flag("sending")}
}

func (s *script) remedies() decide.Remedies {
	return decide.Remedies{
		MaxAttempts: s.number("attempts", "3"), Idempotent: s.flag("idempotent"), Lifetime: s.span("lifetime", "24h"),
		Check: s.flag("check"), Settle: s.span("settle", "0s"), Timeout: s.span("timeout", "30s"),
	}
}

func (s *script) sightings() decide.Sightings {
	return decide.Sightings{
		Quiet: s.span("quiet", "0s"), Stray: s.flag("stray"), StrayAge: s.span("stray", "0s"),
		Missing: s.flag("not-found"), MissingAge: s.span("not-found", "0s"),
		FailedChecks: s.number("failed-checks", "0"), CheckAt: s.moment("check-in"),
	}
}

func (s *script) action(a decide.Action) string {
	text := string(a.Do) + when(a.Until != 0, fmt.Sprint(" for ", s.until(a.Until))) + when(a.Why != "", ": "+a.Why)
	return text + when(a.Cleared, ", since no earlier send landed") + when(a.Halt != nil, ": "+s.halt(a.Halt))
}

func (s *script) halt(h *decide.Halt) string {
	if h == nil {
		return "no halt"
	}
	parts := []string{
		when(h.Stop != nil, "driver leaves"), when(h.Unknown != nil, "unknown outcome"), when(h.Waiting, "waits for a person"),
		when(h.Again != 0, fmt.Sprint("runs again in ", s.until(h.Again))), when(h.Wake != 0, fmt.Sprint("wakes in ", s.until(h.Wake))),
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

var errPlain = errors.New("refund failed: 504, unexpected EOF, connection refused")

// failure returns the error with this name, or with this HTTP status.
func (s *script) failure(name string) error {
	if status, err := strconv.Atoi(name); err == nil {
		return resilience.HTTPError(&http.Response{StatusCode: status})
	}
	err, known := map[string]error{
		"none": nil, "plain": errPlain, "timeout": context.DeadlineExceeded, "broken-connection": io.ErrUnexpectedEOF,
		"refused": resilience.Refused(errPlain), "not-applied": resilience.NotApplied(errPlain),
		"never-connected":   &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
		"tools-own":         &resilience.Error{Class: resilience.ClassAnswer, Err: errPlain},
		"inner-unknown":     resilience.Refused(decide.ErrOutcomeUnknown),
		"refused-and-plain": errors.Join(resilience.Refused(errPlain), errPlain),
	}[name]
	require.True(s, known, "unknown error %q", name)
	return err
}

func (s *script) outcomes(err error) string {
	return fmt.Sprintf("one request: %s\ncompound:    %s\nwrite tool:  %s",
		decide.Outcome(err, decide.Sender{}), decide.Outcome(err, decide.Sender{Compound: true}), decide.Outcome(err, decide.Sender{Compound: true, Tool: true}))
}

func (s *script) retry() string {
	run := &journal.Run{Retries: s.number("retries", "0"), Overtime: s.flag("overtime")}
	final := decide.Retry(run, decide.Failed{
		Err: errors.New("flaky"), Number: s.number("attempt", "1"), MaxAttempts: s.number("of", "3"), Retryable: !s.flag("permanent"),
		Wait: s.span("wait", "1s"), Left: s.span("left", "0s"), Bounded: s.flag("left"),
		Budget: resilience.Budget{Time: s.span("budget-time", "0s"), Retries: s.number("budget-retries", "0")}, Elapsed: s.span("elapsed", "0s"),
	})
	if final == nil {
		return "retried"
	}
	return "final" + when(resilience.IsSpent(final), ", spent") + ": " + final.Error()
}

// endings returns how the pieces of work that the line lists have ended.
func (s *script) endings() (errs []error) {
	for _, arg := range s.args {
		var at int64
		if arg.Vals != nil {
			at = decide.After(s.now, s.duration(arg.Vals[0]))
		}
		err, known := map[string]error{
			"ok": nil, "error": errPlain, "wrapped-halt": fmt.Errorf("a node's own: %w", &decide.Halt{Waiting: true}),
			"question": &decide.Halt{Waiting: true, Wake: at}, "sleep": &decide.Halt{Wake: at}, "again": &decide.Halt{Again: at},
			"unknown": &decide.Halt{Unknown: decide.ErrOutcomeUnknown}, "shutdown": &decide.Halt{Stop: context.Canceled},
		}[arg.Key]
		if known {
			s.used[arg.Key], errs = true, append(errs, err)
		}
	}
	return errs
}

func (s *script) end() string {
	h, _, outcome := decide.Gather(s.endings())
	if h != nil {
		outcome = h
	}
	end := decide.End(outcome, s.flag("cancelled"))
	return string(end.Status) + when(end.Wake != 0, fmt.Sprint(", wakes in ", s.until(end.Wake))) + when(end.Err != nil, ", with an error")
}

// skipped returns the calls of scope that lie before at, and that the line does not list as reached.
func (s *script) skipped(scope, at *journal.Scope) []*journal.Scope {
	reached := map[*journal.Scope]bool{}
	names := s.list("reached")
	for _, c := range scope.Children {
		if c == at || slices.Contains(names, c.Name) {
			reached[c] = true
		}
	}
	return decide.Progress{Scope: scope, Reached: reached, At: at}.Skipped()
}

func (s *script) refusal(err error) string {
	if h := decide.AsHalt(err); h != nil {
		return s.halt(h)
	}
	require.ErrorIs(s, err, decide.ErrMismatch)
	return "mismatch: " + strings.Split(err.Error(), ": ")[1]
}

// identify asks the rules in the order that the engine does, and records what it would.
func (s *script) identify(w *decide.Write) string {
	t := s.thread
	own, replays := decide.Recorded(t, w)
	if replays {
		return "replays " + s.labels(t.Effect(own))
	}
	obstacle, err := decide.MayStart(t, w, s.skipped(w.Scope.Parent, w.Scope), s.now)
	if err != nil {
		return s.refusal(err)
	}
	id := decide.Identity{Obstacle: obstacle}
	if obstacle == nil {
		id = decide.Identify(t, w, own, s.now)
	}
	switch r := id.Repeat; {
	case id.Obstacle != nil:
		return "blocked until " + s.labels(id.Obstacle) + " is settled"
	case r.Kind != "":
		s.record(&journal.Tell{Scope: w.Scope.Parent.ID, Call: w.Call.Call, Keys: journal.Keys(r.Effects)})
		return fmt.Sprintf("not run: %s, %s", r.Kind, s.labels(r.Effects...)) + when(r.Stale, "; the model may confirm")
	case id.Key != own:
		s.record(&journal.Link{Scope: w.Scope.ID, Key: id.Key, Call: toolCall(w)})
		return "takes over " + s.labels(t.Effect(id.Key))
	}
	return "sends" + when(t.Effect(own) == nil, " under a new key")
}

func (s *script) afresh(scope *journal.Scope) string {
	ops := decide.Afresh(s.thread, scope)
	if ops == nil {
		return "all replays"
	}
	text := "made afresh:"
	for _, id := range ops[0].(*journal.Reopen).Scopes {
		text += " " + s.thread.Scope(id).Name
	}
	s.record(ops...)
	return text
}

// fork goes back by a number of checkpoints.
func (s *script) fork() string {
	from := s.thread
	for range s.number("back", "1") {
		from = s.fold(int(from.Head-1), journal.New())
	}
	ops, op, err := decide.Fork(s.thread, s.fold(int(from.Head), journal.New()), s.flag("repeat-effects"), s.now)
	if err != nil {
		require.ErrorIs(s, err, decide.ErrWouldRepeat)
		return "refused: an effect would be repeated"
	}
	s.record(append(ops, op, decide.AfterFork(op))...)
	return s.ledger()
}
