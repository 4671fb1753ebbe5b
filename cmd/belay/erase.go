package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
)

func (c *cli) eraseCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "erase OWNER", Short: "Remove all that the store holds of an owner",
		Long: "Remove an owner's schedules, threads, mail, long-term memory and cached values, and what a server\n" +
			"keeps of them. Runs are cancelled. If it is interrupted, run it again.",
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		owner := args[0]
		if owner == "" {
			return failf(exitUsage, "the owner to erase is empty")
		}
		if err := c.confirm(ctx, yes, fmt.Sprintf("cancel the runs of owner %q, and erase their threads, mail, schedules and memory", owner)); err != nil {
			return err
		}
		done, stop := c.progress("Erasing threads", 0)
		erased, err := graph.Open(deleter{ts.Store(), done}).Erase(ctx, owner)
		stop()
		if err != nil {
			err = fmt.Errorf("%w\nrun the command again to finish", err)
		}
		return errors.Join(err, c.report(erased, func() { c.printErased(erased) }))
	})
	return cmd
}

func (c *cli) printErased(e graph.Erased) {
	c.printf("Erased %s, %s and %s.", count(e.Threads, "thread"), count(e.Schedules, "schedule"), count(e.Items, "item"))
	for _, thread := range slices.Sorted(maps.Keys(e.Unknown)) {
		for _, effect := range e.Unknown[thread] {
			c.printf("Effect %q of thread %q, with the key %s, may or may not have landed. This is the last record of it.", effect.Name, thread, oneLine(effect.Key))
		}
	}
}
