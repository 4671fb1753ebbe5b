package server

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/belay-go/belay/graph"
)

// settings are a run's context and config.configurable.
type settings map[string]json.RawMessage

// orElse returns s with a value for name, unless it has one.
func (s settings) orElse(name string, value json.RawMessage) settings {
	if s == nil {
		s = settings{}
	}
	if s[name] == nil {
		s[name] = value
	}
	return s
}

// Setting gives a node an entry of its run's context or config.configurable, or
// fallback if the client sent none. Any caller can send any value, so it is no
// proof of who is calling. Settings last through a turn's pauses and restarts.
func Setting[T any](ctx context.Context, name string, fallback T) (T, error) {
	var run struct{ Settings settings }
	_ = json.Unmarshal(graph.Here(ctx).Meta, &run) // a turn that no server queued has none
	all := run.Settings
	if all[name] == nil || string(all[name]) == "null" {
		return fallback, nil
	}
	var value T
	if err := json.Unmarshal(all[name], &value); err != nil {
		return fallback, fmt.Errorf("the run's setting %q: %w", name, err)
	}
	return value, nil
}
