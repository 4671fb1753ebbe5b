// Package graph declares and runs durable graphs.
//
// A graph is a set of nodes that edit a typed state, joined by edges and routes.
// Build one with [New], and [Builder.Compile] it against a store. [Graph.Run]
// commits the state after every node, so that [Graph.Resume] or [Graph.Work] goes
// on from there after an error, a pause or a crash.
//
// A node that did not commit runs again. What must not happen again goes through
// a recorded call, which returns the second time what it returned the first:
// [Effect] for a write to the outside world, [Memo] for a result worth keeping,
// [Ask] and [Sleep] to pause, [Each] for parallel items and [Call] for a child
// graph. A node returns these calls' errors as it would any other.
//
// [Try], [Serve], [Recall], [Abandon], [InOrder], [Field], [Spend], [Effects], [Salvage],
// [Encloses], [Builder.Wrap] and [Builder.Fail] are for those who write libraries of
// nodes. Most programs need none of them.
//
// [Threads] lists, inspects and repairs stored threads without their Go types.
package graph
