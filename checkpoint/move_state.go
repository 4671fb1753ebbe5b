package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// A stage is where a store stands in a move. The source is closed for as long as
// its note lasts, and the destination in every stage but arrived. So one write, to
// the destination's note, finishes a move, and the two are never open together.
type stage string

const (
	unmoved   stage = ""
	departed  stage = "departed"  // the source
	filling   stage = "filling"   // the destination, while it is copied to and verified
	arrived   stage = "arrived"   // the destination, open for use
	abandoned stage = "abandoned" // the destination, undone before it was ever open
	recalled  stage = "recalled"  // the destination, undone after it had arrived
)

// moveState is the value of a store's moveNote.
type moveState struct {
	ID    string `json:"id"` // random, and the same in both stores
	Stage stage  `json:"stage"`
	To    string `json:"to,omitempty"` // names the destination

	version int64
}

func readMove(ctx context.Context, s Items) (moveState, error) {
	note, err := s.Get(ctx, moveNote)
	if errors.Is(err, ErrNotFound) {
		return moveState{}, nil
	}
	if err != nil {
		return moveState{}, err
	}
	m := moveState{version: note.Version}
	if err := json.Unmarshal(note.Value, &m); err != nil {
		return moveState{}, fmt.Errorf("%w: item %q: %w", ErrDamaged, moveNote, err)
	}
	return m, nil
}

// advance saves m at another stage. It returns ErrConflict if the note has changed
// since it was read, so that of two commands at work on a move only one goes on.
func (m *moveState) advance(ctx context.Context, s Items, next stage) error {
	m.Stage = next
	value, err := json.Marshal(m)
	if err != nil {
		return err
	}
	m.version, err = s.Put(ctx, Item{Key: moveNote, Value: value, Version: m.version}, 0)
	return err
}

func (m moveState) isOpen() bool { return m.Stage == unmoved || m.Stage == arrived }

func (m moveState) isUndone() bool { return m.Stage == abandoned || m.Stage == recalled }

func (m moveState) isDestinationOf(source moveState) bool {
	return m.ID == source.ID && m.Stage != departed
}

// refusal returns the reason why the caller may not write to a store in this state.
func (m moveState) refusal(ctx context.Context) error {
	mover := permitOf(ctx).move
	switch {
	case mover != "" && m.ID == mover && m.Stage == filling:
		return nil
	case mover != "":
		return fmt.Errorf("%w: another command has finished or undone this move", ErrClosed)
	case m.isOpen():
		return nil
	case m.Stage == departed:
		return fmt.Errorf("%w to %s: use that store", ErrMoved, m.To)
	case m.Stage == filling:
		return movedError("a move into it has not finished: wait for belay move, or run it again")
	}
	return movedError("the move into it was undone: use the store that it was copied from")
}

// movedError is an ErrMoved in other words.
type movedError string

func (e movedError) Error() string { return ErrClosed.Error() + ": " + string(e) }
func (movedError) Unwrap() error   { return ErrMoved }

// publicName returns a store's location without what may be a credential.
func publicName(location string) string {
	const unnamed = "another store"
	location = strings.TrimSpace(location)
	if !strings.Contains(location, "://") {
		// Connection strings have passwords in "password=x" or "user:x@host".
		if location == "" || strings.ContainsAny(location, "=@") {
			return unnamed
		}
		return location
	}
	u, err := url.Parse(location)
	// An @ after the host may end a password that was not percent-encoded.
	if err != nil || u.Opaque != "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return unnamed
	}
	options := url.Values{}
	for _, name := range []string{"schema", "name"} {
		if value := u.Query().Get(name); value != "" {
			options.Set(name, value)
		}
	}
	public := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawQuery: options.Encode()}
	return public.String()
}
