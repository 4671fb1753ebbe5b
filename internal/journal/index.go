package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// An index finds entries of the ledger in a time that does not grow with it. Its
// lists are oldest first, and may hold entries that no longer belong in them.
type index struct {
	byKey     map[string]*Effect
	unclaimed map[request][]*Effect
	inherited []*Effect
	byCall    map[string][]*Effect
	byDigest  map[string][]Answered
	byRef     map[string]string // to the ID of the latest call
	byOuter   map[string][]*Effect
}

type request struct {
	name, id string
	input    uint64
}

func requestOf(name, id string, input []byte) request { return request{name, id, xxhash.Sum64(input)} }

// Answered is a tool call, and an effect that it made or was told of.
type Answered struct {
	Call   Call
	Effect *Effect
}

// add indexes an entry as it stands.
func (x *index) add(e *Effect) {
	if x.byKey == nil {
		x.byKey = map[string]*Effect{}
	}
	x.byKey[e.Key] = e
	if e.Unclaimed != 0 {
		x.release(e)
	}
	if e.Inherited {
		x.inherited = append(x.inherited, e)
	}
	for _, c := range e.Calls {
		x.serve(e, c)
	}
}

func (x *index) release(e *Effect) {
	if x.unclaimed == nil {
		x.unclaimed = map[request][]*Effect{}
	}
	r := requestOf(e.Intent.Name, e.Intent.ID, e.Intent.Input)
	x.unclaimed[r] = append(x.unclaimed[r], e)
}

func (x *index) claim(e *Effect) {
	if e.Unclaimed != 0 {
		r := requestOf(e.Intent.Name, e.Intent.ID, e.Intent.Input)
		x.unclaimed[r] = slices.DeleteFunc(x.unclaimed[r], func(other *Effect) bool { return other == e })
	}
}

func (x *index) serve(e *Effect, c Call) {
	if x.byCall == nil {
		x.byCall, x.byDigest = map[string][]*Effect{}, map[string][]Answered{}
		x.byRef, x.byOuter = map[string]string{}, map[string][]*Effect{}
	}
	x.byRef[c.Ref] = c.ID
	if c.Outer != "" {
		x.byOuter[c.Outer] = append(x.byOuter[c.Outer], e)
	}
	x.byCall[c.ID] = append(x.byCall[c.ID], e)
	for _, digest := range c.Digests {
		x.byDigest[digest] = append(x.byDigest[digest], Answered{c, e})
	}
}

// Unclaimed returns the unclaimed effects with this name and id, and very likely this input.
func (t *Thread) Unclaimed(name, id string, input []byte) []*Effect {
	if t.index.unclaimed == nil {
		return nil
	}
	return t.index.unclaimed[requestOf(name, id, input)]
}

// Inherited returns the effects that have been released while they were unsettled.
func (t *Thread) Inherited() []*Effect { return t.index.inherited }

// Serving returns the effects that the tool call with this ID made, or was told of.
func (t *Thread) Serving(call string) []*Effect {
	var effects []*Effect
	seen := map[*Effect]bool{}
	for _, e := range t.index.byCall[call] {
		if !seen[e] && e.Serves(call) {
			seen[e], effects = true, append(effects, e)
		}
	}
	return effects
}

// CallID returns the ID of the latest tool call with this Ref that has an effect, or "".
func (t *Thread) CallID(ref string) string { return t.index.byRef[ref] }

// Nested returns the effects of the tool calls within the one with this Ref.
func (t *Thread) Nested(ref string) []*Effect {
	return slices.Compact(slices.Clone(t.index.byOuter[ref]))
}

// Answering returns the tool calls, of any tool, whose arguments have this digest.
func (t *Thread) Answering(digest string) []Answered { return t.index.byDigest[digest] }

// Digest stands for a tool call's arguments, in a canonical form.
func Digest(arguments []byte) string {
	sum := sha256.Sum256(arguments)
	return hex.EncodeToString(sum[:12])
}
