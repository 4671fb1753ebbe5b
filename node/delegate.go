package node

import (
	"context"
	"strconv"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

// Delegate gives a task to an agent, compiled with a nil store, from within a node,
// and returns its [AgentState.Answer]. The agent has a conversation of its own, and
// is stored in the caller's thread as by [graph.Call].
//
// If the agent stops early and the run fails with that error, Resume gives it the
// task again, in the same conversation and with its own budget renewed. A pause, a
// crash or a retry of the node does not.
func Delegate[C any, P Stateful[C]](ctx context.Context, id string, agent *graph.Graph[C], task string) (string, error) {
	var state C
	for round, call := 1, id; ; round, call = round+1, id+"#"+strconv.Itoa(round+1) {
		end, err := graph.Call(ctx, call, agent, func(c *C) {
			*c = state
			s := P(c).Conversation()
			s.Messages = append(s.Messages, llm.User(task))
		})
		if err != nil {
			return "", err
		}
		answer, stopped := P(&end).Conversation().Answer()
		if stopped == nil {
			return answer, nil
		}
		graph.Abandon(ctx, call)
		if err := failUntilResumed(ctx, call+"#stopped", stopped); interrupts(ctx, err) {
			return "", err
		} else if err != nil {
			return answer, stopError{stopped, err}
		}
		state = end
	}
}

// failUntilResumed records a failure, which stands until Resume grants fresh
// attempts. The count that tells the two apart is stored with that failure.
func failUntilResumed(ctx context.Context, id string, failure error) error {
	_, err := graph.Memo(ctx, id, func(ctx context.Context) (bool, error) {
		if graph.Spend(ctx, stopsCounter+" "+graph.IdempotencyKey(ctx), 1) == 1 {
			graph.Spend(ctx, stopsCounter, 1)
			return false, resilience.Spent(failure)
		}
		return true, nil
	})
	return err
}

// A stopError wraps [ErrStopped] even when its recorded form, which keeps only
// the text, was read back from the store.
type stopError struct {
	error
	recorded error
}

func (e stopError) Unwrap() []error { return []error{e.error, e.recorded} }
