package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

// terminal shows a conversation, and what Belay does behind it.
type terminal struct {
	out      io.Writer
	speaking bool   // a reply is streaming, and its line is open
	awaiting bool   // the wait for the bank has been shown
	spoken   string // the ID of the last reply that streamed
}

// printable drops the characters by which text from a model or a tool could move
// the cursor or reorder a line.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n':
			return r
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, text)
}

// write indents further lines, so that none can pass for a prompt.
func (t *terminal) write(text string) {
	_, _ = io.WriteString(t.out, strings.ReplaceAll(printable(text), "\n", "\n       "))
}

func (t *terminal) endLine() {
	t.speaking = false
	_, _ = io.WriteString(t.out, "\n")
}

func (t *terminal) line(format string, args ...any) {
	if t.speaking {
		t.endLine()
	}
	t.write(fmt.Sprintf(format, args...))
	t.endLine()
}

func (t *terminal) note(format string, args ...any) { t.line("     · "+format, args...) }

// event narrates one event of a run.
func (t *terminal) event(e graph.Event) {
	switch data := e.Data.(type) {
	case node.Token:
		if data.Text != "" && !t.speaking {
			t.write("agent> ")
			t.speaking, t.spoken = true, data.MessageID
		}
		t.write(data.Text)
	case node.ToolCalled:
		if recalled := data.Outcome == node.ToolSucceeded && data.Attempts == 0; !recalled {
			t.note("%s %.200s: %s", data.Tool, data.Arguments, data.Outcome)
		}
	}
	switch e.Kind {
	case graph.Withdrawn:
		if t.speaking {
			t.spoken = ""
			t.note("that reply was cut short, and does not count")
		}
	case graph.Retrying:
		t.note("%s: attempt %d of %d failed (%s), going on in %v", e.Name, e.Attempt, e.MaxAttempts, brief(e.Err), e.Wait.Round(100*time.Millisecond))
	case graph.NodeFinished:
		if e.Err != nil && resilience.Classify(e.Err) != resilience.ClassRefused {
			t.note("%s gave up (%s), going on to %s", e.Name, brief(e.Err), strings.Join(e.Next, " and "))
		} else if len(e.Next) > 1 {
			t.note("looking up %s in parallel", strings.Join(e.Next, " and "))
		}
	case graph.EffectChanged:
		if e.Effect.Status == graph.EffectUnknown {
			t.note("%s: no clear answer from the shop, so the outcome is unknown", e.Effect.Name)
		} else if e.Effect.Checked {
			t.note("%s: asked the shop, which has it, so it is not sent again", e.Effect.Name)
		}
	}
}

func brief(err error) string {
	if timeout, ok := errors.AsType[*graph.TimeoutError](err); ok {
		return fmt.Sprintf("no answer in %v", timeout.After)
	}
	if errors.Is(err, graph.ErrOutcomeUnknown) {
		return "it cannot be known whether the write landed"
	}
	return fmt.Sprintf("%.300v", err)
}

// outcome shows where a run stopped: its reply, unless that has streamed, or its questions.
func (t *terminal) outcome(snap graph.Snapshot[Case]) {
	if t.speaking {
		t.endLine()
	}
	if last := snap.State.Last(); snap.Status == graph.Done && last.Role == llm.RoleAssistant && (last.ID == "" || last.ID != t.spoken) {
		t.line("agent> %s", last.Text())
	}
	if len(snap.Awaiting) > 0 && !t.awaiting {
		t.note("waiting for the shop's webhook to say that the bank has settled it")
	}
	t.awaiting = len(snap.Awaiting) > 0
	if len(snap.Questions) > 0 {
		request, _ := node.ApprovalOf(snap.Questions[0])
		r := parse[refundArgs](string(request.Arguments))
		t.note("a refund of %v for order %.40q is waiting for a supervisor", r.Amount, r.OrderID)
	}
}
