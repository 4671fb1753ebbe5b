package server

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/google/uuid"
)

// A caller that has Config.Key and no other identity is anonymous. That key is in
// every customer's browser, so only a thread's id tells one customer from another.
// Nothing may list ids for such a caller, or hold data that two of its threads reach.
const (
	// keyOwner is the Owner of every anonymous caller. Stored threads may have it,
	// and are served to them, but no new one gets it.
	keyOwner = "chat"
	// anonymousPrefix begins the owner of each thread that an anonymous caller makes.
	anonymousPrefix = keyOwner + ":"
)

// newThreadOwner returns the owner of a thread that c makes. An anonymous caller's
// is the thread's alone, since memory and graph.Cache are shared by owner. It is
// random, so that it does not give the id away and a reused id inherits nothing.
func (c Caller) newThreadOwner() string {
	if c.anonymous {
		return anonymousPrefix + rand.Text()
	}
	return c.Owner
}

// openToAnonymous reports whether the thread's id is enough to reach it. Go code
// can give a thread any id, and one such as "ticket-7" is no secret.
func (t *thread) openToAnonymous() bool {
	anonymous := t.Owner == keyOwner || strings.HasPrefix(t.Owner, anonymousPrefix)
	return anonymous && isUUID(t.id)
}

// needIdentity refuses an anonymous caller.
func (c Caller) needIdentity(action string) error {
	if !c.anonymous {
		return nil
	}
	return refuse(http.StatusForbidden,
		"a key that all callers share may not %s: give each user an identity with the server's Config.Identify, or use the operator's key", action)
}

// checkChosenID keeps an anonymous caller from making a thread under an id that
// others could work out. The id of a thread that it can reach already is let through.
func (s *Server) checkChosenID(ctx context.Context, who Caller, id string) error {
	if !who.anonymous || id == "" || isRandomUUID(id) {
		return nil
	}
	_, err := s.findThread(ctx, who, id)
	if isRefusal(err) {
		return guessable("a new thread's id")
	}
	return err
}

func guessable(what string) error {
	return invalid("%s must be a random UUID (version 4 or 7), since anyone who has this key and guesses it can read the thread: "+
		"send such a one or none, or give each user an identity with the server's Config.Identify", what)
}

// isRandomUUID tells the random kinds of UUID from those made of a name or a clock.
func isRandomUUID(id string) bool {
	if !isUUID(id) {
		return false
	}
	version := uuid.MustParse(id).Version()
	return version == 4 || version == 7
}
