package jinja

type statement struct {
	line int
	action
}

type action interface {
	exec(r *run, s *scope) flow
}

// flow says how to go on after a statement. As an action it is the tag break or continue.
type flow int

const (
	proceed flow = iota
	breakLoop
	continueLoop
)

func (f flow) exec(*run, *scope) flow { return f }

func (r *run) execAll(statements []statement, s *scope) flow {
	r.enter()
	defer r.leave()
	for _, next := range statements {
		r.line = next.line
		r.step(1)
		if f := next.exec(r, s); f != proceed {
			return f
		}
	}
	return proceed
}

// execBlock runs b in s, and frees what it made.
func (r *run) execBlock(b *block, s *scope) flow {
	r.step(len(b.hidden))
	defer r.release(r.temporaryBytes)
	return r.execAll(b.statements, s)
}

func (r *run) write(text string) {
	r.step(len(text) / bytesPerStep)
	r.out.add(text)
	r.keep(len(text))
}

// capture returns what body writes.
func (r *run) capture(body func()) string {
	outer := r.out
	r.out = new(builder)
	body()
	text := r.out.String()
	r.out = outer
	r.keep(-len(text))
	r.allocate(len(text))
	return text
}

type plainText string

func (t plainText) exec(r *run, _ *scope) flow {
	r.write(string(t))
	return proceed
}

// output is {{ value }}.
type output struct {
	values []expr
	escape bool
}

func (o *output) exec(r *run, s *scope) flow {
	defer r.release(r.temporaryBytes)
	for _, e := range o.values {
		value := r.eval(e, s)
		if o.escape {
			value = escape(value)
		}
		r.write(r.toString(value))
	}
	return proceed
}

// conditional is an if tag with its elif and else tags.
type conditional []branch

type branch struct {
	line      int
	condition expr // nil for else
	body      []statement
}

func (c conditional) exec(r *run, s *scope) flow {
	for _, b := range c {
		r.line = b.line
		mark := r.temporaryBytes
		taken := b.condition == nil || isTrue(r.eval(b.condition, s))
		if r.release(mark); taken {
			return r.execAll(b.body, s)
		}
	}
	return proceed
}

type assignment struct{ target, value expr }

func (a *assignment) exec(r *run, s *scope) flow {
	r.assign(a.target, r.eval(a.value, s), s)
	return proceed
}

func (r *run) assign(target expr, value Value, s *scope) {
	switch target := target.(type) {
	case variable:
		r.bind(s, string(target), value)
	case *attributeOf:
		object, ok := r.eval(target.object, s).(*namespace)
		if !ok {
			fail("the attribute %s cannot be set, as %s is not a namespace", target.name, target.object)
		}
		object.set(r, target.name, value)
	case *sequenceLiteral:
		for i, item := range r.unpack(value, len(target.items)) {
			r.assign(target.items[i], item, s)
		}
	}
}

func (r *run) unpack(value Value, count int) []Value {
	items := r.items(value)
	if len(items) != count {
		fail("%d values cannot be unpacked into %d", len(items), count)
	}
	return items
}

type with struct {
	assignments []assignment
	body        *block
}

func (w *with) exec(r *run, s *scope) flow {
	inner := w.body.newScope(s)
	for _, a := range w.assignments {
		r.assign(a.target, r.eval(a.value, s), inner)
	}
	return r.execBlock(w.body, inner)
}

// captured is a filter tag, or with a target, a set tag that has a body.
type captured struct {
	target  expr
	filters []*applied
	body    *block
	escape  bool
}

func (c *captured) exec(r *run, s *scope) (f flow) {
	inner := c.body.newScope(s)
	text := r.capture(func() { f = r.execBlock(c.body, inner) })
	if f != proceed {
		return f
	}
	value := markedIf(c.escape && c.filters != nil, text)
	for _, filter := range c.filters {
		value = filter.apply(r, inner, value)
	}
	switch {
	case c.target == nil:
		r.write(asText(value))
	case r.autoescape:
		r.assign(c.target, markup(r.toString(value)), s)
	default:
		r.assign(c.target, value, s)
	}
	return proceed
}

type autoescaped struct {
	on   bool
	body *block
}

func (a *autoescaped) exec(r *run, s *scope) flow {
	outer := r.autoescape
	r.autoescape = a.on
	f := r.execBlock(a.body, a.body.newScope(s))
	if f == proceed { // as in Jinja, where a break or continue jumps past this
		r.autoescape = outer
	}
	return f
}

// namedBlock is a block tag. With no template to extend, it prints in place.
type namedBlock struct {
	// scoped lets the body see the variables around it, and not just those of the top level.
	scoped bool
	body   *block
}

func (b *namedBlock) exec(r *run, s *scope) flow {
	outer := r.root
	if !b.scoped {
		s = outer
	}
	r.root = r.snapshot(s)
	r.execBlock(b.body, b.body.newScope(r.root))
	r.root = outer
	return proceed
}

// templateSelf is the variable self, through which a block can be printed again.
type templateSelf struct{}

func (templateSelf) attribute(r *run, name string) (Value, bool) {
	b, ok := r.template.blocks[name]
	return &function{name: name, builtin: define("", func(r *run, _ Value, _ arguments) Value {
		return markedIf(r.autoescape, r.capture(func() { b.exec(r, r.root) }))
	})}, ok
}
