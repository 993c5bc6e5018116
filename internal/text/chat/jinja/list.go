package jinja

import (
	"slices"
	"unicode/utf8"
)

// A List is an immutable list. Inside a template it also stands for Python's other finite collections.
type List struct {
	kind  kind
	items []Value
	measure
	bounds *[3]int // a range's start, stop and step
}

type kind uint8

// The kinds up to rangeKind can be indexed, and those from keysKind compare as sets.
const (
	listKind kind = iota
	tupleKind
	groupKind // a tuple from groupby, whose items also have names
	rangeKind
	valuesKind
	keysKind
	itemsKind
	setKind
)

func (k kind) String() string {
	return [...]string{"list", "tuple", "tuple", "range", "dict_values", "dict_keys", "dict_items", "set"}[k]
}

func (k kind) indexable() bool { return k <= rangeKind }

func (k kind) setLike() bool { return k >= keysKind }

// plain returns the kind that k behaves as.
func (k kind) plain() kind {
	if k == groupKind {
		return tupleKind
	}
	return k
}

// NewList returns a list that owns items.
func NewList(items []Value) *List {
	l := &List{items: items}
	for _, item := range items {
		l.include(item)
	}
	return l
}

// Items returns the list's items, which must not be changed.
func (l *List) Items() []Value { return l.items }

func (r *run) newSequence(k kind, items []Value) *List {
	r.allocate(3 * valueBytes)
	r.step(len(items) / 4)
	l := NewList(slices.Clip(items))
	l.kind = k
	l.check()
	return l
}

func (r *run) newList(items []Value) *List { return r.newSequence(listKind, items) }

func (r *run) newTuple(items ...Value) *List { return r.newSequence(tupleKind, items) }

func (r *run) newRange(start, stop, step int) *List {
	var items []Value
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if items = r.push(items, i); len(items) > maxRange {
			fail("a range may have at most %d items", maxRange)
		}
	}
	l := r.newSequence(rangeKind, items)
	l.bounds = &[3]int{start, stop, step}
	return l
}

// push is append, charged to the meter.
func (r *run) push(items []Value, item Value) []Value {
	r.allocate(valueBytes)
	return append(items, item)
}

// asTuple returns the items of v if it is a tuple.
func asTuple(v Value) ([]Value, bool) {
	if l, ok := v.(*List); ok && l.kind.plain() == tupleKind {
		return l.items, true
	}
	return nil, false
}

// An iterator returns the next item, or false from the end on.
type iterator func() (Value, bool)

// A generator is what filters such as map and select return. As in Python it is lazy, can be read only
// once, has no length, and is true even if it has no items.
type generator struct {
	start func() iterator
	next  iterator
}

func lazily(start func() iterator) *generator { return &generator{start: start} }

func isIterable(v Value) bool {
	switch v.(type) {
	case string, markup, *List, *Dict, *generator, *loop, undefined:
		return true
	}
	return false
}

func (r *run) iterate(v Value) iterator {
	switch v := v.(type) {
	case *List:
		return r.each(v.items)
	case *Dict:
		return r.each(v.keys)
	case undefined:
		return r.each(nil)
	case string, markup:
		rest := toString(v)
		return func() (Value, bool) {
			r.step(1)
			_, size := utf8.DecodeRuneInString(rest)
			character := rest[:size]
			rest = rest[size:]
			return character, size > 0
		}
	case *generator:
		return func() (Value, bool) {
			r.enter()
			defer r.leave()
			if v.next == nil {
				v.next = v.start()
			}
			return v.next()
		}
	}
	mismatch(v, "something to iterate over")
	return nil
}

func (r *run) each(items []Value) iterator {
	return func() (Value, bool) {
		if r.step(1); len(items) == 0 {
			return nil, false
		}
		item := items[0]
		items = items[1:]
		return item, true
	}
}

// all adapts an iterator to range loops.
func (next iterator) all(yield func(Value) bool) {
	for item, ok := next(); ok; item, ok = next() {
		if !yield(item) {
			return
		}
	}
}

// items reads all of an iterable into a new slice.
func (r *run) items(v Value) (items []Value) {
	for item := range r.iterate(v).all {
		items = r.push(items, item)
	}
	return items
}
