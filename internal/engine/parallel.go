package engine

import (
	"cmp"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Parallel calls fn for 0 to n-1, at most limit at once if that is not 0, and
// returns their errors.
func Parallel(n, limit int, fn func(i int) error) []error {
	errs := make([]error, n)
	var next atomic.Int64
	var workers errgroup.Group
	var work func() error
	work = func() error {
		i := -1
		defer func() {
			if i < n { // fn ended the goroutine, as t.FailNow does
				errs[i] = errGoexit
				workers.Go(work)
			}
		}()
		for i = int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
			errs[i] = fn(i)
		}
		return nil
	}
	for range min(n, cmp.Or(limit, n)) {
		workers.Go(work)
	}
	_ = workers.Wait() // the errors are in errs
	return errs
}
