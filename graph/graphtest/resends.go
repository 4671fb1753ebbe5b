package graphtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/belay-go/belay/graph"
)

// Resends plays a caller who gets no result and tries again. The run is given up before
// and after each commit in turn, which includes the last of a run that fails. The same
// input is then sent again: in one trial with graph.Supersede, unless the run is Done, and
// in another with the same graph.RequestID. A Blocked run is resolved as in [Crashes].
//
// It fails the test if more writes of any name then stand than after an undisturbed run,
// or if the case's Check fails. States are not compared, since a new turn applies its input
// again. It finds an effect whose id or input differs from turn to turn, and an AtMostOnce
// node, which has no input by which a new turn could know it.
func Resends[S any](t testing.TB, setup func() Case[S]) {
	t.Helper()
	press(t, setup, "resend", func(want *trial[S]) (plans []plan) {
		for _, c := range everyCrash(want.commits) {
			for _, how := range []resend{superseding, sameRequest} {
				plans = append(plans, plan{crashes: []crash{c}, resend: how})
			}
		}
		return sample(plans, want.Sample)
	})
}

// A resend is a way to send an input again.
type resend string

const (
	superseding resend = "Supersede"
	sameRequest resend = "the same request id"
)

const request = "graphtest"

func (r resend) firstOptions() []graph.RunOption {
	if r == sameRequest {
		return []graph.RunOption{graph.RequestID(request)}
	}
	return nil
}

func (t *trial[S]) sendAgain(ctx context.Context, g *graph.Graph[S]) (err error) {
	switch {
	case t.resend == sameRequest:
		_, err = g.Run(ctx, thread, t.Input, graph.RequestID(request))
	case t.snap.Status != graph.Done: // after which the input would be a second request
		t.expect(-1, nil) // a new run has committed no step
		_, err = g.Run(ctx, thread, t.Input, graph.Supersede())
	}
	if errors.Is(err, graph.ErrRequestReused) {
		t.faults = append(t.faults, err)
	}
	return err
}

func (t *trial[S]) compareWrites() error {
	got, want := t.standing(), t.want.standing()
	for _, name := range slices.Sorted(maps.Keys(got)) {
		// A second try may get past the place at which an undisturbed run stops.
		further := want[name] == 0 && t.want.snap.Status != graph.Done
		if got[name] > want[name] && !further {
			return fmt.Errorf("%q is applied %d times, and undisturbed %d: make it an Effect whose id and input are the same in each turn",
				name, got[name], want[name])
		}
	}
	return nil
}

// standing counts by name the writes that have landed, and are neither undone nor undos.
func (t *trial[S]) standing() map[string]int {
	counts := map[string]int{}
	for _, e := range t.snap.Effects {
		_, undo := t.sends[e.ID] // whose id is its effect's key
		landed := e.Status == graph.EffectSucceeded || t.sends[e.Key].applied > 0
		if landed && !e.Undone && !undo {
			counts[e.Name]++
		}
	}
	return counts
}
