package jinja

import "slices"

// A block is statements with a scope of their own: the template, or the body of a loop, a macro or a
// with, filter or set tag. An if has none.
type block struct {
	statements []statement
	// hidden lists the names that are undefined until the block sets them, even if the template was
	// given them. Jinja decides that from the source: see declarations.
	hidden []string
}

// A scope holds the variables of one run of a block. An assignment never reaches the enclosing scope.
type scope struct {
	parent   *scope
	bindings []binding
}

type binding struct {
	name  string
	value Value
}

// unset is the value of a hidden name, and of a macro's parameter that awaits its default.
type unset struct{}

func (b *block) newScope(parent *scope) *scope {
	s := &scope{parent: parent}
	b.reset(s)
	return s
}

func (b *block) reset(s *scope) {
	clear(s.bindings)
	s.bindings = s.bindings[:0]
	for _, name := range b.hidden {
		s.bindings = append(s.bindings, binding{name, unset{}})
	}
}

func (r *run) find(s *scope, name string) int {
	r.step(len(s.bindings) / 8)
	return slices.IndexFunc(s.bindings, func(b binding) bool { return b.name == name })
}

func (r *run) bind(s *scope, name string, value Value) {
	if i := r.find(s, name); i >= 0 {
		s.bindings[i].value = value
	} else {
		s.bindings = append(s.bindings, binding{name, value})
	}
}

func (r *run) lookup(s *scope, name string) Value {
	for ; s != nil; s = s.parent {
		if i := r.find(s, name); i >= 0 {
			if _, isUnset := s.bindings[i].value.(unset); isUnset {
				return undefined{name: name}
			}
			return s.bindings[i].value
		}
	}
	if name == "self" {
		return templateSelf{}
	}
	if value, ok := r.variables.Get(name); ok {
		return value
	}
	if global, ok := globals[name]; ok {
		return global
	}
	return undefined{name: name}
}

// snapshot copies the variables that are set in s and around it.
func (r *run) snapshot(s *scope) *scope {
	copied := new(scope)
	for ; s != nil; s = s.parent {
		for _, b := range s.bindings {
			if _, isUnset := b.value.(unset); !isUnset && r.find(copied, b.name) < 0 {
				copied.bindings = append(copied.bindings, b)
			}
		}
	}
	return copied
}

// declarations is what the parser learns about the names of one block. A name is hidden if the block
// first mentions it in an assignment outside any if, and no enclosing block mentions it anywhere.
type declarations struct {
	block     *block
	parent    *declarations
	mentioned map[string]bool
	// branches counts the if tags around the parser's position, within the block.
	branches int
	// inLoop is whether break and continue have a loop to act on.
	inLoop bool
}

func (d *declarations) mention(name string) { d.mentioned[name] = true }

func (d *declarations) assign(name string) {
	if !d.mentioned[name] && d.branches == 0 {
		d.block.hidden = append(d.block.hidden, name)
	}
	d.mention(name)
}

// finish comes after the whole template has been parsed.
func (d *declarations) finish() {
	for outer := d.parent; outer != nil; outer = outer.parent {
		d.block.hidden = slices.DeleteFunc(d.block.hidden, func(name string) bool { return outer.mentioned[name] })
	}
}
