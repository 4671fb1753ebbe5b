package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/belay-go/belay/graph"
)

// A checkpoint's id looks like a UUID, and sorts as its number does.
const checkpointPrefix = "00000000-0000-4000-8000-"

// Clients edit a message by going back to the checkpoint before it, and a graph's
// thread has none before its first input. The server shows an empty one there.
const (
	rootCheckpoint  = 0
	firstCheckpoint = 1
)

// A graph's request id is a run's id, and for a fork or a cancel one of these after it.
const (
	forRestart  = "/restart" // from the root, with new input
	forStop     = "/stop"
	forRollback = "/rollback"
	forUpdate   = "/update" // with an operator's edit
)

func rolledBack(snap snapshot) bool { return strings.Contains(snap.request, forRollback) }

func checkpointID(n int64) string { return fmt.Sprintf("%s%012x", checkpointPrefix, n) }

var errNoCheckpoint = refuse(http.StatusNotFound, "the thread has no such checkpoint")

func parseCheckpoint(id string) (int64, error) {
	if !isUUID(id) {
		return 0, invalid("a checkpoint's id must be a UUID")
	}
	digits, ours := strings.CutPrefix(id, checkpointPrefix)
	if !ours {
		return 0, errNoCheckpoint
	}
	return strconv.ParseInt(digits, 16, 64)
}

// A checkpointRef is how requests and replies point to a checkpoint.
type checkpointRef struct {
	Thread    string `json:"thread_id"`
	Namespace string `json:"checkpoint_ns"`
	ID        string `json:"checkpoint_id"`
	Map       any    `json:"checkpoint_map"`
}

func refTo(thread string, n int64) *checkpointRef {
	return &checkpointRef{Thread: thread, ID: checkpointID(n)}
}

// UnmarshalJSON also takes a bare id, and a reference inside "configurable".
func (c *checkpointRef) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &c.ID)
	}
	type plain checkpointRef
	var sent struct {
		plain
		Inner *plain `json:"configurable"`
	}
	err := json.Unmarshal(data, &sent)
	*c = checkpointRef(*cmp.Or(sent.Inner, &sent.plain))
	return err
}

// number returns the checkpoint that c or else id names, or nil if neither names one.
func (c checkpointRef) number(id string) (*int64, error) {
	if c.Namespace != "" {
		return nil, unsupported("a checkpoint inside a subgraph")
	}
	if id = cmp.Or(c.ID, id); id == "" {
		return nil, nil
	}
	n, err := parseCheckpoint(id)
	return &n, err
}

type stateView struct {
	Values     object         `json:"values"`
	Next       []string       `json:"next"`
	Tasks      []taskView     `json:"tasks"`
	Created    *time.Time     `json:"created_at"`
	Checkpoint *checkpointRef `json:"checkpoint"`
	Parent     *checkpointRef `json:"parent_checkpoint"`
	Metadata   object         `json:"metadata"`
}

type taskView struct {
	ID         string      `json:"id"`
	Name       string      `json:"name"`
	Path       []string    `json:"path"`
	Error      *string     `json:"error"`
	Interrupts []interrupt `json:"interrupts"`
	Checkpoint any         `json:"checkpoint"`
	State      any         `json:"state"`
	Result     any         `json:"result"`
}

func taskID(checkpoint int64, node string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(ordinal(checkpoint)+node)).String()
}

// within reports whether path is that of node or of something inside it.
func within(path, node string) bool {
	rest, ok := strings.CutPrefix(path, node)
	return ok && (rest == "" || rest[0] == '/' || rest[0] == '[')
}

func viewTasks(snap snapshot, operator bool) []taskView {
	tasks := make([]taskView, len(snap.next))
	for i, node := range snap.next {
		asked := slices.DeleteFunc(slices.Clone(snap.questions), func(q graph.Question) bool { return !within(q.Path, node) })
		tasks[i] = taskView{
			ID: taskID(snap.checkpoint, node), Name: node, Path: []string{"__pregel_pull", node},
			Interrupts: viewInterrupts(asked, operator),
		}
	}
	if snap.failure != nil && len(tasks) > 0 {
		f := failureOf(snap)
		text := string(encode(object{"name": f.Name, "message": f.text(operator)}))
		blamed := slices.IndexFunc(snap.next, func(node string) bool { return within(snap.failure.Node, node) })
		if blamed < 0 {
			blamed = len(tasks) - 1
		}
		tasks[blamed].Error = &text
	}
	return tasks
}

func blankState() *stateView {
	return &stateView{Values: object{}, Next: []string{}, Tasks: []taskView{}, Metadata: object{}}
}

func rootState(t *thread) *stateView {
	v := blankState()
	v.Next, v.Created, v.Checkpoint = []string{graph.Start}, &t.Created, refTo(t.id, rootCheckpoint)
	v.Metadata = object{"source": "input", "step": -1}
	return v
}

// parentOf returns the checkpoint that c follows, given its run's request id.
func parentOf(c graph.Checkpoint, request string) int64 {
	if c.Source == graph.FromFork && strings.HasSuffix(request, forRestart) {
		return rootCheckpoint
	}
	return c.Parent
}

// snapshotAt returns the thread at a checkpoint. At the newest it includes what
// has happened since, such as questions and failures.
func (t *thread) snapshotAt(ctx context.Context, id int64, mayBeHead bool) (snapshot, error) {
	if mayBeHead {
		if snap, err := t.agent.stateAt(ctx, t.id, 0); err != nil || snap.checkpoint == id {
			return snap, err
		}
	}
	return t.agent.stateAt(ctx, t.id, id)
}

func (t *thread) viewState(c graph.Checkpoint, snap snapshot, operator bool) *stateView {
	// A cancelled run shows where it would go on, unless a question was dismissed.
	if snap.status == graph.Cancelled && !rolledBack(snap) &&
		!slices.ContainsFunc(c.Then, func(m graph.Moment) bool { return m.Kind == "asked" }) {
		snap.next = c.Next
	}
	v := &stateView{
		Values: t.agent.fields.view(snap.state, operator), Next: append([]string{}, snap.next...), Tasks: viewTasks(snap, operator),
		Created: new(c.Time.UTC()), Checkpoint: refTo(t.id, c.ID), Parent: refTo(t.id, parentOf(c, snap.request)),
		Metadata: object{"source": c.Source, "step": c.Step, "thread_id": t.id, "graph_id": t.agent.name, "assistant_id": t.agent.id},
	}
	switch c.Source {
	case graph.FromStep:
		v.Metadata["source"] = "loop"
	case graph.FromPrune:
		v.Metadata["source"], v.Parent = "loop", nil
	}
	if id, _, _ := strings.Cut(snap.request, "/"); isUUID(id) {
		v.Metadata["run_id"] = id
	}
	return v
}
