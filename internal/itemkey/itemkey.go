// Package itemkey names the items that belong to a thread or an owner. Whatever is stored
// under these prefixes goes when the thread is deleted, or the owner erased.
package itemkey

import "github.com/belay-go/belay/internal/journal"

// Thread starts the keys of a thread's items.
func Thread(id string) string { return "thread/" + journal.Digest([]byte(id)) + "/" }

// Owner starts the keys of an owner's items.
func Owner(owner string) string { return "owner/" + journal.Digest([]byte(owner)) + "/" }
