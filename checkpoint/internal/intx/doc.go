// Package intx marks the calls that run in their caller's database transaction.
//
// Such a call may hold the only connection, so it must not wait for another call. What
// it writes may yet be rolled back.
package intx
