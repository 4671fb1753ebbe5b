package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// CopyOptions adjusts Copy. The zero value copies everything.
type CopyOptions struct {
	Threads  []string         // if not empty, only these threads are copied, and no items
	Progress func(CopyReport) // called after each thread and item, one call at a time
}

// CopyReport counts what Copy has done.
type CopyReport struct {
	Threads   int // copied, or brought up to date
	Items     int // copied
	Unchanged int // threads and items that needed nothing
	Conflicts int // threads and items that differ in dst, and were left alone
}

const (
	copyWorkers    = 16 // so that writes share transactions
	copyPage       = 256
	itemPage       = 2 * copyWorkers
	conflictsNamed = 10
)

// Copy copies threads and items from src, which it only reads, to dst. Each
// thread arrives whole, as it was at one moment, with its mailbox and Incarnation.
// Mail for threads that do not exist yet is copied too. Created, Updated and Posted
// become the time of the copy.
//
// Copy can be run again, after a failure or to add the records that src has
// gained. It overwrites nothing: what differs in dst is left alone, the rest is
// copied, and the error is an ErrConflict. If dst has some of src's data already,
// a thread that only dst has is such a difference, as src may have finished and
// deleted it since an earlier copy.
//
// Leases are not copied, and src stays in use: a thread that is driven in both
// stores repeats its effects. To change stores, use Move.
func Copy(ctx context.Context, dst, src Store, options CopyOptions) (CopyReport, error) {
	move, err := readMove(ctx, src)
	if err == nil {
		err = move.refusal(ctx) // A copy of a closed store would be an open one.
	}
	if err != nil {
		return CopyReport{}, fmt.Errorf("copy: the source: %w", err)
	}
	return copyAll(ctx, dst, src, options)
}

func copyAll(ctx context.Context, dst, src Store, options CopyOptions) (CopyReport, error) {
	if err := prepareCopy(ctx, dst, src, options.Threads); err != nil {
		return CopyReport{}, fmt.Errorf("copy: %w", err)
	}
	c := &copier{dst: dst, src: src, progress: options.Progress}
	err := c.run(asKeyed(ctx), options.Threads)
	if err == nil && c.conflicts != nil {
		err = fmt.Errorf("%d left alone, among them: %w", c.report.Conflicts, errors.Join(c.conflicts...))
	}
	if err != nil {
		return c.report, fmt.Errorf("copy: %w", err)
	}
	return c.report, nil
}

// prepareCopy checks that dst takes data like src's, plain or encrypted, and gives
// it the IDs of src's keys. After that, the data can go as it is.
func prepareCopy(ctx context.Context, dst, src Store, chosen []string) error {
	keys, err := keysOf(ctx, src, chosen)
	if err != nil {
		return err
	}
	if _, encrypts := dst.(*encrypted); encrypts && len(keys) > 0 {
		return errTwice
	}
	if len(keys) > 0 {
		err = addKeys(ctx, dst, keys, func(string) bool { return true })
		ctx = asKeyed(ctx)
	}
	if err == nil {
		err = checkWritable(ctx, dst)
	}
	if err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	return nil
}

type copier struct {
	dst, src Store
	progress func(CopyReport)

	mu        sync.Mutex
	report    CopyReport
	conflicts []error
}

func (c *copier) run(ctx context.Context, chosen []string) (err error) {
	ids := slices.Compact(slices.Sorted(slices.Values(chosen)))
	var present []string
	if len(chosen) == 0 {
		if present, err = allThreads(ctx, c.dst); err != nil {
			return err
		}
		if ids, err = allThreads(ctx, c.src); err != nil {
			return err
		}
	}
	err = inParallel(ctx, ids, func(ctx context.Context, id string) error {
		copied, err := copyThread(ctx, c.dst, c.src, id)
		if len(chosen) == 0 && errors.Is(err, ErrNotFound) {
			return nil // It has been deleted since it was listed.
		}
		return c.count(&c.report.Threads, copied, err)
	})
	for after := ""; err == nil && len(chosen) == 0; {
		var items []Item
		if items, err = scanData(ctx, c.src, "", after, itemPage); len(items) == 0 {
			break
		}
		after = items[len(items)-1].Key
		err = inParallel(ctx, items, func(ctx context.Context, it Item) error {
			copied, err := copyItem(ctx, c.dst, it)
			return c.count(&c.report.Items, copied, err)
		})
	}
	if err == nil {
		c.countLeftovers(present, ids)
	}
	return err
}

// countLeftovers finds the threads that an earlier copy may have left behind. A driver
// would repeat what such a thread went on to do in the source. Stores that had nothing
// in common are being merged, and the destination's threads are its own.
func (c *copier) countLeftovers(inDst, inSrc []string) {
	slices.Sort(inSrc)
	extra := slices.DeleteFunc(slices.Clone(inDst), func(id string) bool {
		_, shared := slices.BinarySearch(inSrc, id)
		return shared
	})
	if len(extra) == len(inDst) && c.report.Unchanged == 0 {
		return
	}
	for _, id := range extra {
		err := fmt.Errorf("thread %q is only in the destination, and may have been deleted from the source since an earlier copy: %w", id, ErrConflict)
		_ = c.count(nil, false, err) // A conflict is only counted.
	}
}

func inParallel[T any](ctx context.Context, jobs []T, f func(context.Context, T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(copyWorkers)
	for _, job := range jobs {
		if running.Err() == nil {
			group.Go(func() error { return f(running, job) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (c *copier) count(counter *int, copied bool, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case errors.Is(err, ErrConflict):
		if c.report.Conflicts++; len(c.conflicts) < conflictsNamed {
			c.conflicts = append(c.conflicts, err)
		}
	case err != nil:
		return err
	case copied:
		*counter++
	default:
		c.report.Unchanged++
	}
	if c.progress != nil {
		c.progress(c.report)
	}
	return nil
}

// allThreads lists every thread, and then the IDs that have only mail.
func allThreads(ctx context.Context, s Store) ([]string, error) {
	// Mail is read first, so that one which becomes a thread meanwhile is in either list.
	mailboxes := map[string]bool{}
	for q := (MailQuery{AfterSeq: math.MaxInt64, Limit: itemPage}); ; {
		mail, err := s.Mail(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, m := range mail {
			mailboxes[m.Thread], q.AfterThread = true, m.Thread
		}
		if len(mail) < q.Limit {
			break
		}
	}
	ids, err := listThreads(ctx, s)
	for _, id := range ids {
		delete(mailboxes, id)
	}
	return append(ids, slices.Sorted(maps.Keys(mailboxes))...), err
}

// listThreads lists every thread, oldest first. One that is updated meanwhile
// jumps behind the cursor, so the newest are listed again, in ever larger pages,
// until a single page covers all that has moved.
func listThreads(ctx context.Context, s Store) ([]string, error) {
	var ids []string
	var since time.Time
	seen := map[string]bool{}
	for limit, pages := copyPage, 0; pages != 1; limit *= 2 {
		var newest time.Time
		var found []string
		pages = 0
		for q, more := (Query{Limit: limit}), true; more; pages++ {
			rows, err := s.List(ctx, q)
			if err != nil {
				return nil, err
			}
			for _, t := range rows {
				if !seen[t.ID] {
					seen[t.ID], found = true, append(found, t.ID)
				}
				if newest.IsZero() {
					newest = t.Updated
				}
				q.After = Cursor{Updated: t.Updated, ID: t.ID}
			}
			more = len(rows) == limit && !q.After.Updated.Before(since)
		}
		slices.Reverse(found)
		// A write may become visible a little after the time that it bears.
		ids, since = append(ids, found...), newest.Add(-time.Second)
	}
	return ids, nil
}

func copyItem(ctx context.Context, dst Store, it Item) (copied bool, err error) {
	var ttl time.Duration
	if !it.Expires.IsZero() {
		if ttl = time.Until(it.Expires); ttl <= 0 {
			return false, nil
		}
	}
	it.Version = 0
	if _, err = dst.Put(ctx, it, ttl); errors.Is(err, ErrConflict) {
		if there, getErr := dst.Get(ctx, it.Key); getErr == nil && bytes.Equal(there.Value, it.Value) {
			return false, nil
		}
	}
	return err == nil, err
}
