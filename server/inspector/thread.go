package inspector

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

const (
	historyPage  = 50
	messagesPage = 100
	maxChange    = 16 << 10 // bytes of a change's value that are shown
)

// threadView is what the page follows. It leaves out the state, which can be large.
type threadView struct {
	graph.Snapshot[json.RawMessage]
	Version  string            `json:"version"`
	Held     bool              `json:"held"`   // someone is driving it
	Driven   bool              `json:"driven"` // this inspector can
	Diagram  graph.Diagram     `json:"diagram"`
	History  historyView       `json:"history"`
	Messages []json.RawMessage `json:"messages"`
	Earlier  int               `json:"earlier"` // how many messages come before those
}

// thread costs one row while the page's version is current, so it can be polled.
func (in *Inspector) thread(r *http.Request) (any, error) {
	ctx, id := r.Context(), r.FormValue("id")
	messages, err := number(r, "messages", math.MaxInt32)
	if err != nil {
		return nil, err
	}
	row, err := in.threads.Store().Thread(ctx, id)
	if err != nil {
		return nil, err
	}
	view := threadView{Held: row.Held, Version: fmt.Sprint(row.Created.UnixMicro(), row.First, row.Last, row.Held)}
	if view.Version == r.FormValue("version") {
		return nil, nil
	}
	if view.Snapshot, err = in.threads.Inspect(ctx, id, 0); err != nil {
		return nil, err
	}
	if view.Diagram, err = in.threads.DiagramOf(ctx, id); err != nil {
		return nil, err
	}
	all := conversation(view.State, 2)
	view.Earlier = max(len(all)-cmp.Or(int(messages), messagesPage), 0)
	view.Messages, view.State = all[view.Earlier:], nil
	view.Driven = in.drives(view.Graph)
	view.History, err = in.page(ctx, id, graph.Page{Limit: historyPage})
	return view, err
}

// conversation finds a list named "messages" in a state, or in the structs up to depth within it.
func conversation(state json.RawMessage, depth int) []json.RawMessage {
	var fields map[string]json.RawMessage
	if depth == 0 || !bytes.HasPrefix(state, []byte("{")) || json.Unmarshal(state, &fields) != nil {
		return nil
	}
	var messages []json.RawMessage
	for _, name := range []string{"messages", "Messages"} {
		if json.Unmarshal(fields[name], &messages) == nil && len(messages) > 0 {
			return messages
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if messages = conversation(fields[name], depth-1); messages != nil {
			return messages
		}
	}
	return nil
}

type historyView struct {
	Checkpoints []graph.Checkpoint `json:"checkpoints"`
	Next        int64              `json:"next,omitempty"` // the next page's "before"
}

func (in *Inspector) history(r *http.Request) (any, error) {
	before, err := number(r, "before", checkpoint.MaxSeq)
	if err != nil {
		return nil, err
	}
	limit, err := number(r, "limit", maxPage)
	if err != nil {
		return nil, err
	}
	return in.page(r.Context(), r.FormValue("id"), graph.Page{Before: before, Limit: cmp.Or(int(limit), historyPage)})
}

func (in *Inspector) page(ctx context.Context, thread string, page graph.Page) (view historyView, err error) {
	view.Checkpoints, err = in.threads.History(ctx, thread, graph.Page{Before: page.Before, Limit: page.Limit + 1})
	if len(view.Checkpoints) > page.Limit {
		view.Checkpoints = view.Checkpoints[:page.Limit]
		view.Next = view.Checkpoints[page.Limit-1].ID
	}
	for _, c := range view.Checkpoints {
		for i, change := range c.Changes {
			if size := len(change.Value); size > maxChange {
				start := strings.ToValidUTF8(string(change.Value[:maxChange/16]), "")
				c.Changes[i].Value, _ = json.Marshal(fmt.Sprintf("%s… (%d bytes in all: see the state)", start, size)) // strings always encode
			}
		}
	}
	return view, err
}

func (in *Inspector) state(r *http.Request) (any, error) {
	at, err := number(r, "checkpoint", checkpoint.MaxSeq)
	if err != nil {
		return nil, err
	}
	snap, err := in.threads.Inspect(r.Context(), r.FormValue("id"), at)
	return struct {
		Checkpoint int64           `json:"checkpoint"`
		State      json.RawMessage `json:"state"`
	}{snap.Checkpoint, snap.State}, err
}
