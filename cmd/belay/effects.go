package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
)

type effectRow struct {
	Thread string `json:"thread"`
	graph.EffectRecord
}

// unsettled reports whether an effect has no outcome, which keeps its thread from being deleted.
func unsettled(e graph.EffectRecord) bool {
	return e.Status == graph.EffectUnknown || e.Status == graph.EffectPending
}

// needsPerson reports whether an effect may need a person: a pending one does if its
// sender has died, and one in doubt once it has kept a call from running.
func needsPerson(e graph.EffectRecord) bool { return unsettled(e) || e.Note != "" }

func resolvable(e graph.EffectRecord) bool { return unsettled(e) || e.Status == graph.EffectInDoubt }

func (c *cli) effectsCommand() *cobra.Command {
	var unknown bool
	cmd := &cobra.Command{
		Use: "effects [THREAD...]", Short: "List the effect ledger of some threads, or of all",
		Example: "  belay effects --unknown", ValidArgsFunction: c.completeThread(),
	}
	cmd.Flags().BoolVar(&unknown, "unknown", false, "only effects that are unknown, pending, or in doubt and holding up a call")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		ids, err := chosen(ctx, ts, args)
		if err != nil {
			return err
		}
		ledgers := make([][]effectRow, len(ids))
		_, err = summarize(ctx, c.each(ctx, "Reading threads", ids, len(args) == 0, func(i int) error {
			snap, err := ts.Inspect(ctx, ids[i], 0)
			for _, e := range snap.Effects {
				if !unknown || needsPerson(e) {
					ledgers[i] = append(ledgers[i], effectRow{ids[i], e})
				}
			}
			return err
		}))
		rows := append([]effectRow{}, slices.Concat(ledgers...)...)
		if err != nil && len(rows) == 0 {
			return err
		}
		return errors.Join(err, c.report(rows, func() { c.printEffects(rows) }))
	})
	return cmd
}

func (c *cli) printEffects(rows []effectRow) {
	if len(rows) == 0 {
		c.notef("No effects.")
		return
	}
	table := [][]string{{"THREAD", "EFFECT", "KEY", "STATUS", "SENDS", "UPDATED", "INPUT", "OUTCOME"}}
	for _, e := range rows {
		status := string(e.Status)
		switch {
		case e.Undone:
			status += ", undone"
		case e.Resolved:
			status += ", resolved"
		case e.Note != "":
			status += ", held a call"
		}
		table = append(table, []string{
			e.Thread, e.Name, e.Key, status, fmt.Sprint(e.Attempts), stamp(e.Updated),
			brief(string(e.Input), 40), brief(cmp.Or(string(e.Result), e.Error), 40),
		})
	}
	c.table(table)
}
