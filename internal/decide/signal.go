package decide

import "github.com/belay-go/belay/internal/journal"

// Reoffer returns the operations, if any, that put back on offer the signals of the child graphs and
// tool calls below s that it has gone on without. A node that fails with a signal has had it.
func Reoffer(s *journal.Scope) []journal.Op {
	var ids []int64
	var walk func(*journal.Scope)
	walk = func(s *journal.Scope) {
		for _, c := range s.Children {
			givenUp := c.Kind == journal.KindCall && len(c.Children) > 0 || c.Kind == journal.KindTry && (c.Final || c.Kept)
			if !givenUp {
				walk(c)
			} else if len(c.Signals()) > 0 {
				ids = append(ids, c.ID)
			}
		}
	}
	walk(s)
	if ids == nil {
		return nil
	}
	return []journal.Op{&journal.Offer{Scopes: ids}}
}

// reofferAll is Reoffer for a run that is cancelled.
func reofferAll(t *journal.Thread) []journal.Op {
	if len(t.Noted) == 0 || len(t.Root.Signals()) == 0 {
		return nil
	}
	return []journal.Op{&journal.Offer{Scopes: []int64{t.Root.ID}}}
}
