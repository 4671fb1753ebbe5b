package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
)

func (c *cli) mailCommand() *cobra.Command {
	var undelivered bool
	cmd := &cobra.Command{
		Use: "mail (THREAD | --undelivered)", Short: "List the turns and signals that wait for a thread",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.completeThread(),
	}
	cmd.Flags().BoolVar(&undelivered, "undelivered", false, "list the signals for threads that have not begun")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) (err error) {
		var mail []graph.Mail
		switch {
		case undelivered == (len(args) > 0):
			return failf(exitUsage, "give either a thread or --undelivered")
		case undelivered:
			mail, err = ts.Undelivered(ctx)
		default:
			mail, err = ts.Mail(ctx, args[0])
			if err == nil && len(mail) == 0 {
				_, err = findThread(ctx, ts, args[0])
			}
		}
		if err != nil {
			return err
		}
		return c.report(append([]graph.Mail{}, mail...), func() { c.printMail(mail) })
	})
	return cmd
}

func (c *cli) printMail(mail []graph.Mail) {
	if len(mail) == 0 {
		c.notef("No mail waits.")
		return
	}
	table := [][]string{{"THREAD", "REQUEST", "KIND", "NAME", "POSTED", "VALUE", "NOTE"}}
	for _, m := range mail {
		note := m.Problem
		if !m.NotBefore.IsZero() {
			note = "not before " + stamp(m.NotBefore)
		}
		table = append(table, []string{m.Thread, m.Request, string(m.Kind), m.Name, stamp(m.Posted), brief(briefJSON(m.Value), 60), note})
	}
	c.table(table)
}

// posting is what a command that changes a mailbox reports.
type posting struct {
	Thread  string          `json:"thread"`
	Request string          `json:"request"`
	Value   json.RawMessage `json:"value,omitempty"`
}

func (c *cli) signalCommand() *cobra.Command {
	var request string
	var early bool
	cmd := &cobra.Command{
		Use: "signal THREAD NAME VALUE", Short: "Send a thread a signal, which its next Await of that name takes",
		Long:    "Send a thread a signal, which its next Await of that name takes. VALUE is JSON, or else plain\ntext, @FILE or -. One that does not fit what the node awaits stays in belay mail, with the reason.",
		Example: `  belay signal ticket-7 paid:order-7 '{"cents": 1250}' --request evt-1`,
		Args:    cobra.ExactArgs(3), ValidArgsFunction: c.completeThread(),
	}
	cmd.Flags().StringVar(&request, "request", "", "an `id` that makes the command safe to repeat (default a random one)")
	cmd.Flags().BoolVar(&early, "early", false, "send it even if there is no such thread yet")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		p, name := posting{Thread: args[0], Request: cmp.Or(request, rand.Text())}, args[1]
		text, err := c.readValue(ctx, args[2])
		if err != nil {
			return err
		}
		values, err := readings(text)
		if err != nil {
			return err
		}
		p.Value = values[0]
		if !early {
			if err := findThreadOrMail(ctx, ts, p.Thread); err != nil {
				return fmt.Errorf("%w: pass --early to send it a signal before it begins", err)
			}
		}
		if err := ts.Signal(ctx, p.Thread, name, p.Value, graph.RequestID(p.Request)); err != nil {
			return err
		}
		return c.report(p, func() {
			c.printf("Sent %q with the value %s, as request %s.", name, briefJSON(p.Value), oneLine(p.Request))
		})
	})
	return cmd
}

// signalLine is the command that sends a thread this signal.
func (c *cli) signalLine(thread, name string) string {
	flags := c.storeFlag()
	if strings.HasPrefix(thread, "-") || strings.HasPrefix(name, "-") {
		flags += " --"
	}
	return fmt.Sprintf("belay signal%s %s %s <value>", flags, shellWord(thread, "THREAD"), shellWord(name, "NAME"))
}

func (c *cli) withdrawCommand() *cobra.Command {
	return &cobra.Command{
		Use: "withdraw THREAD REQUEST", Short: "Remove a turn or a signal from a thread's mail",
		Args: cobra.ExactArgs(2), ValidArgsFunction: c.completeThread(),
		RunE: c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
			p := posting{Thread: args[0], Request: args[1]}
			if err := ts.Withdraw(ctx, p.Thread, p.Request); err != nil {
				return err
			}
			return c.report(p, func() { c.printf("Withdrew request %s.", oneLine(p.Request)) })
		}),
	}
}
