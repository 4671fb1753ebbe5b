package server

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
)

// A draft is a message that is being streamed.
type draft struct {
	path   string // of the call that makes it
	suffix string // of its events' names
	origin object

	// What there is so far, kept only for the older messages mode.
	text  strings.Builder
	calls []llm.ToolCall
}

func (n *narrator) origin(e graph.Event, suffix string) object {
	return object{
		"langgraph_node": e.Node, "langgraph_step": e.Step, "tags": []string{}, "run_id": n.run.ID, "thread_id": n.thread,
		"langgraph_checkpoint_ns": strings.TrimPrefix(suffix+"|"+e.Node+":"+taskID(n.checkpoint, e.Node), "|"),
	}
}

// token sends a piece of a reply. A node of one's own may also emit plain text or a Delta.
func (n *narrator) token(e graph.Event) {
	var t node.Token
	switch data := e.Data.(type) {
	case node.Token:
		t = data
	case llm.Delta:
		t.Delta = data
	case string:
		t.Text = data
	case json.RawMessage: // from a node that does not name its type with graph.Emits
		_ = json.Unmarshal(data, &t) // any other type has nothing to show
	}
	suffix, send := n.namespace(e)
	if !send || t.Text == "" && t.Call == nil || !n.wants(modeTuples) && !n.wants(modeMessages) {
		return
	}
	if t.MessageID == "" {
		t.MessageID = taskID(n.checkpoint, e.Path)
	}
	d := n.drafts[t.MessageID]
	if d == nil {
		d = &draft{path: e.Path, suffix: suffix, origin: n.origin(e, suffix)}
		if n.drafts[t.MessageID] = d; n.attempt > 1 { // readers may have its start from the attempt before
			n.sayRemoved(t.MessageID, d)
		}
		n.say("messages/metadata"+suffix, object{t.MessageID: object{"metadata": d.origin}})
	}
	delta := viewMessage(llm.Message{ID: t.MessageID, Role: llm.RoleAssistant, Content: t.Text}, false)
	if delta.Chunks = []callChunk{}; t.Call != nil {
		delta.Chunks = append(delta.Chunks, d.addCall(*t.Call))
	}
	n.say("messages"+suffix, []any{delta, d.origin})
	if n.wants(modeMessages) {
		d.text.WriteString(t.Text)
		sofar := llm.Message{ID: t.MessageID, Role: llm.RoleAssistant, Content: d.text.String(), ToolCalls: d.calls}
		n.say("messages/partial"+suffix, []message{viewMessage(sofar, false)})
	}
}

// addCall returns a fragment with only what is new in it, since clients join names
// and ids as they do arguments.
func (d *draft) addCall(c llm.CallDelta) callChunk {
	chunk := callChunk{Index: c.Index, Args: c.Arguments}
	if c.Index == len(d.calls) {
		d.calls = append(d.calls, llm.ToolCall{})
	}
	if c.Index < 0 || c.Index >= len(d.calls) {
		chunk.ID, chunk.Name = c.ID, c.Name
		return chunk
	}
	call := &d.calls[c.Index]
	if c.ID != "" && call.ID == "" {
		chunk.ID, call.ID = c.ID, c.ID
	}
	if rest, longer := strings.CutPrefix(c.Name, call.Name); longer {
		chunk.Name, call.Name = rest, c.Name
	}
	call.Arguments += c.Arguments
	return chunk
}

// withdraw takes back the tokens of a failed attempt at a path, or all if that is empty.
func (n *narrator) withdraw(path string) {
	for _, id := range slices.Sorted(maps.Keys(n.drafts)) {
		if path == "" || within(n.drafts[id].path, path) {
			n.retract(id)
		}
	}
}

func (n *narrator) retract(id string) {
	n.sayRemoved(id, n.drafts[id])
	delete(n.drafts, id)
}

// sayRemoved makes clients drop a message, and begin afresh if its id comes again.
func (n *narrator) sayRemoved(id string, d *draft) {
	n.say("messages"+d.suffix, []any{message{Type: string(roleRemove), ID: id, Content: ""}, d.origin})
}

// finishMessages sends a node's messages, whole if they were not streamed.
func (n *narrator) finishMessages(e graph.Event, messages []llm.Message) {
	anonymous := false // the node streamed text without saying which message it would be
	for id, d := range n.drafts {
		anonymous = anonymous || within(d.path, e.Path) && id == taskID(n.checkpoint, d.path)
	}
	for _, m := range messages {
		if m.Role == llm.RoleSystem {
			continue
		}
		if d := n.drafts[m.ID]; (d == nil || d.suffix != "") && (!anonymous || m.Role != llm.RoleAssistant) {
			origin := n.origin(e, "")
			if d != nil { // it was streamed inside a child graph
				n.retract(m.ID)
			}
			n.emit("messages", func(operator bool) any { return []any{viewMessage(m, operator), origin} })
			n.say("messages/metadata", object{m.ID: object{"metadata": origin}})
		}
		n.emit("messages/complete", func(operator bool) any { return []message{viewMessage(m, operator)} })
	}
}
