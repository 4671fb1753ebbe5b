package state

import (
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
)

// Change is what one node did to the state.
type Change struct {
	Node  string
	Delta []byte
}

// Merge joins changes that were all made from base, in the order given, into one delta. Two that
// changed one value give a [*ConflictError], unless a tag or a rule settles it.
func (c *Codec[T]) Merge(base *T, changes []Change, rules []Rule) ([]byte, error) {
	merged, err := c.plan.merge(addr(base), changes, rules, false)
	if err != nil {
		return nil, err
	}
	return c.Diff(base, (*T)(merged))
}

// Rebase takes an update and a delta that were both made from base, and returns the delta as it
// applies after the update. Where the two cannot be merged, the update wins.
func (c *Codec[T]) Rebase(base *T, update, delta []byte, rules []Rule) ([]byte, error) {
	merged, err := c.plan.merge(addr(base), []Change{{Delta: update}, {Delta: delta}}, rules, true)
	if err != nil {
		return nil, err
	}
	updated, err := c.plan.edited(addr(base), update)
	if err != nil {
		return nil, err
	}
	return c.Diff((*T)(updated), (*T)(merged))
}

// edited returns base with a delta applied. The two share all that the delta leaves alone.
func (p *plan) edited(base addr, delta []byte) (addr, error) {
	v, d := p.shallow(base), decoder{borrowed: true}
	return v, d.applyAll(p, v, delta)
}

func (p *plan) merge(base addr, changes []Change, rules []Rule, firstWins bool) (addr, error) {
	tree, err := p.ruleTree(rules)
	if err != nil {
		return nil, err
	}
	merged, m, top := p.clone(base), merger{firstWins: firstWins}, &claim{}
	for _, change := range changes {
		v, err := p.edited(base, change.Delta)
		if err != nil {
			return nil, err
		}
		if p.equal(base, v) {
			continue
		}
		m.node = change.Node
		m.merge(p, sides{merged, base, v}, top, tree, "")
		if conflict := m.conflict; conflict != nil {
			conflict.Field = m.path()
			return nil, conflict
		}
		if m.err != nil {
			return nil, fmt.Errorf("merging %s from node %q: %w", subject(m.path()), m.node, m.err)
		}
	}
	return merged, nil
}

// sides are one place in the result so far, in the base, and in the next node's state.
type sides struct{ merged, base, next addr }

// A claim records who has changed a place in the state, and the places inside it.
type claim struct {
	taken bool
	node  string // the first to change it
	whole bool   // node replaced it, so no part of it can be merged
	parts map[any]*claim

	// For a list tagged "append".
	edited bool
	editor string
	tail   int // how many elements have been appended
}

func (c *claim) part(key any) *claim {
	if c.parts == nil {
		c.parts = map[any]*claim{}
	}
	if c.parts[key] == nil {
		c.parts[key] = &claim{}
	}
	return c.parts[key]
}

type merger struct {
	fault
	node      string
	firstWins bool
	lastWins  bool
	conflict  *ConflictError
}

func (m *merger) clash(other string) {
	if !m.firstWins {
		m.conflict = &ConflictError{Nodes: [2]string{other, m.node}}
		m.failf("conflict")
	}
}

// take claims a whole value for the current node, unless another has touched it.
func (m *merger) take(c *claim) bool {
	if c.taken && !m.lastWins {
		m.clash(c.node)
		return false
	}
	c.taken, c.node, c.whole = true, m.node, true
	return true
}

// merge folds in the next node's value of a place that it has changed.
func (m *merger) merge(p *plan, s sides, c *claim, rules *ruleTree, tag string) {
	ruled := rules != nil && rules.rule != nil
	if !ruled && tag != tagAppend && (tag != tagSum || p.kind == kindMap) && !p.divisible(s) || c.whole {
		if m.take(c) {
			p.move(s.merged, p.clone(s.next), 1)
		}
		return
	}
	first := !c.taken
	if first {
		c.taken, c.node = true, m.node
	}
	var err error
	switch {
	case first && (ruled || p.kind.numeric()):
		p.move(s.merged, p.clone(s.next), 1)
	case ruled:
		err = m.applyRule(p, s, rules.rule)
	case tag == tagAppend:
		m.appendTail(p, s, c)
	case p.kind.numeric():
		err = sum(p.value(s.merged), p.value(s.base), p.value(s.next))
	default:
		m.mergeParts(p, s, c, rules, tag)
	}
	if err != nil && !m.firstWins {
		m.failf("%w", err)
	}
}

// divisible reports whether the next node's change to a value is a change to its parts.
func (p *plan) divisible(s sides) bool {
	switch p.kind {
	case kindStruct:
		return true
	case kindMap:
		return *(*addr)(s.next) != nil
	case kindPointer:
		base, next := *(*addr)(s.base), *(*addr)(s.next)
		return next != nil && (base != nil || p.elem.divisible(sides{base: p.elem.new(), next: next}))
	case kindAny:
		_, wasMap := (*(*any)(s.base)).(map[string]any)
		next, _ := (*(*any)(s.next)).(map[string]any)
		return next != nil && (wasMap || *(*any)(s.base) == nil)
	}
	return false
}

func (m *merger) mergeParts(p *plan, s sides, c *claim, rules *ruleTree, tag string) {
	switch p.kind {
	case kindStruct:
		for i := range p.fields {
			f := &p.fields[i]
			if f.equal(f.in(s.base), f.in(s.next)) {
				continue
			}
			m.merge(f.plan, sides{f.in(s.merged), f.in(s.base), f.in(s.next)}, c.part(f), rules.at(f), f.tag)
			if m.inField(f.goName) {
				return
			}
		}
	case kindPointer:
		if *(*addr)(s.merged) == nil {
			*(*addr)(s.merged) = p.elem.new()
		}
		target := sides{*(*addr)(s.merged), *(*addr)(s.base), *(*addr)(s.next)}
		if target.base == nil {
			target.base = p.elem.new()
		}
		m.merge(p.elem, target, c.part(nil), rules, tag)
	case kindAny:
		merged, _ := (*(*any)(s.merged)).(map[string]any)
		base, _ := (*(*any)(s.base)).(map[string]any)
		next, _ := (*(*any)(s.next)).(map[string]any)
		m.mergeKeys(p.dynamic[dynamicMap], sides{addr(&merged), addr(&base), addr(&next)}, c, tag)
		*(*any)(s.merged) = merged
	case kindMap:
		m.mergeKeys(p, s, c, tag)
	}
}

func (m *merger) mergeKeys(p *plan, s sides, c *claim, tag string) {
	merged := p.value(s.merged)
	if merged.IsNil() {
		merged.Set(reflect.MakeMap(p.typ))
	}
	// Keys are taken in order, so that the same changes always report the same conflict.
	type entry struct {
		encoded        string
		key, old, next addr
	}
	var entries []entry
	p.maps.changes(s.base, s.next, func(key, old, next addr) bool {
		encoded, _ := p.key.encode(key) // it has been stored before
		e := entry{encoded: string(encoded), key: p.key.shallow(key), old: p.elem.new()}
		if old != nil {
			p.elem.move(e.old, old, 1)
		}
		if next != nil {
			e.next = p.elem.shallow(next)
		}
		entries = append(entries, e)
		return true
	})
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.encoded, b.encoded) })
	for _, e := range entries {
		key, part := p.key.value(e.key), c.part(e.encoded)
		switch {
		case e.next == nil:
			if m.take(part) {
				merged.SetMapIndex(key, reflect.Value{})
			}
		case part.whole && !m.lastWins:
			m.clash(part.node)
		default:
			elem := p.elem.new()
			lookup(merged, key, p.elem.value(elem))
			m.merge(p.elem, sides{elem, e.old, e.next}, part, nil, tag)
			merged.SetMapIndex(key, p.elem.value(elem))
		}
		if m.inKey([]byte(e.encoded)) {
			return
		}
	}
}

func (m *merger) applyRule(p *plan, s sides, rule *Rule) error {
	result := s.merged
	if m.firstWins {
		result = p.clone(result) // a rule that fails may have edited its argument
	}
	if err := guard(func() error { return rule.merge(p.clone(s.base), result, p.clone(s.next)) }); err != nil {
		return err
	}
	if m.firstWins {
		p.move(s.merged, result, 1)
	}
	return nil
}

// appendTail keeps a list as the base's elements, which one node may edit, and then every node's tail.
func (m *merger) appendTail(p *plan, s sides, c *claim) {
	base, next := p.elements(s.base), p.elements(s.next)
	hunks, tail := p.elem.align(nil, base, next), 0
	if n := len(hunks); n > 0 && hunks[n-1].at+hunks[n-1].del == base.len {
		tail = max(0, hunks[n-1].ins-hunks[n-1].del)
	}
	head := next.len - tail
	if edits := len(hunks) > 0 && hunks[0].at < base.len; edits && c.edited {
		m.clash(c.editor)
	} else if edits || next.len == 0 && c.tail == 0 {
		c.edited, c.editor = edits, m.node
		merged := p.elements(s.merged)
		p.move(s.merged, p.clone(addr(&sliceHeader{next.data, head, head})), 1)
		p.extend(s.merged, merged, merged.len-c.tail, merged.len)
	}
	if tail > 0 {
		p.extend(s.merged, next, head, next.len)
		merged := p.elements(s.merged)
		p.elem.detach(p.elem.index(merged.data, merged.len-tail), p.elem.size, tail)
		c.tail += tail
	}
}

// sum adds next's difference from base to total.
func sum(total, base, next reflect.Value) error {
	if total.CanFloat() {
		total.SetFloat(total.Float() + (next.Float() - base.Float()))
		return nil
	}
	n := bigOf(total)
	n.Add(n, bigOf(next)).Sub(n, bigOf(base))
	switch {
	case total.CanInt() && n.IsInt64() && !total.OverflowInt(n.Int64()):
		total.SetInt(n.Int64())
	case total.CanUint() && n.IsUint64() && !total.OverflowUint(n.Uint64()):
		total.SetUint(n.Uint64())
	default:
		return errors.New("the sum " + n.String() + " overflows " + total.Type().String())
	}
	return nil
}

func bigOf(integer reflect.Value) *big.Int {
	if integer.CanInt() {
		return big.NewInt(integer.Int())
	}
	return new(big.Int).SetUint64(integer.Uint())
}
