// Package dispatch decides which due thread runs next in this process.
package dispatch
