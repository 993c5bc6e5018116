package jinja

import (
	"slices"
	"strings"
)

var noItem = undefined{name: "the item of an empty sequence"}

func firstOf(next iterator) Value {
	if item, ok := next(); ok {
		return item
	}
	return noItem
}

func last(r *run, v Value) Value {
	switch l, isList := v.(*List); {
	case is[*generator](v), isList && l.kind == setKind:
		mismatch(v, "a sequence")
	case isList:
		return firstOf(r.each(l.items[max(len(l.items)-1, 0):]))
	case isText(v):
		return r.getItem(v, -1)
	}
	return last(r, r.newList(r.items(v)))
}

func reverse(r *run, v Value) Value {
	if isText(v) {
		return r.slice(v, nil, nil, -1)
	}
	items := r.items(v)
	slices.Reverse(items)
	if l, isList := v.(*List); is[*generator](v) || isList && l.kind == setKind {
		return r.newList(items)
	}
	return &generator{next: r.each(items)}
}

func itemsOf(r *run, v Value) Value {
	return lazily(func() iterator {
		if isUndefined(v) {
			return r.each(nil)
		}
		return r.each(r.pairs(asDict(v)))
	})
}

// A keyFunc takes from an item what a filter sorts, selects or joins by.
type keyFunc = func(Value) Value

// keyOf follows a path such as "function.name", or None for the item itself. fallback, unless it is None,
// replaces what is undefined.
func (r *run) keyOf(path, fallback Value) keyFunc {
	var keys []Value
	if isText(path) {
		for key := range strings.SplitSeq(toString(path), ".") {
			keys = r.push(keys, indexOrName(key))
		}
	} else if path != nil {
		keys = []Value{path}
	}
	return func(item Value) Value {
		for _, key := range keys {
			r.step(1)
			if item = r.getItem(item, key); fallback != nil && isUndefined(item) {
				item = fallback
			}
		}
		return item
	}
}

// folded lowers the keys that are strings, unless caseSensitive is true.
func (r *run) folded(key keyFunc, caseSensitive Value) keyFunc {
	return func(item Value) Value {
		if item = key(item); isText(item) && !isTrue(caseSensitive) {
			return r.made(r.lower(toString(item)))
		}
		return item
	}
}

// itemsBy returns the keys of an iterable's items.
func (r *run) itemsBy(v, path Value) []Value {
	items, key := r.items(v), r.keyOf(path, nil)
	for i, item := range items {
		items[i] = key(item)
	}
	return items
}

func joinItems(r *run, v Value, a arguments) Value {
	separator, items := r.toString(a.values[0]), r.itemsBy(v, a.values[1])
	if r.autoescape && (isMarkup(a.values[0]) || slices.ContainsFunc(items, isMarkup)) {
		return r.join(escape(like(a.values[0], separator)), items)
	}
	return r.join(separator, items)
}

func sum(r *run, v Value, a arguments) Value {
	total := a.values[1]
	if isText(total) {
		fail("sum does not take strings, which join does")
	}
	for _, item := range r.itemsBy(v, a.values[0]) {
		mark := r.temporaryBytes
		total = r.operate("+", total, item)
		r.release(mark)
	}
	r.allocate(measureOf(total).weight)
	return total
}

func extreme(operator string) *builtin {
	return define("case_sensitive=false attribute=null", func(r *run, v Value, a arguments) Value {
		key := r.folded(r.keyOf(a.values[1], nil), a.values[0])
		var best, bestKey Value = noItem, nil
		for i, item := range r.items(v) {
			if k := key(item); i == 0 || r.compare(operator, k, bestKey) {
				best, bestKey = item, k
			}
		}
		return best
	})
}

func sortItems(r *run, v Value, a arguments) Value {
	paths := a.values[2:]
	if isText(paths[0]) {
		paths = r.items(r.method(paths[0], "split", ","))
	}
	var keys []keyFunc
	for _, path := range paths {
		keys = append(keys, r.folded(r.keyOf(path, nil), a.values[1]))
	}
	return r.newList(r.sorted(r.items(v), func(item Value) Value {
		var parts []Value
		for _, key := range keys {
			parts = r.push(parts, key(item))
		}
		return NewList(parts)
	}, asInt(a.values[0]) != 0))
}

func sortPairs(r *run, v Value, a arguments) Value {
	by := slices.Index([]string{"key", "value"}, asText(a.values[1]))
	if by < 0 {
		fail(`dictsort sorts by "key" or by "value"`)
	}
	return r.newList(r.sorted(r.pairs(asDict(v)), r.folded(r.keyOf(by, nil), a.values[0]), asInt(a.values[2]) != 0))
}

func groupBy(r *run, v Value, a arguments) Value {
	name := r.keyOf(a.values[0], a.values[1])
	key := r.folded(name, a.values[2])
	var groups []Value
	for rest := r.sorted(r.items(v), key, false); len(rest) > 0; {
		first, size := key(rest[0]), 1
		for size < len(rest) && r.equal(key(rest[size]), first) {
			size++
		}
		groups, rest = r.push(groups, r.newSequence(groupKind, []Value{name(rest[0]), r.newList(rest[:size])})), rest[size:]
	}
	return r.newList(groups)
}

// where yields the items that satisfy a condition.
func (next iterator) where(passes func(Value) bool) iterator {
	return func() (Value, bool) {
		for item := range next.all {
			if passes(item) {
				return item, true
			}
		}
		return nil, false
	}
}

func unique(r *run, v Value, a arguments) Value {
	return lazily(func() iterator {
		key, seen := r.folded(r.keyOf(a.values[1], nil), a.values[0]), new(Dict)
		return r.iterate(v).where(func(item Value) bool {
			before := seen.Len()
			r.put(seen, key(item), nil)
			return seen.Len() > before
		})
	})
}

// batch cuts the items into rows of a given length.
func batch(r *run, v Value, a arguments) Value {
	size, fill := a.values[0], a.values[1]
	return lazily(func() iterator {
		next := r.iterate(v)
		var row []Value
		return func() (Value, bool) {
			for item := range next.all {
				if full := row; r.equal(len(full), size) {
					row = r.push(nil, item)
					return r.newList(full), true
				}
				row = r.push(row, item)
			}
			for len(row) > 0 && fill != nil && r.compare("<", len(row), size) && len(row) < asInt(size) {
				row = r.push(row, fill)
			}
			rest := row
			row = nil
			return r.newList(rest), len(rest) > 0
		}
	})
}

// columns is the filter slice, which cuts the items into a given number of lists.
func columns(r *run, v Value, a arguments) Value {
	return lazily(func() iterator {
		items, count, fill := r.items(v), asInt(a.values[0]), a.values[1]
		height := asInt(r.operate("//", len(items), count))
		var lists []Value
		for i, taller := 0, len(items)%count; i < count; i++ {
			size := height
			if i < taller {
				size++
			}
			column := slices.Clip(items[:size])
			if items = items[size:]; i >= taller && fill != nil {
				column = r.push(column, fill)
			}
			lists = r.push(lists, r.newList(column))
		}
		return r.each(lists)
	})
}

// byName returns a function that applies the filter or test that the first argument names, with the rest.
func (r *run) byName(sort string, table map[string]*builtin, a arguments) keyFunc {
	return func(item Value) Value {
		name := asText(a.values[0])
		if table[name] == nil {
			fail("there is no %s named %.64q", sort, name)
		}
		return table[name].apply(r, name, item, arguments{a.values[1:], a.named})
	}
}

func mapItems(r *run, v Value, a arguments) Value {
	return lazily(func() iterator {
		if !isTrue(v) {
			return r.each(nil)
		}
		change := r.byName("filter", filters, a)
		if len(a.values) == 0 {
			path := a.take("attribute", unset{})
			if is[unset](path) {
				fail("map needs a filter or an attribute")
			}
			change = r.keyOf(path, a.take("default", nil))
			a.onlyPositional()
		}
		next := r.iterate(v)
		return func() (Value, bool) {
			if item, ok := next(); ok {
				return change(item), true
			}
			return nil, false
		}
	})
}

func selecting(keep, byAttribute bool) *builtin {
	return define("*", func(r *run, v Value, a arguments) Value {
		return lazily(func() iterator {
			if !isTrue(v) {
				return r.each(nil)
			}
			key, test := r.keyOf(nil, nil), r.keyOf(nil, nil)
			if byAttribute {
				if len(a.values) == 0 {
					fail("selectattr and rejectattr need an attribute")
				}
				key, a.values = r.keyOf(a.values[0], nil), a.values[1:]
			}
			if len(a.values) > 0 {
				test = r.byName("test", tests, a)
			}
			return r.iterate(v).where(func(item Value) bool {
				defer r.release(r.temporaryBytes)
				return isTrue(test(key(item))) == keep
			})
		})
	})
}
