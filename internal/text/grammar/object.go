package grammar

import "slices"

// object writes the named members in the order of the schema, and any others after them.
func (c *schemaCompiler) object(t term) *expr {
	names, required := t.names()
	c.spend(len(names) * len(t.schemas))
	count := anyCount
	for _, s := range t.schemas {
		count = count.and(s.memberCount)
	}
	l, spellings := c.layoutOf(t), c.nameTerms(t)
	members := make([]*expr, len(names))
	for i, name := range names {
		members[i] = never
		if slices.ContainsFunc(spellings, func(t term) bool { return c.allowsName(t, name) }) {
			members[i] = l.member(c.spelled(name, l.name), c.schemasOf(t, name)...)
		}
		if required[name] && members[i] == never {
			return never
		}
	}
	other := c.otherMember(t, l, names, spellings)
	if other != never && count.least > len(required)+1 {
		// The grammar cannot stop an unlisted name from repeating, so all such members count as one.
		at := slices.IndexFunc(t.schemas, func(s *schema) bool { return s.memberCount.least == count.least })
		t.schemas[at].source.fail(`"minProperties" cannot be enforced above %d, where names are free`, len(required)+1)
	}
	if c.notation.AnyOrder && count == anyCount {
		byNeed := map[bool][]*expr{}
		for i, name := range names {
			byNeed[required[name]] = append(byNeed[required[name]], members[i])
		}
		return c.then(l.open, c.anyOrder(l.list, byNeed[true], byNeed[false], other))
	}

	// rest[n] is the end of an object that has n members so far. Higher counts are all alike.
	highest := max(count.least, 1)
	if count.most != unbounded {
		highest = count.most + 1
	}
	rest := make([]*expr, min(highest, len(names))+1)
	for n := range rest {
		if rest[n] = never; n <= count.most {
			rest[n] = c.end(l.list, n > 0, other, max(count.least-n, 0), fewer(count.most, n))
		}
	}
	for i, name := range slices.Backward(names) {
		for n := range min(len(rest), i+1) {
			c.spend(1)
			member, after := members[i], rest[min(n+1, len(rest)-1)]
			if n > 0 {
				member = c.then(l.separator, member)
			}
			switch {
			case required[name]:
				rest[n] = c.then(member, after)
			case after == rest[n]:
				rest[n] = c.then(c.optional(member), after)
			default:
				rest[n] = c.alt(c.then(member, after), rest[n])
			}
		}
	}
	return c.then(l.open, rest[0])
}

// names returns the names under "properties", and then those that are only required.
func (t term) names() (names []string, required map[string]bool) {
	required, seen := map[string]bool{}, map[string]bool{}
	add := func(name string) {
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	for _, s := range t.schemas {
		for _, name := range s.names {
			add(name)
		}
	}
	for _, s := range t.schemas {
		for _, name := range s.required {
			required[name] = true
			add(name)
		}
	}
	return names, required
}

// schemasOf returns the schemas that hold for the member of a given name.
func (c *schemaCompiler) schemasOf(t term, name string) (schemas []*schema) {
	for _, s := range t.schemas {
		before := len(schemas)
		if property := s.properties[name]; property != nil {
			schemas = append(schemas, property)
		}
		for _, p := range s.byPattern {
			if c.matches(c.automata[p.pattern], name) {
				schemas = append(schemas, p.schema)
			}
		}
		if len(schemas) == before {
			schemas = append(schemas, s.additional)
		}
	}
	return schemas
}

// writesAnyName reports whether t has members that neither a name nor a pattern describes. The
// standard allows them unless it is told otherwise, but nobody who lists properties wants them made up.
func (t term) writesAnyName() bool {
	return slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.additional != nil && s.additional.types != 0 }) ||
		!slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.properties != nil || s.byPattern != nil })
}

// neverWrites reports whether the objects written for t all lack a member that other requires.
func (t term) neverWrites(other term) bool {
	if t.writesAnyName() || slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.byPattern != nil || s.enums != nil }) {
		return false
	}
	names, _ := t.names()
	_, required := other.names()
	for _, name := range names {
		delete(required, name)
	}
	return len(required) > 0
}

// nameTerms returns the ways to satisfy "propertyNames".
func (c *schemaCompiler) nameTerms(t term) []term {
	var schemas []*schema
	for _, s := range t.schemas {
		schemas = append(schemas, s.propertyNames)
	}
	terms := slices.DeleteFunc(c.terms(term{}, nil, schemas...), func(t term) bool { return t.declaredTypes()&typeString == 0 })
	for _, t := range terms {
		c.checkRivals(t)
	}
	return terms
}

func (c *schemaCompiler) allowsName(t term, name string) bool {
	c.spend(1 + len(t.schemas))
	text := c.canonical(&value{kind: typeString, text: name})
	return c.allowsText(t, name) && !slices.ContainsFunc(t.schemas, func(s *schema) bool {
		return slices.ContainsFunc(s.enums, func(e enum) bool { return !e.has[text] })
	})
}

// A nameClass is the names for which the same schemas hold.
type nameClass struct {
	names     automaton
	schemas   []*schema
	matched   bool // by a pattern of the schema in hand
	described bool // by a pattern of any
}

// otherMember is a member that has none of the given names.
func (c *schemaCompiler) otherMember(t term, l layout, names []string, spellings []term) *expr {
	if !t.writesAnyName() && !slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.byPattern != nil }) {
		return never
	}
	classes := []nameClass{{names: c.without(anyText, c.words(names))}}
	for _, s := range t.schemas {
		for _, p := range s.byPattern {
			var halves []nameClass
			for _, class := range classes {
				halves = append(halves,
					nameClass{c.intersect(class.names, c.automata[p.pattern]), append(slices.Clip(class.schemas), p.schema), true, true},
					nameClass{c.without(class.names, c.automata[p.pattern]), class.schemas, class.matched, class.described})
			}
			classes = slices.DeleteFunc(halves, func(class nameClass) bool { return class.names.isEmpty() })
		}
		for i, class := range classes {
			if classes[i].matched = false; !class.matched {
				classes[i].schemas = append(slices.Clip(class.schemas), s.additional)
			}
		}
	}

	var members []*expr
	for _, class := range classes {
		if class.described || t.writesAnyName() {
			for _, spelling := range spellings {
				members = append(members, l.member(c.nameIn(class, spelling, l.name, len(names) == 0 && len(classes) == 1), class.schemas...))
			}
		}
	}
	return c.alt(members...)
}

// nameIn is the names of a class that satisfy t. The class may be known to hold every name.
func (c *schemaCompiler) nameIn(class nameClass, t term, spell spelling, isEveryName bool) *expr {
	if values, ok := c.constants(t); ok {
		var names []string
		for _, v := range values {
			if v.kind == typeString && c.allowsText(t, v.text) && c.matches(class.names, v.text) {
				names = append(names, v.text)
			}
		}
		return c.choice(names, spell)
	}
	if isEveryName && c.notation.Value.Open == "" {
		return c.text(t) // which shares its masks with other strings
	}
	length, patterns := t.textRule()
	return c.machine(c.intersect(class.names, c.matching(patterns)), spell, length.least, length.most)
}
