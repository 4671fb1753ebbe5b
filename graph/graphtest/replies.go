package graphtest

import (
	"testing"

	"github.com/belay-go/belay/resilience"
)

// LostReplies makes each successful send in turn end with a broken connection, after it
// has landed. It fails the test as [Crashes] does, and resolves a Blocked run in the same
// way. It finds a Check that misses its write and, through the case's Check, a receiver
// that is not as idempotent as its effect says.
func LostReplies[S any](t testing.TB, setup func() Case[S]) {
	t.Helper()
	press(t, setup, "reply lost", func(want *trial[S]) []plan {
		plans := make([]plan, want.replies.Load())
		for i := range plans {
			plans[i].lose = i + 1
		}
		return sample(plans, want.Sample)
	})
}

// A lostReply is the error of a send that has landed. Only the witness reads its fields.
type lostReply struct {
	key    string
	result []byte
}

func (*lostReply) Error() string { return "graphtest: the connection broke before the reply came" }

func (t *trial[S]) loseReply(key string, result []byte) error {
	if t.replies.Add(1) != int64(t.lose) {
		return nil
	}
	return resilience.Transient(&lostReply{key, result})
}
