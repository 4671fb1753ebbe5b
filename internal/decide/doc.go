// Package decide holds the rules of a run, as pure functions from the fold, a policy
// and a time to what happens next. It does no I/O, reads no clock and takes no lock.
// Times are microseconds since the Unix epoch, as in the journal.
//
// The files in testdata script these functions, and are the place to review them.
package decide
