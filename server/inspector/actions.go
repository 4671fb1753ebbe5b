package inspector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/belay-go/belay/graph"
)

// action makes a route that changes the thread named in the query, as its body asks.
func action[T any](in *Inspector, name string, do func(ctx context.Context, thread string, body T) error) route {
	return route{http.MethodPost, func(r *http.Request) (any, error) {
		var body T
		if err := readBody(r, &body); err != nil {
			return nil, err
		}
		thread := r.URL.Query().Get("id")
		if err := do(r.Context(), thread, body); err != nil {
			return nil, err
		}
		in.cfg.Logger.Info("inspector: "+name, "thread", thread, "from", r.RemoteAddr)
		return nil, nil
	}}
}

func readBody(r *http.Request, body any) error {
	dec := json.NewDecoder(r.Body)
	dec.DisallowUnknownFields()
	err := dec.Decode(body)
	if err == nil {
		if _, err = dec.Token(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = errors.New("more follows the first value")
		}
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("the request is over the limit of %d MiB", maxBody>>20)}
	}
	return invalid("the request is not the JSON that this action takes: %v", err)
}

type answerBody struct {
	Question string          `json:"question"`
	Value    json.RawMessage `json:"value"`
}

func (in *Inspector) answer(ctx context.Context, thread string, b answerBody) error {
	if b.Question == "" || b.Value == nil { // with no id, a stale page could answer a question that it never showed
		return invalid("an answer needs a question and a value")
	}
	return in.threads.Answer(ctx, thread, b.Question, b.Value)
}

type resolveBody struct {
	Key     string          `json:"key"`
	Applied *bool           `json:"applied"`
	Result  json.RawMessage `json:"result"`
}

func (in *Inspector) resolve(ctx context.Context, thread string, b resolveBody) error {
	resolution := graph.NotApplied()
	switch {
	case b.Key == "" || b.Applied == nil:
		return invalid("a resolution needs the effect's key, and whether it was applied")
	case !*b.Applied && b.Result != nil:
		return invalid("an effect that was not applied has no result")
	case b.Result != nil:
		resolution = graph.Applied(b.Result)
	case *b.Applied:
		resolution = graph.Applied(nil)
	}
	return in.threads.Resolve(ctx, thread, b.Key, resolution)
}

// runBody names the run that the operator was looking at.
type runBody struct {
	Run int `json:"run"`
}

func (in *Inspector) checkRun(ctx context.Context, thread string, b runBody) error {
	if b.Run < 1 {
		return invalid("this action needs the run's number")
	}
	snap, err := in.threads.Inspect(ctx, thread, 0)
	if err == nil && snap.Run != b.Run {
		return refusal{http.StatusConflict, fmt.Sprintf("the thread is at run %d now, not %d: look again", snap.Run, b.Run)}
	}
	return err
}

func (in *Inspector) resume(ctx context.Context, thread string, b runBody) error {
	if err := in.checkRun(ctx, thread, b); err != nil {
		return err
	}
	return in.threads.Requeue(ctx, thread)
}

func (in *Inspector) cancel(ctx context.Context, thread string, b runBody) error {
	if err := in.checkRun(ctx, thread, b); err != nil {
		return err
	}
	return in.threads.Cancel(ctx, thread)
}

type forkBody struct {
	Checkpoint    int64 `json:"checkpoint"`
	RepeatEffects bool  `json:"repeat_effects"`
}

func (in *Inspector) fork(ctx context.Context, thread string, b forkBody) error {
	if b.Checkpoint < 1 {
		return invalid("a fork needs a checkpoint")
	}
	var opts []graph.RunOption
	if b.RepeatEffects {
		opts = append(opts, graph.RepeatEffects())
	}
	if err := in.threads.Fork(ctx, thread, b.Checkpoint, opts...); !errors.Is(err, graph.ErrWouldRepeat) {
		return err
	}
	text := "Effects that come after this checkpoint would be repeated"
	if names := in.effectsAfter(ctx, thread, b.Checkpoint); len(names) > 0 {
		text += fmt.Sprintf(": %q", names)
	}
	return refusal{http.StatusPreconditionRequired, text}
}

// effectsAfter names the effects that were begun after a checkpoint and may stand,
// or none if the thread cannot be read.
func (in *Inspector) effectsAfter(ctx context.Context, thread string, checkpoint int64) (names []string) {
	then, thenErr := in.threads.Inspect(ctx, thread, checkpoint)
	now, err := in.threads.Inspect(ctx, thread, 0)
	if thenErr != nil || err != nil {
		return nil
	}
	for _, e := range now.Effects[min(len(then.Effects), len(now.Effects)):] {
		if e.Status != graph.EffectFailed && !e.Undone && !slices.Contains(names, e.Name) {
			names = append(names, e.Name)
		}
	}
	return names
}
