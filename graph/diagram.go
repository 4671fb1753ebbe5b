package graph

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// EdgeKind says when an edge is taken.
type EdgeKind string

// The kinds of edge.
const (
	EdgePlain    EdgeKind = "edge"
	EdgeRoute    EdgeKind = "route"
	EdgeFallback EdgeKind = "fallback"
	EdgeUnknown  EdgeKind = "unknown" // OnUnknown
)

// Edge is one edge of a Diagram.
type Edge struct {
	From string   `json:"from"`
	To   string   `json:"to"`
	Kind EdgeKind `json:"kind"`
}

// Diagram is the shape of a graph.
type Diagram struct {
	Name  string   `json:"name"`
	Nodes []string `json:"nodes"` // Start, the nodes as declared, and End
	Edges []Edge   `json:"edges"`
}

// Diagram returns the graph's shape.
func (g *Graph[S]) Diagram() Diagram { return newDiagram(g.graph, g.edges) }

// DiagramOf returns the shape that a thread's graph had when its last run began.
func (ts *Threads) DiagramOf(ctx context.Context, thread string) (Diagram, error) {
	t, err := ts.load(ctx, thread)
	if err != nil {
		return Diagram{}, engine.InThread(thread, err)
	}
	return newDiagram(t.Graph, t.Edges), nil
}

func newDiagram(name string, edges []journal.Edge) Diagram {
	d := Diagram{Name: name}
	for _, e := range edges { // every node has one, and they are in the nodes' order
		d.Nodes, d.Edges = append(d.Nodes, e.From), append(d.Edges, Edge{e.From, e.To, EdgeKind(e.Kind)})
	}
	d.Nodes = append(slices.Compact(d.Nodes), End)
	return d
}

func (d Diagram) numbers() map[string]int {
	numbers := map[string]int{}
	for i, name := range d.Nodes {
		numbers[name] = i
	}
	return numbers
}

func caption(name string) string {
	if name == Start || name == End {
		return strings.Trim(name, "_")
	}
	return name
}

// escape writes all but letters, digits and a few safe marks as character references.
func escape(text, format string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsControl(r):
			b.WriteByte(' ')
		case r > unicode.MaxASCII || unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -.,/_", r):
			b.WriteRune(r)
		default:
			fmt.Fprintf(&b, format, r)
		}
	}
	return b.String()
}

// Mermaid draws the graph as a flowchart, marking the visited nodes, such as a
// Snapshot's.
func (d Diagram) Mermaid(visited ...string) string {
	var b strings.Builder
	b.WriteString("flowchart TD\n")
	for i, name := range d.Nodes {
		shape := "  n%d[\"%s\"]"
		if name == Start || name == End {
			shape = "  n%d([\"%s\"])"
		}
		fmt.Fprintf(&b, shape, i, escape(caption(name), "#%d;"))
		if slices.Contains(visited, name) {
			b.WriteString(":::visited")
		}
		b.WriteByte('\n')
	}
	numbers := d.numbers()
	for _, e := range d.Edges {
		arrow := "-. " + string(e.Kind) + " .->"
		switch e.Kind {
		case EdgePlain:
			arrow = "-->"
		case EdgeRoute:
			arrow = "-.->"
		}
		fmt.Fprintf(&b, "  n%d %s n%d\n", numbers[e.From], arrow, numbers[e.To])
	}
	if len(visited) > 0 {
		b.WriteString("  classDef visited fill:#cde8d4,color:#000\n")
	}
	return b.String()
}

// DOT draws the graph for Graphviz, marking the visited nodes.
func (d Diagram) DOT(visited ...string) string {
	var b strings.Builder
	b.WriteString("digraph {\n  node [shape=box];\n")
	for i, name := range d.Nodes {
		// Graphviz reads a backslash as an escape even after it has decoded a reference.
		fmt.Fprintf(&b, "  n%d [label=\"%s\"", i, escape(strings.ReplaceAll(caption(name), `\`, `\\`), "&#%d;"))
		if name == Start || name == End {
			b.WriteString(", shape=oval")
		} else if slices.Contains(visited, name) {
			b.WriteString(`, style=filled, fillcolor="#cde8d4"`)
		}
		b.WriteString("];\n")
	}
	numbers := d.numbers()
	for _, e := range d.Edges {
		style := fmt.Sprintf(" [style=dotted, label=%q]", e.Kind)
		switch e.Kind {
		case EdgePlain:
			style = ""
		case EdgeRoute:
			style = " [style=dashed]"
		}
		fmt.Fprintf(&b, "  n%d -> n%d%s;\n", numbers[e.From], numbers[e.To], style)
	}
	return b.String() + "}\n"
}
