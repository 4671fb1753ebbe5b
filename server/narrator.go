package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// The stream modes.
const (
	modeValues      = "values"
	modeUpdates     = "updates"
	modeTuples      = "messages-tuple"
	modeMessages    = "messages"
	modeCustom      = "custom"
	modeTasks       = "tasks"
	modeCheckpoints = "checkpoints"
)

func checkModes(modes []string) error {
	for _, mode := range modes {
		err := oneOf("stream_mode", cmp.Or(mode, " "), modeValues, modeUpdates, modeTuples, modeMessages, modeCustom, modeTasks, modeCheckpoints)
		if err != nil {
			return err
		}
	}
	return nil
}

// modeOf returns the mode that an event belongs to, or "" if it is always sent.
func modeOf(event string) string {
	switch name, _, _ := strings.Cut(event, "|"); {
	case name == "metadata" || name == "error":
		return ""
	case name == "messages":
		return modeTuples
	case strings.HasPrefix(name, "messages/"):
		return modeMessages
	default:
		return name
	}
}

// A narrator turns a run's events into the protocol's, for one reader.
type narrator struct {
	server   *Server
	agent    *agent
	thread   string
	run      *run
	operator bool
	out      *eventStream

	attempt    int           // how many drivers have taken the run up
	state      reflect.Value // at the newest checkpoint told
	checkpoint int64
	next       []string          // the nodes that follow it
	finished   []graph.Event     // the nodes of the step that is being committed
	innerDone  []graph.Event     // the same for child graphs
	drafts     map[string]*draft // the messages being streamed, by id
}

func (n *narrator) wants(mode string) bool { return slices.Contains(n.run.Modes, mode) }

// emit sends the reader's view of an event, if the run was started with its mode.
func (n *narrator) emit(event string, view func(operator bool) any) {
	if mode := modeOf(event); mode == "" || n.wants(mode) {
		n.out.send(event, func() any { return view(n.operator) })
	}
}

// say is emit for what is the same for all.
func (n *narrator) say(event string, data any) { n.emit(event, func(bool) any { return data }) }

func (n *narrator) tell(ctx context.Context, e event) error {
	if n.attempt == 0 || e.Kind == graph.RunStarted && n.state.IsValid() {
		if err := n.begin(ctx, e.Kind); err != nil {
			return err
		}
	}
	switch e.Kind {
	case graph.NodeFinished:
		if e.Path == e.Node {
			n.finished = append(n.finished, e.Event)
		} else if n.showsChildren() {
			n.innerDone = append(n.innerDone, e.Event)
		}
	case graph.Checkpointed:
		if e.Path == "" {
			n.out.newPart()
			n.committed(e.Event)
		} else if n.showsChildren() && e.Data != nil {
			n.childCommitted(e.Event)
		}
	case graph.Token:
		n.token(e.Event)
	case graph.Withdrawn:
		if e.Path == "" { // its driver died
			n.out.newPart()
		}
		n.withdraw(e.Path)
	case graph.Custom:
		if suffix, ok := n.namespace(e.Event); ok {
			n.say("custom"+suffix, e.Data)
		}
	case graph.RunStopped:
		n.conclude(e.snap)
	}
	return n.out.failure()
}

// begin tells that a driver has taken the run up, and the state that it found.
func (n *narrator) begin(ctx context.Context, first graph.EventKind) error {
	n.attempt++
	if n.attempt > 1 {
		n.out.newPart()
	}
	n.say("metadata", object{"run_id": n.run.ID, "thread_id": n.thread, "attempt": n.attempt})
	if n.attempt == 1 && n.run.Kind != taskInput && first != graph.RunStopped { // an input's checkpoint follows
		taken, err := n.server.findRun(ctx, n.thread, n.run.ID)
		if err != nil {
			return err
		}
		snap, err := n.agent.stateAt(ctx, n.thread, taken.turn.Start)
		if errors.Is(err, graph.ErrNotFound) { // it was pruned
			return nil
		} else if err != nil {
			return err
		}
		n.state, n.checkpoint, n.next = snap.state, snap.checkpoint, snap.next
	}
	if n.state.IsValid() {
		n.emit("values", n.view)
		n.tasksStarted()
	}
	return nil
}

func (n *narrator) view(operator bool) any {
	if !n.state.IsValid() {
		return object{}
	}
	return n.agent.fields.view(n.state, operator)
}

func (n *narrator) values(state reflect.Value, checkpoint int64) {
	n.state, n.checkpoint = state, checkpoint
	n.emit("values", n.view)
}

func (n *narrator) tasksStarted() {
	for _, name := range n.next {
		if name == graph.Start {
			continue
		}
		n.emit("tasks", func(operator bool) any {
			return object{"id": taskID(n.checkpoint, name), "name": name, "input": n.view(operator), "triggers": []string{}, "interrupts": []interrupt{}}
		})
	}
}

// committed tells what each node of a step did, and then the state.
func (n *narrator) committed(e graph.Event) {
	state, nodes := reflect.ValueOf(e.Data).Elem(), n.agent.nodes()
	if n.wants(modeUpdates) || n.wants(modeTasks) || n.wants(modeTuples) || n.wants(modeMessages) {
		slices.SortFunc(n.finished, func(a, b graph.Event) int { return slices.Index(nodes, a.Node) - slices.Index(nodes, b.Node) })
		fresh := map[*field][]llm.Message{}
		for i, done := range n.finished {
			n.nodeDone(done, state, fresh, i == len(n.finished)-1)
		}
	}
	n.finished, n.innerDone = nil, nil
	clear(n.drafts)
	known := e.Checkpoint == n.checkpoint // as a fork's first is
	if !known {
		n.values(state, e.Checkpoint)
	}
	n.emit("checkpoints", func(operator bool) any {
		source := "loop"
		if e.Step == 0 {
			source = "input"
		}
		return object{
			"values": n.view(operator), "next": orEmpty(e.Next), "metadata": object{"source": source, "step": e.Step},
			"config": object{"configurable": refTo(n.thread, e.Checkpoint)},
		}
	})
	n.next = e.Next
	if !known {
		n.tasksStarted()
	}
}

// nodeDone tells the fields that a node changed. Of a conversation it tells only the
// node's share of fresh, the step's new messages, which were merged in node order.
func (n *narrator) nodeDone(e graph.Event, state reflect.Value, fresh map[*field][]llm.Message, last bool) {
	changes := e.Changes()
	changed := map[*field][]llm.Message{}
	for _, f := range n.agent.fields {
		mine := f.among(changes)
		if len(mine) == 0 {
			continue
		}
		if changed[f] = nil; !f.messages {
			continue
		}
		if _, known := fresh[f]; !known {
			fresh[f] = n.freshMessages(f, state)
		}
		var added []json.RawMessage
		share := len(fresh[f])
		if !last && json.Unmarshal(mine[len(mine)-1].Value, &added) == nil {
			share = min(share, len(added))
		}
		if changed[f], fresh[f] = fresh[f][:share], fresh[f][share:]; f.public {
			n.finishMessages(e, changed[f])
		}
	}
	update := func(operator bool) object {
		values := object{}
		for f, messages := range changed {
			switch {
			case !f.public && !operator:
			case f.messages:
				values[f.name] = viewMessages(messages, operator)
			default:
				values[f.name] = f.view(state, operator)
			}
		}
		return values
	}
	n.emit("updates", func(operator bool) any { return object{e.Node: update(operator)} })
	n.emit("tasks", func(operator bool) any {
		return object{"id": taskID(n.checkpoint, e.Node), "name": e.Node, "result": update(operator), "interrupts": []interrupt{}, "error": nil}
	})
}

// freshMessages returns the messages that are new or changed since the last checkpoint.
func (n *narrator) freshMessages(f *field, state reflect.Value) (fresh []llm.Message) {
	old := map[string]llm.Message{}
	if n.state.IsValid() {
		for _, m := range identified(*f.conversation(n.state)) {
			old[m.ID] = m
		}
	}
	raw := *f.conversation(state)
	for i, m := range identified(raw) {
		was, known := old[m.ID]
		if !known || was.Content != m.Content || len(was.ToolCalls) != len(m.ToolCalls) {
			if n.state.IsValid() && i < len(*f.conversation(n.state)) && !known && justNamed((*f.conversation(n.state))[i], m) {
				continue
			}
			fresh = append(fresh, m)
		}
	}
	return fresh
}

// justNamed reports whether a node only gave a message the id that it lacked.
func justNamed(was, is llm.Message) bool {
	return was.ID == "" && was.Role == is.Role && was.Content == is.Content
}

// conclude tells how the thread was left.
func (n *narrator) conclude(snap snapshot) {
	n.withdraw("") // what was streamed and never committed
	if snap.checkpoint != n.checkpoint && snap.checkpoint != 0 {
		n.values(snap.state, snap.checkpoint)
	}
	if snap.status == graph.Done || snap.status == graph.Cancelled {
		return
	}
	for i := range snap.next {
		n.emit("tasks", func(operator bool) any { return viewTasks(snap, operator)[i] })
	}
	if snap.status == graph.Waiting {
		o := outcome{Questions: snap.questions}
		n.emit("updates", o.pause)
		n.emit("values", o.pause)
	}
}

func (o *outcome) pause(operator bool) any {
	return object{"__interrupt__": viewInterrupts(o.Questions, operator)}
}
