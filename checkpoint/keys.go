package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const surveyPage = 16

var (
	errOtherKey = fmt.Errorf("%w: the store is encrypted with another key: give that one too", ErrWrongKey)
	errTwice    = invalid("the data is encrypted already, and would be encrypted twice")
	errPlain    = fmt.Errorf("%w: the store holds data that is not encrypted: use it with no key, "+
		"or encrypt it into a new store with belay move --encrypt", ErrWrongKey)
)

// readKeys returns the IDs in a store's keysNote, and the note's version.
func readKeys(ctx context.Context, s Items) (ids []string, version int64, err error) {
	note, err := s.Get(ctx, keysNote)
	if errors.Is(err, ErrNotFound) {
		return nil, 0, nil
	}
	return strings.Fields(string(note.Value)), note.Version, err
}

// addKeys notes that s is encrypted with these keys. It refuses unless s is new,
// or already has a key that fits: a store that took a stranger's key, or was plain
// until now, would turn away the program whose data it holds.
func addKeys(ctx context.Context, s Store, ids []string, fits func(id string) bool) error {
	for {
		known, version, err := readKeys(ctx, s)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(known, fits) {
			found, err := survey(ctx, s, fits)
			switch {
			case err != nil:
				return err
			case slices.ContainsFunc(found.keys, fits):
			case len(known) > 0 || len(found.keys) > 0:
				return errOtherKey
			case found.plain:
				return errPlain
			}
		}
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, ids))))
		if len(all) == len(known) {
			return nil
		}
		note := Item{Key: keysNote, Value: []byte(strings.Join(all, " ")), Version: version}
		_, err = s.Put(asKeyed(ctx), note, 0)
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// contents is what a survey has found in a store.
type contents struct {
	keys  []string // the IDs of the keys that encrypted data
	plain bool     // some data is not encrypted
}

func (c *contents) empty() bool { return !c.plain && len(c.keys) == 0 }

func (c *contents) add(data []byte) {
	id := keyID(data)
	if id == "" {
		c.plain = true
	} else if !slices.Contains(c.keys, id) {
		c.keys = append(c.keys, id)
	}
}

// addThread goes by the thread's newest record.
func (c *contents) addThread(ctx context.Context, s Store, t Thread) error {
	records, err := s.Read(ctx, t.ID, t.Last, t.Last)
	if err != nil && !isUnreadable(err) {
		return err
	}
	for _, r := range records {
		c.add(r.Data)
	}
	return nil
}

// addMail goes by the first message that q selects.
func (c *contents) addMail(ctx context.Context, s Store, q MailQuery) error {
	q.Limit = 1
	mail, err := s.Mail(ctx, q)
	for _, m := range mail {
		c.add(m.Body)
	}
	return err
}

func surveyThreads(ctx context.Context, s Store, ids ...string) (contents, error) {
	var found contents
	for _, id := range ids {
		t, err := s.Thread(ctx, id)
		switch {
		case t.Last > 0:
			err = found.addThread(ctx, s, t)
		case err == nil || errors.Is(err, ErrNotFound):
			err = found.addMail(ctx, s, MailQuery{Threads: []string{id}})
		}
		if err != nil && !isUnreadable(err) {
			return found, err
		}
	}
	return found, nil
}

// keysOf returns the IDs of the keys of the chosen threads, or else of the whole store.
func keysOf(ctx context.Context, s Store, chosen []string) ([]string, error) {
	if len(chosen) > 0 {
		found, err := surveyThreads(ctx, s, chosen...)
		return found.keys, err
	}
	noted, _, err := readKeys(ctx, s)
	if err != nil {
		return nil, err
	}
	found, err := survey(ctx, s, nil)
	return slices.Concat(noted, found.keys), err
}

// survey finds out from the data how a store is encrypted, since one can be so and
// have no keysNote. It looks at one page of the newest threads and one of items,
// and at mail if there are none.
// If wanted is not nil, it goes on until it has found such a key or seen everything.
func survey(ctx context.Context, s Store, wanted func(id string) bool) (contents, error) {
	var found contents
	threads, afterItem := Query{Limit: surveyPage}, ""
	for {
		rows, err := s.List(ctx, threads)
		if err != nil {
			return found, err
		}
		for _, t := range rows {
			if err := found.addThread(ctx, s, t); err != nil {
				return found, err
			}
			threads.After = Cursor{Updated: t.Updated, ID: t.ID}
		}
		items, err := scanData(ctx, s, "", afterItem, surveyPage)
		if err != nil && !isUnreadable(err) {
			return found, err
		}
		for _, it := range items {
			found.add(it.Value)
			afterItem = it.Key
		}
		seenAll := len(rows) < surveyPage && len(items) < surveyPage
		if seenAll && found.empty() {
			err := found.addMail(ctx, s, MailQuery{})
			return found, err
		}
		if seenAll || wanted == nil || slices.ContainsFunc(found.keys, wanted) {
			return found, nil
		}
	}
}

// isUnreadable reports whether err is about one thread or item, and not the whole store.
func isUnreadable(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) || errors.Is(err, ErrWrongKey) || errors.Is(err, ErrTooNew)
}
