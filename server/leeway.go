package server

import (
	"context"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
)

// mayGoBack keeps a chat caller from undoing an operator's edit, stored or queued.
func (t *thread) mayGoBack(ctx context.Context, to int64, ahead []*run) error {
	edited, err := t.editedAfter(ctx, to)
	if edited || slices.ContainsFunc(ahead, func(r *run) bool { return r.Edits }) {
		return Caller{}.needOperator("go back to before an edit of the thread's state")
	}
	return err
}

func (t *thread) editedAfter(ctx context.Context, checkpoint int64) (bool, error) {
	for page := (graph.Page{}); ; {
		found, err := t.agent.History(ctx, t.id, page)
		if err != nil || len(found) == 0 {
			return false, err
		}
		for _, c := range found {
			switch page.Before = c.ID; {
			case c.ID <= checkpoint:
				return false, nil
			case c.Source == graph.FromUpdate:
				return true, nil
			case c.Source == graph.FromFork:
				if snap, err := t.agent.stateAt(ctx, t.id, c.ID); err != nil || strings.Contains(snap.request, forUpdate) {
					return true, err
				}
			}
		}
	}
}
