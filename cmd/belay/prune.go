package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/server"
)

// deletion holds the flags of a command that deletes.
type deletion struct{ yes, dryRun bool }

func (d *deletion) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&d.yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&d.dryRun, "dry-run", false, "list the threads that would be touched, and delete nothing")
}

// remove confirms a deletion from these threads, does it, and reports how many it reached.
func (c *cli) remove(ctx context.Context, d deletion, ids []string, what, did string, do func() (int, error)) (err error) {
	if d.dryRun {
		c.notef("This would %s.", oneLine(what))
		return c.report(append([]string{}, ids...), func() {
			for _, id := range ids {
				c.printf("%s", oneLine(id))
			}
		})
	}
	var result struct {
		Threads int `json:"threads"`
	}
	if len(ids) > 0 {
		if err := c.confirm(ctx, d.yes, what); err != nil {
			return err
		}
		result.Threads, err = do()
	}
	return errors.Join(err, c.report(result, func() { c.printf("%s %s.", did, count(result.Threads, "thread")) }))
}

func describe(ids []string) string {
	if len(ids) == 1 {
		return fmt.Sprintf("thread %q", ids[0])
	}
	return count(len(ids), "thread")
}

func (c *cli) pruneCommand() *cobra.Command {
	var d deletion
	var keep uint32
	var all bool
	var olderThan string
	cmd := &cobra.Command{
		Use: "prune (--keep N (THREAD... | --all) | --older-than AGE)", Short: "Drop old checkpoints, or delete old finished threads",
		Long: "With --keep, drop all but the last checkpoints of threads, even running ones. Their state,\nunfinished work and ledger are kept.\n\n" +
			"With --older-than, delete the done and cancelled threads that have not been written for\nthat long, except those with an unknown effect or a queued turn.",
		Example: "  belay prune ticket-7 --keep 20\n  belay prune --older-than 30d --dry-run", ValidArgsFunction: c.completeThread(),
	}
	d.addFlags(cmd)
	cmd.Flags().Var(newNumber(&keep, 0), "keep", "how `many` checkpoints to keep")
	cmd.Flags().BoolVar(&all, "all", false, "apply --keep to every thread")
	cmd.Flags().StringVar(&olderThan, "older-than", "", "an `age`, such as 30d, 2w or 12h")
	cmd.MarkFlagsOneRequired("keep", "older-than")
	cmd.MarkFlagsMutuallyExclusive("keep", "older-than")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		switch byAge := cmd.Flags().Changed("older-than"); {
		case byAge && len(args) > 0:
			return failf(exitUsage, "--older-than applies to the whole store: to remove named threads, use belay delete")
		case byAge:
			return c.expire(ctx, ts, d, olderThan)
		case keep == 0:
			return failf(exitUsage, "--keep must be at least 1")
		case all == (len(args) > 0):
			return failf(exitUsage, "--keep needs either the names of threads or --all")
		}
		ids, err := chosen(ctx, ts, args)
		if err != nil {
			return err
		}
		what := fmt.Sprintf("delete all but the last %s of %s", count(int(keep), "checkpoint"), describe(ids))
		return c.remove(ctx, d, ids, what, "Pruned", func() (int, error) {
			failed, err := summarize(ctx, c.each(ctx, "Pruning threads", ids, all, func(i int) error { return ts.Prune(ctx, ids[i], int(keep)) }))
			return len(ids) - failed, err
		})
	})
	return cmd
}

func (c *cli) expire(ctx context.Context, ts *graph.Threads, d deletion, text string) error {
	age, err := parseAge(text)
	if err != nil {
		return err
	}
	cutoff := time.Now().Add(-age)
	rows, err := listByStatus(ctx, ts, checkpoint.Query{After: checkpoint.Cursor{Updated: cutoff}}, []graph.Status{graph.Done, graph.Cancelled})
	if err != nil {
		return err
	}
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	if !d.yes || d.dryRun { // what is listed or agreed to must be exact
		kept := make([]bool, len(ids))
		c.each(ctx, "Reading threads", ids, true, func(i int) error {
			snap, err := ts.Inspect(ctx, ids[i], 0) // Expire keeps and reports one that cannot be read
			mail, _ := ts.Mail(ctx, ids[i])
			kept[i] = err == nil && slices.ContainsFunc(snap.Effects, unsettled) || slices.ContainsFunc(mail, isTurn)
			return nil
		})
		var doomed []string
		for i, id := range ids {
			if !kept[i] {
				doomed = append(doomed, id)
			}
		}
		if ids = doomed; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	what := fmt.Sprintf("delete %s, finished before %s", describe(ids), stamp(cutoff))
	return c.remove(ctx, d, ids, what, "Deleted", func() (int, error) {
		done, stop := c.progress("Deleting threads", len(ids))
		defer stop()
		return graph.Open(deleter{ts.Store(), done}).Expire(ctx, time.Since(cutoff))
	})
}

func isTurn(m graph.Mail) bool { return m.Kind == graph.MailTurn || m.Kind == graph.MailSteer }

// deleter deletes a thread with what a server keeps of it, and counts as it goes.
type deleter struct {
	checkpoint.Store
	count *atomic.Int64
}

func (s deleter) Delete(ctx context.Context, l checkpoint.Lease) error {
	defer s.count.Add(1)
	// The thread goes last, so that a repeat finds what an interrupted command has left.
	if err := server.Forget(ctx, s.Store, l.Thread); err != nil {
		return err
	}
	return s.Store.Delete(ctx, l)
}

func (c *cli) deleteCommand() *cobra.Command {
	var d deletion
	cmd := &cobra.Command{
		Use: "delete THREAD...", Short: "Delete threads, with their history, their ledger and their mail",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: c.completeThread(),
	}
	d.addFlags(cmd)
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		ids, err := chosen(ctx, ts, args)
		if err != nil {
			return err
		}
		return c.remove(ctx, d, ids, "delete "+describe(ids)+" with all history, but no thread that has an unknown effect", "Deleted", func() (int, error) {
			ts := graph.Open(deleter{ts.Store(), new(atomic.Int64)})
			failed, err := summarize(ctx, c.each(ctx, "Deleting threads", ids, false, func(i int) error {
				err := ts.Delete(ctx, ids[i])
				if unknown, ok := errors.AsType[*graph.UnknownError](err); ok {
					return failf(exitConflict, "thread %q is kept, since it has the unknown effect %q: find out whether that landed, then use belay resolve", ids[i], unknown.Effect.Name)
				}
				return err
			}))
			return len(ids) - failed, err
		})
	})
	return cmd
}
