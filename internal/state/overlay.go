package state

import (
	"fmt"
)

// Overlay returns the delta that adds input, which is an edit of the zero value, to
// current. It merges as a later parallel node's change would, except that where the two
// would conflict, input wins. The fields at the paths in clear are first set to zero.
func (c *Codec[T]) Overlay(current, input *T, clear []string, rules []Rule) ([]byte, error) {
	p := c.plan
	tree, err := p.ruleTree(rules)
	if err != nil {
		return nil, err
	}
	kept := current
	if len(clear) > 0 {
		kept = c.Clone(current)
		if err := c.Clear(kept, clear); err != nil {
			return nil, err
		}
	}
	zero, merged := p.new(), p.new()
	m, top := merger{lastWins: true}, &claim{}
	for _, v := range []addr{addr(kept), addr(input)} {
		if !p.equal(zero, v) {
			m.merge(p, sides{merged, zero, v}, top, tree, "")
		}
		if m.err != nil {
			return nil, fmt.Errorf("merging %s: %w", subject(m.path()), m.err)
		}
	}
	return c.Diff(current, (*T)(merged))
}

// Clear sets to zero the fields of v at these paths, which are as NewRule takes them.
func (c *Codec[T]) Clear(v *T, paths []string) error {
	for _, path := range paths {
		p, at := c.plan, addr(v)
		for rest, first := path, true; rest != "" || first; first = false {
			for i := 0; p.kind == kindPointer && i < maxDepth; i++ {
				p, at = p.elem, *(*addr)(at)
				if at == nil { // nothing to clear, but the path is still checked
					at = p.new()
				}
			}
			f, after := p.fieldAt(rest)
			if f == nil {
				return fmt.Errorf("%v has no stored field %q", p.typ, rest)
			}
			p, at, rest = f.plan, f.in(at), after
		}
		p.move(at, p.new(), 1)
	}
	return nil
}
