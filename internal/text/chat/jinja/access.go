package jinja

import (
	"math/big"
	"slices"
	"unicode/utf8"
)

// An object is one of Jinja's own values, which knows its attributes.
type object interface {
	attribute(r *run, name string) (Value, bool)
}

var (
	// unsupportedMethods make or take bytes, or a float in hexadecimal. A call of one is refused at load.
	unsupportedMethods = []string{"encode", "to_bytes", "from_bytes", "hex", "fromhex"}

	listMutators = []string{"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}
	dictMutators = []string{"clear", "pop", "popitem", "setdefault", "update"}
)

// getAttribute evaluates v.name, which prefers an attribute to an item: schema.items is a method.
func (r *run) getAttribute(v Value, name string) Value {
	if value, ok := r.attribute(v, name); ok {
		return value
	}
	if value, ok := r.item(v, name); ok {
		return value
	}
	return undefined{name: name, owner: typeName(v)}
}

// getItem evaluates v[key], which prefers an item to an attribute.
func (r *run) getItem(v, key Value) Value {
	if value, ok := r.item(v, key); ok {
		return value
	}
	if isText(key) {
		if value, ok := r.attribute(v, toString(key)); ok {
			return value
		}
	}
	return undefined{name: key, owner: typeName(v)}
}

func (r *run) attribute(v Value, name string) (Value, bool) {
	var methods map[string]*builtin
	var mutators []string
	switch v := v.(type) {
	case undefined:
		v.fail()
	case object:
		return v.attribute(r, name)
	case *Dict:
		methods, mutators = dictMethods, dictMutators
	case string:
		methods = stringMethods
	case markup:
		methods = markupMethods
	case bool, int, *big.Int:
		if value, ok := numberField(v, name); ok {
			return value, true
		}
		methods = intMethods
	case float64:
		if value, ok := numberField(v, name); ok {
			return value, true
		}
		methods = floatMethods
	case *List:
		if value, ok := v.field(name); ok {
			return value, true
		}
		if methods = sequenceMethods[v.kind.plain()]; v.kind == listKind {
			mutators = listMutators
		}
	}
	if method, ok := methods[name]; ok {
		return &function{name: name, builtin: method, receiver: v}, true
	}
	if slices.Contains(mutators, name) {
		return undefined{name: name, owner: typeName(v), mutates: true}, true
	}
	return nil, false
}

func numberField(v Value, name string) (Value, bool) {
	switch {
	case name == "real", name == "numerator" && isInteger(v):
		return asNumber(v), true
	case name == "imag" && isInteger(v):
		return 0, true
	case name == "imag":
		return 0.0, true
	}
	return 1, name == "denominator" && isInteger(v)
}

func (l *List) field(name string) (Value, bool) {
	if i := slices.Index([]string{"grouper", "list"}, name); i >= 0 && l.kind == groupKind {
		return l.items[i], true
	}
	if i := slices.Index([]string{"start", "stop", "step"}, name); i >= 0 && l.kind == rangeKind {
		return l.bounds[i], true
	}
	return nil, false
}

func (r *run) item(v, key Value) (Value, bool) {
	switch v := v.(type) {
	case undefined:
		v.fail()
	case *Dict:
		if r.scan(key); isHashable(key) {
			return v.Get(key)
		}
	case *List:
		if i, ok := position(key, len(v.items)); ok && v.kind.indexable() {
			return v.items[i], true
		}
	case string, markup:
		if isInteger(key) {
			character, ok := r.characterAt(toString(v), asIndex(key))
			return like(v, character), ok
		}
	}
	return nil, false
}

// position resolves an index, which counts from the end if it is negative.
func position(key Value, length int) (int, bool) {
	if !isInteger(key) {
		return 0, false
	}
	i := asIndex(key)
	if i < 0 {
		i += length
	}
	return i, 0 <= i && i < length
}

func (r *run) characterAt(s string, i int) (string, bool) {
	r.step(min(max(i, -i), len(s)) / 8)
	if i >= 0 {
		s = s[byteOffset(s, i):]
		return s[:byteOffset(s, 1)], s != ""
	}
	for ; s != ""; i++ {
		_, size := utf8.DecodeLastRuneInString(s)
		if i == -1 {
			return s[len(s)-size:], true
		}
		s = s[:len(s)-size]
	}
	return "", false
}

// byteOffset returns where the character at index starts, or the length of s.
func byteOffset(s string, index int) int {
	for offset := range s {
		if index--; index < 0 {
			return offset
		}
	}
	return len(s)
}

// slice evaluates v[start:stop:step].
func (r *run) slice(v, start, stop, step Value) Value {
	l, isList := v.(*List)
	if !isText(v) && (!isList || !l.kind.indexable()) {
		mismatch(v, "a string or a list to slice")
	}
	from, to, stride := sliceBounds(r.length(v), start, stop, step)
	switch {
	case isList && l.kind == rangeKind:
		return r.newRange(l.bounds[0]+from*l.bounds[2], l.bounds[0]+to*l.bounds[2], asRangeBound(r.operate("*", stride, l.bounds[2])))
	case isList:
		items := pick(l.items, from, to, stride)
		r.allocate(len(items) * valueBytes / 2)
		return r.newSequence(l.kind.plain(), items)
	case stride == 1:
		rest := toString(v)
		rest = rest[byteOffset(rest, from):]
		return r.made(like(v, rest[:byteOffset(rest, to-from)]))
	}
	r.allocate(8 * len(toString(v)))
	return like(v, string(pick([]rune(toString(v)), from, to, stride)))
}

func sliceBounds(length int, start, stop, step Value) (from, to, stride int) {
	if stride = 1; step != nil {
		stride = asIndex(step)
	}
	lowest, highest := 0, length
	switch from, to = 0, length; {
	case stride == 0:
		fail("a slice's step cannot be zero")
	case stride < 0:
		lowest, highest, from, to = -1, length-1, length-1, -1
	}
	resolve := func(bound Value, otherwise int) int {
		if bound == nil {
			return otherwise
		}
		i := asIndex(bound)
		if i < 0 {
			i += length
		}
		return min(max(i, lowest), highest)
	}
	return resolve(start, from), resolve(stop, to), stride
}

func pick[T any](items []T, from, to, stride int) []T {
	picked := make([]T, 0, max(0, (to-from)/stride+1))
	for i := from; stride > 0 && i < to || stride < 0 && i > to; i += stride {
		picked = append(picked, items[i])
	}
	return picked
}
