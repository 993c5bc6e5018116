package jinja

import (
	"slices"
	"strings"
)

type callable interface {
	call(r *run, a arguments) Value
}

// arguments are those of one call, which owns them.
type arguments struct {
	values []Value
	named  []binding
}

// take removes a named argument and returns it.
func (a *arguments) take(name string, otherwise Value) Value {
	i := slices.IndexFunc(a.named, func(b binding) bool { return b.name == name })
	if i < 0 {
		return otherwise
	}
	value := a.named[i].value
	a.named = slices.Concat(a.named[:i], a.named[i+1:])
	return value
}

func (a *arguments) onlyPositional() []Value {
	if len(a.named) > 0 {
		fail("unexpected argument %s", a.named[0].name)
	}
	return a.values
}

func (r *run) namedAsDict(a arguments) *Dict {
	d := new(Dict)
	for _, b := range a.named {
		r.put(d, b.name, b.value)
	}
	return d
}

// A builtin is a filter, a test, a method or a global function.
type builtin struct {
	parameters []binding // with their defaults, or unset
	// positionalOnly counts the first parameters, which cannot be given by name.
	positionalOnly int
	variadic       bool
	body           builtinBody
}

// A builtinBody gets the operand of a filter or a test, or the receiver of a method, as v. Unless it is
// variadic, a.values has one value for each parameter.
type builtinBody = func(r *run, v Value, a arguments) Value

// define takes a signature such as `old new count=-1 /`. Defaults are JSON, and the parameters before a
// slash are positional only. The signature "*" passes the arguments on as they came.
func define(signature string, body builtinBody) *builtin {
	b := &builtin{body: body}
	for field := range strings.FieldsSeq(signature) {
		name, text, optional := strings.Cut(field, "=")
		switch {
		case name == "*":
			b.variadic = true
		case name == "/":
			b.positionalOnly = len(b.parameters)
		case optional:
			value, err := FromJSON([]byte(text))
			if err != nil {
				panic(err)
			}
			b.parameters = append(b.parameters, binding{name, value})
		default:
			b.parameters = append(b.parameters, binding{name, unset{}})
		}
	}
	return b
}

func (b *builtin) apply(r *run, name string, v Value, a arguments) Value {
	if !b.variadic {
		a = b.bind(name, a)
	}
	r.step(2 + len(a.values))
	return r.made(b.body(r, v, a))
}

func (b *builtin) bind(name string, a arguments) arguments {
	if len(a.values) > len(b.parameters) {
		fail("%s takes at most %d arguments", name, len(b.parameters))
	}
	a.values = slices.Clip(a.values)
	for i := len(a.values); i < len(b.parameters); i++ {
		value := b.parameters[i].value
		if i >= b.positionalOnly {
			value = a.take(b.parameters[i].name, value)
		}
		if is[unset](value) {
			fail("%s needs its argument %s", name, b.parameters[i].name)
		}
		a.values = append(a.values, value)
	}
	if len(a.named) > 0 {
		fail("%s takes no argument named %s", name, a.named[0].name)
	}
	return a
}

// A function is a builtin as a value: a global, or a method that is bound to its receiver.
type function struct {
	name     string
	builtin  *builtin
	receiver Value
}

func (f *function) call(r *run, a arguments) Value {
	if isText(f.receiver) {
		r.scan(f.receiver)
	}
	return f.builtin.apply(r, f.name, f.receiver, a)
}

func (f *function) attribute(_ *run, name string) (Value, bool) {
	return &function{name: name, builtin: dictMethods[name]}, f.name == "dict" && name == "fromkeys"
}
