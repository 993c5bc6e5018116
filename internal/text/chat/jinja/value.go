package jinja

import (
	"math/big"
	"unicode/utf8"
)

// A Value is a Python value: nil for None, a bool, an int or a *big.Int beyond it, a float64, a string, a
// *List or a *Dict. A template can make some more, whose types are not exported.
type Value = any

// markup is a string that is marked safe. Plain text that is joined to it is escaped as HTML.
type markup string

// undefined is the value of a missing variable, attribute or item. It prints as nothing, and is false and
// empty. Any other use fails.
type undefined struct {
	name Value
	// owner is the type that lacks the name, or empty for a variable.
	owner string
	// mutates is for a method that the sandbox withholds.
	mutates bool
}

func (u undefined) fail() {
	switch {
	case u.mutates:
		fail("%s.%s is not allowed, as a chat template cannot change a value", u.owner, u.name)
	case u.owner != "":
		fail("the %s has no attribute or item %.64s", u.owner, repr(u.name))
	}
	fail("%s is undefined", u.name)
}

func (u undefined) call(*run, arguments) Value {
	u.fail()
	return nil
}

func isUndefined(v Value) bool { return is[undefined](v) }

func isMarkup(v Value) bool { return is[markup](v) }

func isText(v Value) bool { return is[string](v) || is[markup](v) }

func is[T any](v Value) bool {
	_, ok := v.(T)
	return ok
}

func markedIf(safe bool, s string) Value {
	if safe {
		return markup(s)
	}
	return s
}

// like returns s as the same type of string as model.
func like(model Value, s string) Value { return markedIf(isMarkup(model), s) }

// mismatch fails for a value of the wrong type.
func mismatch(v Value, wanted string) {
	if u, ok := v.(undefined); ok {
		u.fail()
	}
	fail("expected %s, got %s", wanted, typeName(v))
}

func asText(v Value) string {
	if !isText(v) {
		mismatch(v, "a string")
	}
	return toString(v)
}

func asDict(v Value) *Dict {
	d, ok := v.(*Dict)
	if !ok {
		mismatch(v, "a dict")
	}
	return d
}

func typeName(v Value) string {
	switch v := v.(type) {
	case nil:
		return "None"
	case bool:
		return "bool"
	case int, *big.Int:
		return "int"
	case float64:
		return "float"
	case string, markup:
		return "str"
	case *List:
		return v.kind.String()
	case *Dict:
		return "dict"
	case undefined:
		return "Undefined"
	case *generator:
		return "generator"
	case *namespace:
		return "namespace"
	case *loop:
		return "loop"
	case callable:
		return "function"
	}
	return "object"
}

func isTrue(v Value) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case float64:
		return v != 0
	case string:
		return v != ""
	case markup:
		return v != ""
	case *List:
		return len(v.items) > 0
	case *Dict:
		return v.Len() > 0
	}
	return true
}

// length is Python's len.
func (r *run) length(v Value) int {
	switch v := v.(type) {
	case string, markup:
		r.scan(v)
		return utf8.RuneCountInString(toString(v))
	case *List:
		return len(v.items)
	case *Dict:
		return v.Len()
	case *loop:
		return v.length(r)
	case undefined:
		return 0
	}
	mismatch(v, "something with a length")
	return 0
}

// valueBytes is what a value takes beside its text or its items: an interface and what that points to.
const valueBytes = 32

// measure describes all that a value holds. A container keeps its own, so that the meter can charge for a
// walk before it starts, and so that no walk has to watch its depth.
type measure struct {
	weight int // in bytes, with shared parts counted each time
	depth  int
	// opaque is set if some part, such as a macro, refers to memory that weight leaves out.
	opaque bool
}

func measureOf(v Value) measure {
	var m measure
	switch v := v.(type) {
	case nil, bool, int, float64:
	case string:
		m.weight = len(v)
	case markup:
		m.weight = len(v)
	case *big.Int:
		m.weight = v.BitLen() // printing and dividing cost far more than its bytes
	case undefined:
		m = measureOf(v.name)
	case *List:
		m = v.measure
	case *Dict:
		m = v.measure
	default:
		m.opaque = true
	}
	m.weight += valueBytes
	return m
}

func (m *measure) include(v Value) {
	part := measureOf(v)
	m.weight, m.depth, m.opaque = m.weight+part.weight, max(m.depth, part.depth+1), m.opaque || part.opaque
}

func (m *measure) check() {
	if m.depth > maxValueDepth {
		fail("a value is nested more than %d deep", maxValueDepth)
	}
	if m.weight > maxWeight {
		fail("a value is larger than the limit of %d MiB", maxWeight>>20)
	}
}
