package graphtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/state"
)

const (
	thread     = "graphtest"
	maxResumes = 10_000
)

// A trial is one run of a case, to its end.
type trial[S any] struct {
	Case[S]
	witness
	plan
	want    *trial[S] // the undisturbed one, or nil if this is it
	snap    graph.Snapshot[S]
	commits int
	replies atomic.Int64 // how many sends have succeeded

	resendDue bool // the run has just been given up

	resolved bool // a result went through JSON
	diverged bool // the final state is meant to differ
}

func run[S any](ctx context.Context, c Case[S], p plan, want *trial[S]) (*trial[S], error) {
	if c.Builder == nil {
		return nil, errors.New("the case has no Builder")
	}
	t := &trial[S]{Case: c, plan: p, want: want, witness: newWitness()}
	store := &mortalStore{Store: checkpoint.NewMemory(), plan: p.crashes}
	ctx = engine.WithReplyLoss(ctx, t.loseReply)
	for range maxResumes {
		g, err := c.Builder.Compile(store, append(slices.Clip(c.Options), graph.Listen(t.see))...)
		if err != nil {
			return nil, err
		}
		before := store.commits
		moved, err := t.advance(ctx, g)
		switch died := store.revive(); {
		case died:
			t.resendDue = p.resend != ""
		case err != nil && store.commits == before:
			return nil, err
		case !moved:
			t.commits = store.commits
			return t, t.judge()
		}
	}
	return nil, fmt.Errorf("the run is still %s after %d resumes", t.snap.Status, maxResumes)
}

// advance does what the thread needs next, and reports whether it needed anything.
func (t *trial[S]) advance(ctx context.Context, g *graph.Graph[S]) (moved bool, err error) {
	resendDue := t.resendDue
	t.resendDue = false
	t.snap, err = g.State(ctx, thread)
	if errors.Is(err, graph.ErrNotFound) {
		_, err = g.Run(ctx, thread, t.Input, t.resend.firstOptions()...)
		return true, err
	} else if err != nil {
		return false, err
	}
	t.expect(t.snap.Step, t.snap.Next)
	switch snap := t.snap; {
	case resendDue:
		err = t.sendAgain(ctx, g)
	case snap.Status == graph.Running:
		_, err = g.Drive(ctx, thread)
	case snap.Status == graph.Blocked:
		return t.resolve(ctx, g)
	case snap.Status == graph.Waiting && t.Answer != nil && len(snap.Questions) > 0:
		q := snap.Questions[0]
		_, err = g.Resume(ctx, thread, graph.Answer(q.ID, t.Answer(q)))
	case !snap.Wake.IsZero():
		time.Sleep(time.Until(snap.Wake))
		_, err = g.Drive(ctx, thread)
	default:
		return false, nil
	}
	return true, err
}

// resolve settles an effect that the plan left unknown, if its fate was seen.
func (t *trial[S]) resolve(ctx context.Context, g *graph.Graph[S]) (moved bool, err error) {
	for _, e := range t.snap.Effects {
		if !t.leftUnknown(e) {
			continue
		}
		switch seen := t.sends[e.Key]; {
		case seen.applied > 0:
			t.resolved, t.diverged = true, t.diverged || seen.result == nil
			var result any
			if seen.result != nil && string(seen.result) != "null" { // as an undo's is
				result = seen.result
			}
			return true, g.Resolve(ctx, thread, e.Key, graph.Applied(result))
		case !seen.doubt:
			return true, g.Resolve(ctx, thread, e.Key, graph.NotApplied())
		}
	}
	return false, nil
}

// leftUnknown reports whether e is unknown only because of the plan.
func (t *trial[S]) leftUnknown(e graph.EffectRecord) bool {
	return t.want != nil && e.Status == graph.EffectUnknown && !slices.ContainsFunc(t.want.snap.Effects, func(w graph.EffectRecord) bool {
		return w.Key == e.Key && w.Status == e.Status
	})
}

func (t *trial[S]) judge() error {
	err := errors.Join(t.faults...)
	switch {
	case err != nil || t.want == nil:
	case t.resend != "":
		err = t.compareWrites()
	case !t.diverged && !slices.ContainsFunc(t.snap.Effects, t.leftUnknown):
		err = t.compare(t.want.snap, t.snap)
	}
	if err == nil && t.Check != nil {
		err = t.Check(t.snap)
	}
	return err
}

func (t *trial[S]) compare(want, got graph.Snapshot[S]) error {
	if got.Status != want.Status {
		_, why := got.Result()
		return errors.Join(fmt.Errorf("the run ends %s, and undisturbed it ends %s", got.Status, want.Status), why)
	}
	if !slices.Equal(got.Visited, want.Visited) {
		return fmt.Errorf("the run visits %q, and undisturbed it visits %q", got.Visited, want.Visited)
	}
	if a, b := applied(got.Effects), applied(want.Effects); !slices.Equal(a, b) {
		return fmt.Errorf("the run applies the effects %q, and undisturbed it applies %q", a, b)
	}
	codec, err := state.For[S]()
	if err != nil {
		return err
	}
	a, errA := codec.Encode(&got.State)
	b, errB := codec.Encode(&want.State)
	field, differ := state.Differ(a, b)
	if err := errors.Join(errA, errB); err != nil || !differ {
		return err
	}
	a, _ = state.JSON(a)
	b, _ = state.JSON(b)
	if t.resolved && bytes.Equal(a, b) {
		return nil
	}
	return fmt.Errorf("the final state differs from an undisturbed run's at %s:\n got %.2000s\nwant %.2000s", field, a, b)
}

func applied(ledger []graph.EffectRecord) []string {
	var list []string
	for _, e := range ledger {
		if e.Status == graph.EffectSucceeded {
			list = append(list, e.Path+" "+e.Key)
		}
	}
	slices.Sort(list)
	return list
}
