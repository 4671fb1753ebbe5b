// Package dispatch decides which due thread runs next in this process, and passes the
// store's notices on to those who wait for them. What is due is the store's to say.
package dispatch
