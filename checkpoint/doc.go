// Package checkpoint defines where threads are kept. A [Store] is a fenced,
// append-only log of opaque records for each thread, with a row for listing, an
// inbox, and a key-value side.
//
// [NewMemory] makes a store for tests. Durable ones are in the packages sqlite,
// postgres and redis, and package stores opens any of them by path or URL.
// [Encrypt] wraps a store, [Copy] copies it, and [Move] replaces it with another.
// A new store is built with [Guard] and checked with package storetest.
package checkpoint
