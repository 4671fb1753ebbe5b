package server

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/google/uuid"

	"github.com/belay-go/belay/graph"
)

// Assistant is a graph that is ready to be served.
type Assistant struct {
	agent *agent
	err   error
}

// Option configures how a graph is served.
type Option func(*agent) error

// Input names the state's fields that a run's input may set, by their JSON or Go
// names. Chat callers see them too. A field named Messages of type []llm.Message
// is always an input, and takes only user messages.
func Input(fields ...string) Option {
	return func(a *agent) error { return a.fields.mark(fields, func(f *field) { f.input, f.public = true, true }) }
}

// Output names further fields that chat callers may see.
func Output(fields ...string) Option {
	return func(a *agent) error { return a.fields.mark(fields, func(f *field) { f.public = true }) }
}

// Graph prepares g for [New], which reports any mistake. Clients address it by
// its name. Its state must be a struct.
func Graph[S any](g *graph.Graph[S], opts ...Option) Assistant {
	switch {
	case g == nil:
		return Assistant{err: errors.New("a graph is nil")}
	case g.Store() == nil:
		return Assistant{err: fmt.Errorf("graph %q was compiled without a store", g.Name())}
	case reflect.TypeFor[S]().Kind() != reflect.Struct:
		return Assistant{err: fmt.Errorf("the state of graph %q is not a struct", g.Name())}
	}
	a := &agent{
		Threads: g.Threads, engine: typed[S]{g}, workable: g, name: g.Name(), id: assistantID(g.Name()),
		diagram: g.Diagram(), fields: fieldsOf(reflect.TypeFor[S]()),
	}
	for _, opt := range opts {
		if err := opt(a); err != nil {
			return Assistant{err: fmt.Errorf("graph %q: %w", a.name, err)}
		}
	}
	return Assistant{agent: a}
}

func assistantID(name string) string { return uuid.NewSHA1(uuid.NameSpaceOID, []byte(name)).String() }

// An agent is a graph whose state is reached by reflection.
type agent struct {
	*graph.Threads
	engine
	workable graph.Workable
	name, id string
	diagram  graph.Diagram
	fields   fields
}

// nodes returns the graph's own nodes, without Start and End.
func (a *agent) nodes() []string { return a.diagram.Nodes[1 : len(a.diagram.Nodes)-1] }

// An edit changes a state, which is an addressable struct.
type edit func(state reflect.Value)

// An engine has the methods of a graph.Graph that depend on its state's type.
type engine interface {
	enqueue(ctx context.Context, thread string, input edit, opts ...graph.RunOption) error
	follow(ctx context.Context, thread, request string) iter.Seq2[event, error]
	drive(ctx context.Context, thread string, opts ...graph.RunOption) (snapshot, error)
	fork(ctx context.Context, thread string, checkpoint int64, change edit, opts ...graph.RunOption) (snapshot, error)
	update(ctx context.Context, thread string, change edit) (snapshot, error)
	stateAt(ctx context.Context, thread string, checkpoint int64) (snapshot, error)
}

// A snapshot is the part of a graph.Snapshot that the server uses.
type snapshot struct {
	state      reflect.Value
	status     graph.Status
	checkpoint int64
	request    string
	next       []string
	questions  []graph.Question
	effects    []graph.EffectRecord
	failure    *graph.Failure
}

type typed[S any] struct{ g *graph.Graph[S] }

func erase[S any](s graph.Snapshot[S], err error) (snapshot, error) {
	return snapshot{
		state: reflect.ValueOf(&s.State).Elem(), status: s.Status, checkpoint: s.Checkpoint, request: s.RequestID,
		next: s.Next, questions: s.Questions, effects: s.Effects, failure: s.Failure,
	}, err
}

func (typed[S]) bind(change edit) func(*S) {
	if change == nil {
		return nil
	}
	return func(s *S) { change(reflect.ValueOf(s).Elem()) }
}

func (t typed[S]) enqueue(ctx context.Context, thread string, input edit, opts ...graph.RunOption) error {
	_, err := t.g.Enqueue(ctx, thread, t.bind(input), opts...)
	return err
}

// An event is a graph.Streamed, whose Data is the state at a checkpoint.
type event struct {
	graph.Event
	snap snapshot // of a RunStopped
}

// follow yields an error only if it cannot go on. A run's own is in its RunStopped.
func (t typed[S]) follow(ctx context.Context, thread, request string) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		for item, err := range t.g.Follow(ctx, thread, request) {
			e := event{Event: item.Event}
			if item.Snapshot != nil {
				e.snap, err = erase(*item.Snapshot, nil)
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

func (t typed[S]) drive(ctx context.Context, thread string, opts ...graph.RunOption) (snapshot, error) {
	return erase(t.g.Drive(ctx, thread, opts...))
}

func (t typed[S]) fork(ctx context.Context, thread string, checkpoint int64, change edit, opts ...graph.RunOption) (snapshot, error) {
	return erase(t.g.Fork(ctx, thread, checkpoint, t.bind(change), opts...))
}

func (t typed[S]) update(ctx context.Context, thread string, change edit) (snapshot, error) {
	return erase(t.g.Update(ctx, thread, t.bind(change)))
}

func (t typed[S]) stateAt(ctx context.Context, thread string, checkpoint int64) (snapshot, error) {
	return erase(t.g.StateAt(ctx, thread, checkpoint))
}

// underway reports whether a run with this status goes on by itself.
func underway(status graph.Status) bool { return status == graph.Running || status == graph.Sleeping }
