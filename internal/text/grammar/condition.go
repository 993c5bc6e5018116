package grammar

import (
	"maps"
	"slices"
)

// The keywords that negate a schema (not, if, oneOf, contains and the dependencies) all become one formula, the
// condition of a term. The term says what may be written, and the condition filters that. A scalar is sifted as an
// automaton. An array or object is followed part by part, and its state is what is left of the condition.
//
// Where it is not certain whether a value satisfies an atom, as for a rare form of a format, the value is written
// only if the condition holds either way.

// formulaOf is true of the values that satisfy all of the schemas.
func (c *schemaCompiler) formulaOf(schemas ...*schema) *formula {
	f := yes
	for _, s := range slices.Backward(schemas) {
		if s == nil {
			continue
		}
		if s.formula == nil {
			s.formula = c.newFormula(s)
		}
		f = c.and(s.formula, f)
	}
	return f
}

func (c *schemaCompiler) newFormula(s *schema) *formula {
	if s.onlyRef != nil {
		return c.formulaOf(s.onlyRef)
	}
	f := c.and(c.formulaOf(s.all...), c.conditionOf(s))
	for _, choice := range s.choices {
		some := no
		for _, branch := range slices.Backward(choice.branches) {
			some = c.or(c.formulaOf(branch), some)
		}
		f = c.and(f, some)
	}
	switch {
	case s.types == 0:
		return no
	case s.asserts:
		return c.and(c.atom(s), f)
	}
	return f
}

// conditionOf is the part of s that picking branches and intersecting schemas leaves to be enforced.
func (c *schemaCompiler) conditionOf(s *schema) *formula {
	if s.condition != nil {
		return s.condition
	}
	f := yes
	for _, rule := range slices.Backward(s.conditionals) {
		f = c.and(c.ifElse(c.formulaOf(rule.test), c.formulaOf(rule.then), c.formulaOf(rule.otherwise)), f)
	}
	for _, choice := range s.choices {
		if choice.exclusive {
			none, one := yes, no
			for _, branch := range slices.Backward(choice.branches) {
				holds := c.formulaOf(branch)
				none, one = c.ifElse(holds, no, none), c.ifElse(holds, none, one)
			}
			f = c.and(f, one)
		}
	}
	s.condition = f
	return f
}

// forType returns what f asks of the values of some types, other than those that the enums of its atoms list.
func (c *schemaCompiler) forType(f *formula, types typeSet) *formula {
	return c.assume(f, func(atom *schema) *formula {
		switch {
		case atom.types&types == 0 || atom.enums != nil:
			return no
		case atom.types&types == types && atom.implied&types == 0:
			return yes
		}
		return nil
	})
}

// A sizedCondition is what a condition asks of the values whose size is in a range.
type sizedCondition struct {
	counts
	*formula
}

// bySize cuts a range of lengths, or of counts of items or members, at the limits that the atoms of f have.
func (c *schemaCompiler) bySize(f *formula, whole counts, limits func(*schema) counts) (ranges []sizedCondition) {
	starts := map[int]bool{whole.least: true}
	for _, atom := range c.atoms(f) {
		limit := limits(atom)
		if starts[limit.least] = true; limit.most != unbounded {
			starts[limit.most+1] = true
		}
	}
	for _, start := range slices.Sorted(maps.Keys(starts)) {
		if !whole.has(start) {
			continue
		}
		rest, last := c.given(f, no, func(atom *schema) bool { return !limits(atom).has(start) }), len(ranges)-1
		if last >= 0 && ranges[last].formula == rest {
			continue
		} else if last >= 0 {
			ranges[last].most = start - 1
		}
		ranges = append(ranges, sizedCondition{counts{start, whole.most}, rest})
	}
	return slices.DeleteFunc(ranges, func(r sizedCondition) bool { return r.formula == no })
}

// sift returns automata that together accept the texts of a that satisfy f. For an atom, meaning gives the texts that
// surely satisfy it and those that possibly do, or nil if all do.
func (c *schemaCompiler) sift(a automaton, f *formula, meaning func(*schema) (sure, possible automaton)) []automaton {
	if f == no || a.isEmpty() {
		return nil
	} else if f == yes {
		return []automaton{a}
	}
	sure, possible := meaning(f.atom)
	if sure == nil {
		return c.sift(a, f.high, meaning)
	}
	if c.intersect(a, possible).isEmpty() {
		return c.sift(a, f.low, meaning)
	}
	var parts []automaton
	if f.high != no {
		parts = c.sift(c.intersect(a, sure), f.high, meaning)
	}
	if f.low != no {
		parts = append(parts, c.sift(c.without(a, possible), f.low, meaning)...)
	}
	return parts
}

// holdsAtEnd reports whether f holds for a container that ends here, so that none of the atoms left can fail.
func (c *schemaCompiler) holdsAtEnd(f *formula) bool {
	return c.assume(f, func(*schema) *formula { return yes }) == yes
}

// An outcome is the values of one item or member that leave the same condition on the rest of their container.
type outcome struct {
	guard  *formula // on the value
	rest   *formula // on the container
	values []*value // all that the guard allows, if enums list them
}

// outcomes partitions the values of an item or member, which satisfy guard and the schemas, by what they leave of f.
// asks returns what an atom of f asks of that value.
func (c *schemaCompiler) outcomes(f, guard *formula, schemas []*schema, asks func(atom *schema) *formula) []outcome {
	found := []outcome{{guard: guard, rest: f}}
	for _, atom := range c.atoms(f) {
		test := asks(atom)
		if test == yes {
			continue
		}
		var refined []outcome
		positions := map[*formula]int{}
		for _, old := range found {
			for _, half := range c.halve(old, atom, test, schemas) {
				if i, ok := positions[half.rest]; ok {
					refined[i] = outcome{guard: c.or(refined[i].guard, half.guard), rest: half.rest}
				} else if c.spend(1); half.guard != no && half.rest != no {
					positions[half.rest], refined = len(refined), append(refined, half)
				}
			}
		}
		found = refined
	}
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(o outcome) bool { return c.value(o.guard, schemas...) == never })
	}
	return found
}

// halve splits an outcome into the values that pass an atom's test, and those that fail the atom.
func (c *schemaCompiler) halve(o outcome, atom *schema, test *formula, schemas []*schema) []outcome {
	failed := c.ifFalse(o.rest, atom)
	if failed == o.rest {
		return []outcome{o}
	}
	if o.values != nil && !slices.ContainsFunc(o.values, func(v *value) bool { return c.evaluate(test, v) != no }) {
		return []outcome{{o.guard, failed, o.values}}
	}
	passing, failing := outcome{guard: c.and(o.guard, test), rest: o.rest}, outcome{guard: c.and(o.guard, c.not(test)), rest: failed}
	if failed == no {
		return []outcome{passing}
	}
	// Without this check, n atoms that ask for different constants would make 2ⁿ outcomes.
	if c.value(passing.guard, schemas...) == never {
		return []outcome{failing}
	}
	if terms := c.terms(passing.guard, schemas...); len(terms) == 1 {
		if listed := c.constants(terms[0]); listed.complete {
			passing.values = listed.allowed
		}
	}
	return []outcome{passing, failing}
}
