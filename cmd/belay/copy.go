package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
)

type copyResult struct {
	Threads   int `json:"threads"`
	Items     int `json:"items"`
	Unchanged int `json:"unchanged"`
	Conflicts int `json:"conflicts"`
}

func (c *cli) copyCommand() *cobra.Command {
	var options checkpoint.CopyOptions
	cmd := &cobra.Command{
		Use: "copy [SOURCE] DESTINATION", Short: "Copy threads and items to another store",
		Long: "Copy threads and items to another store, of any kind. The source defaults to --store.\n" +
			"Nothing is overwritten, and running it again adds only what is new. Encrypted data stays\nencrypted, so no key is needed.\n\n" +
			"A thread that is driven in both stores repeats its effects. To change stores, use belay move.",
		Example: "  belay copy belay.db snapshot.db --create",
	}
	cmd.Flags().StringArrayVar(&options.Threads, "thread", nil, "copy only the thread with this `id`, and no items; may be repeated")
	c.onTwoStores(cmd, func(ctx context.Context, dst, src checkpoint.Store, _ string) error {
		done, stop := c.progress("Copying threads and items", 0)
		options.Progress = func(checkpoint.CopyReport) { done.Add(1) }
		r, err := checkpoint.Copy(ctx, dst, src, options)
		stop()
		return errors.Join(err, c.report(copyResult(r), func() {
			c.printf("Copied %s and %s; %d unchanged, %d in conflict.", count(r.Threads, "thread"), count(r.Items, "item"), r.Unchanged, r.Conflicts)
		}))
	})
	return cmd
}

// onTwoStores gives cmd the arguments and flags that name a source and a destination,
// and runs body with both open.
func (c *cli) onTwoStores(cmd *cobra.Command, body func(ctx context.Context, dst, src checkpoint.Store, destination string) error) {
	var create, encrypt bool
	cmd.Args = cobra.RangeArgs(1, 2)
	cmd.Flags().BoolVar(&create, "create", false, "make the destination if it is missing")
	cmd.Flags().BoolVar(&encrypt, "encrypt", false, "encrypt a plain source's data with $"+keyVariable+" as it is copied")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c.began = true
		ctx, destination := cmd.Context(), args[len(args)-1]
		if err := c.takeSource(args[:len(args)-1]); err != nil {
			return err
		}
		keys, err := c.keysToEncrypt(encrypt)
		if err != nil {
			return err
		}
		src, err := c.openRaw(ctx)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, src.Close()) }()
		raw, err := openDestination(ctx, destination, create)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, raw.Close()) }()
		dst, err := withKeys(raw, keys)
		if err != nil {
			return err
		}
		return body(ctx, dst, src, destination)
	}
}

// takeSource lets an optional argument stand for --store.
func (c *cli) takeSource(args []string) error {
	if len(args) == 0 {
		return nil
	}
	if c.location != "" || args[0] == "" {
		return failf(exitUsage, "give the source once, as --store or as the first argument")
	}
	c.location = args[0]
	return nil
}

func openDestination(ctx context.Context, location string, create bool) (checkpoint.Store, error) {
	if create {
		made, err := stores.Open(ctx, location)
		if err != nil {
			return nil, err
		}
		if err := made.Close(); err != nil {
			return nil, err
		}
	}
	dst, err := stores.OpenExisting(ctx, location) // which refuses one that would end with this process
	if errors.Is(err, checkpoint.ErrNotFound) && !create {
		return nil, failf(exitNotFound, "%v: pass --create to make the destination", err)
	}
	return dst, err
}

func (c *cli) keysToEncrypt(encrypt bool) ([][]byte, error) {
	if !encrypt {
		return nil, nil
	}
	keys, err := parseKeys(c.getenv(keyVariable))
	if err == nil && keys == nil {
		return nil, failf(exitUsage, "--encrypt needs a key in %s", keyVariable)
	}
	return keys, err
}
