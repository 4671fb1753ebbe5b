// Command dispatch compares Belay's dispatcher with River's and DBOS's, on jobs of one empty
// step in PostgreSQL. Workers are processes of their own. Run it after `make tools` at the root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/belay-go/belay/bench/internal/rounds"
	"github.com/belay-go/belay/bench/internal/store"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if isWorker() {
		err = serve(ctx)
	} else {
		err = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "dispatch:", err)
		os.Exit(1)
	}
}

// sizes say how much each workload does.
type sizes struct {
	jobs int
	time time.Duration
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	config := rounds.Config{Patience: time.Hour, Progress: stderr}
	var size sizes
	flags := flag.NewFlagSet("dispatch", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&size.jobs, "jobs", 20_000, "jobs in a backlog")
	flags.DurationVar(&size.time, "time", 3*time.Second, "length of the latency and idle workloads; those of enqueues take a third of it")
	flags.IntVar(&config.Rounds, "rounds", 1, "how often to repeat each measurement")
	chosen := flags.String("systems", strings.Join(systemNames(), ","), "run only these `names`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if size.jobs < 1 || size.time <= 0 || config.Rounds < 1 || flags.NArg() > 0 {
		return errors.New("-jobs, -time and -rounds must be positive, and there are no other arguments")
	}
	systems := strings.Split(*chosen, ",")
	var groups [][]*rounds.Cell
	for _, w := range workloads() {
		var group []*rounds.Cell
		for _, system := range systems {
			if !slices.Contains(systemNames(), system) {
				return fmt.Errorf("%q is not one of %s", system, strings.Join(systemNames(), ", "))
			}
			measure := func(ctx context.Context, at store.Place) (rounds.Values, error) {
				return w.run(ctx, setup{System: system, URL: at.Address, Queues: w.queues}, size)
			}
			group = append(group, &rounds.Cell{Name: w.name + ", " + system, Store: store.Postgres, Measure: measure})
		}
		groups = append(groups, group)
	}
	config.Supply = &store.Supply{PostgresArgs: []string{"-c", "shared_preload_libraries=pg_stat_statements", "-c", "max_connections=200"}}
	defer config.Supply.Close()
	errs := config.Run(ctx, groups)
	return errors.Join(append(errs, writeTable(stdout, systems, groups))...)
}

// writeTable prints the medians. Groups has a cell for each workload and system.
func writeTable(out io.Writer, systems []string, groups [][]*rounds.Cell) error {
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	row := func(cells []string) { _, _ = fmt.Fprintf(table, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	row(append([]string{"Workload", "Unit"}, systems...))
	row(slices.Repeat([]string{"---"}, 2+len(systems)))
	for i, w := range workloads() {
		for _, metric := range w.metrics {
			cells := []string{w.name, metric}
			for _, cell := range groups[i] {
				cells = append(cells, figure(cell.Sample(metric)))
			}
			row(cells)
		}
	}
	return table.Flush()
}

func figure(s rounds.Sample, measured bool) string {
	switch {
	case !measured:
		return "-"
	case s.Median >= 100:
		return humanize.Comma(int64(s.Median))
	}
	return fmt.Sprintf("%.3g", s.Median)
}
