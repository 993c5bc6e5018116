package jinja

type forLoop struct {
	target, items   expr
	condition       expr // may be nil
	recursive       bool
	body, otherwise *block // otherwise may be nil
}

func (f *forLoop) exec(r *run, s *scope) flow {
	defer r.release(r.temporaryBytes)
	return f.over(r, s, r.eval(f.items, s), 0)
}

func (f *forLoop) over(r *run, s *scope, items Value, depth int) flow {
	state := &loop{tag: f, outer: s, next: r.iterate(items), index: -1, depth: depth}
	if f.condition != nil {
		state.next = f.filtered(r, s, state.next)
	}
	inner, completed := &scope{parent: s}, false
	for state.advance(r) {
		f.body.reset(inner)
		r.bind(inner, "loop", state)
		r.assign(f.target, state.current, inner)
		result := r.execBlock(f.body, inner)
		if result == breakLoop {
			break
		}
		// Jinja runs the else branch unless some iteration has reached the end of the body.
		completed = completed || result == proceed
	}
	if completed || f.otherwise == nil {
		return proceed
	}
	return r.execBlock(f.otherwise, f.otherwise.newScope(s))
}

// filtered is lazy, since the condition may read a namespace that the body changes.
func (f *forLoop) filtered(r *run, outer *scope, next iterator) iterator {
	s := &scope{parent: outer}
	return func() (Value, bool) {
		for item, ok := next(); ok; item, ok = next() {
			r.assign(f.target, item, s)
			mark := r.temporaryBytes
			passes := isTrue(r.eval(f.condition, s))
			if r.release(mark); passes {
				return r.eval(f.target, s), true
			}
		}
		return nil, false
	}
}

// loop is the variable of that name.
type loop struct {
	tag   *forLoop
	outer *scope
	next  iterator
	ahead []Value // read from next, to answer for last, nextitem or length

	index, depth      int // from 0
	previous, current Value
	lastChange        *List
}

func (l *loop) advance(r *run) bool {
	var item Value
	if len(l.ahead) > 0 {
		item, l.ahead = l.ahead[0], l.ahead[1:]
		r.step(1)
	} else if next, ok := l.next(); ok {
		item = next
	} else {
		return false
	}
	l.previous, l.current = l.current, item
	l.index++
	return true
}

func (l *loop) hasNext() bool {
	if len(l.ahead) == 0 {
		if item, ok := l.next(); ok {
			l.ahead = append(l.ahead, item)
		}
	}
	return len(l.ahead) > 0
}

func (l *loop) length(r *run) int {
	for item, ok := l.next(); ok; item, ok = l.next() {
		l.ahead = r.push(l.ahead, item)
	}
	return l.index + 1 + len(l.ahead)
}

func (l *loop) attribute(r *run, name string) (Value, bool) {
	switch name {
	case "index":
		return l.index + 1, true
	case "index0":
		return l.index, true
	case "revindex":
		return l.length(r) - l.index, true
	case "revindex0":
		return l.length(r) - l.index - 1, true
	case "first":
		return l.index == 0, true
	case "last":
		return !l.hasNext(), true
	case "length":
		return l.length(r), true
	case "depth":
		return l.depth + 1, true
	case "depth0":
		return l.depth, true
	case "previtem":
		return l.previous, l.index > 0
	case "nextitem":
		if l.hasNext() {
			return l.ahead[0], true
		}
	case "cycle":
		return &function{name: name, builtin: define("*", l.cycle)}, true
	case "changed":
		return &function{name: name, builtin: define("*", l.changed)}, true
	}
	return nil, false
}

func (l *loop) cycle(_ *run, _ Value, a arguments) Value {
	if len(a.onlyPositional()) == 0 {
		fail("loop.cycle needs items")
	}
	return a.values[l.index%len(a.values)]
}

func (l *loop) changed(r *run, _ Value, a arguments) Value {
	before := l.lastChange
	l.lastChange = r.newSequence(tupleKind, a.onlyPositional())
	return before == nil || !r.equal(before, l.lastChange)
}

func (l *loop) call(r *run, a arguments) Value {
	if !l.tag.recursive {
		fail("only a loop that is marked recursive can be called")
	}
	if len(a.onlyPositional()) != 1 {
		fail("loop takes one argument")
	}
	return markedIf(r.autoescape, r.capture(func() { l.tag.over(r, l.outer, a.values[0], l.depth+1) }))
}
