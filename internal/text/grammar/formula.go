package grammar

import (
	"cmp"
	"slices"
)

// A formula is a Boolean function of atoms, as a reduced ordered binary decision diagram. An atom is a schema's own
// keywords, without the schemas that it combines. Equal formulas of one compile are the same pointer.
type formula struct {
	atom      *schema
	low, high *formula // what is left if the atom fails, and if it holds
	id        int
}

// no and yes are the constant formulas. As the verdict on an atom, nil means that it is not decided.
var no, yes = &formula{id: 0}, &formula{id: 1}

func verdict(holds bool) *formula {
	if holds {
		return yes
	}
	return no
}

// logic makes the formulas of one compile.
type logic struct {
	spendSteps func(int)
	nodes      map[formula]*formula     // by their fields but id
	results    map[[3]*formula]*formula // of ifElse and ifFalse, by their arguments
	polarities map[*formula][]*schema
}

func newLogic(spend func(int)) logic {
	return logic{spend, map[formula]*formula{}, map[[3]*formula]*formula{}, map[*formula][]*schema{}}
}

func (l *logic) node(atom *schema, low, high *formula) *formula {
	if low == high {
		return low
	}
	key := formula{atom: atom, low: low, high: high}
	if l.nodes[key] == nil {
		l.spendSteps(2)
		l.nodes[key] = &formula{atom, low, high, len(l.nodes) + 2}
	}
	return l.nodes[key]
}

func (l *logic) atom(s *schema) *formula { return l.node(s, no, yes) }

// and and or are quickest if the atoms of f come before those of g.
func (l *logic) and(f, g *formula) *formula { return l.ifElse(f, g, no) }
func (l *logic) or(f, g *formula) *formula  { return l.ifElse(f, yes, g) }
func (l *logic) not(f *formula) *formula    { return l.ifElse(f, no, yes) }

func (l *logic) implies(f, g *formula) bool { return l.ifElse(f, g, yes) == yes }

func (l *logic) ifElse(test, then, otherwise *formula) *formula {
	switch {
	case test == yes || then == otherwise:
		return then
	case test == no:
		return otherwise
	case then == yes && otherwise == no:
		return test
	}
	parts := [3]*formula{test, then, otherwise}
	if known := l.results[parts]; known != nil {
		return known
	}
	l.spendSteps(2)
	first := test.atom
	for _, part := range parts {
		if part.atom != nil && part.atom.id < first.id {
			first = part.atom
		}
	}
	low, high := parts, parts
	for i, part := range parts {
		if part.atom == first {
			low[i], high[i] = part.low, part.high
		}
	}
	l.results[parts] = l.node(first, l.ifElse(low[0], low[1], low[2]), l.ifElse(high[0], high[1], high[2]))
	return l.results[parts]
}

// assume returns what is left of f once each atom has its verdict.
func (l *logic) assume(f *formula, verdictOn func(atom *schema) *formula) *formula {
	if f.atom == nil {
		return f
	}
	known := map[*formula]*formula{}
	var visit func(*formula) *formula
	visit = func(f *formula) *formula {
		if f.atom == nil {
			return f
		}
		if known[f] == nil {
			switch l.spendSteps(1); verdictOn(f.atom) {
			case yes:
				known[f] = visit(f.high)
			case no:
				known[f] = visit(f.low)
			default:
				known[f] = l.node(f.atom, visit(f.low), visit(f.high))
			}
		}
		return known[f]
	}
	return visit(f)
}

// given gives one verdict to the atoms that match, and leaves the others undecided.
func (l *logic) given(f, outcome *formula, matches func(atom *schema) bool) *formula {
	return l.assume(f, func(atom *schema) *formula {
		if matches(atom) {
			return outcome
		}
		return nil
	})
}

// ifFalse returns what is left of f if one atom fails. Unlike given, it visits only the nodes above that atom.
func (l *logic) ifFalse(f *formula, atom *schema) *formula {
	switch {
	case f.atom == nil || f.atom.id > atom.id:
		return f
	case f.atom == atom:
		return f.low
	}
	key := [3]*formula{f, l.atom(atom)}
	if l.results[key] == nil {
		l.spendSteps(2)
		l.results[key] = l.node(f.atom, l.ifFalse(f.low, atom), l.ifFalse(f.high, atom))
	}
	return l.results[key]
}

// decisions returns the nodes of f that test an atom, in the order of their atoms.
func (l *logic) decisions(f *formula) (found []*formula) {
	if f.atom == nil {
		return nil
	}
	seen := map[*formula]bool{no: true, yes: true, f: true}
	found = append(found, f)
	for i := 0; i < len(found); i++ {
		for _, next := range []*formula{found[i].low, found[i].high} {
			if !seen[next] {
				seen[next], found = true, append(found, next)
			}
		}
	}
	l.spendSteps(1 + len(found)/4)
	slices.SortStableFunc(found, func(x, y *formula) int { return cmp.Compare(x.atom.id, y.atom.id) })
	return found
}

// atoms returns those that f depends on, in order.
func (l *logic) atoms(f *formula) (atoms []*schema) {
	for _, decision := range l.decisions(f) {
		atoms = append(atoms, decision.atom)
	}
	return slices.Compact(atoms)
}

// wanted returns the atoms that can help to satisfy f by holding, as that of a "then" can. The others, such as that
// of a "not", can help only by failing.
func (l *logic) wanted(f *formula) []*schema {
	atoms, ok := l.polarities[f]
	if !ok {
		for _, decision := range l.decisions(f) {
			if !l.implies(decision.high, decision.low) {
				atoms = append(atoms, decision.atom)
			}
		}
		atoms = slices.Compact(atoms)
		l.polarities[f] = atoms
	}
	return atoms
}

// plainlyNeeded returns the atoms that f needs to hold, as far as that shows before its first real choice.
func (l *logic) plainlyNeeded(f *formula) (atoms []*schema) {
	for f.low == no || f.high == no {
		if l.spendSteps(1); f.low == no {
			atoms, f = append(atoms, f.atom), f.high
		} else {
			f = f.low
		}
	}
	return atoms
}

// A clause is atoms that must hold and atoms that must fail.
type clause struct{ holding, failing []*schema }

// clauses returns f in disjunctive normal form.
func (l *logic) clauses(f *formula) (found []clause) {
	switch f {
	case yes:
		return []clause{{}}
	case no:
		return nil
	}
	for _, c := range l.clauses(f.high) {
		if l.spendSteps(2 + len(c.holding)/4); !l.implies(f.high, f.low) {
			c.holding = append(slices.Clip(c.holding), f.atom)
		}
		found = append(found, c)
	}
	for _, c := range l.clauses(f.low) {
		if l.spendSteps(2 + len(c.failing)/4); !l.implies(f.low, f.high) {
			c.failing = append(slices.Clip(c.failing), f.atom)
		}
		found = append(found, c)
	}
	return found
}
