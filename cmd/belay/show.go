package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

type snapshot = graph.Snapshot[json.RawMessage]

func (c *cli) showCommand() *cobra.Command {
	var at, messages uint32
	cmd := &cobra.Command{
		Use: "show THREAD", Short: "Show where a thread stands, what it needs, and its state",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.completeThread(),
	}
	cmd.Flags().Var(newNumber(&at, 0), "at", "as it was at this `checkpoint`")
	cmd.Flags().Var(newNumber(&messages, 10), "messages", "how `many` of the last messages to show; 0 for all")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		row, err := findThread(ctx, ts, args[0])
		if err != nil {
			return err
		}
		snap, err := ts.Inspect(ctx, args[0], int64(at))
		if err != nil {
			return err
		}
		return c.report(snap, func() {
			c.printStanding(snap, at == 0 && driverless(row.Status, row.Held))
			c.printState(snap.State, int(messages))
			c.printNeeds(snap)
		})
	})
	return cmd
}

func (c *cli) printStanding(s snapshot, noDriver bool) {
	status := string(s.Status)
	if noDriver && s.Status == graph.Running {
		status += " (no driver: " + driverAdvice + ")"
	}
	if s.Breakpoint {
		status += ", at a breakpoint"
	}
	if s.Status == graph.Sleeping {
		status += " until " + stamp(s.Wake)
	}
	path := s.Visited
	if len(path) > 12 {
		path = append([]string{"…"}, path[len(path)-12:]...)
	}
	var spent []string
	for _, name := range slices.Sorted(maps.Keys(s.Spent)) {
		// A child agent's share has its path after the name of the total.
		total, _, spaced := strings.Cut(name, " ")
		if _, counted := s.Spent[total]; !spaced || !counted {
			spent = append(spent, fmt.Sprint(s.Spent[name], " ", name))
		}
	}
	c.table(slices.DeleteFunc([][]string{
		{"Thread", s.Thread},
		{"Graph", s.Graph},
		{"Labels", labelText(s.Labels)},
		{"Status", status},
		{"Checkpoint", fmt.Sprintf("%d, at %s (run %d, step %d)", s.Checkpoint, stamp(s.Time), s.Run, s.Step)},
		{"Path", strings.Join(path, " → ")},
		{"Next", strings.Join(s.Next, ", ")},
		{"Spent", strings.Join(spent, ", ")},
	}, func(row []string) bool { return row[1] == "" }))
}

// printState shows a state by field, and a field that holds a conversation as one.
func (c *cli) printState(state json.RawMessage, last int) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(state, &fields) != nil {
		c.printf("\nState\n  %s", pretty(state, "  "))
		return
	}
	var messages []llm.Message
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		var list []llm.Message
		if strings.EqualFold(name, "messages") && messages == nil && json.Unmarshal(fields[name], &list) == nil &&
			len(list) > 0 && !slices.ContainsFunc(list, func(m llm.Message) bool { return m.Role == "" }) {
			messages = list
		} else {
			lines = append(lines, fmt.Sprintf("  %s: %s", oneLine(name), pretty(fields[name], "  ")))
		}
	}
	if lines != nil {
		c.printf("\nState\n%s", strings.Join(lines, "\n"))
	}
	if last > 0 && len(messages) > last {
		c.printf("\nConversation (the last %d of %d messages)", last, len(messages))
		messages = messages[len(messages)-last:]
	} else if messages != nil {
		c.printf("\nConversation")
	}
	for _, m := range messages {
		c.printf("  %-10s %s", oneLine(string(m.Role)), indent(messageText(m), strings.Repeat(" ", 13)))
	}
}

func messageText(m llm.Message) string {
	var lines []string
	switch text := m.Text(); {
	case m.IsError:
		lines = append(lines, m.ToolName+" failed: "+text)
	case m.ToolName != "":
		lines = append(lines, m.ToolName+" returned: "+text)
	case text != "":
		lines = append(lines, text)
	}
	for _, part := range m.Parts {
		if part.Text == "" {
			lines = append(lines, "(an image)")
		}
	}
	for _, call := range m.ToolCalls {
		lines = append(lines, "calls "+call.Name+" "+call.Arguments)
	}
	return strings.Join(lines, "\n")
}

// printNeeds shows what a person has to do. It comes last, so that it stays on the screen.
func (c *cli) printNeeds(s snapshot) {
	if s.Status == graph.Failed && s.Failure != nil {
		c.printf("\nFailure (try again with belay resume)")
		c.printf("  %s", indent(strings.TrimPrefix(s.Failure.Node+": "+s.Failure.Message, ": "), "  "))
	}
	for _, e := range s.Effects {
		switch {
		case e.Status == graph.EffectUnknown:
			c.printEffect("Unknown effect", e)
		case e.Note != "":
			c.printEffect("Effect in doubt", e)
			c.printf("  note     %s", oneLine(e.Note))
		}
	}
	for _, q := range s.Questions {
		c.printf("\nQuestion %s, from %s", oneLine(q.Name), oneLine(q.Path))
		c.printf("  id       %s\n  payload  %s\n  answer   %s", oneLine(q.ID), pretty(q.Payload, margin), oneLine(parseSchema(q.Schema).String()))
		if !q.Expires.IsZero() {
			c.printf("  expires  %s", stamp(q.Expires))
		}
		c.printf("  reply    %s", c.answerLine(s, q))
	}
	for _, name := range s.Awaiting {
		c.printf("\nAwaits the signal %s", oneLine(name))
		c.printf("  send     %s", c.signalLine(s.Thread, name))
	}
	if len(s.Mail) > 0 {
		c.printf("\nMail (remove one with belay withdraw)")
		c.printMail(s.Mail)
	}
}

func (c *cli) printEffect(title string, e graph.EffectRecord) {
	c.printf("\n%s %s (find out whether it landed, then use belay resolve)", title, oneLine(e.Name))
	c.printf("  key      %s\n  sent     %s\n  input    %s\n  error    %s", oneLine(e.Key), stamp(e.Started), pretty(e.Input, margin), indent(e.Error, margin))
}

const margin = "           "
