package grammar

import (
	"maps"
	"slices"
)

// A free member is one whose name the schema does not list. Such a name may repeat, and a JSON parser then keeps the
// last member. So only the last free member can be relied on to make an atom fail.

// freeMembers is the end of an object whose named members are all written or left out.
func (w *objectWriter) freeMembers(at objectState) *expr {
	begun, least, most := at.members > 0, max(w.count.least-at.members, 0), fewer(w.count.most, at.members)
	if w.inSet != nil {
		// Free members could come in any order, and equal items would not read alike.
		if !w.holdsAtEnd(at.condition) {
			return never
		}
		return w.end(w.list, begun, never, least, most)
	}
	var ways []*expr
	for _, c := range w.clauses(at.condition) {
		var other *expr
		if at.condition == yes {
			other = w.otherMember()
		} else {
			other = w.freeMember(clause{holding: c.holding})
		}
		if len(c.failing) == 0 && least <= 1 {
			ways = append(ways, w.end(w.list, begun, other, least, most))
			continue
		}
		decisive := other
		if len(c.failing) > 0 {
			decisive = w.freeMember(c)
		}
		members := never
		if least > 1 {
			members = w.differentNames(decisive, other, least, most)
		} else if most > 0 {
			members = w.then(w.repeat(w.then(other, w.separator), 0, fewer(most, 1)), decisive)
		}
		if begun {
			members = w.then(w.separator, members)
		}
		ways = append(ways, w.then(members, w.close))
	}
	return w.alt(ways...)
}

// differentNames is from least to most free members, of which no two have the same name.
func (w *objectWriter) differentNames(first, other *expr, least, most int) *expr {
	if first == never || other == never {
		return never
	}
	if other.draft || slices.Contains(w.schemas, w.outermost) {
		at := w.root
		for _, s := range slices.Concat(w.atoms(w.condition), w.schemas) {
			if s.memberCount.least == w.count.least || s.memberCount.most == w.count.least-1 {
				at = s.source
			}
		}
		at.fail(`"minProperties" cannot count free names whose values are recursive, or that are not written as JSON`)
	}
	reader := itemReader{quote: w.notation.Quote, byName: true}
	if !w.hasValues(reader, other, least) {
		return never
	}
	return w.distinct(reader, []*expr{first, other}, least, most)
}

// otherMember is a free member of an object that has no condition left.
func (w *objectWriter) otherMember() *expr {
	if w.other == nil {
		w.other = w.freeMember(clause{})
	}
	return w.other
}

// A nameClass is the names that match the same patterns.
type nameClass struct {
	names    automaton
	patterns map[string]bool
}

func (class nameClass) asks(of ...*schema) (schemas []*schema) {
	for _, s := range of {
		schemas = append(schemas, s.member(nil, func(pattern string) bool { return class.patterns[pattern] })...)
	}
	return schemas
}

// freeMember is a member that has none of the writer's names, and that passes and fails the atoms as c says.
func (w *objectWriter) freeMember(c clause) *expr {
	describing := patternsOf(slices.Concat(w.schemas, c.holding))
	if !w.anyName && len(describing) == 0 {
		return never
	}
	classes := w.nameClasses(w.names, patternsOf(slices.Concat(w.schemas, c.holding, c.failing)))
	var members []*expr
	for _, class := range classes {
		if !w.anyName && !slices.ContainsFunc(describing, func(pattern string) bool { return class.patterns[pattern] }) {
			continue
		}
		// add writes the members that fail each of the atoms, by their name or by their value.
		var add func(failing []*schema, onName, onValue *formula)
		add = func(failing []*schema, onName, onValue *formula) {
			switch w.spend(1); {
			case onName == no || onValue == no:
			case len(failing) > 0:
				add(failing[1:], w.and(onName, w.not(w.formulaOf(failing[0].propertyNames))), onValue)
				add(failing[1:], onName, w.and(onValue, w.not(w.formulaOf(class.asks(failing[0])...))))
			default:
				for _, t := range w.spellings {
					t.condition = w.and(t.condition, onName)
					name := w.nameIn(class, t, len(w.names) == 0 && len(classes) == 1)
					members = append(members, w.member(name, onValue, class.asks(w.schemas...)...))
				}
			}
		}
		onName := yes
		for _, atom := range c.holding {
			onName = w.and(onName, w.formulaOf(atom.propertyNames))
		}
		add(c.failing, onName, w.formulaOf(class.asks(c.holding...)...))
	}
	return w.alt(members...)
}

func patternsOf(schemas []*schema) (patterns []string) {
	for _, s := range schemas {
		for _, p := range s.byPattern {
			patterns = append(patterns, p.pattern)
		}
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

func (c *schemaCompiler) nameClasses(taken, patterns []string) []nameClass {
	classes := []nameClass{{c.without(anyText, c.words(taken)), map[string]bool{}}}
	for _, pattern := range patterns {
		var halves []nameClass
		for _, class := range classes {
			matched := maps.Clone(class.patterns)
			matched[pattern] = true
			halves = append(halves,
				nameClass{c.intersect(class.names, c.automata[pattern]), matched},
				nameClass{c.without(class.names, c.automata[pattern]), class.patterns})
		}
		classes = slices.DeleteFunc(halves, func(class nameClass) bool { return class.names.isEmpty() })
	}
	return classes
}

// nameIn is the names of a class that satisfy t. The class may be known to hold every name.
func (w *objectWriter) nameIn(class nameClass, t term, isEveryName bool) *expr {
	if slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.types&typeString == 0 }) {
		return never
	}
	spell, listed := w.layout.name, w.constants(t)
	constants := w.choice(slices.DeleteFunc(textsIn(listed.allowed), func(name string) bool { return !w.matches(class.names, name) }), spell)
	switch {
	case listed.complete:
		return constants
	case isEveryName && w.notation.Value.Open == "":
		return w.alt(constants, w.text(t, listed.excluded)) // which shares its masks with other strings
	}
	return w.alt(constants, w.texts(t, class.names, listed.excluded, func(a automaton, length counts) *expr {
		return w.machine(a, spell, length.least, length.most)
	}))
}
