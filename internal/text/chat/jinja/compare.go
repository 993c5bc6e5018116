package jinja

import (
	"slices"
	"strings"
)

// compare evaluates a comparison operator.
func (r *run) compare(operator string, a, b Value) bool {
	switch operator {
	case "==":
		return r.equal(a, b)
	case "!=":
		return !r.equal(a, b)
	case "in":
		return r.contains(b, a)
	case "not in":
		return !r.contains(b, a)
	}
	order, ordered := r.order(a, b)
	switch {
	case !ordered:
		return false
	case order == 0:
		return strings.HasSuffix(operator, "=")
	}
	return (order < 0) == (operator[0] == '<')
}

func (r *run) equal(a, b Value) bool {
	switch {
	case isText(a) && isText(b):
		x, y := toString(a), toString(b)
		if len(x) == len(y) {
			r.step(len(x) / bytesPerStep)
		}
		return x == y
	case isNumber(a) && isNumber(b):
		order, ordered := compareNumbers(asNumber(a), asNumber(b))
		return ordered && order == 0
	}
	r.step(1)
	switch a := a.(type) {
	case *List:
		b, ok := b.(*List)
		switch {
		case !ok || a == b:
			return ok
		case a.kind.setLike() && b.kind.setLike():
			return len(a.items) == len(b.items) && r.isSubset(a, b)
		}
		return a.kind.plain() == b.kind.plain() && a.kind != valuesKind && slices.EqualFunc(a.items, b.items, r.equal)
	case *Dict:
		b, ok := b.(*Dict)
		return ok && (a == b || a.Len() == b.Len() && !slices.ContainsFunc(a.keys, func(key Value) bool {
			r.scan(key)
			mine, _ := a.Get(key)
			theirs, found := b.Get(key)
			return !found || !r.equal(mine, theirs)
		}))
	case undefined:
		return isUndefined(b)
	}
	return a == b
}

func (r *run) isSubset(a, b *List) bool {
	return !slices.ContainsFunc(a.items, func(item Value) bool { return !r.contains(b, item) })
}

// order returns the sign of a - b. NaN, and sets of which neither holds the other, are not ordered.
func (r *run) order(a, b Value) (order int, ordered bool) {
	r.step(1)
	x, _ := a.(*List)
	y, _ := b.(*List)
	switch {
	case isNumber(a) && isNumber(b):
		return compareNumbers(asNumber(a), asNumber(b))
	case isText(a) && isText(b):
		r.step(min(len(toString(a)), len(toString(b))) / bytesPerStep)
		return strings.Compare(toString(a), toString(b)), true // UTF-8 sorts as code points do
	case x == nil || y == nil:
	case x.kind.setLike() && y.kind.setLike():
		return len(x.items) - len(y.items), r.isSubset(x, y) || r.isSubset(y, x)
	case x.kind.plain() == y.kind.plain() && x.kind < rangeKind:
		for i := range min(len(x.items), len(y.items)) {
			if !r.equal(x.items[i], y.items[i]) {
				return r.order(x.items[i], y.items[i])
			}
		}
		return len(x.items) - len(y.items), true
	}
	unsupported("<", a, b)
	return 0, false
}

func (r *run) contains(container, item Value) bool {
	switch c := container.(type) {
	case string, markup:
		r.scan(c)
		return strings.Contains(toString(c), asText(item))
	case *Dict:
		r.scan(item)
		return c.find(item) >= 0
	case *List:
		if c.kind == keysKind || c.kind == setKind {
			r.scan(item)
			hashKey(item) // fails for an item that cannot be a key
		}
	}
	for candidate := range r.iterate(container).all {
		if r.equal(candidate, item) {
			return true
		}
	}
	return false
}

// sorted is Python's stable sort of items by their keys.
func (r *run) sorted(items []Value, key func(Value) Value, reverse bool) []Value {
	r.allocate(len(items) * valueBytes)
	pairs := make([][2]Value, len(items))
	for i, item := range items {
		pairs[i] = [2]Value{key(item), item}
	}
	slices.SortStableFunc(pairs, func(a, b [2]Value) int {
		order, ordered := r.order(a[0], b[0])
		switch {
		case !ordered:
			fail("values that have no order, such as NaN, cannot be sorted")
		case reverse:
			return -order
		}
		return order
	})
	result := make([]Value, len(items))
	for i, pair := range pairs {
		result[i] = pair[1]
	}
	return result
}
