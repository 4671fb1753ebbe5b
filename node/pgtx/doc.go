// Package pgtx makes an effect, or an agent's tool, of one transaction on your own
// PostgreSQL tables. The transaction is applied exactly once, with no Check to write.
//
// The effect's key and result are stored by the same transaction as its changes, so
// the database can say whether a commit landed whose reply was lost. The tables need
// not be in the database of the graph's store, which can be of any kind.
package pgtx
