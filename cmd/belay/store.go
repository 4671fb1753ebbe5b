package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/graph"
)

const (
	storeVariable = "BELAY_STORE"
	keyVariable   = "BELAY_STORE_KEY"
	keySize       = 32
)

// openRaw opens the store that is there, without decrypting it.
func (c *cli) openRaw(ctx context.Context) (checkpoint.Store, error) {
	location := cmp.Or(c.location, c.getenv(storeVariable))
	if location == "" {
		return nil, failf(exitUsage, "no store: give its path or URL with --store or %s", storeVariable)
	}
	return stores.OpenExisting(ctx, location)
}

// onThreads makes a command's body out of one that works on the store's threads.
func (c *cli) onThreads(body func(ctx context.Context, ts *graph.Threads, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		c.began = true
		keys, err := parseKeys(c.getenv(keyVariable))
		if err != nil {
			return err
		}
		raw, err := c.openRaw(cmd.Context())
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, raw.Close()) }()
		c.warnIfMoved(cmd.Context(), raw)
		store, err := withKeys(raw, keys)
		if err != nil {
			return err
		}
		return body(cmd.Context(), graph.Open(store), args)
	}
}

// warnIfMoved keeps what is read from a closed store from being taken for the present.
func (c *cli) warnIfMoved(ctx context.Context, raw checkpoint.Store) {
	_, err := raw.List(ctx, checkpoint.Query{Due: true, Limit: 1}) // which a closed store refuses
	if errors.Is(err, checkpoint.ErrMoved) {
		c.notef("Warning: %s.", oneLine(errors.Unwrap(err).Error()))
	}
}

// onThread is onThreads for a command whose first argument is a thread.
func (c *cli) onThread(body func(ctx context.Context, ts *graph.Threads, args []string) error) func(*cobra.Command, []string) error {
	return c.onThreads(func(ctx context.Context, ts *graph.Threads, args []string) error {
		if _, err := findThread(ctx, ts, args[0]); err != nil {
			return err
		}
		return body(ctx, ts, args)
	})
}

func findThread(ctx context.Context, ts *graph.Threads, id string) (checkpoint.Thread, error) {
	row, err := ts.Store().Thread(ctx, id)
	if !errors.Is(err, checkpoint.ErrNotFound) {
		return row, err
	}
	if hasMail(ctx, ts, id) {
		return row, failf(exitNotFound, "thread %q has not begun: belay mail lists what waits for it", id)
	}
	return row, failf(exitNotFound, "there is no thread %q", id)
}

// findThreadOrMail is findThread for a command that also takes a thread that only has mail.
func findThreadOrMail(ctx context.Context, ts *graph.Threads, id string) error {
	if hasMail(ctx, ts, id) {
		return nil
	}
	_, err := findThread(ctx, ts, id)
	return err
}

func hasMail(ctx context.Context, ts *graph.Threads, id string) bool {
	mail, _ := ts.Store().Mail(ctx, checkpoint.MailQuery{Threads: []string{id}, Limit: 1}) // reading the thread reports a failing store
	return len(mail) > 0
}

func withKeys(store checkpoint.Store, keys [][]byte) (checkpoint.Store, error) {
	if keys == nil {
		return store, nil
	}
	return checkpoint.Encrypt(store, keys...)
}

// parseKeys reads keys in hex or base64, separated by commas or spaces.
func parseKeys(text string) (keys [][]byte, err error) {
	for i, word := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		key, err := hex.DecodeString(word)
		if err != nil {
			key, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(word))
		}
		if err != nil || len(key) != keySize {
			return nil, failf(exitUsage, "%s: key %d is not %d bytes in hex or base64", keyVariable, i+1, keySize)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// listAll returns every thread that matches. It asks for ever larger pages until
// one holds them all, since a cursor would miss the threads written meanwhile.
func listAll(ctx context.Context, ts *graph.Threads, q checkpoint.Query) ([]checkpoint.Thread, error) {
	for q.Limit = 1000; ; q.Limit *= 8 {
		if rows, err := ts.List(ctx, q); err != nil || len(rows) < q.Limit {
			return rows, err
		}
	}
}

// chosen returns the threads that were named, which must exist, or else all.
func chosen(ctx context.Context, ts *graph.Threads, named []string) (ids []string, err error) {
	seen := map[string]bool{}
	for _, id := range named {
		if err := findThreadOrMail(ctx, ts, id); err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	if len(named) > 0 {
		return ids, nil
	}
	rows, err := listAll(ctx, ts, checkpoint.Query{})
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	return ids, err
}

// completeThread offers the ids of the newest threads, of these statuses if any are given.
func (c *cli) completeThread(statuses ...graph.Status) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
		if len(args) > 0 && !strings.Contains(cmd.Use, "THREAD...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		store, err := c.openRaw(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		rows, _ := listByStatus(ctx, graph.Open(store), checkpoint.Query{Limit: 10_000}, statuses) // no offers, then
		_ = store.Close()                                                                          // it was only read
		for _, row := range rows {
			if strings.HasPrefix(row.ID, prefix) && oneLine(row.ID) == row.ID {
				ids = append(ids, cobra.CompletionWithDesc(row.ID, oneLine(fmt.Sprintf("%s, %s", row.Graph, row.Status))))
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}
