package graph

import (
	"time"

	"github.com/belay-go/belay/internal/dispatch"
)

// Host is what a server that calls Work adds to it.
type Host struct {
	// Replay, if set, takes the place of the graphs' own.
	Replay time.Duration
	// Busy is called with 1 when Work takes a thread up, and with -1 when it leaves it.
	Busy func(change int)
	// Failed gets the errors that would go to slog.Default, even if the graph has listeners.
	Failed func(thread string, err error)
}

// ForHost gives Work its Host.
func ForHost(h Host) WorkOption { return func(w *dispatch.Worker) { w.Host = dispatch.Host(h) } }
