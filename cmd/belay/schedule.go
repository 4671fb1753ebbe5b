package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	_ "time/tzdata" // a schedule's zone is known on any machine

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/graph"
)

func (c *cli) scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "schedule", Aliases: []string{"schedules"}, Short: "List the schedules, or set, pause, resume or remove one",
		Args: cobra.NoArgs, RunE: c.onThreads(c.listSchedules),
	}
	cmd.AddCommand(
		&cobra.Command{Use: "list", Short: "List the schedules", Args: cobra.NoArgs, RunE: cmd.RunE},
		c.setScheduleCommand(),
		c.changeScheduleCommand("pause", "Stop a schedule from firing", (*graph.Threads).PauseSchedule),
		c.changeScheduleCommand("resume", "Let a paused schedule fire again, from its next time on", (*graph.Threads).ResumeSchedule),
		c.changeScheduleCommand("remove", "Remove a schedule; the turns that it has enqueued stay", (*graph.Threads).RemoveSchedule),
	)
	return cmd
}

func (c *cli) listSchedules(ctx context.Context, ts *graph.Threads, _ []string) error {
	list, err := ts.Schedules(ctx)
	if err != nil {
		return err
	}
	return c.report(append([]graph.ScheduleStatus{}, list...), func() {
		if len(list) == 0 {
			c.notef("There are no schedules.")
			return
		}
		table := [][]string{{"NAME", "GRAPH", "CRON", "ZONE", "THREAD", "OWNER", "NEXT", "PROBLEM"}}
		for _, s := range list {
			next := stamp(s.Next)
			if s.Paused {
				next = "paused"
			}
			table = append(table, []string{s.Name, s.Graph, s.Cron, cmp.Or(s.Zone, "UTC"), cmp.Or(s.Thread, "(new)"), s.Owner, next, s.Problem})
		}
		c.table(table)
	})
}

func (c *cli) setScheduleCommand() *cobra.Command {
	var s graph.Schedule
	var graphName, input, owner string
	cmd := &cobra.Command{
		Use: "set NAME CRON --graph GRAPH", Short: "Make a schedule, or replace the one of that name",
		Example: `  belay schedule set digest '30 9 * * MON-FRI' --graph support --zone Europe/Berlin --input '{"Order": "7"}'`,
		Args:    cobra.ExactArgs(2),
	}
	cmd.Flags().StringVar(&graphName, "graph", "", "the `name` of the graph whose workers fire it")
	cmd.Flags().StringVar(&s.Zone, "zone", "", "a time `zone`, such as Europe/Berlin (default UTC)")
	cmd.Flags().StringVar(&s.Thread, "thread", "", "the `thread` that takes every firing (default a new one for each)")
	cmd.Flags().StringVar(&input, "input", "", "each turn's input: a `state` as JSON, @FILE or -")
	cmd.Flags().StringVar(&owner, "owner", "", "the `owner` of the schedule and its threads")
	cmd.MarkFlagsOneRequired("graph")
	cmd.RunE = c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		s.Name, s.Cron = args[0], args[1]
		var state json.RawMessage
		if cmd.Flags().Changed("input") {
			text, err := c.readValue(ctx, input)
			if err != nil {
				return err
			}
			state = json.RawMessage(text)
		}
		var labels map[string]string
		if owner != "" {
			labels = map[string]string{graph.OwnerLabel: owner}
		}
		if err := ts.ScheduleJSON(ctx, graphName, s, state, labels); err != nil {
			return err
		}
		return c.reportSchedule(ctx, ts, s.Name)
	})
	return cmd
}

func (c *cli) changeScheduleCommand(verb, short string, change func(*graph.Threads, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME", Short: short, Args: cobra.ExactArgs(1),
		RunE: c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
			if err := change(ts, ctx, args[0]); err != nil {
				return err
			}
			return c.reportSchedule(ctx, ts, args[0])
		}),
	}
}

// reportSchedule says how a schedule stands after a change.
func (c *cli) reportSchedule(ctx context.Context, ts *graph.Threads, name string) error {
	list, err := ts.Schedules(ctx)
	if err != nil {
		return fmt.Errorf("that was stored, but the schedule cannot be read back: %w", err)
	}
	i := slices.IndexFunc(list, func(s graph.ScheduleStatus) bool { return s.Name == name })
	if i < 0 {
		return c.report(map[string]string{"removed": name}, func() { c.printf("Schedule %q is removed.", name) })
	}
	s := list[i]
	return c.report(s, func() {
		if s.Paused {
			c.printf("Schedule %q is paused.", name)
		} else {
			c.printf("Schedule %q next fires at %s, if a worker of graph %q is running.", name, s.Next.Local().Format("2006-01-02 15:04 MST"), s.Graph)
		}
	})
}
