package jinja

import (
	"cmp"
	"slices"
)

// macroDefinition is a macro tag, or the body of a call tag, which has no name.
type macroDefinition struct {
	name       string
	parameters []namedArgument // with their defaults, or nil
	reads      map[string]bool // which of caller, kwargs and varargs the body reads
	body       *block
}

func (d *macroDefinition) takes(name string) bool {
	return slices.ContainsFunc(d.parameters, func(p namedArgument) bool { return p.name == name })
}

// catches reports whether the macro is given a special variable without declaring it.
func (d *macroDefinition) catches(name string) bool { return d.reads[name] && !d.takes(name) }

func (d *macroDefinition) eval(_ *run, s *scope) Value { return &macro{d, s} }

func (d *macroDefinition) exec(r *run, s *scope) flow {
	r.bind(s, d.name, d.eval(r, s))
	return proceed
}

type macro struct {
	*macroDefinition
	closure *scope
}

func (m *macro) call(r *run, a arguments) Value {
	s, line := m.body.newScope(m.closure), r.line
	m.bindArguments(r, s, a)
	for _, p := range m.parameters {
		if _, missing := s.bindings[r.find(s, p.name)].value.(unset); !missing {
			continue
		}
		var value Value = undefined{name: p.name}
		if p.value != nil {
			value = r.eval(p.value, s)
		}
		r.bind(s, p.name, value)
	}
	text := r.capture(func() { r.execBlock(m.body, s) })
	r.line = line
	return markedIf(r.autoescape, text)
}

func (m *macro) bindArguments(r *run, s *scope, a arguments) {
	for i, p := range m.parameters {
		if i < len(a.values) {
			r.bind(s, p.name, a.values[i])
		} else {
			r.bind(s, p.name, a.take(p.name, unset{}))
		}
	}
	if m.catches("caller") {
		caller := a.take("caller", nil)
		if caller == nil {
			caller = undefined{name: "caller"}
		}
		r.bind(s, "caller", caller)
	}
	name, extra := cmp.Or(m.name, "caller"), a.values[min(len(m.parameters), len(a.values)):]
	if m.catches("kwargs") {
		r.bind(s, "kwargs", r.namedAsDict(a))
	} else if len(a.named) > 0 {
		fail("%s takes no argument named %s", name, a.named[0].name)
	}
	if m.catches("varargs") {
		r.bind(s, "varargs", r.newSequence(tupleKind, extra))
	} else if len(extra) > 0 {
		fail("%s takes at most %d arguments", name, len(m.parameters))
	}
}

func (m *macro) attribute(r *run, name string) (Value, bool) {
	switch name {
	case "name":
		if m.name == "" {
			return nil, true
		}
		return m.name, true
	case "arguments":
		var names []Value
		for _, p := range m.parameters {
			names = r.push(names, p.name)
		}
		return r.newSequence(tupleKind, names), true
	case "catch_kwargs":
		return m.catches("kwargs"), true
	case "catch_varargs":
		return m.catches("varargs"), true
	case "caller":
		return m.reads["caller"], true
	case "explicit_caller":
		return m.takes("caller"), true
	}
	return nil, false
}

// callBlock is a call tag. Its body is the call's argument named caller.
type callBlock struct{ call *call }

func (c *callBlock) exec(r *run, s *scope) flow {
	defer r.release(r.temporaryBytes)
	r.write(asText(r.eval(c.call, s)))
	return proceed
}
