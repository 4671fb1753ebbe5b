// Package engine performs what package decide decides. It owns the goroutines, the
// timers and every call into users' code.
//
// A Driver runs one thread, and a frame takes the steps of one graph in it. Visits,
// items and calls are scopes in one tree, and each try at one is an attempt, which
// is also the context that its function gets. Fields that are said to be guarded
// are touched only within the session's With or Await.
//
// Package graph exports the errors, events and records declared here as aliases.
package engine
