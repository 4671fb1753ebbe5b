package graphtest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
)

// t stands for a test's *testing.T, and prints what would fail it.
var t testing.TB = printer{}

type printer struct{ testing.TB }

func (printer) Helper()                           {}
func (printer) Context() context.Context          { return context.Background() }
func (printer) Fatalf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func ExampleCase() {
	setup := func() graphtest.Case[order] {
		refunds := 0 // each trial gets fresh fakes
		refund := graph.Effect[int, string]{Name: "refund", Send: func(context.Context, string, int) (string, error) {
			refunds++
			return "R-1", nil
		}}
		return graphtest.Case[order]{
			Builder: refunding(refund),
			Check: func(graph.Snapshot[order]) error {
				if refunds != 1 {
					return fmt.Errorf("the shop made %d refunds", refunds)
				}
				return nil
			},
		}
	}
	graphtest.Crashes(t, setup)
	graphtest.LostReplies(t, setup)
	graphtest.Resends(t, setup)
	// Output:
}
