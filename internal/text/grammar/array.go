package grammar

import "slices"

// maxCounted bounds "maxItems" where items decide a condition, since each count then has states of its own.
const maxCounted = 1000

func itemLimits(s *schema) counts { return s.itemCount }
func isUnique(s *schema) bool     { return s.unique }

func (s *schema) item(i int) *schema {
	if i < len(s.prefix) {
		return s.prefix[i]
	}
	return s.items
}

func itemsAt(schemas []*schema, i int) (items []*schema) {
	for _, s := range schemas {
		items = append(items, s.item(i))
	}
	return items
}

func (c *schemaCompiler) array(t term) *expr {
	var forms []*expr
	for _, r := range c.bySize(t.condition, t.size(itemLimits), itemLimits) {
		w := &arrayWriter{schemaCompiler: c, list: c.bracketed("[", "]"), schemas: t.schemas, count: r.counts, rests: map[arrayState]*expr{}}
		forms = append(forms, w.write(w.pastItems(r.formula, 0)))
	}
	return c.seq(c.literal("["), c.gap(), c.alt(forms...))
}

// An arrayWriter compiles the arrays of a term whose count of items is in one range.
type arrayWriter struct {
	*schemaCompiler
	list
	schemas []*schema
	count   counts
	fixed   int // items from this index on have the same schemas
	rests   map[arrayState]*expr
}

type arrayState struct {
	index     int
	condition *formula
}

// write is the inside of the arrays that satisfy f.
func (w *arrayWriter) write(f *formula) *expr {
	all := slices.Concat(w.schemas, w.atoms(f))
	for _, s := range all {
		w.fixed = max(w.fixed, len(s.prefix))
	}
	unique, ifDistinct := slices.IndexFunc(all, isUnique), w.given(f, yes, isUnique)
	switch {
	case unique < 0 || w.count.most <= 1:
		return w.rest(0, ifDistinct)
	case unique < len(w.schemas):
		return w.set(all[unique].source, ifDistinct)
	}
	// No grammar here can ask for a repeated item, so the arrays that need one are left out.
	ifRepeated := w.given(f, no, isUnique)
	eitherWay := w.and(ifDistinct, ifRepeated)
	e := w.rest(0, eitherWay)
	if eitherWay != ifDistinct {
		e = w.alt(e, w.set(all[unique].source, ifDistinct))
	}
	if e == never && w.rest(0, ifRepeated) != never {
		all[unique].source.fail(`"uniqueItems" cannot be enforced where "not", "if" or "oneOf" needs an item to repeat`)
	}
	return e
}

// pastItems returns f with the verdict yes for the atoms that ask nothing of the items from an index on.
func (w *arrayWriter) pastItems(f *formula, index int) *formula {
	return w.given(f, yes, func(atom *schema) bool { return atom.items == nil && len(atom.prefix) <= index && !atom.unique })
}

func (w *arrayWriter) outcomesAt(index int, f *formula) []outcome {
	return w.outcomes(f, yes, itemsAt(w.schemas, index), func(atom *schema) *formula { return w.formulaOf(atom.item(index)) })
}

// rest is the end of an array that has index items so far, and that has yet to satisfy f.
func (w *arrayWriter) rest(index int, f *formula) *expr {
	if f = w.pastItems(f, index); f == no {
		return never
	}
	// From this index on, the count makes no difference.
	steady := unbounded
	if w.count.most == unbounded {
		steady = max(w.fixed, w.count.least, 1)
	}
	state := arrayState{min(index, steady), f}
	if w.rests[state] == nil {
		w.spend(4)
		w.rests[state] = w.newRest(state.index, f, index >= steady)
	}
	return w.rests[state]
}

func (w *arrayWriter) newRest(index int, f *formula, steady bool) *expr {
	end := never
	if index >= w.count.least && w.holdsAtEnd(f) {
		end = w.end(w.list, index > 0, never, 0, 0)
	}
	if index == w.count.most {
		return end
	}
	outcomes, schemas := w.outcomesAt(index, f), itemsAt(w.schemas, index)
	if index >= w.fixed && len(outcomes) == 1 && outcomes[0].rest == f {
		if !w.holdsAtEnd(f) {
			return never
		}
		return w.end(w.list, index > 0, w.value(outcomes[0].guard, schemas...), max(w.count.least-index, 0), fewer(w.count.most, index))
	}
	if index > w.fixed+maxCounted {
		fail(`"minItems" and "maxItems" can be at most %d where "contains", "not", "if" or "oneOf" tests the items`, maxCounted)
	}
	loop, ways := never, []*expr{end}
	for _, o := range outcomes {
		item := w.value(o.guard, schemas...)
		if index > 0 {
			item = w.then(w.separator, item)
		}
		if steady && o.rest == f {
			loop = item
		} else if item != never {
			ways = append(ways, w.then(item, w.rest(index+1, o.rest)))
		}
	}
	return w.then(w.repeat(loop, 0, unbounded), w.alt(ways...))
}

// set is the inside of an array whose items all differ, as the keyword at source asks. Only the first item may decide
// f, since the states of a set cannot hold a condition.
func (w *arrayWriter) set(source *value, f *formula) *expr {
	if w.inSet == nil {
		w.inSet = source
		defer func() { w.inSet = nil }()
	}
	var ways []*expr
	if w.count.least == 0 && w.holdsAtEnd(f) {
		ways = append(ways, w.closeEmpty)
	}
	for _, first := range w.outcomesAt(0, w.pastItems(f, 0)) {
		head := w.value(first.guard, itemsAt(w.schemas, 0)...)
		if head == never {
			continue
		}
		for _, clause := range w.clauses(w.pastItems(first.rest, 1)) {
			if len(clause.failing) > 0 {
				source.fail(`"uniqueItems" cannot be enforced where some item must also pass or fail a test, as of "contains", "not" or "oneOf"`)
			}
			items := []*expr{head}
			for i := 1; i <= max(w.fixed, 1); i++ {
				items = append(items, w.value(w.formulaOf(itemsAt(clause.holding, i)...), itemsAt(w.schemas, i)...))
			}
			if w.canFill(source, items) {
				ways = append(ways, w.then(w.distinct(itemReader{quote: w.notation.Quote}, items, max(w.count.least, 1), w.count.most), w.close))
			}
		}
	}
	return w.alt(ways...)
}

// canFill reports whether every way to begin a set can go on to its least count. The last of items repeats.
func (w *arrayWriter) canFill(source *value, items []*expr) bool {
	for i := 1; i < min(w.count.least, len(items)); i++ {
		needed := i + 1 // since each item before may have taken one of its values
		if i == len(items)-1 {
			needed = w.count.least
		}
		switch {
		case items[i].draft:
			source.fail(`"uniqueItems" cannot be enforced with "minItems" above 1 for items of a recursive schema`)
		case w.hasValues(itemReader{quote: w.notation.Quote}, items[i], needed):
		case items[i] == never || w.fixed == 0:
			return false
		default:
			source.fail(`"uniqueItems" cannot be enforced for a tuple whose items have so few values`)
		}
	}
	return true
}
