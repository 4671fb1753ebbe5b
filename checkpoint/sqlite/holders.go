package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// holders tells which of the stores that took leases are still open. Each keeps
// a file of its own locked, beside the database, and the system unlocks it when
// the process dies.
type holders struct {
	prefix string // of the lock files' paths

	mu   sync.Mutex
	id   string // empty until this store takes a lease
	lock *flock.Flock
}

var holderID = regexp.MustCompile(`^[A-Z2-7]{26,}$`)

// enter returns this store's ID, first locking its file if need be.
func (h *holders) enter() (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.id == "" {
		id := rand.Text()
		lock := flock.New(h.prefix + id)
		locked, err := lock.TryLock()
		if err != nil {
			return "", fmt.Errorf("make a lock file: %w", err)
		}
		// Another store's sweep can get in between making the file and locking it.
		if _, err := os.Stat(lock.Path()); !locked || errors.Is(err, fs.ErrNotExist) {
			_ = discard(lock)
			continue
		}
		h.id, h.lock = id, lock
	}
	return h.id, nil
}

func (h *holders) self() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.id
}

// alive reports whether a store may still be open, and removes its file if not.
// In doubt it says yes, which leaves the matter to the lease's expiry.
func (h *holders) alive(id string) bool {
	if id == h.self() || !holderID.MatchString(id) {
		return true
	}
	probe := flock.New(h.prefix+id, flock.SetFlag(os.O_RDONLY))
	free, err := probe.TryRLock()
	if free {
		_ = discard(probe) // A file that stays is tried again by the next sweep.
	}
	return !free && !errors.Is(err, fs.ErrNotExist)
}

// sweep removes the files of stores that died, and reports whether any other is left.
func (h *holders) sweep() (left bool) {
	dir, prefix := filepath.Split(h.prefix)
	entries, _ := os.ReadDir(dir) // A directory need not be listable to be usable.
	for _, entry := range entries {
		if id, ok := strings.CutPrefix(entry.Name(), prefix); ok && holderID.MatchString(id) && h.alive(id) {
			left = true
		}
	}
	return left
}

// discard removes a lock file while it is still locked or, on systems that
// cannot, just after.
func discard(lock *flock.Flock) error {
	removeErr := os.Remove(lock.Path())
	err := lock.Close()
	if removeErr != nil {
		_ = os.Remove(lock.Path())
	}
	return err
}

func (h *holders) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lock == nil {
		return nil
	}
	return discard(h.lock)
}
