// Package itemkey names the items that belong to a thread or an owner. Whatever is stored
// under these prefixes goes when the thread is deleted, or the owner erased.
package itemkey

import (
	"strings"

	"github.com/belay-go/belay/internal/journal"
)

// Thread starts the keys of a thread's items.
func Thread(id string) string { return "thread/" + journal.Digest([]byte(id)) + "/" }

// Owner starts the keys of an owner's items.
func Owner(owner string) string { return "owner/" + journal.Digest([]byte(owner)) + "/" }

// Unbegun starts the keys of the items that each hold the id of one of an owner's threads
// which may have items and nothing else, so that erasure finds it.
func Unbegun(owner string) string { return Owner(owner) + "unbegun/" }

// The key of a long-term memory starts with MemoryRoot, its owner and MemoryEnd.
const (
	MemoryRoot = "memory/"
	MemoryEnd  = "\x01"
)

// Owned returns the prefixes of all the items of an owner, who is not empty.
func Owned(owner string) []string {
	if strings.Contains(owner, MemoryEnd) { // memory refuses such an owner, whose prefix would be within another's
		return []string{Owner(owner)}
	}
	return []string{Owner(owner), MemoryRoot + owner + MemoryEnd}
}
