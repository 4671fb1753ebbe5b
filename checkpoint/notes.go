package checkpoint

import (
	"context"
	"slices"
	"strings"
)

// A store keeps two notes about itself as items, so that a Store needs no methods
// for them. They are not encrypted, listed or copied.
const (
	keysNote = "belay:store:keys" // the IDs of its keys, if it is encrypted
	moveNote = "belay:store:move" // its part in a move, if it has had one
)

func isNote(key string) bool { return key == keysNote || key == moveNote }

// scanData is Scan without the notes. The limit must not be 0.
func scanData(ctx context.Context, s Items, prefix, after string, limit int) ([]Item, error) {
	mayMeetNotes := strings.HasPrefix(keysNote, prefix) || strings.HasPrefix(moveNote, prefix)
	if !mayMeetNotes || limit < 0 {
		return s.Scan(ctx, prefix, after, limit)
	}
	// A page that is short must be the last, so there is room for both notes.
	items, err := s.Scan(ctx, prefix, after, max(limit, limit+2))
	items = slices.DeleteFunc(items, func(it Item) bool { return isNote(it.Key) })
	return items[:min(len(items), limit)], err
}

// A permit tells a Guard who is calling. It travels in the context because the same
// open store can be used bare and under Encrypt, with any wrappers in between.
type permit struct {
	keyed bool   // what it writes is encrypted
	move  string // the ID of the move that it carries out
}

type permitKey struct{}

func permitOf(ctx context.Context) permit {
	p, _ := ctx.Value(permitKey{}).(permit)
	return p
}

func asKeyed(ctx context.Context) context.Context {
	return context.WithValue(ctx, permitKey{}, permit{keyed: true, move: permitOf(ctx).move})
}

func asMover(ctx context.Context, move string) context.Context {
	return context.WithValue(ctx, permitKey{}, permit{move: move})
}
