package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// outcome is what a command that changes a thread reports.
type outcome struct {
	Thread   string          `json:"thread"`
	Status   string          `json:"status"` // of its run, afterwards
	Question string          `json:"question,omitempty"`
	Effect   string          `json:"effect,omitempty"`
	Value    json.RawMessage `json:"value,omitempty"` // as it was handed in
}

func (c *cli) reportOutcome(ctx context.Context, ts *graph.Threads, o outcome, did string) error {
	row, err := ts.Store().Thread(ctx, o.Thread)
	if err != nil {
		return fmt.Errorf("that was stored, but the thread cannot be read back: %w", err)
	}
	o.Status = row.Status
	return c.report(o, func() {
		if driverless(row.Status, row.Held) {
			c.printf("%s The run goes on when a worker of graph %q picks it up.", oneLine(did), row.Graph)
		} else {
			c.printf("%s The run is %s.", oneLine(did), row.Status)
		}
	})
}

// pick returns the one item that wanted names, by its id, its name or the start
// of its id. If there is only one, wanted may be empty.
func pick[T any](items []T, noun, wanted string, identify func(T) (id, name string)) (zero T, _ error) {
	if len(items) == 0 {
		return zero, failf(exitConflict, "the thread has no %s", noun)
	}
	var matches []T
	var choices []string
	for _, item := range items {
		id, name := identify(item)
		if id == wanted {
			return item, nil
		}
		if wanted == "" || name == wanted || len(wanted) >= 4 && strings.HasPrefix(id, wanted) {
			matches = append(matches, item)
		}
		choices = append(choices, oneLine(id+"  "+name))
	}
	list := strings.Join(choices[:min(len(choices), 20)], "\n")
	switch len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		return zero, failf(exitNotFound, "the thread has no %s %q; it has:\n%s", noun, wanted, list)
	}
	return zero, failf(exitUsage, "the thread has %s, so name one of:\n%s", count(len(items), noun), list)
}

func (c *cli) resolveCommand() *cobra.Command {
	var applied, notApplied bool
	var result string
	cmd := &cobra.Command{
		Use: "resolve THREAD [EFFECT] (--applied [--result VALUE] | --not-applied)", Short: "Record whether an effect that is unknown or in doubt landed",
		Long: "Record whether an effect that is unknown or in doubt landed, once you have looked in the system\n" +
			"that receives it. EFFECT is its key or name. Leave it out for the only one that belay show asks about.",
		Example: `  belay resolve ticket-7 --applied --result '{"id": "re_381"}'` + "\n  belay resolve ticket-7 refund --not-applied",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: c.completeThread(),
	}
	cmd.Flags().BoolVar(&applied, "applied", false, "it landed, and is not sent again")
	cmd.Flags().BoolVar(&notApplied, "not-applied", false, "it did not land and never will, so it may be sent again")
	cmd.Flags().StringVar(&result, "result", "", "what the call would have returned: a `value` as JSON or plain text, @FILE or - (default the zero value)")
	cmd.MarkFlagsMutuallyExclusive("result", "not-applied")
	cmd.RunE = c.onThread(func(ctx context.Context, ts *graph.Threads, args []string) error {
		if applied == notApplied {
			return failf(exitUsage, "say what you found, with either --applied or --not-applied")
		}
		snap, err := ts.Inspect(ctx, args[0], 0)
		if err != nil {
			return err
		}
		e, err := pickEffect(snap.Effects, strings.Join(args[1:], ""))
		if err != nil {
			return err
		}
		o, as := outcome{Thread: snap.Thread, Effect: e.Key}, "applied"
		switch {
		case notApplied:
			as, err = "not applied", ts.Resolve(ctx, o.Thread, e.Key, graph.NotApplied())
		case cmd.Flags().Changed("result"):
			o.Value, err = c.resolveWith(ctx, ts, o, result)
			as += ", with the result " + briefJSON(o.Value)
		default:
			err = ts.Resolve(ctx, o.Thread, e.Key, graph.Applied(nil))
		}
		if err != nil {
			return err
		}
		return c.reportOutcome(ctx, ts, o, fmt.Sprintf("Recorded %q as %s.", e.Name, as))
	})
	return cmd
}

// pickEffect returns the effect to resolve. One that is in doubt and holds up nothing must
// be named, so that a verdict meant for another cannot land on it.
func pickEffect(effects []graph.EffectRecord, name string) (graph.EffectRecord, error) {
	open := resolvable
	if name == "" {
		open = needsPerson
	}
	effects = slices.DeleteFunc(effects, func(e graph.EffectRecord) bool { return !open(e) })
	return pick(effects, "unknown effect", name, func(e graph.EffectRecord) (string, string) { return e.Key, e.Name })
}

// resolveWith stores the first reading of a result that fits its type. A refusal stores nothing.
func (c *cli) resolveWith(ctx context.Context, ts *graph.Threads, o outcome, arg string) (json.RawMessage, error) {
	text, err := c.readValue(ctx, arg)
	if err != nil {
		return nil, err
	}
	values, err := readings(text)
	for _, value := range values {
		refusal := ts.Resolve(ctx, o.Thread, o.Effect, graph.Applied(value))
		if !errors.Is(refusal, checkpoint.ErrInvalid) {
			return value, refusal
		}
		if err == nil {
			err = refusal
		}
	}
	return nil, err
}

func (c *cli) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume THREAD", Short: "Give a failed or blocked run fresh attempts, or pass a breakpoint",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.completeThread(graph.Failed, graph.Blocked, graph.Waiting),
		RunE: c.onThread(func(ctx context.Context, ts *graph.Threads, args []string) error {
			snap, err := ts.Inspect(ctx, args[0], 0)
			if err != nil {
				return err
			}
			if held := snap.Status == graph.Waiting && snap.Breakpoint; !held && snap.Status != graph.Failed && snap.Status != graph.Blocked {
				return failf(exitConflict, "the run is %s: only one that is failed, blocked or at a breakpoint can be resumed", snap.Status)
			}
			if err := ts.Requeue(ctx, snap.Thread); err != nil {
				return err
			}
			return c.reportOutcome(ctx, ts, outcome{Thread: snap.Thread}, "Resumed.")
		}),
	}
}

func (c *cli) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel THREAD", Short: "End a thread's run for good, wherever it is being driven",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.completeThread(graph.Running, graph.Waiting, graph.Sleeping, graph.Blocked, graph.Failed),
		RunE: c.onThread(func(ctx context.Context, ts *graph.Threads, args []string) error {
			_, stop := c.progress("Runs stopped", 1)
			err := ts.Cancel(ctx, args[0])
			if stop(); err != nil {
				return err
			}
			return c.reportOutcome(ctx, ts, outcome{Thread: args[0]}, "Nothing is left running.")
		}),
	}
}
