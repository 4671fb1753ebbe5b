package graphtest

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// A plan is the trouble that one trial meets. The zero value is none.
type plan struct {
	crashes []crash
	lose    int    // the successful send whose reply is lost, counted from 1
	resend  resend // what follows a crash, in place of going on
}

// describe places p in an undisturbed run with this many commits and successful sends.
func (p plan) describe(commits int, replies int64) string {
	switch {
	case p.lose != 0:
		return fmt.Sprintf("the reply to send %d of %d lost", p.lose, replies)
	case p.resend != "":
		return fmt.Sprintf("%v of %d, and the input sent again with %s", p.crashes[0], commits, p.resend)
	}
	return fmt.Sprintf("%v, of %d commits", p.crashes, commits)
}

// press runs a case undisturbed and then under each plan, up to the first that it fails.
func press[S any](t testing.TB, setup func() Case[S], trouble string, plans func(want *trial[S]) []plan) {
	t.Helper()
	want, err := run(t.Context(), setup(), plan{}, nil)
	if err != nil {
		t.Fatalf("with no %s: %v", trouble, err)
		return
	}
	for _, p := range plans(want) {
		if _, err := run(t.Context(), setup(), p, want); err != nil {
			t.Fatalf("with %s: %v", p.describe(want.commits, want.replies.Load()), err)
			return
		}
	}
}

// sample returns n of the plans, the same each time, or all if n is 0.
func sample(plans []plan, n int) []plan {
	if n <= 0 || n >= len(plans) {
		return plans
	}
	seeded(len(plans)).Shuffle(len(plans), func(i, j int) { plans[i], plans[j] = plans[j], plans[i] })
	return plans[:n]
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }
