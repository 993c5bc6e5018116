package grammar

import (
	"slices"
	"unicode/utf8"
)

var jsonWords = []*value{{kind: typeNull, text: "null"}, {kind: typeBoolean, text: "true"}, {kind: typeBoolean, text: "false"}}

// listedValues are the values in the enums of a term and of its condition. They are judged one by one.
type listedValues struct {
	allowed  []*value // the scalars that satisfy the term, and all arrays and objects
	excluded []*value // from the term's other values: the scalars that do not, and all arrays and objects
	complete bool     // the term has no other values
}

func (c *schemaCompiler) constants(t term) (listed listedValues) {
	var values []*value
	holding := slices.Concat(t.schemas, c.plainlyNeeded(t.condition))
	if i := slices.IndexFunc(holding, func(s *schema) bool { return s.enums != nil }); i >= 0 {
		values, listed.complete = holding[i].enums[0].values, true
	} else {
		for _, atom := range c.atoms(t.condition) {
			if atom.enums != nil {
				values = append(values, atom.enums[0].values...)
			}
		}
	}
	for _, v := range values {
		container := v.kind&(typeArray|typeObject) != 0
		allowed := container || c.allows(t, v)
		if allowed {
			listed.allowed = append(listed.allowed, v)
		}
		if container || !allowed {
			listed.excluded = append(listed.excluded, v)
		}
	}
	return listed
}

// allows reports whether a scalar surely satisfies t.
func (c *schemaCompiler) allows(t term, v *value) bool {
	return !slices.ContainsFunc(t.schemas, func(s *schema) bool { return c.judge(s, v) != yes }) && c.evaluate(t.condition, v) == yes
}

// evaluate returns yes or no if it is certain whether a scalar satisfies f.
func (c *schemaCompiler) evaluate(f *formula, v *value) *formula {
	return c.assume(f, func(atom *schema) *formula { return c.judge(atom, v) })
}

// judge returns the verdict of a schema's own keywords on a value. Only a scalar's can be yes.
func (c *schemaCompiler) judge(s *schema, v *value) *formula {
	c.spend(1)
	if s.types&v.kind == 0 || slices.ContainsFunc(s.enums, func(e enum) bool { return !e.has[c.canonical(v)] }) {
		return no
	}
	switch v.kind {
	case typeNumber:
		if s.types&typeFraction != 0 && s.implied&typeNumber == 0 {
			return yes
		}
		n := v.number()
		return verdict((n.IsInt() || s.types&typeFraction != 0) && c.allowsNumber(s.number, n))
	case typeString:
		if c.spend(len(v.text) / 256); !s.length.has(utf8.RuneCountInString(v.text)) {
			return no
		}
		found := yes
		for _, pattern := range s.patterns {
			if !c.matches(c.automata[pattern], v.text) {
				if found = nil; !c.matches(c.widest(pattern), v.text) {
					return no
				}
			}
		}
		return found
	case typeArray, typeObject:
		return nil
	}
	return yes
}

// constant is those of the allowed values of t that have one of the types.
func (c *schemaCompiler) constant(t term, types typeSet, allowed []*value) *expr {
	var texts, numbers []string
	var forms []*expr
	for _, v := range allowed {
		switch v.kind & types {
		case typeNull, typeBoolean:
			forms = append(forms, c.keyword(v.text))
		case typeNumber, typeInteger:
			if c.inSet != nil {
				numbers = append(numbers, decimal(v.number())) // since items are compared without exponents
			} else {
				numbers = append(numbers, v.text)
			}
		case typeString:
			texts = append(texts, v.text)
		case typeArray:
			forms = append(forms, c.array(c.just(t, v)))
		case typeObject:
			forms = append(forms, c.object(c.just(t, v)))
		}
	}
	if len(texts) > 0 {
		forms = append(forms, c.stringsOf(t, texts))
	}
	return c.alt(append(forms, c.choice(numbers, c.utf8))...)
}

// keyword is null, true or false. In a set it has one spelling, so that equal items read alike.
func (c *schemaCompiler) keyword(text string) *expr {
	if c.inSet != nil {
		return c.literal(text)
	}
	return c.word(text)
}

// just narrows t to one array or object.
func (c *schemaCompiler) just(t term, v *value) term {
	items := map[string]bool{}
	for _, item := range v.items {
		items[c.canonical(item)] = true
	}
	verdictOn := func(s *schema) *formula {
		if s.unique {
			return verdict(len(items) == len(v.items))
		}
		return c.judge(s, v)
	}
	if slices.ContainsFunc(t.schemas, func(s *schema) bool { return verdictOn(s) == no }) {
		return term{condition: no}
	}
	schemas := slices.DeleteFunc(slices.Clone(t.schemas), func(s *schema) bool { return s.unique })
	return term{append(schemas, c.shapeOf(v)), c.assume(t.condition, verdictOn)}
}

// shapeOf returns a schema for just one array or object, whose parts are constants in turn.
func (c *schemaCompiler) shapeOf(v *value) *schema {
	if s := c.shapes[v]; s != nil {
		return s
	}
	only := func(part *value) *schema {
		s := c.ofTypes(allTypes)
		s.enums = []enum{c.newEnum(part)}
		return s
	}
	s := c.ofTypes(v.kind)
	c.shapes[v], s.implied = s, v.kind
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
