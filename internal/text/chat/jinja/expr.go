package jinja

import "slices"

type expr interface {
	eval(r *run, s *scope) Value
}

func (r *run) eval(e expr, s *scope) Value {
	r.enter()
	value := e.eval(r, s)
	r.leave()
	return value
}

func (r *run) evalAll(list []expr, s *scope) []Value {
	values := make([]Value, len(list))
	for i, e := range list {
		values[i] = r.eval(e, s)
	}
	return values
}

type literal struct{ value Value }

func (l *literal) eval(*run, *scope) Value { return l.value }

type variable string

func (v variable) eval(r *run, s *scope) Value { return r.lookup(s, string(v)) }

type sequenceLiteral struct {
	kind  kind
	items []expr
}

func (l *sequenceLiteral) eval(r *run, s *scope) Value {
	r.allocate(len(l.items) * valueBytes)
	return r.newSequence(l.kind, r.evalAll(l.items, s))
}

type dictLiteral struct{ pairs [][2]expr }

func (l *dictLiteral) eval(r *run, s *scope) Value {
	dict := new(Dict)
	for _, pair := range l.pairs {
		r.put(dict, r.eval(pair[0], s), r.eval(pair[1], s))
	}
	return dict
}

// ternary is "then if condition else otherwise". The last may be nil.
type ternary struct{ then, condition, otherwise expr }

func (t *ternary) eval(r *run, s *scope) Value {
	switch {
	case isTrue(r.eval(t.condition, s)):
		return r.eval(t.then, s)
	case t.otherwise == nil:
		return undefined{name: "the value of an inline if without an else"}
	}
	return r.eval(t.otherwise, s)
}

type logical struct {
	left, right expr
	isOr        bool
}

func (l *logical) eval(r *run, s *scope) Value {
	if left := r.eval(l.left, s); isTrue(left) == l.isOr {
		return left
	}
	return r.eval(l.right, s)
}

type unary struct {
	operator string
	operand  expr
}

func (u *unary) eval(r *run, s *scope) Value {
	switch value := r.eval(u.operand, s); u.operator {
	case "not":
		return !isTrue(value)
	case "-":
		return negate(asNumber(value))
	default:
		return asNumber(value)
	}
}

type binary struct {
	operator    string
	left, right expr
}

func (b *binary) eval(r *run, s *scope) Value {
	return r.operate(b.operator, r.eval(b.left, s), r.eval(b.right, s))
}

// constantPower raises a constant to a power that is not one. Jinja writes the constant into Python code
// without brackets, where a minus sign binds less tightly than the power: (-2) ** n is -(2 ** n).
type constantPower struct{ base, exponent expr }

func (p *constantPower) eval(r *run, s *scope) Value {
	base, exponent := r.eval(p.base, s), r.eval(p.exponent, s)
	if isNumber(base) && toString(base)[0] == '-' {
		return negate(r.operate("**", negate(base), exponent))
	}
	return r.operate("**", base, exponent)
}

// comparison is a chain such as a < b <= c.
type comparison struct {
	first expr
	links []link
}

type link struct {
	operator string
	operand  expr
}

func (c *comparison) eval(r *run, s *scope) Value {
	left := r.eval(c.first, s)
	for _, l := range c.links {
		right := r.eval(l.operand, s)
		if !r.compare(l.operator, left, right) {
			return false
		}
		left = right
	}
	return true
}

// concatenation is the operator ~.
type concatenation struct {
	parts  []expr
	escape bool
}

func (c *concatenation) eval(r *run, s *scope) Value {
	parts := r.evalAll(c.parts, s)
	return r.made(r.join(markedIf(c.escape && slices.ContainsFunc(parts, isMarkup), ""), parts))
}

type attributeOf struct {
	object expr
	name   string
}

func (a *attributeOf) eval(r *run, s *scope) Value {
	return r.getAttribute(r.eval(a.object, s), a.name)
}

type itemOf struct{ object, key expr }

func (i *itemOf) eval(r *run, s *scope) Value {
	return r.getItem(r.eval(i.object, s), r.eval(i.key, s))
}

type sliceOf struct {
	object expr
	bounds [3]expr // start, stop and step, each of which may be nil
}

func (e *sliceOf) eval(r *run, s *scope) Value {
	object := r.eval(e.object, s)
	var bounds [3]Value
	for i, bound := range e.bounds {
		if bound != nil {
			bounds[i] = r.eval(bound, s)
		}
	}
	return r.slice(object, bounds[0], bounds[1], bounds[2])
}

type argumentList struct {
	positional          []expr
	named               []namedArgument
	spread, spreadNamed expr // *args and **kwargs, or nil
}

type namedArgument struct {
	name  string
	value expr
}

func (l *argumentList) evalArguments(r *run, s *scope) arguments {
	a := arguments{values: r.evalAll(l.positional, s)}
	if l.spread != nil {
		a.values = append(a.values, r.items(r.eval(l.spread, s))...)
	}
	for _, n := range l.named {
		a.named = append(a.named, binding{n.name, r.eval(n.value, s)})
	}
	if l.spreadNamed != nil {
		written := a.named
		for key, value := range asDict(r.eval(l.spreadNamed, s)).All() {
			name := asText(key)
			if r.step(1 + len(written)); slices.ContainsFunc(written, func(b binding) bool { return b.name == name }) {
				fail("the argument %s is given twice", name)
			}
			a.named = append(a.named, binding{name, value})
		}
	}
	return a
}

type call struct {
	callee expr
	argumentList
}

func (c *call) eval(r *run, s *scope) Value {
	value := r.eval(c.callee, s)
	a := c.evalArguments(r, s)
	callee, ok := value.(callable)
	if !ok {
		mismatch(value, "a function")
	}
	return callee.call(r, a)
}

// applied is a filter or a test.
type applied struct {
	name     string
	function *builtin
	operand  expr // nil in a filter tag or a set tag
	argumentList
}

func (a *applied) eval(r *run, s *scope) Value { return a.apply(r, s, r.eval(a.operand, s)) }

func (a *applied) apply(r *run, s *scope, operand Value) Value {
	return a.function.apply(r, a.name, operand, a.evalArguments(r, s))
}
