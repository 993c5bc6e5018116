package jinja

import "strings"

// The tables of builtins are filled by init functions, since their entries refer back to them.
var globals = map[string]Value{}

func init() {
	for name, b := range map[string]*builtin{
		"range":     define("*", makeRange),
		"dict":      define("*", func(r *run, _ Value, a arguments) Value { return r.makeDict(a) }),
		"namespace": define("*", makeNamespace),
		"cycler":    define("*", makeCycler),
		"joiner":    define(`sep=",\u0020"`, makeJoiner),
		"lipsum":    notSupported("lipsum"),
		"raise_exception": define("message", func(r *run, _ Value, a arguments) Value {
			fail("%.1000s", r.toString(a.values[0]))
			return nil
		}),
		"strftime_now": define("format", formatNow),
	} {
		globals[name] = &function{name: name, builtin: b}
	}
}

// notSupported is for a name that the parser refuses, in case a template reaches it without writing it in a call.
func notSupported(name string) *builtin {
	return define("*", func(*run, Value, arguments) Value {
		fail("%s is not supported", name)
		return nil
	})
}

func makeRange(r *run, _ Value, a arguments) Value {
	bounds := []int{0, 0, 1}
	given := bounds
	switch len(a.onlyPositional()) {
	case 1:
		given = bounds[1:]
	case 2, 3:
	default:
		fail("range takes one to three arguments")
	}
	for i, v := range a.values {
		given[i] = asRangeBound(v)
	}
	if bounds[2] == 0 {
		fail("a range's step cannot be zero")
	}
	return r.newRange(bounds[0], bounds[1], bounds[2])
}

// asRangeBound leaves room for a range to step past its end without overflow.
func asRangeBound(v Value) int {
	n := asInt(v)
	if n>>60 != 0 && n>>60 != -1 {
		fail("the integer is too large for a range")
	}
	return n
}

func (r *run) makeDict(a arguments) *Dict {
	if len(a.values) > 1 {
		fail("dict and namespace take at most one positional argument")
	}
	d := new(Dict)
	for _, source := range a.values {
		if mapping, ok := source.(*Dict); ok {
			source = r.newList(r.pairs(mapping))
		} else if isUndefined(source) {
			mismatch(source, "a dict")
		}
		for item := range r.iterate(source).all {
			pair := r.unpack(item, 2)
			r.put(d, pair[0], pair[1])
		}
	}
	for _, b := range a.named {
		r.put(d, b.name, b.value)
	}
	return d
}

// A namespace is the only value that a template can change, and so carry out of a loop.
type namespace struct {
	attributes *Dict
	account
	charged map[string]int // the account's bytes, by attribute
}

func makeNamespace(r *run, _ Value, a arguments) Value {
	n := &namespace{attributes: r.makeDict(a), charged: map[string]int{}}
	r.open(&n.account)
	for _, key := range n.attributes.keys {
		if isText(key) {
			checkAttributeName(toString(key))
		}
	}
	return n
}

func checkAttributeName(name string) {
	if strings.HasPrefix(name, "_") {
		fail("a namespace's attribute cannot start with an underscore, as %.64s does", name)
	}
}

func (n *namespace) attribute(_ *run, name string) (Value, bool) { return n.attributes.Get(name) }

func (n *namespace) set(r *run, name string, value Value) {
	checkAttributeName(name)
	m := measureOf(value)
	if m.opaque {
		r.pinnedBytes = r.temporaryBytes
	}
	change := m.weight - n.charged[name]
	n.charged[name], n.bytes = m.weight, n.bytes+change
	r.keep(change)
	n.attributes.Set(name, value)
}

type cycler struct {
	items *List
	at    int
}

func makeCycler(r *run, _ Value, a arguments) Value {
	if len(a.onlyPositional()) == 0 {
		fail("cycler needs items")
	}
	return &cycler{items: r.newTuple(a.values...)}
}

func (c *cycler) attribute(_ *run, name string) (Value, bool) {
	switch name {
	case "items":
		return c.items, true
	case "pos":
		return c.at, true
	case "current":
		return c.items.items[c.at], true
	case "next":
		return &function{name: name, builtin: define("", func(*run, Value, arguments) Value {
			item := c.items.items[c.at]
			c.at = (c.at + 1) % len(c.items.items)
			return item
		})}, true
	case "reset":
		return &function{name: name, builtin: define("", func(*run, Value, arguments) Value {
			c.at = 0
			return nil
		})}, true
	}
	return nil, false
}

// A joiner returns its separator from the second call on.
type joiner struct {
	separator Value
	used      bool
}

func makeJoiner(_ *run, _ Value, a arguments) Value { return &joiner{separator: a.values[0]} }

func (j *joiner) call(_ *run, a arguments) Value {
	if len(a.onlyPositional()) > 0 {
		fail("a joiner takes no arguments")
	}
	if j.used {
		return j.separator
	}
	j.used = true
	return ""
}

func (j *joiner) attribute(_ *run, name string) (Value, bool) {
	value, ok := map[string]Value{"sep": j.separator, "used": j.used}[name]
	return value, ok
}
