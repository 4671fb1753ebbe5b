package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
)

type unsealResult struct {
	Open bool `json:"open"`
}

func (c *cli) moveCommand() *cobra.Command {
	var undo bool
	cmd := &cobra.Command{
		Use: "move [SOURCE] DESTINATION", Short: "Move everything to an empty store, and seal the source",
		Long: "Seal the source, copy it to an empty store of any kind, verify the copy, and open that for use.\n" +
			"The source defaults to --store. It keeps its data, but no program can write to it again.\n" +
			"Stop the programs that use it first. Encrypted data stays encrypted, so no key is needed.\n\n" +
			"If the move is interrupted or fails, run it again, or add --undo to go back to the source.",
		Example: "  belay move belay.db postgres://localhost/belay --create",
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "close the destination and open the source again, unless the destination has been used")
	c.onTwoStores(cmd, func(ctx context.Context, dst, src checkpoint.Store, destination string) error {
		if undo {
			return c.undoMove(ctx, dst, src)
		}
		return c.move(ctx, dst, src, destination)
	})
	return cmd
}

func (c *cli) move(ctx context.Context, dst, src checkpoint.Store, destination string) error {
	done, stop := c.progress("Moving threads and items", 0)
	r, err := checkpoint.Move(ctx, dst, src, checkpoint.MoveOptions{
		Destination: absolute(destination),
		Progress:    func(checkpoint.CopyReport) { done.Add(1) },
	})
	stop()
	if err != nil {
		return err
	}
	return c.report(copyResult(r), func() {
		c.printf("Copied %s and %s; %d unchanged.", count(r.Threads, "thread"), count(r.Items, "item"), r.Unchanged)
		c.printf("The destination is verified and open, and the source is sealed.")
	})
}

// absolute makes a plain relative path mean the same to a program in another directory.
func absolute(location string) string {
	if strings.Contains(location, ":") || strings.HasPrefix(location, "~/") {
		return location
	}
	path, err := filepath.Abs(strings.TrimSpace(location))
	if err != nil {
		return location
	}
	return path
}

func (c *cli) undoMove(ctx context.Context, dst, src checkpoint.Store) error {
	if err := checkpoint.UndoMove(ctx, dst, src); err != nil {
		return err
	}
	return c.report(unsealResult{Open: true}, func() {
		c.printf("The source is open again. The destination is closed, and can be deleted.")
	})
}

func (c *cli) unsealCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "unseal [SOURCE]", Short: "Open a moved store again, when its destination is gone",
		Long: "Open a store that a move has closed, without looking at the other store. It defaults to --store.\n" +
			"Whatever was done in the destination since the move is done again here, such as a payment.\n" +
			"If the destination still exists, use belay move --undo, which checks that and closes it.",
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c.began = true
		ctx := cmd.Context()
		if err := c.takeSource(args); err != nil {
			return err
		}
		store, err := c.openRaw(ctx)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, store.Close()) }()
		if err := c.confirm(ctx, yes, "open the store again, so that its threads repeat any effect that they have had in the destination"); err != nil {
			return err
		}
		if err := checkpoint.Unseal(ctx, store); err != nil {
			return err
		}
		return c.report(unsealResult{Open: true}, func() { c.printf("The store is open.") })
	}
	return cmd
}
