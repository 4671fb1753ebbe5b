// Package postgres keeps threads in PostgreSQL 13 or later, for any number of
// processes on any number of machines.
//
// Concurrent writes share a transaction, which is a single statement: a client
// that freezes holds no lock, and nothing depends on a session, so a pooler in
// transaction mode works. Leases use the server's clock. No write is committed
// with synchronous_commit off, whatever the server's or the role's setting.
// Only Watch has a session of its own, and behind a pooler it does without.
// Nothing is read from a standby, and a connection that leads to one is dropped.
package postgres
