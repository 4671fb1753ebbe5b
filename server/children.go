package server

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// namespace returns the suffix of an event's name, and whether to send it at all.
func (n *narrator) namespace(e graph.Event) (suffix string, send bool) {
	// A child's node has a path such as "outer/call/node".
	parts := strings.Split(e.Path, "/")
	isNode := func(part string) bool { return within(part, e.Node) }
	if !isNode(parts[0]) || len(parts) > 2 && slices.ContainsFunc(parts[2:], isNode) {
		return n.suffix(e), n.run.Subgraphs
	}
	return "", true
}

func (n *narrator) suffix(e graph.Event) string {
	outer, _, _ := strings.Cut(e.Path, "/")
	return "|" + strings.NewReplacer("|", "_", "\n", " ", "\r", " ").Replace(outer) + ":" + taskID(n.checkpoint, outer)
}

// showsChildren reports whether child graphs' states are sent. None of their fields
// is declared as output, so they are only for operators.
func (n *narrator) showsChildren() bool {
	return n.run.Subgraphs && n.run.Operator && n.operator && (n.wants(modeValues) || n.wants(modeUpdates))
}

// childCommitted tells what the nodes of a child's step changed, and then its state.
func (n *narrator) childCommitted(e graph.Event) {
	whole := encode(e.Data)
	var state map[string]json.RawMessage
	isStruct := json.Unmarshal(whole, &state) == nil
	view := func(by graph.Event) any {
		if !isStruct {
			return whole
		}
		values, changes := object{}, by.Changes()
		for name, value := range state {
			if by.Kind != graph.NodeFinished || len((&field{stored: name}).among(changes)) > 0 {
				values[name] = value
			}
			var messages []llm.Message
			if values[name] != nil && strings.EqualFold(name, "messages") && json.Unmarshal(value, &messages) == nil {
				delete(values, name)
				values["messages"] = viewMessages(identified(messages), true)
			}
		}
		return values
	}
	n.innerDone = slices.DeleteFunc(n.innerDone, func(done graph.Event) bool {
		own := done.Path == e.Path+"/"+done.Node
		if own {
			n.say(modeUpdates+n.suffix(e), object{done.Node: view(done)})
		}
		return own
	})
	n.say(modeValues+n.suffix(e), view(e))
}
