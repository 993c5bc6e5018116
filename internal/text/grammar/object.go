package grammar

import (
	"cmp"
	"slices"
)

func memberLimits(s *schema) counts { return s.memberCount }

// object writes the named members in the order of the schema, and any others after them.
func (c *schemaCompiler) object(t term) *expr {
	if t.condition == no {
		return never
	}
	w := c.newObjectWriter(t, t.writesAnyName())
	e := w.write()
	if c.inSet != nil && w.condition != no && (len(w.names) == 0 || e == never && w.size(memberLimits).least > 0) && w.otherMember() != never {
		c.inSet.fail(`"uniqueItems" cannot be enforced for items that hold an object of free names: list its "properties"`)
	}
	if e == never && t.condition != yes && !w.anyName {
		// The listed members cannot satisfy the condition, so any that the schema allows may be added.
		return c.newObjectWriter(t, true).write()
	}
	return e
}

// writesAnyName reports whether t has members that neither a name nor a pattern describes. The
// standard allows them unless it is told otherwise, but nobody who lists properties wants them made up.
func (t term) writesAnyName() bool {
	return slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.additional != nil && s.additional.types != 0 }) ||
		!slices.ContainsFunc(t.schemas, func(s *schema) bool { return s.properties != nil || s.byPattern != nil })
}

// An objectWriter compiles the objects of a term.
type objectWriter struct {
	*schemaCompiler
	term
	layout
	anyName bool // it writes members that neither a name nor a pattern describes

	names     []string // the term's own, and then those that only its condition has
	own       int
	required  map[string]bool
	isOwn     map[string]bool
	spellings []term              // the ways to satisfy "propertyNames"
	guards    map[string]*formula // on the values of members
	lastName  map[*schema]int     // the index of the last name that an atom mentions

	count counts
	steps map[objectState][]memberStep
	rests map[objectState]*expr
	tails map[*formula]*objectWriter // nil in a tail, and in a set
	other *expr                      // a free member where no condition is left, once it is known
}

type objectState struct {
	index, members int // of the next name; so far
	condition      *formula
}

// A memberStep is a way to write a member, and what it leaves of the condition.
type memberStep struct {
	member *expr
	rest   *formula
}

func (c *schemaCompiler) newObjectWriter(t term, anyName bool) *objectWriter {
	w := &objectWriter{
		schemaCompiler: c, term: t, layout: c.layoutOf(t), anyName: anyName,
		required: map[string]bool{}, isOwn: map[string]bool{}, guards: map[string]*formula{},
		steps: map[objectState][]memberStep{},
	}
	var names, required []string
	var nameSchemas []*schema
	for _, s := range t.schemas {
		names, required = append(names, s.names...), append(required, s.required...)
		nameSchemas = append(nameSchemas, s.propertyNames)
	}
	for _, name := range append(names, required...) {
		if !w.isOwn[name] {
			w.isOwn[name], w.names = true, append(w.names, name)
		}
	}
	for _, name := range required {
		w.required[name] = true
	}
	w.own, w.spellings = len(w.names), c.terms(yes, nameSchemas...)
	c.spend(len(w.names) * len(t.schemas))
	return w
}

func (w *objectWriter) write() *expr {
	w.dropImpossibleAtoms()
	w.addNamesOf(w.condition)
	var forms []*expr
	for _, r := range w.bySize(w.condition, w.size(memberLimits), memberLimits) {
		if w.count, w.rests = r.counts, map[objectState]*expr{}; w.inSet == nil {
			w.tails = map[*formula]*objectWriter{}
		}
		f := w.pastNames(r.formula, 0)
		if w.notation.AnyOrder && w.count == anyCount && f == yes && w.inSet == nil {
			forms = append(forms, w.inAnyOrder())
		} else {
			forms = append(forms, w.rest(objectState{condition: f}))
		}
	}
	return w.then(w.open, w.alt(forms...))
}

// dropImpossibleAtoms decides at once the atoms that a required member rules out, as the tag of a union does for its
// other branches. The members before that one then need not be compared with them.
func (w *objectWriter) dropImpossibleAtoms() {
	drop := func(impossible func(atom *schema) bool) {
		failed := map[*schema]bool{}
		for _, atom := range slices.Backward(w.atoms(w.condition)) {
			failed[atom] = impossible(atom)
		}
		w.condition = w.given(w.condition, no, func(atom *schema) bool { return failed[atom] })
	}
	drop(func(atom *schema) bool {
		return slices.ContainsFunc(atom.required, func(name string) bool { return !w.writes(name, w.condition) })
	})
	for _, tagsOnly := range []bool{true, false} {
		drop(func(atom *schema) bool {
			return slices.ContainsFunc(w.names, func(name string) bool { return w.rulesOut(name, atom, tagsOnly) })
		})
	}
}

// rulesOut reports whether a member makes an atom fail whatever its value, and if so holds the member to that.
func (w *objectWriter) rulesOut(name string, atom *schema, tagsOnly bool) bool {
	w.spend(1 + len(atom.required)/16)
	if !w.required[name] && !slices.Contains(atom.required, name) {
		return false
	}
	defer w.under(name)()
	test := w.formulaOf(w.memberSchemas(name, atom)...)
	isTag := test == no || slices.ContainsFunc(w.atoms(test), func(s *schema) bool { return s.enums != nil })
	if test == yes || isTag != tagsOnly || w.value(test, w.memberSchemas(name, w.schemas...)...) != never {
		return false
	}
	// That no such value is written does not show that none exists: a format has forms that are never written.
	w.guards[name] = w.and(w.not(test), cmp.Or(w.guards[name], yes))
	return true
}

// writes reports whether a member of this name may be written, in an object that has yet to satisfy f.
func (w *objectWriter) writes(name string, f *formula) bool {
	if w.isOwn[name] || w.anyName {
		return true
	}
	describing := slices.Concat(w.schemas, w.wanted(f))
	w.spend(1 + len(describing)/4)
	return slices.ContainsFunc(describing, func(s *schema) bool {
		w.spend(len(s.required) / 16)
		return s.properties[name] != nil || slices.Contains(s.required, name) ||
			slices.ContainsFunc(s.byPattern, func(p patternProperty) bool { return w.matches(w.automata[p.pattern], name) })
	})
}

// addNamesOf puts the names that only the atoms of f have after the term's own.
func (w *objectWriter) addNamesOf(f *formula) {
	w.names, w.lastName = w.names[:w.own:w.own], map[*schema]int{}
	mentions := map[string][]*schema{}
	for _, atom := range w.atoms(f) {
		for _, name := range slices.Concat(atom.names, atom.required) {
			if w.spend(1); !w.isOwn[name] && mentions[name] == nil {
				w.names = append(w.names, name)
			}
			mentions[name] = append(mentions[name], atom)
		}
		w.lastName[atom] = -1
	}
	if w.inSet != nil {
		ranked := func(name string) rankedName { return rankedName{w.inSet, w.parent, name} }
		for _, name := range w.names {
			if w.ranks[ranked(name)] == 0 {
				w.ranks[ranked(name)] = len(w.ranks) + 1
			}
		}
		slices.SortFunc(w.names, func(x, y string) int { return cmp.Compare(w.ranks[ranked(x)], w.ranks[ranked(y)]) })
	}
	w.spend(len(w.names) / 8)
	for i, name := range w.names {
		for _, atom := range mentions[name] {
			w.lastName[atom] = i
		}
	}
}

// tail returns the writer for what follows the term's own names, where f is left of the condition. Its names are
// those of the "then" or "else" that applies, in their order.
func (w *objectWriter) tail(f *formula) *objectWriter {
	if w.tails[f] == nil {
		tail := *w
		tail.tails, tail.other, tail.steps, tail.rests = nil, nil, map[objectState][]memberStep{}, map[objectState]*expr{}
		w.spend(16)
		tail.addNamesOf(f)
		w.tails[f] = &tail
	}
	return w.tails[f]
}

// pastNames returns f with the verdict yes for the atoms that ask nothing of the members from an index on.
func (w *objectWriter) pastNames(f *formula, index int) *formula {
	return w.given(f, yes, func(atom *schema) bool {
		return w.lastName[atom] < index && atom.additional == nil && atom.byPattern == nil && atom.propertyNames == nil
	})
}

// under notes that the value of a member is being compiled, and returns the function that ends this.
func (c *schemaCompiler) under(name string) (leave func()) {
	outer := c.parent
	if c.inSet != nil {
		c.parent = name
	}
	return func() { c.parent = outer }
}

// memberSchemas returns what some schemas ask of the member of a given name.
func (c *schemaCompiler) memberSchemas(name string, of ...*schema) (schemas []*schema) {
	for _, s := range of {
		schemas = append(schemas, s.member(s.properties[name], func(pattern string) bool { return c.matches(c.automata[pattern], name) })...)
	}
	return schemas
}

// member returns what s asks of a member, given its entry in "properties" or nil, and the patterns that its name matches.
func (s *schema) member(property *schema, matches func(pattern string) bool) (schemas []*schema) {
	if property != nil {
		schemas = append(schemas, property)
	}
	for _, p := range s.byPattern {
		if matches(p.pattern) {
			schemas = append(schemas, p.schema)
		}
	}
	if schemas == nil {
		schemas = append(schemas, s.additional)
	}
	return schemas
}

// stepsAt returns the ways to write the member at an index, in an object that has yet to satisfy f.
func (w *objectWriter) stepsAt(index int, f *formula) []memberStep {
	state := objectState{index: index, condition: f}
	steps, ok := w.steps[state]
	if ok {
		return steps
	}
	name := w.names[index]
	defer w.under(name)()
	text := &value{kind: typeString, text: name}
	allowed := w.writes(name, f) && slices.ContainsFunc(w.spellings, func(t term) bool { return w.allows(t, text) })
	f = w.given(f, no, func(atom *schema) bool {
		verdict := w.evaluate(w.formulaOf(atom.propertyNames), text)
		allowed = allowed && verdict.atom == nil
		return verdict == no
	})
	if allowed && f != no {
		schemas, spelled := w.memberSchemas(name, w.schemas...), w.spelled(name, w.layout.name)
		asks := func(atom *schema) *formula { return w.formulaOf(w.memberSchemas(name, atom)...) }
		for _, o := range w.outcomes(f, cmp.Or(w.guards[name], yes), schemas, asks) {
			if rest := w.pastNames(o.rest, index+1); rest != no {
				steps = append(steps, memberStep{w.member(spelled, o.guard, schemas...), rest})
			}
		}
	}
	w.steps[state] = slices.DeleteFunc(steps, func(step memberStep) bool { return step.member == never })
	return w.steps[state]
}

// rest is the end of an object from a state on.
func (w *objectWriter) rest(at objectState) *expr {
	if w.count.most == unbounded {
		at.members = min(at.members, max(w.count.least, 1)) // higher counts are all alike
	}
	if at.condition == no || at.members > w.count.most {
		return never
	}
	if w.rests[at] == nil {
		w.spend(2)
		w.rests[at] = w.newRest(at)
	}
	return w.rests[at]
}

func (w *objectWriter) newRest(at objectState) *expr {
	if at.index == w.own && w.tails != nil {
		return w.tail(at.condition).rest(at)
	} else if at.index == len(w.names) {
		return w.freeMembers(at)
	}
	name, steps, absent := w.names[at.index], w.stepsAt(at.index, at.condition), never
	if !w.required[name] {
		f := w.given(at.condition, no, func(atom *schema) bool { return slices.Contains(atom.required, name) })
		absent = w.rest(objectState{at.index + 1, at.members, w.pastNames(f, at.index+1)})
	}
	var ways []*expr
	for _, step := range steps {
		member, after := step.member, w.rest(objectState{at.index + 1, at.members + 1, step.rest})
		if at.members > 0 {
			member = w.then(w.separator, member)
		}
		if after == absent {
			member, absent = w.optional(member), never
		}
		ways = append(ways, w.then(member, after))
	}
	if len(ways) == 1 && absent == never {
		return ways[0]
	}
	return w.alt(append(ways, absent)...)
}

// inAnyOrder is the inside of an object that has no condition left, with its optional members anywhere.
func (w *objectWriter) inAnyOrder() *expr {
	byNeed := map[bool][]*expr{}
	for i, name := range w.names[:w.own] {
		member := never
		if steps := w.stepsAt(i, yes); len(steps) > 0 {
			member = steps[0].member
		}
		byNeed[w.required[name]] = append(byNeed[w.required[name]], member)
	}
	return w.anyOrder(w.list, byNeed[true], byNeed[false], w.tail(yes).otherMember())
}
