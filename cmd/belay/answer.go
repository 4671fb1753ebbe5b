package main

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
)

// shortID is how much of a question's id shows that someone has seen the question.
const shortID = 8

func (c *cli) answerCommand() *cobra.Command {
	var question string
	var yes bool
	cmd := &cobra.Command{
		Use: "answer THREAD VALUE...", Short: "Answer a question that a run is waiting on",
		Long: "Answer a question that a run is waiting on. The value is JSON, plain text, yes or no,\n" +
			"field=value pairs, @FILE, or - for standard input. It is checked against the type that\nwas asked for.\n\n" +
			"Name the question by the id that belay show prints. Without one, the question is shown\nfor you to confirm, since it may have changed.",
		Example: "  belay answer ticket-7 --question f1325dff yes\n  belay answer ticket-7 approve=no reason='Outside the return window'\n  belay answer ticket-7 @decision.json",
		Args:    cobra.MinimumNArgs(2), ValidArgsFunction: c.completeThread(graph.Waiting),
	}
	cmd.Flags().StringVarP(&question, "question", "q", "", "the question's `id`, as belay show prints it, or its name")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "answer without an id and without seeing the question")
	cmd.RunE = c.onThread(func(ctx context.Context, ts *graph.Threads, args []string) error {
		snap, err := ts.Inspect(ctx, args[0], 0)
		if err != nil {
			return err
		}
		q, err := pick(snap.Questions, "open question", question, func(q graph.Question) (string, string) { return q.ID, q.Name })
		if exitCode(err) == exitNotFound {
			return fmt.Errorf("%w\nIt may have been replaced: read the thread again with belay show", err)
		} else if err != nil {
			return err
		}
		words := args[1:]
		if len(words) == 1 {
			if words[0], err = c.readValue(ctx, words[0]); err != nil {
				return err
			}
		}
		want := parseSchema(q.Schema)
		value, err := want.encodeWords(words)
		if seen := len(question) >= shortID && strings.HasPrefix(q.ID, question); err == nil && !seen && !yes {
			err = c.confirmAnswer(ctx, q, value)
		}
		if err == nil {
			err = ts.Answer(ctx, snap.Thread, q.ID, value)
		}
		if exitCode(err) == exitUsage {
			return fmt.Errorf("%w\nThe answer is %s.", err, oneLine(want.String())) //nolint:staticcheck // a sentence for the terminal
		} else if err != nil {
			return err
		}
		return c.reportOutcome(ctx, ts, outcome{Thread: snap.Thread, Question: q.ID, Value: value},
			fmt.Sprintf("Answered %q with %s.", q.Name, briefJSON(value)))
	})
	return cmd
}

// confirmAnswer shows a question that may have replaced the one its answer was meant for.
func (c *cli) confirmAnswer(ctx context.Context, q graph.Question, value json.RawMessage) error {
	if !isTerminal(c.stdin) {
		return failf(exitUnconfirmed, "the open question may not be the one you saw: pass --question with the id that belay show prints, or --yes to answer it unseen")
	}
	c.notef("Question %s, from %s\n  payload  %s", oneLine(q.Name), oneLine(q.Path), pretty(q.Payload, margin))
	return c.confirm(ctx, false, "answer it with "+briefJSON(value))
}

// answerLine is the command that answers q and no other question.
func (c *cli) answerLine(s snapshot, q graph.Question) string {
	id := q.ID[:min(len(q.ID), shortID)]
	if slices.ContainsFunc(s.Questions, func(other graph.Question) bool { return other.ID != q.ID && strings.HasPrefix(other.ID, id) }) {
		id = q.ID
	}
	flags := "--question " + shellWord(id, "ID") + c.storeFlag()
	thread := shellWord(s.Thread, "THREAD")
	if strings.HasPrefix(s.Thread, "-") {
		return fmt.Sprintf("belay answer %s -- %s <answer>", flags, thread)
	}
	return fmt.Sprintf("belay answer %s %s <answer>", thread, flags)
}

var (
	bareWord   = regexp.MustCompile(`^[\w./:-]+$`)
	unquotable = regexp.MustCompile(`['\\\p{C}\p{Zl}\p{Zp}\x{2018}-\x{201b}]`)
)

// shellWord quotes text for a shell, or gives the placeholder if shells differ on how.
func shellWord(text, placeholder string) string {
	switch {
	case bareWord.MatchString(text):
		return text
	case unquotable.MatchString(text):
		return placeholder
	}
	return "'" + text + "'"
}

// storeFlag is what a printed command needs to reach the same store.
func (c *cli) storeFlag() string {
	switch {
	case c.location == "":
		return ""
	case strings.ContainsAny(c.location, "@="): // it may hold a password
		return " --store STORE"
	}
	return " --store " + shellWord(c.location, "STORE")
}
