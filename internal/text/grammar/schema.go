package grammar

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// A term is schemas that must all hold, with a branch picked from each of their choices.
type term struct {
	schemas []*schema
	rivals  []rival // the other branches of each oneOf
}

type rival struct {
	*schema
	oneOf *value
}

// terms returns the ways to satisfy both t and more.
func (c *schemaCompiler) terms(t term, open []choice, more ...*schema) []term {
	t.schemas, open = slices.Clip(t.schemas), slices.Clip(open)
	for more = slices.Clone(more); len(more) > 0; {
		s := more[0]
		if c.spend(1 + (len(t.schemas)+len(more))/8); s == nil || slices.Contains(t.schemas, s) {
			more = more[1:]
			continue
		}
		t.schemas, open, more = append(t.schemas, s), append(open, s.choices...), slices.Concat(s.all, more[1:])
	}
	if len(open) == 0 {
		return []term{t}
	}
	var terms []term
	for _, branch := range open[0].branches {
		picked := term{t.schemas, slices.Clip(t.rivals)}
		if oneOf := open[0].oneOf; oneOf != nil {
			c.spend(len(t.rivals) + len(open[0].branches))
			for _, other := range open[0].branches {
				if other != branch {
					picked.rivals = append(picked.rivals, rival{other, oneOf})
				}
			}
		}
		terms = append(terms, c.terms(picked, open[1:], branch)...)
	}
	c.spend(len(terms))
	return terms
}

// types returns the types to write. Without "type", they are those that the keywords are about.
func (t term) types() typeSet {
	typed, implied := false, typeSet(0)
	for _, s := range t.schemas {
		typed, implied = typed || s.typed || s.enums != nil, implied|s.implied
	}
	if typed || implied == 0 {
		return t.declaredTypes()
	}
	return implied & t.declaredTypes()
}

// value is the JSON values that satisfy all of the schemas.
func (c *schemaCompiler) value(schemas ...*schema) *expr {
	var forms []*expr
	for _, t := range c.terms(term{}, nil, schemas...) {
		form := c.termValue(t)
		if form != never {
			c.checkRivals(t)
		}
		forms = append(forms, form)
	}
	return c.alt(forms...)
}

// checkRivals refuses a oneOf if a value written for one branch might satisfy another too.
func (c *schemaCompiler) checkRivals(t term) {
	for _, r := range t.rivals {
		name := fmt.Sprintf("%s, not %d", t.name(), r.id)
		if c.defined[name] != nil {
			continue
		}
		c.define(name, func() *expr {
			for _, both := range c.terms(term{schemas: t.schemas}, nil, r.schema) {
				types := t.types()
				if t.neverWrites(both) {
					types &^= typeObject
				}
				if c.form(both, types&both.declaredTypes()) != never {
					r.oneOf.fail(`a value may satisfy two branches, so "oneOf" cannot be enforced: use "anyOf", or give each branch a required constant`)
				}
			}
			return never
		})
	}
}

func (t term) declaredTypes() typeSet {
	types := allTypes
	for _, s := range t.schemas {
		types &= s.types
	}
	return types
}

// name is the same for terms that assert the same. It is empty if they assert nothing.
func (t term) name() string {
	var name []byte
	for _, s := range t.schemas {
		if s.asserts {
			name = fmt.Appendf(name, "%d ", s.id)
		}
	}
	return string(name)
}

func (c *schemaCompiler) termValue(t term) *expr {
	if t.name() == "" {
		return c.anyValue()
	}
	return c.define(t.name(), func() *expr { return c.form(t, t.types()) })
}

// form is the values of t that have one of the types.
func (c *schemaCompiler) form(t term, types typeSet) *expr {
	if values, ok := c.constants(t); ok {
		return c.constant(t, types, values)
	}
	var forms []*expr
	if types&typeNull != 0 {
		forms = append(forms, c.word("null"))
	}
	if types&typeBoolean != 0 {
		forms = append(forms, c.word("true"), c.word("false"))
	}
	if types&typeNumber != 0 {
		forms = append(forms, c.number(t.numberRule(), types&typeFraction == 0))
	}
	if types&typeString != 0 {
		forms = append(forms, c.stringOf(t))
	}
	if types&typeArray != 0 {
		forms = append(forms, c.array(t))
	}
	if types&typeObject != 0 {
		forms = append(forms, c.object(t))
	}
	return c.alt(forms...)
}

// constants returns the values that are in every enum of t, if it has any.
func (c *schemaCompiler) constants(t term) (values []*value, ok bool) {
	for _, s := range t.schemas {
		for _, e := range s.enums {
			if !ok {
				values, ok = slices.Clone(e.values), true
			} else {
				values = slices.DeleteFunc(values, func(v *value) bool { return !e.has[c.canonical(v)] })
			}
			c.spend(len(values))
		}
	}
	return values, ok
}

// constant is those of the values that satisfy the other keywords of t.
func (c *schemaCompiler) constant(t term, types typeSet, values []*value) *expr {
	var texts, scalars []string
	var forms []*expr
	for _, v := range values {
		switch c.spend(len(t.schemas)); v.kind & types {
		case typeNull, typeBoolean:
			forms = append(forms, c.word(v.text))
		case typeNumber, typeInteger:
			if n := v.number(); (n.IsInt() || types&typeFraction != 0) && c.allowsNumber(t.numberRule(), n) {
				scalars = append(scalars, v.text)
			}
		case typeString:
			if c.allowsText(t, v.text) {
				texts = append(texts, v.text)
			}
		case typeArray:
			forms = append(forms, c.array(term{schemas: append(slices.Clip(t.schemas), c.shapeOf(v))}))
		case typeObject:
			forms = append(forms, c.object(term{schemas: append(slices.Clip(t.schemas), c.shapeOf(v))}))
		}
	}
	return c.alt(append(forms, c.choice(scalars, c.utf8), c.stringsOf(t, texts))...)
}

// shapeOf returns a schema for just one array or object, whose parts are constants in turn.
func (c *schemaCompiler) shapeOf(v *value) *schema {
	only := func(part *value) *schema {
		s := c.ofTypes(allTypes)
		s.enums = []enum{c.newEnum(part)}
		return s
	}
	s := c.newSchema(v)
	s.itemCount = counts{len(v.items), len(v.items)}
	for _, item := range v.items {
		s.prefix = append(s.prefix, only(item))
	}
	s.names, s.required, s.properties, s.additional = v.keys, v.keys, map[string]*schema{}, c.ofTypes(0)
	for _, key := range v.keys {
		s.properties[key] = only(v.fields[key])
	}
	return s
}

func (t term) numberRule() (rule numberRule) {
	for _, s := range t.schemas {
		rule.bounds, rule.divisors = append(rule.bounds, s.number.bounds...), append(rule.divisors, s.number.divisors...)
	}
	return rule
}

func (t term) textRule() (length counts, patterns []string) {
	length = anyCount
	for _, s := range t.schemas {
		length, patterns = length.and(s.length), append(patterns, s.patterns...)
	}
	return length, patterns
}

// text is the inside of a string.
func (c *schemaCompiler) text(t term) *expr {
	length, patterns := t.textRule()
	if len(patterns) == 0 {
		return c.repeat(c.jsonChar(anyChar), length.least, length.most)
	}
	name := fmt.Sprintf("text %v %q", length, patterns)
	c.spend(len(name) / 16)
	return c.once(name, func() *expr { return c.machine(c.matching(patterns), c.jsonChar, length.least, length.most) })
}

func (c *schemaCompiler) matching(patterns []string) automaton {
	if len(patterns) == 0 {
		return anyText
	}
	a := c.automata[patterns[0]]
	for _, pattern := range patterns[1:] {
		a = c.intersect(a, c.automata[pattern])
	}
	return a
}

func (c *schemaCompiler) allowsText(t term, text string) bool {
	length, patterns := t.textRule()
	n := utf8.RuneCountInString(text)
	return length.least <= n && n <= length.most &&
		!slices.ContainsFunc(patterns, func(pattern string) bool { return !c.matches(c.automata[pattern], text) })
}

func (c *schemaCompiler) array(t term) *expr {
	count, fixed := anyCount, 0
	for _, s := range t.schemas {
		count, fixed = count.and(s.itemCount), max(fixed, len(s.prefix))
	}
	if count.least > count.most {
		return never
	}
	item := func(i int) *expr {
		var schemas []*schema
		for _, s := range t.schemas {
			if i < len(s.prefix) {
				schemas = append(schemas, s.prefix[i])
			} else {
				schemas = append(schemas, s.items)
			}
		}
		return c.value(schemas...)
	}
	fixed = min(fixed, count.most)
	rest := c.listEnd(fixed > 0, item(fixed), max(count.least-fixed, 0), fewer(count.most, fixed), "]")
	for i := fixed - 1; i >= 0; i-- {
		if rest = c.then(item(i), rest); i > 0 {
			rest = c.afterComma(rest)
		}
		if i >= count.least {
			rest = c.alt(rest, c.listEnd(i > 0, never, 0, 0, "]"))
		}
	}
	return c.seq(c.literal("["), c.gap(), rest)
}
