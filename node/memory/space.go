package memory

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/itemkey"
)

// Limits. Passing one is an [ErrInvalid].
const (
	maxValue      = 1 << 20 // bytes in a value's JSON, or in a query's text
	maxName       = 2000    // bytes in an item's owner, labels and key together, and one more for each
	maxDimensions = 16384   // numbers in an embedding
	maxPage       = 1000    // results of one call
)

// Errors to test for with errors.Is.
var (
	ErrNotFound = checkpoint.ErrNotFound // no such item, or its lifetime has passed
	ErrInvalid  = checkpoint.ErrInvalid  // a bad name, value, filter or page
)

// A stored key is root, the owner and each label with end after it, one more end,
// and the item's key. Labels are never empty, and end and past sort below anything
// in them, so a namespace is one range of keys: its own items, then its children.
const (
	root = itemkey.MemoryRoot
	end  = itemkey.MemoryEnd
	past = "\x02"
)

// Space is a namespace of values of type T, which are stored as encoding/json
// writes them. Use json.RawMessage for values of any shape. A Space is cheap to
// make and safe for concurrent use. A mistake in making one is reported by the
// methods that read or write.
type Space[T any] struct {
	items  checkpoint.Items
	embed  Embedder
	owner  string
	labels []string
	err    error
}

// New returns the top of a store's shared memory, which holds no owner's items.
func New[T any](items checkpoint.Items) Space[T] {
	return Space[T]{items: items}
}

// Here returns, in a node, the private memory of the thread's owner. A thread with
// no [graph.OwnerLabel] has none, and each read or write is an [ErrInvalid].
func Here[T any](ctx context.Context) Space[T] {
	s := Shared[T](ctx)
	if owner, ok := graph.Here(ctx).Labels[graph.OwnerLabel]; ok {
		return s.For(owner)
	}
	s.err = invalid("the thread has no owner: run it with graph.Label(graph.OwnerLabel, user), or use memory.Shared for what every user may read")
	return s
}

// Shared returns, in a node, the memory that all threads in the store have in common.
func Shared[T any](ctx context.Context) Space[T] { return New[T](graph.Here(ctx).Items) }

// For returns the same namespace in an owner's private memory, which no search or
// listing of any other reaches. An empty owner is refused, so that users whose
// names are missing do not end up sharing one.
func (s Space[T]) For(owner string) Space[T] {
	s.owner = owner
	return s.checked("an owner", owner)
}

// In returns the namespace that is these labels further down. A label is any text
// without control characters, and is matched whole and literally.
func (s Space[T]) In(labels ...string) Space[T] {
	s.labels = slices.Concat(s.labels, labels)
	for _, label := range labels {
		s = s.checked("a namespace's label", label)
	}
	return s
}

// WithEmbedder returns the same namespace, with e to embed what is put there and
// the text of queries.
func (s Space[T]) WithEmbedder(e Embedder) Space[T] {
	s.embed = e
	return s
}

func (s Space[T]) checked(what, name string) Space[T] {
	if s.err == nil && (name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl)) {
		s.err = invalid("%s must be UTF-8 text that is not empty and has no control characters, not %.80q", what, name)
	}
	return s
}

// prefix returns what the stored keys in and below the namespace start with.
func (s Space[T]) prefix() (string, error) {
	if s.items == nil {
		return "", invalid("there is no store: call Here or Shared inside a node, and New with a store elsewhere")
	}
	if s.err != nil {
		return "", s.err
	}
	return withinLimit(s.prefixOf(s.labels))
}

func (s Space[T]) prefixOf(labels []string) string {
	return root + strings.Join(slices.Concat([]string{s.owner}, labels), end) + end
}

func (s Space[T]) storedKey(key string) (string, error) {
	prefix, err := s.prefix()
	if err != nil {
		return "", err
	}
	if key == "" || !utf8.ValidString(key) || strings.Contains(key, "\x00") {
		return "", invalid("a key must be UTF-8 text that is not empty and has no NUL, not %.80q", key)
	}
	return withinLimit(prefix + end + key)
}

func withinLimit(stored string) (string, error) {
	if n := len(stored) - len(root); n > maxName {
		return "", invalid("the owner, namespace and key have %d bytes, and the limit is %d", n, maxName)
	}
	return stored, nil
}

// split undoes storedKey.
func split(stored string) (labels []string, key string) {
	path, key, _ := strings.Cut(stored, end+end)
	return strings.Split(path, end)[1:], key
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("memory: %w: %w", ErrInvalid, fmt.Errorf(format, args...))
}
