package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-go/belay/internal/journal"
)

// First plans a graph's first step. A route from Start is a visit of its own, so
// that the input is stored even if the router fails.
func (g *Graph[S]) First(limits journal.Limits, child bool) journal.Plan {
	start := g.Nodes[0]
	if start.Pick != nil {
		return journal.Plan{Next: []journal.Trigger{{Node: Start}}}
	}
	triggers := make([]journal.Trigger, len(start.To))
	for i, name := range start.To {
		triggers[i].Node = name
	}
	return g.plan(triggers, nil, limits, child)
}

// plan sorts triggers, which it may overwrite, into those that run now and those
// that wait to be joined.
func (g *Graph[S]) plan(triggers []journal.Trigger, ran []string, limits journal.Limits, child bool) (p journal.Plan) {
	p.Next = slices.DeleteFunc(triggers, func(t journal.Trigger) bool { return t.Node == End })
	for i, t := range p.Next {
		p.Next[i].Node = g.ByName[t.Node].Name
	}
	if len(p.Next) > 1 {
		slices.SortStableFunc(p.Next, func(a, b journal.Trigger) int { return g.ByName[a.Node].Index - g.ByName[b.Node].Index })
		var pending []journal.Trigger
		var indexes []int
		for _, t := range p.Next {
			if last := len(pending) - 1; last >= 0 && pending[last].Node == t.Node {
				pending[last].Cause = cmp.Or(pending[last].Cause, t.Cause)
			} else {
				pending, indexes = append(pending, t), append(indexes, g.ByName[t.Node].Index)
			}
		}
		p.Next = nil
		for i, ready := range g.Planner.Ready(indexes) {
			if ready {
				p.Next = append(p.Next, pending[i])
			} else {
				p.Joins = append(p.Joins, pending[i])
			}
		}
	}
	if len(limits.Before)+len(limits.After) > 0 {
		p.Hold = g.breaks(limits.Before, journal.Nodes(p.Next), child) || g.breaks(limits.After, ran, child)
	}
	return p
}

// breaks reports whether one of the breakpoints is at one of the nodes.
func (g *Graph[S]) breaks(points, nodes []string, child bool) bool {
	var prefix string
	if child {
		prefix = g.Name + "/"
	}
	return slices.ContainsFunc(nodes, func(name string) bool {
		n := g.ByName[name]
		return slices.ContainsFunc(points, func(point string) bool {
			point, ours := strings.CutPrefix(point, prefix)
			return ours && g.ByName[point] == n
		})
	})
}
