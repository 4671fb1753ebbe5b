// Package server serves compiled graphs over HTTP, in the protocol that
// LangGraph's clients and chat front ends speak.
//
// [New] returns an http.Handler. Its runs outlive the connection and the process,
// and any replica on the same store can serve any request. Every route that shows
// or changes data needs a key. A chat caller reaches only its own threads, sends
// only user messages and the fields declared with [Input], and sees only those and
// the fields declared with [Output]. All else takes an operator. Callers who share
// [Config.Key] and have no identity reach only the threads whose ids they have.
package server
