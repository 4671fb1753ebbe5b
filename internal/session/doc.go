// Package session is the right to write one thread: its lease, and its commits.
//
// An operation is applied to the fold as it is recorded, and queued. Whoever is
// about to act on one calls Flush first. One flush takes all that is waiting, so
// parallel work shares commits.
package session
