package graph_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/graph/graphtest"
	"github.com/belay-go/belay/resilience"
)

type tally struct {
	Log    []string `belay:"append"`
	Visits map[string]int
}

// An act is one generated piece of a node's work.
type act func(ctx context.Context) (string, error)

// A generator makes random graphs over a fake receiver of effects.
type generator struct {
	*rand.Rand
	t      *testing.T
	mu     sync.Mutex
	landed map[string]int
}

// graph makes nodes in a row, with edges that skip ahead, routes, loops back and
// fallbacks.
func (g *generator) graph(depth int) *graph.Builder[tally] {
	b := graph.New[tally](fmt.Sprint("depth", depth))
	count := 2 + g.IntN(5-2*min(depth, 2))
	name := func(i int) string {
		if i >= count {
			return graph.End
		}
		return fmt.Sprint("n", i)
	}
	b.Edge(graph.Start, name(0), name(g.IntN(count)))
	for i := range count {
		ahead := func() string { return name(i + 1 + g.IntN(3)) }
		work, opts := g.acts(depth), []graph.NodeOption{retry3}
		if g.IntN(3) == 0 {
			opts = append(opts, graph.Timeout(time.Minute))
		}
		fails := g.IntN(8) == 0
		if fails {
			opts = append(opts, graph.Fallback(ahead()))
		}
		b.Node(name(i), func(ctx context.Context, s *tally) error {
			if s.Visits == nil {
				s.Visits = map[string]int{}
			}
			s.Visits[name(i)]++
			out, err := work(ctx)
			s.Log = append(s.Log, fmt.Sprint(name(i), out, graph.Cause(ctx)))
			if err == nil && fails {
				return errBoom
			}
			return err
		}, opts...)

		switch next, other, back := name(i+1), ahead(), name(g.IntN(i+1)); g.IntN(4) {
		case 0:
			b.Edge(name(i), next, other)
		case 1:
			b.RouteMany(name(i), func(_ context.Context, s *tally) ([]string, error) {
				return [][]string{{next}, {other}, {next, other}}[len(s.Log)%3], nil
			}, next, other)
		case 2:
			b.Route(name(i), func(_ context.Context, s *tally) (string, error) {
				return map[bool]string{true: back, false: next}[s.Visits[name(i)] < 2], nil
			}, back, next)
		default:
			b.Edge(name(i), next)
		}
	}
	return b
}

func (g *generator) acts(depth int) act {
	var acts []act
	for i := range g.IntN(3) {
		acts = append(acts, g.act(fmt.Sprint("c", i), depth))
	}
	flaky := g.IntN(5) == 0
	return func(ctx context.Context) (all string, err error) {
		for _, do := range acts {
			out, err := do(ctx)
			if err != nil {
				return "", err
			}
			all += "(" + out + ")"
		}
		if flaky && graph.Here(ctx).Attempt == 1 {
			return "", errFlaky
		}
		return all, nil
	}
}

func (g *generator) act(id string, depth int) act {
	kinds := 8
	if depth >= 2 {
		kinds = 5 // none that nests
	}
	switch kind := g.IntN(kinds); kind {
	case 0:
		return func(ctx context.Context) (string, error) { return graph.Ask[string](ctx, id, graph.Here(ctx).Path) }
	case 1:
		return func(ctx context.Context) (string, error) { return "", graph.Sleep(ctx, id, time.Hour) }
	case 5:
		inner := g.acts(depth + 1)
		return func(ctx context.Context) (string, error) { return graph.Memo(ctx, id, inner, retry3) }
	case 6:
		inner := g.acts(depth + 1)
		return func(ctx context.Context) (string, error) {
			outs, err := graph.Each(ctx, id, []int{1, 1, 2}, func(ctx context.Context, _ int) (string, error) { return inner(ctx) }, retry3)
			return fmt.Sprint(outs), err
		}
	case 7:
		child, err := g.graph(depth + 1).Compile(nil)
		require.NoError(g.t, err)
		return func(ctx context.Context) (string, error) {
			out, err := graph.Call(ctx, id, child, nil)
			return fmt.Sprint(out.Log), err
		}
	default:
		e := g.effect(kind == 2, kind == 3)
		return func(ctx context.Context) (string, error) { return e.Do(ctx, id, graph.Here(ctx).Path) }
	}
}

func (g *generator) effect(idempotent, checked bool) graph.Effect[string, string] {
	loses := (idempotent || checked) && g.IntN(2) == 0
	e := graph.Effect[string, string]{Name: "write", Idempotent: idempotent, Retry: resilience.Retry{Attempts: 5}}
	e.Send = func(ctx context.Context, key, _ string) (string, error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !idempotent || g.landed[key] == 0 {
			g.landed[key]++
		}
		if loses && graph.Here(ctx).Attempt == 1 {
			return "", errLost
		}
		return key[:4], nil
	}
	if checked {
		e.Settle = time.Second
		e.Check = func(_ context.Context, key, _ string) (string, bool, error) {
			g.mu.Lock()
			defer g.mu.Unlock()
			return key[:4], g.landed[key] > 0, nil
		}
	}
	return e
}

func TestRandomGraphsSurviveRandomCrashes(t *testing.T) {
	for seed := range uint64(120) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				graphtest.Crashes(t, func() graphtest.Case[tally] {
					g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, landed: map[string]int{}}
					return graphtest.Case[tally]{
						Builder: g.graph(0),
						Sample:  5,
						Answer:  func(q graph.Question) any { return q.ID[:4] },
						Check: func(snap graph.Snapshot[tally]) error {
							for key, n := range g.landed {
								if n != 1 {
									return fmt.Errorf("effect %s landed %d times", key, n)
								}
							}
							if len(g.landed) != len(snap.Effects) {
								return fmt.Errorf("%d effects landed, and the ledger has %d", len(g.landed), len(snap.Effects))
							}
							_, err := snap.Result()
							return err
						},
					}
				})
			})
		})
	}
}
