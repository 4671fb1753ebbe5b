package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// Spread says how the items of an Each share out their time.
type Spread struct {
	Concurrency int
	InOrder     func(index int) bool
}

// Each runs fn on every item under p, and returns the results that it has.
func Each[T, R any](ctx context.Context, id string, items []T, p *Policy, spread Spread, fn func(context.Context, T) (R, error)) ([]R, error) {
	in, err := CodecFor[T](id)
	if err != nil {
		return nil, err
	}
	out, err := CodecFor[R](id)
	if err != nil {
		return nil, err
	}
	encoded, names, err := Identify(id, items)
	if err != nil {
		return nil, err
	}
	c, err := begin(ctx, journal.KindEach, id)
	if err != nil {
		return nil, err
	}
	scopes, err := c.items(names)
	if err != nil {
		return nil, c.leave(err)
	}

	results := make([]R, len(items))
	run := func(i int) (err error) {
		if c.kept != nil && !scopes[i].Done {
			return nil
		}
		results[i], err = remember(ctx, c.attempt, scopes[i], p, out, func(ctx context.Context) (r R, err error) {
			item, err := Decode(in, encoded[i], id)
			if err != nil {
				return r, err
			}
			return fn(ctx, item)
		})
		c.heartbeat()
		if err != nil && decide.AsHalt(err) == nil {
			err = fmt.Errorf("item %d of %q: %w", i, id, err)
		}
		return err
	}
	h, failed, first := decide.Gather(spread.run(&c.d.activity, len(items), run))
	for h.Due(Now()) {
		h, failed, first = decide.Gather(spread.run(&c.d.activity, len(items), run))
	}
	switch {
	case h != nil:
		err = h
	case failed > 1:
		err = fmt.Errorf("%w (and %d more items failed)", first, failed-1)
	default:
		err = cmp.Or(c.kept, first)
	}
	return results, c.leave(err)
}

// run calls item for 0 to n-1, and returns their errors.
func (s Spread) run(a *activity, n int, item func(int) error) []error {
	if s.InOrder == nil {
		return a.parallel(n, s.Concurrency, item)
	}
	lines := [][]int{nil} // the first holds those that keep their order
	for i := range n {
		if s.InOrder(i) {
			lines[0] = append(lines[0], i)
		} else {
			lines = append(lines, []int{i})
		}
	}
	errs := make([]error, n)
	exits := a.parallel(len(lines), s.Concurrency, func(line int) error {
		for _, i := range lines[line] {
			errs[i] = item(i)
			if !decide.StepsAside(errs[i]) {
				break
			}
		}
		return nil
	})
	return append(errs, exits...)
}

// Identify encodes items, and names each by its value and occurrence.
func Identify[T any](id string, items []T) (encoded [][]byte, names []string, err error) {
	codec, err := CodecFor[T](id)
	if err != nil {
		return nil, nil, err
	}
	encoded, names = make([][]byte, len(items)), make([]string, len(items))
	seen := make(map[string]int, len(items))
	for i := range items {
		encoded[i], err = codec.Encode(&items[i])
		if err != nil {
			return nil, nil, fmt.Errorf("item %d of %q: %w", i, id, err)
		}
		sum := sha256.Sum256(encoded[i])
		name := base64.RawStdEncoding.EncodeToString(sum[:15])
		names[i] = name
		if seen[name] > 0 {
			names[i] += "#" + strconv.Itoa(seen[name])
		}
		seen[name]++
	}
	return encoded, names, nil
}

// items finds or opens the scopes of the named items, and shelves any others.
func (c call) items(names []string) ([]*journal.Scope, error) {
	scopes := make([]*journal.Scope, len(names))
	return scopes, c.edit(func(tx session.Tx) error {
		found := map[*journal.Scope]bool{}
		for i, name := range names {
			scopes[i] = c.s.Child(journal.KindItem, name)
			found[scopes[i]] = true
		}
		for _, item := range c.s.Children {
			if item.Marked && !found[item] {
				return fmt.Errorf("%w: item %d of %q had an effect or an answer on an earlier attempt, and is now missing or changed: build the items from the state or a Memo",
					decide.ErrMismatch, item.Index, c.s.Name)
			}
		}
		for _, item := range c.s.Children {
			if missing := !found[item]; missing != item.Shelved {
				tx.Record(&journal.Shelve{Scope: item.ID, Back: !missing})
			}
		}
		for i, name := range names {
			if scopes[i] == nil {
				scopes[i] = open(tx, c.s, journal.KindItem, name, i)
			}
		}
		return nil
	})
}

// Salvage returns, by index, the results that these items had in a visit that was given up.
func Salvage[R, T any](ctx context.Context, id string, items []T) (map[int]R, error) {
	a := current(ctx)
	if a == nil {
		return nil, errOutsideNode
	}
	codec, err := CodecFor[R](id)
	if err != nil {
		return nil, err
	}
	_, names, err := Identify(id, items)
	if err != nil {
		return nil, err
	}
	var kept []journal.Salvage
	a.d.session.With(func(tx session.Tx) { kept = slices.Clone(tx.Salvage) })
	values := map[string][]byte{}
	for _, s := range kept {
		if s.Each == id {
			values[s.Item] = s.Value
		}
	}
	results := map[int]R{}
	for i, name := range names {
		data, ok := values[name]
		if !ok {
			continue
		}
		results[i], err = Decode(codec, data, id)
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}
