package grammar

import (
	"fmt"
	"slices"
)

// A term is schemas that must all hold, with a branch picked from each of their choices, and a condition.
type term struct {
	schemas   []*schema
	condition *formula
}

// terms returns the ways to satisfy a condition and some schemas.
func (c *schemaCompiler) terms(condition *formula, schemas ...*schema) []term {
	return c.expand(term{condition: condition}, nil, schemas...)
}

// expand returns the ways to satisfy t, the open choices and more.
func (c *schemaCompiler) expand(t term, open []choice, more ...*schema) []term {
	t.schemas, open = slices.Clip(t.schemas), slices.Clip(open)
	before := len(t.schemas)
	for more = slices.Clone(more); len(more) > 0; {
		s := more[0]
		if c.spend(1 + (len(t.schemas)+len(more))/8); s == nil || slices.Contains(t.schemas, s) {
			more = more[1:]
			continue
		}
		t.schemas, open, more = append(t.schemas, s), append(open, s.choices...), slices.Concat(s.all, s.hints, more[1:])
	}
	holds := func(atom *schema) bool { c.spend(len(t.schemas) / 16); return slices.Contains(t.schemas, atom) }
	t.condition = c.given(t.condition, yes, holds)
	for _, s := range slices.Backward(t.schemas[before:]) {
		t.condition = c.and(c.given(c.conditionOf(s), yes, holds), t.condition)
	}
	if t.condition == no {
		return nil
	} else if len(open) == 0 {
		return []term{t}
	}
	var terms []term
	for _, branch := range open[0].branches {
		terms = append(terms, c.expand(t, open[1:], branch)...)
	}
	c.spend(len(terms))
	return terms
}

// types returns the types to write. Without "type", they are those that the keywords are about.
func (t term) types() typeSet {
	typed, declared, implied := false, allTypes, typeSet(0)
	for _, s := range t.schemas {
		typed, declared, implied = typed || s.typed || s.enums != nil, declared&s.types, implied|s.implied
	}
	if typed || implied == 0 {
		return declared
	}
	return implied & declared
}

// size returns the lengths, or the counts of items or members, that all schemas of t allow.
func (t term) size(limits func(*schema) counts) counts {
	size := anyCount
	for _, s := range t.schemas {
		size = size.and(limits(s))
	}
	return size
}

// name is the same for terms that assert the same. It is empty if they assert nothing.
func (t term) name() string {
	var name []byte
	for _, s := range t.schemas {
		if s.asserts {
			name = fmt.Appendf(name, "%d ", s.id)
		}
	}
	if t.condition != yes {
		name = fmt.Appendf(name, "if %d", t.condition.id)
	}
	return string(name)
}

// value is the JSON values that satisfy a condition and all of the schemas.
func (c *schemaCompiler) value(condition *formula, schemas ...*schema) *expr {
	var forms []*expr
	for _, t := range c.terms(condition, schemas...) {
		forms = append(forms, c.termValue(t))
	}
	return c.alt(forms...)
}

func (c *schemaCompiler) termValue(t term) *expr {
	name := t.name()
	switch {
	case c.inSet != nil:
		c.spend(len(c.parent) / 16)
		return c.define(fmt.Sprintf("%s in %p under %s", name, c.inSet, c.parent), func() *expr {
			// A value with no schema is a scalar if it can be, since a set cannot hold objects of free names.
			if !slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.asserts }) {
				if e := c.form(t, allTypes&^(typeArray|typeObject)); e != never {
					return e
				}
			}
			return c.form(t, t.types())
		})
	case name == "":
		return c.anyValue()
	}
	return c.define(name, func() *expr { return c.form(t, t.types()) })
}

// form is the values of t that have one of the types.
func (c *schemaCompiler) form(t term, types typeSet) *expr {
	listed := c.constants(t)
	forms := []*expr{c.constant(t, types, listed.allowed)}
	if listed.complete {
		return forms[0]
	}
	for _, word := range jsonWords {
		if types&word.kind != 0 && c.allows(t, word) {
			forms = append(forms, c.keyword(word.text))
		}
	}
	if types&typeNumber != 0 {
		forms = append(forms, c.numbers(t, types&typeNumber, listed.excluded))
	}
	if types&typeString != 0 {
		forms = append(forms, c.stringOf(t, listed.excluded))
	}
	if types&typeArray != 0 {
		forms = append(forms, c.array(c.containers(t, typeArray, listed.excluded)))
	}
	if types&typeObject != 0 {
		forms = append(forms, c.object(c.containers(t, typeObject, listed.excluded)))
	}
	return c.alt(forms...)
}

// containers returns t as it holds for arrays or for objects, without the excluded values.
func (c *schemaCompiler) containers(t term, kind typeSet, excluded []*value) term {
	t.condition = c.forType(t.condition, kind)
	for _, v := range excluded {
		if v.kind == kind && t.condition != no {
			t.condition = c.and(t.condition, c.not(c.atom(c.shapeOf(v))))
		}
	}
	return t
}
