package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit((&cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}).run(ctx, os.Args[1:]))
}

// cli is one run of the program.
type cli struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string

	location string // --store
	json     bool   // --json
	began    bool   // the command line was understood
	writeErr error  // the first failure to write to stdout
}

// The exit codes.
const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitDamaged     = 5
	exitUnconfirmed = 6
	exitInterrupted = 130
)

const about = `Inspect and repair the threads in a Belay store.

The store is a SQLite file's path, or a postgres:// or redis:// URL. Give it with
--store or BELAY_STORE. For an encrypted store, set BELAY_STORE_KEY as well.

Exit codes:
  0    success
  1    any other failure, such as a store that cannot be reached
  2    a wrong command line, value or key
  3    no such store, thread, checkpoint, question, effect, request or schedule
  4    the thread is busy, the store was moved, or either is not as the command needs
  5    stored data is damaged
  6    a deletion, an answer or an unsealing was not confirmed
  130  interrupted`

func (c *cli) run(ctx context.Context, args []string) int {
	root := &cobra.Command{Use: "belay", Long: about, Version: version(), SilenceErrors: true, SilenceUsage: true}
	root.PersistentFlags().StringVarP(&c.location, "store", "s", "", "the store's `path or URL` (default $BELAY_STORE)")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// An unset variable in a script must not turn a command on another store.
		if cmd.Flags().Changed("store") && c.location == "" {
			return errors.New("--store is empty")
		}
		return nil
	}
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print JSON, for scripts")
	root.AddCommand(
		c.threadsCommand(), c.showCommand(), c.historyCommand(), c.effectsCommand(),
		c.answerCommand(), c.resolveCommand(), c.resumeCommand(), c.cancelCommand(),
		c.mailCommand(), c.signalCommand(), c.withdrawCommand(), c.scheduleCommand(), c.eraseCommand(),
		c.pruneCommand(), c.deleteCommand(), c.copyCommand(), c.moveCommand(), c.unsealCommand(), c.migrateCommand(),
		c.verifyCommand(), c.uiCommand(),
	)
	root.SetArgs(args)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err = errors.Join(err, c.writeErr); err == nil {
		return exitOK
	}
	c.notef("belay: %s", indent(strings.TrimSpace(err.Error()), "  "))
	if errors.Is(err, checkpoint.ErrWrongKey) && c.getenv(keyVariable) == "" {
		if cmd.Flags().Lookup("encrypt") != nil {
			c.notef("To encrypt a plain source, set %s to the key and pass --encrypt.", keyVariable)
		} else {
			c.notef("Set %s to the key.", keyVariable)
		}
	}
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case !c.began:
		c.notef("Usage: %s\nSee %s --help.", cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	}
	return exitCode(err)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// exitError is an error with its own exit code.
type exitError struct {
	code int
	text string
}

func (e exitError) Error() string { return e.text }

func failf(code int, format string, args ...any) error {
	return exitError{code, fmt.Sprintf(format, args...)}
}

func exitCode(err error) int {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	switch {
	case errors.Is(err, checkpoint.ErrDamaged):
		return exitDamaged
	case errors.Is(err, checkpoint.ErrInvalid):
		return exitUsage
	case errors.Is(err, graph.ErrNotFound):
		return exitNotFound
	case errors.Is(err, graph.ErrBusy), errors.Is(err, checkpoint.ErrConflict), errors.Is(err, checkpoint.ErrMoved),
		errors.Is(err, graph.ErrNoQuestion), errors.Is(err, graph.ErrExpired), errors.Is(err, graph.ErrWrongOwner), errors.Is(err, graph.ErrMismatch):
		return exitConflict
	}
	return exitFailed
}
