package jinja

import "slices"

// operate evaluates an arithmetic operator, which on strings and sequences has other meanings.
func (r *run) operate(operator string, a, b Value) Value {
	x, _ := a.(*List)
	y, _ := b.(*List)
	switch {
	case isNumber(a) && isNumber(b):
		result := r.arithmetic(operator, asNumber(a), asNumber(b))
		r.step((measureOf(a).weight + measureOf(result).weight) / (4 * valueBytes))
		return result
	case operator == "+" && isText(a) && isText(b):
		safe := isMarkup(a) || isMarkup(b)
		if safe {
			a, b = escape(a), escape(b)
		}
		return r.made(markedIf(safe, toString(a)+toString(b)))
	case operator == "+" && x != nil && y != nil && x.kind.plain() == y.kind.plain() && x.kind < rangeKind:
		r.allocate((len(x.items) + len(y.items)) * valueBytes / 2)
		return r.newSequence(x.kind.plain(), slices.Concat(x.items, y.items))
	case operator == "-" && (x != nil && x.kind.setLike() || y != nil && y.kind.setLike()) && !isUndefined(a):
		removed := r.setOf(b)
		return r.newSequence(setKind, slices.DeleteFunc(r.setOf(a).keys, func(item Value) bool { return removed.find(item) >= 0 }))
	case operator == "*" && isInteger(a) && !isInteger(b):
		return r.operate(operator, b, a)
	case operator == "*" && isText(a) && isInteger(b):
		return r.made(like(a, repeat(toString(a), asInt(b))))
	case operator == "*" && x != nil && x.kind < rangeKind && isInteger(b):
		count := min(max(asInt(b), 0), maxMemoryBytes)
		r.allocate(len(x.items) * count * valueBytes)
		return r.newSequence(x.kind.plain(), slices.Repeat(x.items, count))
	case operator == "%" && isText(a):
		return r.made(r.formatPercent(a, b))
	}
	unsupported(operator, a, b)
	return nil
}

func unsupported(operator string, a, b Value) {
	for _, operand := range []Value{a, b} {
		if u, ok := operand.(undefined); ok {
			u.fail()
		}
	}
	fail("the operator %s does not apply to %s and %s", operator, typeName(a), typeName(b))
}
