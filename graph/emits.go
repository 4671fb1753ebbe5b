package graph

import (
	"encoding/json"
	"time"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/feed"
	"github.com/belay-go/belay/internal/itemkey"
	"github.com/belay-go/belay/internal/journal"
)

// defaultReplay is how long a dispatched run's tokens and custom events are kept.
const defaultReplay = time.Hour

// Emits says that a node sends events whose Data is a T, so that Follow gives them back as one.
func Emits[T any]() NodeOption {
	return func(p *policy) {
		p.emits = append(p.emits, emitted{engine.TypeName(*new(T)), decodeAny[T]})
	}
}

type emitted struct {
	name   string
	decode func([]byte) (any, error)
}

func decodeAny[T any](data []byte) (any, error) {
	var value T
	err := json.Unmarshal(data, &value)
	return value, err
}

// decodeEvent returns a frame's Data.
func (g *Graph[S]) decodeEvent(f *feed.Frame) any {
	if f.Data == nil {
		return nil
	}
	if decode := g.emits[f.Type]; decode != nil {
		if value, err := decode(f.Data); err == nil {
			return value
		}
	}
	return json.RawMessage(f.Data)
}

// feed names the frames of the thread's latest driver.
func (ts *Threads) feed(thread string, t *journal.Thread) feed.Feed {
	return feed.Feed{Items: ts.store, Prefix: itemkey.Thread(thread) + "feed/" + identity(t) + "/", Drive: t.Drives}
}
