package graphtest

import (
	"fmt"
	"testing"
)

// Crashes fails the test if, after a crash at any commit, the run ends otherwise
// than an undisturbed one, an effect is applied twice, or a committed node runs
// again. Setup is called for each trial, and must return fresh fakes.
//
// Where a crash leaves an effect unknown and the run Blocked, Crashes resolves it
// as an operator who knows the truth would. The final state is not compared if the
// graph went on by OnUnknown, or lost the changes of an AtMostOnce node, since it
// is then meant to differ.
func Crashes[S any](t testing.TB, setup func() Case[S]) {
	t.Helper()
	press(t, setup, "crash", func(want *trial[S]) (plans []plan) {
		if want.Sample == 0 {
			for _, c := range everyCrash(want.commits) {
				plans = append(plans, plan{crashes: []crash{c}})
			}
		}
		random := seeded(want.commits)
		for range want.Sample {
			crashes := make([]crash, 1+random.IntN(3))
			for i := range crashes {
				crashes[i] = crash{1 + random.IntN(want.commits), random.IntN(2) == 0}
			}
			plans = append(plans, plan{crashes: crashes})
		}
		return plans
	})
}

func everyCrash(commits int) (crashes []crash) {
	for n := 1; n <= commits; n++ {
		crashes = append(crashes, crash{n, false}, crash{n, true})
	}
	return crashes
}

// A crash is a moment at which the process dies.
type crash struct {
	commit int // counted from 1 through the trial
	after  bool
}

func (c crash) String() string {
	if c.after {
		return fmt.Sprintf("a crash after commit %d", c.commit)
	}
	return fmt.Sprintf("a crash before commit %d", c.commit)
}
