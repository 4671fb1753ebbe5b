// Package promisetest plays seeded games against Belay's promise about writes, through
// its public API. It holds only tests.
//
// A model pays invoices through generated tools, while a bank fails and an operator
// crashes, cancels, forks and deploys. An oracle then judges from the bank's books and
// from what the model read, and never from the thread's ledger.
//
//	go test ./internal/promisetest # a few seconds
//	go test ./internal/promisetest -seeds 50000 # a hunt
//	go test ./internal/promisetest -seed 17 -v # one game's story
//	go test ./internal/promisetest -run Mutant -mutate -v # takes each rule out in turn
//
// A seed fixes every choice. Only the order of goroutines that are ready at the same
// instant is left to chance, so a rare failure may need -count to show again.
package promisetest
