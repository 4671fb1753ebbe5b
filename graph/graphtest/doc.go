// Package graphtest tests that a graph makes each of its writes once. Each function runs
// it once undisturbed, and then again with one kind of trouble at every place in turn:
// [Crashes] kills the process, [LostReplies] loses the reply to a write that has landed,
// and [Resends] gives the run up and sends its input again.
//
// Backoffs and sleeps take real time, unless the call is inside synctest.Test.
package graphtest
