// Package temporal runs a graph on a fleet of workers, with a Temporal cluster to
// queue its runs, dispatch them and notice dead workers.
//
// One worker watches the store for due threads. For each, a small workflow drives the run in
// a heartbeating activity until it finishes or waits.
// State, attempts and the ledger stay in the graph's store, which all the
// workers share. So nodes need not be deterministic, Temporal's retries never add to
// the graph's, and Temporal sees no more of a run than its thread's id and owner.
package temporal
